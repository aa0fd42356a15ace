// The derivative of exp at a 3×3 matrix A, along E. Since A³ = c₂A² + c₁A + c₀, the series of an A
// that was halved until it is small is p₀ + p₁A + p₂A², and only the numbers p need Horner's rule.
// No eigenvalue enters, so equal ones do no harm. The squarings then carry the derivative along.
#pragma once

#include "common/exponential.h"
#include "common/stiff_exponential.h"

namespace latred {

template <class Lanes, class Entries>
struct ExponentialSlope : Exponential<Lanes, Entries> {
  using Base = Exponential<Lanes, Entries>;
  using Work = typename Entries::Number;
  using Real = typename Entries::Real;
  using Entry = typename Entries::Entry;
  static_assert(Entries::order == 3);

  template <class Given, class Result, class X>
  LATRED_INLINE static void of(const Given& given, const Given& e, Real norm2, const Result& slope,
                               const X& a, const X& square, const X& spare) {
    Real factor =
        Lanes::template each<Work>([](Work x) { return Base::shrinking_factor(x); }, norm2);
    Entries::each_entry([&](int i, int j) { a.set(i, j, Entries::times(factor, given(i, j))); });
    Entries::each_entry([&](int i, int j) { square.set(i, j, Base::product(a, a, i, j, {})); });
    const Series p = series(a, square, e);
    Entries::each_entry([&](int i, int j) {
      const Entry both = Base::product(a, e, i, j, Base::product(e, a, i, j, {}));
      const Entry moved = add(p.value[1], e(i, j), add(p.value[2], both, {}));
      slope.set(i, j, polynomial(p.slope, a, square, i, j, moved));
    });
    if (!Lanes::any(Lanes::mask(factor < 1))) return;

    Entries::each_entry(
        [&](int i, int j) { a.set(i, j, polynomial(p.value, a, square, i, j, {})); });
    LATRED_NO_UNROLL
    for (; Lanes::any(Lanes::mask(factor < 1)); factor += factor) {
      const auto is_due = Lanes::mask(factor < 1);
      Entries::each_entry([&](int i, int j) {
        const Entry both = Base::product(a, slope, i, j, Base::product(slope, a, i, j, {}));
        spare.set(i, j, Entries::times(Entries::number(0.5), both));
      });
      Entries::each_entry([&](int i, int j) {
        slope.set(i, j, Entries::chosen(is_due, spare(i, j), slope(i, j)));
        square.set(i, j, Base::product(a, a, i, j, {}));
      });
      Entries::each_entry([&](int i, int j) { a.set(i, j, square(i, j)); });
    }
  }

 private:
  struct Series {
    Entry value[3], slope[3];
  };

  LATRED_INLINE static Entry add(const Entry& x, const Entry& y, const Entry& z) {
    return Entries::multiply_add(x, y, z);
  }

  template <class X>
  LATRED_INLINE static Entry polynomial(const Entry (&p)[3], const X& a, const X& square, int i,
                                        int j, Entry rest) {
    rest = add(p[1], a(i, j), add(p[2], square(i, j), rest));
    return i == j ? Entry{rest.re + p[0].re, rest.im + p[0].im} : rest;
  }

  template <class X>
  LATRED_INLINE static Entry trace(const X& x) {
    return {x(0, 0).re + x(1, 1).re + x(2, 2).re, x(0, 0).im + x(1, 1).im + x(2, 2).im};
  }
  template <class X, class Y>
  LATRED_INLINE static Entry trace(const X& x, const Y& y) {
    Entry sum;
    Entries::each_from(0, [&](int i) { sum = Base::product(x, y, i, i, sum); });
    return sum;
  }

  template <class X, class Given>
  LATRED_INLINE static Series series(const X& a, const X& square, const Given& e) {
    const auto less = [](const Entry& z, const Entry& x, const Entry& y) {
      return add(Entries::negated(x), y, z);
    };
    const Entry t1 = trace(a), t2 = trace(square), ae = trace(a, e);
    Entry c[3], d[3];  // the coefficients of A³, and their derivatives
    c[2] = t1, c[1] = Entries::times(Entries::number(0.5), less(t2, t1, t1));
    c[0] = Entries::times(Entries::number(Work(1) / 3),
                          less(less(trace(square, a), t1, t2), c[1], t1));
    d[2] = trace(e), d[1] = less(ae, t1, d[2]);
    d[0] = less(less(trace(square, e), t1, ae), c[1], d[2]);

    constexpr int last = sizeof(Work) == 8 ? 18 : 11;  // the power
    const auto term = [](int power) { return Entry{Entries::number(inverse_factorials[power])}; };
    Series p{{term(last - 2), term(last - 1), term(last)}, {}};
    LATRED_NO_UNROLL
    for (int power = last - 3; power >= 0; --power) {
      const Entry top = p.value[2], moved = p.slope[2];
      p = {{add(c[0], top, term(power)), add(c[1], top, p.value[0]), add(c[2], top, p.value[1])},
           {add(c[0], moved, add(d[0], top, {})), add(c[1], moved, add(d[1], top, p.slope[0])),
            add(c[2], moved, add(d[2], top, p.slope[1]))}};
    }
    return p;
  }
};

// For the rare site whose A is large: a corner of the exponential of [[A, E], [0, A]], which is
// then as careful as any exponential. E follows A in `given`.
template <class Work, int N, int Parts>
LATRED_INLINE void slope_by_block(const SiteReals<Work>& given, const SiteReals<Work>& result,
                                  const SiteReals<Work>&) {
  using Small = SiteEntries<Work, N, Parts>;
  using Large = SiteEntries<Work, 2 * N, Parts>;
  using Matrix = typename Large::template Matrix<const SiteReals<Work>>;
  const typename Small::template Matrix<const SiteReals<Work>> a{given, 0}, e{given, Small::reals},
      slope{result, 0};
  Work memory[5 * Large::reals] = {}, peak = 0;
  const SiteReals<Work> in{memory, 1}, out{memory + Large::reals, 1},
      spare{memory + 2 * Large::reals, 1};
  const Matrix block{in, 0}, whole{out, 0};
  Small::each_entry([&](int i, int j) { peak = maximum(peak, Small::larger_part(e(i, j))); });
  const Work scale = Small::inverse_binade(peak);  // so that E causes no squarings
  Small::each_entry([&](int i, int j) {
    block.set(i, j, {a(i, j).re, a(i, j).im}), block.set(N + i, N + j, block(i, j));
    block.set(i, N + j, Large::times(scale, {e(i, j).re, e(i, j).im}));
  });
  Exponential<NoLanes, typename Large::MatrixEntries>::of(
      block, Large::norm2(block), whole, Matrix{spare, 0}, Matrix{spare, Large::reals},
      Matrix{spare, 2 * Large::reals});
  StiffExponential<Work, 2 * N, Parts>::mend(in, out, spare);
  Small::each_entry([&](int i, int j) {
    slope.set(i, j, {whole(i, N + j).re / scale, whole(i, N + j).im / scale});
  });
}

}  // namespace latred
