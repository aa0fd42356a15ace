"""Bandwidth against size, from the rows of `latred bench --json`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure


def check(path: Path) -> None:
    """Refuse now what `draw` would refuse after the measurements."""
    formats = Figure().canvas.get_supported_filetypes()
    if path.suffix[1:].lower() not in formats:
        raise ValueError(f"the plot's name is {path}. End it in one of .{', .'.join(formats)}.")
    if not path.parent.is_dir() or path.is_dir():
        raise ValueError(f"the plot's name is {path}. Name a file in a folder that exists.")


def draw(rows: list[dict[str, Any]], title: str, path: Path) -> None:
    """A panel for each operation and precision."""
    operations, precisions = (list({row[key]: 0 for row in rows}) for key in _PANEL_KEYS)
    names = list({name: 0 for row in rows for name in row["seconds"]})
    figure = Figure((1.5 + 3.6 * len(operations), 0.5 + 3 * len(precisions)), layout="constrained")
    grid = figure.subplots(len(precisions), len(operations), squeeze=False, sharey=True)
    lines = {}
    for precision, panels in zip(precisions, grid, strict=True):
        panels[0].set_ylabel("GB/s")
        for operation, panel in zip(operations, panels, strict=True):
            chosen = [row for row in rows if _panel_of(row) == (operation, precision)]
            chosen.sort(key=lambda row: row["bytes"])
            curves = {name: [r for r in chosen if name in r["seconds"]] for name in names}
            for color, (name, points) in enumerate(curves.items()):
                rates = [row["bytes"] / row["seconds"][name] / 1e9 for row in points]
                style = {"color": f"C{color}", "marker": "o", "ms": 3, "zorder": 9 - color}
                (lines[name],) = panel.plot(_megabytes(points), rates, lw=1 + (not color), **style)
            ceiling = [row["bytes"] / row["copy_seconds"] / 1e9 for row in chosen]
            (lines["copy"],) = panel.plot(_megabytes(chosen), ceiling, "k--", lw=1)
            panel.set(title=f"{operation}, {precision}", xlabel="MB moved", xscale="log")
    grid[0, 0].set_ylim(bottom=0)
    figure.legend(list(lines.values()), list(lines), loc="outside right center")
    figure.suptitle(title)
    figure.savefig(path)


_PANEL_KEYS = ("operation", "precision")


def _panel_of(row: dict[str, Any]) -> tuple[str, ...]:
    return tuple(row[key] for key in _PANEL_KEYS)


def _megabytes(rows: list[dict[str, Any]]) -> list[float]:
    return [row["bytes"] / 1e6 for row in rows]
