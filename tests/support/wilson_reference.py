"""The Wilson matrix and the plaquette from NumPy and SciPy alone.

`links` is (t, z, y, x, μ, row, column), as `gauge.to_numpy()` gives it. Matrices act on
`field.to_numpy().ravel()`.
"""

import numpy as np
from scipy import sparse

PAULI = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
GAMMA = [
    np.block([[np.zeros((2, 2)), b], [b.conj().T, np.zeros((2, 2))]])
    for b in (1j * PAULI[0], -1j * PAULI[1], 1j * PAULI[2], np.eye(2))
]


def forward_hop(links, mu, spin_matrix):
    """ψ(n) → spin_matrix U_μ(n) ψ(n+μ), antiperiodic in time."""
    sites = np.arange(np.prod(links.shape[:4])).reshape(links.shape[:4])
    u = links[..., mu, :, :].astype(complex)
    if mu == 3:
        u[-1] *= -1
    blocks = np.einsum("ab,nij->naibj", spin_matrix, u.reshape(-1, 3, 3)).reshape(-1, 12, 12)
    columns = np.roll(sites, -1, axis=3 - mu).ravel()
    matrix = sparse.bsr_array((blocks, columns, np.arange(sites.size + 1))).tocsr()
    matrix.eliminate_zeros()
    return matrix


def wilson_matrix(links, mass, weights=(1, 1, 1, 1)):
    """D as a CSR array."""
    one = np.eye(4)
    matrix = (mass + sum(weights)) * sparse.eye_array(links.size // 3, dtype=complex)
    for mu, (gamma, weight) in enumerate(zip(GAMMA, weights, strict=True)):
        ahead, behind = forward_hop(links, mu, one - gamma), forward_hop(links, mu, one + gamma)
        matrix = matrix - weight / 2 * (ahead + behind.conj().T)
    return matrix.tocsr()


def plaquette(links):
    def path(mu, nu):
        return links[..., mu, :, :] @ np.roll(links[..., nu, :, :], -1, axis=3 - mu)

    traces = [np.vdot(path(nu, mu), path(mu, nu)).real for mu in range(4) for nu in range(mu)]
    return sum(traces) / (18 * np.prod(links.shape[:4]))
