"""The printer of a SiteProgram: one function, which loads from a site and stores to it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby

from latred.compiler.ir import Level, Node
from latred.compiler.loop_printer import TRAYS, LoopPrinter
from latred.compiler.overlap import Access
from latred.compiler.printer import braced, expression_of, finish, preparation
from latred.compiler.site_program import SiteProgram

GROUP = 4  # neighbouring reals, whose loads or stores a compiler can join
_MAX_CHEAP = 96


def functor(program: SiteProgram, name: str, members: Iterable[str]) -> str:
    """Print the functor. `members` are the declarations that depend on how it is launched."""
    counts = ", ".join(f"Index<{program.counts[node]}>" for node in program.reductions)
    places, first = [], 0
    for k, node in enumerate(part for output in program.outputs for part in output.parts):
        if node.operation == "sums":
            end = first + program.counts[node]
            places.append(
                f"if (k < {end}) return &at<double>(complete[{k}], segment) + (k - {first});"
            )
            first = end
    loops = LoopPrinter(program) if program.fetches else None
    has_coordinates = program.has_momenta or bool(program.find("coordinate"))
    has_coordinates |= any(any(read.offset) for read in program.slot_reads.values())
    body = [
        *members,
        f"using Work = {program.work};",
        f"using Terms = Tuple<{', '.join(node.type for node in program.reductions)}>;",
        f"using Counts = Tuple<{counts}>;",
        f"static constexpr int coefficients = {program.coefficients}, site_sums = {first};",
        f"static constexpr bool has_momenta = {str(program.has_momenta).lower()};",
        f"static constexpr bool has_coordinates = {str(has_coordinates).lower()};",
        f"static constexpr bool fetches = {str(program.fetches).lower()};",
        f"static constexpr bool has_varying_offsets = {str(program.has_varying_offsets).lower()};",
        f"static constexpr int trays = {TRAYS};",
        f"static constexpr int buffered_reals = {sum(buffer.size for buffer in program.buffers)};",
        *preparation(program),
        "template <class Site>",
        *braced(
            "LATRED_INLINE void apply(Site& site) const",
            loops.lines if loops else list(_statements(program)),
        ),
        *braced(
            "LATRED_INLINE static double* place(int k, const Strided* complete, i64 segment)",
            [*places, "return nullptr;"],
        ),
        *finish(program),
    ]
    return "\n".join([*(loops.tables if loops else ()), *braced(f"struct {name}", body)]) + ";\n"


def _group(slot: int, k: int) -> tuple[int, int]:
    return slot, k // GROUP


def _group_of(load: Node) -> tuple[int, int]:
    return _group(load.detail[0], load.detail[2])


def _statements(program: SiteProgram) -> Iterator[str]:
    """Those of a staged site. Each value is computed when it is first needed, so few are held."""
    loads: dict[tuple[int, int], list[Node]] = {}
    for node in sorted(program.find("load"), key=lambda load: load.detail):
        loads.setdefault(_group_of(node), []).append(node)

    # Each sequence of stores or terms, as (the nodes that it needs, its statements).
    sequences: list[list[tuple[list[Node], list[str], list[Access]]]] = []
    for slot, puts in program.stores.items():
        sequences.append([])
        reals = [(slot, *pair) for put in puts for pair in enumerate(put.inputs, put.detail[1])]
        for group, members in groupby(reals, lambda real: _group(*real[:2])):
            stored = list(members)
            lines = [f"site.template store<{s}, {k}>(v{x.number});" for s, k, x in stored]
            stores = [Access(s, None, 0, range(k, k + 1)) for s, k, _ in stored]
            sequences[-1].append(([x for *_, x in stored] + loads.get(group, []), lines, stores))
    calls = [(f"term<{r}, {{}}>", [node]) for r, node in enumerate(program.reductions)]
    for call, results in [
        *calls,
        ("summand<{}>", [x for x in program.terms if x.operation == "sums"]),
    ]:
        terms = [
            x for result in results for deposit in program.terms[result] for x in deposit.inputs
        ]
        lines = [f"site.template {call.format(k)}(v{x.number});" for k, x in enumerate(terms)]
        sequences.append([([x], [line], []) for x, line in zip(terms, lines, strict=True)])

    # The sequences advance together, as they mostly use the same part of a site.
    steps = [(k / len(sequence), step) for sequence in sequences for k, step in enumerate(sequence)]
    values = _Values(program, loads)
    for _, (needed, lines, stores) in sorted(steps, key=lambda step: step[0]):
        yield from values.of(needed)
        yield from lines
        values.accesses += stores
    program.overlap.check_order(program.name, values.accesses)


class _Values:
    """Prints values. After many loads it lets go of them, since a spill costs more than a load."""

    def __init__(self, program: SiteProgram, loads: dict[tuple[int, int], list[Node]]) -> None:
        self._loads = loads
        self._stored = {_group(slot, k) for slot in program.stores for k in program.stored(slot)}
        self._held = {node for node in program.nodes if node.level == Level.UNIFORM}
        self._sums = {n.number: n for n in program.find("add") if n.level == Level.ELEMENT}
        self._declared: set[Node] = set()
        self.accesses: list[Access] = []
        self._cheap: set[Node] = set()  # what is held, and can be had again for a load

    def of(self, needed: list[Node]) -> Iterator[str]:
        pending = needed[::-1]
        while pending:
            node = pending[-1]
            if node in self._held:
                pending.pop()
            elif missing := [x for x in node.inputs if x not in self._held]:
                pending += missing[::-1]
            elif node.operation != "load":
                is_cheap = node.operation in ("negate", "cast") and node.inputs[0] in self._cheap
                yield self._line(node, is_cheap)
                # The two parts of a complex sum are made in turn, and use the same loads.
                if node.number in self._sums:
                    twins = (self._sums.get(node.number + step) for step in (1, -1))
                    pending += [twin for twin in twins if twin]
            else:
                if len(self._cheap) >= _MAX_CHEAP:
                    self._held -= self._cheap
                    self._cheap.clear()
                    yield "site.forget_loads();"
                is_cheap = _group_of(node) not in self._stored
                yield from (self._line(load, is_cheap) for load in self._loads[_group_of(node)])

    def _line(self, node: Node, is_cheap: bool) -> str:
        declaration = "" if node in self._declared else "auto "
        self._declared.add(node)
        if node.operation == "load":
            slot, offset, real = node.detail
            self.accesses.append(Access(slot, offset, 0, range(real, real + 1)))
        self._held.add(node)
        self._cheap.update([node] * is_cheap)
        return f"{declaration}v{node.number} = {_expression(node)};"


def _expression(node: Node) -> str:
    if node.operation == "load":
        return "site.template load<{0}, {2}>()".format(*node.detail)
    if node.operation == "coordinate":
        return f"i64(site.coordinate({node.detail[0]}))"
    return expression_of(node)
