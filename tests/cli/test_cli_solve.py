"""`latred solve`: its numbers, and one fingerprint on every device, thread count and rank count."""

import hashlib
import json
import struct

import children
import numpy as np
import pytest
from lime_writer import ildg_records, lime_bytes
from numpy.testing import assert_allclose
from scipy.sparse.linalg import splu
from wilson_reference import plaquette, wilson_matrix

from latred import Lattice, qcd
from latred.cli import main

SMALL = ("--lattice", 2, 2, 3, 4, "--seed", 5, "--mass", 0.5)
REPRODUCED = ("plaquette", "iterations", "residual", "pion", "fingerprint")

# Of weak_field.lime at m = 0.1, by a sparse direct solve.
SAMPLE_PION = [
    *(8.503392643158e-01, 7.686980578781e-02, 3.764967304284e-02, 3.079717951900e-02),
    *(2.929221585070e-02, 3.078858238806e-02, 3.764351515361e-02, 7.685004483752e-02),
]


@pytest.fixture
def solve(capsys):
    def run(*args):
        status = main(["solve", *map(str, args), "--json"])
        out, err = capsys.readouterr()
        assert (status, err) == (0, "")
        return json.loads(out)

    return run


def solve_elsewhere(*args, **options):
    job = children.python("-m", "latred", "solve", *args, "--json", **options)
    assert job.returncode == 0, job.stderr
    return json.loads(job.stdout)  # which fails if more than one rank prints


def reproduced(report):
    return {key: report[key] for key in REPRODUCED}


def small_links():
    return qcd.weak_field(Lattice((2, 2, 3, 4)), 5, device="cpu").to_numpy()


@pytest.mark.slow_except("bicgstab-double", "cg-double", "cg-single")
@pytest.mark.parametrize(
    ("solver", "precision"),
    [
        *(("cg", precision) for precision in ("double", "single", "half")),
        *(("bicgstab", precision) for precision in ("double", "single")),
        *(("gcr", precision) for precision in ("double", "half")),
    ],
)
def test_every_method_agrees_with_a_direct_solve(solve, device, solver, precision):
    links = small_links()
    propagator = splu(wilson_matrix(links, 0.5).tocsc()).solve(np.eye(48 * 12, 12, dtype=complex))

    report = solve(*SMALL, "--device", device, "--solver", solver, "--precision", precision)

    assert_allclose(report["pion"], (abs(propagator) ** 2).reshape(4, -1).sum(axis=1), rtol=1e-8)
    assert report["plaquette"] == pytest.approx(plaquette(links), abs=1e-14)
    assert report["device"] == device
    assert 0 < report["residual"] <= 1e-10
    assert len(report["iterations"]) == 12
    digest = hashlib.sha256(struct.pack("<4d", *report["pion"])).hexdigest()
    assert report["fingerprint"] == digest[:16]


def test_a_file_gives_what_its_links_give(solve, device, tmp_path):
    path = tmp_path / "weak field é.lime"
    path.write_bytes(lime_bytes(ildg_records(small_links())))
    from_file = solve(path, "--mass", 0.5, "--device", device)
    assert reproduced(from_file) == reproduced(solve(*SMALL, "--device", "cpu"))


def test_the_text_shows_the_same_report(solve, capsys):
    args = [*map(str, SMALL), "--device", "cpu"]
    report = solve(*args)

    assert main(["solve", *args]) == 0

    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["fingerprint", report["fingerprint"]] in rows
    assert ["plaquette", repr(report["plaquette"])] in rows
    assert ["iterations", *map(str, report["iterations"])] in rows
    assert_allclose(np.array(rows[-4:], float), list(enumerate(report["pion"])), rtol=1e-12)


def test_the_sample_field_gives_its_reference_values(solve, device, gauge_data):
    report = solve(gauge_data / "weak_field.lime", "--mass", 0.1, "--device", device)

    assert report["plaquette"] == pytest.approx(0.9948041322667, abs=1e-13)
    assert_allclose(report["pion"], SAMPLE_PION, rtol=1e-8)
    assert_allclose(report["iterations"], [158] * 11 + [149], atol=10)


@pytest.mark.slow
def test_threads_do_not_change_the_sample_fingerprint(solve, device, gauge_data):
    path = gauge_data / "weak_field.lime"
    expected = reproduced(solve(path, "--device", device))
    for threads in "12":
        report = solve_elsewhere(path, "--device", "cpu", LATRED_THREADS=threads)
        assert reproduced(report) == expected


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_ranks_do_not_change_the_sample_fingerprint(solve, device, gauge_data, ranks):
    if (device, ranks) == ("cuda", 4):
        pytest.skip("ranks take turns on a shared GPU, so two are enough")
    path = gauge_data / "weak_field.lime"
    report = solve_elsewhere(path, "--device", device, ranks=ranks)
    assert report["ranks"] == ranks
    assert reproduced(report) == reproduced(solve(path, "--device", "cpu"))


@pytest.mark.slow
@pytest.mark.parametrize(("ranks", "precision"), [(2, "half"), (4, "double")])
def test_ranks_do_not_change_a_weak_fields_fingerprint(solve, device, ranks, precision):
    args = (*SMALL, "--precision", precision, "--rtol", 1e-4)
    report = solve_elsewhere(*args, "--device", device, ranks=ranks)
    assert reproduced(report) == reproduced(solve(*args, "--device", "cpu"))


@pytest.mark.slow_except("method1")
@pytest.mark.parametrize("method", [(), ("--solver", "bicgstab"), ("--precision", "half")])
def test_even_odd_gives_the_reference_pion(solve, device, gauge_data, method):
    report = solve(gauge_data / "weak_field.lime", "--even-odd", "--device", device, *method)
    assert_allclose(report["pion"], SAMPLE_PION, rtol=1e-8)
    assert max(report["iterations"]) < 100


@pytest.mark.slow
def test_even_odd_has_one_fingerprint(solve, device, gauge_data):
    args = gauge_data / "weak_field.lime", "--even-odd", "--device"
    expected = reproduced(solve(*args, "cpu"))
    assert reproduced(solve(*args, device)) == expected
    assert reproduced(solve_elsewhere(*args, device, ranks=2)) == expected


def test_even_odd_refuses_an_odd_extent(capsys):
    assert main(["solve", *map(str, SMALL), "--even-odd"]) == 1
    assert "odd extent" in capsys.readouterr().err


def test_a_negative_mass_may_have_an_exponent(solve):
    assert solve("--lattice", 2, 2, 2, 2, "--mass", "-1e-2")["mass"] == -0.01
