"""The results of a call that was started."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Pending:
    """What `operation.start(...)` returns. It may be dropped without a wait.

    Examples
    --------
    >>> pending = blas.norm2.start(np.ones(3))
    >>> pending.wait()
    3.0
    """

    __slots__ = ("__weakref__", "_finish", "_result")

    def __init__(self, finish: Callable[[], Any] | None, result: Any = None) -> None:
        self._finish, self._result = finish, result

    def wait(self) -> Any:
        """Return the results of the plain call, bit for bit. A second wait returns them again."""
        if self._finish:
            self._result, self._finish = self._finish(), None
        return self._result
