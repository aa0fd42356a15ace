"""The pickled form of a field: plain data, the same whatever a device's layout.

`restore` reads every version. Earlier releases' pickles name it, so it must keep its place.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from latred.geometry.domain import Domain
from latred.storage import devices
from latred.storage.storage import Storage

VERSION = 1


def state_of(storage: Storage) -> dict[str, Any]:
    arrays = (storage.codes(), storage.scales.ravel()) if storage.is_fixed else (storage.array,)
    return {
        "version": VERSION,
        "arrays": [np.ascontiguousarray(devices.to_host(array)) for array in arrays],
        "shape": storage.shape,
        "site_shape": storage.site_shape,
        "precision": storage.precision,
        "dtype": storage.dtype.name,
        "device": storage.device,
        "domain": storage.domain and tuple(storage.domain),
        "comm": storage.comm,
        "rank_sizes": storage.rank_sizes,
        "place": _place(storage.comm),
    }


def _place(comm: Any) -> str | None:
    return None if comm is None else f"rank {comm.Get_rank()} of {comm.Get_size()}"


def restore(cls: Any, state: dict[str, Any]) -> Any:
    """A field from a GPU that this machine lacks comes back on the CPU."""
    if state["version"] > VERSION:
        raise ValueError("this field was pickled by a later latred. Upgrade to read it.")
    here = _place(state["comm"])
    if state.get("place", here) != here:  # version 1 may lack it
        raise ValueError(
            f"this pickle holds the part of a field on {state['place']}, but this is {here}. "
            "Load it there. To move a part elsewhere, pickle the field's .local."
        )
    device, shape, dtype = state["device"], state["shape"], np.dtype(state["dtype"])
    device = device if devices.is_present(device) else devices.HOST
    if len(state["arrays"]) == 2:
        storage = Storage.zeros(
            shape, state["site_shape"], state["precision"], dtype.kind == "c", device
        )
        storage.set_codes(*state["arrays"])
    else:
        storage = Storage(state["arrays"][0].reshape(shape), "cpu", shape, dtype).copy(device)
    domain = state["domain"] and Domain(*state["domain"])
    ranks = {"comm": state["comm"], "rank_sizes": state.get("rank_sizes")}
    return cls._of(replace(storage, site_shape=state["site_shape"], domain=domain, **ranks))
