"""latred.save and latred.load in one process. test_files_over_ranks.py has them over ranks."""

import errno
import json
import os
import zlib

import children
import numpy as np
import pytest
from common import bits

import latred
from latred import Lattice, LatticeField, SpinorField, blas
from latred.files import slabs
from latred.files.draft import Draft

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
        (lambda file: file.attrs.modify("version", 4), "later latred"),
        (lambda file: file.attrs.clear(), "not written by latred"),
    ],
)
def test_an_edited_file_is_refused_with_its_cause(tmp_path, change, cause):
    latred.save(tmp_path / "f.h5", {"x": LatticeField.zeros(Lattice((4, 4)), device="cpu")})
    with h5py.File(tmp_path / "f.h5", "r+") as file:
        change(file)
    with pytest.raises(ValueError, match=cause):
        latred.load(tmp_path / "f.h5")


@pytest.mark.parametrize("thing", [{1: np.ones(1)}, {"x": None}, {"x": np.array([None])}])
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


PADDED = np.dtype([("k", "i1"), ("v", "f8", 2), ("z", "c8")], align=True)


@pytest.mark.parametrize(
    "array",
    [
        np.array([(1, (2.5, 3), 4j)], PADDED),
        np.array((1, (2.5, 3), 4j), PADDED)[()],
        np.array([((1, (2, 3), 4j), True)], [("inner", PADDED), ("flag", "?")]).view(np.recarray),
        np.array([(1, 2)], [("r", "f4"), ("i", "f4")]),
        np.array([(1, 2)], {"names": ["a", "b"], "formats": [">i2", "u1"], "offsets": [6, 1]}),
        np.array([(1,)], [(("a title", "a"), "f8")]),
        np.array([1 + 2j], ">c8"),
        np.array([["b6.0", ""], ["é", "run 2"]]),
        np.array("one"),
    ],
    ids=lambda array: str(array.dtype),
)
def test_whatever_is_saved_comes_back(tmp_path, array):
    latred.save(tmp_path / "a.h5", [array])
    (found,) = latred.load(tmp_path / "a.h5")
    assert (found.dtype, found.shape) == (array.dtype, array.shape)
    assert (found == array).all()


def test_strings_come_back_and_only_they_need_the_new_version(tmp_path):
    labels = {"ensemble": "b6.0", "others": ["", "β = 6\0", "\udc80"]}
    for thing, version in ((labels, 2), ("alone", 2), ([], 1)):
        latred.save(tmp_path / "a.h5", thing)
        assert latred.load(tmp_path / "a.h5") == thing
        with h5py.File(tmp_path / "a.h5") as file:
            assert file.attrs["version"] == version


def test_only_integers_that_numpy_lacks_come_back_as_such_and_need_version_3(tmp_path):
    path, short = tmp_path / "a.h5", [0, 7, -(2**63), 2**64 - 1]
    long = [2**64, -(2**63) - 1, 2**127, 2**128 - 1, -(2**127), 10**5000]
    for numbers, kind, version in ((short, np.ndarray, 1), (long, int, 3)):
        latred.save(path, numbers)
        found = latred.load(path)
        assert ({*map(type, found)}, [*map(int, found)]) == ({kind}, numbers)
        with h5py.File(path) as file:
            assert file.attrs["version"] == version
    with h5py.File(path) as file:
        assert file["fields/0"][()].tolist() == [0] * 8 + [1]


def test_a_loaded_number_serves_as_a_seed_and_as_an_int_parameter(device, tmp_path):
    @latred.fused
    def row_norm2(x, row: int):
        return blas.norm2(x[row])

    latred.save(tmp_path / "a.h5", {"seed": 2**64 - 1, "row": 2})
    loaded = latred.load(tmp_path / "a.h5")
    x, y = (
        SpinorField.random(LATTICE, seed, device=device) for seed in (loaded["seed"], 2**64 - 1)
    )
    assert state(x) == state(y)
    expected = np.linalg.norm(y.to_numpy()[..., 2, :]) ** 2
    assert row_norm2(x, loaded["row"]) == row_norm2(y, 2) == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize("name", ["PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64"])
def test_a_saved_generator_continues_its_stream(tmp_path, name):
    saved, restored = (np.random.Generator(getattr(np.random, name)(seed)) for seed in (1, 2))
    saved.integers(9, size=3, dtype=np.uint32)  # which leaves half a draw in the state
    latred.save(tmp_path / "a.h5", {"rng": saved.bit_generator.state})
    restored.bit_generator.state = latred.load(tmp_path / "a.h5")["rng"]
    assert bits(restored.random(9, np.float32)) == bits(saved.random(9, np.float32))


@pytest.mark.parametrize("legacy", [True, False])
def test_a_saved_random_state_continues_its_stream(tmp_path, legacy):
    saved, restored = np.random.RandomState(1), np.random.RandomState(2)
    saved.normal()  # which leaves a second one in the state
    latred.save(tmp_path / "a.h5", saved.get_state(legacy))
    restored.set_state(latred.load(tmp_path / "a.h5"))
    assert bits(restored.normal(size=9)) == bits(saved.normal(size=9))


def test_h5pys_settings_and_open_files_change_nothing(tmp_path):
    path, values, config = tmp_path / "a.h5", [np.array([1j]), np.array([True])], h5py.get_config()
    latred.save(path, values)
    usual = config.complex_names
    config.complex_names = "re", "im"
    try:
        with h5py.File(path):
            assert latred.load(path) == values
        latred.save(path, values)
    finally:
        config.complex_names = usual
    assert latred.load(path) == values
    with h5py.File(path) as file:
        assert file["fields/0"].dtype == complex


def test_a_save_is_on_the_disk_when_it_returns(tmp_path, monkeypatch):
    path, flushed = tmp_path / "new.h5", []
    monkeypatch.setattr(
        os, "fsync", lambda fd: flushed.append((os.fstat(fd).st_ino, path.exists()))
    )
    latred.save(path, np.ones(2))
    assert flushed == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


def test_a_replaced_file_keeps_its_group_and_its_draft_is_private(tmp_path, monkeypatch):
    path, modes, write = tmp_path / "a.h5", set(), Draft.write
    latred.save(path, np.ones(2))
    group = 4321 if os.geteuid() == 0 else os.getgroups()[-1]
    os.chown(path, -1, group), path.chmod(0o640)

    def watched(draft, data):
        modes.add(os.fstat(draft.fileno()).st_mode & 0o777)
        return write(draft, data)

    monkeypatch.setattr(Draft, "write", watched)
    latred.save(path, np.zeros(2))
    assert (modes, path.stat().st_gid, path.stat().st_mode & 0o777) == ({0o600}, group, 0o640)


def test_slips_in_paths_and_nesting(tmp_path):
    looped, doubled, deep = {}, [], np.ones(1)
    looped.update(a=looped, b=looped)
    for _ in range(31):
        doubled, deep = [doubled, doubled], [deep]
    for path, thing, cause in [
        (tmp_path / "a.h5", looped, "holds itself"),
        (tmp_path / "a.h5", doubled, "may hold 1000000 things"),
        (tmp_path / "a.h5", [[deep]], "32 deep"),
        (f"{tmp_path}/results/", deep, "names a folder"),
    ]:
        with pytest.raises(ValueError, match=cause):
            latred.save(path, thing)
    assert not list(tmp_path.iterdir())
    latred.save(os.fsencode(tmp_path / "a.h5"), [deep])
    assert latred.load(os.fsencode(tmp_path / "a.h5")) == [deep]
