"""The asv suite runs, and its results become the right tables."""

import importlib
import json
import math
import os
import pkgutil

import pytest

import benchmarks
from benchmarks import harness, stencils, tables

FAMILIES = {
    f"{module.name}.{name}": family
    for module in pkgutil.iter_modules(benchmarks.__path__)
    for name, family in vars(importlib.import_module(f"benchmarks.{module.name}")).items()
    if name.startswith("track_")
}


def test_the_manual_asks_only_for_families_that_exist():
    texts = ((tables.ROOT / page).read_text("utf-8") for page in tables.PAGES)
    asked = {words.split()[0] for text in texts for _, _, words, _ in tables.MARKED.findall(text)}
    assert len(asked) > 20
    assert asked - {"commit"} <= FAMILIES.keys()


def test_a_label_gives_its_lattice():
    assert harness.dims_of("32³×64 double") == (32, 32, 32, 64)
    assert harness.dims_of("4096²") == (4096, 4096)


@pytest.mark.slow
@pytest.mark.skipif(harness.ON_GPU, reason="the GPU's cases need its whole memory")
@pytest.mark.parametrize("name", [name for name, family in FAMILIES.items() if family])
def test_a_familys_first_case_gives_a_figure(name, monkeypatch):
    monkeypatch.setattr(harness, "_SECONDS", 0)
    monkeypatch.setattr(harness, "_MAX_EXTENT", 4)
    for variable in "LATRED_CACHE_DIR", "CUDA_CACHE_DISABLE":  # to have them put back
        monkeypatch.setenv(variable, os.environ.get(variable, ""))
    _, cases, settings, runners = FAMILIES[name].params
    figures = FAMILIES[name].__wrapped__(cases[0], settings[0])
    assert "latred" in figures
    assert figures.keys() <= set(runners)
    assert all(math.isfinite(x) for x in figures.values())


@pytest.mark.slow
@pytest.mark.skipif(harness.ON_GPU, reason="the GPU's cases need its whole memory")
@pytest.mark.parametrize("case", stencils.CASES)
def test_the_peers_stencils_agree_with_ours(case, monkeypatch):
    monkeypatch.setattr(harness, "_MAX_EXTENT", 4)
    monkeypatch.setattr(stencils, "timed", lambda forms: forms)
    assert "NumPy" in stencils.track_stencils.__wrapped__(case, "16⁴ double")  # which checks them


def test_a_failed_case_fails_alone():
    @harness.family(["good", "bad"], runners=["peer"], on_one_core=False)
    def track(case, _):
        return {"latred": 1 / (case == "good")}

    figures = track.setup_cache()
    assert track(figures, "CPU", "good", "", "latred") == 1
    assert math.isnan(track(figures, "CPU", "good", "", "peer"))
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        track(figures, "CPU", "bad", "", "latred")


@pytest.fixture
def run(tmp_path):
    """As asv stores it, after an older run. The second family has a case that failed."""
    params = [["'GPU'"], ["'a'", "'b'"], ["'8⁴'"], ["'latred'", "'slow'", "'fast'", "'copy'"]]
    times = [2e-6, 8e-6, 3e-6, 1e-6, 150e-6, 75e-6, math.nan, 30e-6]
    for date, results in enumerate([{}, {"f": [times, params], "g": [[None, *times[1:]], params]}]):
        stored = {"commit_hash": f"{date}234567890", "date": date, "results": results}
        stored["result_columns"] = ["result", "params", "version"]
        (tmp_path / f"{2 - date}-env.json").write_text(json.dumps(stored))
    return tables.Run(tmp_path)


@pytest.mark.parametrize(
    ("words", "header", "rows"),
    [
        ("f", "µs | 8⁴", ["a | 2.00", "b | 150"]),
        (
            "f --against fast copy",
            "µs (speed against fast, share of a copy) | 8⁴",
            ["a | 2.00 (1.50, 0.50)", "b | 150 (–, 0.20)"],
        ),
        (
            "f --list --against peers --only a",
            "µs (speed against the fastest peer) | latred | slow | fast",
            ["a, 8⁴ | 2.00 (1.50) | 8.00 | 3.00"],
        ),
        (
            "f --range --against copy",
            "Share of a copy | Cases | Worst | Median | Best | The worst case",
            ["8⁴ | 2 | 0.20 | 0.35 | 0.50 | b"],
        ),
    ],
)
def test_results_become_a_table(run, words, header, rows):
    found, _, *body = tables.table(run, words).splitlines()
    assert [found, *body] == [f"| {row} |" for row in (header, *rows)]


def test_only_a_measured_machines_tables_are_rewritten(run):
    page = "<!-- table {} commit -->\n{}<!-- end -->\n".format
    found = tables.filled(page("A", "old\n") + "text\n" + page("B", "kept\n"), {"A": run})
    assert "old" not in found
    assert "commit 1234567." in found
    assert found.endswith("text\n" + page("B", "kept\n"))


@pytest.mark.parametrize("family", ["g", "missing"])
def test_a_family_that_failed_or_did_not_run_gives_no_table(run, family):
    with pytest.raises(LookupError, match=f"{family} failed or did not run"):
        tables.table(run, family)
