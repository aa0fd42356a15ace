// The exponential of a matrix: the series, for an A that was halved until it is small; then squared
// as often. Several threads may each have some of its `rows`.
#pragma once

#include "common/matrix_entries.h"

namespace latred {

LATRED_TABLE double inverse_factorials[] = {1 / 1.0,
                                            1 / 1.0,
                                            1 / 2.0,
                                            1 / 6.0,
                                            1 / 24.0,
                                            1 / 120.0,
                                            1 / 720.0,
                                            1 / 5040.0,
                                            1 / 40320.0,
                                            1 / 362880.0,
                                            1 / 3628800.0,
                                            1 / 39916800.0,
                                            1 / 479001600.0,
                                            1 / 6227020800.0,
                                            1 / 87178291200.0,
                                            1 / 1307674368000.0,
                                            1 / 20922789888000.0,
                                            1 / 355687428096000.0,
                                            1 / 6402373705728000.0};

template <class Lanes, class Entries>
struct Exponential {
  using Work = typename Entries::Number;
  using Real = typename Entries::Real;
  using Entry = typename Entries::Entry;
  static constexpr int N = Entries::order;

  struct AllRows {
    template <class Visit>
    LATRED_INLINE static void each(const Visit& visit) {
      Entries::each_from(0, visit);
    }
    LATRED_INLINE static void meet() {}
    template <class Mask>
    LATRED_INLINE static bool any(Mask x) {
      return Lanes::any(x);
    }
  };

  template <class Given, class Result, class X, class Rows = AllRows>
  LATRED_INLINE static void of(const Given& given, Real norm2, const Result& result, const X& a,
                               const X& square, const X& sum, const Rows& rows = {}) {
    Real factor = Lanes::template each<Work>([](Work x) { return shrinking_factor(x); }, norm2);
    each_entry(rows, [&](int i, int j) { a.set(i, j, Entries::times(factor, given(i, j))); });
    rows.meet();
    each_entry(rows, [&](int i, int j) { square.set(i, j, product(a, a, i, j, {})); });
    rows.meet();
    sum_series(a, square, sum, rows);
    LATRED_NO_UNROLL
    for (; rows.any(Lanes::mask(factor < 1)); factor += factor) {
      const auto is_due = Lanes::mask(factor < 1);
      each_entry(rows, [&](int i, int j) { square.set(i, j, product(sum, sum, i, j, {})); });
      rows.meet();
      each_entry(rows, [&](int i, int j) {
        sum.set(i, j, Entries::chosen(is_due, square(i, j), sum(i, j)));
      });
    }
    each_entry(rows, [&](int i, int j) { result.set(i, j, sum(i, j)); });
  }

 protected:
  template <class Rows, class Visit>
  LATRED_INLINE static void each_entry(const Rows& rows, const Visit& visit) {
    rows.each([&](int i) { Entries::each_from(0, [&](int j) { visit(i, j); }); });
  }

  // Entry (i, j) of x·y, added to something.
  template <class X, class Y>
  LATRED_INLINE static Entry product(const X& x, const Y& y, int i, int j, Entry sum) {
    LATRED_UNROLL_BY_4
    for (int k = 0; k < N; ++k) sum = Entries::multiply_add(x(i, k), y(k, j), sum);
    return sum;
  }

  // The power of two that brings a matrix with this squared norm within a norm of 1. It is NaN for
  // one that is not finite.
  LATRED_INLINE static Work shrinking_factor(Work norm2) {
    const int exponent = int(bit_cast<i64>(double(norm2)) >> 52 & 0x7ff) - 1023;
    const Work factor = power_of_two(-lesser(greater(exponent / 2 + (exponent >= 0), 0), 512));
    return factor + (norm2 - norm2);
  }

  // sum = 1 + A + A²/2 + ..., by Horner's rule in A², for a norm of at most 1.
  template <class X, class Rows>
  LATRED_INLINE static void sum_series(const X& a, const X& square, const X& sum,
                                       const Rows& rows) {
    constexpr int last = sizeof(Work) == 8 ? 18 : 10;  // the power
    const auto term = [&](int i, int j, Work even, Work odd) {
      return Entries::plus(Entries::times(Entries::number(odd), a(i, j)), i == j ? even : 0);
    };
    each_entry(rows, [&](int i, int j) {
      const Entry top = Entries::times(Entries::number(inverse_factorials[last]), square(i, j));
      const Entry rest = term(i, j, inverse_factorials[last - 2], inverse_factorials[last - 1]);
      sum.set(i, j, {top.re + rest.re, top.im + rest.im});
    });
    LATRED_NO_UNROLL
    for (int power = last - 4; power >= 0; power -= 2) {
      const Work even = power ? inverse_factorials[power] : 0, odd = inverse_factorials[power + 1];
      rows.each([&](int i) {
        Entry row[N];
        Entries::each_from(
            0, [&](int j) { row[j] = product(sum, square, i, j, term(i, j, even, odd)); });
        Entries::each_from(0, [&](int j) { sum.set(i, j, row[j]); });
      });
    }
    rows.each(
        [&](int i) { sum.set(i, i, Entries::plus(sum(i, i), 1)); });  // last, to round only once
  }
};

}  // namespace latred
