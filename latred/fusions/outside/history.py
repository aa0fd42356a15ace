"""The programs that one body has given, each known by a digest of its trace."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from latred.compiler.trace.digests import program_digest
from latred.compiler.trace.tape import Trace
from latred.fusions.outside.watch import Watch

Tape = TypeVar("Tape", bound=Trace)

_MAX_PROGRAMS = 1024
_MANY_COMPILES = 8


class History:
    def __init__(self, name: str) -> None:
        self._name, self._has_warned = name, False
        self._programs: set[bytes] = set()
        self._alike = Counter[Hashable]()  # the programs that differ only in their numbers

    def traced(
        self,
        run: Callable[[], Tape],
        function: Any,
        watch: Watch,
        has_ranks: bool,
        case: Hashable = None,
        has_run: bool = False,
    ) -> tuple[Tape, bytes]:
        """Trace a function, and refuse it if it gives another program each time.

        `case` is all that the trace depends on beside outside values. If the function `has_run`
        for this call already, it may have used some of those up, as it would an iterator's.
        """
        try:
            found = program_digest(tape := run())
        finally:
            if not watch.holds(function):  # the body itself has changed something
                watch.give_up()
        if tape.is_fleeting:
            watch.give_up()
        is_new = found not in self._programs
        # A body that is not watched may send messages, so all ranks must run it equally often.
        if not watch.lasts and (is_new or has_ranks):
            second = _digest_again(run)
            # A single change may be a clock's tick, or another thread's doing.
            if second != found and (has_run or not second or second != _digest_again(run)):
                raise ValueError(
                    f"{self._name}: the body gives another program each time that it is traced, as "
                    "it does if it draws a random number or counts its calls. Work that value out "
                    "before the call, and pass it to a fusion's parameter annotated latred.Real. "
                    "For noise on each site, annotate one latred.Random."
                )
        if is_new:
            self._note(found, (case, program_digest(tape, with_numbers=False)))
        return tape, found

    def _note(self, program: bytes, outline: Hashable) -> None:
        if len(self._programs) >= _MAX_PROGRAMS:
            self._programs, self._alike = set(), Counter()
        self._programs.add(program)
        self._alike[outline] += 1
        if self._alike[outline] >= _MANY_COMPILES and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{self._name}: a number from outside the body keeps changing, and each value "
                "compiles a kernel. Passing it to a fusion's parameter annotated latred.Real would "
                "spare those compiles.",
                stacklevel=1,
            )


def _digest_again(run: Callable[[], Trace]) -> bytes | None:
    try:
        return program_digest(run())
    except Exception:  # where the first trace met none
        return None
