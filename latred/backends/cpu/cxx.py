"""Building shared libraries for this machine's vector unit."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from itertools import pairwise
from pathlib import Path

from latred.backends import binaries
from latred.backends.protocol import CompileError
from latred.backends.sources import KERNELS
from latred.float_mode import default_arithmetic, restoring_mode

_FLAGS = (
    *("-x", "c++", "-std=c++17", "-O3", "-shared", "-fPIC", "-w", "-g0"),
    *("-fno-exceptions", "-fno-rtti"),
    # These passes of GCC's slow the build, and speed no kernel up.
    *("--param=vect-epilogues-nomask=0", "-fno-gcse", "-fno-gcse-after-reload"),
)
_X86_FLAGS = ("-march=native", "-mprefer-vector-width=512")

# These come after the user's options, and undo a compiler's own defaults too, such as icpx's.
_STRICT = (
    *("-fno-fast-math", "-ffp-contract=off", "-fno-strict-aliasing"),
    *("-fno-math-errno", "-fno-trapping-math"),  # which change no result
)
# Options that are left out, since no one flag undoes them in both GCC and Clang.
_LOOSE = re.compile(
    r"-Ofast|-fast|-f(fast-math|unsafe-math-optimizations|single-precision-constant|short-enums)"
    r"|-f(cx-|complex-arithmetic=|denormal-fp-math|excess-precision=|pack-struct|imf-).*"
    r"|-ff?p-(model|eval-method)=.*|-m(fpmath=|recip|low-precision-).*|-m(daz-ftz|pc32|pc64)"
)
_CHECK = "cpu/strict.h"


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
    # A wrapper's own arguments come first. The user's options win over all but the strict ones.
    split = next((k for k, word in enumerate(options) if word[:1] == "-" and word != "-m"), None)
    words = options[:split]
    chosen = _without_loose(options[len(words) :])
    arguments = [compiler, *words, *_FLAGS, *flags, *native, *chosen, *_STRICT]
    status = os.stat(compiler)
    identity: object = compiler, status.st_size, status.st_mtime
    if "ziglang" in words:  # which is the same in any virtual environment
        from importlib.metadata import version  # slow to import

        identity = version("ziglang")
    key = source, _check_text(), arguments[1:], identity, processor()[1], platform.libc_ver()
    library = binaries.load(key, lambda: _build(arguments, source), _open)
    library.latred_compiler_fault.restype = ctypes.c_char_p
    with default_arithmetic():
        fault = library.latred_compiler_fault()
    if fault:
        raise ValueError(
            f"the compiler {shlex.join([compiler, *options])} {fault.decode()}, which would change "
            "results, and latred cannot turn that off. Take the option out of CXX or of its "
            "wrapper, or set CXX to a plain GCC or Clang."
        )
    return library


def _without_loose(options: list[str]) -> list[str]:
    """What follows a word such as -Xclang belongs to it, and stays."""
    pairs = pairwise(["", *options])
    return [word for before, word in pairs if before[:2] == "-X" or not _LOOSE.fullmatch(word)]


@cache
def _check_text() -> str:
    return (KERNELS / _CHECK).read_text("utf-8")


def _open(path: Path) -> ctypes.CDLL:
    with restoring_mode():  # linked with crtfastmath.o, a library starts by flushing subnormals
        return ctypes.CDLL(str(path))


def _build(arguments: list[str], source: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="latred-") as folder:
        Path(folder, "kernel.cpp").write_text(source, encoding="utf-8")
        line = [*arguments, f"-I{KERNELS}", "-include", str(KERNELS / _CHECK), "kernel.cpp"]
        line += ["-o", "kernel.so", "-lm", "-lpthread"]
        run = subprocess.run(line, cwd=folder, capture_output=True, text=True, errors="replace")
        if run.returncode:
            words = arguments[: arguments.index(_FLAGS[0])]
            name = "the cc extra's Clang" if "ziglang" in words else shlex.join(words)
            raise CompileError.from_log(name, run.stderr)
        return Path(folder, "kernel.so").read_bytes()
