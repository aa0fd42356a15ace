// Correctly rounded arithmetic, which is all that gives the same bits on every device.
#pragma once

#include "common/base.h"

namespace latred {

#ifdef __CUDACC__
using ::copysign;
using ::fma;
using ::fmod;
using ::sqrt;
LATRED_INLINE double absolute(double x) { return ::fabs(x); }
LATRED_INLINE float absolute(float x) { return ::fabsf(x); }
LATRED_INLINE int leading_zeros(u64 x) { return __clzll(x); }
LATRED_INLINE double nearest_integer(double x) { return ::rint(x); }
#else
LATRED_INLINE double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
LATRED_INLINE float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
LATRED_INLINE double fmod(double a, double b) { return __builtin_fmod(a, b); }
LATRED_INLINE double copysign(double x, double sign) { return __builtin_copysign(x, sign); }
LATRED_INLINE double sqrt(double x) { return __builtin_sqrt(x); }
LATRED_INLINE float sqrt(float x) { return __builtin_sqrtf(x); }
LATRED_INLINE double absolute(double x) { return __builtin_fabs(x); }
LATRED_INLINE float absolute(float x) { return __builtin_fabsf(x); }
LATRED_INLINE int leading_zeros(u64 x) { return __builtin_clzll(x); }
LATRED_INLINE double nearest_integer(double x) { return __builtin_rint(x); }
#endif

// Division by a number whose inverse, (2^64 - 1) / divisor, is known. Leaves the remainder in x.
LATRED_INLINE u64 divide_out(u64& x, u64 divisor, u64 inverse) {
  const u64 estimate = u64(u128(x) * inverse >> 64);
  x -= estimate * divisor;
  const bool is_short = x >= divisor;
  x -= is_short ? divisor : 0;
  return estimate + is_short;
}

// The same in 32 bits, where the product falls just short of (x + 1) / divisor.
LATRED_INLINE u32 divide_out_short(u32& x, u32 divisor, u64 inverse) {
  const u32 quotient = u128(u64(x) + 1) * inverse >> 64;
  x -= quotient * divisor;
  return quotient;
}

// Integers wrap, as NumPy's do; in C++ only unsigned ones may.
LATRED_INLINE i64 add(i64 a, i64 b) { return u64(a) + u64(b); }
LATRED_INLINE i64 subtract(i64 a, i64 b) { return u64(a) - u64(b); }
LATRED_INLINE i64 multiply(i64 a, i64 b) { return u64(a) * u64(b); }
LATRED_INLINE i64 negate(i64 x) { return -u64(x); }
LATRED_INLINE i64 absolute(i64 x) { return x < 0 ? negate(x) : x; }
LATRED_INLINE u64 absolute(u64 x) { return x; }

// As in NumPy, these round downward, and give 0 for a divisor of 0.
LATRED_INLINE i64 floor_quotient(i64 a, i64 b) {
  return b == 0 ? 0 : b == -1 ? negate(a) : a / b - (a % b != 0 && (a < 0) != (b < 0));
}
LATRED_INLINE i64 floor_remainder(i64 a, i64 b) {
  return b == 0 ? 0 : subtract(a, multiply(b, floor_quotient(a, b)));
}

// What is left of a after whole multiples of b toward zero. It is exact, in either type.
LATRED_INLINE double truncated_remainder(double a, double b) {
  const double quotient = a / b, rest = fma(-nearest_integer(quotient), b, a);
  if (!(absolute(quotient) < 0x1p51 && absolute(b) < 0x1p1023)) return fmod(a, b);
  return rest != 0 && (rest < 0) != (a < 0) ? rest + copysign(b, a) : rest;
}

LATRED_INLINE double floor_remainder(double a, double b) {
  const double rest = truncated_remainder(a, b);
  return rest == 0 ? copysign(0.0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}
LATRED_INLINE double floor_quotient(double a, double b) {
  const double rest = truncated_remainder(a, b);
  const double whole = nearest_integer((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
  return b == 0 ? a / b : whole == 0 ? copysign(0.0, a / b) : whole;
}
LATRED_INLINE float floor_remainder(float a, float b) {
  return floor_remainder(double(a), double(b));
}
LATRED_INLINE float floor_quotient(float a, float b) {
  return floor_quotient(double(a), double(b));
}

template <class T>
LATRED_INLINE T add(T a, T b) {
  return a + b;
}

template <class T>
LATRED_INLINE T subtract(T a, T b) {
  return a - b;
}

template <class T>
LATRED_INLINE T negate(T x) {
  return -x;
}

template <class T>
LATRED_INLINE T multiply(T a, T b) {
#ifdef LATRED_VECTORISER_FUSES
  return __builtin_assoc_barrier(a * b);
#else
  return a * b;
#endif
}

// NaN wins, as in NumPy.
template <class T>
LATRED_INLINE T maximum(T a, T b) {
  return (a > b) | (a != a) ? a : b;
}

template <class T>
LATRED_INLINE T minimum(T a, T b) {
  return (a < b) | (a != a) ? a : b;
}

LATRED_INLINE double power_of_two(int exponent) {
  return bit_cast<double>(i64(exponent + 1023) << 52);
}

LATRED_INLINE double infinity() { return bit_cast<double>(0x7ffull << 52); }

// sqrt(re² + im²), with extreme values scaled by a power of two so that the squares survive.
template <class T>
LATRED_INLINE T modulus(T re, T im) {
  constexpr bool wide = sizeof(T) == 8;
  constexpr T large = wide ? 0x1p480 : 0x1p48, small = 1 / large;
  constexpr T up = wide ? 0x1p600 : 0x1p100, down = 1 / up;
  const T squares = multiply(re, re) + multiply(im, im);
  // These would get a scale of 1. A branch would keep a CPU from vectorising.
  if (on_gpu && squares > 4 * small * small && squares < large * large / 4) return sqrt(squares);
  const T peak = greater(absolute(re), absolute(im));
  const T scale = peak > large ? down : peak < small ? up : 1;
  const T unscale = peak > large ? up : peak < small ? down : 1;
  re *= scale;
  im *= scale;
  return sqrt(multiply(re, re) + multiply(im, im)) * unscale;
}

}  // namespace latred
