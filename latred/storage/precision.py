"""The four precisions."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias, get_args

import numpy as np

Precision: TypeAlias = Literal["quarter", "half", "single", "double"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)  # from low to high
CODE_TYPES: dict[str, np.dtype[Any]] = {"quarter": np.dtype(np.int8), "half": np.dtype(np.int16)}

# A thread holds a whole site of a fixed-point field. A propagator has 288 reals.
MAX_SITE_REALS = 2048
MAX_PLAIN_SITE_REALS = 1 << 18  # of a double or single field that is worked through in loops


def decoded_type(precision: str, is_complex: bool) -> np.dtype[Any]:
    """The NumPy type of an element: as stored or, for half and quarter, as decoded."""
    if precision not in PRECISIONS:
        raise ValueError(f"precision is {precision!r}. Use one of {', '.join(PRECISIONS[::-1])}.")
    size = 8 if precision == "double" else 4
    return np.dtype(f"c{2 * size}" if is_complex else f"f{size}")


def check_site_size(what: str, reals: int, most: int = MAX_SITE_REALS) -> None:
    if not 0 < reals <= most:
        raise ValueError(
            f"{what}: a site has {reals} real numbers, but this takes from 1 to {most}. "
            "Use a smaller site shape."
        )
