"""An element's terms on explicit vectors, for the plain arithmetic that most sums consist of."""

from __future__ import annotations

from latred.compiler.ir import Level, Node, Program, reachable
from latred.compiler.printer import braced, expression_of

_RULES = {
    "load": "fields.template load<{type}, {detail[0]}, {detail[1]}>()",
    "cast": "__builtin_convertvector({0}, VectorOf<{type}>)",
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negate": "-{0}",
    "fma": "fma({0}, {1}, {2})",
}


def vector_terms(program: Program) -> str | None:
    """The text of `VectorTerms`, which goes with the functor `Op`; None if it needs more rules."""
    terms = [node.inputs[0] for node in program.reductions]
    varying = [node for node in reachable(terms) if node.level > Level.UNIFORM]
    needed = {*terms, *varying, *(source for node in varying for source in node.inputs)}
    if any(node.type not in ("double", "float") for node in needed):
        return None
    if any(node.operation not in _RULES for node in varying):
        return None
    lines = [
        f"const auto v{node.number} = {_expression(node)};"
        for node in sorted(needed, key=lambda node: node.number)
    ]
    lines += [f"terms[{k}] = v{node.number};" for k, node in enumerate(terms)]
    widenings = {("load", "float"), ("cast", "double")}
    sums_singles = program.reads == {0} and {(n.operation, n.type) for n in needed} == widenings
    has_products = any(node.operation in ("multiply", "fma") for node in varying)
    parameters = "const Op& op, const Fields& fields, RealVector* terms"
    body = [
        f"static constexpr bool sums_singles = {sums_singles:d};",
        f"static constexpr bool has_products = {has_products:d};",
        "template <class Fields>",
        *braced(f"LATRED_INLINE static void form({parameters})", lines),
    ]
    return "\n".join(braced("struct VectorTerms", body)) + ";\n"


def _expression(node: Node) -> str:
    if node.level <= Level.UNIFORM:
        return f"spread<{node.type}>({_scalar(node)})"
    # A number is widened as it is loaded, which saves a shuffle.
    widens_load = node.operation == "cast" and node.type == "double"
    source = node.inputs[0] if widens_load and node.inputs[0].operation == "load" else node
    inputs = (f"v{input.number}" for input in source.inputs)
    return _RULES[source.operation].format(*inputs, type=node.type, detail=source.detail)


def _scalar(node: Node) -> str:
    if node.level == Level.UNIFORM:
        return f"op.v{node.number}"
    steps = [f"const auto v{n.number} = {expression_of(n)};" for n in reachable([node])]
    return f"[] {{ {' '.join(steps)} return v{node.number}; }}()"
