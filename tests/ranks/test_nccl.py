"""The transport through NCCL. The checks themselves are in nccl_checks.py."""

import children
import pytest
from launches import failures
from nccl_checks import CHECKS, ON_A_CPU, ON_A_GPU

from latred import settings


@pytest.fixture
def names(device):
    if device != "cpu" and not pytest.importorskip("cupy.cuda.nccl").available:
        pytest.skip("needs NCCL")
    return tuple(ON_A_CPU if device == "cpu" else ON_A_GPU)


@pytest.mark.slow
@pytest.mark.xdist_group("NCCL")
@pytest.mark.parametrize("name", CHECKS)
def test_on_two_ranks(device, names, name):
    if name not in names:
        pytest.skip("this check is for the other device")
    assert not (failure := failures("nccl_checks.py", names, device, 2)[name]), failure


ON_FOUR = (
    "a_flow_and_its_plaquette_ignore_the_grid",
    "the_even_odd_solve_has_one_ranks_fingerprint",
    "a_cg_body_has_one_ranks_bits",
)


@pytest.mark.slow
@pytest.mark.xdist_group("NCCL on four")
@pytest.mark.usefixtures("names")
@pytest.mark.parametrize("name", ON_FOUR)
def test_on_four_ranks(device, name):
    assert not (failure := failures("nccl_checks.py", ON_FOUR, device, 4)[name]), failure


def test_another_setting_is_refused(monkeypatch):
    monkeypatch.setenv("LATRED_NCCL", "yes")
    with pytest.raises(ValueError, match="LATRED_NCCL is 'yes'"):
        settings.nccl_wanted()


def test_checking_one_rank_is_refused():
    job = children.python("-m", "latred", "check-ranks")
    assert (job.returncode, "mpiexec -n 2" in job.stderr) == (2, True)
