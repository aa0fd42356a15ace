"""What a type checker knows of a fusion."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeAlias, TypeVar, overload

from numpy.typing import NDArray

from latred.engine.pending import Pending
from latred.engine.reduce_arg import ReduceArg
from latred.regions import Region

P = ParamSpec("P")
R = TypeVar("R")
Member = TypeVar("Member")
R_co = TypeVar("R_co", covariant=True)
B_co = TypeVar("B_co", covariant=True)
Results = TypeVar("Results", bound=tuple[Any, ...])
Number = TypeVar("Number", bound=complex)

_List: TypeAlias = list[Member] | tuple[Member, ...]
_O: TypeAlias = object


class Fusion(Protocol[P, R_co]):
    """A function that runs as kernels. But for `over`, its methods take a call's arguments."""

    __name__: str

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    @overload
    def __call__(self, *args: Any, out: Any) -> Any: ...

    def over(self, region: Region) -> Fusion[..., Any]:
        """The same operation, with a result for each slice of a Slices, or box of an Aggregates."""

    def start(self, *args: Any, **named: Any) -> Pending:
        """Make the call without waiting for the device or for other ranks."""

    def flops(self, *args: Any) -> int:
        """The floating-point operations of the call."""

    def bytes(self, *args: Any) -> int:
        """The bytes that the call reads and writes."""

    def passes(self, *args: Any) -> int:
        """The number of sweeps over the lattice that the call makes."""

    def source(self, *args: Any) -> str:
        """The C++ functors of the call."""

    def reduce_arg(self, *args: Any, out: Any = None) -> ReduceArg:
        """The prepared call, to launch as often as you like."""


class Batchable(Fusion[P, R_co], Protocol[P, R_co, B_co]):
    """A list among the first five arguments makes a batch, which returns B instead of R."""

    @overload
    def __call__(self, a: _List[Member], /, *rest: _O) -> B_co: ...
    @overload
    def __call__(self, a: _O, b: _List[Member], /, *rest: _O) -> B_co: ...
    @overload
    def __call__(self, a: _O, b: _O, c: _List[Member], /, *rest: _O) -> B_co: ...
    @overload
    def __call__(self, a: _O, b: _O, c: _O, d: _List[Member], /, *rest: _O) -> B_co: ...
    @overload
    def __call__(self, a: _O, b: _O, c: _O, d: _O, e: _List[Member], /, *rest: _O) -> B_co: ...
    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    @overload
    def __call__(self, *args: Any, out: Any) -> Any: ...


class Decorator(Protocol):
    @overload
    def __call__(self, *, fma: bool = False) -> Decorator: ...

    @overload
    def __call__(self, function: Callable[P, None]) -> Batchable[P, None, None]: ...
    @overload
    def __call__(
        self, function: Callable[P, Results]
    ) -> Batchable[P, Results, tuple[NDArray[Any], ...]]: ...
    @overload
    def __call__(self, function: Callable[P, Number]) -> Batchable[P, Number, NDArray[Any]]: ...
    @overload
    def __call__(self, function: Callable[P, R]) -> Batchable[P, R, Any]: ...
