"""What differs on macOS, as far as it can be played on Linux, and messages that name a cause."""

import os
import subprocess
import sys

import pytest

import latred
from latred import settings
from latred.backends.cpu import cxx


def test_without_xcodes_tools_the_cc_extra_is_the_compiler(monkeypatch):
    pytest.importorskip("ziglang")
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(cxx.shutil, "which", lambda name: f"/usr/bin/{name}")
    for status, expected in ((2, "ziglang"), (0, "/usr/bin/c++")):
        done = subprocess.CompletedProcess([], status)
        monkeypatch.setattr(subprocess, "run", lambda *_, done=done, **__: done)
        assert expected in cxx.command()


def test_ranks_share_the_cores_where_there_is_no_affinity(monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity")
    monkeypatch.delenv("LATRED_THREADS", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 12)
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_SIZE", "4")
    assert settings.threads() == 3


def test_a_compile_error_names_the_compiler():
    x = latred.LatticeField.zeros(latred.Lattice((2,)), device="cpu")
    with pytest.raises(latred.CompileError) as caught:
        latred.SiteKernel("nonsense", "f", x="write")(x)
    assert "python" not in str(caught.value).partition("could not")[0]


def test_slips_in_making_a_field_name_their_cause():
    lattice = latred.Lattice((2, 2))
    with pytest.raises(TypeError, match=r"point_source: site is \(None, 0\)"):
        latred.LatticeField.point_source(lattice, (None, 0))
    with pytest.raises(ValueError, match=r"^random: a site has 400000 real numbers") as caught:
        latred.LatticeField.random(lattice, 1, 200_000)
    assert "half" not in str(caught.value)
