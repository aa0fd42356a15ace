"""A file's table of contents: what was saved, and under which HDF5 names."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias
from urllib.parse import quote

import numpy as np

from latred.fields.field import Field
from latred.fields.lattice_field import LatticeField
from latred.fields.spinor import SpinorField
from latred.storage.foreign import refuse_mask

FORMAT, VERSION = "latred", 1
CLASSES = {kind.__name__: kind for kind in (SpinorField, LatticeField, Field)}
_MAX_NAME, _MAX_DEPTH = 1000, 32

# What JSON can hold: a "kind", a "path", and for a list or a dict its "items".
Entry: TypeAlias = dict[str, Any]


def entry_of(thing: Any, things: dict[str, Any], path: str = "") -> Entry:
    """Describe a thing, and note in `things` what belongs at each path."""
    if path.count("/") > _MAX_DEPTH:
        raise ValueError(f"save: lists and dicts may be nested {_MAX_DEPTH} deep.")
    if isinstance(thing, dict):
        if not all(isinstance(name, str) for name in thing):
            raise TypeError("save: a dict's names must be strings.")
        items = [
            {"name": name, **entry_of(thing[name], things, f"{path}/{link}")}
            for name, link in _links(list(thing))
        ]
        return {"kind": "dict", "path": path or "/", "items": items}
    if isinstance(thing, list | tuple):
        path = path or "/fields"
        items = [entry_of(item, things, f"{path}/{k}") for k, item in enumerate(thing)]
        return {"kind": "list", "path": path, "items": items}
    things[path := path or "/field"] = thing
    return {"path": path, **(_of_field(thing) if isinstance(thing, Field) else {"kind": "array"})}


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
    if not isinstance(value, np.ndarray | np.generic | numbers.Complex):
        raise TypeError(
            f"save: {path} is a {type(value).__name__}. Pass fields, NumPy arrays, and lists or "
            "dicts of those."
        )
    array = np.asarray(value)
    if array.dtype.kind not in "biufcSV" or array.dtype.hasobject:
        raise TypeError(f"save: {path} has type {array.dtype}, which HDF5 lacks. Convert it.")
    return array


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
