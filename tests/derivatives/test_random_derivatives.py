"""For random bodies, ⟨vjp(c), v⟩ is NumPy's derivative of ⟨c, results⟩ along v, however it is cut.

With -m "", LATRED_TEST_SEEDS=1000:2000 runs those seeds.
"""

import os

import numpy as np
import pytest
from common import bits, slow_after
from random_passes import BOTH, SITE, SUBSETS, Body, Writer, box_of, cut_at_random, in_numpy

import latred
from latred import Aggregates, Lattice, LatticeField, Slices, blas

SEEDS = range(*map(int, os.environ.get("LATRED_TEST_SEEDS", "9").split(":")))

pytestmark = pytest.mark.filterwarnings("ignore:.*neither stored nor summed")


class SmoothWriter(Writer):
    def body(self):
        kinds = [self._local, self._local, self._sum]
        lines = [self._sum(), *(self.pick(kinds)() for _ in range(self.pick([1, 2, 3])))]
        results = [f"{self.numbers[-1]} * {self._expression(BOTH, 2)} + a"]
        sums = self.numbers[1:] + self.arrays
        results += [f"blas.norm2({self.pick(sums)} * {list(self.values)[-1]})", self.pick(sums)]
        lines.append(f"return {', '.join(results[self.pick([0, 1]) : self.pick([2, 3])])},")
        source = "\n    ".join([f"def body(k: float, {', '.join(self.arguments)}):", *lines])
        return Body(source, self.arguments, ["double"] * 4, self.dims, self.ls, self.region)

    def _expression(self, parities, depth):
        plain = super()._expression(parities, depth)
        forms = ["{}"] * 6 + ["np.exp({} / 8)", "({} * {})", "({} / (2 + abs({})))"]
        return self.pick(forms).format(plain, self._leaf(parities))


def outcome(body, device, cotangents):
    lattice, how = Lattice(body.dims), {"device": device, "ls": body.ls}
    fields = [LatticeField.random(lattice, k, SITE, noise="uniform", **how) for k in range(4)]
    exec(body.source, names := {"np": np, "latred": latred, "blas": blas, "outside": fields[-1]})
    fusion = latred.vjp(latred.fused(names["body"]), ("k", *body.arguments))
    if body.region != "whole":
        boxes = Aggregates(lattice, box_of(body))
        fusion = fusion.over(Slices("t") if body.region == "slices" else boxes)
    views = ((fields[k], SUBSETS[parities]) for k, parities in body.arguments.values())
    args = [x if subset == "full" else getattr(x, subset) for x, subset in views]
    is_field = body.source.split("return")[1].split(",")[0].count("norm2") == 0
    if is_field:
        cotangents = [LatticeField.from_numpy(lattice, cotangents[0], **how), *cotangents[1:]]
    found = fusion(0.75, *args, *cotangents)
    return [x.to_numpy() if isinstance(x, LatticeField) else x for x in found]


@pytest.mark.parametrize("seed", slow_after(0, SEEDS))
def test_a_vjp_is_the_derivative_along_any_direction(device, seed, monkeypatch):
    body, generator = SmoothWriter(seed).body(), np.random.default_rng(seed)
    print(body.source, body._replace(source=...), sep="\n")

    def like(x):
        parts = generator.normal(size=(2, *np.shape(x)))
        return (parts[0] + 1j * parts[1] if np.iscomplexobj(x) else parts[0])[()]

    how, shape = {"ls": body.ls, "noise": "uniform"}, (body.ls or 1, *body.dims[::-1], *SITE)
    fields = [LatticeField.random(Lattice(body.dims), k, SITE, **how) for k in range(4)]
    arrays = [x.to_numpy().reshape(shape) for x in fields]
    cotangents = list(map(like, in_numpy(body, arrays, 0.75)))
    v = [*map(like, arrays[:3]), 0]

    def moved(h):
        results = in_numpy(body, [x + h * y for x, y in zip(arrays, v, strict=True)], 0.75 + h)
        return sum(np.vdot(c, x).real for c, x in zip(cotangents, results, strict=True))

    h = 1e-5
    expected = (8 * (moved(h) - moved(-h)) - (moved(2 * h) - moved(-2 * h))) / (12 * h)
    of_k, *gradients = found = outcome(body, device, cotangents)
    pairs = zip(gradients, body.arguments.values(), strict=True)
    along = np.sum(of_k) + sum(np.vdot(g, v[k]).real for g, (k, _) in pairs)
    assert along == pytest.approx(expected, rel=1e-7, abs=1e-8 * (1 + abs(moved(0))))

    cut_at_random(monkeypatch, seed)
    assert list(map(bits, outcome(body, device, cotangents))) == list(map(bits, found))
