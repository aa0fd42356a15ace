"""The statements of a staged site. A value is computed when first needed, so few are held."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from latred.compiler import operations as op
from latred.compiler.arithmetic.nodes import Level, Node
from latred.compiler.scalars.nodes import Load, Put
from latred.compiler.scalars.site_program import SiteProgram
from latred.compiler.statements.kinds import (
    ForgetLoads,
    Let,
    Statement,
    Statements,
    Store,
    Summand,
    Term,
    variable_of,
)

GROUP = 4  # neighbouring reals, whose loads or stores a compiler can join
_MAX_CHEAP = 96


class _Group(NamedTuple):
    slot: int
    number: int


class _Step(NamedTuple):
    needed: list[Node]
    statements: Statements


def staged_statements(program: SiteProgram) -> Statements:
    values = _Values(program)
    sequences = [list(values.stores(slot)) for slot in program.stores]
    for reduction, result in enumerate(program.reductions):
        terms = enumerate(_terms(program, result))
        sequences.append([_Step([x], [Term(reduction, k, variable_of(x))]) for k, x in terms])
    summands = enumerate(x for result in program.array_sums for x in _terms(program, result))
    sequences.append([_Step([x], [Summand(k, variable_of(x))]) for k, x in summands])

    # The sequences advance together, as they mostly use the same part of a site.
    steps = [(k / len(sequence), step) for sequence in sequences for k, step in enumerate(sequence)]
    ordered = (step for _, step in sorted(steps, key=lambda pair: pair[0]))
    return [x for step in ordered for x in (*values.of(step.needed), *step.statements)]


def _terms(program: SiteProgram, result: Node) -> list[Node]:
    return [term for deposit in program.terms[result] for term in deposit.inputs]


def _group(slot: int, real: int) -> _Group:
    return _Group(slot, real // GROUP)


class _Values:
    """After many loads it lets go of them, since a spill costs more than a load."""

    def __init__(self, program: SiteProgram) -> None:
        self._program, self._loads = program, dict[_Group, list[Node]]()
        for node, load in sorted(program.find(Load).items(), key=lambda pair: pair[1].real):
            self._loads.setdefault(_group(load.slot, load.real), []).append(node)
        self._stored = {_group(slot, k) for slot in program.stores for k in program.stored(slot)}
        self._held = {node for node in program.nodes if node.level == Level.UNIFORM}
        self._sums = {
            x.number: x for x in program.nodes if x.op is op.ADD and x.level == Level.ELEMENT
        }
        self._declared: set[Node] = set()
        self._cheap: set[Node] = set()  # what is held, and can be had again for a load

    def stores(self, slot: int) -> Iterator[_Step]:
        """A group is stored only once all that is needed of it has been loaded."""
        puts = [(x.op.reals, x.inputs) for x in self._program.stores[slot] if isinstance(x.op, Put)]
        reals = [pair for put in puts for pair in zip(*put, strict=True)]
        for group, members in groupby(reals, lambda pair: _group(slot, pair[0])):
            stored = dict(members)
            stores = [Store(slot, real, variable_of(x)) for real, x in stored.items()]
            yield _Step([*stored.values(), *self._loads.get(group, [])], stores)

    def of(self, needed: list[Node]) -> Iterator[Statement]:
        pending = needed[::-1]
        while pending:
            node = pending[-1]
            if node in self._held:
                pending.pop()
            elif missing := [x for x in node.inputs if x not in self._held]:
                pending += missing[::-1]
            elif isinstance(node.op, Load):
                yield from self._load(_group(node.op.slot, node.op.real))
            else:
                is_cheap = node.op in (op.NEGATIVE, op.CAST) and node.inputs[0] in self._cheap
                yield self._let(node, is_cheap)
                # The two parts of a complex sum are made one after the other, from the same loads.
                if node.number in self._sums:
                    twins = (self._sums.get(node.number + step) for step in (1, -1))
                    pending += [twin for twin in twins if twin]

    def _load(self, group: _Group) -> Iterator[Statement]:
        if len(self._cheap) >= _MAX_CHEAP:
            self._held -= self._cheap
            self._cheap.clear()
            yield ForgetLoads()
        yield from (self._let(load, group not in self._stored) for load in self._loads[group])

    def _let(self, node: Node, is_cheap: bool) -> Let:
        is_new = node not in self._declared
        self._declared.add(node)
        self._held.add(node)
        self._cheap.update([node] * is_cheap)
        return Let(variable_of(node), node, list(map(variable_of, node.inputs)), is_new)
