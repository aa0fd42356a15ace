// The exponential of one site's matrix, whose rates may be far below its norm. Halving A until its
// norm is small then rounds those rates away in 1 + tA, or lets small entries underflow. So this
// doubles t in the slope (exp(tA) − 1)/t, whose entries start as A's own.
#pragma once

#include "common/elementary.h"
#include "common/matrix_entries.h"

namespace latred {

template <class Work, int N, int Parts>
class StiffExponential {
  using Entries = SiteEntries<Work, N, Parts>;
  using Entry = typename Entries::Entry;
  using Buffer = const SiteReals<Work>;
  using Matrix = typename Entries::template Matrix<Buffer>;

 public:
  // Below this norm, squaring alone loses no more than the `slack`.
  static constexpr Work least_norm = sizeof(Work) == 8 ? 256 : 32;

  // Replaces a first result, if that is wrong.
  LATRED_INLINE static void mend(Buffer& given, Buffer& result, Buffer& spare) {
    const Matrix a{given, 0}, first{result, 0}, better{spare, 0}, next{spare, Entries::reals};
    Work peak = 0;
    Entries::each_entry([&](int i, int j) { peak = maximum(peak, Entries::larger_part(a(i, j))); });
    if (!(peak < infinity())) return;
    if (Entries::larger_part(first(0, 0)) < infinity() && has_even_rates(a, peak)) return;

    Diagonal diagonal[N];
    Work t = start(a, peak, better, next, diagonal);
    LATRED_NO_UNROLL
    for (; t < 1; t += t) double_time(a, t, better, next, diagonal);
    Entries::each_from(0, [&](int i) { better.set(i, i, diagonal[i].value); });

    bool stands = true;
    Entries::each_entry([&](int i, int j) {
      const bool is_exact = i == j && diagonal[i].is_eigenvalue;
      const Work distance = slack * Entries::larger_part(better(i, j)) +
                            (is_exact ? 0 : uncertainty(a, better, i, j));
      stands &= Entries::stands(first(i, j), better(i, j), distance);
    });
    if (!stands) Entries::each_entry([&](int i, int j) { first.set(i, j, better(i, j)); });
  }

 private:
  static constexpr Work slack = 2 * least_norm * Entries::epsilon;

  // An entry of exp(tA), which the slope cannot give once it has decayed. While no path leads from
  // its index back to itself, as in a triangular matrix, it is the exponential of A's entry.
  struct Diagonal {
    Entry value;
    bool is_eigenvalue;
  };

  // Whether each index is coupled to others, at a rate near the largest. Squaring then loses little
  // more than the rounding of A did.
  LATRED_INLINE static bool has_even_rates(const Matrix& a, Work peak) {
    const Work scale = Entries::inverse_binade(peak);
    bool is_even = true;
    Entries::each_from(0, [&](int i) {
      Entry square;
      bool is_coupled = false;
      Entries::each_from(0, [&](int k) {
        const Entry x = Entries::times(scale, a(i, k)), y = Entries::times(scale, a(k, i));
        square = Entries::multiply_add(x, y, square);
        is_coupled |= k != i && Entries::larger_part(x) * Entries::larger_part(y) > Work(0x1p-8);
      });
      is_even &= is_coupled && Entries::larger_part(square) > Work(0x1p-6);
    });
    return is_even;
  }

  // The slope's series, A + tA²/2 + ..., at a t that makes the norm of tA less than 1/4.
  LATRED_INLINE static Work start(const Matrix& a, Work peak, const Matrix& slope,
                                  const Matrix& next, Diagonal* diagonal) {
    constexpr int last = sizeof(Work) == 8 ? 13 : 7;  // the power
    const Work t =
        power_of_two(-Entries::exponent_of(peak) / 2) *
        power_of_two(-Entries::exponent_of(peak) / 2 - Entries::exponent_of(2 * N - 1) - 5);
    Entries::each_entry([&](int i, int j) { slope.set(i, j, a(i, j)); });
    LATRED_NO_UNROLL
    for (int power = last; power > 1; --power) {
      Entries::each_entry([&](int i, int j) {
        Entry sum;
        Entries::each_from(0, [&](int k) { sum = add_term(t, a(i, k), slope(k, j), sum); });
        next.set(i, j, Entries::multiply_add({1 / Work(power)}, sum, a(i, j)));
      });
      Entries::each_entry([&](int i, int j) { slope.set(i, j, next(i, j)); });
    }
    Entries::each_from(
        0, [&](int i) { diagonal[i] = {Entries::multiply_add({t}, slope(i, i), {1}), true}; });
    return t;
  }

  // From t to 2t.
  LATRED_INLINE static void double_time(const Matrix& a, Work t, const Matrix& slope,
                                        const Matrix& next, Diagonal* diagonal) {
    Entries::each_entry([&](int i, int j) {
      Entry detours;
      Entries::each_from(0, [&](int k) {
        if (k == i || k == j || Entries::is_zero(slope(i, k)) || Entries::is_zero(slope(k, j)))
          return;
        detours = add_term(t / 2, slope(i, k), slope(k, j), detours);
        if (i == j) diagonal[i].is_eigenvalue = false;
      });
      next.set(i, j, detours);
    });
    Entries::each_entry([&](int i, int j) {
      const Entry x = diagonal[i].value, y = i == j ? Entry{1} : diagonal[j].value;
      slope.set(i, j, add_term(0.5, {x.re + y.re, x.im + y.im}, slope(i, j), next(i, j)));
    });
    Entries::each_from(0, [&](int i) {
      Entry& value = diagonal[i].value;
      const Entry excess = Entries::times(2 * t, slope(i, i));
      if (diagonal[i].is_eigenvalue) value = exponential(Entries::times(2 * t, a(i, i)));
      else if (Entries::larger_part(excess) < Work(0.5))
        value = Entries::multiply_add({2 * t}, slope(i, i), {1});
      else value = Entries::multiply_add(value, value, Entries::times(2 * t, next(i, i)));
    });
  }

  // sum + t·x·y. The larger factor takes t, and a zero keeps an overflow from spreading.
  LATRED_INLINE static Entry add_term(Work t, const Entry& x, const Entry& y, const Entry& sum) {
    const Work of_x = Entries::larger_part(x), of_y = Entries::larger_part(y);
    if (of_x == 0 || of_y == 0) return sum;
    return Entries::multiply_add(Entries::times(of_x < of_y ? 1 : t, x),
                                 Entries::times(of_x < of_y ? t : 1, y), sum);
  }

  LATRED_INLINE static Entry exponential(const Entry& x) {
    if constexpr (Parts == 1) {
      return {exp_times(x.re, Work(1))};
    } else {
      const Reduced angle(x.im);
      Entry result;
      LATRED_NO_UNROLL
      for (int quarters = 0; quarters < 2; ++quarters)
        result = {Work(exp_times(double(x.re), angle.sine(quarters))), result.re};
      return result;
    }
  }

  // What a few roundings of A may do to an entry of its exponential.
  LATRED_INLINE static Work uncertainty(const Matrix& a, const Matrix& e, int i, int j) {
    Work sum = 0;
    const auto add = [&](const Entry& x, const Entry& y) {
      sum = fma(8 * Entries::epsilon * Entries::larger_part(x), Entries::larger_part(y), sum);
    };
    Entries::each_from(0, [&](int k) { add(a(i, k), e(k, j)), add(a(k, j), e(i, k)); });
    return sum < infinity() ? sum : 0;
  }
};

}  // namespace latred
