"""Every family of GPU kernel compiles with NVRTC, which needs no GPU."""

import re

import numpy as np
import pytest
from reducers import Fragments

import latred
from latred import blas, block, qcd, timeslice
from latred.backends.cpu import launcher
from latred.backends.sources import translation_unit

pytest.importorskip("cupy")
from latred.backends.cuda import compiler

LATTICE = latred.Lattice((2, 2, 2, 2))
SYSTEMS = latred.Segments([0], [4])


def field(precision="double", **shape):
    return latred.SpinorField.zeros(LATTICE, precision, "cpu", **shape)


CALLS = {
    "update": lambda: blas.caxpy(1j, field("single"), field()),
    "reduction": lambda: blas.axpy_norm(1, field(), field()),
    "fixed point": lambda: blas.axpy_cg_norm(1, field("quarter"), field("half")),
    "per site": lambda: blas.heavy_quark_residual_norm(field(), field()),
    "extremes": lambda: blas.max_deviation(field("single"), field("single")),
    "batch": lambda: blas.norm2([field()]),
    "time slices": lambda: timeslice.norm2(field()),
    "x slices": lambda: timeslice.norm2(field("half", spin=1), "x"),
    "columns": lambda: latred.reduce(np.zeros((4, 2), "i2"), "argmin", axis=0),
    "reducer": lambda: latred.reduce(
        np.zeros(4), Fragments("f8", "", "*dst = fabs(*src);", "*accumulated += *value;")
    ),
    "stages": lambda: SYSTEMS.center(np.zeros((4, 3))),
    "block product": lambda: block.c_dot_product([field("single")], [field()]),
    "block update": lambda: block.caxpy([[1j]], [field("half")], [field("single")]),
    "rotation": lambda: block.rotate([field("half")], [[1j]]),
    "wilson": lambda: qcd.Wilson(qcd.weak_field(LATTICE, 1, device="cpu"), 0.1)(field(), field()),
}


def kernels_of(call, monkeypatch):
    """The generated text of the kernels that a call runs on the CPU."""
    found = {}

    def record(family, definitions):
        found[definitions] = family
        return lambda job: None

    monkeypatch.setattr(launcher, "_kernel", record)
    with latred.profile():  # keeps these calls, which do nothing, from being remembered
        call()
    assert found
    return found


def build(family, definitions, architecture, algorithm="WARP_REDUCTIONS", modifier="DEFAULT"):
    policy = f"Policy<256, 4, 2, BlockAlgorithm::{algorithm}, LoadModifier::{modifier}>"
    text = re.sub(r"Policy<[^>]*>, (\w+), (\d), 0", rf"{policy}, \1, \2, \2", definitions)
    return compiler.build(translation_unit("cuda", family, text), architecture)


@pytest.mark.parametrize("name", CALLS)
def test_kernels_compile_for_hopper(name, monkeypatch):
    for definitions, family in kernels_of(CALLS[name], monkeypatch).items():
        assert b"latred_kernel" in build(family, definitions, "90")


@pytest.mark.parametrize("name", ["reduction", "stages", "block product"])
def test_kernels_compile_for_turing(name, monkeypatch):
    for definitions, family in kernels_of(CALLS[name], monkeypatch).items():
        assert b"latred_kernel" in build(family, definitions, "75")


def test_matrix_unit_products_compile(monkeypatch):
    (definitions,) = kernels_of(CALLS["block product"], monkeypatch)
    assert b"latred_kernel" in build("block_dot", definitions.replace("Staged", "MatrixUnit"), "90")


def test_each_algorithm_and_modifier_gives_code_of_its_own(monkeypatch):
    (definitions,) = kernels_of(CALLS["reduction"], monkeypatch)
    knobs = [{"algorithm": algorithm} for algorithm in latred.tuning.BlockAlgorithm]
    knobs += [{"modifier": m} for m in latred.tuning.LoadModifier if m != "DEFAULT"]
    assert len({build("fused", definitions, "90", **knob) for knob in knobs}) == len(knobs)


def test_a_compile_error_carries_the_log():
    with pytest.raises(latred.CompileError, match="no_such_name"):
        compiler.build("__global__ void f() { no_such_name; }", "90")
