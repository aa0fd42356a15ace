"""Derived forces beside those written by hand and JAX's: python -m benchmarks.derivatives DEVICE"""

import importlib.util
import itertools
import tempfile
import timeit
from functools import partial, reduce
from operator import matmul
from types import SimpleNamespace

import numpy as np

import latred
from benchmarks.passes import in_a_process
from benchmarks.site_sizes import back_to_back, options
from latred import Lattice, SpinorField, fused, grad, qcd, shift, vjp
from tests.support.stencils import BLOCKS, PLANES, dagger

HALVES = [[np.hstack([np.eye(2), sign * b]) for sign in (-1, 1)] for b in BLOCKS]
OURS = SimpleNamespace(
    shift=shift,
    expm=latred.expm,
    constant=np.asarray,
    trace=lambda m: np.trace(m, 0, -2, -1)[..., None, None],
    dot=lambda a, b: np.vdot(a, b).real,
)
_FIRST_CALL = """
import sys, timeit
from benchmarks.derivatives import FORCES, fields_for
device, name, form = sys.argv[1:]
fields = fields_for(device, 4)
print(timeit.timeit(lambda: FORCES[name][int(form)](*fields), number=1))
"""


# The actions of a site, for latred and for JAX


def algebra(on, m):
    a = (m - dagger(m)) / 2
    return a - on.trace(a) / 3 * on.constant(np.eye(3))


def plaquette(on, U, *_):
    return sum(on.dot(U[n] @ on.shift(U[m], n), U[m] @ on.shift(U[n], m)) for m, n in PLANES)


def rectangle(on, U, *_):
    two = [U[m] @ on.shift(U[m], m) for m in range(4)]
    pairs = itertools.permutations(range(4), 2)
    return sum(on.dot(U[n] @ on.shift(two[m], n), two[m] @ on.shift(U[n], m, 2)) for m, n in pairs)


def wilson(on, U, G, x, y):
    def hops(mu, a, b):
        forward = dagger(a) @ (a @ on.shift(x, mu) @ U[mu].mT)
        return forward + dagger(b) @ on.shift(b @ x @ U[mu].conj(), mu, -1)

    return on.dot(y, 4.1 * x - 0.5 * sum(hops(m, *map(on.constant, HALVES[m])) for m in range(4)))


def staples(on, U, mu):
    def both(nu):
        up = on.shift(U[nu], mu) @ dagger(on.shift(U[mu], nu)) @ dagger(U[nu])
        return up + on.shift(dagger(on.shift(U[nu], mu)) @ dagger(U[mu]) @ U[nu], nu, -1)

    return sum(both(nu) for nu in range(4) if nu != mu)


def stout(on, U):
    return [on.expm(-0.1 * algebra(on, U[mu] @ staples(on, U, mu))) @ U[mu] for mu in range(4)]


def probed_stout(on, U, G, *_):
    return sum(on.dot(G[mu], link) for mu, link in enumerate(stout(on, U)))


def smeared(steps, on, U, *_):
    for _ in range(steps):
        U = stout(on, U)
    return plaquette(on, U)


# Their forces


def derived(action):
    total = fused(lambda U, G, x, y: latred.sum(action(OURS, U, G, x, y)), fma=True)

    @fused(fma=True)
    def force(out, U, G, x, y):
        out[...] = algebra(OURS, grad(total)(U, G, x, y) @ dagger(U))

    return force


STOUT = vjp(fused(lambda U: np.stack(stout(OURS, U)), fma=True))


@fused(fma=True)
def plaquette_by_hand(out, U, G, x, y):
    for mu in range(4):
        out[mu] = algebra(OURS, dagger(U[mu] @ staples(OURS, U, mu)))


@fused(fma=True)
def rectangle_by_hand(out, U, G, x, y):
    def closed(*path):
        """The product of the links along steps that are (axis, sign)."""
        place, links = np.zeros(4, int), []
        for axis, sign in path:
            place[axis] += min(sign, 0)
            link = reduce(lambda u, k: shift(u, k, int(place[k])), place.nonzero()[0], U[axis])
            links.append(link if sign > 0 else dagger(link))
            place[axis] += max(sign, 0)
        return reduce(matmul, links[1:])

    def six(mu, nu):
        on, back = (mu, 1), (mu, -1)
        for up, down in itertools.permutations([(nu, 1), (nu, -1)]):
            yield closed(on, on, up, back, back, down)
            yield closed(on, up, back, back, down, on)
            yield closed(on, up, up, back, down, down)

    for mu in range(4):
        around = sum(sum(six(mu, nu)) for nu in range(4) if nu != mu)
        out[mu] = algebra(OURS, dagger(U[mu] @ around))


@fused(fma=True)
def wilson_by_hand(out, U, G, x, y):
    for mu, (a, b) in enumerate(HALVES):
        outer = (a @ y).T @ (a @ shift(x, mu)).conj() + (b @ x).T @ (b @ shift(y, mu)).conj()
        out[mu] = -0.5 * algebra(OURS, outer @ dagger(U[mu]))


ACTIONS = {
    "Plaquette": plaquette,
    "Rectangle": rectangle,
    "Wilson": wilson,
    "Stout step": probed_stout,
    "Through 1 step": partial(smeared, 1),
    "Through 3 steps": partial(smeared, 3),
}
FORCES = {name: [derived(action)] for name, action in ACTIONS.items()}
FORCES["Plaquette"].append(plaquette_by_hand)
FORCES["Rectangle"].append(rectangle_by_hand)
FORCES["Wilson"].append(wilson_by_hand)
FORCES["Stout step"] = [lambda out, U, G, x, y: STOUT(U, G, out=out)]


def fields_for(device, extent, layout="sites"):
    lattice = Lattice((extent,) * 4)
    links = [qcd.weak_field(lattice, seed, device, 0.3) for seed in range(3)]
    spinors = [SpinorField.random(lattice, seed, device=device) for seed in (3, 4)]
    return [field.to(layout=layout) for field in (*links, *spinors)]


# The peers


class Planes:
    """Matrices with their axes first and their products written out, which is JAX's best form."""

    def __init__(self, array):
        self.array = array

    def __matmul__(self, other):
        a, b = self.array, other.array
        return Planes(sum(a[:, k, None] * b[None, k] for k in range(len(b))))

    def __add__(self, other):
        return Planes(self.array + getattr(other, "array", other))

    def __mul__(self, other):
        return Planes(self.array * getattr(other, "array", other))

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other):
        return Planes(self.array - other.array)

    def __truediv__(self, number):
        return Planes(self.array / number)

    def conj(self):
        return Planes(self.array.conj())

    mT = property(lambda self: Planes(self.array.swapaxes(0, 1)))


def in_jax(name, fields):
    """Its exponential is a short series that holds only for small matrices of su(3)."""
    import jax

    jax.config.update("jax_enable_x64", True)

    def expm(x):
        square = x @ x
        t, d, p = on.trace(square) / 2, on.trace(square @ x) / 3, [1, 0, 0]
        for n in range(14, 0, -1):
            p = [d * p[2] / n + 1, (t * p[2] + p[0]) / n, p[1] / n]
        return p[0] * on.constant(np.eye(3)) + p[1] * x + p[2] * square

    on = SimpleNamespace(
        shift=lambda x, axis, steps=1: Planes(jax.numpy.roll(x.array, -steps, -1 - axis)),
        expm=expm,
        constant=lambda m: Planes(m[..., None, None, None, None]),
        trace=lambda m: Planes(sum(m.array[k, k] for k in range(3))[None, None]),
        dot=lambda a, b: (a.array.conj() * b.array).real.sum(),
    )

    @jax.jit
    def force(U, G, x, y):
        def action(U):
            return ACTIONS[name](
                on, list(map(Planes, U)), list(map(Planes, G)), Planes(x), Planes(y)
            )

        found = [Planes(g.conj()) for g in jax.grad(action)(U)]
        if name != "Stout step":
            found = [algebra(on, g @ dagger(Planes(u))) for g, u in zip(found, U, strict=True)]
        return [g.array for g in found]

    arrays = (np.moveaxis(field.to_numpy(), range(4), range(-4, 0)) for field in fields[1:])
    arrays = jax.device_put([list(x) if x.ndim == 7 else x for x in arrays])
    ours = np.moveaxis(fields[0].to_numpy(), range(4), range(-4, 0))
    np.testing.assert_allclose(np.array(force(*arrays)), ours, 0, 1e-9)
    return lambda: force(*arrays)[-1]


def phi4_in_torch():
    """Forward and backward on 256 lattices of 8×8, in µs: ours, and plain PyTorch."""
    import torch

    def density(phi, shift):
        return phi * (phi - 0.5 * (shift(phi, 0) + shift(phi, 1))) + 0.02 * (phi * phi - 1) ** 2

    torch.set_num_threads(1)
    phi = torch.randn(256, 8, 8, dtype=torch.float64, requires_grad=True)
    action = fused(lambda phi: latred.sum(density(phi, shift)))
    forms = (
        latred.torch_function(action, Lattice((8, 8)), batched=True),
        lambda phi: density(phi, lambda x, axis: x.roll(-1, -1 - axis)).sum((1, 2)),
    )
    steps = [lambda f=f: torch.autograd.grad(f(phi).sum(), phi) for f in forms]
    torch.testing.assert_close(*(step() for step in steps))
    return [1e4 * min(timeit.repeat(step, number=100)) for step in steps]


def first_call(device, name, form):
    with tempfile.TemporaryDirectory() as empty:
        cold = {"LATRED_CACHE_DIR": empty, "CUDA_CACHE_DISABLE": "1"}
        return f"{in_a_process(_FIRST_CALL, device, name, form, **cold):.1f}"


def main():
    device, is_chosen, seconds = options(__doc__)
    extent, has = 8 if device == "cpu" else 24, importlib.util.find_spec
    print("| Force | Layout | µs | By hand | JAX |\n|---|---|---|---|---|")
    for layout in "sites", "planes":
        fields = fields_for(device, extent, layout)
        for name in (name for name in FORCES if is_chosen(f"{name} {layout}")):
            forms = {k: [partial(force, *fields)] for k, force in enumerate(FORCES[name])}
            results = [(force(), fields[0].to_numpy())[1] for (force,) in forms.values()]
            np.testing.assert_allclose(results[0], results[-1], 0, 1e-10)
            if layout == "planes" and has("jax") and is_chosen(f"{name} JAX"):
                forms[2] = [in_jax(name, fields)]
            times = back_to_back(forms, device, seconds)
            cells = (f"{1e6 * times[k]:.0f}" if k in times else "" for k in range(3))
            print(f"| {name} | {layout} | {' | '.join(cells)} |", flush=True)
    print("\n| First call | s | By hand |\n|---|---|---|")
    for name in (name for name in FORCES if is_chosen(f"{name} first")):
        cells = (first_call(device, name, k) for k in range(len(FORCES[name])))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    if device == "cpu" and has("torch") and is_chosen("φ⁴"):
        print(
            "\nφ⁴, forward and backward: {:.0f} µs, and {:.0f} in PyTorch".format(*phi4_in_torch())
        )


if __name__ == "__main__":
    main()
