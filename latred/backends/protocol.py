"""What the layers above may ask of a back end."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from latred.backends.plan import Launch, Plan
from latred.backends.work import BlockProduct, BlockUpdate, Fused, Task, Transfer
from latred.compiler.scalars.program import Program
from latred.compiler.schedule import Outline, Schedule
from latred.storage.storage import Storage


class CompileError(ValueError):
    """A kernel did not compile. The message holds the compiler's.

    Examples
    --------
    >>> broken = latred.SiteKernel("not C++", "f", x="write")
    >>> try:
    ...     broken(SpinorField.zeros(Lattice((2, 2, 2, 2))))
    ... except latred.CompileError as error:
    ...     print("error" in str(error))
    True
    """

    @classmethod
    def from_log(cls, compiler: str, log: str) -> CompileError:
        """The first error leads, since a log may open with a page of templates."""
        first = next((line for line in log.splitlines() if "error" in line), "")
        return cls(f"{compiler} could not compile the kernel: {first}\n\n{log}")


def cannot_wait() -> ValueError:
    return ValueError(
        "a reduction cannot return its result while a CUDA graph is being captured. "
        "Pass out=, an array on the GPU."
    )


# Makes a function that does more of one that runs a plan's launches, and passes its arguments on.
Around = Callable[[Callable[..., Any]], Callable[..., Any]]


class Constant(NamedTuple):
    memory: Any
    address: int
    is_filled: bool  # which, during a capture, it is only once the graph has run


class Marker(Protocol):
    """A point in a device's work."""

    @property
    def done(self) -> bool: ...

    def synchronize(self) -> None: ...


class Backend(Protocol):
    processor: str
    policy_type: type
    runs_ahead: bool  # whether a launch returns before its work is done

    @property
    def load(self) -> Callable[..., Any]:
        """Of a family and generated text, compiled with the loops in kernels/*/<family>.h."""

    def alignment(self, fields: Sequence[Storage]) -> int:
        """The widest access, in bytes, that a kernel may make to every plain field."""

    def schedule(self, fields: Sequence[Storage], outline: Outline) -> Schedule:
        """How the work on a site is arranged, in a body that sees the sites of these fields."""

    def default_policy(self, task: Task) -> Any:
        """The policy that serves until the task's kernel is tuned."""

    def policy_knobs(self, start: Any, program: Program) -> Iterator[tuple[str, Sequence[Any]]]:
        """The knobs worth tuning, and the values to try."""

    def fused(self, work: Fused, policy: Any) -> Launch: ...

    def block_product(self, work: BlockProduct, plan: Plan) -> list[Launch]: ...

    def block_update(self, work: BlockUpdate, plan: Plan) -> list[Launch]: ...

    def transfer(self, work: Transfer, plan: Plan) -> Launch: ...

    def site_kernel(self, definitions: str, arg: Any, traffic: int) -> Launch: ...

    def halo_moves(self, arg: Any) -> Launch: ...

    def runner(
        self, plan: Plan, scratch: dict[str, Any], around: Around | None
    ) -> Callable[[], object]:
        """Find the plan its memory, and return a function that runs its launches in order.

        If the plan has a mailbox, the function returns once the results are there. `scratch`
        keeps what plans that never run together can share.
        """

    def in_room(self, scratch: dict[str, Any], size: int, work: Callable[[Any], Any]) -> Any:
        """Return what `work` makes of an array of bytes, which only its launches are using."""

    def upload(self, array: NDArray[Any]) -> Any:
        """Make a small array available to the next launches, without waiting."""

    def constant(self, array: NDArray[Any]) -> Constant:
        """Copy an array to the device, for launches on any stream."""

    def host_memory(self, size: int) -> NDArray[Any]:
        """Memory that kernels can write, and the host can read once they have."""

    def copy(self, target: Any, source: Any) -> None:
        """Between dense arrays on the device or in `host_memory`, in order with the launches."""

    def mark(self, keeping: object) -> Marker | None:
        """The end of this thread's launches so far, until which something is kept alive."""

    def follow(self, marker: Marker | None) -> None:
        """Have this thread's next launches come after a marker, without waiting for it."""

    def is_capturing(self) -> bool:
        """Whether work is being recorded in a graph instead of run."""

    def synchronize(self) -> None:
        """Wait for this thread's launches."""

    def aside(self) -> AbstractContextManager[None]:
        """For work on arrays that follows no other launches, and has ended when the block does."""
