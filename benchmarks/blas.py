"""`blas`, and the other reductions of one array."""

import inspect
import itertools
import os
from functools import partial
from unittest.mock import patch

import latred
from benchmarks.harness import (
    DEVICE,
    ON_GPU,
    PLAIN,
    family,
    random_fields,
    settings_of,
    timed,
    wilson_setting,
)
from latred import blas, timeslice
from latred.bench import peers
from latred.bench.cases import CASES
from latred.workspace import scope

LARGE = "32³×64" if ON_GPU else "24⁴"
PEERS = list(peers.installed(DEVICE))
PRECISIONS = "quarter", "half", "single", "double"

# With modulus 1, repeated updates neither overflow nor decay to zero.
_COEFFICIENTS = {"Real": 1.0, "Complex": 0.6 + 0.8j}


def call_of(name, lattice, precisions, site=(4, 3)):
    """With precisions such as "half and double", the fields that may differ get the second."""
    function, (first, *second) = getattr(blas, name), precisions.split(" and ")
    differing = ["dst"] if name == "copy" else function._formula.higher or []

    def field(label):
        precision = second[0] if second and label in differing else first
        return random_fields(f"{lattice} {precision}", site)[0]

    args = [
        _COEFFICIENTS.get(parameter.annotation) or field(label)
        for label, parameter in inspect.signature(function).parameters.items()
        if label != "out"
    ]
    return partial(function, *args), function.bytes(*args)


def beside_a_copy(call, moved):
    return timed({"latred": [call]}, moved)


@family(["`norm2`", "`c_dot_product`", "`axpy_norm`"], settings_of(["8⁴", LARGE]), PEERS)
def track_peers(operation, setting):
    return timed(CASES[operation.strip("`")](wilson_setting(setting)).forms())


_OTHERS = {
    "`reduce`, a sum": "reduce.sum",
    "`reduce`, a maximum": "reduce.max",
    "`reduce`, an argmax": "reduce.argmax",
    "`Segments`, many short ones": "segments",
    "`Segments`, with one huge one": "segments.skewed",
    "`timeslice.norm2`": "timeslice.norm2",
}


@family(_OTHERS, settings_of(["8⁴", LARGE]), ["CuPy" if ON_GPU else "NumPy", "PyTorch"])
def track_reductions(case, setting):
    return timed(CASES[_OTHERS[case]](wilson_setting(setting)).forms())


_AS_IN_QUDA = [
    f"`{name}` in {precision}"
    for name in (
        *("norm2", "c_dot_product", "axpy", "axpy_norm"),
        *("axpy_cg_norm", "heavy_quark_residual_norm"),
    )
    for precision in ("double", "single", "half", *["half and double"] * (name == "axpy"))
]


@family(_AS_IN_QUDA, ["8⁴", "16⁴", "32³×64", "48³×96"] if ON_GPU else ["16⁴"])
def track_precisions(case, lattice):
    name, precisions = case.split(" in ")
    return timed({"latred": [call_of(name.strip("`"), lattice, precisions)[0]]})


@family([f"`{name}`" for name in blas.__all__ if ON_GPU], settings_of(["48³×96"]), ["copy"])
def track_every_operation(name, setting):
    return beside_a_copy(*call_of(name.strip("`"), *setting.split()))


_MIXING = [name for name in blas.__all__ if getattr(blas, name)._formula.higher or name == "copy"]
_PAIRS = [" and ".join(pair) for pair in itertools.combinations(PRECISIONS, 2)]


@family([f"`{name}`" for name in _MIXING if ON_GPU], [f"48³×96 {x}" for x in _PAIRS], ["copy"])
def track_mixed_precisions(name, setting):
    return beside_a_copy(*call_of(name.strip("`"), *setting.split(maxsplit=1)))


_FIXED_POINT = {
    "Wilson sites in quarter": ("quarter", (4, 3)),
    "Staggered sites in half": ("half", (1, 3)),
    "Coarse sites in half": ("half", (2, 24)),
}


@family(["`norm2`", "`axpy_norm`", "`heavy_quark_residual_norm`"], _FIXED_POINT, ["copy"])
def track_fixed_point(name, sites):
    return beside_a_copy(
        *call_of(name.strip("`"), "48³×96" if ON_GPU else "16⁴", *_FIXED_POINT[sites])
    )


def upper_spins(setting):
    x, y = (field.data[..., :2, :] for field in setting.fields(2))
    return partial(blas.axpy_norm, 1.0, x, y), 3 * x.nbytes


def twelve_columns(setting):
    reals = setting.reals(None).reshape(-1, 12)
    return partial(latred.reduce, reals, axis=0), reals.nbytes


def slices_along_x(setting):
    (x,) = setting.fields(1)
    return partial(timeslice.norm2, x, "x"), x.nbytes


def built_in(name, setting):
    case = CASES[name](setting)
    return case.run, case.bytes


_PATTERNS = {
    "The vector steps of a CG iteration": partial(built_in, "cg.iteration"),
    "A batch of 16 `axpy_norm`": partial(built_in, "batch"),
    "`axpy_norm` on views of the upper spins": upper_spins,
    "`reduce(axis=0)` on twelve columns": twelve_columns,
    "`timeslice.norm2` along x": slices_along_x,
}


@family(_PATTERNS, settings_of([LARGE if ON_GPU else "16⁴"]), ["copy"])
def track_access_patterns(case, setting):
    return beside_a_copy(*_PATTERNS[case](wilson_setting(setting)))


_THREADS = {f"{n} thread{'s' * (n > 1)}": n for n in (1, len(os.sched_getaffinity(0)))}


@family(
    [f"`{name}` in {precision}" for name in ("norm2", "axpy_norm") for precision in PLAIN],
    _THREADS,
    peers.installed("cpu"),
    on_one_core=False,
)
def track_cpu_threads(case, threads):
    name, precision = case.split(" in ")
    with patch.dict(os.environ, LATRED_THREADS=str(_THREADS[threads])), scope():
        forms = CASES[name.strip("`")](wilson_setting(f"24³×48 {precision}", "cpu")).forms()
        return timed(forms, device="cpu")
