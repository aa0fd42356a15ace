"""Bodies on spin and colour, on large sites, and on one number a site."""

import numpy as np

import latred
from latred import blas, shift

SIGNS = np.array([1, 1, -1, -1])
G5, G1 = np.diag(SIGNS), np.fliplr(np.diag([1j, 1j, -1j, -1j]))


@latred.fused
def g5_dot(x, y):
    return blas.c_dot_product(x, G5 @ y)


@latred.fused
def add_g5(a: latred.Real, x, y):
    y += a * (G5 @ x)


@latred.fused
def site_dot(x, y, c):
    c[...] = (x.conj() * y).sum()


@latred.fused
def spin_pairs(x, y):
    return latred.sum(x.conj() @ y.T)


@latred.fused
def meson(s):
    return latred.sum(np.einsum("ab,bcij,cd,adij->", G1, s, G5, s.conj()))


# Large sites


def coarse(out, A, x):
    out[...] = A[0] @ x + sum(A[1 + k] @ shift(x, k // 2, (1, -1)[k % 2]) for k in range(8))


def coarse_and_dot(out, A, x):
    coarse(out, A, x)
    return blas.c_dot_product(x, out)


def moved_propagator(out, U, P):
    out[...] = np.einsum("ab,sbk->sak", U[0], shift(P, 0))


def inverse(out, a):
    out[...] = np.linalg.inv(a)


# Tiny sites


def laplacian(x, axes, shift=shift):
    return sum(shift(x, axis, step) for axis in range(axes) for step in (1, -1)) - 2 * axes * x


def action_density(x, axes, shift=shift):
    return x * sum(shift(x, axis, 1) for axis in range(axes)) + x**4
