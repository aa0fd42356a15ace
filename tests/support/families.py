"""One small piece of work from each family of kernels, none of which waits for the host."""

import numpy as np
from common import bits
from reducers import ARGMAX

import latred
from latred import Segments, Slices, blas, block, timeslice

SHIFT = latred.SiteKernel(
    """template <class Out, class In>
    LATRED_INLINE void shift(const Site& site, Out out, In x, double a) {
      auto values = x.load(site.neighbour(1, 1));
      for (auto& value : values.element) value = Real(a) * value;
      out.store(site, values);
    }""",
    "shift",
    out="write",
    x="stencil",
    a="real",
)

MOMENTA = Slices("t", [(0, 0, 0), (1, 2, -1)])


@latred.fused
def mixing(x, y):
    y[0, :2] += np.array([[0, 1j], [2, 0]]) @ x[0, 1:] * latred.coordinate("t")
    return latred.sum(x.conj().T @ y), blas.norm2(y)


@latred.fused
def smoothing(out, x, mu: int):
    out[...] = x + latred.shift(latred.shift(x, mu, 2)[:, ::-1], "t", -1) * latred.coordinate(mu)
    return blas.re_dot_product(x, out)


@latred.fused
def propagation(x, y):
    """Its contractions are long enough for loops and buffers."""
    m = np.outer(x, np.concatenate([y[0]] * 4))
    square = m.conj().T @ m / 64
    y[...] = (square @ square)[:1, :3] @ latred.expm(np.linalg.inv(m[:, :3] + 9 * np.eye(3)))


@latred.fused
def teamwork(x, y):
    """On a GPU, threads share its sites."""
    m = np.outer(np.concatenate([x[0], latred.shift(x[0], 1)] * 2), np.concatenate([y[0]] * 4))
    blocks = np.stack([m[:6, :6], m[6:, 6:]]) / 16 + np.eye(6)
    functions = latred.expm(np.linalg.inv(blocks)) @ np.linalg.solve(blocks, blocks.mT)
    y[...] = np.linalg.det(blocks).sum() * functions[0, :1, :3]
    return latred.sum((m @ m.T)[:3, :3]), blas.norm2(m)


@latred.fused
def relaxing(x, y):
    """It has sweeps and interludes, with a scratch field and with sums of both kinds between."""
    y += latred.shift(y, 1) @ np.linalg.inv(latred.sum(x.conj().T @ x))
    y /= (size := blas.norm(y))
    return 2 * size


class Work:
    """Fresh, seeded inputs. Each method in FAMILIES changes them, or writes to `outs`."""

    def __init__(self, xp, precision="double", dims=(6, 5, 3, 7)):
        device, lattice = "cpu" if xp is np else "cuda", latred.Lattice(dims)
        self.fields = [
            latred.SpinorField.random(lattice, seed, precision, device, spin=1) for seed in range(5)
        ]
        self.aggregates = latred.Aggregates(lattice, (2, dims[1], 1, 1))
        self.coarse = latred.LatticeField.zeros(self.aggregates.coarse, 2, device=device)
        self.atoms = xp.asarray(np.random.default_rng(1).normal(size=(3, 40_003, 3)))
        self.short = Segments([3, 50, 20], [9, 2000, 0])
        self.long = Segments([40, 1], [39_963, 30])
        self.outs = {
            "number": xp.zeros(1),
            "batch": xp.zeros(2),
            "matrix": xp.zeros((3, 2), complex),
            "slices": xp.zeros(dims[3]),
            "planes": xp.zeros(dims[0]),
            "columns": xp.zeros(3, np.int64),
            "systems": xp.zeros((2, 3)),
            "colours": xp.zeros((3, 3), complex),
            "momenta": xp.zeros((2, dims[3]), complex),
            "phased matrices": xp.zeros((2, dims[3], 2, 1), complex),
            "structure": xp.asarray(np.zeros(2)).view(ARGMAX.output),
        }

    def state(self):
        arrays = [field.to_numpy() for field in (*self.fields, self.coarse)]
        return [bits(array) for array in (*arrays, self.atoms, *self.outs.values())]

    def blas(self):
        x, y, z = self.fields[:3]
        blas.axpy_norm(0.3, x, y, out=self.outs["number"])
        blas.axpy_norm(self.outs["number"], x, z, out=self.outs["number"])

    def batch(self):
        blas.axpy_norm([0.3, -0.7], self.fields[:2], self.fields[2:4], out=self.outs["batch"])

    def block(self):
        x, y = self.fields[:3], self.fields[3:]
        block.c_dot_product(x, y, out=self.outs["matrix"])
        block.caxpy(self.outs["matrix"], x, y)
        block.rotate(x, np.arange(9).reshape(3, 3) * 0.1j)

    def sliced_block(self):
        x, y = self.fields[:2], self.fields[2]
        matrices = block.c_dot_product.over(Slices())(x, y, out=self.outs["phased matrices"][0])
        block.caxpy.over(Slices())(matrices, x, y)
        block.rotate.over(Slices("x"))(
            x, np.arange(4.0 * len(self.outs["planes"])).reshape(-1, 2, 2)
        )

    def timeslice(self):
        x, y = self.fields[:2]
        timeslice.norm2(x, out=self.outs["slices"])
        timeslice.axpby(self.outs["slices"], x, np.arange(self.outs["slices"].size) / 3, y)
        timeslice.norm2(y, "x", out=self.outs["planes"])

    def reduce(self):
        latred.reduce(self.atoms[0], "argmax", axis=0, out=self.outs["columns"])
        latred.reduce(self.atoms[1], "sum", init=1, out=self.outs["number"])
        latred.transform_reduce(list(self.atoms[:2]), abs, "max", out=self.outs["batch"])

    def reducer(self):
        latred.reduce(self.atoms, ARGMAX, out=self.outs["structure"])

    def segments(self):
        self.short.normalize(self.atoms[0])
        self.long.center(self.atoms[1])
        self.short.conjugate_gradient(*self.atoms)
        self.long.reduce(self.atoms[2], out=self.outs["systems"])

    def site_kernel(self):
        SHIFT(self.fields[0], self.fields[1], 0.3)

    def site_fusion(self):
        mixing(*self.fields[:2], out=(self.outs["colours"], self.outs["number"]))

    def stencil(self):
        smoothing(*self.fields[:2], 1, out=self.outs["number"])

    def passes(self):
        relaxing(*self.fields[:2], out=self.outs["number"])

    def loops(self):
        propagation(*self.fields[:2])

    def teams(self):
        teamwork(*self.fields[:2], out=(self.outs["colours"], self.outs["number"]))

    def momenta(self):
        x, y, z = self.fields[:3]
        blas.axpy_norm.over(MOMENTA)(0.3, x, y, out=self.outs["momenta"])
        block.c_dot_product.over(MOMENTA)([x, y], [z], out=self.outs["phased matrices"])

    def boxes(self):
        x, y = self.fields[:2]
        blas.axpy.over(self.aggregates)(blas.norm2.over(self.aggregates)(x), x, y)

    def transfers(self):
        fine, *basis = self.fields[:3]
        self.aggregates.orthonormalize(basis)
        self.aggregates.restrict(self.coarse, basis, fine)
        self.aggregates.prolong(fine, basis, self.coarse)

    def operators(self):
        x, y, z = self.fields[:3]
        z[...] = 0.5 * x - y / 3  # through two temporaries


FAMILIES = [name for name in vars(Work) if not name.startswith("_") and name != "state"]


def outcome(xp, family, **options):
    work = Work(xp, **options)
    getattr(work, family)()
    return work.state()
