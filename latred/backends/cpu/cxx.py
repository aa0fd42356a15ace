"""Building shared libraries for this machine's vector unit."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from latred.backends import binaries
from latred.backends.protocol import CompileError
from latred.backends.sources import KERNELS

_FLAGS = (
    *("-x", "c++", "-std=c++17", "-O3", "-shared", "-fPIC", "-w", "-g0"),
    *("-fno-exceptions", "-fno-rtti", "-fno-strict-aliasing"),
    # None of these lets the compiler change a result.
    *("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
    # These passes of GCC's slow the build, and speed no kernel up.
    *("--param=vect-epilogues-nomask=0", "-fno-gcse", "-fno-gcse-after-reload"),
)
_X86_FLAGS = ("-march=native", "-mprefer-vector-width=512")


def command(prefer_extra: bool = False) -> list[str]:
    """The compiler: CXX, or else one on the PATH, or else that of the cc extra."""
    has_extra = importlib.util.find_spec("ziglang") is not None
    on_path = next(filter(_is_compiler, map(shutil.which, ("c++", "g++", "clang++"))), None)
    if chosen := shlex.split(os.environ.get("CXX", "")):
        if path := shutil.which(chosen[0]):
            return [os.path.abspath(path), *chosen[1:]]
        problem = f"CXX is {chosen[0]!r}, which was not found. Correct or unset it"
    elif on_path and not (prefer_extra and has_extra):
        return [os.path.abspath(on_path)]
    elif has_extra:
        return [sys.executable, "-m", "ziglang", "cc"]
    else:
        problem = "latred needs a C++ compiler for the CPU, and found none. Install one"
    raise RuntimeError(f"{problem}; latred's cc extra, latred[cc], brings a compiler.")


def _is_compiler(path: str | None) -> bool:
    """Without Xcode's tools, those in macOS's /usr/bin only offer to install them."""
    if path and sys.platform == "darwin" and path.startswith("/usr/bin/"):
        return subprocess.run(["xcode-select", "--print-path"], capture_output=True).returncode == 0
    return bool(path)


@cache
def processor() -> tuple[str, str]:
    """The processor's name, and text that differs between any two that need different code."""
    cpuinfo = Path("/proc/cpuinfo")
    if not cpuinfo.exists():
        return platform.processor(), platform.node()
    with cpuinfo.open(encoding="utf-8") as file:
        first = file.read(8192).partition("\n\n")[0]
    facts = {k.strip(): v.strip() for k, _, v in (row.partition(":") for row in first.splitlines())}
    traits = ("vendor_id", "cpu family", "model", "flags", "CPU part", "Features", "cpu")
    name = facts.get("model name", platform.machine())
    if "cpu family" in facts:  # a virtual machine gives several generations one name
        name += f" (family {facts['cpu family']}, model {facts.get('model')})"
    return name, repr([facts.get(k) for k in traits])


def load(source: str, prefer_extra: bool = False, flags: tuple[str, ...] = ()) -> ctypes.CDLL:
    """Compile the source, or find it compiled in the cache, and load it."""
    compiler, *options = command(prefer_extra)
    native = _X86_FLAGS if platform.machine() in ("x86_64", "AMD64") else ("-mcpu=native",)
    # A wrapper's own arguments come first, and the user's options last, where they win.
    split = next((k for k, word in enumerate(options) if word[:1] == "-" and word != "-m"), None)
    words = options[:split]
    arguments = [compiler, *words, *_FLAGS, *flags, *native, *options[len(words) :]]
    status = os.stat(compiler)
    identity: object = compiler, status.st_size, status.st_mtime
    if "ziglang" in words:  # which is the same in any virtual environment
        from importlib.metadata import version  # slow to import

        identity = version("ziglang")
    key = source, arguments[1:], identity, processor()[1], platform.libc_ver()
    return binaries.load(key, lambda: _build(arguments, source), lambda p: ctypes.CDLL(str(p)))


def _build(arguments: list[str], source: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="latred-") as folder:
        Path(folder, "kernel.cpp").write_text(source, encoding="utf-8")
        line = [*arguments, f"-I{KERNELS}", "kernel.cpp", "-o", "kernel.so", "-lm", "-lpthread"]
        run = subprocess.run(line, cwd=folder, capture_output=True, text=True, errors="replace")
        if run.returncode:
            words = arguments[: arguments.index(_FLAGS[0])]
            name = "the cc extra's Clang" if "ziglang" in words else shlex.join(words)
            raise CompileError.from_log(name, run.stderr)
        return Path(folder, "kernel.so").read_bytes()
