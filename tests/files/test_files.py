"""latred.save and latred.load in one process. tests/ranks has them over ranks."""

import errno
import json
import zlib

import children
import numpy as np
import pytest
from common import bits

import latred
from latred import Lattice, LatticeField, SpinorField
from latred.files import slabs

h5py = pytest.importorskip("h5py")

LATTICE = Lattice((6, 3, 2, 5))


def state(field):
    is_fixed = field.precision in ("half", "quarter")
    kind = [
        getattr(field, name, None) for name in ("lattice", "subset", "ls", "site_shape", "shape")
    ]
    values = bits(field.codes()) + bits(field.scales()) if is_fixed else bits(field.data)
    return type(field), field.precision, field.dtype, kind, values


@pytest.mark.parametrize("slab_bytes", [500, 1 << 20])
def test_every_kind_of_field_comes_back(device, xp, tmp_path, monkeypatch, slab_bytes):
    monkeypatch.setattr(slabs, "_SLAB_BYTES", slab_bytes)
    five = SpinorField.random(LATTICE, 1, "half", device, ls=3)
    plain = latred.as_field(xp.arange(24.0).reshape(4, 6)[:, ::2], site_shape=3)
    fields = [
        *(SpinorField.random(LATTICE, 1, p, device) for p in ("double", "single", "quarter")),
        *(five, five.odd, five.s[1], SpinorField.random(LATTICE, 2, device=device).even),
        LatticeField.random(Lattice((3, 5)), 3, real=True, device=device),
        LatticeField.random(Lattice((302,)), 3, real=True, device=device),
        *(
            plain,
            plain.to("half"),
            latred.as_field(xp.arange(3)),
            latred.as_field(xp.zeros((0, 2))),
        ),
    ]
    latred.save(tmp_path / "f.h5", fields)
    for target in {device, "cpu"}:
        found = latred.load(tmp_path / "f.h5", device=target)
        assert {field.device for field in found} == {target}
        assert [*map(state, found)] == [*map(state, fields)]
    latred.save(tmp_path / "f.h5", five)
    assert state(latred.load(tmp_path / "f.h5")) == state(five)


NAMES = ["x", "a/b", "", ".", "..", "%", "%a%2Fb", "ψ 50%", "a\0b", "\udc80", "n" * 70000, "/"]


def test_names_stay_names_and_arrays_keep_their_types(tmp_path):
    arrays = [
        np.arange(6, dtype=">i2").reshape(2, 3).T,
        np.array(2.5),
        np.array([True]),
        np.zeros((0, 3), "f2"),
        np.array([(1, 2j)], [("a", "u1"), ("b", "c8")]),
        np.array([b"ab", b"c"]),
    ]
    thing = dict(zip(NAMES, arrays * 2, strict=True))
    latred.save(tmp_path / "f.h5", thing)
    found = latred.load(tmp_path / "f.h5")
    assert list(found) == NAMES
    for name, array in thing.items():
        assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape)
        assert bits(found[name]) == bits(array)


def test_h5py_alone_reads_and_checks_a_file(tmp_path):
    x = SpinorField.random(LATTICE, 1, device="cpu")
    latred.save(tmp_path / "f.h5", {"ψ 50%": x.odd, "a/b": [x.to("half")]})
    with h5py.File(tmp_path / "f.h5") as file:
        assert (file.attrs["format"], file.attrs["version"]) == (b"latred", 1)
        np.testing.assert_array_equal(file["ψ 50%"], x.odd.to_numpy())
        half = file["%a%2Fb/0"]
        decoded = half["codes"][()] * half["scales"][()][..., None]
        assert bits(decoded) == bits(x.to("half").to_numpy())
        for path, traits in json.loads(file.attrs["contents"])["datasets"].items():
            assert zlib.crc32(file[path][()]) == traits["crc32"]


def test_no_damage_goes_unnoticed(tmp_path):
    path, x = tmp_path / "f.h5", LatticeField.random(Lattice((4, 4)), 1, device="cpu")
    latred.save(path, {"x": x})
    whole = path.read_bytes()
    for size in (0, 100, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="cut off" if size else "not an HDF5"):
            latred.load(path)
    for place in range(0, len(whole), 7):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        try:
            found = state(latred.load(path, device="cpu")["x"])
        except ValueError as error:
            found = str(error)
        assert found == state(x) or found.startswith("cannot load")  # padding does no harm


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda file: file["x"].__setitem__((0, 0), 7), "/x fails its checksum"),
        (lambda file: file.pop("x"), "/x is missing"),
        (lambda file: file.attrs.modify("version", 2), "later latred"),
        (lambda file: file.attrs.clear(), "not written by latred"),
    ],
)
def test_an_edited_file_is_refused_with_its_cause(tmp_path, change, cause):
    latred.save(tmp_path / "f.h5", {"x": LatticeField.zeros(Lattice((4, 4)), device="cpu")})
    with h5py.File(tmp_path / "f.h5", "r+") as file:
        change(file)
    with pytest.raises(ValueError, match=cause):
        latred.load(tmp_path / "f.h5")


@pytest.mark.parametrize("thing", [{1: np.ones(1)}, {"x": "text"}, {"x": np.array([None])}])
def test_what_cannot_be_saved_is_refused_before_any_file_is_made(tmp_path, thing):
    with pytest.raises(TypeError, match="save: "):
        latred.save(tmp_path / "f.h5", thing)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("handler", ["SIG_IGN", "SIG_DFL"])  # the write fails, or it kills
def test_a_save_that_cannot_end_leaves_the_earlier_file(tmp_path, handler):
    latred.save(path := tmp_path / "f.h5", {"a": np.ones(3)})
    script = f"""import resource, signal, sys, latred, numpy
signal.signal(signal.SIGXFSZ, signal.{handler})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
try:
    latred.save(sys.argv[1], dict(a=numpy.zeros(1 << 20)))
except OSError as error:
    sys.exit(error.errno)"""
    status = children.python("-c", script, path).returncode
    assert latred.load(path)["a"].tolist() == [1, 1, 1]
    if handler == "SIG_IGN":
        assert (status, list(tmp_path.iterdir())) == (errno.EFBIG, [path])
    else:
        assert status < 0
