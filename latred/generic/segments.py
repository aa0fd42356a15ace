"""Many systems of atoms in one array, after STORMM's reduction work units."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from latred import blas
from latred.backends import backend
from latred.dispatch.call import call_in_stages
from latred.dispatch.operation import Operation
from latred.dispatch.request import Request
from latred.fusion import primitives as p
from latred.fusion.parameters import Array, Complex, Real
from latred.generic.reduce import Op, reduced, short_key
from latred.generic.work_units import UNIT_ELEMENTS, Integers, Systems, work_units
from latred.settings import context
from latred.storage import devices
from latred.storage.foreign import is_on_gpu, storage_of
from latred.storage.storage import Storage

_MAX_ATOMS = 2**40


def _gather_norm(v: Array) -> float:
    return blas.norm(v)


def _rescale(norm: Real, v: Array) -> None:
    v /= np.where(norm == 0, 1.0, norm)


def _gather_mean(v: Array) -> float:
    return p.finish(lambda sum, atoms: sum / atoms, p.total(v), p.count(v))


def _scatter_mean(mean: Complex, v: Array) -> None:
    v -= mean


def _gather_gamma(f: Array, g: Array) -> float:
    def polak_ribiere(gg: Any, dgg: Any) -> Any:
        return np.where((gg == 0) | (abs(dgg / gg) <= 1e-12), 0.0, dgg / gg)

    return p.finish(polak_ribiere, blas.norm2(g), blas.re_dot_product(f - g, f))


def _scatter_direction(gamma: Real, f: Array, g: Array, d: Array) -> float:
    g[...] = f
    d[...] = np.where(gamma == 0, f, f + gamma * d)
    f[...] = d
    return blas.norm(d)


def _stages(name: str, *functions: Any) -> list[Operation]:
    return [Operation(f"Segments.{name}", function, higher=()) for function in functions]


_NORMALIZE = _stages("normalize", _gather_norm, _rescale)
_CENTER = _stages("center", _gather_mean, _scatter_mean)
_CONJUGATE_GRADIENT = _stages("conjugate_gradient", _gather_gamma, _scatter_direction, _rescale)


class Segments:
    """Systems of atoms: system i is the `counts[i]` rows of an array from `starts[i]` on.

    Arrays are (atoms,) or (atoms, components), on any device. Rows between systems are never
    touched. The in-place methods take one launch if each system fits one work unit.
    """

    def __init__(self, starts: ArrayLike, counts: ArrayLike) -> None:
        self.starts, self.counts = _integers("starts", starts), _integers("counts", counts)
        if self.starts.shape != self.counts.shape:
            raise ValueError(
                f"Segments: there are {self.starts.size} starts but {self.counts.size} counts."
            )
        filled = np.flatnonzero(self.counts)
        order = filled[np.argsort(self.starts[filled], kind="stable")]
        clashes = np.flatnonzero((self.starts + self.counts)[order[:-1]] > self.starts[order[1:]])
        if clashes.size:
            first, second = order[clashes[0] : clashes[0] + 2]
            raise ValueError(
                f"Segments: systems {first} and {second} overlap. Give each its own atoms."
            )
        self._none_empty = filled.size == self.counts.size
        self._whole = Systems(self.starts, self.counts, by_column=False)
        self._columns = Systems(self.starts, self.counts, by_column=True)

    def __len__(self) -> int:
        return len(self.starts)

    def __repr__(self) -> str:
        return f"Segments({len(self)} systems, {self.counts.sum()} atoms)"

    def __reduce__(self) -> tuple[Any, ...]:
        return Segments, (self.starts, self.counts)

    @cached_property
    def work_units(self) -> Integers:
        """An (n, 8) array: atom_start, atom_end, result_index, dependency_start, dependency_end,
        system_index, 0, 0. Arrays with several components are cut more finely."""
        table = work_units(self.starts, self.counts, np.arange(len(self)), UNIT_ELEMENTS)
        table.flags.writeable = False
        return table

    def reduce(self, array: Array, op: Op = "sum", *, init: Any = None, out: Any = None) -> Any:
        """Reduce each component over each system's atoms, as `latred.reduce` does.

        An index counts from the start of its system.
        """
        key = short_key(self._columns.key, array, op, init, out)
        if run := context.calls.get(key):
            return run((), out)
        name = "Segments.reduce"
        field = _local(name, "array", array)
        return reduced(name, field, op, self._columns, self._none_empty, None, init, out, key)

    def normalize(self, v: Array) -> None:
        """Scale each system to norm 1, over its atoms and components together. Zero stays zero."""
        gather, rescale = _NORMALIZE
        field = _updated(gather.name, "v", v)
        norms = self._values(field, self._whole)
        self._run(self._whole, (gather, [field], norms), (rescale, [norms, field], None))

    def center(self, v: Array) -> None:
        """Subtract from each component its mean over the system."""
        gather, scatter = _CENTER
        field = _updated(gather.name, "v", v)
        means = self._values(field, self._columns, complex if field.is_complex else float)
        self._run(self._columns, (gather, [field], means), (scatter, [means, field], None))

    def conjugate_gradient(self, f: Array, g: Array, d: Array, steepest: bool = False) -> None:
        """Take one Polak–Ribière step from the force f, the previous force g and the direction d.

        γ = (f − g)·f / g·g; g = f; d = f + γd; f = d/‖d‖. γ is 0 if g is zero, if |γ| ≤ 1e-12,
        or with `steepest`.
        """
        gather, scatter, rescale = _CONJUGATE_GRADIENT
        fields = [_updated(gather.name, *named) for named in (("f", f), ("g", g), ("d", d))]
        if len({field.identity for field in fields}) < 3 and fields[0].size:
            raise ValueError(f"{gather.name}: f, g and d overlap. Pass three arrays.")
        gammas, norms = (self._values(fields[0], self._whole) for _ in range(2))
        stages = (
            (gather, fields[:2], gammas),
            (scatter, [gammas, *fields], norms),
            (rescale, [norms, fields[0]], None),
        )
        self._run(self._whole, *stages[bool(steepest) :])

    def _values(self, field: Storage, cut: Systems, dtype: type = float) -> Storage:
        """Room for what one stage hands to the next."""
        shape = cut.of("Segments", field, 1).shape
        values = storage_of(devices.zeros(shape, dtype, field.device), "")
        backend(field.device).keep_for_graph(values)
        return values

    def _run(self, cut: Systems, *stages: tuple[Operation, list[Storage], Storage | None]) -> None:
        requests = [Request(op, values, (out,) if out else None, cut) for op, values, out in stages]
        call_in_stages(requests, in_one_launch=requests[0].segmentation.layout["units"] == 1)


def _integers(label: str, values: Any) -> Integers:
    array = (
        devices.to_host(storage_of(values, label).array)
        if is_on_gpu(values)
        else np.asarray(values)
    )
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(f"Segments: {label} must be a one-dimensional sequence of integers.")
    if array.size and not 0 <= int(array.min()) <= int(array.max()) <= _MAX_ATOMS:
        raise ValueError(f"Segments: {label} is out of range. Use values from 0 to {_MAX_ATOMS}.")
    integers = array.astype(np.int64)
    integers.flags.writeable = False
    return integers


def _local(name: str, label: str, array: Array) -> Storage:
    """Systems index this rank's array."""
    field = storage_of(array, f"{name}: {label}")
    return field if field.comm is None else replace(field, comm=None)


def _updated(name: str, label: str, array: Array) -> Storage:
    field = _local(name, label, array)
    if field.is_fixed:
        raise TypeError(f"{name}: {label} is {field.precision}. Use double or single precision.")
    return field
