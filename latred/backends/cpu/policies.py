"""The CPU's default policies, which come from Xeons and EPYCs, and what a search may change."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from latred.backends.protocol import Backend
from latred.backends.work import Task
from latred.compiler.scalars.program import Program
from latred.compiler.scalars.site_program import SiteProgram
from latred.tuning.policy import CpuPolicy

_ZEN_3, _ZEN_5 = "family 25, model 1)", "family 26"


def default_policy(cpu: Backend, task: Task) -> CpuPolicy:
    program = task.functor.program
    if "AMD" not in cpu.processor:
        return CpuPolicy()
    if _ZEN_5 in cpu.processor and not program.by_site:
        return CpuPolicy(tile=32, prefetch_bytes=4096)
    if _ZEN_3 in cpu.processor and not program.by_site:
        # Prefetching helps only where there is arithmetic to hide the wait behind.
        return CpuPolicy(32 if program.stores else 64, 2048 if program.reductions else 0)
    # Zen 4's own prefetcher does best left alone on several plain fields, and lags on the rest.
    if len(program.reads) > 1 and not program.by_site:
        return CpuPolicy(prefetch_bytes=0)
    return CpuPolicy(prefetch_bytes=4096, prefetch_level=2)


def policy_knobs(cpu: Backend, start: Any, program: Program) -> Iterator[tuple[str, Sequence[Any]]]:
    knobs = {} if isinstance(program, SiteProgram) else CpuPolicy.VALUES
    return ((k, v) for k, v in knobs.items() if k != "tile" or not program.by_site)
