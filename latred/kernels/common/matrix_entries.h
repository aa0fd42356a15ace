// The entries of a site's square matrices, and their arithmetic.
#pragma once

#include "common/no_lanes.h"

namespace latred {

template <class Lanes, class Work, int N, int Parts, bool InRegisters>
struct MatrixEntries {
  using Real = typename Lanes::template Wide<Work>;
  using Number = Work;
  static constexpr int order = N, reals = N * N * Parts;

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

  // A small matrix stays in registers only if its loops are unrolled.
  template <class Visit>
  LATRED_INLINE static void each_from(int first, const Visit& visit) {
    if constexpr (InRegisters) {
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

  LATRED_INLINE static Real number(Work x) { return Lanes::spread(x); }
  LATRED_INLINE static Entry plus(const Entry& x, Work y) { return {x.re + number(y), x.im}; }
  LATRED_INLINE static Entry times(Real factor, const Entry& x) {
    return {factor * x.re, factor * x.im};
  }
  LATRED_INLINE static Real magnitude(Real x) {
    if constexpr (on_gpu) return absolute(x);
    else return Lanes::select(Lanes::mask(x < 0), -x, x);
  }
  LATRED_INLINE static Real size(const Entry& x) {
    return Parts == 2 ? magnitude(x.re) + magnitude(x.im) : magnitude(x.re);
  }

  LATRED_INLINE static Entry whole(int x) { return {number(x)}; }
  LATRED_INLINE static Entry negated(const Entry& x) { return times(number(-1), x); }
  LATRED_INLINE static auto is_zero(const Entry& x) { return Lanes::mask(size(x) == 0); }
  LATRED_INLINE static auto is_larger(const Entry& x, const Entry& y) {
    return Lanes::mask(size(x) > size(y));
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

  template <class X>
  LATRED_INLINE static Real norm2(const X& x) {
    Real sum = {};
    each_entry(
        [&](int i, int j) { sum = multiply_add(x(i, j), {x(i, j).re, -x(i, j).im}, {sum}).re; });
    return sum;
  }

  // It is scaled by a power of two, so that no square overflows, and x/x is exactly 1.
  struct Divisor {
    Entry scaled;
    Real denominator;

    LATRED_INLINE explicit Divisor(const Entry& x) : denominator(x.re) {
      if (Parts == 1) return;
      scaled = times(
          Lanes::template each<Work>([](Work size) { return inverse_binade(size); }, size(x)), x);
      denominator = multiply_parts(x.re, scaled.re) + multiply_parts(x.im, scaled.im);
    }
    LATRED_INLINE Entry into(const Entry& x) const {
      if (Parts == 1) return {divided(x.re)};
      return {divided(multiply_parts(x.re, scaled.re) + multiply_parts(x.im, scaled.im)),
              divided(multiply_parts(x.im, scaled.re) - multiply_parts(x.re, scaled.im))};
    }

    // A GPU takes a long way round to divide a zero, of which an inverse starts with many.
    LATRED_INLINE Real divided(Real x) const {
      if constexpr (on_gpu) {
        const bool is_zero = (x == 0) & (absolute(denominator) > 0);
        const Real quotient = (is_zero ? copysign(Work(1), x) : x) / denominator;
        return is_zero ? copysign(Work(0), quotient) : quotient;
      } else {
        return x / denominator;
      }
    }
  };

  // Only single numbers are in danger from a vectoriser.
  LATRED_INLINE static Real multiply_parts(Real x, Real y) {
    if constexpr (same<Real, Work>) return multiply(x, y);
    else return x * y;
  }

  LATRED_INLINE static Work inverse_binade(Work x) {
    constexpr int most = sizeof(Work) == 8 ? 1022 : 126;
    const int exponent = int(bit_cast<i64>(double(x)) >> 52 & 0x7ff) - 1023;
    return power_of_two(-lesser(greater(exponent, -most), most));
  }
};

// One site's reals in a buffer.
template <class Work>
struct SiteReals {
  Work* first;
  int stride;

  LATRED_INLINE Work& operator[](int k) const { return first[k * stride]; }
};

// For code that takes one site at a time, and so may branch.
template <class Work, int N, int Parts>
struct SiteEntries : MatrixEntries<NoLanes, Work, N, Parts, false> {
  using Entry = typename SiteEntries::MatrixEntries::Entry;
  static constexpr Work epsilon = sizeof(Work) == 8 ? 0x1p-52 : 0x1p-23,
                        least = sizeof(Work) == 8 ? 0x1p-1074 : 0x1p-149;

  LATRED_INLINE static Work larger_part(const Entry& x) {
    return maximum(absolute(x.re), absolute(x.im));
  }

  // That of the highest bit of a positive number.
  LATRED_INLINE static int exponent_of(double x) {
    const bool is_subnormal = x < 0x1p-1022;
    return int(bit_cast<i64>(is_subnormal ? x * 0x1p64 : x) >> 52 & 0x7ff) - 1023 -
           64 * is_subnormal;
  }

  // Whether a first result is within a distance of a better one, or neither is a number.
  LATRED_INLINE static bool stands(const Entry& first, const Entry& better, Work distance) {
    const Work x = larger_part(first), y = larger_part(better);
    return (x != x && y != y) ||
           larger_part({first.re - better.re, first.im - better.im}) < distance + 2 * least;
  }
};

}  // namespace latred
