"""Arrays that come with something more: a mask, a gradient, a stream or an odd device."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import latred
from latred import Lattice, Segments, SpinorField, as_field, blas, block, qcd, solvers, timeslice

LATTICE = Lattice((2, 1, 1, 3))

USES = {
    "a reduction": blas.norm2,
    "an update": blas.zero,
    "a set": lambda f: block.re_dot_product([f], [f]),
    "a copy": lambda f: f.to_numpy(),
    "its data": lambda f: f.data,
    "an export": np.asarray,
    "a view": lambda f: blas.norm2(f.local),
}
MOVES = {
    "grown": lambda t: t.resize_(1000),
    "shrunk": lambda t: t.resize_(2),
    "shared": lambda t: t.share_memory_() if t.is_cpu else t.resize_(99),
    "replaced": lambda t: t.set_(t.clone()),
    "freed": lambda t: t.untyped_storage().resize_(0),
}


@pytest.mark.parametrize("move", MOVES)
def test_a_field_whose_tensor_has_moved_is_refused(torch, device, move):
    tensor = torch.ones(4, dtype=torch.float64, device=device)
    field = as_field(tensor)
    arg = blas.norm2.reduce_arg(field)
    uses = [*USES.values(), lambda _: arg.launch()]
    for use in uses:
        use(field)
    MOVES[move](tensor)
    for use in uses:
        with pytest.raises(ValueError, match="Wrap it again"):
            use(field)


@pytest.mark.parametrize(
    "export",
    [np.asarray, lambda f: f.data.get(), lambda f: type(f.data).get(f.data + 0), "dlpack", "cupy"],
)
def test_exports_wait_for_the_owners_stream(cupy, export):
    torch = pytest.importorskip("torch")
    ways = {"dlpack": lambda f: cupy.from_dlpack(f).get(), "cupy": lambda f: cupy.asarray(f).get()}
    tensor, export = torch.zeros(1 << 20, device="cuda"), ways.get(export, export)
    field = as_field(tensor)
    export(field), tensor.fill_(1), torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        tensor.fill_(2)
        assert_array_equal(export(field), 2)


def doors(device):
    """Each takes three numbers as something else than a field, and returns what it made of them."""

    def ones():
        return as_field(np.ones(3)).to(device=device)

    def through(update):
        def door(values):
            x = SpinorField.from_numpy(LATTICE, np.ones((3, 1, 1, 2, 1, 1)), device=device)
            update(values, x)
            return x.to_numpy()[:, 0, 0, 0].real.ravel()

        return door

    def as_matrix(values, update):
        rows = [as_field(row).to(device=device) for row in np.eye(3)]
        update(values, rows, y := ones().zeros_like())
        return y.to_numpy()

    def as_data(values):
        field = ones()
        field.data = values
        return field.to_numpy()

    def as_batch(values):
        return np.sqrt(blas.axpy_norm(values, ones(), [ones().zeros_like() for _ in "abc"]) / 3)

    return [
        as_batch,
        through(timeslice.ax),
        lambda values: as_matrix(values, block.axpy),
        lambda values: as_matrix(values, lambda a, x, y: block.caxpy_bxpz(a, x, y, 0, ones())),
        as_data,
        lambda values: np.array(
            [1 / x[0] - 1 for x in solvers.multishift_cg(np.eye(1), np.ones(1), values).x]
        ),
    ]


def test_masks_that_hide_something_are_refused_at_every_door(device):
    hidden = np.ma.array([1, 1e10, 3], mask=[0, 1, 0])
    for door in doors(device):
        assert np.allclose(door(np.ma.array([1.0, 2, 3], mask=False)), [1, 2, 3])
        for values in (hidden, list(hidden)):
            with pytest.raises(TypeError, match="mask"):
                door(values)
    for call in (
        lambda: Segments(np.ma.array([0, 5], mask=[0, 1]), [1, 1]),
        lambda: solvers.cg(np.ma.masked_equal(np.eye(2), 0), np.ones(2)),
        lambda: block.axpy([hidden], np.ones(1), list(np.ones((3, 1)))),
        lambda: qcd.gauge_field(LATTICE, np.ma.masked_all((3, 1, 1, 2, 4, 3, 3))),
        lambda: latred.transform_reduce(np.ones(2), lambda x: x * np.ma.masked),
    ):
        with pytest.raises(TypeError, match="mask"):
            call()


def test_a_tensor_that_requires_a_gradient_is_taken_only_under_no_grad(torch, device):
    values = torch.tensor([1.0, 2, 3], device=device, requires_grad=True)
    for door in [*doors(device), lambda v: as_field(v).to_numpy()]:
        with pytest.raises(ValueError, match="requires a gradient"):
            door(values)
        with torch.no_grad():
            assert np.allclose(door(values), [1, 2, 3])


def test_a_lazy_conjugate_is_refused_as_a_coefficient(torch, device):
    z, x = torch.tensor(1j, device=device), torch.ones(2, dtype=torch.complex64, device=device)
    for lazy in (z.conj(), z.conj().imag):
        with pytest.raises(ValueError, match="ax: alpha is a lazily"):
            blas.ax(lazy, x)
    assert x.tolist() == [1, 1]


def test_a_matrix_that_requires_a_gradient_needs_no_grad(torch, device):
    matrix = torch.tensor([[2.0, 0], [0, 4]], dtype=torch.float64, device=device).requires_grad_()
    b = torch.ones(2, dtype=torch.float64, device=device)
    with pytest.raises(ValueError, match="requires a gradient"):
        solvers.cg(matrix, b)
    with torch.no_grad():
        assert solvers.cg(matrix, b.requires_grad_()).x.tolist() == pytest.approx([0.5, 0.25])


WRITES = {
    "an update": lambda w: blas.ax(5, w),
    "a batch": lambda w: blas.zero([w]),
    "a block": lambda w: block.rotate([w], [[2.0]]),
    "systems": Segments([0], [1]).normalize,
    "out": lambda w: blas.norm2(as_field(w).copy(), out=w),
    "data": lambda w: setattr(as_field(w), "data", 3.0),
    "a launch": lambda w: blas.zero.reduce_arg(w).launch(),
}


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("write", WRITES)
def test_autograd_sees_every_write(torch, device, write, wrapped):
    a, w = (torch.ones(1, dtype=torch.float64, device=device) for _ in range(2))
    target = as_field(w) if wrapped else w
    for _ in range(3):
        loss = (a.requires_grad_() * w).sum()
        blas.norm2(target)
        loss.backward(retain_graph=True)  # reading is harmless
        WRITES[write](target)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_a_cpu_tensor_is_an_output_whatever_dlpack_says(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.delattr(np, "from_dlpack")
    y = torch.ones(2, 3)
    blas.ax(2.0, y.T[1:])
    with torch.inference_mode():
        blas.zero(unversioned := torch.ones(2))
    assert (y.tolist(), unversioned.tolist()) == ([[1, 2, 2]] * 2, [0, 0])


@pytest.mark.parametrize(("kind", "name"), [(8, "Metal"), (10, "ROCm"), (99, "DLPack type 99")])
def test_other_accelerators_are_named(kind, name):
    class Elsewhere:
        __dlpack__ = None

        def __dlpack_device__(self):
            return kind, 0

    for call in (blas.norm2, lambda a: blas.ax(a, np.ones(1)), lambda a: Segments(a, [1])):
        with pytest.raises(TypeError, match=f"is on a {name} device"):
            call(Elsewhere())
