"""`latred bench`, `latred tune`, and the cases behind them. No time is asserted."""

import json

import numpy as np
import pytest
from common import status_of
from numpy.testing import assert_allclose

from latred import Field, tuning
from latred.bench.cases import CASES, Setting
from latred.cli import main

pytestmark = pytest.mark.slow

WITH_PEERS = ["norm2", "c_dot_product", "axpy", "axpy_norm", "batch", "timeslice.norm2"]
WITH_PEERS += ["block.c_dot_product", "block.caxpy", "reduce.sum", "reduce.argmax", "cg"]
WITH_PEERS += ["segments", "segments.skewed"]
TINY = ["--lattice", "2", "2", "2", "2"]


def values(result):
    """Flat, with a complex array as its real numbers."""
    result = result.cpu().numpy() if hasattr(result, "cpu") else result
    array = np.asarray(result.get() if hasattr(result, "get") else result)
    return array.ravel().view(array.real.dtype) if array.size > 1 else array.ravel()


@pytest.mark.parametrize("precision", ["double", "single"])
@pytest.mark.parametrize("name", WITH_PEERS)
def test_every_form_of_every_peer_does_what_latred_does(name, precision, device):
    setting = Setting((4, 2, 2, 6), precision, device)
    ours = CASES[name](setting)
    expected = ours.run()
    expected = [np.asarray(field) for field in ours.updated] if expected is None else expected
    expected = values(np.asarray(expected) if isinstance(expected, Field) else expected)
    rivals = {peer: len(forms) for peer, forms in ours.forms().items() if peer != "latred"}

    assert rivals
    for peer, count in rivals.items():
        for number in range(count):
            found = values(CASES[name](setting).forms(peer)[peer][number]())
            assert_allclose(found, expected, atol=2e-5 * abs(expected).max(), err_msg=peer)


def test_bench_prints_a_table_json_and_a_plot(device, capsys, tmp_path):
    pytest.importorskip("matplotlib")
    command = ["bench", "axpy_norm", "--device", device, "--seconds", "0", *TINY]
    command += ["--precision", "double", "--precision", "half"]

    assert main([*command, "--json", "--plot", str(tmp_path / "plot.png")]) == 0
    double, half = json.loads(capsys.readouterr().out)["rows"]
    assert (double["bytes"], half["bytes"]) == (3 * 16 * 192, 3 * 16 * 52)
    assert {"latred", "NumPy" if device == "cpu" else "CuPy"} <= set(double["seconds"])
    assert list(half["seconds"]) == ["latred"]
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")

    assert main(command) == 0
    rows = [line.split()[:3] for line in capsys.readouterr().out.splitlines()[-2:]]
    assert rows == [["axpy_norm", precision, "2×2×2×2"] for precision in ("double", "half")]


def test_tune_fills_the_cache_once(device, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("LATRED_CACHE_DIR", str(tmp_path))
    for new in (1, 0):
        assert main(["tune", "xpy", "--device", device, "--precision", "double", *TINY]) == 0
        assert capsys.readouterr().out.endswith(f": {new}\n")
        assert [key.name for key in tuning.entries()] == ["xpy"]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["bench", "axpynorm"], "Is it axpy_norm?"),
        (["tune", "segments", "--precision", "half"], "plain arrays"),
        (["bench", "--lattice", "0", "4", "4", "4"], "less than 1"),
        (["bench", "--seconds", "nan"], "--seconds"),
        (["bench", "--plot", "plot.txt"], "plot"),
        (["bench", "--plot", "no/such/folder/plot.png"], "plot"),
    ],
)
def test_a_bad_option_is_one_line(args, cause, capsys):
    assert status_of(args) in (1, 2)
    output, errors = capsys.readouterr()
    assert (output, errors.count("\n")) == ("", 1)
    assert cause in errors
