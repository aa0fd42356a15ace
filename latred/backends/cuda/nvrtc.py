"""Building cubins with NVRTC. This needs no GPU.

CuPy's own compile step is bypassed because it adds -ftz=true, which flushes float32 subnormals.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from cupy.cuda import function, nvrtc

from latred.backends import binaries
from latred.backends.protocol import CompileError
from latred.backends.sources import KERNELS

_OPTIONS = (
    *("--std=c++17", "--device-int128", "--device-as-default-execution-space", "-w"),
    *("--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true"),
)
_LONG_SOURCE = 10_000  # lines, past which the full assembler's time grows with their square


def build(source: str, architecture: str) -> bytes:
    """Compile for an architecture such as "90"."""
    if int(architecture) < (oldest := min(nvrtc.getSupportedArchs())):
        raise RuntimeError(
            f"this GPU has compute capability {int(architecture) / 10}, and NVRTC "
            f"{nvrtc.getVersion()[0]} needs {oldest / 10} or later. For 7.0, install latred's "
            "cuda12 extra in place of cuda13."
        )
    if int(architecture) not in nvrtc.getSupportedArchs():
        raise RuntimeError(
            f"this GPU has compute capability {int(architecture) / 10}, which NVRTC "
            f"{'.'.join(map(str, nvrtc.getVersion()))} does not know. Upgrade NVRTC, as with "
            "pip install --upgrade nvidia-cuda-nvrtc, or install latred's newest cuda extra."
        )
    options = [*_OPTIONS, f"-arch=sm_{architecture}", f"-I{KERNELS}"]
    if source.count("\n") > _LONG_SOURCE and nvrtc.getVersion() >= (12, 9):
        options.append("--Ofast-compile=min")
    program = nvrtc.createProgram(source, "kernel.cu", [], [])
    try:
        nvrtc.compileProgram(program, options)
        return bytes(nvrtc.getCUBIN(program)) + b"\0"  # CuPy drops the last byte, as if of text
    except nvrtc.NVRTCError:
        raise CompileError.from_log("NVRTC", nvrtc.getProgramLog(program)) from None
    finally:
        nvrtc.destroyProgram(program)


def cached(source: str, architecture: str, open_file: Callable[[Path], Any]) -> Any:
    """Compile the source, or find it compiled in the cache, and open the file."""
    key = source, _OPTIONS, architecture, nvrtc.getVersion()
    return binaries.load(key, lambda: build(source, architecture), open_file)


def load(source: str, architecture: str) -> Any:
    """The kernel, loaded on the current GPU."""
    return cached(source, architecture, _open)


def _open(path: Path) -> Any:
    module = function.Module()
    module.load(path.read_bytes())
    return module.get_function("latred_kernel")
