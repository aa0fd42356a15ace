// Random numbers that depend only on a key and a counter. Library logarithms and sines differ
// between processors, so these are series.
#pragma once

#include "common/complex.h"
#include "common/functions.h"

namespace latred::noises {

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, SC11): 128 random bits for each counter. Words are
// u64, or vectors of those. Only their low halves count, which is all that `times` multiplies.
template <class Words>
struct Bits {
  Words first, second;
};

template <class Words, class Times>
LATRED_INLINE Bits<Words> philox(Words site, Words element, u64 stream, u64 key, Times times) {
  Words c0 = site, c1 = site >> 32, c2 = element, c3 = stream + Words{};
  u64 key0 = key, key1 = key >> 32;
  each<10>([&](auto) {
    const Words p0 = times(c0, 0xD2511F53), p1 = times(c2, 0xCD9E8D57);
    c0 = (p1 >> 32) ^ c1 ^ key0, c1 = p1;
    c2 = (p0 >> 32) ^ c3 ^ key1, c3 = p0;
    key0 += 0x9E3779B9, key1 += 0xBB67AE85;
  });
  return {c1 << 32 | (c0 & 0xFFFFFFFF), c3 << 32 | (c2 & 0xFFFFFFFF)};
}

LATRED_INLINE Bits<u64> philox(u64 site, u64 element, u64 stream, u64 key) {
  return philox(site, element, stream, key, [](u64 x, u32 factor) { return u64(u32(x)) * factor; });
}

// The middle of one of 2⁵² steps between 0 and 1. AVX2 could not convert the integer.
LATRED_INLINE double unit_interval(u64 bits) {
  return bit_cast<double>(bits >> 12 | u64(1023) << 52) - (1 - 0x1p-53);
}

// log(2^e m) = e log 2 + 2 atanh((m - 1) / (m + 1)), with m within a factor of √2 of 1.
LATRED_INLINE double logarithm(double x) {
  const int exponent = int(bit_cast<i64>(x * 1.4142135623730951) >> 52) - 1023;
  const double m = x * power_of_two(-exponent), t = (m - 1) / (m + 1);
  double series = 0;
  LATRED_UNROLL
  for (int k = 21; k >= 1; k -= 2) series = fma(series, t * t, 1.0 / k);
  return fma(double(exponent), 0.6931471805599453, 2 * t * series);
}

LATRED_INLINE Complex<double> quarter_turns(Complex<double> z, u64 bits) {
  z = {blend(bits & 1, 0 - z.im, z.re), blend(bits & 1, z.re, z.im)};
  return {blend(bits & 2, 0 - z.re, z.re), blend(bits & 2, 0 - z.im, z.im)};
}

// A uniform point of the unit circle: an angle under π/4 either way, and then quarter turns.
LATRED_INLINE Complex<double> phase(u64 bits) {
  const double angle = (unit_interval(bits) - 0.5) * 1.5707963267948966, square = angle * angle;
  double cosine = 1, sine = 1;
  LATRED_UNROLL
  for (int k = 16; k >= 2; k -= 2) {
    cosine = fma(square * (-1.0 / (k * (k - 1))), cosine, 1.0);
    sine = fma(square * (-1.0 / (k * (k + 1))), sine, 1.0);
  }
  return quarter_turns({cosine, angle * sine}, bits);
}

struct Uniform {
  LATRED_INLINE static double of(u64 first, u64) { return unit_interval(first); }
};

struct Normal {  // by Box and Muller's method
  LATRED_INLINE static double of(u64 first, u64 second) {
    return sqrt(-2 * logarithm(unit_interval(first))) * phase(second).re;
  }
};

constexpr u64 stream_of_fields = 0, stream_of_bodies = 1;

// A body's key comes as the bits of a coefficient.
template <class Distribution>
LATRED_INLINE double draw(double key, i64 site, i64 number) {
  const Bits<u64> bits = philox(site, number, stream_of_bodies, bit_cast<u64>(key));
  return Distribution::of(bits.first, bits.second);
}

}  // namespace latred::noises
