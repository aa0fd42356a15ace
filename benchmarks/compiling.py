"""The time of a first call from an empty cache."""

import os
import tempfile
import timeit
from functools import partial

import numpy as np

import latred
from benchmarks.bodies import actions, sites, stencils
from benchmarks.harness import family, random_fields
from latred import blas

LINKS, FORCE = (4, 3, 3), [(4, 3, 3)] * 3 + [(4, 3)] * 2


def without_repeats(operations):
    @latred.fused
    def body(x):
        values = list(x)
        steps = np.random.default_rng(1).integers(0, (12, 11, 3), (operations, 3))
        for k, step, kind in steps.tolist():
            function = (np.multiply, np.add, np.subtract)[kind]
            values[k] = function(values[k], values[(k + 1 + step) % 12])
        x[...] = np.stack(values)

    return body


def force(action):
    return lambda *fields: actions.derived(action)(*fields)


# Each call, and its fields' sites.
_CASES = {
    "`axpy_norm`": (partial(blas.axpy_norm, 0.5), [(4, 3)] * 2),
    "A 12×12 product": (stencils.matrix_product, [(12, 12)] * 3),
    "A coarse operator of nine 48×48 matrices": (latred.fused(sites.coarse), [48, (9, 48, 48), 48]),
    "A nucleon": (stencils.nucleon, [(4, 4, 3, 3)]),
    "The clover charge": (stencils.charge, [LINKS]),
    "A stage of the Wilson flow": (lambda *U: stencils.flow_stage(*U, 0.1, 0, 0.25), [LINKS] * 3),
    "Eight nested steps of staples": (lambda *U: stencils.smear(*U, 8), [LINKS] * 2),
    "The plaquette's force": (force(actions.plaquette), FORCE),
    "The same after three stout steps": (force(partial(actions.smeared, 3)), FORCE),
    "5000 real operations, none repeated": (without_repeats(5000), [12]),
    "50 000 real operations, none repeated": (without_repeats(50_000), [12]),
}


@family(_CASES, on_one_core=False)
def track_first_calls(case, _):
    call, shapes = _CASES[case]
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # NVRTC has a cache of its own
    with tempfile.TemporaryDirectory() as os.environ["LATRED_CACHE_DIR"]:
        fields = random_fields("8⁴ double", *shapes, real="real" in case)
        return {"latred": timeit.timeit(partial(call, *fields), number=1)}
