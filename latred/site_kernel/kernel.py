"""SiteKernel: a user's C++ function of one lattice site, run on either device."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from latred.compiler.limits import MAX_PARAMETERS
from latred.engine.call import caller
from latred.sealed import Sealed
from latred.site_kernel import includes
from latred.site_kernel.planning import COEFFICIENT_PARTS, SiteOperation

_ROLES = ("read", "write", "update", "stencil", *COEFFICIENT_PARTS)


class SiteKernel(Sealed):
    '''A C++ function that runs once for each site of its outputs.

    It is called with its parameters' values. The fields may have any precisions. Lists of fields
    are a batch, which shares any single field. Over ranks, the interior is computed while a
    stencil's halo travels. The manual's page on site kernels describes the C++ side.

    Parameters
    ----------
    source : str or pathlib.Path
        The C++ text, or a file that holds it.
    function : str
        The name to call.
    **parameters : str
        Each keyword declares a parameter, in order. It is a field to "read", "write" or "update" at
        the site, a "stencil" field that is read at its neighbours too, or a "real" or "complex"
        coefficient.

    Examples
    --------
    >>> source = """
    ... template <class Out, class In>
    ... LATRED_INLINE void move(const Site& site, Out out, In x) {
    ...   out.store(site, x.load(site.neighbour(0, +1)));
    ... }"""
    >>> move = latred.SiteKernel(source, "move", out="write", x="stencil")
    >>> x = LatticeField.from_numpy(Lattice((4,)), np.arange(4.0))
    >>> move(out := x.zeros_like(), x)
    >>> out.to_numpy()
    array([1., 2., 3., 0.])
    '''

    def __init__(self, source: str | os.PathLike[str], function: str, /, **parameters: str) -> None:
        if not re.fullmatch(r"[A-Za-z_]\w*", function, re.ASCII):
            raise ValueError(f"SiteKernel: function is {function!r}. Give a C++ identifier.")
        for label, role in parameters.items():
            if role not in _ROLES:
                raise ValueError(
                    f"{function}: {label} is {role!r}. Use one of {', '.join(_ROLES)}."
                )
        if not {"write", "update"} & set(parameters.values()) or len(parameters) > MAX_PARAMETERS:
            raise ValueError(
                f'{function}: declare up to {MAX_PARAMETERS} parameters, with at least one "write" '
                'or "update".'
            )
        text = source if isinstance(source, str) else Path(source).read_text("utf-8-sig")
        self.__setstate__({"_source": text, "_name": function, "_roles": parameters})

    def __getstate__(self) -> dict[str, Any]:
        return self._state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._state, self._count = state, len(state["_roles"])
        source = includes.with_digest(state["_source"])
        self._operation = SiteOperation(state["_name"], source, state["_roles"])
        self._call, self.__signature__ = caller(self._operation), self._operation.signature

    def __repr__(self) -> str:
        return f"SiteKernel({self._operation.name}{self.__signature__})"

    def __call__(self, /, *args: Any, **named: Any) -> None:
        if named or len(args) != self._count:
            args = self._operation.positional(args, named)
        self._call(*args)
