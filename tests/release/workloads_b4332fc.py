"""Work whose bits commit b4332fc fixed, beyond that of 75db282. Any later tree can run it."""

import inspect
from functools import partial

import numpy as np
import workloads_75db282 as earlier
from workloads_75db282 import LATTICE, PRECISIONS, fields, numbers

import latred
from latred import Aggregates, Lattice, LatticeField, Slices, blas, block, qcd, solvers

G5 = np.diag([1, 1, -1, -1])
GAMMA_X = np.fliplr(np.diag([1j, 1j, -1j, -1j]))
SMALL, BOXED = Lattice((4, 2, 2, 4)), Lattice((4, 6, 2, 4))
MOMENTA = Slices("t", [(0, 0, 0), (1, -2, 1)])
MODULES = (*earlier.MODULES, latred.hints)
SOLVES = {
    "even-odd": ("--even-odd",),
    "weak_field.lime even-odd": ("weak_field.lime", "--even-odd"),
}


def noise(device, precision, seed, site=(), lattice=LATTICE, **kind):
    return LatticeField.random(lattice, seed, site, precision=precision, device=device, **kind)


@latred.fused
def _algebra(a: latred.Complex, link, x, y):
    y[2:] += a * (GAMMA_X @ x @ link.T)[:2]
    y[0] = np.einsum("sa,ab,s->b", x, link.conj(), [0.3, 0, -1, 1j]) - y.mean(axis=0)
    return blas.c_dot_product(x, G5 @ y), latred.sum(x[:2].conj() @ y[:2].T), blas.max_abs(y[1])


def site_algebra(device, precision):
    x, y = fields(device, precision, 2)
    return _algebra(0.3 - 2j, noise(device, precision, 7, (3, 3)), x, y), y


@latred.fused
def _functions(phi, z):
    t, x = latred.coordinate("t"), latred.coordinate(0)
    z[0] = np.exp(1j * phi * (t % 3)) * (-1) ** (x + t // 2) + latred.coordinate("s")
    z[1] *= np.log(1 + phi**2) * np.sin(phi) - np.cos(40 * phi) / np.exp(phi)
    return latred.sum(phi * t), latred.sum(z), blas.norm(z)


def site_functions(device, precision):
    phi = noise(device, precision, 1, real=True, subset="odd")
    z = noise(device, precision, 2, 2, subset="odd", ls=2)
    return _functions(phi, z), z


@latred.fused
def _pairs(x, y):
    return latred.sum(np.outer(x[0, :2].conj(), y[0, :2]))


def momenta(device, precision):
    x, y = fields(device, precision, 2, spin=1)
    products = block.c_dot_product.over(MOMENTA)([x, y], [y, x, x])
    return blas.axpy_norm.over(MOMENTA)(0.3, x, y), _pairs.over(MOMENTA)(x, y), products


def slices(device, precision):
    lattice = Lattice((5, 4, 3))
    x, y = (noise(device, precision, seed, 3, lattice) for seed in (1, 2))
    return blas.axpy_norm.over(Slices("y"))(numbers(4).real, x, y), latred.sum(x), y


def boxes(device, precision):
    x, y = fields(device, precision, 2, lattice=BOXED, spin=1)
    aggregates = Aggregates(BOXED, (2, 3, 1, 2))
    products = block.c_dot_product.over(aggregates)([x, y], [y])
    return blas.c_dot_product.over(aggregates)(x, y), products


def transfers(device, precision):
    fine, *basis = fields(device, precision, 4, lattice=BOXED, spin=2)
    aggregates = Aggregates(BOXED, (2, 3, 1, 2))
    coarse = noise(device, precision, 9, (2, 3), aggregates.coarse)
    aggregates.orthonormalize(basis, chiral=True)
    aggregates.restrict(coarse, basis, fine)
    aggregates.prolong(fine, basis, coarse)
    return basis, coarse, fine


def _wilson(device):
    return qcd.Wilson(qcd.weak_field(SMALL, 1, device, 0.3), 0.2, (0.9, 1.1, 1, 0.7))


def wilson(device, precision):
    D, (x, *outs) = _wilson(device), fields(device, precision, 6, lattice=SMALL)
    D(outs[0], x)
    D.dagger(outs[1], x)
    D.hop(outs[2].odd, x.even)
    D.hop(outs[2].even, x.odd, dagger=True)
    D.normal(outs[3:], [x, outs[0]])
    return outs


def schur(device, precision):
    S, (b, x, y) = _wilson(device).schur, fields(device, precision, 3, lattice=SMALL)
    S(x.even, b.even)
    S.normal(y.even, b.even)
    return x, y, S.reduced(b), S.completed(x.even, b)


def gauge(device, precision):
    links = qcd.weak_field(LATTICE, 3, device, strength=0.7)
    completed = qcd.gauge_field(LATTICE, links.to_numpy()[..., :2, :], device)
    return links, completed, qcd.plaquette(links.to(precision))


def _outcome(result):
    return result.x, result.iterations, result.residuals


def batch_cg(device):
    sources = [b.even for b in fields(device, "double", 3, lattice=SMALL)]
    blas.ax(1e-3, sources[1])
    results = solvers.batch_cg(_wilson(device).schur.normal, sources, atol=1e-7)
    return list(map(_outcome, results))


def pipelined_cg(device):
    (b,) = fields(device, "double", 1, lattice=SMALL)
    return _outcome(solvers.pipelined_cg(_wilson(device).normal, b))


def lanczos(device):
    (like,) = fields(device, "double", 1, lattice=SMALL, subset="even")
    pairs = solvers.lanczos(_wilson(device).schur.normal, like, 3, rtol=1e-8)
    return pairs.values, pairs.vectors, pairs.residuals, pairs.iterations, pairs.converged


_BY_PRECISION = (
    site_algebra,
    site_functions,
    momenta,
    slices,
    boxes,
    transfers,
    wilson,
    schur,
    gauge,
)

WORKLOADS = {
    **{f"{f.__name__} {p}": partial(f, precision=p) for f in _BY_PRECISION for p in PRECISIONS},
    **{f"solvers.{f.__name__}": f for f in (batch_cg, pipelined_cg, lanczos)},
}


def saved_things():
    """What users may have saved."""
    lattice = Lattice((2, 2, 1, 2))
    return {
        "spinors": [fields("cpu", p, 1, lattice=lattice, spin=1)[0] for p in PRECISIONS],
        "odd/fifth": fields("cpu", "half", 1, 1, lattice, spin=1, ls=2)[0].odd,
        "nested": {"scalar": noise("cpu", "single", 2, (), Lattice((3, 2)), real=True)},
        "plain": latred.as_field(numbers(4, 3).real[::2], site_shape=3),
        "array": numbers(2, 3),
        "number": 7,
        # The release wrote these three, and could not read them back.
        "aligned": np.array([(1, 2.5)], np.dtype([("k", "i1"), ("v", "f8")], align=True)),
        "records": np.rec.fromarrays([[1, 2], [0.5, 1.5]], names="k,v"),
        "r and i": np.array([(1.0, 2.0)], [("r", "f8"), ("i", "f8")]),
    }


def public_names():
    yield "latred.sum", latred.sum
    for module in MODULES:
        yield from ((f"{module.__name__}.{name}", getattr(module, name)) for name in module.__all__)


def _is_code(thing):
    return inspect.isclass(thing) or inspect.isfunction(thing)


def stored_objects():
    """What users may have pickled."""
    lattice = Lattice((3, 2))
    with latred.profile() as profile:
        latred.sum(np.ones(3))
    profile["sum"].seconds = 0.5
    body = "template <class X> void clear(const Site& site, X x) { x.store(site, {}); }"
    return {
        **{p: noise("cpu", p, 1, 2, lattice, real=True, ls=2) for p in PRECISIONS},
        "lattice": lattice,
        "slices": MOMENTA,
        "aggregates": Aggregates(BOXED, (2, 3, 1, 2)),
        "segments": latred.Segments([3, 0], [2, 1]),
        "eigenpairs": solvers.lanczos(np.diag([1.0, 2, 3, 4, 5, 6]), np.ones(6), 1),
        "profile": profile,
        "public names": {path: thing for path, thing in public_names() if _is_code(thing)},
        "error": latred.CompileError("no such name"),
        "reducer": earlier.Lowest(),
        "site kernel": latred.SiteKernel(body, "clear", x="write"),
    }


def tuned_calls():
    """The calls whose entries the stored tune cache has."""
    x, y = fields("cpu", "double", 2, spin=1)
    blas.axpy_norm(2.0, x, y)
    _pairs(x, y)
