"""Each row of the table of operations is whole, and a new function needs nothing but its row."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from interpreter.calls import FETCHING, STRAIGHT, Call
from interpreter.memory import Field
from interpreter.numbers import TYPES, evaluated
from interpreter.reference import LATTICE, assert_as_numpy, fields

import latred
from latred import blas
from latred.compiler import operations as op
from latred.compiler.arithmetic.nodes import Level, Sample
from latred.compiler.arithmetic.rules import RULES, Arithmetic
from latred.compiler.cpp.vector_terms import vector_terms

HEADERS = (Path(latred.__file__).parent / "kernels" / "common").glob("*.h")
KERNELS = re.sub("//.*", "", "".join(path.read_text("utf-8") for path in HEADERS))
UFUNCS = [row for row in op.TABLE if row.is_ufunc]

REALS = np.array([-2.5, -1, -0.0, 0.25, 0.5, 1, 3])
OPERANDS = {
    "double": REALS,
    "single": REALS.astype("f4"),
    "complex": REALS + 1j * np.roll(REALS, 3),
    "integer": np.array([-7, -2, -1, 0, 1, 2, 5]),
    "mask": REALS > 0,
}


def test_rows_have_names_of_their_own():
    assert len({row.name for row in op.TABLE}) == len(op.TABLE)


def test_every_row_has_cpp_or_a_rule():
    assert [row for row in op.TABLE if not (row.cpp or row in RULES)] == []


def test_every_cpp_name_is_defined_in_the_kernels():
    matrices = [x for x in vars(op).values() if isinstance(x, op.MatrixFunction)]
    names = {row.cpp for row in (*op.TABLE, *matrices) if row.cpp.isidentifier()}
    names |= {name for row in op.TABLE for name in re.findall(r"(\w+)\(", row.cpp)}
    defined = set(re.findall(r"LATRED_\w+ [^(;{]*?(\w+)\(", KERNELS))
    assert names - defined == {op.INDEX.cpp}  # which is a parameter of the functor


def applied(row, arrays):
    """By the rules, and then node by node. The operands vary over the elements of a field."""
    arithmetic, given, numbers = Arithmetic("body", "double"), {}, []
    for operand, array in enumerate(arrays):
        parts = (array.real, array.imag) if np.iscomplexobj(array) else (array,)
        type = next(name for name, dtype in TYPES.items() if dtype == parts[0].dtype)
        samples = (Sample(operand, part) for part in range(len(parts)))
        numbers.append(tuple(arithmetic.node(x, type=type, level=Level.ELEMENT) for x in samples))
        given.update(zip(numbers[-1], parts, strict=True))
    parts = evaluated(arithmetic.apply(row, *numbers), [], given)
    return parts[0] if len(parts) == 1 else np.stack(parts, -1).view(complex)[..., 0]


@pytest.mark.parametrize("row", UFUNCS, ids=repr)
def test_a_ufunc_has_numpys_value_and_type_or_is_refused(row):
    ufunc, accepted = getattr(np, row.name), set()
    assert isinstance(ufunc, np.ufunc)
    assert ufunc.__name__ == row.name
    for kinds in itertools.product(OPERANDS, repeat=ufunc.nin):
        if "single" in kinds and {"integer", "complex"} & set(kinds):
            continue  # integers take the precision of a field, and all parts have one precision
        arrays = [x.ravel() for x in np.meshgrid(*(OPERANDS[kind] for kind in kinds))]
        with np.errstate(all="ignore"):
            try:
                found = applied(row, arrays)
            except TypeError as refusal:
                assert str(refusal).startswith("body: ")  # noqa: PT017
                continue
            expected = numpys(ufunc, arrays)
        accepted.add(kinds)
        assert found.dtype == expected.dtype, kinds
        compared = np.isfinite(expected) | np.isrealobj(expected)  # no one agrees on 1j / 0
        rtol = 4 * np.finfo(found.dtype).eps if found.dtype.kind in "fc" else 0
        np.testing.assert_allclose(found[compared], expected[compared], rtol, err_msg=str(kinds))
    assert {("double",) * ufunc.nin, ("mask",) * ufunc.nin} & accepted


def numpys(ufunc, arrays):
    """A mask counts as a 64-bit integer wherever NumPy would take a short type, or none."""
    try:
        if (value := ufunc(*arrays)).dtype not in (np.int8, np.float16):
            return value
    except TypeError:
        pass
    return ufunc(*(x.astype(int) if x.dtype == bool else x for x in arrays))


def cube_roots(x, y):
    y += np.cbrt(x)
    return blas.norm2(np.cbrt(y))


def cube_roots_of_rows(x, y):
    return cube_roots(x[::-1], y)


@pytest.fixture
def _new_row(monkeypatch):
    monkeypatch.setattr(op, "TABLE", op.TABLE.copy())
    monkeypatch.setattr(op, "UFUNCS", op.UFUNCS.copy())
    row = op.Operation("cbrt", "cube_root", is_ufunc=True, flops=7, is_inexact=True)
    op.UFUNCS[row.name] = row  # as the end of the table does


def test_a_function_without_a_row_is_refused():
    with pytest.raises(TypeError, match=r"numpy\.cbrt cannot be fused"):
        Call(cube_roots, *fields((2,), (2,), real=True))


@pytest.mark.usefixtures("_new_row")
@pytest.mark.parametrize(
    ("body", "way"),
    [(cube_roots, STRAIGHT), (cube_roots_of_rows, STRAIGHT), (cube_roots_of_rows, FETCHING)],
    ids=["elements", "staged", "fetching"],
)
def test_one_new_row_is_traced_counted_and_printed(body, way):
    arguments = fields((2,), (2,), real=True)
    call = Call(body, *arguments, way=way)
    assert_as_numpy(call.run(), body, *arguments, rtol=1e-15)
    assert call.flops == (7 + 1 + 7 + 2) * arguments[0].values.size
    assert call.source.count("cube_root(") == (4 if call.sees_sites else 2)


@pytest.mark.usefixtures("_new_row")
def test_a_new_row_takes_only_real_values_and_leaves_explicit_vectors_alone():
    with pytest.raises(TypeError, match="cbrt needs real values"):
        Call(cube_roots, *fields((2,), (2,)))
    real = Field(LATTICE, np.ones((3, 4)))
    assert vector_terms(Call(lambda x: blas.norm2(x * x), real).program)
    assert vector_terms(Call(lambda x: blas.norm2(np.cbrt(x)), real).program) is None
