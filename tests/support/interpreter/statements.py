"""The statements of a site program, one by one, with variables that are scoped as in C++."""

import random
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from interpreter.memory import Fault, require
from interpreter.numbers import (
    TYPES,
    at,
    computed,
    dtype_of,
    evaluated,
    finished,
    joined,
    of_matrices,
    reduced,
    taken_apart,
    total,
)
from interpreter.team import Team
from latred.compiler.arithmetic.nodes import Level
from latred.compiler.scalars import nodes
from latred.compiler.statements import kinds
from latred.compiler.statements.kinds import variable_of
from latred.compiler.statements.room import room_of


@dataclass(slots=True)
class _Variable:
    value: Any = None
    dtype: Any = None  # if it may be assigned to


class _Scope:
    def __init__(self, outer=None):
        self._seen, self._own = dict(outer._seen) if outer else {}, set()

    def declare(self, name, value=None, dtype=None):
        if name in self._own:
            raise Fault(f"{name} is declared twice")
        self._own.add(name)
        self._seen[name] = _Variable(value, dtype)

    def assign(self, name, value):
        variable = self._find(name)
        if variable.dtype is None or variable.dtype != value.dtype:
            raise Fault(f"{name} is constant, or has another type")
        variable.value = value

    def __getitem__(self, name):
        if (value := self._find(name).value) is None:
            raise Fault(f"{name} is used before it has a value")
        return value

    def _find(self, name):
        if name not in self._seen:
            raise Fault(f"{name} is not in scope")
        return self._seen[name]


class _Buffer:
    """An entry is None until it is written."""

    def __init__(self, buffer, team):
        self._name, self._dtype = buffer.name, dtype_of(buffer.type)
        self._touch = partial(team.touch_buffer, buffer)
        self.entries = [None] * buffer.size

    def __getitem__(self, place):
        if not 0 <= place < len(self.entries) or self.entries[place] is None:
            raise Fault(f"{self._name}[{place}] is read, but was not written")
        self._touch(place, writes=False)
        return self.entries[place]

    def __setitem__(self, place, value):
        if not 0 <= place < len(self.entries) or value.dtype != self._dtype:
            raise Fault(f"{self._name}[{place}] has no room for a {value.dtype}")
        self._touch(place, writes=True)
        self.entries[place] = value


def run_statements(program, statements, memory, coefficients, seed=0):
    """The seed shuffles the iterations that may run in any order."""
    site, members = _Site(program, statements, memory, coefficients, random.Random(seed)), _Scope()
    uniforms = [node for node in program.nodes if node.level == Level.UNIFORM]
    for node, value in zip(uniforms, evaluated(uniforms, coefficients), strict=True):
        members.declare(variable_of(node), value)
    site.run(statements, members, {})
    memory.check_races()
    return finished(program.outputs, site.reductions(), coefficients)


class _Site:
    def __init__(self, program, statements, memory, coefficients, shuffler):
        self._program, self._memory = program, memory
        self._coefficients, self._shuffler = coefficients, shuffler
        self._terms = {node: [] for node in program.reductions}
        self._summands = [[] for _ in range(program.summands)]
        self._team = Team(room_of(program, statements), program.schedule.shared_bytes)
        self._take_new_buffers()

    def _take_new_buffers(self):
        self._buffers = {buffer: _Buffer(buffer, self._team) for buffer in self._program.buffers}

    def reductions(self):
        counts, found, first = self._program.counts, {}, 0
        for node, terms in self._terms.items():
            require(len(terms) == counts[node], "a reduction has another count of terms")
            found[node] = reduced(node.op.accumulator, self._rows(terms))
        require(all(len(x) == 1 for x in self._summands), "a sum needs one term from each site")
        for node in self._program.array_sums:
            found[node] = total(self._rows(x for (x,) in self._summands[first:][: counts[node]]))
            first += counts[node]
        return found

    def _rows(self, values):
        return np.array([np.broadcast_to(x, self._memory.sites) for x in values])

    def run(self, statements, outer, counts):
        scope, work = _Scope(outer), self._program.work
        for statement in statements:
            match statement:
                case kinds.Let(variable, node, operands, is_new):
                    value = self._value(node, [scope[x] for x in operands], counts)
                    if not is_new:
                        scope.assign(variable, value)
                    else:
                        is_constant = self._program.schedule.fetches
                        scope.declare(variable, value, None if is_constant else value.dtype)
                case kinds.Do(node, operands):
                    self._do(node.op, [scope[x] for x in operands], counts)
                case kinds.Once(effect):
                    with self._team.as_thread("leader"):
                        self.run([effect], scope, counts)
                case kinds.Bring(run, buffer, base, first):
                    start, count = at(run.base, counts) + run.reals.start, len(run.reals)
                    rows = self._load(run.slot, at(run.offset, counts), start, count, run.type)
                    for place, row in enumerate(rows, at(base, counts) + first):
                        self._buffers[buffer][place] = row
                case kinds.Meet():
                    self._team.meet()
                case kinds.Copy(variable, source, is_new):
                    (scope.declare if is_new else scope.assign)(variable, scope[source])
                case kinds.Fetch(slot=slot, offset=offset, base=base, reals=reals):
                    first = at(base, counts) + reals.start
                    rows = self._load(slot, at(offset, counts), first, len(reals), statement.type)
                    for k, row in enumerate(rows):
                        scope.declare(f"{statement.variable}[{k}]", row)
                case kinds.Declare(variable, type, None):
                    scope.declare(variable, None, dtype_of(type))
                case kinds.Declare(variable, type, length):
                    for k in range(length):
                        scope.declare(f"{variable}[{k}]", None, dtype_of(type))
                case kinds.Repeat():
                    self._repeat(statement, scope, counts)
                case kinds.Apart(body):
                    self.run(body, scope, counts)
                case kinds.Store(slot, real, source):
                    require(scope[source].dtype == TYPES[work], "a store of another type")
                    self._memory.store(slot, real, [scope[source]])
                case kinds.Term(reduction, number, source):
                    terms = self._terms[self._program.reductions[reduction]]
                    require(number == len(terms), "a term is out of its order")
                    terms.append(scope[source])
                case kinds.Summand(number, source):
                    self._summands[number].append(scope[source])
                case _:
                    require(statement == kinds.ForgetLoads(), f"{statement} is no statement")

    def _repeat(self, loop, scope, counts):
        require(loop.counter not in counts, "a loop lies in itself")
        iterations = list(range(loop.counter.length))
        if loop.in_any_order:
            self._shuffler.shuffle(iterations)
        for k in iterations:
            if loop.counter is self._program.outer_loop:  # each may have another thread
                self._take_new_buffers()
            with self._team.as_thread(object()) if loop.in_any_order else nullcontext():
                self.run(loop.body, scope, counts | {loop.counter: k})

    def _load(self, slot, offset, first, count, type):
        """Halos and traffic follow from the reads that the program admits to."""
        read, reals = self._program.slot_reads.get((slot, offset)), range(first, first + count)
        require(read and read.reals.issuperset(reals), "a load is not among the program's reads")
        for stored in self._program.overlap.stores_under(slot) * (not any(read.offset)):
            self._team.touch_field(stored, reals, writes=False)
        return self._memory.load(slot, read.offset, reals).astype(TYPES[type])

    def _value(self, node, operands, counts):
        match node.op:
            case nodes.Buffered(buffer, base, real):
                return self._buffers[buffer][at(base, counts) + real]
            case nodes.Load(slot, offset, base, real):
                first = at(base, counts) + real
                return self._load(slot, at(offset, counts), first, 1, node.type)[0]
            case nodes.Entry(table, base, first):
                return TYPES[node.type].type(table.values[at(base, counts) + first])
            case nodes.Coordinate(axis, steps):
                return self._memory.coordinate(axis, steps)
            case nodes.Codes() as codes:
                return self._codes(codes, counts)
        if node.level <= Level.UNIFORM and not operands:
            return evaluated([node], self._coefficients)[0]
        return computed(node, operands, self._coefficients)

    def _codes(self, codes, counts):
        return self._load(codes.slot, at(codes.offset, counts), 0, codes.reals, "float")

    def _do(self, effect, operands, counts):
        match effect:
            case nodes.Write(buffer, base, real):
                (self._buffers[buffer][at(base, counts) + real],) = operands
            case nodes.Put(slot, base, reals):
                types = [x.dtype for x in operands]
                require(types == [TYPES[self._program.work]] * len(reals), "a put of other values")
                self._store(slot, at(base, counts) + reals.start, operands)
            case nodes.Encode(slot, buffer):
                self._store(slot, 0, self._whole(buffer))
            case nodes.Move(codes):
                (rows,) = operands or [self._codes(codes, counts)]
                self._store(codes.target, 0, rows)
            case nodes.Deposit(result):
                require(self._team.is_one_thread, "every thread deposits the same terms")
                self._terms[result] += operands
            case nodes.Tally(result, buffer):
                for k, row in enumerate(self._whole(buffer), self._program.first_summand(result)):
                    self._summands[k].append(row)
            case nodes.Matrices():
                self._matrices(effect)
            case _:
                raise Fault(f"{effect} is no statement")

    def _store(self, slot, first, rows):
        self._team.touch_field(slot, range(first, first + len(rows)), writes=True)
        self._memory.store(slot, first, rows)

    def _whole(self, buffer):
        return self._rows(self._buffers[buffer][k] for k in range(buffer.size))

    def _matrices(self, call):
        entries = joined(self._whole(call.source), call.parts)
        require(len(entries) == call.count * call.order * (call.order + call.more_rows), "a count")
        rows = taken_apart(of_matrices(call, entries), call.parts)
        for place, row in enumerate(rows.astype(TYPES[call.result.type])):
            self._buffers[call.result][place] = row
