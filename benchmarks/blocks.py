"""Block updates and products, beside the matrix products of other libraries."""

from functools import partial

import numpy as np

from benchmarks.harness import DEVICE, ON_GPU, family, settings_of, timed, wilson_setting
from latred import block
from latred.bench import peers
from latred.bench.cases import CASES
from latred.storage.devices import library

LATTICE = "24⁴" if ON_GPU else "16⁴"
PEERS = ["cuBLAS"] if ON_GPU else list(peers.installed("cpu"))
SHAPES = ["16×1", "8×8", *(["16×16", "32×32", "128×16", "64×64"] if ON_GPU else ["32×32"])]
SETTINGS = settings_of([LATTICE], ["double", "single", "half"])


def sizes(shape):
    return map(int, shape.split("×"))


def beside_peers(name, shape, setting):
    case = CASES[name](wilson_setting(setting), *sizes(shape))
    return timed(case.forms("latred") | case.forms("cuBLAS") if ON_GPU else case.forms())


@family(SHAPES, SETTINGS, PEERS)
def track_updates(shape, setting):
    return beside_peers("block.caxpy", shape, setting)


@family(SHAPES, SETTINGS, PEERS)
def track_products(shape, setting):
    return beside_peers("block.c_dot_product", shape, setting)


def rows(fields):
    return library(DEVICE).stack([x.data.reshape(-1) for x in fields])


@family(SHAPES, SETTINGS[:2], ["cuBLAS" if ON_GPU else "NumPy"])
def track_rotations(shape, setting):
    n, m = sizes(shape)
    xs = wilson_setting(setting).fields(n)
    # Unitary columns, so that repeated rotations neither overflow nor decay.
    matrix = np.linalg.qr(np.random.default_rng(0).normal(size=(n, m, 2)) @ [1, 1j])[0]
    forms, x, y = {"latred": [partial(block.rotate, xs, matrix)]}, rows(xs), rows(xs[:m])
    theirs = library(DEVICE).asarray(matrix, x.dtype)
    if not ON_GPU:
        return timed(forms | {"NumPy": [partial(np.matmul, theirs.T, x, y)]})
    return timed(
        forms
        | {"cuBLAS": list(peers.able_to("block_rotate", DEVICE, "cuBLAS")["cuBLAS"](theirs, x, y))}
    )


@family(["16×1", "8×8", "32×32"], SETTINGS[:2], PEERS)
def track_products_of_plain_arrays(shape, setting):
    n, m = sizes(shape)
    x, y = (rows(wilson_setting(setting).fields(count)) for count in (n, m))
    able = peers.able_to("block_dot", DEVICE, "cuBLAS" if ON_GPU else None)
    forms = {name: list(ways(x, y)) for name, ways in able.items()}
    return timed({"latred": [partial(block.c_dot_product, list(x), list(y))]} | forms)
