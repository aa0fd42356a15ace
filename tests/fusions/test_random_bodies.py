"""Random bodies do what NumPy does with the same lines.

With -m "", LATRED_TEST_SEEDS=1000:2000 runs those seeds. A failure prints its body and its fields.
"""

import os

import numpy as np
import pytest
import sitewise
from common import gaussian_integers, slow_after
from random_bodies import View, random_body, style_of

import latred
from latred import Lattice, LatticeField, blas
from latred.fusions.checked_call import check_call
from latred.fusions.formula_call import FormulaOperation
from latred.fusions.parities import NeedsPasses
from latred.regions import WHOLE

# A change to the generator gives each seed another body. These four must then be found again.
HARD_SEEDS = {
    36: "a looped update of one field by another, which is stored next",
    91: "a fixed-point copy of a field that is stored next",
    20: "a loop over directions that stores a parity, and reads it through the full field",
    129: "a stored parity that is shifted across an odd extent, through the full field",
}
SEEDS = sorted({*range(45), *HARD_SEEDS})
if chosen := os.environ.get("LATRED_TEST_SEEDS"):
    SEEDS = range(*map(int, chosen.split(":")))

STORAGE_ERRORS = {"double": 0, "single": 2.0**-23, "half": 1 / 32767, "quarter": 1 / 127}

pytestmark = pytest.mark.filterwarnings("ignore:.*neither stored nor summed")


def tame(m):
    return m / (1 + np.linalg.norm(m))


def function_of(body, **modules):
    names = {"np": np, "tame": tame, **modules}
    exec(body.source, names)
    return names["body"]


def shape_of(body):
    return ((body.ls,) if body.ls else ()) + body.dims[::-1]


def fields_of(body, device):
    """Halves or quarters of small integers: arithmetic is exact, and products do not grow fast."""
    for seed, field in enumerate(body.fields):
        values = np.round(gaussian_integers(seed, *shape_of(body), *field.site_shape) / 4)
        values = (values.real if field.is_real else values) / (2 if values.shape[-1] < 6 else 4)
        made = LatticeField.from_numpy(
            Lattice(body.dims), values, field.precision, device, ls=body.ls
        )
        yield made.to(layout="planes") if field.in_planes else made


def call_of(body, fields):
    """The fusion, and its arguments."""

    def argument(view):
        field = fields[view.field]
        field = field if view.subset == "full" else getattr(field, view.subset)
        return field if view.direction is None else field.site[view.direction]

    fusion = latred.fused(fma=body.fma)(function_of(body, latred=latred, blas=blas))
    return fusion, [argument(x) if isinstance(x, View) else x for x in body.arguments.values()]


def in_numpy(body, before, real, is_one_pass=True):
    """The fields after the body, and then its results, in this working precision."""
    arrays, shape = [sitewise.rounded(array, real).copy() for array in before], shape_of(body)

    def sites(subset):
        parities = {"full": (0, 1), "even": (0,), "odd": (1,)}[subset]
        return [s for s in np.ndindex(shape) if sum(s[-len(body.dims) :]) % 2 in parities]

    def argument(view):
        is_paired = body.pairs_parities and view.subset != body.subset
        index = ... if view.direction is None else view.direction
        views = {
            (*s[:-1], s[-1] ^ is_paired): arrays[view.field][s][index] for s in sites(view.subset)
        }
        return sitewise.Sitewise(views, real)

    def as_array(result):
        if not isinstance(result, sitewise.Sitewise):
            return result
        array = np.zeros(shape + next(iter(result.arrays.values())).shape, complex)
        for site in covered or result.arrays:
            array[site] = result.arrays[site]
        return array

    covered = sites(body.subset) if is_one_pass else None
    function = function_of(body, **sitewise.modules(shape, bool(body.ls), covered, real))
    results = function(
        *(argument(x) if isinstance(x, View) else x for x in body.arguments.values())
    )
    return arrays + [as_array(result) for result in results or ()]


def tolerances(body, expected, rough):
    """Of the working precision. NumPy's own errors in single show how much rounding can do."""
    errors = [abs(x - y).max() for x, y in zip(expected, rough, strict=True)]
    if not any(errors) and not body.has_functions:
        return errors
    passed = (body.fields[x.field] for x in body.arguments.values() if isinstance(x, View))
    scale = 2.0**-29 if any(field.precision == "double" for field in passed) else 1
    return [
        32 * scale * (error + 2.0**-24 * abs(x).max())
        for x, error in zip(expected, errors, strict=True)
    ]


def storage_error(field, expected):
    largest = abs(expected).max(tuple(range(-len(field.site_shape), 0)), keepdims=True)
    return STORAGE_ERRORS[field.precision] * largest


def is_refused(body, call):
    try:
        call()
    except ValueError as error:
        if not (body.is_rash and "overlaps" in str(error)):
            raise
        return True
    return False


def can_be_one_pass(fusion, arguments):
    """The sums of any other call cover all the sites that their own fields can supply."""
    formula = fusion._formula.now()
    values, _ = FormulaOperation(formula.name, formula).wrap(arguments, None)
    try:
        return not check_call(formula.name, formula, WHOLE, values, None).trace.uses_sums
    except NeedsPasses:
        return False


@pytest.mark.parametrize("seed", slow_after(5, SEEDS), ids=lambda seed: f"{seed} {style_of(seed)}")
def test_a_body_does_what_numpy_does(device, seed):
    body = random_body(seed)
    print(body.source, body._replace(source=...), sep="\n")
    fields = list(fields_of(body, device))
    before, (fusion, arguments) = [field.to_numpy() for field in fields], call_of(body, fields)

    results = []
    if is_refused(body, lambda: results.extend(fusion(*arguments) or ())):
        assert all(map(np.array_equal, before, (field.to_numpy() for field in fields)))
        return

    is_one_pass = can_be_one_pass(fusion, arguments)
    expected, rough = (in_numpy(body, before, x, is_one_pass) for x in (np.float64, np.float32))
    found = zip(fields + results, expected, tolerances(body, expected, rough), strict=True)
    for number, (got, right, tolerance) in enumerate(found):
        if isinstance(got, LatticeField):
            got, tolerance = got.to_numpy(), tolerance + storage_error(got, right)
        assert np.shape(got) == np.shape(right)
        wrong = np.count_nonzero(~(abs(got - right) <= tolerance))
        assert not wrong, f"in number {number} of the fields and results"
