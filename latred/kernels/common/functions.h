// The real functions beyond those of elementary.h, made in the same way: from correctly rounded
// operations, with no branches. Each carries extra bits up to its last rounding, and so is within
// an ulp. In float32 they are those of float64, rounded.
#pragma once

#include "common/elementary.h"

namespace latred {

// condition ? a : b, through the bits. GCC makes branches of several ?: that test one value, and
// cannot vectorise them where another value is a constant or a coefficient.
LATRED_INLINE double blend(bool condition, double a, double b) {
  const u64 mask = -u64(condition);
  return bit_cast<double>((bit_cast<u64>(a) & mask) | (bit_cast<u64>(b) & ~mask));
}

// A finite number as a sum, whose second part holds what the first has no bits for. A sum of two
// is good to some 100 bits of the larger, and a product or a quotient to as many of its own.
struct TwoParts {
  double high, low;

  // Adding -0 changes nothing, so a compiler leaves it out.
  LATRED_INLINE TwoParts(double high, double low = -0.0) : high(high), low(low) {}

  // Exact, unless the second has the higher exponent.
  static LATRED_INLINE TwoParts ordered_sum(double larger, double smaller) {
    const double sum = larger + smaller;
    return {sum, (larger - sum) + smaller};
  }

  // The first part of a sum is this already.
  LATRED_INLINE double rounded() const { return high + low; }

  friend LATRED_INLINE TwoParts operator+(TwoParts a, TwoParts b) {
    const double sum = a.high + b.high, taken = sum - a.high;
    return ordered_sum(sum, ((a.high - (sum - taken)) + (b.high - taken)) + (a.low + b.low));
  }
  friend LATRED_INLINE TwoParts operator-(TwoParts a) { return {-a.high, -a.low}; }
  friend LATRED_INLINE TwoParts operator-(TwoParts a, TwoParts b) { return a + -b; }
  friend LATRED_INLINE TwoParts operator*(TwoParts a, TwoParts b) {
    const double product = multiply(a.high, b.high);
    return {product, fma(a.high, b.low, fma(a.low, b.high, fma(a.high, b.high, -product)))};
  }
  friend LATRED_INLINE TwoParts operator/(TwoParts a, TwoParts b) {
    const double inverse = 1 / b.high, ratio = multiply(a.high, inverse);
    return {ratio, multiply(fma(-ratio, b.high, a.high) + fma(-ratio, b.low, a.low), inverse)};
  }
  friend LATRED_INLINE TwoParts blend(bool condition, TwoParts a, TwoParts b) {
    return {blend(condition, a.high, b.high), blend(condition, a.low, b.low)};
  }
};

// e^x as 2^k (1 + excess), where the excess is under 0.42 and is good to 57 bits. Past ±800, where
// every result has overflowed or vanished, x counts as that bound. So does NaN.
struct SplitExponential {
  int k;
  TwoParts excess = 0;

  LATRED_INLINE explicit SplitExponential(TwoParts x) {
    const bool is_inside = absolute(x.high) < 800;
    const double bounded = blend(is_inside, x.high, copysign(800.0, x.high)),
                 whole = nearest_integer(bounded * 1.4426950408889634);
    const TwoParts r =
        TwoParts(fma(-whole, ln2_high, bounded)) + fma(-whole, ln2_low, blend(is_inside, x.low, 0));
    const double half = 0.5 * r.high, half_square = multiply(half, r.high);
    const TwoParts head = TwoParts::ordered_sum(r.high, half_square);
    const double lost = (head.low + fma(half, r.high, -half_square)) + fma(r.low, head.high, r.low);
    const double cube = r.high * r.high * r.high;
    excess = TwoParts::ordered_sum(head.high, fma(cube, factorial_series<3, 1, 14>(r.high), lost));
    k = int(whole);
  }

  LATRED_INLINE TwoParts mantissa() const { return 1 + excess; }

  // 2^-k, the number 1 on the mantissa's scale, for as long as that matters beside the mantissa.
  LATRED_INLINE double one() const { return power_of_two(-lesser(k, 200)); }

  // value·2^k, in two steps, since 2^k alone may overflow or vanish.
  LATRED_INLINE double scaled(double value) const {
    return multiply(value * power_of_two(k / 2), power_of_two(k - k / 2));
  }
};

// The logarithm of a positive finite x, to 68 bits, since a power magnifies its error up to 745
// times. With x = 2^k m, and m within a factor of √2 of 1, log m = 2 atanh((m - 1)/(m + 1)).
LATRED_INLINE TwoParts long_logarithm(double x) {
  const bool is_subnormal = x < 0x1p-1022;
  const u64 bits = bit_cast<u64>(blend(is_subnormal, x * 0x1p54, x));
  const i64 exponent = i64(bits - 0x3fe6a09e667f3bcdull) >> 52;
  const double m = bit_cast<double>(bits - (u64(exponent) << 52)),
               k = int(exponent) - blend(is_subnormal, 54, 0);
  const TwoParts s = (m - 1) / TwoParts::ordered_sum(1, m), z = s * s;
  const TwoParts third(1.0 / 3, 0x1.5555555555555p-56), fifth(1.0 / 5, -0x1.999999999999ap-57);
  double series = 0;
  each<11>([&](auto n) { series = fma(series, z.high, 1.0 / (27 - 2 * n.value)); });
  const TwoParts half = s + s * z * (third + z * (fifth + multiply(z.high, series)));
  return TwoParts(k * ln2_high, multiply(k, ln2_low)) + TwoParts(2 * half.high, 2 * half.low);
}

// An odd function that starts as x + O(x³) rounds to x near 0. That keeps -0, and NaN too.
LATRED_INLINE double itself_if_tiny(double x, double value) {
  return blend(absolute(x) >= 0x1p-27, value, x);
}

LATRED_INLINE double exp_minus_one(double x) {
  const SplitExponential e(blend(x > -40, x, -40));  // from there down, the result rounds to -1
  const double value = e.scaled((TwoParts(1) - e.one() + e.excess).high);
  return blend(absolute(x) > 0, value, x);
}

LATRED_INLINE double logarithm_of_one_plus(double x) {
  const TwoParts sum = TwoParts(1) + x;
  const double value = (long_logarithm(sum.high) + sum.low / sum.high).high;
  const double special = blend(x == -1, -infinity(), blend(x > 0, x, not_a_number()));
  const double plain = blend(absolute(x) < 0x1p-30, fma(-0.5 * x, x, x), value);
  return blend((x > -1) & (x < infinity()), plain, special);
}

// (e^|x| + sign·e^-|x|)/2, which is halved before it is scaled, so that it does not overflow early.
LATRED_INLINE double mean_of_exponentials(double x, double sign) {
  const SplitExponential e(absolute(x));
  const TwoParts m = e.mantissa();
  return e.scaled(0.5 * (m + sign * e.one() * e.one() / m).high);
}

LATRED_INLINE double hyperbolic_sine(double x) {
  return itself_if_tiny(x, copysign(mean_of_exponentials(x, -1), x));
}

LATRED_INLINE double hyperbolic_cosine(double x) {
  return blend(x == x, mean_of_exponentials(x, 1), x);
}

LATRED_INLINE double hyperbolic_tangent(double x) {
  const SplitExponential e(2 * absolute(x));
  const TwoParts m = e.mantissa();
  return itself_if_tiny(x, copysign(((m - e.one()) / (m + e.one())).rounded(), x));
}

// The sine and the cosine are not rounded, since their errors would add up to more than 2 ulp.
LATRED_INLINE double tangent(double x) {
  const Reduced angle(x);
  const TwoParts r(angle.high, angle.low), z = r * r;
  const double tail = multiply(-z.high, factorial_series<4, 2, 18>(-z.high));
  const TwoParts sine = r - r * z * factorial_series<3, 2, 17>(-z.high),
                 cosine = 1 - z * TwoParts::ordered_sum(0.5, tail);
  const bool has_odd_turns = nearest_integer(0.5 * angle.turns) != 0.5 * angle.turns;
  const double value =
      (blend(has_odd_turns, -cosine, sine) / blend(has_odd_turns, sine, cosine)).rounded();
  return itself_if_tiny(x, blend(absolute(x) < infinity(), value, not_a_number()));
}

// The point (1, |x|) is turned back by 0, π/4 or π/2, to within π/8 of the axis. angle_of(x, 1)
// would serve, but GCC does not vectorise it with a constant.
LATRED_INLINE double arctangent(double x) {
  const double size = blend(absolute(x) < 0x1p60, absolute(x), 0x1p60);
  const double along = blend(size < 2.414, 1, 0), across = blend(size < 0.414, 0, 1),
               quarters = 0.5 * (1 - along + across);
  const TwoParts ratio = (TwoParts(along * size) - across) / (TwoParts(across * size) + along);
  const double z = ratio.high * ratio.high;
  double series = 0;
  each<20>([&](auto n) { series = fma(series, -z, 1.0 / (41 - 2 * n.value)); });
  const TwoParts line(quarters * half_pi_high, quarters * half_pi_low),
      rest(ratio.high, fma(-z, fma(ratio.high, series, ratio.low), ratio.low));
  return itself_if_tiny(x, copysign((line + rest).high, x));
}

// The terms of (arcsin s - s)/s³ from that of s^(2N - 2) on, in z = s², for s up to 1/2.
template <int N = 1>
LATRED_INLINE double arcsine_series(double z) {
  constexpr double coefficient = [] {
    double product = 1;
    for (int k = 1; k <= N; ++k) product = product * (2 * k - 1) / (2 * k);
    return product / (2 * N + 1);
  }();
  if constexpr (N == 24) return coefficient;
  else return fma(arcsine_series<N + 1>(z), z, coefficient);
}

// Above 1/2, arcsin x = π/2 - 2 arcsin s, where s² = (1 - x)/2 is exact. Above 1, s is NaN.
LATRED_INLINE double arcsine(double x) {
  const double size = absolute(x);
  const bool is_far = size > 0.5;
  const double z = blend(is_far, fma(-0.5, size, 0.5), size * size),
               s = blend(is_far, sqrt(z), size);
  const double tail = multiply(s * z, arcsine_series(z));
  // What rounding took from 2s, times the slope of arcsin. The tiny term avoids 0/0 at x = 1.
  const double lost = fma(-s, s, z) * fma(0.5, z, 1.0) / (s + 0x1p-100);
  const TwoParts head = TwoParts::ordered_sum(half_pi_high, -2 * s);
  const double far = head.high + fma(-2.0, tail, (head.low + half_pi_low) - lost);
  return copysign(blend(is_far, far, s + tail), x);
}

// Before its one rounding, e^(exponent·log|base|) is within a quarter of an ulp. So a result that
// can be represented is exact. The special cases are those of C's pow.
LATRED_INLINE double power_of(double base, double exponent) {
  const double size = absolute(base);
  // From this bound on, every exponent is even, and gives 0, 1 or infinity.
  const double bounded = blend(absolute(exponent) < 0x1p70, exponent, copysign(0x1p70, exponent));
  const SplitExponential e(long_logarithm(size) * bounded);
  // A base of 0, infinity or NaN gives itself or its inverse.
  const bool is_plain = (size > 0) & (size < infinity());
  const double magnitude =
      blend(is_plain, e.scaled(e.mantissa().high), blend(exponent < 0, 1 / size, size));

  // The parity is 0 for an even exponent, 1 for an odd one, and between them for a fraction.
  const double parity = absolute(fma(-2.0, nearest_integer(0.5 * bounded), bounded));
  const double sign_of_root = blend(is_plain & (base < 0), not_a_number(), 1);
  const double sign = blend(parity == 1, copysign(1.0, base), blend(parity == 0, 1, sign_of_root));
  const double value = blend(exponent == exponent, sign * magnitude, exponent);
  return blend(exponent == 0, 1, blend(base == 1, 1, value));
}

// As in NumPy, both zeros have the sign +0, and NaN has itself.
LATRED_INLINE double sign_of(double x) { return absolute(x) > 0 ? copysign(1.0, x) : absolute(x); }
LATRED_INLINE double nearest_whole(double x) { return nearest_integer(x); }
LATRED_INLINE double floor_of(double x) {
  const double whole = nearest_integer(x);
  return whole > x ? whole - 1 : whole;
}
LATRED_INLINE double ceiling_of(double x) { return -floor_of(-x); }

LATRED_INLINE i64 sign_of(i64 x) { return i64(x > 0) - i64(x < 0); }
LATRED_INLINE u64 sign_of(u64 x) { return x > 0; }
LATRED_INLINE i64 floor_of(i64 x) { return x; }
LATRED_INLINE u64 floor_of(u64 x) { return x; }
LATRED_INLINE i64 ceiling_of(i64 x) { return x; }
LATRED_INLINE u64 ceiling_of(u64 x) { return x; }

LATRED_INLINE float exp_minus_one(float x) { return exp_minus_one(double(x)); }
LATRED_INLINE float logarithm_of_one_plus(float x) { return logarithm_of_one_plus(double(x)); }
LATRED_INLINE float hyperbolic_sine(float x) { return hyperbolic_sine(double(x)); }
LATRED_INLINE float hyperbolic_cosine(float x) { return hyperbolic_cosine(double(x)); }
LATRED_INLINE float hyperbolic_tangent(float x) { return hyperbolic_tangent(double(x)); }
LATRED_INLINE float tangent(float x) { return tangent(double(x)); }
LATRED_INLINE float arctangent(float x) { return arctangent(double(x)); }
LATRED_INLINE float arcsine(float x) { return arcsine(double(x)); }
LATRED_INLINE float power_of(float base, float exponent) {
  return power_of(double(base), double(exponent));
}
LATRED_INLINE float sign_of(float x) { return sign_of(double(x)); }
LATRED_INLINE float nearest_whole(float x) { return nearest_whole(double(x)); }
LATRED_INLINE float floor_of(float x) { return floor_of(double(x)); }
LATRED_INLINE float ceiling_of(float x) { return ceiling_of(double(x)); }

}  // namespace latred
