"""Random bodies with several stores, and the fields and views that they are called with.

A site is a square matrix, or a stack of them with one for each direction. To write a new kind of
line or of expression, add a method to `Writer`, and give it a weight in `_lines` or `_expression`.
"""

import random
from typing import NamedTuple

PRECISIONS = ("double", "single", "half", "quarter")
FLOATING, FIXED = PRECISIONS[:2], PRECISIONS[2:]
EVEN = ((4, 2, 2, 4), (4, 4, 2), (6, 4))
ODD_IN_TIME = ((4, 5), (4, 2, 3), (2, 3, 2, 3))
ODD = (*ODD_IN_TIME, (3, 4, 3), (5, 3))


class Style(NamedTuple):
    """What a body is rich in. The floats are weights, and a plain sum or store has about 1."""

    sizes: tuple = (2, 3)
    precisions: tuple = PRECISIONS
    lattices: tuple = EVEN + ODD
    sites: str = "all"  # or one "parity", or even and odd ones "paired" element by element
    stacks: float = 0
    shifts: float = 1
    products: float = 1
    functions: float = 0.2
    copies: float = 0.3
    updates: float = 0.5
    handovers: float = 0.5
    relays: float = 0.2
    is_elementwise: bool = False
    lines: tuple = (1, 2, 3)
    outputs: int = 2  # stores are added until so many have one
    results: tuple = (0, 0, 1, 2)


STYLES = {
    "large sites": Style(
        (12,), FLOATING, shifts=0.2, products=3, updates=2, handovers=8, lines=(1, 1, 2)
    ),
    "fixed point": Style(
        precisions=FIXED, shifts=3, functions=0, copies=3, handovers=12, lines=(1, 1, 2)
    ),
    "directions on a parity": Style(
        (6,),
        FLOATING,
        EVEN[:2],
        "parity",
        stacks=20,
        products=4,
        lines=(0,),
        outputs=1,
        results=(0,),
    ),
    "a parity with odd extents": Style(
        (2,), lattices=ODD_IN_TIME, sites="parity", shifts=5, relays=12, lines=(1,)
    ),
    "directions": Style((3, 6), stacks=2, products=2, lines=(1, 2)),
    "functions": Style((3, 6), shifts=0.5, functions=2, lines=(1, 2)),
    "a parity": Style((2, 3, 12), lattices=EVEN, sites="parity", stacks=0.3, copies=1),
    "paired parities": Style((3, 12), lattices=EVEN + ODD_IN_TIME, sites="paired", shifts=0),
    "elementwise": Style(shifts=0, products=0, copies=1, is_elementwise=True),
}


class Field(NamedTuple):
    site_shape: tuple
    precision: str
    is_real: bool
    in_planes: bool


class View(NamedTuple):
    """Some sites of a field, and perhaps only one direction of each."""

    field: int
    subset: str = "full"
    direction: int | None = None


class Body(NamedTuple):
    source: str  # of a function called `body`
    arguments: dict  # a View or a number for each parameter
    fields: list
    dims: tuple
    ls: int | None
    subset: str  # of the sites that the call covers
    pairs_parities: bool
    fma: bool
    has_functions: bool
    is_rash: bool  # and may then store a field beside a view of one of its directions


class Name(NamedTuple):
    """A parameter or a local array. Names with the same `memory` see each other's stores."""

    text: str
    memory: object
    subset: str
    is_stack: bool
    is_output: bool = False


class Place(NamedTuple):
    """Where in a line an expression stands."""

    depth: int
    takes_stacks: bool = False
    counters: tuple = ()
    is_shifted: bool = False
    flips_parity: bool = False
    crosses_odd_extent: bool = False
    must_be_shiftable: bool = False
    own: object = None  # the memory that the line stores to
    own_weight: float = 6  # with which a leaf reads that


def random_body(seed):
    return Writer(seed).body()


def style_of(seed):
    return list(STYLES)[seed % len(STYLES)]


class Writer:
    """It keeps to what one pass can do, but for one body in eight, which is *rash*.

    A value is *shiftable* if it is known at all sites, and loads nothing that the body stores.
    """

    def __init__(self, seed):
        self.random, self.style = random.Random(seed), STYLES[style_of(seed)]
        self.dims, self.size = self.pick(self.style.lattices), self.pick(self.style.sizes)
        self.subset = "full" if self.style.sites == "all" else self.pick(["even", "odd"])
        self.ls = 3 if self.chance(0.1) else None
        self.is_real, self.is_rash = self.chance(0.2), self.chance(1 / 8)
        self.precision, self.has_functions = self.pick(self.style.precisions), False
        self.fields, self.views, self.names, self.shiftable = [], {}, [], set()
        self.used, self.read, self.stored, self.is_shiftable = set(), set(), set(), True
        for is_output in [True] * self.pick([2, 2, 3]) + [False] * self.pick([1, 2]):
            self._add_field(is_output)

    # Only random() is promised to give the same numbers in every version of Python.

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, choices):
        return choices[int(self.random.random() * len(choices))]

    def weighted(self, weights):
        left = self.random.random() * sum(weights.values())
        return next(choice for choice, weight in weights.items() if (left := left - weight) < 0)

    def body(self):
        lines = [line for _ in range(self.pick(self.style.lines)) for line in self._lines()]
        while len(self.stored) < self.style.outputs:
            lines += self._store()
        lines += self._return()
        arguments = {text: view for text, view in self.views.items() if text in self.used}
        arguments |= {"k": 2.0} if "k" in self.used else {}
        arguments = dict(sorted(arguments.items(), key=lambda _: self.random.random()))
        parameters = ", ".join(text + ": float" * (text == "k") for text in arguments)
        return Body(
            source="\n    ".join([f"def body({parameters}):", *lines]),
            arguments=arguments,
            fields=self.fields,
            dims=self.dims,
            ls=self.ls,
            subset=self.subset,
            pairs_parities=self.style.sites == "paired",
            fma=self.chance(0.3),
            has_functions=self.has_functions,
            is_rash=self.is_rash,
        )

    # Fields, and the views of them that are passed

    def _add_field(self, is_output):
        precision = self.precision if self.chance(0.9) else self.pick(PRECISIONS)
        is_stack = self.size < 12 and self.chance(self.style.stacks / (1 + self.style.stacks))
        is_split = precision in FLOATING and self.chance(0.12)
        shape = (len(self.dims),) * (is_stack or is_split) + (self.size, self.size)
        is_real = self.is_real or (not is_output and self.chance(0.15))
        in_planes = precision in FLOATING and self.chance(0.15)
        self.fields.append(Field(shape, precision, is_real, in_planes))
        directions = [0, 1] if is_split else [None]
        if is_split and (self.is_rash or not is_output):
            directions.append(None)
        for direction in directions:
            memory = len(self.fields) - 1, direction
            self.shiftable |= set() if is_output else {memory}
            for subset in self._subsets(is_output):
                is_stored = is_output and (subset == self.subset or self.style.sites == "paired")
                for _ in range(1 + self.chance(0.2)):
                    text = f"{'abcde'[memory[0]]}{len(self.views)}"
                    self.views[text] = View(memory[0], subset, direction)
                    has_directions = len(shape) == 3 and direction is None
                    self.names.append(Name(text, memory, subset, has_directions, is_stored))

    def _subsets(self, is_output):
        if self.style.sites == "all":
            return ["full"]
        if self.style.sites == "paired":
            return self.pick([["even"], ["odd"], ["even", "odd"]])
        if is_output:
            return self.pick([[self.subset, "full"]] * 5 + [[self.subset], ["even", "odd"]])
        return ["full", *self.pick([[], [], ["even"], ["odd"]])]

    # Lines

    def _lines(self):
        style = self.style
        weights = {
            self._store: 1.5,
            self._copy: style.copies,
            self._relay: style.relays,
            self._update: style.updates,
            self._handover: style.handovers,
            self._local: 0.6,
            self._local_view: 0.3 * (not style.is_elementwise),
            self._loop: style.stacks / 3 * any(x.is_stack and x.is_output for x in self.names),
        }
        return self.weighted(weights)()

    def _output(self, among=lambda name: True):
        """Most likely one whose old value was read, since a store must not overtake that load."""
        outputs = (x for x in self.names if x.is_output and among(x))
        name = self.weighted(
            {
                x: (1 + 4 * (x.memory in self.read)) * (1 + 3 * (x.memory not in self.stored))
                for x in outputs
            }
        )
        self.used.add(name.text)
        return name

    def _value(self, place):
        """Of a whole line. After it, `is_shiftable` says whether it is."""
        self.is_shiftable = True
        return self._expression(place)

    def _stored(self, name, is_whole):
        self.stored.add(name.memory)
        if not self.is_shiftable:
            self.shiftable.discard(name.memory)
        elif is_whole:
            self.shiftable.add(name.memory)

    def _store(self):
        name = self._output()
        sign, n = self.pick(["="] * 4 + ["+=", "-="]), self.size
        parts = [("0", "-1"), (":, 1", "0"), ("1:", ":-1"), ("::-1", ":"), (f":{n // 2}", "1::2")]
        if not self.style.is_elementwise and self.chance(0.15):
            target, (to, source) = self._matrix_of(name, Place(0)), self.pick(parts)
            line = f"{target}[{to}] {sign} ({self._value(Place(2))})[{source}]"
            self._stored(name, is_whole=False)
            return [line]
        value = self._value(Place(self.pick([2, 2, 3]), name.is_stack, own=name.memory))
        self._stored(name, is_whole=sign == "=")
        return [f"{name.text}{'[...]' * (sign == '=')} {sign} {value}"]

    def _other_than(self, name):
        return self._value(Place(0, name.is_stack, own=name.memory, own_weight=0.1))

    def _copy(self):
        name = self._output()
        value = self._other_than(name)
        self._stored(name, is_whole=True)
        return [f"{name.text}[...] = {value}"]

    def _update(self):
        name = self._output()
        value = self._other_than(name)
        self._stored(name, is_whole=False)
        return [f"{name.text} {self.pick(['+= 0.5 *', '-=', '*='])} {value}"]

    def _handover(self):
        """One output takes another's old value, and that gets a new one, as in CG or a leapfrog."""
        taker = self._output()
        giver = self._output(lambda name: name.memory != taker.memory)
        is_copy = self.weighted({True: self.style.copies, False: self.style.updates})
        base = taker if is_copy else giver
        place = Place(2, giver.is_stack, own=giver.memory, own_weight=12)
        value = f"{self._fitted(base, giver)} + {self._value(place)}"
        self.is_shiftable = False
        self._stored(taker, is_whole=False)
        self._stored(giver, is_whole=False)
        return [
            f"new = {value}",
            f"{taker.text}{'[...] =' if is_copy else ' +='} {self._fitted(giver, taker)}",
            f"{giver.text}[...] = new",
        ]

    def _fitted(self, name, target):
        return name.text if target.is_stack else self._matrix_of(name, Place(0))

    def _relay(self):
        """A store that later lines may shift."""
        name = self._output()
        value = self._value(Place(1, name.is_stack, must_be_shiftable=self.style.shifts > 0))
        self._stored(name, is_whole=True)
        return [f"{name.text}[...] = {value}"]

    def _local(self):
        text, value = f"t{len(self.names)}", self._value(Place(self.pick([0, 1, 2])))
        self.shiftable |= {text} if self.is_shiftable else set()
        self.names.append(Name(text, text, "full" if self.is_shiftable else self.subset, False))
        return [f"{text} = ({value}).copy()"]

    def _local_view(self):
        text, name = f"v{len(self.names)}", self._output()
        self.names.append(name._replace(text=text))
        return [f"{text} = {name.text}{self.pick(['', '.mT', '[::-1]'])}"]

    def _loop(self):
        names = [self._output(lambda name: name.is_stack) for _ in range(self.pick([1, 2]))]
        self.shiftable -= {name.memory for name in names}
        lines = [f"for mu in range({len(self.dims)}):"]
        for name in names:
            value = self._value(Place(self.pick([2, 3]), counters=("mu",), own=name.memory))
            self.stored.add(name.memory)
            lines.append(f"    {name.text}[mu] {self.pick(['=', '+='])} {value}")
        return lines

    def _return(self):
        forms = ["blas.norm2({})"]
        total = "latred.sum({})" if self.size < 6 else "latred.sum({}[1])"  # to compile quickly
        forms += [total] * (not self.style.is_elementwise)
        forms += ["{}"] * (self.style.sites != "paired")
        results = [self.pick(forms) for _ in range(self.pick(self.style.results))]
        results = [form.format(self._value(Place(1))) for form in results]
        return [f"return {', '.join(results)},"] * bool(results)

    # Expressions

    def _expression(self, place):
        if not place.depth:
            return self._leaf(place)
        style, looks_inside = self.style, not self.style.is_elementwise
        has_free_counter = len(place.counters) < 2 and place.depth > 1
        weights = {
            self._sum: 1,
            self._scaled: 0.6,
            self._choice: 0.15,
            self._rearranged: 0.4 * looks_inside,
            self._product: style.products,
            self._shifted: style.shifts,
            self._function: style.functions,
            self._stack: 4 * style.stacks * place.takes_stacks * has_free_counter,
            self._sum_over_directions: 0.7 * bool(style.stacks) * has_free_counter,
        }
        return self.weighted(weights)(place._replace(depth=place.depth - 1))

    def _operand(self, place):
        """It may be shallower than its place allows."""
        return self._expression(place._replace(depth=place.depth * self.chance(0.7)))

    def _leaf(self, place):
        outputs = {name.memory for name in self.names if name.is_output}
        weights = dict.fromkeys(outputs, 2 + 8 * place.is_shifted) | {place.own: place.own_weight}
        readable = (name for name in self.names if self._can_read(name, place))
        name = self.weighted(
            {x: weights.get(x.memory, 1) * (1 + 3 * (x.subset == "full")) for x in readable}
        )
        self.used.add(name.text)
        self.read.add(name.memory)
        self.is_shiftable &= name.memory in self.shiftable and name.subset == "full"
        return name.text if place.takes_stacks else self._matrix_of(name, place)

    def _can_read(self, name, place):
        is_shiftable, is_full = name.memory in self.shiftable, name.subset == "full"
        if place.must_be_shiftable:
            return is_shiftable and is_full
        if self.style.sites == "paired":
            return True
        has_sites = (name.subset != self.subset) == place.flips_parity
        if not is_full and (place.crosses_odd_extent or not has_sites):
            return False
        is_other_parity = self.subset != "full" and place.flips_parity
        is_other_parity = is_other_parity and not place.crosses_odd_extent
        is_local = name.memory == name.text
        if is_local and not is_shiftable and self.subset != "full":
            return not place.is_shifted
        return not place.is_shifted or is_shiftable or is_other_parity or self.is_rash

    def _matrix_of(self, name, place):
        return f"{name.text}[{self._direction(place)}]" if name.is_stack else name.text

    def _direction(self, place):
        if not place.counters:
            return self.pick(range(len(self.dims)))
        counter = self.pick(place.counters)
        return self.pick([counter, f"({counter} + 1) % {len(self.dims)}"])

    def _sum(self, place):
        return f"({self._expression(place)} {self.pick('+-')} {self._operand(place)})"

    def _scaled(self, place):
        factors = ["2", "-1", "0.5", "k", *["1j"] * (not self.is_real)]
        factor = self._leaf(place) if self.chance(0.3) else self.pick(factors)
        self.used.add(factor)
        return f"({factor} * {self._expression(place)})"

    def _choice(self, place):
        if self.style.sites == "paired" or self.style.is_elementwise or self.chance(0.5):
            condition = f"{self._leaf(place)}.real > 0.3"
        else:
            condition = f"latred.coordinate({self._direction(place)}) % 3 == 1"
        return f"np.where({condition}, {self._expression(place)}, {self._operand(place)})"

    def _rearranged(self, place):
        forms = ["{}.mT", "{}.conj().mT", "{}[::-1]", "np.roll({}, 1, 0)", "np.roll({}, 1, -1)"]
        return self.pick(forms).format(self._expression(place))

    def _product(self, place):
        form = self.pick(["({} @ {})"] * 3 + ["np.einsum('...ab,...cb->...ac', {}, {})"])
        operands = self._expression(place), self._operand(place)
        return form.format(*operands[:: self.pick([1, -1])])

    def _shifted(self, place):
        steps = self.pick([1, -1] if place.counters else [1, -1, 2, -2])
        place = place._replace(is_shifted=True)
        if self.ls and self.chance(0.4):
            return f"latred.shift({self._expression(place)}, 's', {steps})"
        axis = self._direction(place)
        extents = self.dims if place.counters else [self.dims[axis]]
        place = place._replace(
            flips_parity=place.flips_parity != steps % 2,
            crosses_odd_extent=place.crosses_odd_extent or any(n % 2 for n in extents),
        )
        return f"latred.shift({self._expression(place)}, {axis}, {steps})"

    def _function(self, place):
        """`tame` scales a site to a norm below 1, so that the result is well conditioned."""
        self.has_functions, one = True, f"np.eye({self.size})"
        forms = ["np.exp(-abs({}))", "np.sin({}.real)", "np.log(1 + abs({}))"]
        forms += ["np.exp(1j * {}.real)"] * (not self.is_real)
        if not self.style.is_elementwise:
            forms += ["latred.expm(tame({}))", f"np.linalg.inv(2 * {one} + tame({{}}))"]
            forms += [f"(np.linalg.det(tame({{}}) + {one})[..., None, None] * {one})"]
        return self.pick(forms).format(self._expression(place))

    def _over_directions(self, place):
        counter = ("mu", "nu")[len(place.counters)]
        inner = place._replace(counters=(*place.counters, counter), takes_stacks=False)
        return f"{self._expression(inner)} for {counter} in range({len(self.dims)})"

    def _stack(self, place):
        return f"np.stack([{self._over_directions(place._replace(depth=2 + self.chance(0.5)))}])"

    def _sum_over_directions(self, place):
        return f"sum({self._over_directions(place)})"
