"""The operations behind the block updates: z = y + X·A, or X = X·A in place."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from latred.arguments import checks
from latred.arguments.checks import Use
from latred.arguments.coefficients import Coefficient, dtype_of, needs_complex_fields, shape_of
from latred.arguments.roles import FIELD, NUMBERS, SET
from latred.backends import backend
from latred.backends.plan import Plan
from latred.backends.work import BlockUpdate, SliceMatrices
from latred.block.sets import uses_of
from latred.engine.coefficients import copier, in_sequence
from latred.engine.operation import CallSpec, CoefficientWriter, Operation, Outs
from latred.engine.results import ResultRoute
from latred.regions import WHOLE, Region, Slices
from latred.storage import devices
from latred.storage.foreign import storage_of
from latred.storage.storage import Storage, address_of

UPPER, LOWER = 1, -1


class Update(Operation):
    """`sets` is "x y", "x y z", or "fields" for a rotation in place."""

    def __init__(
        self, name: str, sets: str, real: bool = False, triangle: int = 0, region: Region = WHOLE
    ) -> None:
        roles = {"the matrix": NUMBERS, **dict.fromkeys(sets.split(), SET)}
        super().__init__(f"block.{name}", roles)
        self._real, self._triangle = real, triangle
        self._region = _checked(self.name, region)

    def prepare(self, values: list[Any], outs: Outs) -> CallSpec:
        name, (matrix, xs, *others) = self.name, values
        shape, in_place = shape_of(matrix), not others
        fields = [field for side in (xs, *others) for field in side]
        slices = _slices(name, self._region, fields)
        has_columns = len(shape) == 2 + bool(self._region)
        ys = xs[: shape[-1] if has_columns else None] if in_place else others[0]
        zs = others[-1] if others else ys
        if fields or not self._region:
            self._check_lengths(shape, slices, len(xs), len(ys), len(zs), in_place)
        if not zs:
            return CallSpec.idle()
        if self._real and dtype_of(matrix).kind == "c":
            raise TypeError(f"{name}: the matrix is complex. Pass its real part or use the c form.")

        if in_place:
            uses = uses_of("fields", xs, written=True)
        else:
            # All of x is read before a lone output is written.
            uses = [use._replace(group=0 if len(zs) == 1 else None) for use in uses_of("x", xs)]
            uses += uses_of("y", ys, written=len(others) == 1)
            uses += uses_of("z", zs, written=True) if len(others) == 2 else []
        entries = [Coefficient("the matrix", 0, 2, matrix)]
        is_complex = _check(name, uses, entries, apart="y" if len(others) == 1 else "")
        work = BlockUpdate(
            name, xs, ys, zs, is_complex, self._triangle, in_place, _on_host(entries), slices
        )
        return _spec(uses, [(work, entries)])

    def _check_lengths(
        self,
        shape: tuple[int, ...],
        slices: SliceMatrices | None,
        n: int,
        m: int,
        outputs: int,
        in_place: bool,
    ) -> None:
        name = self.name
        if outputs != m:
            raise ValueError(f"{name}: y has {m} fields but z has {outputs}. Pass equal numbers.")
        if self._triangle and n != m:
            raise ValueError(f"{name}: x has {n} fields but y has {m}. A triangle needs N = M.")
        if slices and shape != ((count := slices.segmentation.shape[0]), n, m):
            columns = f"M) with M ≤ {n}" if in_place else f"{m})"
            raise ValueError(
                f"{name}: the matrix has shape {shape}. Pass one for each slice, in an array of "
                f"shape ({count}, {n}, {columns}."
            )
        if (
            not slices
            and shape != (n, m)
            and (in_place or shape not in ((n * m,), () if n * m == 1 else None))
        ):
            wanted = f"({n}, M) with M ≤ {n}" if in_place else (n, m)
            sliced = " For a matrix on each slice, use .over(Slices())." * (len(shape) == 3)
            raise ValueError(
                f"{name}: the matrix has shape {shape}. Pass one of shape {wanted}.{sliced}"
            )


class TwoUpdates(Operation):
    """y += X·α and z += X·β: one update with two columns, if y and z have one precision."""

    def __init__(self, name: str, region: Region = WHOLE) -> None:
        roles = {"alpha": NUMBERS, "x": SET, "y": FIELD, "beta": NUMBERS, "z": FIELD}
        super().__init__(f"block.{name}", roles)
        self._region = _checked(self.name, region)

    def prepare(self, values: list[Any], outs: Outs) -> CallSpec:
        name, (alpha, xs, y, beta, z) = self.name, values
        uses = [use._replace(group=None) for use in uses_of("x", xs)]
        uses += [Use("y", y, written=True), Use("z", z, written=True)]
        columns = [Coefficient("alpha", 0, 2, alpha), Coefficient("beta", 3, 2, beta)]
        is_complex = _check(name, uses, columns, higher=("y",))
        slices = _slices(name, self._region, [*xs, y, z])
        wanted = (*(slices.segmentation.shape if slices else ()), len(xs))
        for label, _, _, value, *_ in columns:
            if math.prod(shape := shape_of(value)) != 1 and shape != wanted:
                count = " × ".join(map(str, wanted))
                raise ValueError(f"{name}: {label} has shape {shape}. Pass 1 value, or {count}.")
        passes = [([y, z], columns)]
        if y.precision != z.precision:
            passes = [([y], columns[:1]), ([z], columns[1:])]
        return _spec(
            uses,
            [
                (BlockUpdate(name, xs, ys, ys, is_complex, 0, False, _on_host(c), slices), c)
                for ys, c in passes
            ],
        )


def _checked(name: str, region: Region) -> Slices | None:
    if region is WHOLE:
        return None
    if not isinstance(region, Slices) or region.momenta:
        raise TypeError(f"{name}.over: region is {region!r}. Pass Slices with no momenta.")
    return region


def _slices(name: str, region: Slices | None, fields: list[Storage]) -> SliceMatrices | None:
    if not (region and fields):
        return None
    uses = uses_of("fields", fields)
    reference, comm = checks.reference(uses).storage, checks.communicator(name, uses)
    segmentation = region._segmentation(name, reference, 1, comm is not None)
    region._check(name, fields)
    return SliceMatrices(region._axis(name, reference), segmentation)


def _check(
    name: str,
    uses: list[Use],
    entries: list[Coefficient],
    higher: Sequence[str] = (),
    apart: str = "",
) -> bool:
    """Return whether the kernel takes a complex matrix. The set `apart` has its own precision."""
    resident = [Use(c.label, c.value) for c in entries if isinstance(c.value, Storage)]
    checks.same_sites(name, uses)
    checks.same_device(name, uses[:1] + resident)
    for is_apart in (False, True):
        side = [use for use in uses if (use.label.partition("[")[0] == apart) == is_apart]
        checks.precisions(name, side, higher)
    checks.outputs(name, uses)
    for use in resident:
        if use.storage.is_complex and not uses[0].storage.is_complex:
            raise needs_complex_fields(name, use.label)
    return uses[0].storage.is_complex and any(dtype_of(c.value).kind == "c" for c in entries)


def _on_host(entries: list[Coefficient]) -> bool:
    return not any(isinstance(c.value, Storage) for c in entries)


def _spec(uses: list[Use], updates: list[tuple[BlockUpdate, list[Coefficient]]]) -> CallSpec:
    """Each update has the coefficient that is its matrix, or one for each column."""
    plan, writers, traffic = Plan(uses[0].storage.device), [], 0
    for work, entries in updates:
        plan.launches += backend(plan.device).block_update(work, plan)
        if work.on_host:
            targets = _targets(work.matrix[:, : len(work.ys)], len(entries))
            writers += [copier(work.name, *pair) for pair in zip(entries, targets, strict=True)]
        else:
            writers.append(_assembler(work, entries))
        moved = [*work.xs, *work.zs] if work.in_place else work.fields
        traffic += sum(field.nbytes for field in moved)
    return CallSpec(plan, uses, in_sequence(writers), ResultRoute(), traffic)


def _targets(matrix: Any, count: int) -> list[Any]:
    """The part of the matrix that each of so many coefficients fills."""
    return [matrix] if count == 1 else list(matrix.T)


def _assembler(work: BlockUpdate, entries: list[Coefficient]) -> CoefficientWriter:
    """Builds the matrix on the device, where some of it lies already."""
    device, area, shape, dtype = work.reference.device, work.matrix, work.padded_shape, work.dtype
    columns, sources = len(work.ys), []
    for c in entries:
        host = None if isinstance(c.value, Storage) else np.empty(shape[0], dtype)
        sources.append((c.position, host, host is not None and copier(work.name, c, host)))

    def assemble(args: Sequence[Any]) -> Any:
        matrix = devices.empty(shape, dtype, device)
        targets = _targets(matrix[:, :columns], len(sources))
        for (position, host, copy), target in zip(sources, targets, strict=True):
            if copy and host is not None:
                copy(args)
                source = backend(device).upload(host)
            else:
                source = storage_of(args[position], "").array
            with devices.current(device):
                source = source.reshape(target.shape if source.size == target.size else ())
            devices.assign(target, source, device)
        area.lend(address_of(matrix))
        return matrix

    return assemble
