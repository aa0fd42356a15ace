"""Long fusions: their first call from an empty cache, and their speed beside NumPy or PyTorch.

python -m benchmarks.long_bodies DEVICE
"""

import argparse
import importlib
import os
import tempfile
import time
from functools import partial

import numpy as np

import latred
from benchmarks import stencil_peers as peers
from latred import Lattice, LatticeField, blas, qcd
from latred.bench import timing
from latred.storage import devices
from tests.support import stencils


def seconds_of(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def dropping(call):
    """A call that returns nothing is timed until the GPU has finished it."""
    call()


def cases(device):
    """Each one's name, its call, and what makes the peer's forms."""
    xp = np if device == "cpu" else importlib.import_module("torch")
    large, small = ((8,) * 4, (4,) * 4) if device == "cpu" else ((24,) * 4, (12,) * 4)

    def random(seed, *site, dims=large):
        return LatticeField.random(Lattice(dims), seed, site, device=device)

    def whole(field):
        return xp.asarray(field.to_numpy(), device=device)

    a, b, out = (random(seed, 12, 12) for seed in range(3))
    product = partial(stencils.matrix_product, out, a, b)
    yield (
        "A 12×12 product",
        product,
        lambda: [partial(xp.matmul, whole(a), whole(b), out=whole(out))],
    )
    U = qcd.weak_field(Lattice(large), 1, device)
    forms = partial(peers.link_forms, xp, whole(U))
    yield "The clover charge", partial(stencils.charge, U), partial(forms, "charge")
    stage = partial(stencils.flow_stage, U.zeros_like(), U.zeros_like(), U, 0.1, 0, 0.25)
    yield "A stage of the flow", stage, partial(forms, "flow_stage")
    S = random(1, 4, 4, 3, 3)
    yield "A nucleon", partial(stencils.nucleon, S), lambda: peers.nucleon(xp, whole(S))
    A, x = random(1, 9, 48, 48, dims=small), random(2, 48, dims=small)
    coarse = partial(stencils.coarse_operator, x.zeros_like(), A, x)
    yield "A coarse operator", coarse, lambda: peers.coarse_operator(xp, whole(A), whole(x))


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("--seconds", type=float, default=0.2, help="for each form of a case")
    options = parser.parse_args()
    device = devices.resolve(options.device)
    x, y = (LatticeField.random(Lattice((4,) * 4), k, (4, 3), device=device) for k in range(2))
    unit = seconds_of(partial(blas.axpy_norm, 0.5, x, y))
    print(f"The first call of axpy_norm takes {unit:.2f} s.\n")
    print("| Body | First call, s | × axpy_norm's | µs | × the peer |\n|---|---|---|---|---|")
    for label, call, forms in cases(device):
        first = seconds_of(call)
        times = timing.side_by_side(
            {"ours": [call], "peer": [partial(dropping, f) for f in forms()]},
            device,
            options.seconds,
        )
        cells = f"{1e6 * times['ours']:.0f} | {times['peer'] / times['ours']:.2f}"
        print(f"| {label} | {first:.1f} | {first / unit:.1f} | {cells} |", flush=True)
    x = LatticeField.zeros(x.lattice, 12, real=True, device=device)
    for count in (5000, 50_000):
        first = seconds_of(partial(without_repeats(count), x))
        print(f"| {count} operations, none repeated | {first:.1f} | {first / unit:.1f} | | |")


if __name__ == "__main__":
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # NVRTC has a cache of its own
    with tempfile.TemporaryDirectory() as os.environ["LATRED_CACHE_DIR"]:
        main()
