// Functions of the square matrices of a site, from buffer to buffer. A value has a lane for each
// of some sites, so there are no branches on it, and no site's result depends on another's.
#pragma once

#include "common/arithmetic.h"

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

template <class Lanes, class Work, int N, int Parts>
struct Matrices {
  using Real = typename Lanes::template Wide<Work>;
  static constexpr int reals = N * N * Parts;

  // A real matrix leaves `im` at zero, and never looks at it.
  struct Entry {
    Real re = {}, im = {};
  };

  template <class Buffer>
  struct Matrix {
    Buffer& buffer;
    const int start;

    LATRED_INLINE Entry operator()(int i, int j) const {
      const int k = start + (i * N + j) * Parts;
      return Parts == 2 ? Entry{buffer[k], buffer[k + Parts - 1]} : Entry{buffer[k]};
    }
    LATRED_INLINE void set(int i, int j, const Entry& x) const {
      const int k = start + (i * N + j) * Parts;
      buffer[k] = x.re;
      if (Parts == 2) buffer[k + 1] = x.im;
    }
  };

  // The series, for an A that was halved until it is small; then squared as often.
  template <class In, class Out, class Spare>
  LATRED_INLINE static void exponential(int count, In& in, Out& out, Spare& spare) {
    const Matrix<Spare> a{spare, 0}, square{spare, reals}, sum{spare, 2 * reals};
    each_matrix(count, [&](int m) {
      const Matrix<In> given{in, m * reals};
      const Matrix<Out> result{out, m * reals};
      Real factor =
          Lanes::template each<Work>([](Work x) { return shrinking_factor(x); }, norm2(given));
      each_entry([&](int i, int j) { a.set(i, j, times(factor, given(i, j))); });
      each_entry([&](int i, int j) { square.set(i, j, product(a, a, i, j, {})); });
      sum_series(a, square, sum);
      LATRED_NO_UNROLL
      for (; Lanes::any(Lanes::mask(factor < 1)); factor += factor) {
        const auto is_due = Lanes::mask(factor < 1);
        each_entry([&](int i, int j) { square.set(i, j, product(sum, sum, i, j, {})); });
        each_entry([&](int i, int j) { sum.set(i, j, chosen(is_due, square(i, j), sum(i, j))); });
      }
      each_entry([&](int i, int j) { result.set(i, j, sum(i, j)); });
    });
  }

  // Gauss-Jordan elimination.
  template <class In, class Out, class Spare>
  LATRED_INLINE static void inverse(int count, In& in, Out& out, Spare& spare) {
    const Matrix<Spare> a{spare, 0};
    each_matrix(count, [&](int m) {
      const Matrix<Out> result{out, m * reals};
      each_entry([&](int i, int j) {
        a.set(i, j, Matrix<In>{in, m * reals}(i, j)), result.set(i, j, {number(i == j)});
      });
      each_from(0, [&](int k) {
        bring_up_pivot(a, k, [&](int i, auto is_larger) { swap_rows(result, k, i, 0, is_larger); });
        const Divisor pivot(a(k, k));
        each_from(k + 1, [&](int j) { a.set(k, j, pivot.into(a(k, j))); });
        each_from(0, [&](int j) { result.set(k, j, pivot.into(result(k, j))); });
        each_from(0, [&](int i) {
          if (i == k) return;
          const Entry factor = times(number(-1), a(i, k));
          add_row(a, k, i, k + 1, factor), add_row(result, k, i, 0, factor);
        });
      });
    });
  }

  template <class In, class Out, class Spare>
  LATRED_INLINE static void determinant(int count, In& in, Out& out, Spare& spare) {
    const Matrix<Spare> a{spare, 0};
    each_matrix(count, [&](int m) {
      each_entry([&](int i, int j) { a.set(i, j, Matrix<In>{in, m * reals}(i, j)); });
      Entry result{number(1)};
      each_from(0, [&](int k) {
        bring_up_pivot(a, k, [&](int, auto is_larger) {
          result = chosen(is_larger, times(number(-1), result), result);
        });
        result = multiply_add(result, a(k, k), {});
        const Divisor pivot(chosen(Lanes::mask(size(a(k, k)) == 0), {number(1)}, a(k, k)));
        each_from(k + 1,
                  [&](int i) { add_row(a, k, i, k + 1, times(number(-1), pivot.into(a(i, k)))); });
      });
      Matrix<Out>{out, m * Parts}.set(0, 0, result);
    });
  }

 private:
  // A small matrix stays in registers only if its loops are unrolled.
  template <class Visit>
  LATRED_INLINE static void each_from(int first, const Visit& visit) {
    if constexpr (on_gpu && N <= 4) {
      LATRED_UNROLL
      for (int k = 0; k < N; ++k) {
        if (k >= first) visit(k);
      }
    } else {
      LATRED_NO_UNROLL
      for (int k = first; k < N; ++k) visit(k);
    }
  }
  template <class Visit>
  LATRED_INLINE static void each_entry(const Visit& visit) {
    each_from(0, [&](int i) { each_from(0, [&](int j) { visit(i, j); }); });
  }
  template <class Visit>
  LATRED_INLINE static void each_matrix(int count, const Visit& visit) {
    if (count == 1) return visit(0);
    LATRED_NO_UNROLL
    for (int m = 0; m < count; ++m) visit(m);
  }

  LATRED_INLINE static Real number(Work x) { return Lanes::spread(x); }
  LATRED_INLINE static Entry plus(const Entry& x, Work y) { return {x.re + number(y), x.im}; }
  LATRED_INLINE static Entry times(Real factor, const Entry& x) {
    return {factor * x.re, factor * x.im};
  }
  LATRED_INLINE static Real magnitude(Real x) { return Lanes::select(Lanes::mask(x < 0), -x, x); }
  LATRED_INLINE static Real size(const Entry& x) {
    return Parts == 2 ? magnitude(x.re) + magnitude(x.im) : magnitude(x.re);
  }

  template <class Mask>
  LATRED_INLINE static Entry chosen(Mask is_first, const Entry& x, const Entry& y) {
    return {Lanes::select(is_first, x.re, y.re), Lanes::select(is_first, x.im, y.im)};
  }

  LATRED_INLINE static Entry multiply_add(const Entry& x, const Entry& y, const Entry& z) {
    if (Parts == 1) return {Lanes::fma(x.re, y.re, z.re)};
    return {Lanes::fma(-x.im, y.im, Lanes::fma(x.re, y.re, z.re)),
            Lanes::fma(x.im, y.re, Lanes::fma(x.re, y.im, z.im))};
  }

  // Entry (i, j) of x·y, added to something.
  template <class X, class Y>
  LATRED_INLINE static Entry product(const X& x, const Y& y, int i, int j, Entry sum) {
    LATRED_UNROLL_BY_4
    for (int k = 0; k < N; ++k) sum = multiply_add(x(i, k), y(k, j), sum);
    return sum;
  }

  template <class X>
  LATRED_INLINE static Real norm2(const X& x) {
    Real sum = {};
    each_entry(
        [&](int i, int j) { sum = multiply_add(x(i, j), {x(i, j).re, -x(i, j).im}, {sum}).re; });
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
  template <class X>
  LATRED_INLINE static void sum_series(const X& a, const X& square, const X& sum) {
    constexpr int last = sizeof(Work) == 8 ? 18 : 10;  // the power
    const auto term = [&](int i, int j, Work even, Work odd) {
      return plus(times(number(odd), a(i, j)), i == j ? even : 0);
    };
    each_entry([&](int i, int j) {
      const Entry top = times(number(inverse_factorials[last]), square(i, j));
      const Entry rest = term(i, j, inverse_factorials[last - 2], inverse_factorials[last - 1]);
      sum.set(i, j, {top.re + rest.re, top.im + rest.im});
    });
    LATRED_NO_UNROLL
    for (int power = last - 4; power >= 0; power -= 2) {
      const Work even = power ? inverse_factorials[power] : 0, odd = inverse_factorials[power + 1];
      each_from(0, [&](int i) {
        Entry row[N];
        each_from(0, [&](int j) { row[j] = product(sum, square, i, j, term(i, j, even, odd)); });
        each_from(0, [&](int j) { sum.set(i, j, row[j]); });
      });
    }
    each_from(0, [&](int i) { sum.set(i, i, plus(sum(i, i), 1)); });  // last, to round only once
  }

  // Swaps row k with each later row whose entry in column k is larger, and tells of each.
  template <class X, class Also>
  LATRED_INLINE static void bring_up_pivot(const X& a, int k, const Also& also) {
    each_from(k + 1, [&](int i) {
      const auto is_larger = Lanes::mask(size(a(i, k)) > size(a(k, k)));
      swap_rows(a, k, i, k, is_larger);
      also(i, is_larger);
    });
  }

  template <class X, class Mask>
  LATRED_INLINE static void swap_rows(const X& x, int k, int i, int first, Mask is_due) {
    each_from(first, [&](int j) {
      const Entry upper = x(k, j), lower = x(i, j);
      x.set(k, j, chosen(is_due, lower, upper)), x.set(i, j, chosen(is_due, upper, lower));
    });
  }

  template <class X>
  LATRED_INLINE static void add_row(const X& x, int from, int to, int first, const Entry& factor) {
    each_from(first, [&](int j) { x.set(to, j, multiply_add(factor, x(from, j), x(to, j))); });
  }

  // It is scaled by a power of two, so that no square overflows, and x/x is exactly 1.
  struct Divisor {
    Entry scaled;
    Real denominator;

    LATRED_INLINE explicit Divisor(const Entry& x) : denominator(x.re) {
      if (Parts == 1) return;
      scaled = times(
          Lanes::template each<Work>([](Work size) { return inverse_binade(size); }, size(x)), x);
      denominator = x.re * scaled.re + x.im * scaled.im;
    }
    LATRED_INLINE Entry into(const Entry& x) const {
      if (Parts == 1) return {x.re / denominator};
      return {(x.re * scaled.re + x.im * scaled.im) / denominator,
              (x.im * scaled.re - x.re * scaled.im) / denominator};
    }
  };

  LATRED_INLINE static Work inverse_binade(Work x) {
    constexpr int most = sizeof(Work) == 8 ? 1022 : 126;
    const int exponent = int(bit_cast<i64>(double(x)) >> 52 & 0x7ff) - 1023;
    return power_of_two(-lesser(greater(exponent, -most), most));
  }
};

}  // namespace latred
