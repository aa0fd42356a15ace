"""What each release gave, took and stored still holds. record.py says where stored/ comes from."""

import json
import pickle
from dataclasses import asdict
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import workloads_9efd2ce as third
import workloads_75db282 as first
import workloads_b4332fc as second
from children import python, run
from workloads_75db282 import digest, fingerprint, parameters

import latred
from latred import blas, qcd, solvers, tuning

STORED = Path(__file__).with_name("stored")
RELEASES = {"75db282": first, "b4332fc": second, "9efd2ce": third}

# The default run has the bits of each release, in each family of kernels and each precision.
SAMPLE = [
    "75db282 blas.axpy_norm double",
    "75db282 blas.axpy_cg_norm half",
    "75db282 blas.c_dot_product single",
    "75db282 blas.heavy_quark_residual_norm quarter",
    "75db282 blas.max_deviation double",
    "75db282 noise double",
    "75db282 noise half",
    "75db282 fusion double",
    "75db282 batch single",
    "75db282 mixed half single",
    "75db282 block_products double double",
    "75db282 block_updates double double",
    "75db282 slices double",
    "75db282 generic double",
    "75db282 wilson_sites double",
    "75db282 solvers.cg",
    "b4332fc site_algebra double",
    "b4332fc momenta double",
    "b4332fc boxes double",
    "b4332fc transfers double",
    "b4332fc schur double",
    "9efd2ce parities double",
    "9efd2ce flow double",
    "9efd2ce angles double",
    "9efd2ce planes double",
]


def stored(commit, name):
    return json.loads((STORED / commit / name).read_bytes())


def pinned(name):
    """The commit, the key and the value of each entry in the files of this name."""
    return [
        pytest.param(commit, key, value, id=f"{commit} {key}")
        for commit in RELEASES
        for key, value in stored(commit, name).items()
    ]


@pytest.mark.slow_except(*SAMPLE)
@pytest.mark.parametrize(("commit", "name", "expected"), pinned("hashes.json"))
def test_results_keep_their_bits(device, commit, name, expected):
    assert digest(RELEASES[commit].WORKLOADS[name](device)) == expected


@pytest.mark.slow_except("75db282 default")
@pytest.mark.parametrize(("commit", "name", "expected"), pinned("fingerprints.json"))
def test_solves_keep_their_fingerprints(request, device, commit, name, expected):
    folder = request.getfixturevalue("gauge_data") if ".lime" in name else None
    assert (
        fingerprint(*RELEASES[commit].SOLVES[name], "--device", device, folder=folder) == expected
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("commit", "name"), [("75db282", "weak_field.lime"), ("b4332fc", "weak_field.lime even-odd")]
)
def test_two_ranks_print_the_same_fingerprints(device, gauge_data, commit, name):
    file, *options = RELEASES[commit].SOLVES[name]
    command = "-m", "latred", "solve", "--json", gauge_data / file, *options, "--device", device
    job = python(*command, ranks=2)
    assert json.loads(job.stdout)["fingerprint"] == stored(commit, "fingerprints.json")[name]


@pytest.fixture(scope="module")
def roots():
    """Where the stored names start. The manual shows the members of three unnamed classes."""
    return SimpleNamespace(
        latred=latred,
        fusion=blas.axpy,
        schur=type(qcd.Wilson(qcd.weak_field(second.SMALL, 1, "cpu"), 0.2).schur),
        result=solvers.cg(np.diag([1.0, 2.0]), np.ones(2)),
    )


@pytest.mark.parametrize("commit", RELEASES)
def test_every_documented_name_is_kept_and_takes_the_released_calls(roots, commit):
    for name, released in stored(commit, "signatures.json").items():
        thing = attrgetter(name)(roots)
        if released is None:
            continue
        # What was required may have got a default.
        required = [parameter[0] for parameter in released if parameter[2] is None]
        now = [[*p[:2], None if p[0] in required else p[2]] for p in parameters(thing)]
        assert [parameter for parameter in now if parameter in released] == released, name
        positional = [parameter for parameter in released if parameter[1] != "KEYWORD_ONLY"]
        assert now[: len(positional)] == positional, name
        added = [parameter for parameter in now if parameter not in released]
        assert all(default is not None for _, _, default in added), name


def unpickled(commit):
    """The stored objects, and those made now. Their types and their fields must agree."""
    loaded = pickle.loads((STORED / commit / "objects.pickle").read_bytes())
    made = RELEASES[commit].stored_objects()
    for name, thing in made.items():
        assert type(loaded[name]) is type(thing)
        if isinstance(thing, latred.Field):
            assert repr(loaded[name]) == repr(thing)
            assert digest(loaded[name]) == digest(thing)
            assert blas.norm2(loaded[name] - thing) == 0
    assert loaded["segments"].reduce(np.arange(5.0)).tolist() == [7, 0]
    loaded["site kernel"](loaded["double"])
    assert not loaded["double"].data.any()
    return loaded, made


def test_the_first_releases_pickles_load_whole():
    loaded, made = unpickled("75db282")
    for name in ("lattice", "policies", "tune key", "profile", "operation"):
        assert loaded[name] == made[name]
    assert (loaded["result"].converged, loaded["result"].x.tolist()) == (True, [1, 0.5])
    header = attrgetter("dims", "bits", "rows", "checksum")(loaded["header"])
    assert header == ((4, 4, 4, 8), 64, 3, (1, 2))


def test_the_second_releases_pickles_load_whole(roots):
    loaded, made = unpickled("b4332fc")
    for name in ("lattice", "slices", "aggregates", "profile"):
        assert loaded[name] == made[name]
    for name in loaded["public names"].keys() & stored("b4332fc", "signatures.json"):
        assert loaded["public names"][name] is attrgetter(name)(roots)
    assert loaded["error"].args == ("no such name",)
    assert loaded["eigenpairs"].values == pytest.approx([1])
    assert latred.reduce(np.array([3j, -1j, 2j]), loaded["reducer"]).item() == (1, -1)
    ones = latred.LatticeField.from_numpy(second.BOXED, np.ones((4, 2, 6, 4)), device="cpu")
    assert (blas.norm2.over(loaded["aggregates"])(ones).data == 12).all()
    assert blas.norm2.over(loaded["slices"])(ones)[0].tolist() == [48] * 4


def test_the_third_releases_pickles_load_whole():
    loaded, made = unpickled("9efd2ce")
    for name in ("slices", "functions"):
        assert loaded[name] == made[name]
    modes = loaded["modes"]
    assert modes.converged
    assert modes.values == pytest.approx(np.array([[1], [7]]))
    assert blas.norm2.over(third.SLICES)(modes.vectors[0]) == pytest.approx([1, 1])


@pytest.mark.parametrize("commit", ["b4332fc", "9efd2ce"], ids=["version 1", "version 2"])
def test_a_saved_file_loads_whole(device, commit):
    pytest.importorskip("h5py")
    loaded = latred.load(STORED / commit / "things.h5", device=device)
    made = RELEASES[commit].saved_things()
    assert list(loaded) == list(made)
    for things in (loaded, made):
        things.update(enumerate(things.pop("spinors")), **things.pop("nested"))
    for name, thing in made.items():
        if isinstance(thing, latred.Field):
            assert repr(loaded[name].to(device="cpu")) == repr(thing)
            assert digest(loaded[name]) == digest(thing)
        elif isinstance(thing, str):
            assert (type(loaded[name]), loaded[name]) == (str, thing)
        else:
            assert np.asarray(loaded[name]).dtype == np.asarray(thing).dtype
            assert np.asarray(loaded[name]).tolist() == np.asarray(thing).tolist()


@pytest.mark.slow_except("9efd2ce")
@pytest.mark.parametrize("commit", RELEASES)
def test_a_tune_cache_opens_whole_and_keeps_its_entries(tmp_path, monkeypatch, commit):
    """An entry names its kernel's code. If that has changed since, the kernel is tuned anew."""
    content = stored(commit, "tune-v1.json")
    for entry in content["entries"]:
        entry["key"]["device"] = latred.backends.backend("cpu").processor
    (tmp_path / "tune-v1.json").write_text(json.dumps(content))
    (tmp_path / "kernels").symlink_to(latred.settings.cache_folder() / "kernels")
    monkeypatch.setenv("LATRED_CACHE_DIR", str(tmp_path))

    def entries():
        return [{"key": asdict(k), "policy": asdict(p)} for k, p in tuning.entries().items()]

    assert entries() == content["entries"]
    run(f"import workloads_{commit} as release; release.tuned_calls()", LATRED_TUNE=1)
    assert entries()[: len(content["entries"])] == content["entries"]
    released = [entry["key"] | {"kernel": None} for entry in content["entries"]]
    assert all(entry["key"] | {"kernel": None} in released for entry in entries())
