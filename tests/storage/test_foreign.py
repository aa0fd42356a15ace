"""Other libraries' arrays, in and out, without a copy."""

import array
import gc

import numpy as np
import pytest
from blas_reference import integers, n2
from common import host
from numpy.testing import assert_array_equal

import latred
from latred import Lattice, SpinorField, blas

LATTICE = Lattice((4, 2, 2, 6))
CYCLES = 100_000_000  # long enough that work which does not wait overtakes it


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_tensors_are_updated_in_place(torch, device, dtype):
    values = integers(np.random.default_rng(0), (2, 5, 14))
    values = values.real if dtype == "float32" else values
    x, y = torch.tensor(values.astype(dtype), device=device)
    for cut in (lambda a: a, lambda a: a.T, lambda a: a[1:, ::2]):
        expected = cut(values[1])
        expected += 2 * cut(values[0])
        assert blas.axpy_norm(2.0, cut(x), cut(y)) == n2(expected)
        assert_array_equal(y.cpu().numpy(), values[1])


def test_tensors_as_results_coefficients_and_devices(torch, device):
    x = torch.ones(4, dtype=torch.float64, device=device)
    result = torch.zeros((), dtype=torch.float64, device=device)
    blas.norm2(x, out=result)
    blas.ax(result, x)
    blas.ax(torch.tensor(0.5, device=device), x)
    assert x.tolist() == [2, 2, 2, 2]
    assert SpinorField.zeros(LATTICE, device=x.device).device == device


def test_a_wrapped_tensor_stays_live_and_alive(torch, device):
    tensor = torch.ones(1000, device=device)
    field = latred.as_field(tensor)
    tensor *= 2
    del tensor
    gc.collect()
    assert blas.norm2(field) == 4000


def test_tensors_whose_memory_is_not_their_value_are_refused(torch, device):
    z = torch.full((4,), 1 + 2j, device=device)
    tracked = torch.ones(4, device=device, requires_grad=True)
    for tensor in (z.conj(), z.conj().imag, tracked, tracked.detach().half()):
        with pytest.raises((TypeError, ValueError), match="norm2: x "):
            blas.norm2(tensor)


@pytest.mark.parametrize("precision", ["single", "double"])
def test_a_field_exports_its_memory(torch, device, xp, precision):
    x = SpinorField.zeros(LATTICE, precision, device)
    torch.from_dlpack(x).add_(1)
    xp.from_dlpack(x.odd)[...] += 1
    xp.asarray(x)[...] += 1
    assert (host(x.data)[0] == 2).all()
    assert (host(x.data)[1] == 3).all()
    assert_array_equal(np.asarray(x), host(x.data))
    assert hasattr(x, "__cuda_array_interface__") == (device == "cuda")


@pytest.mark.parametrize("wrapped", [False, True])
def test_work_keeps_its_order_with_a_pytorch_side_stream(cupy, wrapped):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    tensor = torch.ones(1 << 22, dtype=torch.float64, device="cuda")
    x = latred.as_field(tensor) if wrapped else tensor
    blas.ax(1.0, x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        torch.cuda._sleep(CYCLES)
        tensor.fill_(2)
        blas.ax(3.0, x)
        assert tensor.sum().item() == 6 << 22


class Exported:
    """An array known only by its __cuda_array_interface__."""

    def __init__(self, owner, **changes):
        self.owner = owner
        self.__cuda_array_interface__ = owner.__cuda_array_interface__ | changes


def test_work_keeps_its_order_with_the_stream_of_a_cuda_array_interface(cupy):
    slow_fill = cupy.ElementwiseKernel(
        "int64 cycles",
        "float64 x",
        "for (long long start = clock64(); clock64() - start < cycles;) {} x = 2",
    )
    x, theirs = cupy.ones(100), cupy.cuda.Stream(non_blocking=True)
    slow_fill(0, x)
    blas.ax(0.0, x)
    cupy.cuda.Device().synchronize()
    with theirs:
        slow_fill(CYCLES, x)
    with cupy.cuda.Stream(non_blocking=True):
        blas.ax(3.0, Exported(x, stream=theirs.ptr))
    with theirs:
        assert (x.get() == 6).all()


def test_the_flags_and_strides_of_a_cuda_array_interface(cupy):
    x = cupy.arange(6.0)
    frozen = Exported(x, data=(x.data.ptr, True))
    assert blas.norm2(frozen) == 55
    assert blas.norm2(Exported(x[1::2])) == 35
    assert blas.norm2(Exported(x[:0])) == 0
    for bad, message in [(frozen, "read-only"), (Exported(x, stream=0), "stream 0")]:
        with pytest.raises(ValueError, match=message):
            blas.zero(bad)
    with pytest.raises(TypeError, match="mask"):
        blas.zero(Exported(x, mask=x))
    assert x.sum() == 15


def test_a_jax_array_is_an_input_only():
    jax = pytest.importorskip("jax")
    x = jax.device_put(np.arange(4, dtype=np.float32), jax.devices("cpu")[0])
    assert blas.norm2(x) == 14
    with pytest.raises(ValueError, match="x is read-only"):
        blas.zero(x)
    assert x.tolist() == [0, 1, 2, 3]


def test_python_buffers():
    numbers = array.array("d", [1, 2])
    assert blas.axpy_norm(1.0, numbers, numbers) == 20
    with pytest.raises(ValueError, match="read-only"):
        blas.zero(memoryview(numbers).toreadonly())
    assert numbers.tolist() == [2, 4]


@pytest.fixture
def pyquda_field(device, xp, monkeypatch):
    """Makes a PyQUDA field of small integers on the device."""
    pyquda, classes = map(pytest.importorskip, ("pyquda_comm", "pyquda_comm.field"))
    if not pyquda.isGridInitialized():
        pyquda.initGrid()
    if not pyquda.isDeviceInitialized():
        pyquda.initDevice("numpy")
    # PyQUDA chooses its array library once in a process.
    monkeypatch.setattr(classes, "getArrayBackend", lambda: xp.__name__)
    rng = np.random.default_rng(1)

    def make(name):
        members = [4] if name in ("LatticeGauge", "LatticeMom") else [3] * name.startswith("Multi")
        field = getattr(classes, name)(classes.LatticeInfo(list(LATTICE.dims)), *members)
        values = integers(rng, field.data.shape)
        field.data[...] = xp.asarray(values if field.data.dtype.kind == "c" else values.real)
        return field

    return make


@pytest.mark.parametrize(
    ("name", "site"),
    [
        ("LatticeFermion", (4, 3)),
        ("LatticeStaggeredFermion", (1, 3)),
        ("MultiLatticeFermion", (4, 3)),
        ("MultiLatticeStaggeredFermion", (1, 3)),
        ("HalfLatticeFermion", (4, 3)),
        ("HalfLatticeStaggeredFermion", (1, 3)),
        ("MultiHalfLatticeFermion", (4, 3)),
        ("LatticePropagator", (4, 4, 3, 3)),
        ("LatticeStaggeredPropagator", (3, 3)),
    ],
)
def test_pyquda_fields_keep_their_memory_and_geometry(pyquda_field, device, name, site):
    x, y = pyquda_field(name), pyquda_field(name)
    expected = host(y.data) + 2 * host(x.data)
    assert blas.axpy_norm(2.0, x, y) == n2(expected)
    assert_array_equal(host(y.data), expected)

    field = latred.as_field(y)
    assert (field.lattice, field.site_shape, field.device) == (LATTICE, site, device)
    assert field.ls == (3 if "Multi" in name else None)
    assert (field.subset == "full") == ("Half" not in name)
    if field.subset == "full":
        assert_array_equal(field.to_numpy().ravel(), y.lexico().ravel())


@pytest.mark.parametrize(
    ("name", "site", "ls"),
    [
        ("LatticeComplex", (1, 1), None),
        ("LatticeReal", (), None),
        ("LatticeLink", (3, 3), None),
        ("LatticeGauge", (3, 3), 4),
        ("LatticeMom", (10,), 4),
    ],
)
def test_pyqudas_other_fields_wrap_without_a_copy(pyquda_field, name, site, ls):
    theirs = pyquda_field(name)
    before, field = theirs.lexico(), latred.as_field(theirs)
    assert isinstance(field, latred.LatticeField)
    assert (field.site_shape, field.ls, field.dtype) == (site, ls, before.dtype)
    assert_array_equal(field.to_numpy().ravel(), before.ravel())
    assert_array_equal(latred.sum(theirs), before.reshape(-1, *site).sum(0))
    field *= 2
    assert_array_equal(theirs.lexico(), 2 * before)


def test_a_lexicographic_pyquda_field_keeps_its_order(pyquda_field):
    classes = pytest.importorskip("pyquda_comm.field")
    kind = type("LexicoLatticeComplex", (classes.LexicoField,), {})
    theirs = kind(classes.LexicoInfo(list(LATTICE.dims)))
    theirs.data[1, 0, 0, 1] = 2j
    field = latred.as_field(theirs)
    assert field.lattice.order == "lexicographic"
    assert_array_equal(field.to_numpy()[..., 0, 0], host(theirs.data))


def test_pyquda_fields_beside_latreds_own(pyquda_field, device):
    theirs = pyquda_field("LatticeFermion")
    before, ours = theirs.lexico(), SpinorField.zeros(LATTICE, device=device)
    blas.copy(ours, theirs)
    assert_array_equal(ours.to_numpy(), before)
    blas.axpy(-1.0, ours.odd, theirs.odd)
    assert blas.norm2(theirs) == blas.norm2(ours.even) == n2(host(theirs.data))


def test_the_halves_of_a_pyquda_field_keep_their_parities(pyquda_field):
    for theirs in (pyquda_field("LatticeFermion"), pyquda_field("MultiLatticeFermion")[1]):
        even, odd = latred.as_field(theirs.even), latred.as_field(theirs.odd)
        assert (even.subset, odd.subset) == ("even", "odd")
        assert_array_equal(even.to_numpy() + odd.to_numpy(), theirs.lexico())
