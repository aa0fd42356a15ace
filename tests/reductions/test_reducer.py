import numpy as np
import pytest
from common import host
from numpy.testing import assert_array_equal
from reducers import ARGMAX, Fragments

import latred
from latred import reduce

SUM = ("*{dst} = 0;", "*{dst} = *{src};", "*{a} += *{v};")


def normal(*shape):
    return np.random.default_rng(1).normal(size=shape)


@pytest.mark.parametrize(("dtype", "output"), [(np.complex64, "f4"), (np.complex128, "f8")])
def test_the_largest_imaginary_part(xp, dtype, output):
    class LargestImaginary(latred.Reducer):
        def initialize_body(self, dst):
            return f"*{dst} = -INFINITY;"

        def transform_body(self, dst, src, offset):
            return "*dst = src->y;"

        def combine_body(self, accumulated, value):
            return f"*{accumulated} = max(*{accumulated}, *{value});"

    LargestImaginary.output = np.dtype(output)
    for size in (1, 257, 200_003):
        z = (normal(size, 2) @ [1, 1j] - 9j).astype(dtype)
        assert reduce(xp.asarray(z), LargestImaginary()) == z.imag.max()


def test_argmax_as_a_structure(xp):
    for size in (1, 33, 200_003):
        a = normal(size).round()
        result = reduce(xp.asarray(a), ARGMAX)
        assert (result["offset"], result["value"]) == (a.argmax(), a.max())


def test_empty_input_gives_the_identity(xp):
    assert reduce(xp.zeros(0), ARGMAX).tolist() == (-1, -np.inf)


def test_a_reducer_serves_columns_lists_and_systems(xp):
    a = normal(3001, 5)
    assert_array_equal(reduce(xp.asarray(a), ARGMAX, axis=0)["offset"], a.argmax(0))
    rows = list(xp.asarray(a.T.copy()))
    assert_array_equal(latred.transform_reduce(rows, abs, ARGMAX)["value"], abs(a).max(0))
    found = latred.Segments([2000, 7, 0], [1001, 1500, 0]).reduce(xp.asarray(a), ARGMAX)
    assert_array_equal(found["offset"], [a[2000:].argmax(0), a[7:1507].argmax(0), [-1] * 5])


def test_a_structure_may_go_to_out(xp):
    a, out = normal(999), xp.empty(1, ARGMAX.output)
    assert reduce(xp.asarray(a), ARGMAX, out=out) is out
    assert host(out)[0].tolist() == (a.argmax(), a.max())


def test_a_structure_with_padding_and_an_array(xp):
    histogram = Fragments(
        [("negative", "?"), ("counts", "i8", 5), ("least", "i2")],
        "{dst}->negative = false; {dst}->least = 99; for (int k = 0; k < 5; ++k) "
        "{dst}->counts[k] = 0;",
        "{dst}->negative = *{src} < 0; {dst}->least = *{src}; for (int k = 0; k < 5; ++k) "
        "{dst}->counts[k] = *{src} == k;",
        "{a}->negative |= {v}->negative; {a}->least = min({a}->least, {v}->least); "
        "for (int k = 0; k < 5; ++k) {a}->counts[k] += {v}->counts[k];",
    )
    a = np.random.default_rng(2).integers(-3, 5, 100_003, np.int32)
    result = reduce(xp.asarray(a), histogram)
    assert (result["negative"], result["least"]) == (True, -3)
    assert_array_equal(result["counts"], np.bincount(a[a >= 0]))


def test_the_transform_runs_once_for_each_element(xp):
    odd_squares = Fragments(
        np.uint8, "*{dst} = 0;", "*{dst} = *{src} * *{src} + 1; // wraps", "*{a} += *{v};"
    )
    a = np.arange(300_001, dtype=np.int32)
    assert reduce(xp.asarray(a), odd_squares) == sum(k * k + 1 for k in range(a.size)) % 256


@pytest.mark.parametrize("broken", range(3))
def test_a_compiler_error_points_at_its_fragment(xp, broken):
    names = ("initialize_body", "transform_body", "combine_body")
    bodies = [body + " no_such_name;" * (k == broken) for k, body in enumerate(SUM)]
    with pytest.raises(latred.CompileError, match=rf"{names[broken]}.*no_such_name"):
        reduce(xp.ones(3), Fragments(float, *bodies))
    assert reduce(xp.ones(3), "sum") == 3


@pytest.mark.parametrize(
    ("output", "error", "message"),
    [
        ("U3", TypeError, "output has <U3"),
        (np.float16, TypeError, "output has float16"),
        ([("a b", "f8")], ValueError, "C identifiers"),
        ([("a", "f8", 65)], ValueError, "512 bytes"),
        (None, TypeError, "has no output"),
        ("real", TypeError, "Fragments: output is 'real'"),
    ],
)
def test_an_output_that_c_cannot_hold_is_refused(output, error, message):
    with pytest.raises(error, match=message):
        reduce(np.ones(3), Fragments(output, *SUM))


def test_a_class_is_not_a_reducer():
    with pytest.raises(ValueError, match="Reducer object"):
        reduce(np.ones(3), Fragments)
