"""Bodies that loop over so many directions, written for fusions and for NumPy alike."""

import numpy as np


def path(U, mu, shift):
    return U[mu] @ shift(U[mu - 1], mu % 4)


def own_direction(out, X, U, shift, count):
    for mu in range(count):
        X[mu] = path(U, mu, shift) + 2 * X[mu].mT
        out[mu] = X[mu] @ U[mu]


def old_value_stored_elsewhere(out, X, U, shift, count):
    for mu in range(count):
        out[mu] = X[mu] - path(U, mu, shift)
        X[mu] = U[mu] @ U[mu - 1]


def another_directions_old_value(out, X, U, shift, count):
    X[...] = np.stack([path(U, mu, shift) @ X[mu - 1] for mu in range(count)])


def another_directions_new_value(out, X, U, shift, count):
    for mu in range(count):
        X[mu] = path(U, mu, shift)
    for mu in range(count):
        out[mu] = X[-1 - mu] @ U[mu]


def one_directions_old_value(out, X, U, shift, count):
    X[...] = np.stack([path(U, mu, shift) + X[0] for mu in range(count)])


def much_in_common(out, X, U, shift, count):
    common = path(X, 0, shift) @ X[1] @ X[2]
    for mu in range(count):
        out[mu] = common @ U[mu]
