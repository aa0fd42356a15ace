"""The ways in which a block's threads take sites. Each one's text is its C++ type."""

from __future__ import annotations

import math
from collections import Counter as Tally
from typing import NamedTuple

from latred.backends.abi import WARP_SIZE
from latred.backends.cuda.gpu import Gpu
from latred.backends.rows import in_a_run
from latred.backends.site_functor import SiteFunctor
from latred.backends.work import Task
from latred.compiler.cpp.expressions import flag
from latred.compiler.operations import Operation
from latred.compiler.scalars.nodes import Loop, Matrices, bytes_of
from latred.compiler.scalars.site_program import SiteProgram

_THREAD_BYTES, _MOST_ROWS = 64, 8  # that a thread takes of its largest field
_BUSY_THREADS = 512  # on a multiprocessor, which then hides its waits
_COLUMN_BYTES = 112
_LEAST_TEAM = 4  # whose loads fill two sectors
_ITERATION_STEPS = 12  # that it takes to find an iteration's places
_OWN_ORDER = 4  # the largest of a matrix that one thread takes


class InRows(NamedTuple):
    """A thread takes a `run` of so many sites in each of so many `rows`; see cuda/row_site.h."""

    run: int
    rows: int
    even_odd: int

    def __str__(self) -> str:
        return f"InRows<{self.run}, {self.rows}, {self.even_odd}>"


class InTeams(NamedTuple):
    """A block takes so many `sites`, with a `team` of threads each; see cuda/shared_site.h."""

    sites: int
    team: int
    interleaves: bool
    is_on_chip: bool

    @property
    def threads(self) -> int:
        return -(-self.sites * self.team // WARP_SIZE) * WARP_SIZE

    def __str__(self) -> str:
        return f"InTeams<{self.sites}, {flag(self.interleaves)}, {flag(self.is_on_chip)}>"


def in_rows(task: Task, functor: SiteFunctor, length: int) -> InRows:
    sizes = [field.site_elements * field.dtype.itemsize for field in task.fields]
    are_plain = all(format.is_plain for format in functor.formats)
    run = math.gcd(16 // math.gcd(16, *sizes), length) if are_plain else 1
    geometry, wanted = task.packed.geometry, _THREAD_BYTES // (run * max(sizes))
    has_planes = in_a_run(task) % (length * geometry.extent[1]) == 0
    rows = min(wanted, _MOST_ROWS, geometry.extent[1]) if has_planes else 1
    return InRows(run, max(rows, 1), geometry.even_odd)


def site_bytes(functor: SiteFunctor) -> int:
    """Of a shared site's buffers."""
    return 8 * (functor.room.words | 2)


def busy_threads(program: SiteProgram) -> int:
    """Those that a multiprocessor is to hold. Momenta and long columns double the registers."""
    columns = (x.order * x.parts * bytes_of(program.work) for x in program.find(Matrices).values())
    return _BUSY_THREADS // (1 + (program.has_momenta or max(columns, default=0) > _COLUMN_BYTES))


def in_teams(
    gpu: Gpu, task: Task, functor: SiteFunctor, threads: int, most_threads: int, room: int
) -> InTeams:
    """The team that wastes the fewest steps, among those that keep a multiprocessor busy."""
    size, layout = site_bytes(functor), task.packed.layout
    is_on_chip, interleaves = size <= room, not all(x.is_plain for x in functor.formats)
    each = -(-layout.length * layout.segments // gpu.multiprocessors)
    held = max(1, min(each, room // size))
    orders = [x.order for x in functor.program.find(Matrices).values()]
    least = max(
        [min(-(-busy_threads(functor.program) // held), most_threads), _LEAST_TEAM, *orders]
    )
    steps = _Steps(functor.program)
    team = min(
        range(least, max(least, most_threads) + 1), key=lambda team: team * steps.of_a_thread(team)
    )

    most = max(1, min(WARP_SIZE, held // 3, layout.length, min(2 * threads, most_threads) // team))
    ways = [InTeams(sites, team, interleaves, is_on_chip) for sites in range(1, most + 1)]
    wanted = 2 * threads if interleaves else threads // 2 if orders else threads  # which often meet
    way = min(ways, key=lambda x: x.threads / x.sites / team + abs(x.threads / wanted - 1) / 6)
    return way._replace(team=way.threads // way.sites)


class _Steps:
    """Roughly how many instructions a program takes."""

    def __init__(self, program: SiteProgram) -> None:
        shared = {loop.counter for loop in program.find(Loop).values() if loop.is_shared}
        self._by_length = Tally[int]()  # of the shared loop that they lie in
        self._matrices = Tally[Matrices]()
        for node, counters in program.counters.items():
            times = math.prod(counter.length for counter in counters - shared)
            length = math.prod(counter.length for counter in counters & shared)
            match op := node.op:
                case Matrices():
                    self._matrices[op] += times
                case Loop(counter=counter, is_shared=True):
                    self._by_length[counter.length] += times * _ITERATION_STEPS
                case _:
                    self._by_length[length] += times * (op.cost if isinstance(op, Operation) else 1)

    def of_a_thread(self, team: int) -> float:
        steps: float = sum(-(-n // team) * count for n, count in self._by_length.items())
        for call, times in self._matrices.items():
            threads = 1 if call.order <= _OWN_ORDER else call.order
            whole = 2 * call.function.products * call.order**3 * call.parts**2
            steps += times * -(-call.count // (team // threads)) * whole / threads
        return steps
