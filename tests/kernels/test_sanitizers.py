"""Kernels under the sanitizers, under long use, and when the GPU fails."""

import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from children import finish, run, start
from families import FAMILIES

import latred
from latred import blas


@pytest.mark.slow
def test_cpu_kernels_are_clean_under_the_sanitizers():
    query = ["g++", "-print-file-name=libasan.so"]
    runtime = shutil.which("g++") and subprocess.check_output(query, text=True).strip()
    if not (runtime and Path(runtime).is_file()):
        pytest.skip("needs g++ with its sanitizer runtime")
    script = """
        import numpy as np, latred, families
        for family in families.FAMILIES:
            families.outcome(np, family)
            print(family)
        families.outcome(np, "blas", precision="half")
        for terms in ([], [np.nan, np.inf], [1.7e308, -5e-324] * 33, np.ones(300_007)):
            latred.reduce(np.array(terms, float))
        latred.reduce(np.full(5, 2**63 - 1))
        x = latred.SpinorField.random(latred.Lattice((3, 7)), 1)
        latred.fused(lambda x: (latred.sum(x @ x.T), latred.blas.axpy_norm(1.0, x[0], x[2])))(x)
    """
    child = start(
        script,
        CXX="g++ -fsanitize=address,undefined -fno-sanitize-recover=all -O0",
        LD_PRELOAD=runtime,
        ASAN_OPTIONS="detect_leaks=0",  # Python does not free everything at exit
        LATRED_THREADS=2,
        LATRED_DEVICE="cpu",
    )
    output, errors = finish(child)
    assert output.split() == FAMILIES
    assert "runtime error" not in errors


ON_THE_GPU = """
import cupy, families, latred
from benchmarks.bodies import stencils
from latred import blas, block, qcd

cupy.cuda.set_allocator(None)  # so that each array has bounds of its own
for family in families.FAMILIES:
    families.outcome(cupy, family)
lattice = latred.Lattice((6, 5, 3, 7))
gauge = qcd.weak_field(lattice, 1, "cuda")
wilson, links = qcd.Wilson(gauge, 0.1), gauge.to("single")
stencils.flow_stage(links.zeros_like(), links.zeros_like(), links, 0.1, 0, 1)
qcd.plaquette(links), qcd.plaquette(gauge.to("half"))
for precision in ("double", "half"):
    fields = [latred.SpinorField.random(lattice, seed, precision, "cuda") for seed in range(19)]
    wilson(*fields[:2])
    blas.heavy_quark_residual_norm(*fields[:2])
    block.c_dot_product(fields[:17], fields[10:])
    block.c_dot_product(fields[:5], fields[5:6])
    block.rotate(fields[:3], cupy.eye(3))
for dtype in (cupy.complex128, cupy.complex64):
    rows = [cupy.ones(333, dtype) for _ in range(200)]
    block.caxpy(cupy.eye(130, 70) * 1j, rows[:130], rows[130:])
    blas.axpy_norm(1.0, rows[0][::3], rows[1][::-3])
pairs = latred.fused(lambda x, y: (blas.axpy_norm(1.0, x[0], y[2]), latred.sum(x @ y.T))[::-1])
pairs(fields[0].to("single"), latred.SpinorField.random(lattice, 1, device="cuda", ls=2))
for algorithm in latred.tuning.BlockAlgorithm:
    with latred.tuning.force(latred.Policy(96, block_algorithm=algorithm)):
        blas.axpy_cg_norm(0.5, *fields[:2])
latred.backends.cuda.site_schedule._DRIFTING_SITES = 0
latred.backends.backend("cuda:0").resident_blocks = lambda *_: 2
stencils.plaquette(links)
print("finished")
"""


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_gpu_kernels_are_clean_under_compute_sanitizer(cupy, tool):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    command = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1"]
    command += ["--kernel-name=kns=latred_kernel", "--report-api-errors=no"]
    output, _ = finish(start(ON_THE_GPU, under=command))
    assert "finished" in output
    assert re.search(r"SUMMARY: 0 (errors|hazards)", output), output


@pytest.mark.slow
def test_a_million_reductions_are_right_and_take_no_more_memory(cupy):
    def task(k):
        pool, used = cupy.cuda.MemoryPool(), set()
        streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
        with cupy.cuda.using_allocator(pool.malloc):
            x, outs = cupy.full(20_000, float(k)), [cupy.zeros(1) for _ in streams]
            cupy.cuda.Device().synchronize()
            for _ in range(125):
                for stream, out in zip(streams, outs, strict=True):
                    with stream:
                        for _ in range(999):
                            blas.norm2(x, out=out)
                        assert blas.norm2(x) == out.item() == 20_000 * k**2
                        out.fill(0)
                used.add(pool.used_bytes())
        return len(used)

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(task, range(1, 5))) == [1] * 4


def test_running_out_of_memory_raises(cupy):
    with pytest.raises(MemoryError):
        latred.SpinorField.zeros(latred.Lattice((256, 256, 256, 64)), device="cuda")
    assert blas.norm2(cupy.ones(7)) == 7


def test_a_failed_kernel_raises_instead_of_spinning(cupy):
    script = """
        import cupy, latred, os
        from reducers import Fragments
        trap = Fragments(float, "*{dst} = 0;", "*{dst} = 1; if (*{src}) __trap();", "*{a} += *{v};")
        print(latred.reduce(cupy.zeros(99), trap), flush=True)
        try:
            latred.reduce(cupy.ones(99), trap)
        except RuntimeError:
            print("raised", flush=True)
        os._exit(0)  # the context is lost, so nothing can be freed
    """
    assert run(script) == ["99.0", "raised"]


def test_a_wait_ends_with_the_streams_error(monkeypatch):
    launcher = pytest.importorskip("latred.backends.cuda.launcher")
    not_ready, launch_failure = 600, 719
    statuses = iter([not_ready, not_ready, launch_failure])
    monkeypatch.setattr(launcher.runtime, "streamQuery", lambda _: next(statuses))
    with pytest.raises(RuntimeError, match="cudaErrorLaunchFailure"):
        launcher._wait_long(lambda: launcher._UNWRITTEN, SimpleNamespace(ptr=0))
