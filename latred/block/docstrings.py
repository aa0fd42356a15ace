"""Completes the block operations' docstrings with their parameters and examples."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from latred.docstrings import Meanings, add_examples, section, with_parameters

_SET, _ONE = "list of Field or array", "Field or array"
_EACH = "array_like", "One coefficient for each field of x."
_SHARED: Meanings = {
    "A": ("array_like of shape (N, M)", "It may lie on the host or on the fields' GPU."),
    "x": (_SET, "N fields. A single one is a set of one."),
    "y": (_SET, "M fields."),
    "z": (_SET, "M fields, which receive the result."),
    "fields": (_SET, "N fields."),
    "Q": ("array_like of shape (N, M)", "Its columns are the new basis, in terms of the old."),
    "out": ("array of shape (N, M)", "On the fields' device. With it, the host does not wait."),
    **dict.fromkeys(("a", "b", "c", "alpha", "beta"), _EACH),
}
_OWN: dict[str, Meanings] = {
    "axpy_bzpcx": {"y": (_SET, "N fields."), "z": (_ONE, "One field for all.")},
    "caxpy_bxpz": dict.fromkeys("yz", (_ONE, "One field, which is updated.")),
}


def complete(operations: Mapping[str, Any]) -> None:
    for name, operation in operations.items():
        if name != operation.__name__:  # a second name for the same function
            continue
        with_parameters(_SHARED, **_OWN.get(name, {}))(operation)
        if "dot_product" in name:
            operation.__doc__ += section("Returns", {"numpy.ndarray": "Of the shape (N, M)."})
    add_examples(operations, Path(__file__).with_name("examples.txt"))
