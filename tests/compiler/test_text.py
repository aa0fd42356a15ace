"""A few properties of the C++ text. What it computes is tested by compiling it, elsewhere."""

import itertools
import math
import re
import struct

import numpy as np
import pytest
from interpreter.calls import ROLLED, WAYS, Call
from interpreter.reference import fields

import latred
from latred import blas
from latred.compiler.cpp.expressions import literal
from latred.compiler.cpp.positions import PositionText
from latred.compiler.positions import Counter, varying


def stencil(a: latred.Real, x, m):
    value = sum(m @ latred.shift(x[k], k % 2, k) for k in range(4)) * a
    return np.exp(value.real), blas.norm2(value)


def algebra(a: latred.Real, x, m):
    x[0] = a * (m @ x[1]) + latred.take([1.5, 2.5], latred.coordinate(0))
    return latred.sum(x[0])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("body", [stencil, algebra])
def test_the_text_depends_on_no_coefficient_and_on_no_earlier_call(body, way):
    """So the cache of kernels finds it again. Counters are numbered through the whole process."""
    first, second = (Call(body, a, *fields((4, 2, 2), (2, 2)), way=WAYS[way]) for a in (2.0, 0.3))
    assert first.source == second.source
    assert all(first.source.count(a) == first.source.count(b) for a, b in ("{}", "()", "[]"))


def test_the_text_of_a_loop_does_not_grow_with_its_length():
    def lines(size):
        call = Call(lambda x, m: m @ x, *fields((size,), (size, size)), way=ROLLED)
        return call.source.count("\n")

    assert lines(96) == lines(12)


def test_no_counter_is_named_like_a_type():
    names = list(map(PositionText().index, [Counter(2) for _ in range(200)]))
    assert len(set(names)) == 200
    assert not [name for name in names if re.fullmatch(r"[iu](8|16|32|64|128)", name)]


@pytest.mark.parametrize("value", [0.1, -0.0, 5e-324, 1.7976931348623157e308, -math.inf, math.nan])
def test_a_literal_has_all_the_bits_of_its_number(value):
    text = literal(value, "double")
    if word := re.fullmatch(r"bit_cast<double>\((\d+)ull\)", text):
        assert struct.pack("Q", int(word[1])) == struct.pack("d", value)
    else:
        assert struct.pack("d", float.fromhex(text)) == struct.pack("d", value)


PLACES = np.arange(24)


@pytest.mark.parametrize(
    ("values", "tables"),
    [
        (5 - 3 * PLACES, 0),
        (PLACES.reshape(4, 6).T.ravel(), 0),
        (PLACES.reshape(2, 3, 4).transpose(1, 0, 2).ravel(), 1),
        (PLACES.reshape(4, 6).T + 7, 0),
        (PLACES**2 % 7, 1),
        (np.add.outer(PLACES[:4] ** 2, PLACES[:4] ** 2), 1),
        (np.multiply.outer(PLACES[:3], PLACES[:5]), 1),
    ],
)
def test_the_text_of_a_position_has_its_value_in_each_iteration(values, tables):
    text, counters = PositionText(), tuple(map(Counter, values.shape))
    expression = text.of(varying(counters, values)).replace("/", "//")
    declared = (re.search(r"(\w+)\[\] = \{(.*)\}", table).groups() for table in text.tables)
    names = {name: eval(entries) for name, entries in declared}
    assert len(names) <= tables
    for counts in itertools.product(*map(range, values.shape)):
        names.update(zip(map(text.index, counters), counts, strict=True))
        assert eval(expression, names) == values[counts]
