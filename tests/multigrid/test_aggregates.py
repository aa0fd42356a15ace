"""Operations over boxes, and the transfers, against NumPy on reshaped fields."""

import numpy as np
import pytest
from common import bits, captured, host, integer_fields, wide

import latred
from latred import Aggregates, Lattice, LatticeField, blas, block

LATTICE = Lattice((12, 4, 3, 4))
BOXES = Aggregates(LATTICE, (4, 2, 3, 2))
CASES = {
    "even-odd": (BOXES, {}),
    "odd boxes, one parity": (Aggregates(LATTICE, (3, 1, 1, 2)), {"subset": "odd"}),
    "lexicographic, with s": (Aggregates(Lattice((9, 10)), (3, 2)), {"ls": 2}),
    "even-odd boxes": (Aggregates(LATTICE, (2, 2, 1, 4), order="even-odd"), {}),
    "many small boxes": (Aggregates(Lattice((12, 6, 4, 4)), (2, 2, 1, 2)), {}),
}


@latred.fused
def weighted(c, x, y):
    y += c @ x
    return latred.sum(x.conj() @ y.T), blas.norm2(y)


def fields(device, count=2, lattice=LATTICE, **kind):
    return integer_fields(device, count, lattice, **kind)


def in_boxes(field, boxes):
    """The field as (box, site of the box, *site)."""
    values = wide(field) if field.ls else wide(field)[None]
    split = [n for pair in zip(boxes.coarse.dims, boxes.shape, strict=True) for n in pair[::-1]]
    axes, site = len(boxes.shape), field.site_shape
    values = values.reshape(-1, *split[::-1], *site)
    values = np.moveaxis(values, range(1, 2 * axes, 2), range(axes))
    return values.reshape(boxes.coarse.volume, -1, *site)


def by_box(field):
    return wide(field).reshape(field.lattice.volume, *field.site_shape)


@pytest.mark.parametrize("case", CASES)
def test_an_update_takes_a_coefficient_and_gives_a_result_for_each_box(device, case):
    boxes, sites = CASES[case]
    x, y = fields(device, 2, boxes.lattice, **sites)
    (a,) = fields(device, 1, boxes.coarse, site=())
    new = in_boxes(y, boxes) + by_box(a)[:, None, None, None] * in_boxes(x, boxes)
    for coefficient in (a, a.to("single"), host(a.data)):
        norms = blas.caxpy_norm.over(boxes)(coefficient, x, target := y.copy())
        assert (norms.lattice, norms.site_shape, norms.device) == (boxes.coarse, (), x.device)
        np.testing.assert_array_equal(in_boxes(target, boxes), new)
        np.testing.assert_array_equal(by_box(norms), (new.view(float) ** 2).sum((1, 2, 3)))


@pytest.mark.slow_except("odd boxes, one parity")
@pytest.mark.parametrize("case", CASES)
def test_a_fusion_takes_a_coarse_field(device, case):
    boxes, sites = CASES[case]
    x, y = fields(device, 2, boxes.lattice, **sites)
    (c,) = fields(device, 1, boxes.coarse, site=(4, 4))
    new = in_boxes(y, boxes) + by_box(c)[:, None] @ in_boxes(x, boxes)
    pairs, norms = weighted.over(boxes)(c, x, y)
    np.testing.assert_array_equal(in_boxes(y, boxes), new)
    expected = np.einsum("nsac,nsbc->nab", in_boxes(x, boxes).conj(), new)
    np.testing.assert_array_equal(by_box(pairs), expected)
    np.testing.assert_array_equal(by_box(norms), (new.view(float) ** 2).sum((1, 2, 3)))


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_block_products_have_a_matrix_for_each_box(device, case):
    boxes, sites = CASES[case]
    xs = fields(device, 3, boxes.lattice, **sites)
    values = np.array([in_boxes(x, boxes) for x in xs])
    found = block.c_dot_product.over(boxes)(xs, xs[1:])
    expected = np.einsum("insac,jnsac->nij", values.conj(), values[1:])
    np.testing.assert_array_equal(by_box(found), expected)


def test_a_batch_gives_and_takes_a_list_of_coarse_fields(device):
    xs = fields(device, 3, precision="half")
    norms = blas.norm2.over(BOXES)(xs)
    for x, norm in zip(xs, norms, strict=True):
        np.testing.assert_allclose(by_box(norm), (abs(in_boxes(x, BOXES)) ** 2).sum((1, 2, 3)))
    expected = [
        by_box(n)[:, None, None, None] * in_boxes(x, BOXES) for n, x in zip(norms, xs, strict=True)
    ]
    blas.ax.over(BOXES)(norms, xs)
    np.testing.assert_allclose([in_boxes(x, BOXES) for x in xs], expected, rtol=1e-3, atol=10)


def test_a_built_in_operation_spreads_a_coarse_field_and_fills_out(device):
    (x,), (c,) = fields(device, 1), fields(device, 1, BOXES.coarse)
    blas.copy.over(BOXES)(x, c)
    assert (in_boxes(x, BOXES) == by_box(c)[:, None]).all()
    out = LatticeField.zeros(BOXES.coarse, real=True, device=device)
    assert blas.max_abs.over(BOXES)(x, out=out) is out
    np.testing.assert_array_equal(by_box(out), abs(by_box(c).view(float)).max((1, 2)))


TRANSFERS = {
    **{case: (*CASES[case], {}, "double", 2) for case in CASES},
    "no chiralities": (BOXES, {"precision": "single"}, {}, "single", 1),
    "a half basis": (BOXES, {}, {"precision": "half"}, "double", 2),
    "all quarter": (BOXES, {"precision": "quarter"}, {}, "quarter", 2),
    "coarse sites": (BOXES, {"site": (2, 18), "precision": "half"}, {}, "single", 2),
    "real numbers": (BOXES, {"site": (), "real": True}, {}, "double", 1),
    "one parity of the basis": (BOXES, {"subset": "even"}, {"subset": "full"}, "double", 2),
}


@pytest.mark.slow_except("even-odd")
@pytest.mark.parametrize("case", TRANSFERS)
def test_transfers_agree_with_einsum_and_the_cpu(device, case):
    boxes, sites, of_basis, precision, halves = TRANSFERS[case]
    n = 7 if case == "even-odd" else 5
    basis = fields(device, n, boxes.lattice, **sites | of_basis)
    fine = fields(device, n + 1, boxes.lattice, **sites)[-1]
    kind = {"real": "real" in sites, "precision": precision, "device": device}
    coarse = LatticeField.zeros(boxes.coarse, (2, n) if halves == 2 else n, **kind)
    on_cpu = coarse.to(device="cpu"), [v.to(device="cpu") for v in basis], fine.to(device="cpu")

    def split(field):
        values = in_boxes(getattr(field, fine.subset, field), boxes)
        return values.reshape(*values.shape[:2], halves, -1)

    def check(found, expected, field):
        error = {"double": 1e-14, "single": 1e-6, "half": 1e-4, "quarter": 1e-2}[field.precision]
        np.testing.assert_allclose(found, expected, rtol=0, atol=error * abs(expected).max())

    vectors = np.array([*map(split, basis)])
    boxes.restrict(coarse, basis, fine)
    found = by_box(coarse).reshape(-1, halves, n)
    check(found, np.einsum("inshc,nshc->nhi", vectors.conj(), split(fine)), coarse)
    boxes.prolong(fine, basis, coarse)
    check(split(fine), np.einsum("inshc,nhi->nshc", vectors, found), fine)

    boxes.restrict(*on_cpu)
    boxes.prolong(*on_cpu[::-1])
    assert bits(wide(on_cpu[0])) + bits(wide(on_cpu[2])) == bits(wide(coarse)) + bits(wide(fine))


def test_a_long_basis_and_either_order_give_the_same_bits(device):
    found = []
    for order in ("even-odd", "lexicographic"):
        boxes = Aggregates(Lattice(LATTICE.dims, order=order), BOXES.shape)
        *basis, fine = (
            LatticeField.random(boxes.lattice, seed, (4, 3), device=device) for seed in range(71)
        )
        boxes.restrict(
            coarse := LatticeField.zeros(boxes.coarse, (2, 70), device=device), basis, fine
        )
        expected = np.vecdot(
            *(in_boxes(v, boxes)[:, :, 2:].reshape(12, -1) for v in (basis[69], fine))
        )
        np.testing.assert_allclose(by_box(coarse)[:, 1, 69], expected)
        boxes.prolong(fine, basis, coarse)
        found.append(bits(coarse.data) + bits(fine.to_numpy()))
    assert found[0] == found[1]


def test_transfers_in_a_captured_graph(cupy):
    *basis, fine = fields("cuda", 3)
    coarse, again = (LatticeField.zeros(BOXES.coarse, (2, 2), precision="half") for _ in range(2))
    replay = captured(cupy, lambda: BOXES.restrict(coarse, basis, fine))
    blas.ax(3, fine)
    replay()
    BOXES.restrict(again, basis, fine)
    assert wide(coarse).any()
    assert bits(wide(coarse)) == bits(wide(again))


@pytest.mark.parametrize(("chiral", "precision"), [(True, "double"), (False, "single")])
def test_orthonormalize_is_qr_and_a_dependent_vector_becomes_zero(device, chiral, precision):
    basis = fields(device, 5, precision=precision)
    basis[2] = basis[0] - 3 * basis[1]
    basis[3] *= 1e200 if precision == "double" else 1e30
    basis.insert(0, basis[0].zeros_like())

    def columns():
        values = np.array([in_boxes(v, BOXES).reshape(12, 48, 1 + chiral, -1) for v in basis])
        return values.transpose(1, 3, 2, 4, 0).reshape(12, 1 + chiral, -1, 6)

    q, r = np.linalg.qr(columns()[..., [1, 2, 4, 5]])
    BOXES.orthonormalize(basis, chiral=chiral)
    assert not columns()[..., [0, 3]].any()
    expected = q * np.sign(r.diagonal(0, -1, -2))[:, :, None]
    error = 1e-14 if precision == "double" else 1e-6
    np.testing.assert_allclose(columns()[..., [1, 2, 4, 5]], expected, rtol=0, atol=error)


@pytest.mark.parametrize("chiral", [False, True])
def test_a_basis_is_refused_with_the_other_number_of_chiralities(device, chiral):
    *basis, fine = fields(device, 4)
    BOXES.orthonormalize(basis, chiral=chiral)
    right, wrong = (
        fields(device, 1, BOXES.coarse, site=(2, 3) if halves else (3,))[0]
        for halves in (chiral, not chiral)
    )
    before = bits(wide(wrong)), bits(wide(fine))
    with pytest.raises(ValueError, match=f"it with chiral={not chiral}"):
        BOXES.restrict(wrong, basis, fine)
    with pytest.raises(ValueError, match=f"it with chiral={not chiral}"):
        BOXES.prolong(fine, basis, wrong)
    assert (bits(wide(wrong)), bits(wide(fine))) == before

    BOXES.prolong(fine, basis, right)
    BOXES.restrict(again := right.zeros_like(), basis, fine)
    np.testing.assert_allclose(wide(again), wide(right), atol=1e-12)

    basis[1] *= 3  # which makes it any basis
    BOXES.restrict(wrong, basis, fine)
    expected = np.vecdot(*(in_boxes(v, BOXES).reshape(12, -1) for v in (basis[1], fine)))
    np.testing.assert_allclose(by_box(wrong)[..., 1].reshape(12, -1).sum(1), expected, atol=1e-12)


def test_boxes_take_loaded_numbers_and_no_assignment():
    assert Aggregates(LATTICE, [np.array(extent) for extent in BOXES.shape]) == BOXES
    for name in ("shape", "coarse", "momenta", "chiral"):
        with pytest.raises(AttributeError):
            setattr(BOXES, name, None)


def test_a_coarse_lattice_can_be_aggregated(device):
    assert (BOXES.coarse.dims, BOXES.coarse.order) == ((3, 2, 1, 2), "lexicographic")
    (x,) = fields(device, 1)
    second = Aggregates(BOXES.coarse, (3, 1, 1, 2))
    total = latred.sum.over(second)(blas.norm2.over(BOXES)(x))
    expected = (wide(x).view(float) ** 2).reshape(12, 2, -1).sum((0, 2))
    np.testing.assert_array_equal(by_box(total), expected)


def coarse_zeros(*site, **kind):
    return LatticeField.zeros(BOXES.coarse, site, device="cpu", **kind)


SINGLE_SITES = Aggregates(LATTICE, (1, 1, 1, 1))
REFUSED = {
    "do not divide": lambda x, y: Aggregates(LATTICE, (4, 2, 2, 2)),
    "for each of x, y, z, t": lambda x, y: Aggregates(LATTICE, (2, 2)),
    "room for 6 in each": lambda x, y: SINGLE_SITES.orthonormalize([y, *fields("cpu", 6)], True),
    "overlaps": lambda x, y: BOXES.orthonormalize([y, x, y]),
    "even first axis": lambda x, y: BOXES.orthonormalize(fields("cpu", 1, site=(3,)), True),
    "output is the first": lambda x, y: BOXES.prolong(coarse_zeros(1), [x], y),
    "has 1 vectors": lambda x, y: BOXES.prolong(y, [x], coarse_zeros(2, 2)),
    "output fine overlaps": lambda x, y: BOXES.prolong(y, [x, y], coarse_zeros(2)),
    "is real": lambda x, y: BOXES.prolong(y, [x], coarse_zeros(1, real=True)),
    "same precision": lambda x, y: BOXES.prolong(y, [x, x.to("half")], coarse_zeros(2)),
    "different sites": lambda x, y: BOXES.prolong(y.odd, [x.even], coarse_zeros(1)),
    "only be read": lambda x, y: blas.xpy.over(BOXES)(x, coarse_zeros(4, 3)),
    "but the boxes on": lambda x, y: blas.ax.over(Aggregates(Lattice((4, 4)), (2, 2)))(2, y),
    r"shape \(2, 1, 2, 3\)": lambda x, y: blas.ax.over(BOXES)(np.ones(12), y),
    "odd first extent": lambda x, y: blas.xpy.over(SINGLE_SITES)(x.even, y.odd),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_bad_input_is_refused_before_any_write(cause):
    x, y = fields("cpu", 2)
    before = bits(y.data)
    with pytest.raises((TypeError, ValueError), match=cause):
        REFUSED[cause](x, y)
    assert bits(y.data) == before
