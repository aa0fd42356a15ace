"""`latred.load`."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from latred.files.contents import ARRAY_KINDS, CLASSES, Entry, assembled, restored, walk
from latred.files.hdf5 import Reader
from latred.files.paths import check_path
from latred.files.slabs import Share, shares_of, slabs
from latred.files.streams import Stream
from latred.geometry.domain import Domain
from latred.geometry.lattice import Lattice, check_communicator
from latred.ranks.channel import agreed
from latred.storage import devices
from latred.storage.storage import Storage


def load(
    path: str | bytes | os.PathLike[Any],
    comm: Any = None,
    grid: Iterable[int] | None = None,
    device: str | None = None,
) -> Any:
    """Return what `save` wrote, bit for bit, on any device and any ranks.

    Parameters
    ----------
    path : path-like
        The file.
    comm : mpi4py communicator, optional
        All its ranks call `load`. Fields are spread over them, and every rank gets the NumPy
        arrays.
    grid : tuple of int, optional
        The number of ranks along each axis, x first. By default all are along t.
    device : str, optional
        One of "cpu", "cuda" and "cuda:N". A GPU is preferred by default.

    Raises
    ------
    ValueError
        On all ranks, if the file is cut off or altered.

    Examples
    --------
    >>> latred.save("state.h5", {"step": 3, "x": SpinorField.zeros(Lattice((4, 4, 4, 4)))})
    >>> latred.load("state.h5")["x"].site_shape
    (4, 3)
    """
    check_communicator("load", comm)
    file_name = check_path("load", comm, path)
    split, readers = None if grid is None else tuple(grid), list[Reader]()
    things: dict[str, Any] = {}
    shares: list[tuple[Share, bool]] = []
    with ExitStack() as stack:

        def open_file() -> Any:
            if comm and comm.Get_rank():
                return None
            readers.append(Reader(file_name))
            stack.callback(readers[0].close)
            return readers[0].contents

        def allocate() -> None:
            target = devices.resolve(device)
            for entry in walk(contents["thing"]):
                if "items" not in entry:
                    room = _room(entry, contents["datasets"], comm, split, target)
                    things[entry["path"]] = room[0]
                    shares.extend((share, room[2]) for share in room[1])

        contents = agreed("load", comm, open_file)[0]
        agreed("load", comm, allocate)
        for share, is_spread in shares:
            if is_spread or not comm:
                Stream("load", share, comm).read(next(iter(readers), None))
            else:
                _read_for_all(share, comm, readers)
    return assembled(contents["thing"], lambda entry: restored(entry, things[entry["path"]]))


def _read_for_all(share: Share, comm: Any, readers: list[Reader]) -> None:
    agreed("load", comm, lambda: Stream("load", share, None).read(readers[0]) if readers else None)
    extents = tuple(map(len, share.box))
    for slab in slabs(extents, share.dtype.itemsize * math.prod(share.row)):
        share.set(slab, comm.bcast(share.get(slab) if readers else None))


def _room(
    entry: Entry, datasets: dict[str, Any], comm: Any, grid: Any, device: str
) -> tuple[Any, list[Share], bool]:
    """A thing to read into, its shares, and whether it is spread over the ranks."""
    path = entry["path"]
    if entry["kind"] in ARRAY_KINDS:
        array = np.zeros(datasets[path]["shape"], datasets[path]["dtype"])
        whole = tuple(map(range, array.shape))
        return array, [Share(path, array, devices.HOST, None, whole, (), array.dtype)], False

    site = None if entry["site_shape"] is None else tuple(entry["site_shape"])
    dtype, first, domain, sizes = np.dtype(entry["dtype"]), 0, None, None
    if "dims" in entry:
        lattice = Lattice(entry["dims"], comm, grid, entry["order"])
        domain = Domain(lattice, entry["subset"], entry["ls"])
        shape = domain.shape + (site or ())
    else:  # whose first axis is shared out evenly
        stored = datasets.get(path) or datasets[f"{path}/scales"]
        shape = (*stored["shape"], *(() if path in datasets else site or ()))
        comm = comm if len(shape) > len(site or ()) else None
        if comm:
            cuts = [shape[0] * k // comm.Get_size() for k in range(comm.Get_size() + 1)]
            sizes = (np.diff(cuts) * math.prod(shape[1:])).tolist()
            first, end = cuts[comm.Get_rank() :][:2]
            shape = (end - first, *shape[1:])
    if path in datasets:
        storage = Storage(devices.zeros(shape, dtype, device), device, shape, dtype, None, site)
    else:
        storage = Storage.zeros(shape, site, entry["precision"], dtype.kind == "c", device)
    storage = replace(storage, domain=domain, comm=comm, rank_sizes=sizes)
    return CLASSES[entry["kind"]]._of(storage), shares_of(path, storage, first), comm is not None
