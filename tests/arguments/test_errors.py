"""Bad calls are refused with a message that names the cause, and nothing is written."""

import itertools

import numpy as np
import pytest
from blas_reference import COEFFICIENTS, CONTRACTS, STAGGERED, make_field, stored
from common import host

import latred
from latred import Field, Lattice, SpinorField, as_field, blas

LATTICE = Lattice((2, 2, 2, 2))


def ones(precision, device, sites=3):
    return make_field(np.ones((sites, *STAGGERED), complex), precision, device)


def assert_refused(contract, fields, error, message, coefficients=COEFFICIENTS):
    before = list(map(stored, fields.values()))
    with pytest.raises(error, match=f"^{contract.name}: .*{message}"):
        contract.run(fields, coefficients)
    assert list(map(stored, fields.values())) == before


@pytest.mark.parametrize("name", CONTRACTS)
def test_each_argument_of_each_operation_is_checked(device, name):
    contract = CONTRACTS[name]
    fields = {field: ones("double", device) for field in contract.fields}
    for label in set(contract.parameters) & {"a", "b", "c", "z_norm2"}:
        for value in (1j, np.complex64(1), np.array([1j])):
            wrong = COEFFICIENTS | {label: value}
            assert_refused(contract, fields, TypeError, f"{label} is complex", wrong)
    for field in fields if len(fields) > 1 else ():
        longer = fields | {field: ones("double", device, sites=4)}
        assert_refused(contract, longer, ValueError, f"{field} has shape")
    for output, other in itertools.product(contract.written, fields):
        if other != output:
            parent = ones("double", device, sites=4).data
            shifted = {output: as_field(parent[1:]), other: as_field(parent[:-1])}
            assert_refused(contract, fields | shifted, ValueError, "overlaps")


@pytest.mark.parametrize("name", [name for name in CONTRACTS if name != "copy"])
def test_only_the_stated_mixes_of_precision_are_taken(device, name):
    contract = CONTRACTS[name]
    pool = {p: {field: ones(p, device) for field in contract.fields} for p in ("half", "double")}
    for choice in itertools.product(pool, repeat=len(contract.fields)):
        mix = dict(zip(contract.fields, choice, strict=True))
        fields = {field: pool[precision][field] for field, precision in mix.items()}
        if len(set(choice)) == 1 or name == "vdot" or mix == contract.mix("half", "double"):
            assert getattr(blas, name).bytes(*contract.arguments(fields)) > 0
        else:
            assert_refused(contract, fields, TypeError, r"\.to\(precision=")


@pytest.mark.parametrize("name", [name for name in CONTRACTS if CONTRACTS[name].written])
def test_a_read_only_output(name):
    contract = CONTRACTS[name]
    for output in contract.written:
        fields = {field: ones("double", "cpu") for field in contract.fields}
        fields[output] = as_field(np.frombuffer(bytes(9 * 16), complex).reshape(3, *STAGGERED))
        assert_refused(contract, fields, ValueError, f"{output} is read-only")


def test_a_call_that_once_passed_is_checked_again():
    x, y = np.ones(4), np.ones(4)
    blas.axpy(1.0, x, y)
    with pytest.raises(TypeError, match="a is complex"):
        blas.axpy(1j, x, y)
    y.flags.writeable = False
    with pytest.raises(ValueError, match="y is read-only"):
        blas.axpy(1.0, x, y)
    assert (y == 2).all()


def test_devices_do_not_mix(cupy):
    x, y = np.ones(4), cupy.ones(4)
    for call in (
        lambda: blas.axpy(1.0, x, y),
        lambda: blas.copy(x, y),
        lambda: blas.axpy(y[:1], x, x),
        lambda: blas.axpy_norm(1.0, y, y, out=x[:1]),
    ):
        with pytest.raises(ValueError, match="is on c"):
            call()
    assert (x == 1).all()
    assert (host(y) == 1).all()


BAD_CALLS = [
    (TypeError, "axpy: x is a str", lambda x, y: blas.axpy(1.0, "x", y)),
    (TypeError, "axpy: x is a NoneType", lambda x, y: blas.axpy(1.0, None, y)),
    (TypeError, r"norm2: x\[0\] is a float", lambda x, y: blas.norm2([1.0, 2.0])),
    (TypeError, "axpy: a is a str", lambda x, y: blas.axpy("1", x, y)),
    (TypeError, "axpy: a is a NoneType", lambda x, y: blas.axpy(None, x, y)),
    (TypeError, r"axpy\(a, x, y\)", lambda x, y: blas.axpy(x, y)),
    (TypeError, "x has type int64", lambda x, y: blas.axpy(1.0, x.astype(np.int64), y)),
    (TypeError, "x has type float16", lambda x, y: blas.axpy(1.0, x.astype(np.float16), y)),
    (TypeError, "y is real but x is complex", lambda x, y: blas.axpy(1.0, x + 0j, y)),
    (TypeError, "alpha is complex but the fields are real", lambda x, y: blas.caxpy(1j, x, y)),
    (TypeError, "no sites", lambda x, y: blas.heavy_quark_residual_norm(x, y)),
    (ValueError, "no sites", lambda x, y: as_field(x).to("half")),
    (ValueError, "a has shape", lambda x, y: blas.axpy([1, 2], x, y)),
    (ValueError, "y has shape", lambda x, y: blas.axpy(1.0, x, y.ravel())),
    (ValueError, "output y overlaps x", lambda x, y: blas.axpy(1.0, y.T, y)),
    (ValueError, "output y overlaps x", lambda x, y: blas.axpy(1.0, y[::-1], y)),
    (ValueError, "site shape", lambda x, y: blas.axpy(1.0, Field(x, 4), Field(y, (4, 4)))),
    (ValueError, "x has 2, y has 4", lambda x, y: blas.axpy(1.0, list(x[:2]), list(y))),
    (ValueError, "one value, or 4", lambda x, y: blas.axpy([1, 2], list(x), list(y))),
    (ValueError, r"y\[1\] overlaps y\[0\]", lambda x, y: blas.axpy(1.0, x, [y, y])),
    (ValueError, "overlaps", lambda x, y: blas.axpy(1.0, [x, y], [y, x])),
    (ValueError, "overlaps", lambda x, y: blas.axpy(1.0, [x, x], y)),
    (ValueError, r"x\[1\] has shape", lambda x, y: blas.zero([y, x[1:]])),
    (TypeError, r"x\[1\] is single", lambda x, y: blas.zero([y, x.astype(np.float32)])),
    (ValueError, "overlaps", lambda x, y: blas.axpy_norm(1.0, x, y, out=y[0, :1])),
    (ValueError, "out has shape", lambda x, y: blas.axpy_norm(1.0, x, y, out=x[0].copy())),
    (ValueError, "2 results", lambda x, y: blas.axpy_cg_norm(1.0, x, y, out=x[0, :1].copy())),
    (TypeError, "out has type", lambda x, y: blas.axpy_norm(1.0, x, y, out=x[0, :1] + 0j)),
    (ValueError, "site_shape is", lambda x, y: as_field(x, site_shape=3)),
    (TypeError, "Field: comm is", lambda x, y: as_field(x, (4,))),
    (TypeError, "element by element", lambda x, y: as_field(x) * as_field(y)),
    (ValueError, 'Use device="cuda"', lambda x, y: as_field(x).to("cuda")),
    (TypeError, "no codes", lambda x, y: as_field(x).codes()),
    (TypeError, "indexed whole", lambda x, y: as_field(x)[0]),
    (ValueError, "shape starts with", lambda x, y: SpinorField(LATTICE, x + 0j)),
]


@pytest.mark.parametrize(("error", "message", "call"), BAD_CALLS)
def test_bad_arguments(xp, error, message, call):
    x, y = xp.ones((2, 4, 4))
    with pytest.raises(error, match=message):
        call(x, y)
    assert (host(x) == 1).all()
    assert (host(y) == 1).all()


def test_masks_and_outputs_that_overlap_themselves():
    with pytest.raises(TypeError, match="mask"):
        blas.norm2(np.ma.masked_less(np.arange(3.0), 1))
    windows = np.lib.stride_tricks.sliding_window_view(np.ones(5), 2, writeable=True)
    with pytest.raises(ValueError, match="overlap each other"):
        blas.ax(2.0, windows)
    assert (windows == 1).all()


def test_spinor_fields_must_be_of_one_kind(device, xp):
    y = SpinorField.zeros(LATTICE, device=device)
    for x in (y.even, SpinorField.zeros(LATTICE, device=device, spin=1)):
        with pytest.raises(ValueError, match=r"axpy: .* shape"):
            blas.axpy(1.0, x, y)
    with pytest.raises(ValueError, match=r"the shape of \.data"):
        blas.axpy(1.0, xp.asarray(y.to_numpy()), y)


@pytest.mark.parametrize(
    ("error", "message", "options"),
    [
        (ValueError, "precision is 'float16'", {"precision": "float16"}),
        (ValueError, "device is 'gpu'", {"device": "gpu"}),
        (ValueError, "device is '0'", {"device": 0}),
        (ValueError, "CuPy finds", {"device": "cuda:99"}),
        (ValueError, "subset is", {"subset": "red"}),
        (ValueError, "ls is 0", {"ls": 0}),
        (ValueError, "positive", {"spin": 0}),
        (TypeError, "integers", {"color": 2.5}),
        (ValueError, "2048", {"precision": "half", "color": 1000}),
        (ValueError, "noise is", {"noise": "z3"}),
        (ValueError, "seed is -1", {"seed": -1}),
        (TypeError, "seed is 0.5", {"seed": 0.5}),
    ],
)
def test_bad_options_of_a_new_field(error, message, options):
    with pytest.raises(error, match=message):
        SpinorField.random(LATTICE, **{"device": "cpu"} | options)


def test_bad_geometry():
    with pytest.raises(TypeError, match="Pass a Lattice"):
        SpinorField.zeros((2, 2, 2, 2), device="cpu")
    with pytest.raises(ValueError, match=r"from_numpy: a has shape \(4, 2, 2, 2, 3\)"):
        SpinorField.from_numpy(LATTICE, np.ones((4, 2, 2, 2, 3)), device="cpu")
    for place in ({"site": (0, 0, 0, 2)}, {"site": (0, 0, 0)}, {"component": (-1, 0)}):
        with pytest.raises(ValueError, match="must lie within"):
            SpinorField.point_source(LATTICE, device="cpu", **place)
    with pytest.raises(TypeError, match=r"no \.data"):
        np.asarray(latred.SpinorField.zeros(LATTICE, "half", "cpu"))
