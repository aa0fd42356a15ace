"""The source that a GPU gets for every family compiles with NVRTC, which needs no GPU."""

import ctypes
from unittest.mock import Mock

import numpy as np
import pytest
from families import relaxing
from reducers import Fragments

import latred
from benchmarks.bodies import stencils
from latred import Policy, blas, block, qcd, timeslice, tuning

pytest.importorskip("cupy")
from offline_gpu import MODELS, offline_gpu

from latred.backends import abi, backend
from latred.backends.cuda import nvrtc
from latred.geometry import halo
from latred.ranks.nccl import NcclTransport

pytestmark = pytest.mark.slow

LATTICE = latred.Lattice((2, 2, 2, 2))
MOMENTA, BOXES = latred.Slices("t", [(1, 0, 0)]), latred.Aggregates(LATTICE, (2, 2, 1, 1))
CHECKERED = latred.Aggregates(LATTICE, (1, 2, 1, 1), order="even-odd")
NEXT = latred.SiteKernel(
    """template <class Out, class In>
    LATRED_INLINE void next(const Site& site, Out out, In x) {
      out.store(site, x.load(site.neighbour(0, 1)));
    }""",
    "next",
    out="write",
    x="stencil",
)


def coarse():
    return sites_on(BOXES, 2, 1)


def sites_on(boxes, *shape):
    return latred.LatticeField.zeros(boxes.coarse, shape, device="cuda")


def field(precision="double", **shape):
    return latred.SpinorField.zeros(LATTICE, precision, "cuda", **shape)


@latred.fused
def sums_of_products(x):
    return latred.sum((x @ latred.shift(x, 0))[:2]), blas.norm2(x)


def fields(count, precision="double", **shape):
    return [field(precision, **shape) for _ in range(count)]


@latred.fused
def site_algebra(x, y, z):
    z[2:] = np.exp(1j * latred.coordinate("s")) * x[:2]
    return latred.sum(x.conj() @ y.T), blas.norm2(y), blas.max_abs(z)


def sites(*shape, precision="double"):
    return latred.LatticeField.zeros(LATTICE, shape, precision=precision, device="cuda")


def tiny():
    return latred.LatticeField.zeros(latred.Lattice((8, 4)), real=True, device="cuda")


@latred.fused
def noisy(rng: latred.Random, x):
    x += rng.uniform() * rng.normal(x.shape)


CALLS = {
    "update": lambda: blas.caxpy(1j, field("single"), field()),
    "reduction": lambda: blas.axpy_norm(1, field(), field()),
    "fixed point": lambda: blas.axpy_cg_norm(1, field("quarter"), field("half")),
    "per site": lambda: blas.heavy_quark_residual_norm(field(), field()),
    "extremes": lambda: blas.max_deviation(field("single"), field("single")),
    "passes": lambda: relaxing(field(), field()),
    "passes on large sites": lambda: relaxing.over(latred.Slices())(sites(8, 8), sites(8, 8)),
    "even-odd boxes": lambda: CHECKERED.prolong(field(), [field()], sites_on(CHECKERED, 1)),
    "batch": lambda: blas.norm2([field()]),
    "time slices": lambda: timeslice.norm2(field()),
    "x slices": lambda: timeslice.norm2(field("half", spin=1), "x"),
    "columns": lambda: latred.reduce(np.zeros((4, 200), "i2"), "argmin", axis=0),
    "long columns": lambda: latred.reduce(np.zeros((400, 12), "f4"), axis=0),
    "views": lambda: blas.axpy_norm(1, field().data[..., :2, :], field(spin=2).data),
    "mixed sites": lambda: blas.axpy_zpbx(1, field("half"), field(), field("half"), 2),
    "reducer": lambda: latred.reduce(
        np.zeros(4), Fragments("f8", "", "*dst = fabs(*src);", "*accumulated += *value;")
    ),
    "chain": lambda: latred.Segments([0], [4]).center(np.zeros((4, 3))),
    "block product": lambda: block.c_dot_product([field("single")], [field()]),
    "small-site product": lambda: block.re_dot_product(fields(2, "half", spin=1), field(spin=1)),
    "block update": lambda: block.caxpy([[1j]], [field("half")], [field("single")]),
    "half product": lambda: block.c_dot_product(fields(2, "quarter"), field("half")),
    "tiled update": lambda: block.axpy(np.ones((2, 2)), fields(2, "single"), fields(2, "single")),
    "rotation": lambda: block.rotate(fields(20), np.eye(20) * 1j),
    "site algebra": lambda: site_algebra(field("half", ls=2), field(), field("single", ls=2)),
    "momenta": lambda: blas.axpy_norm.over(MOMENTA)(1, field(), field()),
    "phased products": lambda: block.h_dot_product.over(MOMENTA)(field(), field()),
    "boxes": lambda: blas.axpy_norm.over(BOXES)(1, field().odd, field().odd),
    "restriction": lambda: BOXES.restrict(coarse(), [field("half")], field()),
    "prolongation": lambda: BOXES.prolong(field("single"), [field("single")], coarse()),
    "stencil": lambda: stencils.laplace(field("half"), sites(4, 3, 3), field("single")),
    "planes": lambda: stencils.laplace(
        *(x.to(layout="planes") for x in (field(), sites(4, 3, 3), field()))
    ),
    "loops": lambda: stencils.charge.over(MOMENTA)(sites(4, 3, 3, precision="single")),
    "large sites": lambda: stencils.matrix_product(*[sites(40, 40)] * 3),
    "matrices": lambda: latred.fused(lambda m: latred.expm(np.linalg.inv(m)))(sites(3, 3)),
    "derivatives": lambda: latred.vjp(latred.fused(lambda m: latred.expm(m)))(*[sites(3, 3)] * 2),
    "draws": lambda: [noisy(1, x) for x in (sites(3, 3), tiny(), sites(12, 12))],
    "shifts": lambda: [latred.shift(x, 0) for x in (field("half"), tiny(), sites(12, 12))],
    "site kernel": lambda: NEXT(field(), field("half")),
    "rows": lambda: sums_of_products(
        latred.LatticeField.zeros(latred.Lattice((8, 4)), (2, 2), device="cuda")
    ),
    "teams": lambda: sums_of_products(sites(12, 12)),
    "phased teams": lambda: sums_of_products.over(MOMENTA)(sites(12, 12)),
    "halos": lambda: backend("cuda:0").halo_moves(abi.HaloArg()),
    "wilson": lambda: qcd.Wilson(qcd.weak_field(LATTICE, 1, "cuda"), 0.1)(field(), field()),
}


def cubins(call, model="H100"):
    with offline_gpu(model) as compiled:
        call()
    assert compiled
    assert all('#include "cuda/' in source for source in compiled)
    assert all(b"latred_kernel" in cubin for cubin in compiled.values())
    return compiled


@pytest.mark.parametrize("name", CALLS)
def test_kernels_compile_for_hopper(name):
    cubins(CALLS[name])


FAMILIES = ["reduction", "mixed sites", "chain", "block product", "tiled update", "rotation"]
FAMILIES += ["site algebra", "phased products", "restriction", "stencil", "site kernel", "halos"]
FAMILIES += ["rows", "teams", "phased teams"]


@pytest.mark.parametrize("model", ["T4", "A100", "L40", "B200", "RTX 5090"])
@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_compiles_for_other_gpus(name, model):
    cubins(CALLS[name], model)


@pytest.mark.parametrize("model", MODELS)
def test_a_gpu_gets_the_kernels_that_it_can_run_with_known_bits(model):
    def uses(name, kernel):
        return any(kernel in text for text in cubins(CALLS[name], model))

    assert uses("block product", "MatrixUnit") == uses("rotation", "Tiled") == (model == "H100")
    assert uses("tiled update", "Tiled") == (model in ("H100", "B200", "RTX 5090"))


@pytest.mark.parametrize("model", ["H100", "B200", "RTX 5090"])
def test_bulk_copies_make_no_call_into_the_driver(model):
    assert not any(b"__cuda_syscall" in x for x in cubins(CALLS["tiled update"], model).values())


def test_the_kernels_arguments_grow_by_pairs_of_words():
    """An odd word moves later members off their 16 bytes, and the plaquette then spills."""
    assert (ctypes.sizeof(abi.Layout) % 16, ctypes.sizeof(abi.Geometry) % 16) == (8, 0)


def test_only_long_sums_over_neighbours_draw_their_tiles_from_a_queue():
    def is_queued(dims, body):
        with offline_gpu() as compiled:
            latred.fused(body)(latred.LatticeField.zeros(latred.Lattice(dims), 8, device="cuda"))
        return "ull, 0, " not in [*compiled][-1]

    def with_neighbour(x):
        return latred.sum(x * latred.shift(x, "t"))

    assert is_queued((32,) * 4, with_neighbour)
    assert not is_queued((8,) * 4, with_neighbour)
    assert not is_queued((32,) * 4, lambda x: latred.sum(x * latred.coordinate("t")))


@pytest.mark.parametrize(
    ("body", "site", "way"),
    [
        (lambda x: x @ x, (12, 12), "InTeams"),
        (lambda x: np.linalg.inv(x), (6, 6), "InTeams"),
        (lambda x: np.linalg.inv(x), (8, 3, 3), "Fetching"),
        (stencils.nucleon_density, (4, 4, 3, 3), "Fetching"),  # one long sum
        (lambda x: np.vdot(x, x[::-1]), (12, 12), "Staged"),
        (lambda x: x * x[::-1], (3,), "InRows"),
    ],
)
def test_a_body_goes_the_way_that_suits_it(body, site, way):
    with offline_gpu() as compiled:
        x = latred.LatticeField.zeros(latred.Lattice((4, 4)), site, device="cuda")
        latred.fused(lambda x: body(x))(x)
    assert f">, {way}" in [*compiled][-1]


def test_each_algorithm_and_modifier_gives_code_of_its_own():
    policies = [Policy(block_algorithm=algorithm) for algorithm in tuning.BlockAlgorithm]
    policies += [Policy(load_modifier=m) for m in tuning.LoadModifier if m != "DEFAULT"]

    def call():
        for policy in policies:
            with tuning.force(policy):
                CALLS["reduction"]()

    assert len(set(cubins(call).values())) == len(policies)


def test_a_compile_error_carries_the_log():
    with pytest.raises(latred.CompileError, match="no_such_name"):
        nvrtc.build("__global__ void f() { no_such_name; }", "90")


def test_a_gpu_too_old_for_nvrtc_is_told_of_the_other_extra():
    with pytest.raises(RuntimeError, match=r"capability 3\.0.*cuda12 extra"):
        nvrtc.build("__global__ void f() {}", "30")


def test_a_gpu_too_new_for_nvrtc_is_told_what_to_upgrade():
    with pytest.raises(RuntimeError, match=r"capability 99\.0.*Upgrade NVRTC"):
        nvrtc.build("__global__ void f() {}", "990")


@pytest.mark.parametrize(
    "call",
    [
        lambda x: blas.axpy_norm(1, x, x.copy(), out=np.zeros(1)),
        lambda x: latred.transform_reduce(x, abs, "argmax"),
        lambda x: block.c_dot_product([x], [x]),
        lambda x: latred.fused(lambda x: (latred.sum(latred.shift(x, 3)), blas.max_abs(x)))(x),
    ],
    ids=["sum", "pair", "block product", "stencil"],
)
def test_merges_and_halos_on_the_device_compile(call, monkeypatch):
    comm = pytest.importorskip("mpi4py.MPI").COMM_SELF.Dup()
    monkeypatch.setenv("LATRED_NCCL", "1")
    monkeypatch.setattr(NcclTransport, "ready", lambda *_: Mock())
    monkeypatch.setattr(halo, "split_axes", lambda domain: (False, False, False, True))
    lattice = latred.Lattice(LATTICE.dims, comm)
    compiled = cubins(lambda: call(latred.SpinorField.zeros(lattice, device="cuda")))
    assert any("MergeKernel" in source for source in compiled)
