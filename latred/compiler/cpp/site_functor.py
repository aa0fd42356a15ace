"""The functor of a program on whole sites: one function, which loads and stores."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from latred.compiler.arithmetic.nodes import Sums
from latred.compiler.cpp.expressions import (
    braced,
    expression_of,
    finish,
    flag,
    lookup_tables,
    preparation,
)
from latred.compiler.cpp.fetching import FetchingText
from latred.compiler.scalars.nodes import Coordinate, Load
from latred.compiler.scalars.site_program import SiteProgram
from latred.compiler.statements.kinds import (
    ForgetLoads,
    Let,
    Statement,
    Statements,
    Store,
    Summand,
    Term,
)
from latred.compiler.statements.room import Room


def site_functor(
    program: SiteProgram, statements: Statements, room: Room, members: Iterable[str]
) -> str:
    """`members` are the declarations that depend on how it is launched."""
    schedule = program.schedule
    if schedule.fetches:
        text = FetchingText(program, statements, room)
        tables, lines = text.tables, text.lines
    else:
        tables, lines = [], list(map(_staged_line, statements))
    counts = ", ".join(f"Index<{program.counts[node]}>" for node in program.reductions)
    has_coordinates = program.has_momenta or program.has_coordinates
    has_coordinates |= any(any(read.offset) for read in program.slot_reads.values())
    place = "LATRED_INLINE static double* place(int k, const Strided* complete, i64 segment)"
    body = [
        *members,
        f"using Work = {program.work};",
        f"using Terms = Tuple<{', '.join(node.type for node in program.reductions)}>;",
        f"using Counts = Tuple<{counts}>;",
        f"static constexpr int coefficients = {program.coefficients}, "
        f"site_sums = {program.summands};",
        f"static constexpr bool has_momenta = {flag(program.has_momenta)};",
        f"static constexpr bool has_coordinates = {flag(has_coordinates)};",
        f"static constexpr bool fetches = {flag(schedule.fetches)};",
        f"static constexpr bool has_varying_offsets = {flag(program.has_varying_offsets)};",
        f"static constexpr int trays = {schedule.trays};",
        f"static constexpr int buffered_reals = {room.words};",
        *preparation(program),
        "template <class Site>",
        *braced("LATRED_INLINE void apply(Site& site) const", lines),
        *braced(place, _places_of_sums(program)),
        *finish(program),
    ]
    return "\n".join([*lookup_tables(program), *tables, *braced("struct Op", body)]) + ";\n"


def _places_of_sums(program: SiteProgram) -> Iterator[str]:
    first = 0
    for k, node in enumerate(program.results):
        if isinstance(node.op, Sums):
            end = first + program.counts[node]
            yield f"if (k < {end}) return &at<double>(complete[{k}], segment) + (k - {first});"
            first = end
    yield "return nullptr;"


def _staged_line(statement: Statement) -> str:
    match statement:
        case Let():
            return f"{'auto ' * statement.is_new}{statement.variable} = {_staged_value(statement)};"
        case Store(slot, real, source):
            return f"site.template store<{slot}, {real}>({source});"
        case Term(reduction, number, source):
            return f"site.template term<{reduction}, {number}>({source});"
        case Summand(number, source):
            return f"site.template summand<{number}>({source});"
        case ForgetLoads():
            return "site.forget_loads();"
    raise NotImplementedError(f"A staged site has no {statement}.")


def _staged_value(let: Let) -> str:
    match let.node.op:
        case Load(slot=slot, real=real):
            return f"site.template load<{slot}, {real}>()"
        case Coordinate(axis):
            return f"i64(site.coordinate({axis}))"
    return expression_of(let.node, let.operands)
