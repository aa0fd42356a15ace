import json

import numpy as np
import pytest
from children import finish, run, start
from common import bits, host
from families import outcome
from numpy.testing import assert_array_equal

import latred
from latred import CpuPolicy, Policy, TuneKey, blas, tuning
from latred.backends.cpu.backend import CpuBackend
from latred.tuning import cache

pytestmark = pytest.mark.slow

SPREADS = {"block_threads": (32, 96, 256, 736, 1024), "items_per_thread": (1, 3, 8, 14, 32)}
GPU_POLICIES = [
    Policy(**{"items_per_thread": 16, knob: value})
    for knob, values in (Policy.VALUES | SPREADS).items()
    for value in values
] + [Policy(t, 4, 2, algorithm) for t in (32, 96, 1024) for algorithm in tuning.BlockAlgorithm]
CPU_POLICIES = [CpuPolicy(**{k: v}) for k, values in CpuPolicy.VALUES.items() for v in values]


@pytest.fixture
def tune_file(tmp_path, monkeypatch):
    """An empty tune cache, beside the usual kernels. Few candidates are tried, as each compiles."""
    knobs = CpuBackend.policy_knobs
    monkeypatch.setattr(CpuBackend, "policy_knobs", lambda *a: [(k, v[-1:]) for k, v in knobs(*a)])
    monkeypatch.setattr(cache, "_path", lambda: tmp_path / "tune-v1.json")
    monkeypatch.delenv("LATRED_TUNE", raising=False)
    return tmp_path / "tune-v1.json"


def wide_ranging(xp, dtype):
    rng, found = np.random.default_rng(1), []
    for size in (1, 1031, 300_007):
        x, y = xp.asarray(
            (rng.normal(size=size) * 10 ** rng.uniform(-9, 9, (2, size))).astype(dtype)
        )
        found += [bits(blas.axpy_norm(0.3, x.copy(), y := y.copy())), bits(y)]
    return found


@pytest.mark.parametrize("policy", CPU_POLICIES, ids=str)
def test_every_cpu_policy_gives_the_same_bits(policy):
    expected = wide_ranging(np, float)
    with tuning.force(policy):
        assert wide_ranging(np, float) == expected


@pytest.mark.parametrize("policy", GPU_POLICIES, ids=lambda p: "-".join(map(str, vars(p).values())))
def test_every_gpu_policy_gives_the_cpu_bits(cupy, policy):
    with tuning.force(policy):
        for dtype in (np.float32, np.float64):
            assert wide_ranging(cupy, dtype) == wide_ranging(np, dtype)


@pytest.mark.parametrize("family", ["blas", "timeslice", "reducer", "segments"])
@pytest.mark.parametrize(
    "policy",
    [
        Policy(32, 1, 1, "RAKING", "LDG"),
        Policy(96, 3, 2, "RAKING_COMMUTATIVE_ONLY", "VOLATILE"),
        Policy(1024, 8, 4, "WARP_REDUCTIONS", "CS"),
    ],
    ids=lambda policy: policy.block_threads,
)
def test_unusual_gpu_policies_serve_every_family(cupy, policy, family):
    options = {"precision": "half" if family == "blas" else "double"}
    with tuning.force(policy):
        assert outcome(cupy, family, **options) == outcome(np, family, **options)


def test_bad_policies_are_refused():
    for knobs in ({"block_threads": 33}, {"items_per_thread": 0}, {"load_modifier": "fast"}):
        with pytest.raises(ValueError, match=f"Policy: {next(iter(knobs))} is"):
            Policy(**knobs)
    with pytest.raises(TypeError, match="Pass a Policy"):
        tuning.force(256)


@pytest.mark.parametrize("aliased", [False, True])
def test_tuning_changes_no_field(xp, tune_file, aliased):
    x = xp.ones(1024)
    y = x if aliased else xp.ones(1024)
    with tuning.enabled():
        assert blas.axpy_norm(2, x, y) == 9216
    assert_array_equal(host(y), 3)
    ((key, policy),) = tuning.entries().items()
    assert (key.name, key.size_class, key.bytes) == ("axpy_norm", 10, 8192 * (3 - aliased))
    assert isinstance(policy, CpuPolicy if xp is np else Policy)


def test_tuning_changes_no_scale_and_no_coefficient(xp, tune_file):
    expected = outcome(xp, "blas", precision="half")
    with tuning.enabled():
        assert outcome(xp, "blas", precision="half") == expected
    assert tuning.entries()


def test_only_what_is_missing_is_tuned_and_only_on_request(tune_file, monkeypatch):
    x, y = np.ones((2, 5000))
    blas.axpy_norm(1, x, y)
    assert not tune_file.exists()
    monkeypatch.setenv("LATRED_TUNE", "1")
    blas.axpy_norm(1, x[:3000], y[:3000])
    first = tune_file.stat().st_ino, tune_file.read_bytes()
    blas.axpy_norm(1, x[:4096], y[:4096])
    monkeypatch.delenv("LATRED_TUNE")
    blas.axpy_norm(1, x[:100], y[:100])
    assert (tune_file.stat().st_ino, tune_file.read_bytes()) == first


@pytest.mark.parametrize("damage", [lambda t: t[: len(t) // 2], lambda t: "[]", lambda t: "\0é"])
def test_a_damaged_cache_gives_right_answers_and_is_mended(tune_file, damage):
    cache.save(TuneKey("other", "", "", 1, 2, 3), CpuPolicy())
    tune_file.write_text(damage(tune_file.read_text()), encoding="utf-8")
    assert tuning.entries() == {}
    with tuning.enabled():
        assert blas.axpy_norm(2, np.ones(1024), np.ones(1024)) == 9216
    assert [key.name for key in tuning.entries()] == ["axpy_norm"]


def test_a_bad_entry_costs_no_other(tune_file):
    keys = [TuneKey(name, "", "", 1, 2, 3) for name in ("bad", "gööd")]
    for key in keys:
        cache.save(key, Policy(96, 3, 1, "raking", "cs"))
    content = json.loads(tune_file.read_text())
    content["entries"][0]["policy"]["load_modifier"] = "CS>; int"
    tune_file.write_text(json.dumps(content))
    assert tuning.entries() == {keys[1]: Policy(96, 3, 1, "RAKING", "CS")}
    tune_file.write_text(json.dumps(content | {"version": 0}))
    assert tuning.entries() == {}


def test_a_cache_that_cannot_be_written_only_warns(tune_file):
    tune_file.mkdir()
    with tuning.enabled(), pytest.warns(UserWarning, match="could not save its tuning"):
        assert blas.axpy_norm(2, np.ones(1024), np.ones(1024)) == 9216


def test_processes_that_save_at_once_or_die_keep_all_entries(tmp_path, monkeypatch):
    saving = """
        import sys
        from latred.tuning import CpuPolicy, TuneKey, cache
        for k in range(30):
            cache.save(TuneKey(sys.argv[1], "", "", k, 0, 0), CpuPolicy())
    """
    dying = """
        import os
        from latred.tuning import CpuPolicy, TuneKey, cache
        os.fsync = lambda _: os._exit(0)  # with the lock held and the file unfinished
        cache.save(TuneKey("lost", "", "", 0, 0, 0), CpuPolicy())
    """
    monkeypatch.setenv("LATRED_CACHE_DIR", str(tmp_path))
    for child in [start(saving, "a"), start(dying), start(saving, "b")]:
        finish(child)
    run(dying)
    saved = {(key.name, key.size_class) for key in latred.tuning.entries()}
    assert saved == {(name, k) for name in "ab" for k in range(30)}


def test_each_pass_is_tuned_on_copies(xp, tune_file):
    @latred.fused
    def body(x, y):
        t = x / blas.norm2(x) + y
        y[...] = t / blas.norm2(t)

    x, y = xp.ones(4096), xp.full(4096, 1 - 1 / 4096)
    with tuning.enabled():
        body(x, y)
    assert_array_equal(host(y), 1 / 4096)
    assert len(tuning.entries()) == body.passes(x, y) == 3
