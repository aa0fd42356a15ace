"""Work whose bits commit 9efd2ce fixed, beyond that of the earlier ones. Any later tree can run it.

Each workload compiles kernels of its own, so it runs only in the precisions that it needs.
"""

import itertools
from functools import partial

import numpy as np
import workloads_b4332fc as earlier
from workloads_75db282 import PRECISIONS, fields, numbers
from workloads_b4332fc import SMALL, noise

import latred
from latred import Lattice, Real, Slices, blas, block, qcd, shift, solvers

FLOATING = PRECISIONS[:2]
EVEN, ODD = Lattice((4, 2, 6, 4)), Lattice((3, 5, 2, 3))
SLICES = Slices("t")
EPSILON = np.cross(np.eye(3)[:, None], np.eye(3))
C_G5 = np.kron(np.eye(2), [[0, -1], [1, 0]])
PARITY = np.kron(np.ones((2, 2)), np.eye(2)) / 2
MODULES = earlier.MODULES
SOLVES = {}  # its fingerprints are those of the earlier releases
FUNCTIONS = ("sum", "shift", "extent", "stack", "fma", "expm")


def _links(device, precision, lattice=SMALL):
    return qcd.weak_field(lattice, 1, device, 0.4).to(precision)


def _dagger(m):
    return m.conj().T


def _algebra(m):
    a = (m - _dagger(m)) / 2
    return a - np.trace(a) / 3 * np.eye(3)


def _hop(U, x, mu):
    return shift(x, mu) @ U[mu].T - shift(x @ U[mu].conj(), mu, -1)


# Stencils


@latred.fused(fma=True)
def _time_hop(U, x):
    return _hop(U, x, 3)


@latred.fused
def _domain_wall(a: Real, out, U, x, y):
    wall = np.where(latred.coordinate("s") == latred.extent("s") - 1, -0.1, 1)
    out[...] = a * (_hop(U, x, 0) + _time_hop(U, x)) + wall * shift(y, "s") - shift(y, "z", -2)
    return blas.c_dot_product(shift(x, "y"), out)


def parities(device, precision):
    x, y, out = fields(device, precision, 3, lattice=EVEN, spin=1, ls=3)
    links = _links(device, precision, EVEN)
    return _domain_wall(0.3, out.odd, links, x.even, y), out


@latred.fused
def _far(phi, mu: int, steps: int):
    t = latred.coordinate("t")
    corner = shift(shift(phi * (1 + t), mu, steps), "t", -1)
    value = latred.fma(corner, phi, shift(phi, "x", 7)) * np.where(t == 0, -1, 1)
    return value, latred.sum(value * shift(value, "y")), blas.max_abs(value - corner)


def odd_extents(device, precision):
    return _far(noise(device, precision, 1, 2, ODD, real=True), 1, -2)


@latred.fused
def _relax(half, phi):
    half += 0.3 * sum(shift(phi, mu, step) for mu in range(4) for step in (1, -1))


def red_black(device, precision):
    phi = noise(device, precision, 1, 2, EVEN, real=True)
    _relax(phi.even, phi)
    _relax(phi.odd, phi)
    return phi, shift(phi.even, "z", 3)


@latred.fused
def _plaquettes(U):
    return latred.sum(np.vdot(U[3] @ shift(U[0], 3), U[0] @ shift(U[3], 0)))


def stencil_over_slices(device, precision):
    return _plaquettes.over(Slices("t", [(0, 0, 0), (1, -1, 1)]))(_links(device, precision, ODD))


def wilson(device, precision):
    D, (x, out) = (
        qcd.Wilson(_links(device, "double", ODD), 0.2),
        fields(device, precision, 2, 0, ODD),
    )
    D.dagger(out, x)
    return out


def schur(device, precision):
    D, (x, y) = (
        qcd.Wilson(_links(device, "double", EVEN), -0.1),
        fields(device, precision, 2, 0, EVEN),
    )
    D.hop(x.odd, x.even, dagger=True)
    D.schur.dagger(y.even, x.even)
    return x, y


# Long bodies


def _force(U, mu):
    def staples(a, b, nu):
        above = shift(b, mu) @ _dagger(shift(a, nu)) @ _dagger(b)
        return above + shift(_dagger(shift(b, mu)) @ _dagger(a) @ b, nu, -1)

    return -_algebra(U[mu] @ sum(staples(U[mu], U[nu], nu) for nu in range(4) if nu != mu))


@latred.fused(fma=True)
def _flow_stage(out, X, U, a: Real, b: Real):
    for mu in range(4):
        X[mu] = a * _force(U, mu) + b * X[mu]
        out[mu] = latred.expm(X[mu]) @ U[mu]


def flow(device, precision):
    U, X = _links(device, precision), noise(device, precision, 2, (4, 3, 3), SMALL)
    _flow_stage(out := U.zeros_like(), X, U, 0.1, -0.2)
    return out, X


@latred.fused
def _forward_staples(U):
    def staple(mu, nu):
        return U[nu] @ shift(U[mu], nu) @ _dagger(shift(U[nu], mu))

    return np.stack([sum(staple(mu, nu) for nu in range(4) if nu != mu) for mu in range(4)])


def staples(device, precision):
    return _forward_staples(_links(device, precision))


@latred.fused
def _energy(U):
    def clover(mu, nu):
        a, b, c, d = U[mu], shift(U[nu], mu), _dagger(shift(U[mu], nu)), _dagger(U[nu])
        return _algebra(a @ b @ c @ d + shift(shift(c @ d @ a @ b, mu, -1), nu, -1))

    F = [clover(mu, nu) for mu, nu in itertools.combinations(range(4), 2)]
    return latred.sum(sum(np.trace(f @ f).real for f in F)), latred.sum(F[1] @ F[4])


def clover(device, precision):
    return _energy(_links(device, precision))


@latred.fused
def _nucleon(S):
    S, constants = S.reshape(4, 3, 4, 3), (EPSILON, EPSILON, C_G5, C_G5, PARITY)
    return latred.sum(np.einsum("abc,def,AB,DE,FC,AaFf,BbEe,CcDd", *constants, S, S, S))


def nucleon(device, precision):
    return _nucleon.over(SLICES)(noise(device, precision, 1, (12, 12), SMALL))


@latred.fused(fma=True)
def _fused_product(a, b):
    return a @ b


@latred.fused
def _products(a, b):
    a[...] = _fused_product(shift(b, 0), a) - np.exp(0.1 * b) @ _dagger(a)
    return blas.norm2(a), latred.sum(np.trace(a @ b))


def large_products(device, precision):
    a, b = (noise(device, precision, seed, (12, 12), SMALL) for seed in (1, 2))
    return _products(a, b), a


@latred.fused(fma=True)
def _coarse_operator(A, x):
    hops = itertools.product(range(2), (1, -1))
    return A[0] @ x + sum(A[1 + k] @ shift(x, *hop) for k, hop in enumerate(hops))


def coarse_operator(device, precision):
    lattice = Lattice((3, 2))
    A, x = (
        noise(device, precision, 1, (5, 24, 24), lattice),
        noise(device, precision, 2, 24, lattice),
    )
    return _coarse_operator(A, x)


# Functions


@latred.fused
def _matrix_functions(scale: Real, m):
    exponentials = latred.expm(scale * m), latred.expm(8 * scale * (m - m.conj().mT))
    return *exponentials, np.linalg.inv(m), np.linalg.det(m), np.linalg.norm(m)


def links(device, precision):
    m = noise(device, precision, 1, (4, 3, 3), SMALL)
    return [_matrix_functions(scale, m) for scale in (1e-3, 1.0)]


def real_matrices(device, precision):
    return _matrix_functions(0.5, noise(device, precision, 1, (6, 6), SMALL, real=True))


def large_matrices(device, precision):
    return _matrix_functions(0.2, noise(device, precision, 1, (12, 12), SMALL))


@latred.fused
def _angles(z):
    x, y = z.real, z.imag
    return (
        np.angle(z),
        np.arctan2(1e3 * x, y),
        np.arctan2(x, 1e3 * y),
        np.arccos(x / (abs(z) + 1e-3)),
    )


def angles(device, precision):
    return _angles(fields(device, precision, 1, spin=1)[0])


# Layouts, and sets over slices


@latred.fused(fma=True)
def _staggered(out, U, x):
    out[...] = sum(_hop(U, x, mu) for mu in range(4))
    return blas.norm2(out)


def planes(device, precision):
    U = _links(device, precision, EVEN).to(layout="planes")
    x, y, z = fields(device, precision, 3, lattice=EVEN, spin=1)
    x, y = x.to(layout="planes"), y.to(layout="planes")
    return _staggered(y.even, U, x.odd), blas.axpy_norm(0.3, y, z), y, z


def updates_over_slices(device, precision):
    xs = fields(device, precision, 8, lattice=ODD, spin=1)
    block.caxpy.over(SLICES)(numbers(3, 5, 3), xs[:5], xs[5:])
    block.axpy_u.over(Slices("y"))(numbers(5, 3, 3).real, xs[5:], xs[:3])
    block.rotate.over(SLICES)(xs, numbers(3, 8, 5))
    return xs


def outputs_over_slices(device, precision):
    xs = fields(device, precision, 8, lattice=ODD, spin=1)
    block.caxpyz.over(SLICES)(numbers(3, 4, 2), xs[:4], xs[4:6], xs[6:])
    block.caxpy_bxpz.over(SLICES)(numbers(3, 2), xs[6:], xs[0], numbers(2, 3).T, xs[1])
    return xs


@latred.fused
def _minus_laplacian(out, U, x):
    hops = (shift(x, k) @ U[k].T + shift(x @ U[k].conj(), k, -1) for k in range(3))
    out[...] = 6 * x - sum(hops)


def modes_over_slices(device, precision):
    U, (like,) = _links(device, precision, ODD), fields(device, precision, 1, lattice=ODD, spin=1)
    rtol = {"double": 1e-9, "single": 1e-5}[precision]
    pairs = solvers.lanczos(lambda out, x: _minus_laplacian(out, U, x), like, 3, rtol, over=SLICES)
    return pairs.values, pairs.vectors, pairs.residuals, pairs.iterations, pairs.converged


_PRECISIONS_OF = {
    parities: PRECISIONS,
    odd_extents: ("double", "quarter"),
    red_black: ("single",),
    stencil_over_slices: ("double",),
    wilson: FLOATING,
    schur: ("double", "half"),
    flow: FLOATING,
    staples: ("half",),
    clover: ("double",),
    nucleon: ("single",),
    large_products: ("double", "half"),
    coarse_operator: ("single",),
    links: FLOATING,
    real_matrices: ("single",),
    large_matrices: ("double",),
    angles: FLOATING,
    planes: FLOATING,
    updates_over_slices: ("double", "half"),
    outputs_over_slices: ("single",),
    modes_over_slices: FLOATING,
}

WORKLOADS = {
    f"{work.__name__} {p}": partial(work, precision=p)
    for work, precisions in _PRECISIONS_OF.items()
    for p in precisions
}


def saved_things():
    """What users may have saved. Strings make it a file of version 2."""
    lattice = Lattice((2, 2, 1, 2))
    (x,) = fields("cpu", "double", 1, lattice=lattice, spin=1)
    return {
        "spinors": [x, x.to("quarter").even],
        "nested": {"ensemble": "β = 5.7", "empty": "", "with NUL": "a\0b\0"},
        "channels": np.array([["π", "rho"], ["", "nucleon"]]),
        "bytes": np.array([b"ab", b"c"]),
        "": x.site[0],
        "%": 0.5,
    }


def stored_objects():
    """What users may have pickled."""
    lattice = Lattice((3, 2))
    x = noise("cpu", "double", 1, 2, lattice, real=True)
    diagonal = np.arange(1.0, 13).reshape(x.data.shape)
    body = "template <class X> void clear(const Site& site, X x) { x.store(site, {}); }"

    def scale(out, x):
        out.data[...] = diagonal * x.data

    return {
        **{p: noise("cpu", p, 1, 2, lattice, real=True) for p in PRECISIONS},
        "part of a site": x.site[1],
        "slices": Slices("y", [(1, 0, -1)]),
        "segments": latred.Segments([3, 0], [2, 1]),
        "modes": solvers.lanczos(scale, x, 1, over=SLICES),
        "functions": {name: getattr(latred, name) for name in FUNCTIONS},
        "site kernel": latred.SiteKernel(body, "clear", x="write"),
    }


def tuned_calls():
    """The calls whose entries the stored tune cache has."""
    _plaquettes(noise("cpu", "double", 1, (4, 3, 3), SMALL))
    blas.axpy_norm(2.0, *fields("cpu", "double", 2, spin=1))
