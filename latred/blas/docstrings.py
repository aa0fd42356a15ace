"""Completes the operations' docstrings, so that their own files can read as tables of formulas."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from latred.docstrings import add_examples, section, with_parameters

_BATCH = "A batch takes one value, or one for each member."
_ROLES = {
    "real": ("float", f"A real coefficient. {_BATCH}"),
    "complex": ("complex", f"A complex coefficient. {_BATCH}"),
    "field": ("Field or array", "A list of them makes a batch."),
}
_OUT = (
    "array or tuple of arrays",
    "An array on the fields' device for each result. With it, the host does not wait.",
)


def complete(operations: Mapping[str, Any]) -> None:
    for operation in operations.values():
        formula = operation._formula
        meanings = {label: _ROLES[role] for label, role, *_ in formula.parameters}
        for label in formula.higher or ():
            kind, meaning = meanings[label]
            meanings[label] = kind, f"{meaning} It may have a higher precision than the others."
        if operation.quda:
            operation.__doc__ = f"{inspect.getdoc(operation)}\n\nQUDA calls it {operation.quda}."
        with_parameters(meanings, out=_OUT)(operation)
        if (result := inspect.signature(operation).return_annotation) != "None":
            operation.__doc__ += section("Returns", {result: "In a batch, each is a NumPy array."})
    add_examples(operations, Path(__file__).with_name("examples.txt"))
