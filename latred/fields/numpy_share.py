"""What NumPy makes of a field over ranks is still one rank's share, and its sum is no total."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latred.fields import numpy_work
from latred.fields.numpy_work import Work


class Share(np.ndarray[Any, Any]):
    """An array that NumPy may work on only site by site."""

    _sites: tuple[int, ...] | None = None  # the field's first axes; a pickle's copy is not guarded

    def __array_finalize__(self, source: object) -> None:
        self._sites = getattr(source, "_sites", None)

    @property
    def local(self) -> NDArray[Any]:
        """The same memory, as an ordinary array."""
        return self.view(np.ndarray)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **named: Any) -> Any:
        work = numpy_work.of_ufunc(ufunc, method, inputs, named)
        return self._call(ufunc_name(ufunc, method), getattr(ufunc, method), work, inputs, named)

    def __array_function__(self, function: Any, types: Any, args: Any, named: Any) -> Any:
        work = numpy_work.of_function(function, args, named)
        return self._call(f"{function.__module__}.{function.__name__}", function, work, args, named)

    def _call(
        self,
        name: str,
        function: Callable[..., Any],
        work: Work | None,
        args: Sequence[Any],
        named: Mapping[str, Any],
    ) -> Any:
        if self._sites is not None and not (_is_site_by_site(work) or _is_in_assertion()):
            raise TypeError(
                f"{name} may mix the sites of an array that is only this rank's share of a field. "
                "To reduce over all ranks, give latred.as_field(array, comm) to latred.blas or "
                "latred.reduce. If you mean the share, pass .local."
            )
        result = function(*_plain(args), **{key: _plain(value) for key, value in named.items()})
        if (out := named.get("out")) is not None:
            return out[0] if isinstance(out, tuple) and len(out) == 1 else out
        return as_shares(result, self._sites) if work and work.operands else result

    def _lattice_axes(self) -> int:
        """Once they have been cut or moved, any axis may count sites."""
        sites = self._sites or ()
        return len(sites) if self.shape[: len(sites)] == sites else self.ndim


def ufunc_name(ufunc: np.ufunc, method: str) -> str:
    return ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"


def as_shares(result: Any, sites: tuple[int, ...] | None) -> Any:
    """A call's new arrays, of which some functions return several."""
    if isinstance(result, list | tuple):
        return getattr(result, "_make", type(result))(as_shares(x, sites) for x in result)
    if type(result) is np.ndarray:
        result = result.view(Share)
        result._sites = sites
    return result


def _plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return value.local if isinstance(value, Share) else value


def _is_site_by_site(work: Work | None) -> bool:
    if work is None:
        return False
    for share, core in work.operands:
        if isinstance(share, Share) and (count := share._lattice_axes()):
            axes = range(share.ndim) if work.axes is None else np.ravel(work.axes) % share.ndim
            if min([share.ndim - core, *axes]) < count:
                return False
    return True


def _is_in_assertion() -> bool:
    """numpy.testing compares a share with whatever a test expects of that share."""
    frames = traceback.walk_stack(inspect.currentframe())
    return any(f.f_globals.get("__name__", "").startswith("numpy.testing") for f, _ in frames)
