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

    Parameters
    ----------
    obj : array_like
        A field is returned as it is.
    comm : mpi4py communicator, optional
        The array is then this rank's part, of any length, and reductions cover all ranks.
    site_shape : int or tuple of int, optional
        The last axes, which form a site. Half precision and work on whole sites need it.

    Returns
    -------
    Field
        A PyQUDA field comes with its lattice.

    Examples
    --------
    >>> latred.as_field(np.ones((100, 3), np.complex64), site_shape=3).to("quarter").nbytes
    1000
    """
    if isinstance(obj, Field) and comm is None and site_shape is None:
        return obj
    field = Field(obj, site_shape, comm)
    if not (storage := field._storage).domain:
        return field
    return (SpinorField if storage.is_complex else LatticeField)._of(storage)


def zeros_like(x: Any, precision: Precision | None = None, device: str | None = None) -> Any:
    """Return a field of zeros with the sites and ranks of x.

    Parameters
    ----------
    x : Field or array
        The model.
    precision, device : str, optional
        By default they are those of x.

    Examples
    --------
    >>> latred.zeros_like(np.ones(3), "single").to_numpy()
    array([0., 0., 0.], dtype=float32)
    """
    return as_field(x).zeros_like(precision, device)
