"""An element's terms on explicit vectors, for the plain arithmetic that most sums consist of."""

from __future__ import annotations

from latred.compiler import operations as op
from latred.compiler.arithmetic.nodes import FLOATS, Level, Node, Part, reachable
from latred.compiler.cpp.expressions import braced, constant_expression, expression_of
from latred.compiler.operations import Operation
from latred.compiler.scalars.program import Program
from latred.compiler.statements.kinds import variable_of


def vector_terms(program: Program) -> str | None:
    """The text of `VectorTerms`, which goes with the functor `Op`; None if it needs more rules."""
    terms = [node.inputs[0] for node in program.reductions]
    varying = [node for node in reachable(terms) if node.level > Level.UNIFORM]
    needed = {*terms, *varying, *(source for node in varying for source in node.inputs)}
    expressions = {x: _expression(x) for x in sorted(needed, key=lambda node: node.number)}
    if any(node.type not in FLOATS or text is None for node, text in expressions.items()):
        return None
    lines = [f"const auto {variable_of(node)} = {text};" for node, text in expressions.items()]
    lines += [f"terms[{k}] = {variable_of(node)};" for k, node in enumerate(terms)]
    widenings = {(Part, "float"), (op.CAST, "double")}
    found = {(Part if isinstance(x.op, Part) else x.op, x.type) for x in needed}
    sums_singles = program.reads == {0} and found == widenings
    has_products = any(node.op in (op.MULTIPLY, op.FMA) for node in varying)
    parameters = "const Op& op, const Fields& fields, RealVector* terms"
    body = [
        f"static constexpr bool sums_singles = {sums_singles:d};",
        f"static constexpr bool has_products = {has_products:d};",
        "template <class Fields>",
        *braced(f"LATRED_INLINE static void form({parameters})", lines),
    ]
    return "\n".join(braced("struct VectorTerms", body)) + ";\n"


def _expression(node: Node) -> str | None:
    if node.level <= Level.UNIFORM:
        scalar = f"op.{variable_of(node)}" if node.level else constant_expression(node)
        return f"spread<{node.type}>({scalar})"
    # A number is widened as it is loaded, which saves a shuffle.
    is_widened = node.op is op.CAST and node.type == "double"
    source = node.inputs[0] if is_widened and isinstance(node.inputs[0].op, Part) else node
    operands = list(map(variable_of, source.inputs))
    match source.op:
        case Part(slot, part):
            return f"fields.template load<{node.type}, {slot}, {part}>()"
        case op.CAST:
            return f"__builtin_convertvector({operands[0]}, VectorOf<{node.type}>)"
        case op.FMA:
            return expression_of(node)
        case Operation(operator=pattern) if pattern:
            return pattern.format(*operands)
    return None
