"""A program says what it reads, stores and costs, and has NumPy's values with loops or without."""

import numpy as np
import pytest
from common import bits
from interpreter.calls import FETCHING, ROLLED, STRAIGHT, WAYS, Call
from interpreter.memory import Field
from interpreter.reference import LATTICE, assert_as_numpy, fields

import latred
from latred import blas
from latred.compiler.arithmetic.nodes import Level
from latred.compiler.scalars import nodes

SITES = LATTICE.volume


# Programs on single elements


def test_an_update_and_its_sum():
    x, y = fields((3,), (3,))
    call, new = Call(blas.caxpy_norm, 2 - 1j, x, y), y.values + (2 - 1j) * x.values
    outcome, program = call.run(), call.program
    assert np.array_equal(outcome.of(y), new)
    assert outcome.results == [np.vdot(new, new)]
    assert (program.reads, [*program.stores], program.coefficients) == ({0, 1}, [1], 2)
    assert program.flops(Level.ELEMENT) == 8 + 4


def test_one_field_under_two_names_is_one_slot():
    def body(x, y):
        y += x
        x *= y

    (x,) = fields((3,))
    call = Call(body, x, x)
    assert (call.program.reads, [*call.program.stores]) == ({0}, [0])
    assert np.array_equal(call.run().of(x), 4 * x.values**2)


def test_what_no_store_needs_is_not_read():
    def body(x, y, z):
        z[...] = y
        z[...] = x

    program = Call(body, *fields((3,), (3,), (3,))).program
    assert (program.reads, program.moved_from(2), program.flops(Level.ELEMENT)) == ({0}, 0, 0)


@pytest.mark.parametrize("site", [(2,), (1,)], ids=["elements", "sites"])
def test_arithmetic_on_coefficients_is_done_once_and_in_double(site):
    def body(a: latred.Real, b: latred.Real, x, y):
        y[...] = (a - b) / b * x

    x, y = fields(site, (2,), real=True, precision="single")
    call = Call(body, 1 + 2.0**-40, 1.0, x, y)
    assert call.flops == site[0] * SITES
    assert np.array_equal(call.run().of(y), 2.0**-40 * x.values * np.ones(2))


def test_the_reductions_that_are_no_plain_sums():
    x, y = fields((3,), (3,))
    d, size = (abs(z.view(float)).ravel() for z in (x.values - y.values, y.values))
    assert Call(blas.max_abs, y).run().results == [size.max()]
    deviation = Call(blas.max_deviation, x, y).run().results
    assert deviation == [d.max(), d.max() / size[d == d.max()].min()]
    xs, ys = ((z.values.conj() * z.values).real.sum(-1) for z in (x, y))
    call = Call(blas.heavy_quark_residual_norm, x, y)
    assert call.program.by_site
    assert call.run().results == pytest.approx([xs.sum(), ys.sum(), (ys / xs).mean()], rel=1e-15)


# Programs on whole sites


@pytest.mark.parametrize("way", [FETCHING, ROLLED], ids=["straight", "rolled"])
def test_only_the_reals_that_matter_are_read_and_stored(way):
    def body(x, y):
        y[1:7] = latred.shift(x, 1, -1)[2:8].real + x[0]
        y[7] = y[7]

    program = Call(body, *fields((8,), (8,)), way=way).program
    reads = {(x.slot, x.offset[:2]): sorted(x.reals) for x in program.slot_reads.values()}
    assert reads == {(0, (0, 0)): [0, 1], (0, (0, -1)): [*range(4, 16, 2)]}
    assert (program.stored(0), program.stored(1)) == ([], [*range(2, 14)])


@pytest.mark.parametrize(
    ("body", "fma", "flops"),
    [
        (lambda x, m: m @ x, False, 3 * (3 * 6 + 2 * 2)),
        (lambda x, m: m @ x, True, 3 * 3 * 8),
        (lambda x, m: m.real @ x, False, 3 * (3 * 2 + 2 * 2)),
        (lambda x, m: np.array([[1, -1j, 0], [0, 0, -1]]) @ x, False, 2),
        (lambda x, m: (m @ x)[0], False, 3 * 6 + 2 * 2),
        (lambda x, m: -m.conj().T, False, 0),
        (lambda x, m: latred.sum(x + x), False, 6 + 6),
        (lambda x, m: x.real.prod() + x.imag.max(), False, 3),
    ],
)
def test_flops_are_those_of_the_textbook(body, fma, flops):
    assert Call(body, *fields((3,), (3, 3)), fma=fma).flops == flops * SITES


def test_a_long_product_is_a_few_nodes_and_counts_each_iteration():
    program = Call(lambda a, b: a @ b, *fields((24, 24), (24, 24))).program
    assert len(program.nodes) < 500
    assert 24**2 * (8 * 24 - 2) <= program.site_flops <= 24**2 * 8 * 24


def test_only_what_is_used_again_or_goes_to_a_matrix_function_has_a_buffer():
    def buffered(body, site):
        return Call(body, *fields(site)).program.buffered_reals

    assert buffered(lambda x: x @ x + latred.shift(x, 0), (3, 3)) == 0
    assert buffered(lambda x: 2 * x[::-1] + x, (5000,)) == 0
    assert buffered(lambda x: np.linalg.det(x), (3, 3)) == 18 + 2 + 3 * 18
    assert 2 * 2 * 144 <= buffered(lambda x: x @ x @ x, (12, 12)) <= 4 * 2 * 144


def test_a_fixed_point_site_is_moved_as_codes_unless_it_changes():
    def kinds(body):
        program = Call(body, *fields((3,), precision="half")).program
        return {type(node.op) for node in program.stores[1]}

    assert kinds(lambda x: latred.shift(x, 0)) == {nodes.Move}
    assert kinds(lambda x: latred.shift(x[::-1], 0)) == {nodes.Encode}


SPARSE = np.array([[0, 1j, 2, 0], [0, 0, 0, 0], [1 + 1j, 0, 0.3, -1j], [1, 1, 1, 1]])
TABLE = np.arange(15).reshape(5, 3) * (0.5 - 1j)


def chained(x, m):
    total = x[0]
    for k in range(1, 4):
        total = m * (total + latred.shift(x[k], k % 2, -k)) @ m
    return total


def at_site(axis):
    return latred.shift(latred.coordinate(axis % 2) + 1, 0, axis)


BODIES = {
    "planes": lambda x, m: sum(x[a] @ latred.shift(x[a - 1], a % 2) @ m for a in range(4)),
    "directions": lambda x, m: np.stack([latred.shift(x[k] @ m, 0, k) * k for k in range(4)]),
    "a chain": chained,
    "sparse factors": lambda x, m: np.einsum("ia,ajk,kl->ijl", SPARSE, x, m),
    "real factors": lambda x, m: np.einsum("ia,ajk->ijk", SPARSE.real, x.real) * m.imag,
    "a shared product": lambda x, m: (p := x @ m) + p[::-1].conj() * np.trace(p[0]),
    "coordinates": lambda x, m: sum(x[k] * m * at_site(k) for k in range(4)),
    "sums along axes": lambda x, m: np.abs(x).sum((0, 2))[:, None] * m + np.vdot(x, x),
    "choices": lambda x, m: np.where(x.real > m.imag, np.exp(x.imag), np.sqrt(abs(m))),
    "functions": lambda x, m: np.tanh(x.real) * abs(m) ** x.imag + np.clip(np.floor(m.real), -1, 0),
    "extremes": lambda x, m: np.max(x.real, 0) - np.min(x.imag, (0, 1)) + np.max(abs(x * m)),
    "products of elements": lambda x, m: np.prod(x, 0) + np.prod(m) + np.prod(x.real > -1, 0),
    "masks": lambda x, m: np.where(np.any(x.real > 1, 0), m, np.all(x.imag > -1, (0, 2))),
    "rows of a table": lambda x, m: sum(
        latred.take(TABLE, at_site(k) - k) * x[k] for k in range(4)
    ),
    "entries of a table": lambda x, m: latred.take(TABLE[:, 1], np.rint(3 * x.real)) * m,
    "inverses": lambda x, m: np.linalg.inv(x + 9 * np.eye(3)) * np.linalg.det(m),
    "exponentials": lambda x, m: sum(latred.expm(x[k]) @ m for k in range(4)),
    "solutions": lambda x, m: np.linalg.solve(x + 9 * np.eye(3), m[:, :2]),
    "one solution": lambda x, m: np.linalg.solve(m + 9 * np.eye(3), x[1, 0].real),
    "factors and masks": lambda x, m: np.tensordot([[1, 0.3, 2, 0.5]] * 2, x.real > 0, 1) * m,
    "a stack of masks and numbers": lambda x, m: np.stack([m.real > 0, m.imag]) + (x[:2].real > 0),
    "parts with no terms": lambda x, m: 0.3 * np.tensordot(SPARSE, x.real, 1).imag + 1,
    "masks and constants": lambda x, m: np.concatenate([x.real > 9, [np.eye(3) / 2]]).max() * m,
    "blocks": lambda x, m: np.concatenate([m, x[0].real > 0, np.linalg.matrix_power(m, 5)]),
    "equal terms": lambda x, m: m[0, 0] * np.ones((3, 7)),
    "signed zeros": lambda x, m: m[0, 0].real * np.array([[0.0, -0.0, -0.0, 0.0, 0.0, -0.0]] * 2),
    "real rows": lambda x, m: np.array([[1, 2, 3, 1j], [2, 1, 1, 1]] * 3) @ x[:, 0, 0].real,
}


@pytest.mark.parametrize(("name", "fma"), [(x, k % 2 == 0) for k, x in enumerate(BODIES)])
def test_no_schedule_changes_a_bit(name, fma):
    def body(x, m):
        value = BODIES[name](x, m)
        return value, blas.norm2(value), latred.sum(value[-1])

    noise = np.random.default_rng(1).normal(size=(3, 4, 5, 3, 3, 2)) @ [1, 1j]
    arguments = Field(LATTICE, noise[:, :, 1:], "single"), Field(LATTICE, noise[:, :, 0], "single")
    ways = STRAIGHT, *(WAYS[way] for way in ("rolled in pieces", "shared", "shared and rolled"))
    straight, rolled, *shared = (Call(body, *arguments, way=way, fma=fma) for way in ways)
    assert rolled.program.find(nodes.Loop)
    assert not straight.program.find(nodes.Loop)
    outcomes = [call.run() for call in (straight, rolled, *shared)]
    assert len({tuple(map(bits, outcome.results)) for outcome in outcomes}) == 1
    assert_as_numpy(outcomes[0], body, *arguments, rtol=1e-5)
    assert_as_numpy(rolled.run_graph(rolled.rolled), body, *arguments, rtol=1e-6)
