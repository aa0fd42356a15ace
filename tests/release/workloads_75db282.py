"""Work whose bits commit 75db282 fixed. It uses only public names, so any later tree can run it.

Inputs come from latred's own noise, since NumPy's random streams may change between versions.
"""

import hashlib
import inspect
import json
import subprocess
import sys
from functools import partial

import numpy as np

import latred
from latred import Lattice, Segments, SpinorField, blas, block, qcd, solvers, timeslice, tuning

PRECISIONS = ("double", "single", "half", "quarter")
PAIRS = [(low, high) for k, high in enumerate(PRECISIONS) for low in PRECISIONS[k + 1 :]]
LATTICE = Lattice((6, 5, 3, 7))
MODULES = latred, blas, block, timeslice, solvers, tuning, qcd
SOLVES = {"default": (), "weak_field.lime": ("weak_field.lime",)}
COEFFICIENTS = {"Real": 0.7310585786300049, "Complex": -0.3 + 1.1j}


def digest(value):
    """A hash of the types, shapes and bits of numbers, arrays and fields."""
    if isinstance(value, list | tuple):
        content = " ".join(map(digest, value)).encode()
    elif isinstance(value, latred.Field) and value.precision in ("half", "quarter"):
        return digest([value.codes(), value.scales()])
    elif isinstance(value, latred.Field):
        return digest(value.to_numpy())
    else:
        array = value.get() if hasattr(value, "get") else np.asarray(0 if value is None else value)
        content = f"{array.dtype} {array.shape}".encode() + array.tobytes()
    return hashlib.sha256(content).hexdigest()[:16]


def fields(device, precision, count, first=0, lattice=LATTICE, **site):
    seeds = range(first, first + count)
    return [SpinorField.random(lattice, seed, precision, device, **site) for seed in seeds]


def numbers(*shape):
    values = SpinorField.random(LATTICE, 99, device="cpu").data.ravel()
    return values[: np.prod(shape)].reshape(shape)


def noise(device, precision):
    kinds = ("gaussian", "uniform", "z2", "z4")
    return [fields(device, precision, 1, noise=kind, ls=2, subset="odd") for kind in kinds]


def operation(name, device, precision):
    function, site = getattr(blas, name), {"spin": 1}
    roles = [p.annotation for p in inspect.signature(function).parameters.values()]
    operands = fields(device, precision, roles.count("Array"), **site)
    unused = iter(operands)
    args = [COEFFICIENTS.get(role) or next(unused) for role in roles if isinstance(role, str)]
    return function(*args), operands


def wilson_sites(device, precision):
    x, y = fields(device, precision, 2)
    reductions = blas.axpy_cg_norm(0.3, x, y), blas.heavy_quark_residual_norm(x, y)
    return reductions, blas.c_dot_product(x, y), y


def mixed(device, low, high):
    (x,), (y,) = fields(device, low, 1), fields(device, high, 1, first=1)
    return blas.axpy_cg_norm(0.3, x, y), blas.axpy_zpbx(0.3, x, y, x.copy(), -1.7), x, y, y.to(low)


@latred.fused
def _own(a: latred.Real, beta: latred.Complex, x, y):
    y[...] = np.where(x.real > a, beta * x.conj(), y / beta) + np.sqrt(abs(y)) ** 3
    x *= np.maximum(a, y.imag)
    return blas.c_dot_product(x, y), blas.max_abs(y)


def fusion(device, precision):
    x, y = fields(device, precision, 2, spin=1)
    return _own(0.1, 0.3 - 2j, x, y), x, y


def batch(device, precision):
    x, *ys = fields(device, precision, 4, spin=1)
    return blas.axpy_norm([0.3, -0.7, 1.9], x, ys), ys


def block_products(device, low, high):
    xs, ys = fields(device, low, 35), fields(device, high, 19, first=35)
    products = [block.c_dot_product(xs[:n], ys[:m]) for n, m in ((16, 1), (3, 5), (35, 19))]
    return products, block.re_dot_product(xs[:9], ys[:8]), block.h_dot_product(xs[:19], ys)


def small_site_products(device, precision):
    xs = fields(device, precision, 5, spin=1)
    plain = [x.data.reshape(-1) for x in xs] if precision in PRECISIONS[:2] else xs
    return block.c_dot_product(xs[:3], xs[3:]), block.c_dot_product(plain[:3], plain[3:])


def block_updates(device, low, high):
    xs, ys = fields(device, low, 35), fields(device, high, 19, first=35)
    for n, m in ((16, 1), (3, 5), (35, 19)):
        block.caxpy(numbers(n, m), xs[:n], ys[:m])
    block.axpy(numbers(17, 9).real, xs[:17], ys[:9])
    block.caxpy_u(numbers(19, 19), xs[:19], ys)
    block.axpy_l(numbers(9, 9).real, xs[:9], ys[:9])
    block.caxpy_bxpz(numbers(4), xs[:4], ys[0], 0.3j, xs[4])
    return xs[4], ys


def block_in_place(device, precision):
    xs = fields(device, precision, 35)
    block.rotate(xs, numbers(35, 19))
    block.rotate(xs[:3], numbers(3, 3).real)
    block.caxpyz(numbers(4, 2), xs[:4], xs[4:6], xs[6:8])
    block.axpy_bzpcx([0.3, 0.7], xs[:2], xs[2:4], 1.1, xs[4], [0.1, -2.0])
    return xs


def slices(device, precision):
    x, y = fields(device, precision, 2, spin=1)
    timeslice.caxpby(numbers(7), x, 0.3j, y)
    timeslice.ax(numbers(7).real, x)
    timeslice.swap(2, x, y)
    return [timeslice.c_dot_product(x, y, axis) for axis in "xyzt"], timeslice.norm2(x), x, y


class Lowest(latred.Reducer):
    output = np.dtype([("offset", np.int64), ("value", np.float64)])

    def initialize_body(self, dst):
        return f"{dst}->offset = INT64_MAX; {dst}->value = INFINITY;"

    def transform_body(self, dst, src, offset):
        return f"{dst}->offset = {offset}; {dst}->value = {src}->y;"

    def combine_body(self, accumulated, value):
        return f"if ({value}->value < {accumulated}->value) *{accumulated} = *{value};"


def generic(device, precision):
    x, y = fields(device, precision, 2, spin=1)
    return (
        latred.reduce(x, init=0.1),
        latred.reduce(x, axis=0),
        latred.reduce(x, Lowest()).item(),
        latred.transform_reduce([x, y], abs),
        latred.transform_reduce(x, lambda z: z.real * z.imag, "argmin"),
        Segments([3, 400], [300, 200]).reduce(x),
    )


def segments(device, precision):
    lattice = Lattice((10, 10, 10, 15))
    f, g, d = (
        x.data.real.reshape(-1, 3).copy() for x in fields(device, precision, 3, 0, lattice, spin=1)
    )
    short, long = Segments([3, 50, 20], [9, 2000, 0]), Segments([40, 1], [14_000, 30])
    short.normalize(f)
    long.center(g)
    short.conjugate_gradient(f, g, d, steepest=True)
    long.conjugate_gradient(f, g, d)
    return f, g, d, long.reduce(d, "max"), latred.reduce(f, "argmax", axis=0)


def _wilson(device):
    lattice = Lattice((4, 2, 2, 4))
    return qcd.Wilson(qcd.weak_field(lattice, 1, device), 0.5), lattice


def site_kernel(device, precision):
    wilson, lattice = _wilson(device)
    x, y = fields(device, precision, 2, lattice=lattice)
    wilson.normal(y, x)
    return y, qcd.plaquette(qcd.weak_field(lattice, 2, device))


def solver(name, options, device):
    wilson, lattice = _wilson(device)
    (b,) = fields(device, "double", 1, lattice=lattice)
    result = getattr(solvers, name)(wilson.normal, b, **options)
    return result.x, result.iterations, result.residuals


_BY_PRECISION = (noise, wilson_sites, fusion, batch, small_site_products, block_in_place)
_BY_PRECISION += (slices, generic, site_kernel)
_SOLVERS = {
    "cg": {},
    "mixed_cg": {"precision": "half"},
    "multishift_cg": {"shifts": [0.0, 0.5]},
    "bicgstab": {},
    "gcr": {},
}

WORKLOADS = {
    **{
        f"blas.{name} {p}": partial(operation, name, precision=p)
        for k, name in enumerate(name for name in blas.__all__ if name != "vdot")  # which is newer
        for p in ("double", PRECISIONS[1 + k % 3])
    },
    **{f"{f.__name__} {p}": partial(f, precision=p) for f in _BY_PRECISION for p in PRECISIONS},
    **{f"segments {p}": partial(segments, precision=p) for p in PRECISIONS[:2]},
    **{f"mixed {low} {high}": partial(mixed, low=low, high=high) for low, high in PAIRS},
    **{
        f"{f.__name__} {low} {high}": partial(f, low=low, high=high)
        for f in (block_products, block_updates)
        for low, high in [*zip(PRECISIONS, PRECISIONS, strict=True), *PAIRS[:2], PAIRS[3]]
    },
    **{f"solvers.{name}": partial(solver, name, options) for name, options in _SOLVERS.items()},
}


def fingerprint(*arguments, folder=None):
    command = [sys.executable, "-m", "latred", "solve", "--json", *map(str, arguments)]
    return json.loads(subprocess.check_output(command, cwd=folder))["fingerprint"]


def parameters(thing):
    """The name, the kind and the default of each, if the thing is latred's and can be called."""
    ours = getattr(thing, "__module__", "").startswith("latred") and callable(thing)
    if not ours or (inspect.isclass(thing) and issubclass(thing, dict | str | Exception)):
        return []
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(thing).parameters.values()
    ]


def stored_objects():
    """What users may have pickled. The stored file also has the "header" of an ILDG file."""
    lattice = Lattice((2, 2, 1, 2))
    with latred.profile() as profile:
        blas.norm2(np.ones(3))
    profile["norm2"].seconds = 0.5
    body = "template <class X> void clear(const Site& site, X x) { x.store(site, {}); }"
    return {
        **{p: fields("cpu", p, 1, lattice=lattice, spin=1)[0] for p in PRECISIONS},
        "odd with a fifth dimension": fields("cpu", "half", 1, 1, lattice, spin=1, ls=2)[0].odd,
        "plain": latred.as_field(numbers(4, 3).real[::2], site_shape=3),
        "lattice": lattice,
        "segments": Segments([3, 0], [2, 1]),
        "result": solvers.cg(np.diag([1.0, 2.0]), np.ones(2)),
        "policies": [latred.Policy(96, 3, 1, "RAKING", "CS"), latred.CpuPolicy(128)],
        "tune key": latred.TuneKey("norm2", "kernel", "processor", 1, 2, 3),
        "profile": profile,
        "operation": blas.axpy_norm,
        "site kernel": latred.SiteKernel(body, "clear", x="write"),
    }


def tuned_calls():
    """The calls whose entries the stored tune cache has."""
    x, y = fields("cpu", "half", 2, spin=1)
    blas.axpy_norm(2.0, np.ones(1024), np.ones(1024))
    blas.norm2([x, y])
    timeslice.norm2(x)
