"""A file's table of contents: what was saved, and under which HDF5 names."""

from __future__ import annotations

import ast
import numbers
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias
from urllib.parse import quote

import numpy as np

from latred.fields.field import Field
from latred.fields.lattice_field import LatticeField
from latred.fields.spinor import SpinorField
from latred.storage.foreign import refuse_mask

FORMAT = "latred"
VERSION = 3
_FIRST_VERSIONS = {"str": 2, "strings": 2, "int": 3}  # of the kinds that version 1 lacks
CLASSES = {kind.__name__: kind for kind in (SpinorField, LatticeField, Field)}
_MAX_NAME, _MAX_DEPTH, _MAX_ITEMS = 1000, 32, 10**6
_TEXT = "utf-8", "surrogatepass"
ARRAY_KINDS = "array", "str", "strings", "int"

# What JSON can hold: a "kind", a "path", and for a list or a dict its "items".
Entry: TypeAlias = dict[str, Any]


def entry_of(thing: Any, things: dict[str, Any]) -> Entry:
    """Describe a thing, and note in `things` what belongs at each path."""
    if _count(thing, {}, ())[0] > _MAX_ITEMS:
        raise ValueError(f"save: a file may hold {_MAX_ITEMS} things. Join numbers into arrays.")
    return _entry(thing, things, "")


def _count(
    thing: Any, known: dict[int, tuple[int, int]], within: tuple[int, ...]
) -> tuple[int, int]:
    """How many things it is, and how deep its lists and dicts are nested."""
    if not isinstance(thing, dict | list | tuple):
        return 1, 0
    if id(thing) in within:
        raise ValueError("save: a list or a dict holds itself, and so is nested without end.")
    if id(thing) not in known and len(within) < _MAX_DEPTH:
        items = thing.values() if isinstance(thing, dict) else thing
        counts = [_count(item, known, (*within, id(thing))) for item in items]
        known[id(thing)] = 1 + sum(n for n, _ in counts), 1 + max((d for _, d in counts), default=0)
    if len(within) + known.get(id(thing), (0, 1))[1] > _MAX_DEPTH:
        raise ValueError(f"save: lists and dicts may be nested {_MAX_DEPTH} deep.")
    return known[id(thing)]


def _entry(thing: Any, things: dict[str, Any], path: str) -> Entry:
    if isinstance(thing, dict):
        if not all(isinstance(name, str) for name in thing):
            raise TypeError("save: a dict's names must be strings.")
        items = [
            {"name": name, **_entry(thing[name], things, f"{path}/{link}")}
            for name, link in _links(list(thing))
        ]
        return {"kind": "dict", "path": path or "/", "items": items}
    if isinstance(thing, list | tuple):
        path = path or "/fields"
        items = [_entry(item, things, f"{path}/{k}") for k, item in enumerate(thing)]
        return {"kind": "list", "path": path, "items": items}
    things[path := path or "/field"] = thing
    if isinstance(thing, str):
        return {"path": path, "kind": "str", "bytes": len(thing.encode(*_TEXT))}
    if _is_long(thing):
        return {"path": path, "kind": "int"}
    if isinstance(thing, np.ndarray) and thing.dtype.kind == "U":
        return {"path": path, "kind": "strings", "dtype": thing.dtype.str}
    return {"path": path, **(_of_field(thing) if isinstance(thing, Field) else {"kind": "array"})}


def _is_long(thing: Any) -> bool:
    """An integer that no NumPy type holds, as in a random generator's state."""
    return isinstance(thing, int) and not -(2**63) <= thing < 2**64


def version_for(contents: Entry) -> int:
    """The lowest that can hold it, so that as many releases as possible read the file."""
    return max(_FIRST_VERSIONS.get(entry["kind"], 1) for entry in walk(contents))


def _links(names: list[str]) -> Iterator[tuple[str, str]]:
    """Each name, with the one that it has in HDF5."""
    taken = set(names)
    for name in names:
        is_held = not any(c in "/\0" or "\ud800" <= c <= "\udfff" for c in name)
        if is_held and name not in ("", ".") and len(name) <= _MAX_NAME:
            yield name, name
            continue
        link = "%" + quote(name, safe="", errors="surrogatepass")[:_MAX_NAME]
        while link in taken:
            link += "%"
        taken.add(link)
        yield name, link


def _of_field(field: Field) -> Entry:
    storage, entry = field._storage, dict[str, Any]()
    if domain := storage.domain:
        if storage.comm is None and max(domain.lattice.grid) > 1:
            raise ValueError("save: a .local field is only a part. Save the field, on all ranks.")
        lattice = domain.lattice
        entry = {"dims": lattice.dims, "order": lattice.order, "subset": domain.subset}
        entry |= {"ls": domain.ls}
    kind = next(name for name, cls in CLASSES.items() if isinstance(field, cls))
    traits = {"precision": storage.precision, "dtype": storage.dtype.name}
    return {"kind": kind, "site_shape": storage.site_shape, **traits, **entry}


def checked_array(path: str, value: Any) -> Any:
    refuse_mask(value, f"save: {path}")
    if isinstance(value, str):
        return np.array(value.encode(*_TEXT))
    if _is_long(value):
        size = value.bit_length() // 8 + 1
        return np.frombuffer(value.to_bytes(size, "little", signed=True), np.uint8)
    if not isinstance(value, np.ndarray | np.generic | numbers.Complex):
        raise TypeError(
            f"save: {path} is a {type(value).__name__}. Pass fields, NumPy arrays, numbers, "
            "strings, and lists or dicts of those."
        )
    array = np.asarray(value)
    if array.dtype.kind == "U":
        return np.asarray(np.strings.encode(array, *_TEXT))
    if array.dtype.kind not in "biufcSV" or array.dtype.hasobject or not _is_named(array.dtype):
        raise TypeError(f"save: {path} has type {array.dtype}, which HDF5 lacks. Convert it.")
    return array


def dtype_named(text: str) -> np.dtype[Any]:
    """The inverse of str(dtype). A recarray's records become plain ones."""
    if text[0] not in "([{":
        return np.dtype(text)
    dtype: np.dtype[Any] = np.dtype(ast.literal_eval(text.replace("(numpy.record, ", "(")))
    return dtype


def _is_named(dtype: np.dtype[Any]) -> bool:
    try:
        return dtype_named(str(dtype)).names == dtype.names
    except (SyntaxError, TypeError, ValueError):
        return False


def restored(entry: Entry, stored: Any) -> Any:
    """A thing as it was saved, given what was read."""
    if entry["kind"] == "str":
        return stored.tobytes()[: entry["bytes"]].decode(*_TEXT)
    if entry["kind"] == "int":
        return int.from_bytes(stored.tobytes(), "little", signed=True)
    if entry["kind"] == "strings":
        return np.asarray(np.strings.decode(stored, *_TEXT), entry["dtype"]).reshape(stored.shape)
    return stored


def walk(entry: Entry) -> Iterator[Entry]:
    yield entry
    for item in entry.get("items", ()):
        yield from walk(item)


def assembled(entry: Entry, leaf: Callable[[Entry], Any]) -> Any:
    if entry["kind"] == "dict":
        return {item["name"]: assembled(item, leaf) for item in entry["items"]}
    if entry["kind"] == "list":
        return [assembled(item, leaf) for item in entry["items"]]
    return leaf(entry)
