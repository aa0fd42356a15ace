"""The parts of NumPy-style docstrings that a family of functions shares, written once."""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
Meanings: TypeAlias = Mapping[str, tuple[str, str]]  # each parameter's type and meaning

_FIRST_SECTION = re.compile(r"\n\n(?=\w+\n-+\n)|\Z")


def section(title: str, entries: Mapping[str, str]) -> str:
    """Each entry is a heading, such as "x : Field", and a text."""
    lines = (f"{head}\n{textwrap.indent(text, '    ')}" for head, text in entries.items())
    return "\n".join([f"\n\n{title}", "-" * len(title), *lines])


def with_parameters(shared: Meanings, **own: tuple[str, str]) -> Callable[[Function], Function]:
    """Add a list of the function's parameters to its docstring, before any other section."""

    def decorate(function: Function) -> Function:
        entries = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if name not in ("self", "cls"):
                kind, meaning = own.get(name) or shared[name]
                is_optional = parameter.default is not parameter.empty
                entries[f"{name} : {kind}{', optional' * is_optional}"] = meaning
        listed, text = section("Parameters", entries), inspect.getdoc(function) or ""
        function.__doc__ = _FIRST_SECTION.sub(lambda found: listed + found[0], text, count=1)
        return function

    return decorate


def add_examples(functions: Mapping[str, Any], path: Path) -> None:
    """Each paragraph of the file is a function's name, and then the lines of its example."""
    for paragraph in path.read_text("utf-8").strip().split("\n\n"):
        name, example = paragraph.split("\n", 1)
        functions[name].__doc__ += f"\n\nExamples\n--------\n{example}"
