"""The printer: a Program as a C++ functor, with every operation in the order written."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from latred.compiler.ir import Fragments, Level, Node, Program, c_type, reachable

# Any other operation is a function of the same name in kernels/common.
_RULES = {
    "cast": "{type}({0})",
    "divide": "{0} / {1}",
    "select": "{0} ? {1} : {2}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "greater": "{0} > {1}",
    "greater_equal": "{0} >= {1}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "not": "!{0}",
    "coefficient": "coefficient({detail})",
    "load": "value[{detail[0]}][{detail[1]}]",
    "index": "index",
    "term": "{type}::of({all})",
    "custom": "{type}::of({all})",
    "value": "{0}.value()",
    "tag": "{0}.tag()",
}
_BOUNDARIES = ("fold", "reduce")


def functor(program: Program, name: str, members: Iterable[str]) -> str:
    """Print the functor. `members` are the declarations that depend on how it is launched."""
    terms = [node.inputs[0] for node in program.reductions]
    folds = program.find("fold")
    element_terms = [node.inputs[0] for node in folds] if program.by_site else terms
    stores = [
        (f"value[{slot}][{p}]", node)
        for slot, parts in program.stores.items()
        for p, node in enumerate(parts)
    ]

    def into_terms(nodes: list[Node]) -> list[tuple[str, Node]]:
        return [(f"terms[Index<{k}>{{}}]", node) for k, node in enumerate(nodes)]

    body = [
        *members,
        f"using Work = {program.work};",
        f"using Terms = Tuple<{', '.join(node.type for node in terms)}>;",
        f"using ElementTerms = Tuple<{', '.join(node.type for node in element_terms)}>;",
        f"static constexpr int parts = {program.parts}, coefficients = {program.coefficients};",
        f"static constexpr bool by_site = {str(program.by_site).lower()};",
        *preparation(program),
        *_method(
            program,
            "ElementTerms element(Work (*value)[parts], i64 index) const",
            stores + into_terms(element_terms),
            "ElementTerms",
        ),
    ]
    if program.by_site:
        body += _method(
            program, "Terms site(const ElementTerms& folded) const", into_terms(terms), "Terms"
        )
    bodies = [line for node in program.find("custom") for line in _bodies(node)]
    return "\n".join([*bodies, *braced(f"struct {name}", body + finish(program))]) + ";\n"


def preparation(program: Program) -> list[str]:
    """The members that follow from the coefficients, and the method that works them out."""
    uniforms = [node for node in program.nodes if node.level == Level.UNIFORM]
    lines = [
        f"{'' if node.level else 'const auto '}v{node.number} = {expression_of(node)};"
        for node in reachable(uniforms)
    ]
    return [
        *(f"{node.type} v{node.number};" for node in uniforms),
        "template <class Coefficient>",
        *braced("LATRED_INLINE void prepare(const Coefficient& coefficient)", lines),
    ]


def finish(program: Program) -> list[str]:
    """The method that writes a segment's results, but for those that are arrays."""
    outputs = enumerate(node for output in program.outputs for node in output.parts)
    assignments = [
        (f"at<{node.type}>(complete[{k}], segment)", node)
        for k, node in outputs
        if node.operation != "sums"
    ]
    signature = "static void finish(const Total& total, const Strided* complete, i64 segment)"
    lines = ["template <class Total>", *_method(program, signature, assignments)]
    return lines if program.outputs else []


def _method(
    program: Program, signature: str, assignments: list[tuple[str, Node]], returns: str = ""
) -> list[str]:
    given = {node: f"folded[Index<{k}>{{}}]" for k, node in enumerate(program.find("fold"))}
    given |= {node: f"total[Index<{k}>{{}}]" for k, node in enumerate(program.reductions)}
    lines = [
        f"const auto v{node.number} = {given.get(node) or expression_of(node)};"
        for node in reachable((node for _, node in assignments), stop=_BOUNDARIES)
        if node.level != Level.UNIFORM
    ]
    lines += [f"{returns} terms;"] if returns else []
    lines += [f"{target} = v{node.number};" for target, node in assignments]
    return braced(f"LATRED_INLINE {signature}", lines + ["return terms;"] * bool(returns))


def braced(heading: str, lines: list[str]) -> list[str]:
    return [heading + " {", *(f"  {line}" for line in lines), "}"]


def expression_of(node: Node, inputs: Sequence[str] | None = None) -> str:
    if node.operation == "constant":
        return literal(node.detail, node.type)
    inputs = [f"v{source.number}" for source in node.inputs] if inputs is None else inputs
    rule = _RULES.get(node.operation, node.operation + "({all})")
    return rule.format(*inputs, all=", ".join(inputs), type=node.type, detail=node.detail)


def literal(value: float, type: str) -> str:
    if type in ("i64", "u64", "bool"):
        return f"{type}({value % 2**64}ull)"
    if np.isfinite(value):
        return float(value).hex()
    return f"bit_cast<double>({struct.unpack('Q', struct.pack('d', value))[0]}ull)"


def _bodies(custom: Node) -> list[str]:
    """Wrap a Reducer's fragments. The #line directives make the compiler's messages name them."""
    fragments: Fragments = custom.detail
    part, parts = custom.inputs[1].type, len(custom.inputs) - 1
    methods = {
        "initialize": "Output* dst",
        "transform": "Output* dst, const Input* src, i64 offset",
        "combine": "Output* accumulated, const Output* value",
    }
    lines = [
        f"using Part = {part};",
        f"using Input = {f'ComplexInput<{part}>' if parts == 2 else part};",
        f"using Output = {_declaration(fragments.output)};",
        f"static_assert(sizeof(Output) == {fragments.output.itemsize});",
    ]
    for method, parameters in methods.items():
        text = getattr(fragments, method)
        lines += [
            f"LATRED_INLINE static void {method}({parameters}) {{",
            f'\n#line 1 "{method}_body"\n{text}\n;}}\n#line 1 "functor"\n',
        ]
    return ['#include "common/fragments.h"', *braced("struct Bodies", lines), ";"]


def _declaration(dtype: np.dtype[Any]) -> str:
    if dtype.names is None:
        return f"ComplexInput<{c_type(dtype)}>" if dtype.kind == "c" else c_type(dtype)
    members = (
        f"{_declaration(dtype[name].base)} {name}{''.join(f'[{n}]' for n in dtype[name].shape)};"
        for name in dtype.names
    )
    return f"struct {{ {' '.join(members)} }}"
