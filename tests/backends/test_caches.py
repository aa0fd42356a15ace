"""The cache of compiled kernels, and the choice of a compiler."""

import errno
import importlib.util
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from children import finish, run, start

from latred import blas
from latred.backends import binaries
from latred.backends.cpu import cxx

SOURCE = 'extern "C" int answer() { return 42; }'
SCRIPT = """
    import numpy as np, latred
    x, y = np.random.default_rng(0).normal(size=(2, 1031))
    print(latred.blas.axpy_norm(0.3, x, y).hex())
"""


def expected():
    return [blas.axpy_norm(0.3, *np.random.default_rng(0).normal(size=(2, 1031))).hex()]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty cache's folder of kernels."""
    monkeypatch.setenv("LATRED_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "kernels"


def load(content):
    """What the cache gives for one key, when a new build would give `content`."""
    return binaries.load("key", lambda: content, lambda path: path.read_bytes()[: len(content)])


def test_a_binary_is_built_once_in_a_private_folder(folder):
    assert [load(b"first"), load(b"again")] == [b"first", b"first"]
    assert not folder.stat().st_mode & 0o077


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b"F" + b[1:]])
def test_a_damaged_binary_is_rebuilt(folder, damage):
    load(b"first")
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [load(b"again"), load(b"third")] == [b"again", b"again"]


@pytest.mark.slow
def test_many_processes_may_compile_at_once_even_over_a_cut_off_binary(folder):
    answers = [finish(child)[0].split() for child in [start(SCRIPT) for _ in range(3)]]
    (path,) = folder.iterdir()
    os.truncate(path, path.stat().st_size // 2)
    assert [*answers, run(SCRIPT)] == [expected()] * 4


def test_callers_that_need_one_binary_build_it_once(folder):
    builds = []

    def build():
        builds.append(time.sleep(0.1))
        return b"once"

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: binaries.load("key", build, Path.read_bytes), range(4)))
    assert (len(builds), len(list(folder.iterdir()))) == (1, 1)


def test_a_builder_that_never_ends_holds_nobody_up(folder, monkeypatch):
    monkeypatch.setattr(binaries, "_PATIENCE_SECONDS", 0.05)
    assert binaries.load("key", lambda: load(b"inner"), Path.read_bytes).startswith(b"inner")


@pytest.mark.parametrize("has_links", [True, False])
def test_the_first_writer_wins_where_locks_do_not_hold(folder, monkeypatch, has_links):
    def no_links(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    def overtaken():
        files.append(binaries.load("key", lambda: b"first", os.stat).st_ino)
        return b"later"

    files = []
    monkeypatch.setattr(binaries, "_turn_to_build", nullcontext)
    monkeypatch.setattr(os, "link", os.link if has_links else no_links)
    assert binaries.load("key", overtaken, Path.read_bytes).startswith(b"first")
    assert [path.stat().st_ino for path in folder.iterdir()] == files


def test_a_folder_that_cannot_be_made_only_warns(folder):
    folder.parent.touch()  # unlike permissions, this stops root too
    with pytest.warns(UserWarning, match="cannot cache"):
        assert cxx.load(SOURCE).answer() == 42


def test_a_full_folder_only_warns_and_is_left_clean(folder, monkeypatch):
    def full_here(handle, mode):
        if folder.exists() and any(folder.iterdir()):
            os.close(handle)
            raise OSError(errno.ENOSPC, "No space left on device")
        return open(handle, mode)

    monkeypatch.setattr(binaries, "open", full_here, raising=False)
    with pytest.warns(UserWarning, match="No space left"):
        assert cxx.load(SOURCE).answer() == 42
    assert not any(folder.iterdir())


@pytest.mark.parametrize(("up", "mode"), [(0, 0o777), (0, 0o1777), (0, 0o770), (1, 0o777)])
def test_nothing_is_loaded_from_a_folder_that_others_can_write_to(folder, up, mode):
    load(b"first")
    (folder, folder.parent)[up].chmod(mode)
    with pytest.warns(UserWarning, match="other users can write"):
        assert load(b"again") == b"again"


def test_nothing_is_loaded_from_another_users_folder(folder, monkeypatch):
    load(b"first")
    if os.geteuid() == 0:
        os.chown(folder, 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.warns(UserWarning, match="other users can write"):
        assert load(b"again") == b"again"


def test_a_binary_that_others_can_write_to_is_replaced(folder):
    load(b"first")
    next(folder.iterdir()).chmod(0o666)
    assert load(b"again") == b"again"


def test_each_processor_has_its_own_binaries(folder, monkeypatch):
    for traits in ("avx2", "avx512f", "avx2"):
        monkeypatch.setattr(cxx, "processor", lambda traits=traits: ("one name", traits))
        assert cxx.load(SOURCE).answer() == 42
    assert len(list(folder.iterdir())) == 2


def test_without_a_compiler_the_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    for chosen, problem in (("", "found none"), ("no-such-c++", "CXX is 'no-such-c")):
        monkeypatch.setenv("CXX", chosen)
        with pytest.raises(RuntimeError, match=rf"{problem}.*latred\[cc\]"):
            cxx.load(SOURCE)


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("ziglang"), reason="needs the cc extra")
def test_the_cc_extra_gives_the_same_bits(tmp_path):
    script = """
        import hashlib, numpy as np, latred, families
        for family in ("blas", "block", "reducer"):
            print(hashlib.sha256(b"".join(families.outcome(np, family))).hexdigest())
        print(latred.reduce(np.random.default_rng(0).normal(size=10**6)).hex())
    """
    assert run(script, PATH=tmp_path, CXX=None, LATRED_THREADS=2) == run(script)


@pytest.mark.skipif(not importlib.util.find_spec("ziglang"), reason="needs the cc extra")
def test_stencils_take_the_cc_extra_unless_cxx_is_set(monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    assert "ziglang" in cxx.command(prefer_extra=True)
    monkeypatch.setenv("CXX", "sh")
    assert cxx.command(prefer_extra=True) == [shutil.which("sh")]
