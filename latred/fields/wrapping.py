"""Fields from whatever users hold."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from latred.fields.field import Field
from latred.fields.lattice_field import LatticeField
from latred.fields.spinor import SpinorField
from latred.storage.precision import Precision


def as_field(obj: Any, comm: Any = None, site_shape: Iterable[int] | int | None = None) -> Field:
    """Wrap a NumPy, CuPy, DLPack or PyQUDA object without a copy.

    With `comm`, the array is this rank's part, of any length, and reductions cover all ranks.
    `site_shape` names its last axes as a site, which per-site operations and half precision need.
    """
    if isinstance(obj, Field) and comm is None and site_shape is None:
        return obj
    field = Field(obj, site_shape, comm)
    if not (storage := field._storage).domain:
        return field
    return (SpinorField if storage.is_complex else LatticeField)._of(storage)


def zeros_like(x: Any, precision: Precision | None = None, device: str | None = None) -> Any:
    """Return a field of zeros with the sites and ranks of x."""
    return as_field(x).zeros_like(precision, device)
