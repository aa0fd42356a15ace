"""The ways in which a function's code reaches values that are not its arguments."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Literal, NamedTuple, TypeAlias

Scope: TypeAlias = Literal["global", "cell", "self", "local"]

_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
# What the code stores matters only if it also loads it.
_STORES = ("STORE_GLOBAL", "STORE_ATTR", "DELETE_GLOBAL", "DELETE_ATTR")
_UNFOLLOWED = ("PUSH_EXC_INFO", "LOAD_BUILD_CLASS", "MATCH_CLASS")


class Unwatchable(Exception):
    """A body may read something whose changes cannot be seen."""


class Item(NamedTuple):
    key: int | str


class Path(NamedTuple):
    """A value, and the attributes and constant items that the code takes from it at once.

    "self" is the first parameter, and "local" is any other value that the code already has.
    """

    scope: Scope
    name: str
    steps: tuple[str | Item, ...] = ()


@lru_cache(1024)
def paths_of(code: CodeType) -> tuple[Path, ...] | None:
    """None if it has other ways too, such as an import, or an exception that it catches."""
    own_names: dict[str, Scope] = dict.fromkeys(code.co_freevars, "cell")
    own_names |= dict.fromkeys(code.co_varnames[: min(code.co_argcount, 1)], "self")
    try:
        return tuple(dict.fromkeys(_paths(code, own_names)))
    except Unwatchable:
        return None


def _paths(code: CodeType, scopes: dict[str, Scope]) -> Iterator[Path]:
    """`scopes` has the names that belong to the outermost function."""
    path = nowhere = Path("local", "")
    instructions = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"][::-1]
    while instructions:
        instruction = instructions.pop()
        kind, argument = instruction.opname, instruction.argval
        if kind in _ATTRIBUTES:
            path = path._replace(steps=(*path.steps, argument))
            continue
        if instructions and _take_an_item(instruction, instructions[-1]):
            path = path._replace(steps=(*path.steps, Item(argument)))
            instructions.pop()
            continue
        yield path
        path = nowhere
        if kind == "LOAD_GLOBAL":
            path = Path("global", argument)
        elif kind == "LOAD_DEREF":
            path = Path(scopes.get(argument, "local"), argument)
        elif "LOAD_FAST" in kind:  # which may load two values, or the cell of a closure
            for name in argument if isinstance(argument, tuple) else [argument]:
                yield path
                is_cell = name in code.co_cellvars + code.co_freevars
                path = nowhere if is_cell else Path(scopes.get(name, "local"), name)
        elif kind in _UNFOLLOWED or (instruction.opcode in dis.hasname and kind not in _STORES):
            raise Unwatchable
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _paths(inner, {k: v for k, v in scopes.items() if k in inner.co_freevars})


def _take_an_item(first: dis.Instruction, second: dis.Instruction) -> bool:
    return (
        first.opname in ("LOAD_CONST", "LOAD_SMALL_INT")
        and type(first.argval) in (int, str)
        and (
            second.opname == "BINARY_SUBSCR"
            or (second.opname, second.argrepr) == ("BINARY_OP", "[]")
        )
    )
