"""The functor of a program on single elements, with every operation in the order written."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from latred.compiler.arithmetic.nodes import CustomTerm, Fold, Node, c_type
from latred.compiler.cpp.expressions import braced, finish, flag, method, preparation
from latred.compiler.scalars.program import Program
from latred.compiler.trace.steps import Fragments


def element_functor(program: Program, members: Iterable[str]) -> str:
    """`members` are the declarations that depend on how it is launched."""
    terms = [node.inputs[0] for node in program.reductions]
    element_terms = [node.inputs[0] for node in program.find(Fold)] if program.by_site else terms
    stores = [
        (f"value[{slot}][{p}]", node)
        for slot, parts in program.stores.items()
        for p, node in enumerate(parts)
    ]
    element = "ElementTerms element(Work (*value)[parts], i64 index) const"
    body = [
        *members,
        f"using Work = {program.work};",
        f"using Terms = Tuple<{', '.join(node.type for node in terms)}>;",
        f"using ElementTerms = Tuple<{', '.join(node.type for node in element_terms)}>;",
        f"static constexpr int parts = {program.parts}, coefficients = {program.coefficients};",
        f"static constexpr bool by_site = {flag(program.by_site)};",
        *preparation(program),
        *method(program, element, stores + _into_terms(element_terms), "ElementTerms"),
    ]
    if program.by_site:
        site = "Terms site(const ElementTerms& folded) const"
        body += method(program, site, _into_terms(terms), "Terms")
    customs = program.find(CustomTerm).items()
    bodies = [line for node, term in customs for line in _bodies(node, term.fragments)]
    return "\n".join([*bodies, *braced("struct Op", body + finish(program))]) + ";\n"


def _into_terms(nodes: list[Node]) -> list[tuple[str, Node]]:
    return [(f"terms[Index<{k}>{{}}]", node) for k, node in enumerate(nodes)]


def _bodies(term: Node, fragments: Fragments) -> list[str]:
    """Wrap a Reducer's fragments. The #line directives make the compiler's messages name them."""
    _, first, *imaginary = term.inputs
    methods = {
        "initialize": ("Output* dst", fragments.initialize),
        "transform": ("Output* dst, const Input* src, i64 offset", fragments.transform),
        "combine": ("Output* accumulated, const Output* value", fragments.combine),
    }
    lines = [
        f"using Part = {first.type};",
        f"using Input = {f'ComplexInput<{first.type}>' if imaginary else first.type};",
        f"using Output = {_declaration(fragments.output)};",
        f"static_assert(sizeof(Output) == {fragments.output.itemsize});",
    ]
    for name, (parameters, text) in methods.items():
        lines += [
            f"LATRED_INLINE static void {name}({parameters}) {{",
            f'\n#line 1 "{name}_body"\n{text}\n;}}\n#line 1 "functor"\n',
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
