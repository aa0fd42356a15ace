"""The conversion that an error advises can be typed in, whatever the argument's type."""

import array
import re

import numpy as np
import pytest

import latred
from latred import blas


def followed(error, **names):
    return eval(re.search(r"as with (.*)\.$", str(error.value))[1], names | {"latred": latred})


def assert_the_precision_is_mended(low, high, **names):
    with pytest.raises(TypeError, match="Convert x") as error:
        blas.re_dot_product(low, high)
    assert blas.re_dot_product(followed(error, x=low, **names), high) == 3


def test_the_precision_of_arrays_and_fields(xp):
    low, high = xp.ones(3, np.float32), xp.ones(3)
    for x in (low, latred.as_field(low)):
        assert_the_precision_is_mended(x, high)


def test_the_precision_of_a_buffer():
    assert_the_precision_is_mended(array.array("f", [1, 1, 1]), np.ones(3))


def test_the_precision_of_a_tensor(torch, device):
    low = torch.ones(3, device=device)
    for x in (low, latred.as_field(low)):
        assert_the_precision_is_mended(x, low.double(), torch=torch)


def test_the_device(cupy):
    for x, y in (np.ones(3), cupy.ones(3)), (cupy.ones(3), np.ones(3)):
        for given in (y, latred.as_field(y)):
            with pytest.raises(ValueError, match="one device") as error:
                blas.re_dot_product(x, given)
            assert blas.re_dot_product(x, followed(error, y=given, cupy=cupy)) == 3


def test_only_a_field_is_told_of_its_data():
    x = np.ones(3)
    with pytest.raises(TypeError, match="Pass its real part"):
        blas.axpy(1j, x, x)
    with pytest.raises(TypeError) as error:
        latred.as_field(x, site_shape=3).to("half")[0]
    assert ".data" not in str(error.value)
