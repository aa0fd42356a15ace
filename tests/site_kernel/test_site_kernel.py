"""SiteKernel: geometry, storage formats, coefficients and errors. Halos are in ranks/checks."""

import inspect

import numpy as np
import pytest
from common import integer_fields
from numpy.testing import assert_allclose, assert_array_equal

import latred
from latred import CompileError, Lattice, SiteKernel, SpinorField

SOURCE = """
template <class Out, class In>
LATRED_INLINE void shift(const Site& site, Out out, In x, double axis, double step) {
  out.store(site, x.load(site.neighbour(int(axis), int(step))));
}

template <class Out>
LATRED_INLINE void where(const Site& site, Out out) {
  typename Out::Values values;
  for (int axis = 0; axis < 4; ++axis) {
    values[axis] = {Real(site.coordinate(axis)), Real(site.extent(axis))};
  }
  values[4] = {Real(site.number()), Real(site.parity)};
  out.store(site, values);
}

template <class Y, class X>
LATRED_INLINE void add_last_spin(const Site& site, Complex<double> a, Y y, X x) {
  auto sum = y.load(site);
  const auto last = x.template load<3>(site, 9);
  for (int e = 0; e < Y::size; ++e) sum[e] += Complex<Real>{Real(a.re), Real(a.im)} * last[e % 3];
  y.store(site, sum);
}
"""
shift = SiteKernel(SOURCE, "shift", out="write", x="stencil", axis="real", step="real")
add_last_spin = SiteKernel(SOURCE, "add_last_spin", a="complex", y="update", x="read")

LATTICE = Lattice((6, 3, 5, 7))


def random(seed, device, lattice=LATTICE, **options):
    return SpinorField.random(lattice, seed, device=device, **options)


def assert_shifts(out, x):
    values = x.to_numpy()
    for axis in range(4):
        for step in (-1, 1):
            shift(out, x, axis, step)
            assert_array_equal(out.to_numpy(), np.roll(values, -step, axis=-3 - axis))


@pytest.mark.parametrize("dims", [(2, 1, 1, 1), (2, 2, 2, 2), (6, 3, 5, 7)])
@pytest.mark.parametrize("ls", [None, 3])
def test_neighbours_are_periodic(device, dims, ls):
    x = random(1, device, Lattice(dims), ls=ls)
    assert_shifts(x.zeros_like(), x)


@pytest.mark.parametrize("precision", ["single", "half", "quarter"])
def test_every_precision_is_decoded(device, precision):
    x = random(1, device, precision=precision)
    assert_shifts(x.zeros_like("single"), x)


def test_one_parity_holds_the_neighbours_of_the_other(device):
    x = random(1, device, Lattice((6, 2, 4, 2)))
    assert_shifts(x.zeros_like().even, x.odd)
    assert_shifts(x.zeros_like().odd, x.even)


@pytest.mark.parametrize("subset", ["full", "odd"])
def test_a_site_knows_where_it_is(device, subset, tmp_path):
    (tmp_path / "where.h").write_text(SOURCE)
    out = SpinorField.zeros(LATTICE, device=device, spin=1, color=5, subset=subset)

    SiteKernel(tmp_path / "where.h", "where", out="write")(out)

    coordinates = np.moveaxis(np.indices((7, 5, 3, 6))[::-1], 0, -1)
    parity = coordinates.sum(axis=-1, keepdims=True) % 2
    last = np.arange(630).reshape(parity.shape) + 1j * parity
    expected = np.concatenate([coordinates + 1j * np.array(LATTICE.dims), last], axis=-1)
    assert_array_equal(out.to_numpy()[..., 0, :], expected * (parity if subset == "odd" else 1))


def test_a_new_kernel_sees_a_change_to_a_header(device, tmp_path):
    (tmp_path / "outer.h").write_text('#include "value.h"')
    source = f"""#include "{tmp_path / "outer.h"}"
    template <class Out> LATRED_INLINE void put(const Site& site, Out out) {{
      out.fill(site, [](int) {{ return Complex<Real>{{value, 0}}; }});
    }}"""
    out = SpinorField.zeros(LATTICE, device=device, spin=1, color=1)
    for value in (2, 3):
        (tmp_path / "value.h").write_text(f"constexpr double value = {value};")
        SiteKernel(source, "put", out="write")(out)
        assert (out.to_numpy() == value).all()


@pytest.mark.parametrize(("precision", "tolerance"), [("double", 1e-14), ("half", 1e-3)])
def test_updates_see_each_calls_coefficient(device, xp, precision, tolerance):
    x, y = random(1, device, precision=precision), random(2, device, precision=precision)
    for a, given in ((2 - 1j, 2 - 1j), (0.5j, 0.5j), (-3, -3), (1 + 1j, xp.asarray([1 + 1j]))):
        expected = y.to_numpy() + a * x.to_numpy()[..., 3:, :]
        add_last_spin(given, x=x, y=y)
        assert_allclose(y.to_numpy(), expected, rtol=0, atol=tolerance)


def test_a_strided_output_updates_its_parent(device, xp):
    x = random(1, device)
    parent = xp.zeros((*x.shape, 2), complex)
    assert_shifts(SpinorField(LATTICE, parent[..., 1]), x)
    assert not parent[..., 0].any()


def test_the_parameters_make_a_signature():
    assert list(inspect.signature(add_last_spin).parameters) == ["a", "y", "x"]


def test_bad_calls_are_refused_before_anything_is_written(device):
    x, out = random(1, device), random(2, device)
    before = out.to_numpy()
    for error, words, args in [
        (ValueError, "overlaps", (out, out, 0, 1)),
        (ValueError, "different lattices", (out, random(1, device, Lattice((2, 2, 2, 2))), 0, 1)),
        (ValueError, "does not hold", (out, x.even, 0, 1)),
        (ValueError, "does not hold", (out.even, x.odd, 0, 1)),  # since some extents are odd
        (TypeError, "SpinorField", (out, x.data, 0, 1)),
        ((TypeError, ValueError), "axis", (out, x, 1j, 1)),
        (TypeError, "step", (out, x, 0)),
    ]:
        with pytest.raises(error, match=words):
            shift(*args)
    assert_array_equal(out.to_numpy(), before)


@pytest.mark.parametrize(
    ("function", "parameters", "words"),
    [
        ("f(); g", {"out": "write"}, "identifier"),
        ("f", {"out": "written"}, "Use one of"),
        ("f", {"x": "read"}, "at least one"),
    ],
)
def test_bad_declarations_are_refused(function, parameters, words):
    with pytest.raises(ValueError, match=words):
        SiteKernel(SOURCE, function, **parameters)


def test_a_mistake_gets_the_compilers_message_and_line(device):
    broken = SiteKernel("\n\nint broken = no_such_name;", "broken", out="write")
    with pytest.raises(CompileError, match=r"broken[:(]3.*no_such_name"):
        broken(random(1, device))


def test_a_field_is_used_only_as_declared(device):
    x = random(1, device, Lattice((2, 2, 2, 2)))
    out = x.zeros_like()
    with pytest.raises(CompileError, match="neighbour"):
        SiteKernel(SOURCE, "shift", out="write", x="read", axis="real", step="real")(out, x, 0, 1)
    other_parity = SiteKernel(SOURCE, "add_last_spin", a="complex", y="update", x="stencil")
    with pytest.raises(CompileError, match="cannot be loaded"):
        other_parity(1, out.even, x.odd)


@pytest.mark.parametrize(("axis", "step"), [(0, 2), (3, -3), (1, 0), (4, 1), (-1, 1)])
def test_a_site_that_is_no_nearest_neighbour_loads_as_nan(device, axis, step):
    x = random(1, device)
    shift(out := x.zeros_like(), x, axis, step)
    assert np.isnan(out.to_numpy()).all()


@pytest.mark.parametrize("count", [0, 3, 40])
def test_a_batch_shares_a_field_and_has_a_coefficient_for_each_member(device, count):
    kernel = latred.SiteKernel(
        """template <class Out, class In, class Weight>
        LATRED_INLINE void hop(const Site& site, Out out, In x, Weight w, double a) {
          out.store(site, {Real(a) * w.load(site)[0] * x.load(site.neighbour(0, 1))[0]});
        }""",
        "hop",
        out="write",
        x="stencil",
        w="read",
        a="real",
    )
    w, *xs = integer_fields(device, count + 1, latred.Lattice((6, 5)), site=(), real=True)
    outs = [x.zeros_like() for x in xs]
    kernel(outs, xs, w, np.arange(count))
    for a, (out, x) in enumerate(zip(outs, xs, strict=True)):
        assert (out.to_numpy() == a * w.to_numpy() * np.roll(x.to_numpy(), -1, 1)).all()
    with pytest.raises(ValueError, match="overlaps"):
        kernel(w.copy(), [w, w], w, 1)
