"""Many systems of atoms in one array, after STORMM's reduction work units."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from latred.arguments.roles import FIELD
from latred.compiler.trace.annotations import Array
from latred.engine.call import caller
from latred.lazy import lazy
from latred.reductions import chains
from latred.reductions.chains import Chain
from latred.reductions.reduce_call import Op, Reductions
from latred.regions.systems import UNIT_ELEMENTS, Integers, Systems, work_units
from latred.sealed import Sealed
from latred.storage.foreign import host_values

_MAX_ATOMS = 2**40


class Segments(Sealed):
    """Many systems of atoms in one array, each of which is reduced by itself.

    Arrays are (atoms,) or (atoms, components), on any device. Rows between systems are never
    touched. The in-place methods take one launch if each system fits one work unit.

    Parameters
    ----------
    starts, counts : array_like of int
        System i is the `counts[i]` rows from `starts[i]` on. Systems may not overlap.

    Examples
    --------
    >>> systems = latred.Segments(starts=[0, 3], counts=[2, 2])
    >>> systems.reduce(np.array([3.0, 4.0, 99.0, 0.0, -2.0]))
    array([ 7., -2.])
    """

    starts: Integers
    counts: Integers

    def __init__(self, starts: ArrayLike, counts: ArrayLike) -> None:
        vars(self).update(starts=_integers("starts", starts), counts=_integers("counts", counts))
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
        whole, columns = (Systems(self.starts, self.counts, by) for by in (False, True))
        self._reductions = Reductions(
            "Segments.reduce", {"array": FIELD}, lambda field: columns, is_local=True
        )
        self._whole, self._columns = whole, columns

    def __len__(self) -> int:
        return len(self.starts)

    def __repr__(self) -> str:
        return f"Segments({len(self)} systems, {self.counts.sum()} atoms)"

    def __reduce__(self) -> tuple[Any, ...]:
        return Segments, (self.starts, self.counts)

    @lazy
    def work_units(self) -> Integers:
        """How the systems are cut for the kernel, as an array of eight columns.

        They are atom_start, atom_end, result_index, dependency_start, dependency_end, system_index,
        and two zeros. Arrays with several components are cut more finely.
        """
        table = work_units(self.starts, self.counts, np.arange(len(self)), UNIT_ELEMENTS)
        table.flags.writeable = False
        return table

    def reduce(self, array: Array, op: Op = "sum", *, init: Any = None, out: Any = None) -> Any:
        """Reduce each component over each system's atoms, as `latred.reduce` does.

        An index counts from the start of its system.

        Parameters
        ----------
        array : Field or array
            It has a row for each atom.
        op : str or Reducer, optional
            "sum", "min", "max", "argmin", "argmax", or a reduction of your own.
        init : number, optional
            It is combined once with a sum, a minimum or a maximum.
        out : array, optional
            It receives the result on the arguments' device, and the host does not wait.

        Returns
        -------
        numpy.ndarray
            It has a row for each system.
        """
        if init is None and type(op) is str:
            return self._reductions.plain[op](array, out=out)
        return self._reductions.run(array, op, None, init, out)

    def normalize(self, v: Array) -> None:
        """Scale each system to norm 1, over its atoms and components together. Zero stays zero.

        Parameters
        ----------
        v : Field or array
            In double or single. It is changed in place.
        """
        self._normalize(v)

    def center(self, v: Array) -> None:
        """Subtract from each component its mean over the system.

        Parameters
        ----------
        v : Field or array
            In double or single. It is changed in place.
        """
        self._center(v)

    def conjugate_gradient(self, f: Array, g: Array, d: Array, steepest: bool = False) -> None:
        """Take one Polak–Ribière step on each system, in place.

        γ = (f − g)·f / g·g; g = f; d = f + γd; f = d/‖d‖. γ is 0 if g is zero, or if |γ| ≤ 1e-12.

        Parameters
        ----------
        f, g, d : Field or array
            The force, the previous force and the direction.
        steepest : bool, optional
            Whether γ is 0 for every system.
        """
        self._gradient_steps[bool(steepest)](f, g, d)

    @lazy
    def _normalize(self) -> Callable[..., Any]:
        return caller(Chain(chains.NORMALIZE, self._whole))

    @lazy
    def _center(self) -> Callable[..., Any]:
        return caller(Chain(chains.CENTER, self._columns))

    @lazy
    def _gradient_steps(self) -> list[Callable[..., Any]]:
        """With γ, and without."""
        return [caller(Chain(chains.CONJUGATE_GRADIENT[k:], self._whole)) for k in (0, 1)]


def _integers(label: str, values: Any) -> Integers:
    array = host_values(values, f"Segments: {label}")
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(f"Segments: {label} must be a one-dimensional sequence of integers.")
    if array.size and not 0 <= int(array.min()) <= int(array.max()) <= _MAX_ATOMS:
        raise ValueError(f"Segments: {label} is out of range. Use values from 0 to {_MAX_ATOMS}.")
    integers = array.astype(np.int64)
    integers.flags.writeable = False
    return integers
