"""The manual's recipes, against published values and NumPy."""

import ast
import functools

import children
import numpy as np
import pytest
from common import counting
from numpy.testing import assert_allclose
from scipy import stats
from test_package import EXAMPLE, RECIPES

from benchmarks.bodies import stencils
from latred import qcd
from latred.backends import binaries

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("recipes")]
_PAGES = {}


@pytest.fixture
def page(device, monkeypatch, tmp_path):
    """The names that the page defines."""
    pytest.importorskip("h5py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LATRED_DEVICE", device)
    if device not in _PAGES:
        exec("\n".join(EXAMPLE.findall(RECIPES.read_text("utf-8"))), names := {})
        _PAGES[device] = names
    return _PAGES[device]


def test_the_flow_has_milcs_values(page, gauge_data):
    found = list(page["flow"](qcd.read_gauge(gauge_data / "lat.sample.l4448"), steps=5))
    assert_allclose(found[0], [0.1, 0.790042 + 0.76505, 0.0389772], atol=2e-5)
    assert_allclose(found[4], [0.5, 0.152452 + 0.125636, 0.00570391], atol=2e-5)


def test_the_smeared_source_has_chromas_norm(page, gauge_data):
    sources = page["smeared_sources"](qcd.read_gauge(gauge_data / "weak_field.lime"))
    norm2 = sum(np.linalg.norm(source.to_numpy()) ** 2 for source in sources)
    assert norm2 == pytest.approx(6.63399911108962, rel=2e-6)


def test_the_nucleon_is_numpys(page):
    S = page["propagator"].to_numpy().reshape(8, -1, 4, 3, 4, 3).swapaxes(-3, -2)
    density = stencils.nucleon_density(S, lambda *args: np.einsum(*args, optimize=("greedy", 1e9)))
    assert_allclose(page["correlator"], density.sum(1), rtol=1e-10)


def test_the_elemental_is_numpys(page):
    V, U = np.array([v.to_numpy()[..., 0, :] for v in page["V"]]), page["gauge"].to_numpy()
    link, columns = U[..., 2, :, :], V[..., None]
    moved = link @ np.roll(columns, -1, 2) - np.roll(stencils.dagger(link) @ columns, 1, 2)
    phases = np.exp(-0.5j * np.pi * np.arange(4))
    expected = np.einsum("z,itzyxc,jtzyxc->tij", phases, V.conj(), moved[..., 0] / 2)
    assert_allclose(page["elemental"][1], expected, atol=1e-13)


def test_the_leapfrogs_error_is_of_second_order(page):
    coarse, fine = (page["trajectory"](page["gauge"], 1, steps)[1] for steps in (50, 100))
    assert coarse / fine == pytest.approx(4, rel=0.02)


def test_the_dynamical_trajectory_keeps_its_energy_to_second_order(page):
    run = page["dynamical_trajectory"]
    coarse, fine = (run(page["gauge"], 1, steps, 0.2)[1] for steps in (8, 16))
    assert coarse / fine == pytest.approx(4, rel=0.02)


_FOR_A_HASH = """
import hashlib, os
if os.environ.get("RANKS"):
    from mpi4py import MPI
    lattice = Lattice(lattice.dims, MPI.COMM_WORLD)
gauge = qcd.weak_field(lattice, seed=1, strength=0.2)
{}
links = np.concatenate(lattice.comm.allgather(U.to_numpy())) if lattice.comm else U.to_numpy()
if not any(lattice.origin):
    print(hashlib.sha256(links.tobytes()).hexdigest())
"""


def hash_of(lines, device, ranks=None):
    """That of the links U, after some lines that use the page's functions."""
    imports, *blocks = EXAMPLE.findall(RECIPES.read_text("utf-8"))
    nodes = ast.parse("\n".join(blocks)).body
    kept = (x for x in nodes if isinstance(x, ast.FunctionDef) or "latred.vjp" in ast.unparse(x))
    script = "\n".join([imports, *map(ast.unparse, kept), _FOR_A_HASH.format(lines)])
    run = children.python("-c", script, ranks=ranks, RANKS=ranks, LATRED_DEVICE=device)
    assert (run.returncode, len(run.stdout)) == (0, 65), run.stderr
    return run.stdout


def elsewhere(device):
    """Than on one CPU rank."""
    return {"device": device, "ranks": 2 if device == "cpu" else None}


@pytest.mark.xdist_group("trajectory")
def test_the_dynamical_trajectory_has_one_hash(device):
    lines = "U = dynamical_trajectory(gauge, 1, 2, 0.2)[0]"
    assert hash_of(lines, "cpu") == hash_of(lines, **elsewhere(device))


@pytest.mark.xdist_group("chain")
def test_a_chain_goes_on_elsewhere_as_if_it_had_never_stopped(device, tmp_path):
    pytest.importorskip("h5py")

    def until(sweeps, name):
        return f"*_, U = chain({str(tmp_path / name)!r}, gauge, {sweeps})"

    whole, half = hash_of(until(4, "whole.h5"), "cpu"), hash_of(until(2, "stopped.h5"), "cpu")
    assert hash_of(until(4, "stopped.h5"), **elsewhere(device)) == whole != half


def test_a_chain_refuses_anothers_checkpoint_and_an_odd_extent(page):
    assert len(list(page["chain"]("own.h5", page["gauge"], 1))) == 1
    with pytest.raises(AssertionError, match=r"another chain: beta = 5\.7"):
        next(page["chain"]("own.h5", page["gauge"], 2, beta=6.5))
    with pytest.raises(AssertionError, match="odd extent"):
        next(page["chain"]("odd.h5", qcd.weak_field(page["Lattice"]((4, 4, 4, 5))), 1))


def test_the_heat_bath_has_the_published_plaquette(page):
    start = qcd.weak_field(page["Lattice"]((8, 8, 8, 8)), strength=0.4)
    found = [qcd.plaquette(U) for U in page["chain"]("long.h5", start, 700)]
    means = np.reshape(found[100:], (10, -1)).mean(1)
    assert abs(means.mean() - 0.5492) < 4 * stats.sem(means) < 4e-3


def test_wilson_loops_are_numpys_and_larger_ones_compile_nothing(page):
    gauge = qcd.weak_field(page["Lattice"]((10, 4, 4, 10)), seed=1, strength=0.2)
    page["wilson_loops"](gauge, 2)
    with counting(binaries, "load") as kernels:
        found = page["wilson_loops"](gauge, 8)
    assert not kernels.call_count

    def line(mu, length):
        links = (stencils.rolled(gauge.to_numpy()[..., mu, :, :], mu, k) for k in range(length))
        return functools.reduce(np.matmul, links)

    for r, t in (1, 1), (3, 2), (8, 7):
        up = line(3, t)
        loops = (
            np.vdot(
                up @ stencils.rolled(line(mu, r), 3, t), line(mu, r) @ stencils.rolled(up, mu, r)
            )
            for mu in range(3)
        )
        assert found[r - 1, t - 1] == pytest.approx(sum(loops).real / 9 / 1600, abs=1e-14)
