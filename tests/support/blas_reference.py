"""What each blas operation promises, in NumPy, and the tools to hold latred to it."""

import itertools
import math
import re
from typing import NamedTuple

import numpy as np
from common import host

import latred

PRECISIONS = ("quarter", "half", "single", "double")
LARGEST_CODE = {"half": 32767, "quarter": 127}
WILSON, STAGGERED, COARSE = SITE_SHAPES = (4, 3), (1, 3), (2, 5)

# All exact in float32, and no two alike, so that a swapped pair shows.
COEFFICIENTS = {
    "a": -3.0, "b": 0.5, "c": 1.25, "alpha": 2 - 1j, "beta": -0.5 + 3j, "gamma": 1.5 + 0.25j,
    "z_dot_x": 1 + 2j, "z_norm2": 4.0,
}  # fmt: skip


def dot(x, y):
    terms = (x.conj() * y).ravel()
    return complex(math.fsum(terms.real), math.fsum(terms.imag))


def re_dot(x, y):
    return dot(x, y).real


def n2(x):
    return re_dot(x, x)


def reals(x):
    return np.stack([x.real, x.imag], -1).ravel() if np.iscomplexobj(x) else x.ravel()


def deviation(x, y):
    errors = abs(reals(x - y))
    d = float(errors.max(initial=0))
    with np.errstate(divide="ignore"):
        return d, float(d / np.float64(abs(reals(y))[errors == d].min())) if d else 0.0


def heavy_quark(x, r):
    x_site, r_site = ((f.conj() * f).real.sum(axis=tuple(range(1, f.ndim))) for f in (x, r))
    ratios = np.divide(r_site, x_site, out=np.ones(len(x)), where=x_site > 0)
    return n2(x), n2(r), math.fsum(ratios) / max(len(x), 1)


class Contract(NamedTuple):
    name: str
    parameters: list[str]
    steps: str
    returns: str
    passes: int
    higher: list[str]

    @property
    def fields(self):
        return [name for name in self.parameters if name not in COEFFICIENTS]

    @property
    def written(self):
        return set(re.findall(r"(\w+)(?:\[:\] | [-+*])=", self.steps))

    def arguments(self, fields, coefficients=COEFFICIENTS):
        return [{**coefficients, **fields}[name] for name in self.parameters]

    def expect(self, arrays, coefficients=COEFFICIENTS):
        """Update the NumPy arrays in place, and return the results."""
        names = {**globals(), **coefficients, **arrays}
        exec(self.steps, names)
        return eval(self.returns or "None", names)

    def run(self, fields, coefficients=COEFFICIENTS, **options):
        return getattr(latred.blas, self.name)(*self.arguments(fields, coefficients), **options)

    def mix(self, low, high):
        return {name: high if name in self.higher else low for name in self.fields}

    @property
    def mixes(self):
        """The pairs of different precisions that it takes: the others', and the higher fields'."""
        pairs = itertools.permutations if self.name in ("copy", "vdot") else itertools.combinations
        return list(pairs(PRECISIONS, 2)) if self.higher else []


# name and parameters | steps | results | passes over fields | fields that may be higher
_TABLE = """
zero x | x[:] = 0 | | 1 |
copy dst src | dst[:] = src | | 2 | dst
ax alpha x | x *= alpha | | 2 |
axy alpha x y | y[:] = alpha*x | | 2 |
xpy x y | y += x | | 3 | y
mxpy x y | y -= x | | 3 | y
axpy a x y | y += a*x | | 3 | y
xpay x a y | y[:] = x + a*y | | 3 | y
axpby a x b y | y[:] = a*x + b*y | | 3 | y
xpayz x a y z | z[:] = x + a*y | | 3 | y z
axpbyz a x b y z | z[:] = a*x + b*y | | 3 | y z
axpbypczw a x b y c z w | w[:] = a*x + b*y + c*z | | 4 |
caxpy alpha x y | y += alpha*x | | 3 | y
caxpby alpha x beta y | y[:] = alpha*x + beta*y | | 3 |
cxpaypbz x alpha y beta z | z[:] = x + alpha*y + beta*z | | 4 |
caxpbypz alpha x beta y z | z += alpha*x + beta*y | | 4 |
caxpbypczpw alpha x beta y gamma z w | w += alpha*x + beta*y + gamma*z | | 5 |
axpy_zpbx a x y z b | y += a*x; x[:] = z + b*x | | 5 | y
axpy_bzpcx a x y b z c | y += a*x; x[:] = b*z + c*x | | 5 | y
caxpy_bzpx alpha x y beta z | y += alpha*x; x += beta*z | | 5 | y
caxpy_bxpz alpha x y beta z | y += alpha*x; z += beta*x | | 5 | y
caxpbypz_ymbw alpha x beta y z w | z += alpha*x + beta*y; y -= beta*w | | 6 |
cabxpy_ax a beta x y | x *= a; y += beta*x | | 4 |
caxpy_xmaz alpha x y z | y += alpha*x; x -= alpha*z | | 5 |
caxpy_xmaz_mr a x y z z_dot_x z_norm2 | s = a*z_dot_x/z_norm2; y += s*x; x -= s*z | | 5 |
triple_cg_update a b x y z w | y += a*w; z -= a*x; w[:] = z + b*w | | 7 | y
norm2 x | | n2(x) | 1 |
norm x | | math.sqrt(n2(x)) | 1 |
norm1 x | | math.fsum(abs(x).ravel()) | 1 |
max_abs x | | float(abs(reals(x)).max(initial=0)) | 1 |
max_deviation x y | | deviation(x, y) | 2 | y
re_dot_product x y | | re_dot(x, y) | 2 |
re_dot_product_norm_a x y | | re_dot(x, y), n2(x) | 2 |
c_dot_product x y | | dot(x, y) | 2 |
vdot x y | | dot(x, y) if x.dtype.kind == 'c' else re_dot(x, y) | 2 | y
c_dot_product_norm_a x y | | dot(x, y), n2(x) | 2 |
c_dot_product_norm_b x y | | dot(x, y), n2(y) | 2 |
c_dot_product_norm_ab x y | | dot(x, y), n2(x), n2(y) | 2 |
axpy_norm a x y | y += a*x | n2(y) | 3 |
axpbyz_norm a x b y z | z[:] = a*x + b*y | n2(z) | 3 |
xmy_norm x y | y[:] = x - y | n2(y) | 3 | y
caxpy_norm alpha x y | y += alpha*x | n2(y) | 3 | y
caxpby_norm alpha x beta y | y[:] = alpha*x + beta*y | n2(y) | 3 | y
axpy_re_dot a x y | y += a*x | re_dot(x, y) | 3 |
axpy_cg_norm a x y | y0 = y.copy(); y += a*x | n2(y), re_dot(y, y - y0) | 3 | y
caxpy_dot_zy alpha x y z | y += alpha*x | dot(z, y) | 4 |
xpay_c_dot_zy x a y z | y[:] = x + a*y | dot(z, y) | 4 |
cabxpy_ax_norm a beta x y | x *= a; y += beta*x | n2(y) | 4 |
cabxpyz_ax_norm a beta x y z | x *= a; z[:] = y + beta*x | n2(z) | 4 |
caxpy_xmaz_norm_x alpha x y z | y += alpha*x; x -= alpha*z | n2(x) | 5 |
caxpbypz_ymbw_c_dot_product_uy_norm_y alpha x beta y z w u \
    | z += alpha*x + beta*y; y -= beta*w | dot(u, y), n2(y) | 7 | z
heavy_quark_residual_norm x r | | heavy_quark(x, r) | 2 |
xpy_heavy_quark_residual_norm x y r | | heavy_quark(x + y, r) | 3 | y
triple_cg_reduction x y z | | n2(x), n2(y), re_dot(y, z) | 3 |
quadruple_cg_reduction x y z | | n2(x), n2(y), re_dot(y, z), n2(z) | 3 |
quadruple_cg3_init_norm a x y z w v | z[:] = x; w[:] = y; x += a*y; y -= a*v | n2(y) | 7 |
quadruple_cg3_update_norm a b x y z w v | x0, y0 = x.copy(), y.copy(); \
    x[:] = b*(x + a*y) + (1-b)*z; y[:] = b*(y - a*v) + (1-b)*w; z[:] = x0; w[:] = y0 | n2(y) | 9 |
"""


def _contract(row):
    call, steps, returns, passes, higher = (cell.strip() for cell in row.split("|"))
    name, *parameters = call.split()
    return Contract(name, parameters, steps, returns, int(passes), higher.split())


CONTRACTS = {contract.name: contract for contract in map(_contract, _TABLE.strip().splitlines())}


def integers(rng, shape):
    """Complex numbers so simple that every step of an operation is exact, even in float32."""
    return rng.integers(-20, 21, (*shape, 2)) @ np.array([1, 1j])


def normals(rng, shape):
    return rng.normal(size=(*shape, 2)) @ np.array([1, 1j])


def make_field(values, precision, device):
    """A field with one site for each row of `values`."""
    kind = np.float64 if precision == "double" else np.float32
    array = values.astype(np.result_type(kind, np.complex64) if np.iscomplexobj(values) else kind)
    return latred.as_field(array, site_shape=values.shape[1:]).to(device=device).to(precision)


def decoded(field):
    """A field's values in float64, without the help of a kernel."""
    if field.precision in LARGEST_CODE:
        values = field.codes().astype(np.float32) * field.scales()[:, None]
        values = values.view(field.dtype).reshape(field.shape)
    else:
        values = host(field.data)
    return values.astype(np.result_type(values, float))


def stored(field):
    """Every bit that a field holds."""
    if field.precision in LARGEST_CODE:
        return field.codes().tobytes(), field.scales().tobytes()
    return field.to_numpy().tobytes()


def as_tuple(results):
    return () if results is None else results if isinstance(results, tuple) else (results,)


def site_peaks(values):
    parts = np.maximum(abs(values.real), abs(values.imag))
    return parts.max(axis=tuple(range(1, values.ndim)), keepdims=True)


def assert_within_rounding(contract, fields, coefficients=COEFFICIENTS):
    """Run an operation on numbers near 1, and bound the error of each element and result."""
    arrays = {name: decoded(field) for name, field in fields.items()}
    before = {name: stored(field) for name, field in fields.items()}
    in_double = any(field.precision == "double" for field in fields.values())
    working_error = 128 * np.finfo(float if in_double else np.float32).eps

    expected = as_tuple(contract.expect(arrays, coefficients))
    results = as_tuple(contract.run(fields, coefficients))

    size = arrays[contract.fields[0]].size
    for result, wanted in zip(results, expected, strict=True):
        assert abs(result - wanted) <= working_error * (abs(wanted) + math.sqrt(size))
    for name, field in fields.items():
        if name not in contract.written:
            assert stored(field) == before[name]
            continue
        step = 0 if field.precision == "double" else 2.0**-22
        step += 0.5 / LARGEST_CODE.get(field.precision, math.inf)
        bound = working_error + step * site_peaks(arrays[name])
        assert (site_peaks(decoded(field) - arrays[name]) <= bound).all()
