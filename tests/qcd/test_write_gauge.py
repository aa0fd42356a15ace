"""Written gauge files, as PyQUDA reads them and byte by byte."""

import importlib.util

import children
import numpy as np
import pytest
from common import allocating_less_than
from numpy.testing import assert_allclose, assert_array_equal

import latred
from benchmarks.bodies import stencils
from latred import Lattice, LatticeField, SpinorField, qcd

LATTICE = Lattice((4, 2, 6, 8))
KINDS = [(format, precision) for format in ("ildg", "nersc") for precision in ("double", "single")]


def stored(gauge, precision):
    return gauge.to_numpy().astype(">c16" if precision == "double" else ">c8")


@pytest.mark.parametrize(("format", "precision"), KINDS)
def test_a_file_has_the_links_and_reads_back(device, tmp_path, format, precision):
    gauge, path = qcd.weak_field(LATTICE, 1, device), tmp_path / "a <&é> name"
    qcd.write_gauge(path, gauge, format, precision)
    assert stored(gauge, precision).tobytes() in path.read_bytes()
    assert_array_equal(qcd.read_gauge(path).to_numpy(), stored(gauge, precision))
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("pyquda_io"), reason="needs PyQUDA's readers")
@pytest.mark.parametrize(("format", "precision"), KINDS)
def test_pyquda_reads_it_and_confirms_its_checks(tmp_path, format, precision):
    """In a process of its own, since it starts MPI."""
    script = """
import sys, numpy, pyquda_comm
from pyquda_io import chroma, ildg, nersc
pyquda_comm.initGrid("default", [1, 1, 1, 1])
readers = [chroma.readQIOGauge, ildg.readGauge] if sys.argv[1] == "ildg" else [nersc.readGauge]
numpy.save(sys.argv[2] + ".npy", [read(sys.argv[2])[1] for read in readers])
"""
    qcd.write_gauge(tmp_path / "links", gauge := qcd.weak_field(LATTICE, 1), format, precision)
    run = children.python("-c", script, format, tmp_path / "links")
    assert run.returncode == 0, run.stderr
    error = 0 if precision == "double" else 1e-6  # as it makes them unitary again
    for links in np.load(tmp_path / "links.npy"):
        assert_allclose(np.moveaxis(links, 0, 4), gauge.to_numpy(), 0, error)


def test_a_nersc_header_has_the_checksum_and_the_means_of_its_links(tmp_path):
    qcd.write_gauge(tmp_path / "links", qcd.weak_field(LATTICE, 1), "nersc")
    text, _, data = (tmp_path / "links").read_bytes().partition(b"END_HEADER\n")
    header = dict(line.split(" = ") for line in text.decode().splitlines()[1:])
    assert int(header["CHECKSUM"], 16) == sum(np.frombuffer(data, ">u4").tolist()) % 2**32

    U = np.moveaxis(np.frombuffer(data, ">c16").reshape(8, 6, 2, 4, 4, 3, 3), 4, 0)
    paths = [[U[m] @ stencils.rolled(U[n], m) for n in range(4)] for m in range(4)]
    loops = sum(np.vdot(paths[m][n], paths[n][m]).real for m, n in stencils.PLANES)
    expected = loops / 18 / 384, np.trace(U, 0, -2, -1).real.mean() / 3
    assert_allclose([float(header["PLAQUETTE"]), float(header["LINK_TRACE"])], expected, 1e-13)


def test_chromas_file_is_written_again_with_its_bytes_and_checksum(device, gauge_data, tmp_path):
    paths = gauge_data / "weak_field.lime", tmp_path / "again.lime"
    qcd.write_gauge(paths[1], qcd.read_gauge(paths[0], device))
    headers = list(map(qcd.read_ildg_header, paths))
    assert headers[0].checksum == headers[1].checksum == (0xA2C41090, 0x11193C39)
    first, second = (
        p.read_bytes()[h.start :][:294912] for p, h in zip(paths, headers, strict=True)
    )
    assert first == second


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["planes", "lexicographic", "single", "half"])
def test_any_kind_of_gauge_field_is_written(device, tmp_path, kind):
    gauge = qcd.weak_field(LATTICE, 1, device)
    if kind == "lexicographic":
        gauge = LatticeField.from_numpy(Lattice(LATTICE.dims, order=kind), gauge.to_numpy())
    else:
        gauge = gauge.to(layout=kind) if kind == "planes" else gauge.to(kind)
    qcd.write_gauge(tmp_path / "links", gauge)
    assert_array_equal(qcd.read_gauge(tmp_path / "links").to_numpy(), gauge.to_numpy())


@pytest.mark.slow
def test_a_large_field_goes_slab_by_slab(tmp_path):
    gauge = qcd.weak_field(Lattice((16, 16, 16, 32)), 1, "cpu")
    with allocating_less_than(gauge.nbytes // 3):
        qcd.write_gauge(tmp_path / "links", gauge)
    assert_array_equal(qcd.read_gauge(tmp_path / "links").to_numpy(), gauge.to_numpy())


def test_a_refusal_leaves_the_earlier_file(tmp_path):
    gauge, path = qcd.weak_field(LATTICE, 1), tmp_path / "links"
    path.write_bytes(b"earlier")
    for arguments, cause in [
        ((gauge, "milc"), "format is 'milc'"),
        ((gauge, "ildg", "half"), "precision is 'half'"),
        ((gauge.even,), "not a gauge field"),
        ((gauge * np.nan,), "NaN"),
        ((gauge.zeros_like(), "nersc"), "would count as corrupt"),
    ]:
        with pytest.raises(ValueError, match=cause):
            qcd.write_gauge(path, *arguments)
    with pytest.raises(TypeError, match="Pass the file's name first"):
        qcd.write_gauge(gauge, path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"earlier")


@pytest.mark.parametrize("name", ["x.lime", "x.ILDG", "x.nersc"])
def test_save_points_here(tmp_path, name):
    with pytest.raises(ValueError, match=r"latred\.qcd\.write_gauge"):
        latred.save(tmp_path / name, qcd.weak_field(LATTICE))
    assert not list(tmp_path.iterdir())


def test_gamma_is_that_of_wilsons_operator_and_cannot_be_changed(device):
    gauge, x = qcd.weak_field(LATTICE, 1, device), SpinorField.random(LATTICE, 2, device=device)
    D, there, back = qcd.Wilson(gauge, 0.1), x.zeros_like(), x.zeros_like()
    D(there, x), D.dagger(back, x)
    U, values, expected = gauge.to_numpy(), x.to_numpy(), 0
    U[-1, ..., 3, :, :] *= -1  # antiperiodic in time
    for mu, gamma in enumerate(qcd.GAMMA):
        forward = stencils.rolled(values, mu) @ U[..., mu, :, :].mT
        expected += gamma @ (forward - stencils.rolled(values @ U[..., mu, :, :].conj(), mu, -1))
    assert_allclose(there.to_numpy() - back.to_numpy(), expected, 0, 1e-13)
    with pytest.raises(ValueError, match="WRITEABLE"):
        qcd.GAMMA.flags.writeable = True
