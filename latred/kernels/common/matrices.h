// Functions of the square matrices of a site, from buffer to buffer. A value has a lane for each
// of some sites, so there are no branches on it, and no site's result depends on another's.
// The rare site whose scales make the result doubtful is then done again alone, out of line.
#pragma once

#include "common/elimination.h"
#include "common/matrix_entries.h"
#include "common/stiff_exponential.h"
#include "common/unbounded.h"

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
struct Matrices : MatrixEntries<Lanes, Work, N, Parts, on_gpu && N <= 4> {
  static constexpr bool in_registers = on_gpu && N <= 4;
  using Entries = typename Matrices::MatrixEntries;
  using Entries::chosen, Entries::each_entry, Entries::each_from, Entries::multiply_add,
      Entries::number, Entries::plus, Entries::reals, Entries::size, Entries::times;
  using typename Entries::Entry;
  using typename Entries::Real;
  template <class Buffer>
  using Matrix = typename Entries::template Matrix<Buffer>;

  // The series, for an A that was halved until it is small; then squared as often.
  template <class In, class Out, class Spare>
  LATRED_INLINE static void exponential(int count, In& in, Out& out, Spare& spare) {
    using Stiff = StiffExponential<Work, N, Parts>;
    const Matrix<Spare> a{spare, 0}, square{spare, reals}, sum{spare, 2 * reals};
    each_matrix(count, [&](int m) {
      const Matrix<In> given{in, m * reals};
      const Matrix<Out> result{out, m * reals};
      const Real squares = norm2(given);
      const auto is_safe = Lanes::mask(squares < Stiff::least_norm * Stiff::least_norm);
      Copies copies(is_safe, given);
      Real factor = Lanes::template each<Work>([](Work x) { return shrinking_factor(x); }, squares);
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
      review<Stiff::mend, reals>(is_safe, given, result, spare, copies);
    });
  }

  template <class In, class Out, class Spare>
  LATRED_INLINE static void inverse(int count, In& in, Out& out, Spare& spare) {
    const Matrix<Spare> a{spare, 0};
    each_matrix(count, [&](int m) {
      const Matrix<In> given{in, m * reals};
      const Matrix<Out> result{out, m * reals};
      each_entry([&](int i, int j) { a.set(i, j, given(i, j)); });
      Elimination<Entries>::invert(a, result);
      const auto is_safe = Lanes::mask(norm2(given) + norm2(result) < moderate * moderate);
      Copies copies(is_safe, given);
      review<Unbounded<Work, N, Parts>::mend_inverse, reals>(is_safe, given, result, spare, copies);
    });
  }

  template <class In, class Out, class Spare>
  LATRED_INLINE static void determinant(int count, In& in, Out& out, Spare& spare) {
    const Matrix<Spare> a{spare, 0};
    each_matrix(count, [&](int m) {
      const Matrix<In> given{in, m * reals};
      const Matrix<Out> result{out, m * Parts};
      each_entry([&](int i, int j) { a.set(i, j, given(i, j)); });
      auto is_safe = Lanes::mask(norm2(given) < moderate * moderate);
      const auto watch = [&](const Entry& pivot, const Entry& product) {
        constexpr Work extreme = moderate * moderate * moderate;
        is_safe &= Lanes::mask(size(pivot) > 1 / moderate) &
                   Lanes::mask(size(product) > 1 / extreme) & Lanes::mask(size(product) < extreme);
      };
      result.set(0, 0, Elimination<Entries>::determinant(a, watch));
      Copies copies(is_safe, given);
      review<Unbounded<Work, N, Parts>::mend_determinant, Parts>(is_safe, given, result, spare,
                                                                 copies);
    });
  }

  // Each matrix is followed by Count right-hand sides, as rows, and has as many solutions.
  template <int Count, class In, class Out, class Spare>
  LATRED_INLINE static void solutions(int count, In& in, Out& out, Spare& spare) {
    const auto each_side = [](const auto& visit) {
      if constexpr (in_registers && Count <= 4) {
        each<Count>([&](auto side) { visit(side.value); });
      } else {
        LATRED_NO_UNROLL
        for (int side = 0; side < Count; ++side) visit(side);
      }
    };
    const Matrix<Spare> a{spare, 0};
    each_matrix(count, [&](int m) {
      const Matrix<In> given{in, m * (N + Count) * N * Parts};
      const Matrix<Out> x{out, m * Count * N * Parts};
      each_entry([&](int i, int j) { a.set(i, j, given(i, j)); });
      each_side(
          [&](int side) { each_from(0, [&](int i) { x.set(side, i, given(N + side, i)); }); });
      Elimination<Entries>::solve(a, N, x, each_side);
    });
  }

 private:
  // Products of four numbers between this and its inverse are in range.
  static constexpr Work moderate = sizeof(Work) == 8 ? 0x1p250 : 0x1p31;

  // A buffer whose address is taken would leave the registers, so the rare site lends out copies.
  struct Copies {
    Real given[in_registers ? reals : 1], result[in_registers ? reals : 1],
        spare[in_registers ? 3 * reals : 1];

    template <class Mask, class Given>
    LATRED_INLINE Copies(Mask is_safe, const Given& x) {
      if constexpr (in_registers) {
        if (__builtin_expect(!is_safe, 0))
          each_entry([&](int i, int j) { Matrix<Real[reals]>{given, 0}.set(i, j, x(i, j)); });
      }
    }
  };

  // Has `Mend` look at each site that is not safe. A result has so many reals.
  template <auto Mend, int Count, class Mask, class Given, class Result, class Spare>
  LATRED_INLINE static void review(Mask is_safe, const Given& given, const Result& result,
                                   Spare& spare, Copies& copies) {
    if (__builtin_expect(!Lanes::any(is_safe == 0), 1)) return;
    if constexpr (in_registers) {
      LATRED_UNROLL
      for (int k = 0; k < Count; ++k) copies.result[k] = result.buffer[result.start + k];
      mend_apart<Mend>(is_safe, {copies.given, 1}, {copies.result, 1}, {copies.spare, 1});
      LATRED_UNROLL
      for (int k = 0; k < Count; ++k) result.buffer[result.start + k] = copies.result[k];
    } else {
      mend_apart<Mend>(is_safe, first_lane(given.buffer, given.start),
                       first_lane(result.buffer, result.start), first_lane(spare, 0));
    }
  }

  template <class Buffer>
  LATRED_INLINE static SiteReals<Work> first_lane(Buffer& buffer, int start) {
    Work* const first = reinterpret_cast<Work*>(&buffer[start]);
    return {first, int(reinterpret_cast<Work*>(&buffer[start + 1]) - first)};
  }

  template <auto Mend, class Mask>
  LATRED_APART static void mend_apart(Mask is_safe, SiteReals<Work> given, SiteReals<Work> result,
                                      SiteReals<Work> spare) {
    if constexpr (same<Mask, bool>) {
      Mend(given, result, spare);
    } else {
      LATRED_NO_UNROLL
      for (int l = 0; l < sizeof(Real) / sizeof(Work);
           ++l, ++given.first, ++result.first, ++spare.first) {
        if (!is_safe[l]) Mend(given, result, spare);
      }
    }
  }

  template <class Visit>
  LATRED_INLINE static void each_matrix(int count, const Visit& visit) {
    if (count == 1) return visit(0);
    LATRED_NO_UNROLL
    for (int m = 0; m < count; ++m) visit(m);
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
};

}  // namespace latred
