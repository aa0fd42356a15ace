"""The progress bar, which shows only on a terminal."""

from __future__ import annotations

import shutil
import sys
from typing import Any

from tqdm import tqdm


def bar(total: int, unit: str, wanted: bool = True) -> tqdm[Any]:
    columns, rows = shutil.get_terminal_size()  # tqdm hides on a terminal that states no size
    return tqdm(
        total=total,
        unit=unit,
        disable=not (wanted and sys.stderr.isatty()),
        leave=False,
        miniters=0,  # so that update(0) redraws
        smoothing=0,
        ncols=columns - 1,
        nrows=rows,
    )
