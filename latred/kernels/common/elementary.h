// exp, log, sin and cos. Libraries' differ between processors, so these are Taylor series in
// correctly rounded operations. They have no branches, which lets a CPU run them on vector lanes.
// In float32 they are those of float64, rounded.
#pragma once

#include "common/arithmetic.h"

namespace latred {

// The first part has 40 bits, so that its product with any exponent is exact.
constexpr double ln2_high = 0x1.62e42fefa2000p-1, ln2_low = 0x1.9ef35793c7673p-41;
constexpr double half_pi_high = 0x1.921fb54442d18p+0, half_pi_low = 0x1.1a62633145c07p-54;

// 2/π, 48 bits at a time.
LATRED_TABLE double two_over_pi[25] = {
    0xa2f9836e4e44p-48, 0x1529fc2757d1p-48, 0xf534ddc0db62p-48, 0x95993c439041p-48,
    0xfe5163abdebbp-48, 0xc561b7246e3ap-48, 0x424dd2e00649p-48, 0x2eea09d1921cp-48,
    0xfe1deb1cb129p-48, 0xa73ee88235f5p-48, 0x2ebb4484e99cp-48, 0x7026b45f7e41p-48,
    0x3991d6398353p-48, 0x39f49c845f8bp-48, 0xbdf9283b1ff8p-48, 0x97ffde05980fp-48,
    0xef2f118b5a0ap-48, 0x6d1f6d367ecfp-48, 0x27cb09b74f46p-48, 0x3f669e5fea2dp-48,
    0x7527bac7ebe5p-48, 0xf17b3d0739f7p-48, 0x8a5292ea6bfbp-48, 0x5fb11f8d5d08p-48,
    0x56033046fc7bp-48};

LATRED_INLINE double not_a_number() { return bit_cast<double>(0xfffull << 51); }

// 1/N! + x/(N + Step)! + x²/(N + 2 Step)! + ..., up to the factorial of Last.
template <int N, int Step, int Last>
LATRED_INLINE double factorial_series(double x) {
  constexpr double factorial = [] {
    double product = 1;
    for (int k = 2; k <= N; ++k) product *= k;
    return product;
  }();
  if constexpr (N == Last) return 1 / factorial;
  else return fma(factorial_series<N + Step, Step, Last>(x), x, 1 / factorial);
}

// factor·e^x, which overflows or underflows only if the product does.
LATRED_INLINE double exp_times(double x, double factor) {
  const double bounded = x > 1500     ? 1500
                         : x >= -1500 ? x
                                      : -1500,
               k = nearest_integer(bounded * 1.4426950408889634);
  const double exact = fma(-k, ln2_high, bounded), r = fma(-k, ln2_low, exact);
  const double excess = exact + fma(r * r, factorial_series<2, 1, 14>(r), -k * ln2_low);  // e^r - 1
  const int third = int(k) / 3;
  const double scaled = factor * power_of_two(third);
  const double result =
      fma(scaled, excess, scaled) * power_of_two(third) * power_of_two(int(k) - 2 * third);
  const double special = factor == 0 ? factor : x == -infinity() ? 0 : not_a_number();
  return (factor == 0) | (x != x) | (factor != factor) ? special : result;
}

// With m = 1 + f within a factor of √2 of 1, and s = f/(2 + f): log m = 2 atanh s = f - s (f - R).
LATRED_INLINE double logarithm_of(double x) {
  const bool is_subnormal = x < 0x1p-1022;
  const i64 bits = bit_cast<i64>(is_subnormal ? x * 0x1p54 : x);
  const i64 exponent = i64(u64(bits) - 0x3fe6a09e667f3bcdull) >> 52;
  const double f = bit_cast<double>(u64(bits) - (u64(exponent) << 52)) - 1,
               k = int(exponent) - (is_subnormal ? 54 : 0);
  const double s = f / (2 + f), z = s * s, half_square = 0.5 * f * f;
  double series = 0;
  each<11>([&](auto n) { series = fma(series, z, 2.0 / (23 - 2 * n.value)); });
  const double result =
      fma(k, ln2_high, f - (half_square - fma(s, fma(series, z, half_square), k * ln2_low)));
  return x == 0 ? -infinity() : x == infinity() ? x : x > 0 ? result : not_a_number();
}

// An angle as whole quarter turns, and a rest of at most π/4 in two parts.
struct Reduced {
  double high = 0, low = 0, turns = 0;

  // x·2/π modulo 4, from the five entries of the table that matter at this exponent. The sum is
  // exact for as long as its terms may cancel.
  LATRED_INLINE explicit Reduced(double x) {
    const int exponent = int(bit_cast<u64>(x) >> 52 & 0x7ff) - 1023,
              first = greater(exponent - 54, 0) / 48;
    const double scaled = x * power_of_two(-48 * first);
    each<5>([&](auto k) {
      const double digits = two_over_pi[first + k.value] * power_of_two(-48 * k.value),
                   product = multiply(scaled, digits);
      add_turns<(k.value < 3)>(product);
      if (k.value < 4) add_turns<(k.value < 2)>(fma(scaled, digits, -product));
    });
    take_whole_turns(high);
    const double rest = high + low, error = (high - rest) + low,
                 radians = multiply(rest, half_pi_high);
    const bool is_small = absolute(x) < 0.78;
    low = is_small
              ? 0
              : fma(error, half_pi_high, fma(rest, half_pi_low, fma(rest, half_pi_high, -radians)));
    high = is_small ? x : radians;
  }

  LATRED_INLINE void take_whole_turns(double& part) {
    const double whole = nearest_integer(part);
    part -= whole;
    turns += fma(-4.0, nearest_integer(0.25 * whole), whole);
  }

  template <bool MayBeLarge>
  LATRED_INLINE void add_turns(double term) {
    if (MayBeLarge) take_whole_turns(term);
    double sum = high + term;
    const double taken = sum - high, error = low + ((high - (sum - taken)) + (term - taken));
    if (MayBeLarge) take_whole_turns(sum);
    high = sum + error;
    const double kept = high - sum;
    low = (sum - (high - kept)) + (error - kept);
  }

  // The sine of the angle and so many more quarter turns.
  LATRED_INLINE double sine(int more) const {
    const double z = multiply(high, high), near_one = fma(-0.5, z, 1.0);
    const double lost = fma(-0.5, z, 1 - near_one) - fma(high, low, 0.5 * fma(high, high, -z));
    const double cosine = near_one + fma(z * z, factorial_series<4, 2, 18>(-z), lost);
    const double sine = high + fma(-z * high, factorial_series<3, 2, 17>(-z), low * near_one);
    const int quadrant = int(bit_cast<i64>(turns + 0x1.8p52) & 3) + more;
    const double value = quadrant & 1 ? cosine : sine;
    return quadrant & 2 ? -value : value;
  }
};

LATRED_INLINE double sine(double x) {
  const double value = Reduced(x).sine(0);
  return x == 0 ? x : absolute(x) < infinity() ? value : not_a_number();
}

LATRED_INLINE double cosine(double x) {
  const double value = Reduced(x).sine(1);
  return absolute(x) < infinity() ? value : not_a_number();
}

// The angle of the point (x, y). In the first octant it is the arctangent of a ratio under 1/2,
// from the x axis or from the diagonal. The ratio and the angle of that line each have a second
// part.
LATRED_INLINE double angle_of(double y, double x) {
  const bool is_steep = absolute(y) > absolute(x), is_left = bit_cast<i64>(x) < 0;
  const double larger = is_steep ? absolute(y) : absolute(x),
               smaller = is_steep ? absolute(x) : absolute(y);
  const double scale = larger > 0x1p1000 ? 0.25 : larger < 0x1p-900 ? 0x1p200 : 1;
  const bool is_plain = (larger > 0) & (larger < infinity());
  const double far = is_plain ? larger * scale : 1, near = is_plain                ? smaller * scale
                                                           : smaller == infinity() ? 1
                                                                                   : 0;

  const bool is_diagonal = 2 * near > far;
  const double above = is_diagonal ? near - far : near, below = is_diagonal ? far + near : far;
  const double lost = is_diagonal ? near - (below - far) : 0, ratio = above / below;
  const double z = multiply(ratio, ratio),
               rest = fma(-ratio, lost, fma(-ratio, below, above)) / fma(below, z, below);
  double series = 0;
  each<27>([&](auto n) { series = fma(series, -z, 1.0 / (55 - 2 * n.value)); });

  const double from_axis = is_steep ? 1 - 0.5 * is_diagonal : 0.5 * is_diagonal;
  const double quarters = is_left ? 2 - from_axis : from_axis, sign = is_steep != is_left ? -1 : 1;
  const double small = fma(sign, fma(-ratio * z, series, rest), quarters * half_pi_low);
  const double line = multiply(quarters, half_pi_high), large = fma(sign, ratio, line);
  const double error = fma(sign, ratio, line - large) + fma(quarters, half_pi_high, -line);
  return (x != x) | (y != y) ? not_a_number() : copysign(large + (small + error), y);
}

LATRED_INLINE float angle_of(float y, float x) { return angle_of(double(y), double(x)); }
LATRED_INLINE float exp_times(float x, float factor) {
  return exp_times(double(x), double(factor));
}
LATRED_INLINE float logarithm_of(float x) { return logarithm_of(double(x)); }
LATRED_INLINE float sine(float x) { return sine(double(x)); }
LATRED_INLINE float cosine(float x) { return cosine(double(x)); }

}  // namespace latred
