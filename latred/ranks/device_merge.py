"""A reduction over ranks that stays on the device: kernels and messages in stream order.

1. It opens with a SUM of one size, so that ranks which disagree still meet. The host cannot choose
   a window of the bins, so up to four sums travel in it on all of them. That is usually all.
2. Otherwise a MAX has the extremes and each sum's highest bin, and a SUM the three bins from there.
3. Pairs and users' Reducers are gathered.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

from latred.backends import abi, backend
from latred.backends.plan import Area, Launch, Plan, Purpose, Target
from latred.backends.protocol import Around
from latred.ranks.merge import Totals
from latred.ranks.nccl import OPENING_WORDS, NcclTransport
from latred.storage.storage import address_of

_Step = IntEnum("_Step", "OPEN CLOSE SEND_KEYS SPREAD FINISH", start=0)
_SUM_WORDS = 7  # flags, and two limbs for each of three bins


class DeviceMerge:
    """From the `unrounded` records that a kernel leaves to the results at their targets."""

    def __init__(
        self, name: str, totals: Totals, meaning: object, unrounded: Area, transport: NcclTransport
    ) -> None:
        self._name, self._totals, self._transport = name, totals, transport
        self._room, self._size = unrounded, unrounded.size
        self._signature = totals.signature(meaning, transport.ranks)
        self._count = unrounded.size // totals.record_bytes
        self._accumulators = self._count * len(totals.terms)
        sums, integers, self._keys, self._others = totals.census(self._count)
        self._sums = sums + integers
        self._is_short = self._sums == self._accumulators <= abi.FEW_SUMS
        self._waits = True
        unrounded.purpose = Purpose.HANDOVER

    def prepared(
        self,
        plan: Plan,
        scratch: dict[str, Any],
        targets: Sequence[Target],
        results: int,
        exchange: Around | None,
        waits: bool,
        is_for_host: bool,
    ) -> Around:
        """Return what puts the merge after the launches, and after any `exchange` round them.

        The host looks at the ranks' agreement in the first run, and in any whose results it needs.
        """
        name, transport, device = self._name, self._transport, backend(plan.device)
        arg, self._waits = self._argument(plan, targets, results), waits
        kernel_type = f"MergeKernel<Op, MergeArg, {int(self._is_short)}>"
        definitions = f"{abi.declaration(type(arg))}\nusing Kernel = {kernel_type};"
        kernel = device.load("merge_steps", self._totals.functor + definitions)
        steps = Plan(plan.device)
        steps.launches.append(Launch(kernel, arg, -(-self._accumulators // abi.MERGE_THREADS)))
        launch_step = device.runner(steps, scratch, None)
        always_looks, is_agreed = waits and is_for_host, False
        # The slices of other ranks count as empty here, which is all zeros.
        has_gaps = results > 1 or not all(launch.blocks for launch in plan.launches)

        def take(step: int) -> None:
            arg.step = step
            launch_step()

        def around(launch: Callable[..., Any]) -> Callable[..., None]:
            launch = exchange(launch) if exchange else launch

            def run(*stream: Any) -> None:
                nonlocal is_agreed
                group = transport.ready(name, waits or bool(exchange))
                if has_gaps:
                    group.clear(arg.totals, self._size)
                launch(*stream)
                take(_Step.OPEN)
                group.take_turn()
                group.all_reduce(arg.opening, OPENING_WORDS, "SUM")
                take(_Step.CLOSE)
                if always_looks or not (is_agreed or device.is_capturing()):
                    transport.wait(name)
                    is_agreed = True
                if not self._is_short:
                    self._send_the_rest(group, arg, take)
                    if always_looks:
                        transport.wait(name)
                group.end_turn()

            return run

        return around

    def _send_the_rest(self, group: Any, arg: Any, take: Callable[[int], None]) -> None:
        if self._sums or self._keys:
            take(_Step.SEND_KEYS)
            group.all_reduce(arg.keys, self._accumulators, "MAX")
        if self._sums:
            take(_Step.SPREAD)
            group.all_reduce(arg.sums, _SUM_WORDS * self._accumulators, "SUM")
        if self._others:
            group.all_gather(arg.totals, arg.gathered, self._size)
        take(_Step.FINISH)

    def _argument(self, plan: Plan, targets: Sequence[Target], results: int) -> Any:
        """The messages lie behind the records, in memory that each run takes for its stream."""
        ranks, room, long = self._transport.ranks, self._room, not self._is_short
        arg = abi.merge_arg_type(len(targets))(
            count=self._count, ranks=ranks, signature=self._signature
        )
        arg.records_apart, arg.verdict = self._count // results, address_of(self._transport.verdict)
        for complete, (memory, offset, stride) in zip(arg.complete, targets, strict=True):
            complete.stride = stride
            plan.point(complete, "data", memory, offset)
        sizes = {
            "totals": self._size,
            "opening": 8 * OPENING_WORDS,
            "keys": 8 * self._accumulators * long,
            "sums": 8 * _SUM_WORDS * self._accumulators * long,
            "gathered": ranks * self._size * bool(self._others),
        }
        starts, room.size = {}, 0
        for member, size in sizes.items():
            starts[member], room.size = room.size, room.size + -(-size // 64) * 64
        if self._is_short:
            starts["sums"] = starts["opening"] + 8 * abi.HEADER_WORDS
        for member, start in starts.items():
            plan.point(arg, member, room, start)
        return arg

    def refusing(self, write: Callable[[Any], object]) -> Callable[[Any], object]:
        """A writer of coefficients that tells the other ranks if it fails."""

        def write_or_refuse(args: Any) -> object:
            try:
                return write(args)
            except Exception:
                self._transport.refuse(self._waits)
                raise

        return write_or_refuse

    def check(self) -> None:
        self._transport.check(self._name)
