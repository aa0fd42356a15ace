"""Each shape that a GPU's back end can choose gives the CPU's bits."""

from contextlib import contextmanager

import numpy as np
import pytest
from common import bits, gaussian_integers
from numpy.testing import assert_array_equal

import latred
from benchmarks.bodies import stencils
from latred import Lattice, LatticeField, SpinorField, blas, block, timeslice
from latred.backends import backend
from latred.workspace import scope

LATTICE = Lattice((6, 5, 3, 7))


@contextmanager
def matrix_unit(is_used):
    """Without it, this GPU runs the kernels that others do."""
    gpu = backend("cuda:0")
    if is_used and not gpu.has_matrix_unit:
        pytest.skip("needs a GPU whose matrix unit is used")
    with pytest.MonkeyPatch.context() as patch, scope():
        patch.setattr(gpu, "has_matrix_unit", is_used)
        yield


def random_fields(count, precision, device, lattice=LATTICE, first=0, **site):
    return [SpinorField.random(lattice, first + k, precision, device, **site) for k in range(count)]


def on_both(outcome):
    assert list(map(bits, outcome("cuda"))) == list(map(bits, outcome("cpu")))


@pytest.mark.parametrize("on_matrix_unit", [True, False])
@pytest.mark.parametrize("pair", ["double double", "single single", "single double"])
@pytest.mark.parametrize("is_complex", [True, False])
def test_block_updates_of_every_shape(cupy, on_matrix_unit, pair, is_complex):
    low, high = pair.split()
    matrix = np.random.default_rng(0).normal(size=(530, 530, 2)) @ [1, 1j * is_complex] / 20
    matrix, small = matrix if is_complex else matrix.real, Lattice((2, 3, 5, 1))

    def outcome(device):
        stack = np.stack if device == "cpu" else cupy.stack
        for lattice, shapes in (
            (LATTICE, [(1, 2), (16, 1), (5, 9), (33, 32), (67, 70), (130, 129)]),
            (small, [(300, 290), (530, 512), (530, 513)]),
        ):
            for n, m in shapes:
                xs = random_fields(n, low, device, lattice, spin=1)
                ys = random_fields(m, high, device, lattice, n, spin=1)
                block.caxpy(matrix[:n, :m], xs, ys)
                block.rotate(xs, matrix[:n, : min(n, m)])
                yield from (stack([field.data for field in side]) for side in (xs, ys))

    with matrix_unit(on_matrix_unit):
        on_both(outcome)


@pytest.mark.parametrize("dtype", [np.complex128, np.complex64, np.float64])
def test_block_updates_keep_signed_zeros_and_odd_ends(xp, dtype):
    x, y = xp.zeros((3, 1031), dtype), -xp.zeros((2, 1031), dtype)
    x[2, 5] = np.inf
    rows = [row.copy() for row in (*x, *y)]
    block.axpy(-np.ones((2, 2)), rows[:2], rows[3:])
    assert bits(xp.stack(rows[3:])) == bits(y)


@pytest.mark.parametrize("dtype", [np.complex128, np.complex64, np.float32])
def test_thin_products_of_plain_arrays(xp, dtype):
    rows = gaussian_integers(0, 17, 70_001)
    rows = rows if np.dtype(dtype).kind == "c" else rows.real
    fields = [xp.array(row, dtype) for row in rows]
    for n, m in [(1, 1), (16, 1), (3, 5), (2, 3), (4, 4)]:
        products = block.c_dot_product(fields[:n], fields[-m:])
        assert_array_equal(products, rows[:n].conj() @ rows[-m:].T)


@pytest.mark.parametrize("on_matrix_unit", [True, False])
@pytest.mark.parametrize(
    ("pair", "spin", "color"),
    [
        ("double double", 4, 3),
        ("single single", 4, 3),
        ("half half", 4, 3),
        ("quarter double", 4, 3),
        ("quarter quarter", 2, 2),
        ("double double", 2, 24),
        ("single double", 16, 64),
    ],
)
def test_block_products_of_every_shape(cupy, on_matrix_unit, pair, spin, color):
    (low, high), is_large = pair.split(), spin * color > 48
    lattice = Lattice((2, 3, 5, 1)) if is_large else LATTICE
    shapes = [(1, 1), (16, 1), (2, 3), (3, 12), (8, 8), (9, 5), (40, 33)]
    shapes += [] if is_large else [(128, 12), (64, 64), (150, 70)]

    def outcome(device):
        xs = random_fields(shapes[-1][0], low, device, lattice, spin=spin, color=color)
        ys = random_fields(shapes[-1][1], high, device, lattice, 200, spin=spin, color=color)
        blas.zero(xs[1]), blas.ax(1e-30, xs[2]), blas.ax(1e20, ys[2].odd)
        for n, m in shapes:
            yield block.c_dot_product(xs[:n], ys[:m])
            yield block.re_dot_product(xs[:n], ys[:m])
        yield block.h_dot_product(xs[: len(ys)], ys)

    with matrix_unit(on_matrix_unit):
        on_both(outcome)


@pytest.mark.parametrize("precision", ["double", "single", "half", "quarter"])
def test_launches_that_turn_round_give_the_same_bits(cupy, precision):
    """These fields are large enough for every other launch to run backwards."""
    lattice = Lattice((30, 30, 31, 29))

    def outcome(device):
        x, y, z = random_fields(3, precision, device, lattice)
        high = z.to("double")
        for _ in range(2):  # an odd number of launches, so each runs both ways
            yield blas.axpy_cg_norm(0.3, x, y)
            yield blas.heavy_quark_residual_norm(x, y)
            yield blas.xmy_norm(x, high)
            yield timeslice.c_dot_product(x, y, "x")
            yield block.c_dot_product([x, y], [z])
            block.caxpy([[0.1j, 0.2]], [x], [y, z])
            block.caxpy([[0.1j], [0.2]], [y, z], [x])
        yield from (field.to_numpy() for field in (x, y, z, high))

    on_both(outcome)


@pytest.mark.parametrize("shape", [(300, 1), (40_001, 12), (1000, 500), (300, 513), (257, 5000)])
def test_columns_of_every_width(xp, shape):
    values = gaussian_integers(0, *shape).real.copy()
    assert_array_equal(latred.reduce(xp.asarray(values), axis=0), values.sum(0))
    assert_array_equal(latred.reduce(xp.asarray(values), "argmin", 0), values.argmin(0))


def test_a_result_that_equals_the_mark_of_an_unwritten_one(xp):
    mark = np.frombuffer(bytes.fromhex("9b1d5ce3a7f2f47f"), np.int64)
    for _ in range(3):
        assert latred.reduce(xp.asarray(mark)) == mark[0]
        assert latred.reduce(xp.asarray(mark + 1)) == mark[0] + 1


@pytest.mark.parametrize("order", ["even-odd", "lexicographic"])
@pytest.mark.parametrize("layout", ["sites", "planes"])
def test_stencils_as_on_a_lattice_that_overflows_the_cache(cupy, monkeypatch, order, layout):
    # A launch goes backwards only over more than two tiles. A time slice has two and a half.
    lattice, gpu = Lattice((4, 4, 20, 6), order=order), backend("cuda:0")
    monkeypatch.setattr(gpu, "cache_bytes", 1 << 16)

    def outcome(device):
        def random(*site):
            return LatticeField.random(lattice, len(site), site, device=device).to(layout=layout)

        def sweep(backwards, stencil, *args):
            gpu.backwards = not backwards  # a launch goes the other way from the one before
            return stencil(*args)

        out, x, hops = random(4, 3), random(4, 3), random(8, 3, 3)
        V, X, U = (random(4, 3, 3) for _ in range(3))
        for backwards in (False, True):
            sweep(backwards, stencils.wilson, out, x, hops, 4.1, -1)
            if order == "even-odd":
                sweep(backwards, stencils.hop, x.odd, out.even, hops, -1)
            sweep(backwards, stencils.flow_stage, V, X, U, 0.01, 0.5, 1)
            yield from (field.to_numpy() for field in (out, x, V, X))
            yield sweep(backwards, stencils.charge.over(latred.Slices("t")), U)
        yield from (stencils.plaquette.over(latred.Slices(axis))(U) for axis in "zt")
        yield stencils.plaquette.over(latred.Slices("t", [(1, 0, 0)]))(U)
        yield np.array(stencils.plaquette([U, V]))

    with scope():
        on_both(outcome)


@latred.fused
def step_and_sums(out, x):
    out[...] = 2 * x - latred.shift(x, "t") + latred.shift(x, "x", -1)
    return blas.c_dot_product(x, out), latred.sum(out[:2])


@pytest.mark.parametrize("components", [7, 45])  # with which a block may take 45 tiles only
@pytest.mark.parametrize("blocks", [1, 5, 1000])
def test_tiles_from_a_queue_are_each_taken_once(cupy, monkeypatch, components, blocks):
    monkeypatch.setattr("latred.backends.cuda.site_schedule._DRIFTING_SITES", 0)
    monkeypatch.setattr(backend("cuda:0"), "resident_blocks", lambda *_: blocks)
    monkeypatch.setattr(backend("cuda:0"), "cache_bytes", 1 << 18)
    lattice = Lattice((14, 10, 12, 6))
    values = gaussian_integers(0, *lattice.dims[::-1], components)
    stepped = 2 * values - stencils.rolled(values, 3) + stencils.rolled(values, 0, -1)
    x = LatticeField.from_numpy(lattice, values, device="cuda")
    with scope():
        for _ in range(3):  # each launch must leave the queue full for the next
            product, sums = step_and_sums(out := x.zeros_like(), x)
            assert_array_equal(out.to_numpy(), stepped)
            assert product == np.vdot(values, stepped)
            assert_array_equal(sums, stepped[..., :2].sum((0, 1, 2, 3)))
            products, _ = step_and_sums.over(latred.Slices("t"))(out, x)
            assert_array_equal(products, (values.conj() * stepped).sum((1, 2, 3, 4)))
