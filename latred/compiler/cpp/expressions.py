"""The text of single values, and of the members that every functor has."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from latred.compiler import operations as op
from latred.compiler.arithmetic.nodes import (
    Coefficient,
    CustomTerm,
    Delivered,
    Fold,
    Level,
    Literal,
    Node,
    Part,
    Reduce,
    Sums,
    Tabulated,
    reachable,
)
from latred.compiler.operations import Operation
from latred.compiler.scalars.program import Program
from latred.compiler.statements.kinds import variable_of
from latred.compiler.tables import Table


def braced(heading: str, lines: Iterable[str]) -> list[str]:
    return [heading + " {", *(f"  {line}" for line in lines), "}"]


def flag(value: bool) -> str:
    return "true" if value else "false"


def literal(value: float, type: str) -> str:
    if type in ("i64", "u64", "bool"):
        return f"{type}({value % 2**64}ull)"
    if np.isfinite(value):
        return float(value).hex()
    return f"bit_cast<double>({struct.unpack('Q', struct.pack('d', value))[0]}ull)"


def expression_of(node: Node, operands: Sequence[str] | None = None) -> str:
    """On single numbers."""
    operands = list(map(variable_of, node.inputs)) if operands is None else operands
    match node.op:
        case (Operation() as operation) | Delivered(operation):
            return _applied(operation, node.type, operands)
        case CustomTerm():
            return _applied(op.TERM, node.type, operands)
        case Literal(value):
            return literal(value, node.type)
        case Tabulated(table):
            return f"bit_cast<{node.type}>({_name_of(table)}[{operands[0]}])"
        case Coefficient(number):
            return f"coefficient({number})"
        case Part(slot, part):
            return f"value[{slot}][{part}]"
    raise NotImplementedError(f"{node.op} is no expression.")


def _applied(operation: Operation, type: str, operands: Sequence[str]) -> str:
    pattern = (
        operation.cpp + "({all})" if operation.cpp.isidentifier() and operands else operation.cpp
    )
    return pattern.format(*operands, all=", ".join(operands), type=type)


def words_of(table: Table) -> NDArray[np.uint64]:
    """The bits of its entries, as float64 or integers. Infinities have no literals."""
    values = table.values
    return (values.astype(float).view if values.dtype.kind == "f" else values.astype)(np.uint64)


@lru_cache(64)
def _name_of(table: Table) -> str:
    return f"table_{hashlib.sha256(words_of(table).data).hexdigest()[:16]}"


def lookup_tables(program: Program) -> list[str]:
    """The declarations of those that it looks into, at namespace scope."""
    tables = {_name_of(x.table): x.table for x in program.find(Tabulated).values()}
    return [
        f"LATRED_TABLE u64 {name}[] = {{{', '.join(f'{x}ull' for x in words_of(table))}}};"
        for name, table in tables.items()
    ]


def constant_expression(node: Node) -> str:
    """One that needs no variable of its surroundings."""
    steps = [f"const auto {variable_of(x)} = {expression_of(x)};" for x in reachable([node])]
    return f"[] {{ {' '.join(steps)} return {variable_of(node)}; }}()"


def preparation(program: Program) -> list[str]:
    """The members that follow from the coefficients, and the method that works them out."""
    uniforms = [node for node in program.nodes if node.level == Level.UNIFORM]
    lines = [
        f"{'' if node.level else 'const auto '}{variable_of(node)} = {expression_of(node)};"
        for node in reachable(uniforms)
    ]
    return [
        *(f"{node.type} {variable_of(node)};" for node in uniforms),
        "template <class Coefficient>",
        *braced("LATRED_INLINE void prepare(const Coefficient& coefficient)", lines),
    ]


def finish(program: Program) -> list[str]:
    """The method that writes a segment's results, but for those that are arrays."""
    assignments = [
        (f"at<{node.type}>(complete[{k}], segment)", node)
        for k, node in enumerate(program.results)
        if not isinstance(node.op, Sums)
    ]
    signature = "static void finish(const Total& total, const Strided* complete, i64 segment)"
    lines = ["template <class Total>", *method(program, signature, assignments)]
    return lines if program.outputs else []


def method(
    program: Program, signature: str, assignments: list[tuple[str, Node]], returns: str = ""
) -> list[str]:
    """It computes some nodes from the folded terms or the totals that it is given."""
    given = {node: f"folded[Index<{k}>{{}}]" for k, node in enumerate(program.find(Fold))}
    given |= {node: f"total[Index<{k}>{{}}]" for k, node in enumerate(program.reductions)}
    needed = reachable((x for _, x in assignments), lambda x: isinstance(x.op, Fold | Reduce))
    lines = [
        f"const auto {variable_of(node)} = {given.get(node) or expression_of(node)};"
        for node in needed
        if node.level != Level.UNIFORM
    ]
    lines += [f"{returns} terms;"] if returns else []
    lines += [f"{target} = {variable_of(node)};" for target, node in assignments]
    return braced(f"LATRED_INLINE {signature}", lines + ["return terms;"] * bool(returns))
