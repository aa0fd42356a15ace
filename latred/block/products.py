"""Block inner products.

A term is one site's sum, so a product may differ from that of `blas` in the last bits.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from latred.backends import abi, backend
from latred.backends.protocol import Launch
from latred.block import sets
from latred.block.sets import Fields, Run
from latred.dispatch import checks, plan, results
from latred.dispatch.checks import Use
from latred.dispatch.memo import key_of
from latred.dispatch.profile import observed
from latred.settings import context
from latred.storage.foreign import in_step
from latred.storage.precision import check_site_size
from latred.storage.storage import Storage, address_of
from latred.sums import totals_of

# Each leaves room for two blocks on a multiprocessor.
_STAGE_BYTES, _COPY_BYTES = 48 << 10, 30 << 10
_CPU_SUM_BYTES = 256  # a running sum on the widest vectors
_CPU_UNITS = 64


def re_dot_product(x: Fields, y: Fields, *, out: Any = None) -> Any:
    """Return the (N, M) matrix Re⟨xᵢ,yⱼ⟩. The y may have a higher precision than the x."""
    return _product("block.re_dot_product", x, y, out, np.dtype(float), hermitian=False)


def c_dot_product(x: Fields, y: Fields, *, out: Any = None) -> Any:
    """Return the (N, M) matrix ⟨xᵢ,yⱼ⟩. The y may have a higher precision than the x."""
    return _product("block.c_dot_product", x, y, out, np.dtype(complex), hermitian=False)


def h_dot_product(x: Fields, y: Fields, *, out: Any = None) -> Any:
    """Return ⟨xᵢ,yⱼ⟩ for i ≤ j, mirrored below. The diagonal keeps any imaginary part."""
    return _product("block.h_dot_product", x, y, out, np.dtype(complex), hermitian=True)


h_dot_product_anorm = h_dot_product


def _product(
    name: str, x: Fields, y: Fields, out: Any, dtype: np.dtype[Any], hermitian: bool
) -> Any:
    key = name, key_of(x), key_of(y), out is not None and key_of(out)
    if run := context.calls.get(key):
        return run(out)
    xs, ys, outs = sets.wrap(name, "x", x), sets.wrap(name, "y", y), results.wrap(name, out)
    shape = len(xs), len(ys)
    if hermitian and len(xs) != len(ys):
        raise ValueError(f"{name}: x has {len(xs)} fields and y has {len(ys)}. Pass equal numbers.")
    if not (xs and ys):
        results.check(name, outs, [dtype], shape)
        return np.zeros(shape, dtype) if out is None else out

    def check() -> list[Use]:
        uses = sets.uses_of("x", xs) + sets.uses_of("y", ys)
        checks.same_sites(name, uses)
        checks.precisions(name, uses, ("y",))
        check_site_size(name, checks.reference(uses).storage.site_reals)
        results.check(name, outs, [dtype], shape)
        everything = uses + [Use("out", matrix, written=True) for matrix in outs or ()]
        checks.same_device(name, everything)
        checks.outputs(name, everything)
        return uses

    with in_step(outs or ()):
        prepare = partial(_prepare, name, outs, dtype, hermitian)
        return sets.run_prepared((name, outs and outs[0].key), (xs, ys), check, prepare, out, key)


def _prepare(
    name: str,
    outs: tuple[Storage, ...] | None,
    dtype: np.dtype[Any],
    hermitian: bool,
    xs: list[Storage],
    ys: list[Storage],
) -> Run:
    uses = sets.uses_of("x", xs) + sets.uses_of("y", ys)
    model, comm = checks.reference(uses).storage, checks.communicator(name, uses)
    device, sums = backend(model.device), dtype.itemsize // 8
    delivery = results.Delivery(model.device, [dtype], (len(xs), len(ys)), False, outs)
    if comm is not None:
        totals = totals_of("using Op = OneSum;", abi.TOTAL_SUM_BYTES)
        delivery.over_ranks(comm, totals, abi.TOTAL_SUM_BYTES, reals_apart=True)

    alignment = plan.alignment(xs + ys)
    formats = ", ".join(plan.storage_format(f[0], model.site_reals, alignment) for f in (xs, ys))
    matrix_unit = _suits_matrix_unit(model, xs + ys)
    method = "MatrixUnitProducts" if matrix_unit else "StagedProducts"
    products = f"{method}<{formats}, {model.parts}, {sums}>"
    kernel = device.load("block_dot", f"using Kernel = BlockDotKernel<{products}>;")
    launches: list[Launch] = []
    for rows, columns in _tiles(len(xs), len(ys), model.site_reals, hermitian):
        arg = abi.BlockDotArg(
            x=tuple(plan.field_ref(xs[i]) for i in rows),
            y=tuple(plan.field_ref(ys[j]) for j in columns),
            n=len(rows),
            m=len(columns),
            sites=model.sites,
            first_row=rows.start,
            first_column=columns.start,
            columns=len(ys),
            hermitian=hermitian,
            complete=((delivery.targets[0][0], 8),),
        )
        arg.completion.totals = None if delivery.totals is None else address_of(delivery.totals)
        launches += _launches(kernel, arg, model, sums, (xs[0], ys[0]) if matrix_unit else None)
    launch, collect = device.runner(launches, delivery.waits), delivery.collect

    def run(out: Any) -> Any:
        launch()
        return collect(out)

    return observed(run, name, model.device, sum(f.nbytes for f in plan.distinct(xs + ys)))


def _suits_matrix_unit(model: Storage, fields: list[Storage]) -> bool:
    plain = plan.alignment(fields) == 16 and not any(field.is_fixed for field in fields)
    in_groups = model.is_complex and model.site_reals % 8 == 0
    return backend(model.device).has_matrix_unit and plain and in_groups


def _pitch(reals: int) -> int:
    """The bytes of one field's site in a GPU's shared memory."""
    return 16 * ((reals + 1) // 2 | 1)


def _tiles(n: int, m: int, reals: int, hermitian: bool) -> Iterator[tuple[range, range]]:
    """Even tiles, as large as leaves room to stage a site of each of their fields."""
    most = max(1, min(abi.BLOCK_DOT_FIELDS, (_STAGE_BYTES // _pitch(reals) - 1) // 2))

    def cuts(count: int) -> list[range]:
        size = -(-count // -(-count // most))
        return [range(start, min(start + size, count)) for start in range(0, count, size)]

    tiles = itertools.product(cuts(n), cuts(m))
    return ((rows, cols) for rows, cols in tiles if not hermitian or rows.start <= cols.start)


def _staged_in_float64(arg: Any, reals: int) -> tuple[int, int]:
    """Set the sites of a stage of StagedProducts. Return its lanes and its shared memory."""
    site_bytes = (arg.n + arg.m | 1) * _pitch(reals)
    room = max(1, _STAGE_BYTES // site_bytes)
    lanes = min(room, abi.BLOCK_KERNEL_THREADS // (-(-arg.n // 2) * -(-arg.m // 2)))
    arg.stage_sites = room // lanes * lanes
    return lanes, arg.stage_sites * site_bytes


def _staged_as_stored(arg: Any, reals: int, x: Storage, y: Storage) -> tuple[int, int]:
    """The same for MatrixUnitProducts."""
    sizes = [(count, field.dtype.itemsize // 2) for count, field in ((arg.n, x), (arg.m, y))]
    room = max(1, _COPY_BYTES // sum(count * size * reals for count, size in sizes))
    lanes = min(room, abi.BLOCK_KERNEL_THREADS // (32 * -(-arg.n // 16) * -(-arg.m // 8)))
    arg.stage_sites = sites = room // lanes * lanes
    pitches = [(count, -(-sites * size * reals // 128) * 128 + 8 * size) for count, size in sizes]
    padded = sum(count * pitch for count, pitch in pitches)
    return lanes, abi.BLOCK_PIPELINE_DEPTH * padded


def _launches(
    kernel: Any, arg: Any, model: Storage, sums: int, copied: tuple[Storage, Storage] | None
) -> list[Launch]:
    """The launch that leaves a tile's partials, and the one that completes them."""
    device, entries, fields = backend(model.device), arg.n * arg.m * sums, arg.n + arg.m
    if model.device == "cpu":
        tile = abi.BLOCK_STAGE_SITES
        longest = min(tile * max(16, -(-arg.sites // (_CPU_UNITS * tile))), 1 << 22)
        buffer_bytes = entries * _CPU_SUM_BYTES + fields * model.site_reals * tile * 8
        completing_blocks = 1
    else:
        reals, threads = model.site_reals, abi.BLOCK_KERNEL_THREADS
        if copied:
            lanes, staged = _staged_as_stored(arg, reals, *copied)
        else:
            lanes, staged = _staged_in_float64(arg, reals)
        tile = arg.stage_sites
        longest = tile * (abi.MAX_DEPOSITS * lanes // tile)
        buffer_bytes = max(staged, threads * abi.PARTIAL_SUM_BYTES)
        completing_blocks = entries
    arg.units, _, arg.unit_length, _ = device.divide(kernel, arg.sites, 1, tile, longest, 0)
    second = type(arg).from_buffer_copy(arg)
    second.completing = True
    partial_bytes = entries * arg.units * abi.PARTIAL_SUM_BYTES
    work = model.nbytes * (fields + entries // 4)
    return [
        Launch(kernel, arg, arg.units, work, buffer_bytes, arg.completion, partial_bytes, 1),
        Launch(kernel, second, completing_blocks, 0, 0, second.completion, partial_bytes, 1),
    ]
