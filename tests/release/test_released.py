"""What the release gave, took and stored still holds. record.py says where stored/ comes from."""

import json
import pickle
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import workloads
from children import run

import latred
from latred import blas, tuning

STORED = Path(__file__).with_name("stored")


def stored(name):
    return json.loads((STORED / name).read_bytes())


HASHES = stored("hashes.json")


@pytest.mark.parametrize("name", HASHES)
def test_results_keep_their_bits(device, name):
    assert workloads.digest(workloads.WORKLOADS[name](device)) == HASHES[name]


def test_the_default_solve_keeps_its_fingerprint(device):
    assert workloads.fingerprint("--device", device) == stored("fingerprints.json")["default"]


def test_the_sample_solve_keeps_its_fingerprint(device, gauge_data):
    found = workloads.fingerprint(gauge_data / "weak_field.lime", "--device", device)
    assert found == stored("fingerprints.json")["weak_field.lime"]


def test_every_released_call_is_still_taken():
    now = workloads.signatures()
    for name, released in stored("signatures.json").items():
        assert [parameter for parameter in now[name] if parameter in released] == released, name
        positional = [parameter for parameter in released if parameter[1] != "KEYWORD_ONLY"]
        assert now[name][: len(positional)] == positional, name
        added = [parameter for parameter in now[name] if parameter not in released]
        assert all(default is not None for _, _, default in added), name


def test_pickles_load_whole():
    loaded = pickle.loads((STORED / "objects.pickle").read_bytes())
    made = workloads.stored_objects()
    assert list(map(type, loaded.values())) == list(map(type, made.values()))
    for name, thing in made.items():
        if isinstance(thing, latred.Field):
            assert repr(loaded[name]) == repr(thing)
            assert workloads.digest(loaded[name]) == workloads.digest(thing)
            assert blas.norm2(loaded[name] - thing) == 0
    for name in ("lattice", "policies", "tune key", "header", "profile", "operation"):
        assert loaded[name] == made[name]
    assert loaded["segments"].reduce(np.arange(5.0)).tolist() == [7, 0]
    assert (loaded["result"].converged, loaded["result"].x.tolist()) == (True, [1, 0.5])
    loaded["site kernel"](loaded["double"])
    assert not loaded["double"].data.any()


def test_the_tune_cache_opens_whole_and_still_serves(tmp_path, monkeypatch):
    content = stored("tune-v1.json")
    for entry in content["entries"]:
        entry["key"]["device"] = latred.backends.backend("cpu").processor
    (tmp_path / "tune-v1.json").write_text(json.dumps(content))
    monkeypatch.setenv("LATRED_CACHE_DIR", str(tmp_path))

    def entries():
        return [{"key": asdict(k), "policy": asdict(p)} for k, p in tuning.entries().items()]

    assert entries() == content["entries"]
    run("import workloads; workloads.tuned_calls()", LATRED_TUNE=1)
    assert entries() == content["entries"]  # none had to be tuned again
