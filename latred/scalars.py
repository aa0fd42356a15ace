"""Numbers as users hold them."""

from __future__ import annotations

from typing import Any

import numpy as np


def scalar(value: Any) -> Any:
    """The number in a NumPy array with no axes, such as `load` gives. All else stays as it is."""
    return value[()] if type(value) is np.ndarray and not value.ndim else value
