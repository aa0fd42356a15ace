"""What the layers above may ask of a back end."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray


class CompileError(ValueError):
    """A kernel did not compile. The message holds the compiler's."""

    @classmethod
    def from_log(cls, compiler: str, log: str) -> CompileError:
        """The first error leads, since a log may open with a page of templates."""
        first = next((line for line in log.splitlines() if "error" in line), "")
        return cls(f"{compiler} could not compile the kernel: {first}\n\n{log}")


@dataclass
class Launch:
    """One run of a kernel over `blocks` blocks."""

    kernel: Any
    arg: Any
    blocks: int
    work: int  # bytes moved, or their worth in arithmetic; the CPU shares only enough among threads
    buffer_bytes: int = 0  # for each block: shared memory, or a thread's own
    completion: Any = None  # the part of arg that is to be given scratch memory
    partial_bytes: int = 0
    counters: int = 0
    partial: Any = None  # that memory, once given


class Division(NamedTuple):
    """How a segment is cut: unit k has the items from k·unit_stride on, a tile each tile_stride."""

    units: int
    unit_stride: int
    unit_length: int
    tile_stride: int = 0


class Backend(Protocol):
    kind: str  # the folder of kernels/ that holds its loops
    processor: str
    buffer_limit: int
    has_matrix_unit: bool  # one whose float64 sums are known to be those of a chain of fmas

    def load(self, family: str, definitions: str) -> Any:
        """Compile generated text with the loops of kernels/<kind>/<family>.h."""

    def divide(
        self, kernel: Any, length: int, segments: int, tile: int, longest: int, wanted: int
    ) -> Division:
        """Cut segments of `length` items into units of at most `longest`.

        A GPU aims for `wanted` units in all, but at least fills itself, and takes a tile or more.
        """

    def runner(self, launches: Sequence[Launch], wait: bool) -> Callable[[], object]:
        """A function that runs the launches in order, for this thread alone.

        With `wait`, it returns once the last launch's results are in the mailbox.
        """

    def mailbox(self, size: int) -> NDArray[np.uint8]:
        """This thread's host memory for kernels to write results to."""

    def upload(self, array: NDArray[Any]) -> Any:
        """Make a small array available to the next launches, without waiting."""

    def keep_for_graph(self, memory: object) -> None:
        """If work is being recorded in a graph, keep its temporary memory alive."""

    def is_capturing(self) -> bool:
        """Whether work is being recorded in a graph instead of run."""

    def synchronize(self) -> None:
        """Wait for this thread's launches."""
