"""The manual's recipes, against published values and NumPy."""

import children
import numpy as np
import pytest
import stencils
from numpy.testing import assert_allclose
from test_package import EXAMPLE, RECIPES

from latred import qcd

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("recipes")]
_PAGES = {}


@pytest.fixture
def page(device, monkeypatch):
    """The names that the page defines."""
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


def test_the_dynamical_trajectory_has_one_hash(device):
    """On the CPU and two ranks, or on the CPU and the GPU."""
    imports, flow, *blocks = EXAMPLE.findall(RECIPES.read_text("utf-8"))
    pure, dynamical = (
        next(x for x in blocks if f"def {name}(" in x) for name in ("drift", "dirac")
    )
    script = f"""
{imports}{flow.partition("@latred")[0]}{pure.partition("def hamiltonian")[0]}
{dynamical.partition("print")[0]}
import hashlib, sys
if len(sys.argv) > 1:
    from mpi4py import MPI
    lattice = Lattice(lattice.dims, MPI.COMM_WORLD)
U, change = dynamical_trajectory(qcd.weak_field(lattice, seed=1, strength=0.2), 1, 2, 0.2)
links = np.concatenate(lattice.comm.allgather(U.to_numpy())) if lattice.comm else U.to_numpy()
if not any(lattice.origin):
    print(hashlib.sha256(links.tobytes()).hexdigest(), change.hex())
"""
    one = children.python("-c", script, LATRED_DEVICE="cpu")
    ranks = 2 if device == "cpu" else None
    other = children.python(
        "-c", script, *["ranks"][: ranks or 0], ranks=ranks, LATRED_DEVICE=device
    )
    assert (one.returncode, other.returncode) == (0, 0), one.stderr + other.stderr
    assert one.stdout == other.stdout != ""
