"""The one kernel behind the block updates: z = y + X·A, or X = X·A in place."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from latred.backends import abi, backend
from latred.backends.protocol import Launch
from latred.block import sets
from latred.block.sets import Fields, Run
from latred.dispatch import checks, coefficients, plan
from latred.dispatch.checks import Use
from latred.dispatch.memo import key_of
from latred.dispatch.profile import observed
from latred.dispatch.request import work_type
from latred.settings import context
from latred.storage import devices
from latred.storage.foreign import in_step
from latred.storage.storage import Storage, address_of

_STAGE_BYTES = 48 << 10
_CPU_ITEM_BYTES, _CPU_ITEMS = 256, 256


class Form(NamedTuple):
    name: str
    real: bool = False
    triangle: int = 0
    in_place: bool = False


def combine(form: Form, matrix: Any, x: Fields, y: Fields, z: Fields | None = None) -> None:
    described = (matrix.shape, matrix.dtype) if type(matrix) is np.ndarray else None
    key = form, described, key_of(x), key_of(y), z is not None and key_of(z)
    if run := context.calls.get(key):
        run(matrix)
        return
    name, first = form.name, "fields" if form.in_place else "x"
    xs, ys = sets.wrap(name, first, x), sets.wrap(name, "y", y)
    zs = ys if z is None else sets.wrap(name, "z", z)
    wrapped = coefficients.wrap(f"{name}: the matrix", matrix)
    resident = [wrapped] if isinstance(wrapped, Storage) else []
    values = wrapped.array if resident else np.asarray(wrapped)
    if form.in_place:
        ys = zs = xs[: values.shape[1] if values.ndim == 2 else None]
    _check_lengths(form, values.shape, len(xs), len(ys), len(zs))
    if not zs:
        return
    is_complex = _is_complex(form, values, zs[0])

    def check() -> list[Use]:
        inputs = sets.uses_of(first, xs, written=form.in_place)
        if form.in_place:
            uses = inputs
        else:
            # All of x is read before a lone output is written.
            uses = [use._replace(group=0 if len(zs) == 1 else None) for use in inputs]
            uses += sets.uses_of("y", ys, written=z is None)
            uses += [] if z is None else sets.uses_of("z", zs, written=True)
        checks.same_sites(name, uses)
        checks.precisions(name, uses, ("y",) if z is None else ())
        checks.outputs(name, uses)
        return uses

    for storage in resident:
        checks.same_device(name, [Use("the fields", zs[0]), Use("the matrix", storage)])
    with in_step(resident):
        prepare = partial(_prepare, form, is_complex)
        by_value = is_complex != (values.dtype.kind == "c")  # its values had to be checked
        quick_key = (None,) if by_value else key
        sets.run_prepared((form, is_complex), (xs, ys, zs), check, prepare, values, quick_key)


def _check_lengths(form: Form, shape: tuple[int, ...], n: int, m: int, outputs: int) -> None:
    if outputs != m:
        raise ValueError(f"{form.name}: y has {m} fields but z has {outputs}. Pass equal numbers.")
    if form.triangle and n != m:
        raise ValueError(f"{form.name}: x has {n} fields but y has {m}. A triangle needs N = M.")
    if shape != (n, m) and (form.in_place or shape not in ((n * m,), () if n * m == 1 else None)):
        wanted = f"({n}, M) with M ≤ {n}" if form.in_place else (n, m)
        raise ValueError(f"{form.name}: the matrix has shape {shape}. Pass one of shape {wanted}.")


def _is_complex(form: Form, matrix: Any, field: Storage) -> bool:
    """Whether the kernel takes a complex matrix."""
    if matrix.dtype.kind != "c":
        return False
    if form.real:
        raise TypeError(f"{form.name}: the matrix is complex. Pass its .real, or use the c form.")
    if not field.is_complex and (not isinstance(matrix, np.ndarray) or matrix.imag.any()):
        raise TypeError(f"{form.name}: the matrix is complex but the fields are real.")
    return field.is_complex


def _prepare(
    form: Form, is_complex: bool, xs: list[Storage], ys: list[Storage], zs: list[Storage]
) -> Run:
    place, fields = zs[0].device, xs + ys + zs
    device, launches = backend(place), _launches(form, is_complex, xs, ys, fields)
    launch = device.runner(launches, wait=False)
    refs = (abi.FieldRef * len(fields))(*map(plan.field_ref, fields))
    table = np.frombuffer(bytes(refs) + bytes(8 * (len(fields) % 2)), np.uint8)  # 16-byte multiple
    dtype = np.dtype(("dD" if work_type(fields) == "double" else "fF")[is_complex])

    def run(matrix: Any) -> None:
        matrix = matrix if is_complex else matrix.real
        if isinstance(matrix, np.ndarray):
            entries = np.ascontiguousarray(matrix, dtype).reshape(-1).view(np.uint8)
            uploaded = device.upload(np.concatenate([table, entries]))
            pointers = address_of(uploaded), address_of(uploaded) + table.size
        else:
            with devices.current(place):
                uploaded = device.upload(table), matrix.astype(dtype, order="C")
            device.keep_for_graph(uploaded)
            pointers = address_of(uploaded[0]), address_of(uploaded[1])
        for each in launches:
            each.arg.fields, each.arg.matrix = pointers
        launch()

    moved = xs + zs if form.in_place else fields
    return observed(run, form.name, place, sum(field.nbytes for field in moved))


def _launches(
    form: Form, is_complex: bool, xs: list[Storage], ys: list[Storage], fields: list[Storage]
) -> list[Launch]:
    """One launch for the items that fill a vector, and one for the elements left over."""
    model = max(fields, key=lambda field: field.is_fixed)
    device, on_cpu = backend(model.device), model.device == "cpu"
    work = work_type(fields)
    element_bytes = model.parts * (8 if work == "double" else 4)
    if model.is_fixed:
        vector = model.site_elements
    else:
        vector = (
            _CPU_ITEM_BYTES // element_bytes
            if on_cpu
            else 16 // min(f.dtype.itemsize for f in fields)
        )
    whole = model.size // vector
    launches = []
    for elements, first, end in ((vector, 0, whole), (1, whole * vector, model.size)):
        if first == end:
            continue
        item_bytes, n, m = elements * element_bytes, len(xs), len(ys)
        group = 4 if on_cpu else max(1, min(8, 192 // item_bytes))
        lanes = _CPU_ITEMS if on_cpu else _gpu_lanes(-(-m // group), n * item_bytes * form.in_place)
        buffer_bytes = n * item_bytes * (1 if on_cpu else lanes) * form.in_place
        if buffer_bytes > device.buffer_limit:
            raise ValueError(
                f"{form.name}: {device.processor} can rotate {device.buffer_limit // item_bytes} "
                f"such fields, not {n}. Use block.caxpy into a second set."
            )
        reals, alignment = elements * model.parts, plan.alignment(fields)
        formats = ", ".join(plan.storage_format(f, reals, alignment) for f in (fields[0], ys[0]))
        update = f"BlockUpdate<{formats}, {work}, {int(is_complex)}, {int(form.in_place)}, {group}>"
        kernel = device.load("block_update", f"using Kernel = BlockUpdateKernel<{update}>;")
        arg = abi.BlockUpdateArg(
            n=n, m=m, triangle=form.triangle, first_item=first, end_item=end, lanes=lanes
        )
        traffic = (end - first) * item_bytes * (n + 2 * m + n * m // 4)
        launches.append(Launch(kernel, arg, -(-(end - first) // lanes), traffic, buffer_bytes))
    return launches


def _gpu_lanes(groups: int, staged_bytes: int) -> int:
    """Items to a block: a power of two that leaves threads for each group, and room to stage."""
    most = abi.BLOCK_KERNEL_THREADS // min(groups, 8)
    if staged_bytes:
        most = max(1, min(most, _STAGE_BYTES // staged_bytes))
    return 1 << most.bit_length() - 1
