// Functions of the square matrices of a site, from buffer to buffer. A value has a lane for each
// of some sites, so there are no branches on it, and no site's result depends on another's.
// The rare site whose scales make the result doubtful is then done again alone, out of line.
#pragma once

#include "common/elimination.h"
#include "common/exponential.h"
#include "common/exponential_slope.h"
#include "common/matrix_entries.h"
#include "common/stiff_exponential.h"
#include "common/unbounded.h"

namespace latred {

template <class Lanes, class Work, int N, int Parts>
struct Matrices : MatrixEntries<Lanes, Work, N, Parts, on_gpu && N <= 4> {
  static constexpr bool in_registers = on_gpu && N <= 4;
  using Entries = typename Matrices::MatrixEntries;
  using Entries::each_entry, Entries::each_from, Entries::norm2, Entries::reals, Entries::size;
  using typename Entries::Entry;
  using typename Entries::Real;
  template <class Buffer>
  using Matrix = typename Entries::template Matrix<Buffer>;

  using Stiff = StiffExponential<Work, N, Parts>;
  // Products of four numbers between `moderate` and its inverse are in range.
  static constexpr Work least_stiff = Stiff::least_norm,
                        moderate = sizeof(Work) == 8 ? 0x1p250 : 0x1p31;

  template <class In, class Out, class Spare>
  LATRED_INLINE static void exponential(int count, In& in, Out& out, Spare& spare) {
    const Matrix<Spare> a{spare, 0}, square{spare, reals}, sum{spare, 2 * reals};
    each_matrix(count, [&](int m) {
      const Matrix<In> given{in, m * reals};
      const Matrix<Out> result{out, m * reals};
      const Real squares = norm2(given);
      const auto is_safe = Lanes::mask(squares < least_stiff * least_stiff);
      Copies<> copies(is_safe, given);
      Exponential<Lanes, Entries>::of(given, squares, result, a, square, sum);
      review<Stiff::mend, reals>(is_safe, given, result, spare, copies);
    });
  }

  // Each matrix is followed by the direction of its derivative, which has so many Rows.
  template <int Rows, class In, class Out, class Spare>
  LATRED_INLINE static void exponential_slope(int count, In& in, Out& out, Spare& spare) {
    const Matrix<Spare> a{spare, 0}, square{spare, reals}, third{spare, 2 * reals};
    each_matrix(count, [&](int m) {
      const Matrix<In> given{in, 2 * m * reals}, direction{in, (2 * m + 1) * reals};
      const Matrix<Out> result{out, m * reals};
      const Real squares = norm2(given);
      const auto is_safe = Lanes::mask(squares < least_stiff * least_stiff);
      Copies<2> copies(is_safe, given);
      ExponentialSlope<Lanes, Entries>::of(given, direction, squares, result, a, square, third);
      review<slope_by_block<Work, N, Parts>, reals>(is_safe, given, result, spare, copies);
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
      Copies<> copies(is_safe, given);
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
        is_safe &= is_in_range(pivot, product);
      };
      result.set(0, 0, Elimination<Entries>::determinant(a, watch));
      Copies<> copies(is_safe, given);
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

  // Whether a determinant may go on with this pivot, and this product of them.
  LATRED_INLINE static auto is_in_range(const Entry& pivot, const Entry& product) {
    constexpr Work extreme = moderate * moderate * moderate;
    return Lanes::mask(size(pivot) > 1 / moderate) & Lanes::mask(size(product) > 1 / extreme) &
           Lanes::mask(size(product) < extreme);
  }

 private:
  // A buffer whose address is taken would leave the registers, so the rare site lends out copies.
  template <int Count = 1>
  struct Copies {
    Real given[in_registers ? Count * reals : 1], result[in_registers ? reals : 1],
        spare[in_registers ? 3 * reals : 1];

    template <class Mask, class Given>
    LATRED_INLINE Copies(Mask is_safe, const Given& x) {
      if constexpr (in_registers) {
        if (__builtin_expect(!is_safe, 0)) {
          LATRED_UNROLL
          for (int k = 0; k < Count * reals; ++k) given[k] = x.buffer[x.start + k];
        }
      }
    }
  };

  // Has `Mend` look at each site that is not safe. A result has so many reals.
  template <auto Mend, int Count, class Mask, class Given, class Result, class Spare, class Lent>
  LATRED_INLINE static void review(Mask is_safe, const Given& given, const Result& result,
                                   Spare& spare, Lent& copies) {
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
};

}  // namespace latred
