"""The work to be timed: latred's call, and the plain arrays on which peers do the same."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import latred
from latred import Lattice, SpinorField, blas, block, qcd, solvers, timeslice
from latred.bench import peers
from latred.bench.peers import Call
from latred.hints import Precision
from latred.storage.devices import library

# With modulus 1, repeated updates neither overflow nor decay to zero.
_COEFFICIENTS = {"real": 1.0, "complex": 0.6 + 0.8j}
_MASS, _RTOL = 0.5, 1e-8


class Setting(NamedTuple):
    """Wilson fields of one size and precision, on one device."""

    dims: tuple[int, ...]
    precision: Precision
    device: str

    @property
    def is_plain(self) -> bool:
        return self.precision in ("double", "single")

    @property
    def lattice(self) -> str:
        return "×".join(map(str, self.dims))

    def fields(self, count: int) -> list[SpinorField]:
        lattice = Lattice(self.dims)
        return [
            SpinorField.random(lattice, seed, self.precision, self.device, noise="uniform")
            for seed in range(count)
        ]

    def reals(self, count: int | None) -> Any:
        """A flat array; by default, with as many real numbers as a field."""
        dtype = np.float64 if self.precision == "double" else np.float32
        generator = library(self.device).random.default_rng(0)
        return generator.standard_normal(count or 24 * math.prod(self.dims), dtype=dtype)


@dataclass
class Case:
    """`run` moves `bytes`. A peer's function named `task` does the same work on `inputs()`."""

    setting: Setting
    bytes: int
    run: Call
    task: str = ""
    inputs: Callable[[], Sequence[Any]] = tuple
    own_rivals: dict[str, list[Call]] = field(default_factory=dict)
    updated: Sequence[SpinorField] = ()

    def forms(self, only: str | None = None) -> dict[str, list[Call]]:
        """latred's call and each peer's ways to do the same, or only one's."""
        forms = {"latred": [self.run], **self.own_rivals}
        if self.setting.is_plain and only not in forms:
            able = peers.able_to(self.task, self.setting.device, only)
            inputs = self.inputs() if able else ()
            forms |= {name: list(ways(*inputs)) for name, ways in able.items()}
        return {name: ways for name, ways in forms.items() if ways and only in (None, name)}


def _flat(*fields: SpinorField) -> list[Any]:
    return [x.data.reshape(-1) for x in fields]


def _stacked(*sets: list[SpinorField]) -> list[Any]:
    return [library(fields[0].device).stack(_flat(*fields)) for fields in sets]


def blas_call(name: str, setting: Setting) -> Case:
    function = getattr(blas, name)
    roles = [role for _, role, *_ in function._formula.parameters]
    fields = setting.fields(roles.count("field"))
    unused = iter(fields)
    args = [_COEFFICIENTS.get(role) or next(unused) for role in roles]

    def inputs() -> list[Any]:
        return [_flat(arg)[0] if isinstance(arg, SpinorField) else arg for arg in args]

    run = partial(function, *args)
    return Case(setting, function.bytes(*args), run, name, inputs, updated=fields[-1:])


def batch(setting: Setting, members: int = 16) -> Case:
    fields = setting.fields(2 * members)
    xs, ys = fields[:members], fields[members:]
    pairs = list(zip(xs, ys, strict=True))
    loop: Call = lambda: [blas.axpy_norm(1.0, x, y) for x, y in pairs]  # noqa: E731
    run = partial(blas.axpy_norm, 1.0, xs, ys)
    return Case(setting, 3 * members * xs[0].nbytes, run, own_rivals={"single calls": [loop]})


def slice_norms(setting: Setting) -> Case:
    (x,) = setting.fields(1)
    run = partial(timeslice.norm2, x)
    return Case(setting, x.nbytes, run, "slice_norms", lambda: [x.data.reshape(2, x.shape[1], -1)])


def block_dot(setting: Setting, n: int = 8, m: int = 8) -> Case:
    fields = setting.fields(n + m)
    xs, ys = fields[:n], fields[n:]
    run = partial(block.c_dot_product, xs, ys)
    return Case(setting, (n + m) * xs[0].nbytes, run, "block_dot", lambda: _stacked(xs, ys))


def block_caxpy(setting: Setting, n: int = 8, m: int = 8) -> Case:
    fields = setting.fields(n + m)
    xs, ys = fields[:n], fields[n:]
    matrix = np.exp(1j * np.arange(n * m)).reshape(n, m).astype(xs[0].dtype)
    return Case(
        setting,
        (n + 2 * m) * xs[0].nbytes,
        partial(block.caxpy, matrix, xs, ys),
        "block_caxpy",
        lambda: [library(setting.device).asarray(matrix), *_stacked(xs, ys)],
        updated=ys,
    )


def reduction(op: str, setting: Setting, count: int | None = None) -> Case:
    x = setting.reals(count)
    return Case(setting, x.nbytes, partial(latred.reduce, x, op), f"reduce_{op}", lambda: [x])


def segment_sums(setting: Setting, count: int | None = None, skewed: bool = False) -> Case:
    """Systems of 50 to 150 elements; if `skewed`, up to 4000 of them around one with the rest."""
    x, xp = setting.reals(count), library(setting.device)
    pairs = min(2000, x.size // 400) if skewed else x.size // 200
    swings = np.random.default_rng(0).integers(-50, 51, pairs)
    rest = [x.size - 200 * pairs] * (x.size > 200 * pairs)
    counts = np.concatenate([100 + swings, rest, 100 - swings]).astype(int)
    bounds = np.concatenate([[0], np.cumsum(counts)])
    segments = latred.Segments(bounds[:-1], counts)
    run = partial(segments.reduce, x, out=xp.zeros(len(counts)))
    return Case(setting, x.nbytes, run, "segment_sums", lambda: [x, xp.asarray(bounds)])


def cg_iteration(setting: Setting) -> Case:
    """The ten passes that CG makes beside its operator."""
    x, r, p, ap = setting.fields(4)

    def run() -> None:
        blas.re_dot_product(p, ap)
        blas.axpy_norm(1.0, ap, r)
        blas.axpy_zpbx(1.0, p, x, r, 1.0)

    return Case(setting, 10 * x.nbytes, run)


def cg_solve(setting: Setting) -> Case:
    """The Wilson normal equations. Its bytes are those of ten passes an iteration."""
    b = setting._replace(precision="double").fields(1)[0]
    wilson = qcd.Wilson(qcd.weak_field(b.lattice, 0, setting.device), _MASS)
    solve = partial(solvers.cg, wilson.normal, b, rtol=_RTOL)
    if setting.precision != "double":
        solve = partial(solvers.mixed_cg, wilson.normal, b, rtol=_RTOL, precision=setting.precision)
    out = b.zeros_like()

    def matvec(vector: Any) -> Any:
        wilson.normal(out, SpinorField(b.lattice, vector.reshape(b.shape)))
        return out.data.reshape(-1)

    traffic = 10 * b.zeros_like(setting.precision).nbytes * solve().iterations
    return Case(setting, traffic, lambda: solve().x, "cg", lambda: [matvec, *_flat(b), _RTOL])


ON_PLAIN_ARRAYS: dict[str, Callable[..., Case]] = {
    "reduce.sum": partial(reduction, "sum"),
    "reduce.max": partial(reduction, "max"),
    "reduce.argmax": partial(reduction, "argmax"),
    "segments": segment_sums,
    "segments.skewed": partial(segment_sums, skewed=True),
}
CASES: dict[str, Callable[..., Case]] = {
    **{name: partial(blas_call, name) for name in blas.__all__},
    "batch": batch,
    "timeslice.norm2": slice_norms,
    "block.c_dot_product": block_dot,
    "block.caxpy": block_caxpy,
    **ON_PLAIN_ARRAYS,
    "cg.iteration": cg_iteration,
    "cg": cg_solve,
}
