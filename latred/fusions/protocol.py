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
    """What `fused` returns, and what the `blas` operations are: a function that runs as kernels.

    Examples
    --------
    >>> x = np.ones(100)
    >>> blas.axpy_norm.bytes(2.0, x, x.copy()), blas.norm2.start(x).wait()
    (2400, 100.0)
    """

    __name__: str

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    @overload
    def __call__(self, *args: Any, out: Any) -> Any: ...

    def over(self, region: Region) -> Fusion[..., Any]:
        """The same operation, with a result for each part of the lattice.

        Parameters
        ----------
        region : Slices or Aggregates
            The parts.
        """

    def start(self, *args: Any, **named: Any) -> Pending:
        """Make the call without waiting for the device or for other ranks.

        Parameters
        ----------
        *args, **named
            The arguments of a call.

        Returns
        -------
        Pending
            Its `wait` gives the results.
        """

    def flops(self, *args: Any) -> int:
        """The floating-point operations of a call, which is not made.

        Parameters
        ----------
        *args
            The arguments of a call.
        """

    def bytes(self, *args: Any) -> int:
        """The bytes that a call reads and writes.

        Parameters
        ----------
        *args
            The arguments of a call.
        """

    def passes(self, *args: Any) -> int:
        """The number of passes over the lattice that a call makes.

        Parameters
        ----------
        *args
            The arguments of a call.
        """

    def source(self, *args: Any) -> str:
        """The C++ that is generated for a call.

        Parameters
        ----------
        *args
            The arguments of a call.
        """

    def reduce_arg(self, *args: Any, out: Any = None) -> ReduceArg:
        """Check and compile a call, to launch as often as you like.

        Parameters
        ----------
        *args
            The arguments of a call.
        out : array or tuple of arrays, optional
            Where each launch writes its results.

        Returns
        -------
        ReduceArg
            Nothing has run yet.
        """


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
