"""What mypy makes of a user's program."""

import re
from pathlib import Path

import pytest

PROGRAM = """
from typing import Any, assert_type
import numpy as np
from numpy.typing import NDArray
import latred
from latred import blas

lattice = latred.Lattice((2, 2, 2, 2))
x = latred.SpinorField.zeros(lattice, precision="half")

@latred.fused
def step(a: latred.Real, p: latred.Array, r: latred.Array) -> float:
    r -= a * p
    return blas.norm2(r)

assert_type(blas.norm2(x), float)
assert_type(blas.norm2(np.ones(3)), float)
assert_type(blas.c_dot_product(x=x, y=x), complex)
assert_type(blas.axpy_cg_norm(1.0, x, x), tuple[float, float])
assert_type(step(1.0, x, x), float)
assert_type(blas.norm2([x, x]), NDArray[Any])
assert_type(step(1.0, x, [x]), NDArray[Any])
assert_type(blas.axpy_cg_norm([1.0], [x], [x]), tuple[NDArray[Any], ...])
blas.norm2(x, out=np.zeros(1))
fusion: latred.Fusion[[Any], float] = blas.norm2

latred.SpinorField.zeros(lattice, precision="dubble")  # refused
x.to("dubble")  # refused
x.zeros_like(subset="red")  # refused
latred.solvers.mixed_cg(None, x, precision="halve")  # refused
blas.axpy(1.0, x)  # refused
blas.axpy_norm(1.0, x=x)  # refused
step(1.0, x, x, x)  # refused
"""


@pytest.mark.slow
def test_mypy_refuses_slips_and_knows_results(tmp_path, monkeypatch):
    api = pytest.importorskip("mypy.api")
    (tmp_path / "program.py").write_text(PROGRAM, "utf-8")
    monkeypatch.chdir(Path(__file__).parent.parent)
    report = api.run(["--strict", "--follow-imports=silent", str(tmp_path / "program.py")])[0]
    refused = {k for k, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# refused")}
    assert set(map(int, re.findall(r"program\.py:(\d+): error", report))) == refused, report
