"""Random bodies that use their sums, shift what they store, and store to both parities.

Their reference runs the same lines on whole lattices, with NaN at the sites that a value lacks.
"""

import random
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from latred.compiler.passes import cut
from latred.compiler.passes.values import in_order

EVEN, ODD, BOTH = 1, 2, 3
SUBSETS = {EVEN: "even", ODD: "odd", BOTH: "full"}
SITE = 2, 2


class Body(NamedTuple):
    source: str  # of a function called `body`, which may also read a field called `outside`
    arguments: dict  # the number of a field and its parities, for each parameter
    precisions: list  # of the fields, the last of which is outside
    dims: tuple
    ls: int | None
    region: str  # "whole", "slices" or "boxes"


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.has_halves = seed % 3 == 0
        self.dims = (4, 4) if self.has_halves else self.pick([(4, 4), (2, 6), (4, 3)])
        self.region = self.pick(["whole"] * 3 + ["slices", "boxes"])
        self.ls = self.pick([None] * 7 + [2])
        usual = self.pick(["double", "double", "single", "half"])
        self.precisions = [self.pick([usual] * 5 + ["single"]) for _ in range(4)]
        self.arguments = {"a": (0, BOTH), "b": (1, BOTH), "c": (self.pick([2, 2, 2, 0]), BOTH)}
        if self.has_halves:
            self.arguments |= {"ae": (0, EVEN), "ao": (0, ODD), "b": (1, self.pick([EVEN, BOTH]))}
        self.fields = {name: parities for name, (_, parities) in self.arguments.items()}
        self.values, self.numbers = self.fields | {"outside": BOTH}, ["k"]
        self.arrays = []

    def pick(self, choices):
        """Only random() is promised to give the same numbers in every version of Python."""
        return choices[int(self.random.random() * len(choices))]

    def body(self):
        kinds = [self._store] * 4 + [self._local, self._local, self._sum, self._sum]
        lines = [self._sum(), *(self.pick(kinds)() for _ in range(self.pick([2, 4, 6])))]
        lines.append(f"c -= {self.numbers[-1]} * {self.arrays[-1] + ' @ ' if self.arrays else ''}a")
        lines.append(self._store())
        sums = self.numbers[1:] + self.arrays
        forms = [lambda: self.pick(sums), lambda: f"k * {self.pick(sums)}", self._returned]
        forms.append(lambda: f"blas.norm2({self._leaf(self.pick(list(self.fields.values())))})")
        results = [self.pick(forms)() for _ in range(self.pick([0, 1, 1, 3]))]
        lines += [f"return {', '.join(results)},"] * bool(results)
        source = "\n    ".join([f"def body(k: float, {', '.join(self.arguments)}):", *lines])
        return Body(source, self.arguments, self.precisions, self.dims, self.ls, self.region)

    def _returned(self):
        return f"1 * {self._leaf(BOTH)}"

    def _store(self):
        name = self.pick(list(self.fields))
        value = self._expression(self.fields[name], 2)
        form = self.pick(["{}[...] = {}"] * 3 + ["{} += {}", "{}[0] = ({})[1]"])
        return form.format(name, value)

    def _local(self):
        """A first factor gives it the parities of a field, whatever else it reads."""
        name, like = f"t{len(self.values)}", self.pick(list(self.fields))
        value = f"(0.5 * {like} + {self._expression(self.fields[like], 2)})"
        self.values[name] = self.fields[like]
        return f"{name} = {value}"

    def _sum(self):
        like = self.pick(list(self.fields))
        value = f"({like} + {self._expression(self.fields[like], 1)})"
        name, kind = f"s{len(self.numbers) + len(self.arrays)}", self.pick([0, 1, 2])
        (self.arrays if kind == 2 else self.numbers).append(name)
        forms = ["1 / (1 + blas.norm({}))", "blas.c_dot_product(a, {}) / 64", "latred.sum({}) / 64"]
        return f"{name} = {forms[kind].format(value)}"

    def _leaf(self, parities):
        return self.pick([name for name, own in self.values.items() if own & parities == parities])

    def _expression(self, parities, depth):
        if not depth:
            return self._leaf(parities)

        def operand(on=parities):
            return self._expression(on, self.pick([depth - 1, depth - 1, 0]))

        def shifted():
            steps, axis = self.pick([1, -1, 2]), self.pick([0, 1] + ["'s'"] * bool(self.ls))
            stays = parities == BOTH or steps == 2 or axis == "'s'"
            return (
                f"latred.shift({operand(parities if stays else BOTH - parities)}, {axis}, {steps})"
            )

        forms = [shifted] * 3 + [
            lambda: f"({operand()} {self.pick('+-')} {shifted()})",
            lambda: f"({operand()} @ {operand()} / 4)",
            lambda: f"({self.pick(self.numbers)} * {operand()})",
            lambda: f"({self.pick(self.arrays or ['np.eye(2)'])} @ {operand()})",
            lambda: f"{operand()}.conj().mT",
        ]
        return self.pick(forms)()


def cut_at_random(monkeypatch, seed):
    """Views are left out: a half field's codes are moved as they are, but kept as numbers."""

    def chosen(flow):
        values, chooser = in_order(cut.ends_of(flow)), random.Random(seed)
        return {x for x in values if x.can_be_kept and not x.is_view and chooser.random() < 0.4}

    monkeypatch.setattr(cut, "costly_values", chosen)


def box_of(body):
    """The extents of a segment, x first."""
    x, t = body.dims
    return {"whole": (x, t), "slices": (x, 1), "boxes": (2, 2 if t % 2 == 0 else t)}[body.region]


class Whole(np.lib.mixins.NDArrayOperatorsMixin):
    """An array of the shape (s, t, x, *SITE), whose index means that of a site."""

    def __init__(self, array, here=True, segments=None):
        self._array, self._here, self.segments = array, here, segments

    @property
    def array(self):
        return np.where(self._here, self._array, np.nan)

    def __array_ufunc__(self, ufunc, method, *inputs, out=None):
        result = Whole(ufunc(*(x.array if isinstance(x, Whole) else x for x in inputs)))
        shapes = [x.segments for x in inputs if isinstance(x, Whole)]
        result.segments = None if None in shapes else max(shapes)
        if out is None:
            return result
        out[0][...] = result
        return out[0]

    def __getitem__(self, row):
        return Whole(self.array[..., row, None, :])

    def __setitem__(self, row, value):
        target = self._array if row is ... else self._array[..., row, None, :]
        np.copyto(target, value.array, where=self._here)

    def conj(self):
        return np.conj(self)

    mT = property(lambda self: Whole(self.array.mT))


def in_numpy(body, fields, k):
    """Change the fields, which are (s, t, x, *SITE), and return the results."""
    (width, depth), (x, t) = box_of(body), body.dims
    parity = 1 + np.indices((t, x)).sum(0)[..., None, None] % 2

    def total(value, site=SITE):
        """At each site, that of its segment."""
        terms = value.array.sum(0).reshape(t // depth, depth, x // width, width, *SITE)
        sums = np.nansum(terms, (1, 3) if site else (1, 3, 4, 5), keepdims=True)[:, 0, :, 0]
        return Whole(sums.repeat(depth, 0).repeat(width, 1)[None], segments=site)

    def shift(value, axis, steps):
        return Whole(np.roll(value.array, -steps, 0 if axis == "s" else 2 - axis))

    def returned(value):
        if value.segments is None:
            return np.nan_to_num(value.array if body.ls else value.array[0])
        shape = {"whole": (), "slices": (t,), "boxes": (t // depth, x // width)}[body.region]
        return value.array[0, ::depth, ::width].reshape(shape + value.segments)

    names = {
        "np": np,
        "outside": Whole(fields[-1]),
        "latred": SimpleNamespace(shift=shift, sum=total),
        "blas": SimpleNamespace(
            c_dot_product=lambda a, b: total(a.conj() * b, ()),
            norm2=lambda a: total(abs(a) ** 2, ()),
            norm=lambda a: np.sqrt(total(abs(a) ** 2, ())),
        ),
    }
    exec(body.source, names)
    arguments = (Whole(fields[k], parity & own > 0) for k, own in body.arguments.values())
    return [returned(value) for value in names["body"](k, *arguments) or ()]
