"""How to convert an argument, in the words of the library that it came from."""

from __future__ import annotations

from latred.storage.devices import HOST
from latred.storage.precision import CODE_TYPES, PRECISIONS, decoded_type
from latred.storage.storage import Storage


def to_precision(label: str, storage: Storage, precision: str) -> str:
    """An expression. The precision may be the name of an integer type."""
    is_floating = {storage.precision, precision} <= {*PRECISIONS}
    if storage.origin == "field" and is_floating:
        return f'{label}.to(precision="{precision}")'
    if precision in CODE_TYPES:
        return f'latred.as_field({label}, site_shape=...).to(precision="{precision}")'
    dtype = decoded_type(precision, storage.is_complex) if precision in PRECISIONS else precision
    if storage.origin == "tensor":
        return f"{label}.to(torch.{dtype})"
    if storage.origin == "other" and is_floating:
        return f'latred.as_field({label}).to(precision="{precision}")'
    array = label if storage.origin == "array" else f"latred.as_field({label}).data"
    return f'{array}.astype("{dtype}")'


def to_device(label: str, storage: Storage, device: str) -> str:
    """An expression."""
    if storage.origin == "tensor":
        return f'{label}.to("{device}")'
    if storage.origin == "array" and HOST in (device, storage.device):
        return f"{label}.get()" if device == HOST else f"cupy.asarray({label})"
    field = label if storage.origin == "field" else f"latred.as_field({label})"
    return f'{field}.to(device="{device}")'
