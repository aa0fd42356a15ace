"""`latred.save`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from latred.fields.field import Field
from latred.files.agreement import Summary, check_agreement, digest_of
from latred.files.contents import Entry, checked_array, entry_of, walk
from latred.files.hdf5 import Writer
from latred.files.paths import check_path
from latred.files.slabs import Share, shares_of
from latred.files.streams import Stream
from latred.ranks.channel import agreed
from latred.storage.foreign import communicator_of
from latred.storage.owners import in_step

_GAUGE_SUFFIXES = ".lime", ".ildg", ".scidac", ".nersc"


def save(path: str | bytes | os.PathLike[Any], thing: Any) -> None:
    """Write fields and other data to an HDF5 file, which needs the `hdf5` extra.

    If fields are spread over ranks, all of those call it. What is not spread must be the same on
    all, but other ranks than 0 may pass None for it, or leave it out of a dict.

    Parameters
    ----------
    path : path-like
        An earlier file is replaced only once the new one is whole.
    thing
        A field, a NumPy array, a number or a string, or lists and dicts of those.

    Examples
    --------
    >>> latred.save("values.h5", [np.arange(3), "three"])
    >>> latred.load("values.h5")
    [array([0, 1, 2]), 'three']
    """
    comm = next(filter(lambda comm: comm is not None, map(communicator_of, _leaves(thing))), None)
    file_name = check_path("save", comm, path)
    if file_name.lower().endswith(_GAUGE_SUFFIXES):
        raise ValueError(
            f"save: {file_name!r} is named like a gauge file, but would be HDF5, which other codes "
            "cannot read. Use latred.qcd.write_gauge, or a name that ends in .h5."
        )
    contents: Entry = {}
    things: dict[str, Any] = {}
    summaries: dict[str, Summary] = {}
    spread, left_out = set[str](), set[str]()
    is_first = not comm or comm.Get_rank() == 0
    writers: list[Writer] = []
    with ExitStack() as stack:

        def describe() -> None:
            contents.update(entry_of(thing, things))
            for name, value in things.items():
                if isinstance(value, Field) and (theirs := communicator_of(value)) is not None:
                    if theirs != comm:
                        raise ValueError("save: the fields have several communicators. Use one.")
                    spread.add(name)
                elif value is None and not is_first:
                    left_out.add(name)
                elif not isinstance(value, Field):
                    things[name] = checked_array(name, value)
            stack.enter_context(
                in_step(f._storage for f in things.values() if isinstance(f, Field))
            )
            if comm and comm.Get_size() > 1:
                entries = (entry for entry in walk(contents) if entry["path"] not in left_out)
                summaries.update((entry["path"], summary(entry)) for entry in entries)

        def summary(entry: Entry) -> Summary:
            name, traits = entry["path"], {k: entry[k] for k in entry.keys() - {"items", "bytes"}}
            if name in spread:
                return Summary(traits | {"rows": things[name].shape[1:]})
            if name in things:
                return Summary(traits, digest_of(_shares(name, things[name], None)))
            return Summary(traits)

        def open_file() -> None:
            if is_first:
                writers.append(Writer(file_name, contents))
                stack.callback(writers[0].close)

        def write_own() -> None:
            for name in sorted(things.keys() - spread) if writer else ():
                for share in _shares(name, things[name], None):
                    Stream("save", share, None).write(writer)

        agreed("save", comm, describe)
        if comm:
            check_agreement(comm, summaries, left_out)
        agreed("save", comm, open_file)
        writer = next(iter(writers), None)
        for name in sorted(spread):
            for share in _shares(name, things[name], comm):
                Stream("save", share, comm).write(writer)
        agreed("save", comm, write_own)
        agreed("save", comm, lambda: writer.commit() if writer else None)


def _leaves(thing: Any) -> Iterator[Any]:
    """Each list or dict is looked into once, since it may hold itself."""
    seen, pending = set[int](), [thing]
    while pending:
        if not isinstance(thing := pending.pop(), dict | list | tuple):
            yield thing
        elif id(thing) not in seen:
            seen.add(id(thing))
            pending += reversed(thing.values() if isinstance(thing, dict) else thing)


def _shares(name: str, value: Any, comm: Any) -> list[Share]:
    if not isinstance(value, Field):
        return [Share(name, value, "cpu", None, tuple(map(range, value.shape)), (), value.dtype)]
    if not comm or value._storage.domain:
        return shares_of(name, value._storage)
    if len(value.shape) == len(value.site_shape or ()):
        raise ValueError(f"save: {name} has no axis along which the ranks' parts could be joined.")
    rows = agreed("save", comm, lambda: value.shape[0])
    return shares_of(name, value._storage, sum(rows[: comm.Get_rank()]))
