"""A call that is checked and taken through the levels as a real one is, and then interpreted."""

import contextlib
from typing import NamedTuple
from unittest import mock

import numpy as np

import latred
from interpreter.graph import run_graph
from interpreter.memory import Field, Memory
from interpreter.numbers import run_elements
from interpreter.statements import run_statements
from latred.backends import backend
from latred.compiler.arrays import body, rolling
from latred.compiler.scalars import summing
from latred.compiler.schedule import Schedule
from latred.compiler.statements import fetching, staged
from latred.compiler.statements.order import ordered
from latred.fusions.checked_call import check_call
from latred.fusions.formula_call import FormulaOperation
from latred.lazy import lazy
from latred.regions import WHOLE
from latred.storage.storage import distinct


class Way(NamedTuple):
    """A schedule, or else the CPU's choice; and thresholds, by their modules and names."""

    schedule: Schedule | None = None
    thresholds: dict = {}  # noqa: RUF012

    @contextlib.contextmanager
    def taken(self):
        with contextlib.ExitStack() as stack:
            for (module, name), value in self.thresholds.items():
                stack.enter_context(mock.patch.object(module, name, value))
            if self.schedule:
                cpu = type(backend("cpu"))
                stack.enter_context(mock.patch.object(cpu, "schedule", return_value=self.schedule))
            yield


NO_LOOPS = {(body, "_STRAIGHT_COST"): 10**9}
EAGER_LOOPS = {
    (body, "_STRAIGHT_COST"): 0,
    (rolling, "_SHORT_ENOUGH"): 4,
    (rolling, "_LEAST_SAVING"): 4,
    (rolling, "_WORTH_KEEPING"): 10,
    (summing, "_STRAIGHT_ELEMENTS"): 4,
    (summing, "_STRAIGHT_COST"): 4,
    (summing, "_MAX_UNROLLED"): 2,
}
SHORT_MEMORY = {
    (fetching, "_STRAIGHT"): 12,
    (fetching, "_PIECE"): 7,
    (fetching, "_WINDOW"): 3,
    (staged, "_MAX_CHEAP"): 24,
}

USUAL = Way()
STRAIGHT = Way(None, NO_LOOPS)  # and staged, if it may be
FETCHING = Way(Schedule(fetches=True, has_loops=False))
ROLLED = Way(Schedule(fetches=True, has_loops=True), EAGER_LOOPS)
SHARED = Way(Schedule(fetches=True, has_loops=True, trays=0, shared_bytes=1 << 16))
WAYS = {
    "straight": STRAIGHT,
    "forgetful": Way(None, NO_LOOPS | SHORT_MEMORY),
    "fetching": FETCHING,
    "rolled": ROLLED,
    "shared": SHARED,
    "shared and rolled": SHARED._replace(thresholds=EAGER_LOOPS | SHORT_MEMORY),
    "rolled in pieces": Way(
        Schedule(fetches=True, has_loops=True, longest_run=4), EAGER_LOOPS | SHORT_MEMORY
    ),
}


class Outcome(NamedTuple):
    arrays: dict
    results: list

    def of(self, field):
        """The values of a whole field afterwards."""
        return self.arrays.get(field.whole, field.whole.values)


class Call:
    """Of a function or a fusion, on `Field`s and numbers. Each run starts from their values."""

    def __init__(self, function, *arguments, way=USUAL, fma=False):
        is_fusion = hasattr(function, "_formula")
        self._fusion = function if is_fusion else latred.fused(function, fma=fma)
        self._way, self._arguments, formula = way, arguments, self._fusion._formula
        self._described = [x.described if isinstance(x, Field) else x for x in arguments]
        values, _ = FormulaOperation(formula.name, formula).wrap(self._described, None)
        with way.taken():
            formula = formula.now().for_call(values)
            self._checked = check_call(formula.name, formula, WHOLE, values, None)
        self.trace, self.program = self._checked.trace, self._checked.program
        self.sees_sites = bool(self._checked.sites)

    @property
    def body(self):
        """The graph, as it was traced."""
        return [*self.trace._bodies.values()][-1]

    @lazy
    def rolled(self):
        """The graph with the loops that its schedule asks for."""
        with self._way.taken():
            return self.body.with_loops(self.program.schedule)

    @lazy
    def statements(self):
        with self._way.taken():
            return ordered(self.program)

    @lazy
    def source(self):
        with self._way.taken():
            return self._fusion.source(*self._described)

    @property
    def flops(self):
        return self._checked.flops

    def run(self, statements=None, seed=0):
        """Its program, or else other statements in place of its own."""
        if not self.sees_sites:
            return self._run(lambda *state: run_elements(self.program, *state))
        statements = self.statements if statements is None else statements
        return self._run(lambda *state: run_statements(self.program, statements, *state, seed))

    def run_graph(self, body):
        return self._run(lambda *state: run_graph(body, *state))

    def _run(self, interpret):
        checked, domain = self._checked, self._checked.reference_field.domain
        given = (x for x in self._arguments if isinstance(x, Field))
        new = {x.identity: _zeros(x) for x in checked.new_fields}
        fields = {x.described._storage.identity: x for x in given} | new
        slots = [fields[x.identity] for x in distinct(checked.members[0])]
        memory = Memory(slots, domain, self.sees_sites and self.trace.has_shift)
        with np.errstate(all="ignore"):
            sums = iter(interpret(memory, self._coefficients()))
        values = (memory.arrays[field] for field in new.values())
        results = [next(values if is_field else sums) for is_field in self.trace.are_fields]
        return Outcome(memory.arrays, results)

    def _coefficients(self):
        numbers = (
            (complex(self._arguments[x.position]), x.parts) for x in self._checked.coefficients
        )
        return [part for z, parts in numbers for part in (z.real, z.imag)[:parts]]


def _zeros(storage):
    lattice, _, ls = storage.domain
    values = np.zeros(storage.domain.natural_shape + storage.site_shape, storage.dtype)
    return Field(lattice, values, storage.precision, ls)
