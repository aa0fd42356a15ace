// An estimate of a sum, with a bound on its distance from the binned sum. It takes five vector
// operations where the bins take thirteen, and nearly always leaves only one possible float64.
#pragma once

#include "cpu/lanes.h"

namespace latred {

constexpr int estimate_span = 4096;  // the most terms of a RunningEstimate
constexpr i16 not_known = 2047;

LATRED_INLINE int exponent_of(double x) { return int(bit_cast<u64>(x) >> 52 & 0x7ff) - 1023; }

// The exact sum is within `error` of high + low. All-zero bytes are an empty sum.
struct Estimate {
  double high, low, error;
  u32 spans;
  i16 largest,
      finest;  // every term is under 2^(largest - 1023), and a multiple of 2^(1024 - finest)

  // The bins lose up to 2^-80 of the largest term on each. The rest is room for the roundings here.
  LATRED_INLINE double doubt() const {
    return 2 * error + 0x1p-50 * absolute(low) +
           0x1p-79 * estimate_span * spans * power_of_two(largest - 1023);
  }
  // Sums of float32 often end midway between two float64, but then no other multiple is within
  // reach.
  LATRED_INLINE bool is_settled() const {
    return high + (low - doubt()) == high + (low + doubt()) ||
           doubt() < power_of_two(lesser(1024 - finest, 1023));
  }
};

LATRED_INLINE void clear(Estimate& sum) { sum = {}; }
LATRED_INLINE double rounded(const Estimate& settled) { return settled.high + settled.low; }

LATRED_INLINE void merge(Estimate& sum, const Estimate& other) {
  const double high = sum.high + other.high, taken = high - sum.high;
  const double lost = (sum.high - (high - taken)) + (other.high - taken);
  sum.error += other.error + 0x1p-51 * (absolute(sum.low) + absolute(other.low) + absolute(lost));
  sum.high = high, sum.low += other.low + lost;
  sum.spans += other.spans, sum.largest = greater(sum.largest, other.largest),
                            sum.finest = greater(sum.finest, other.finest);
}

// An Estimate's `finest` for these terms. Negated, the bits of zero come last.
LATRED_INLINE i16 finest_of(const float* terms, i64 count) {
  u32 key = 0;
  for (i64 k = 0; k < count; ++k) key = greater(key, bit_cast<u32>(terms[k]) * -2u);
  return key ? 1024 + 150 - (-key >> 24) : 0;
}

// `high` starts at a primer that dwarfs the terms, so what each addition loses is known exactly.
// Only afterwards do the squares show whether the primer was large enough.
// Products keep a processor's multipliers busy. Without them, a second addition goes there.
template <int Chains, bool HasProducts>
struct RunningEstimate {
  RealVector high[Chains], low[Chains], squares[Chains];

  LATRED_INLINE void start(double primer) {
    LATRED_UNROLL_FULLY
    for (int c = 0; c < Chains; ++c) high[c] = primer + (low[c] = squares[c] = RealVector{});
  }

  // The compiler must not know that `one` is 1.
  LATRED_INLINE void add(int chain, RealVector term, RealVector one) {
    const RealVector sum = high[chain] + term, taken = sum - high[chain];
    low[chain] = fma(HasProducts ? term - taken : fma(-one, taken, term), one, low[chain]);
    squares[chain] = fma(term, term, squares[chain]);
    high[chain] = sum;
  }

  enum Fit { GOOD, WRONG_PRIMER, OUT_OF_RANGE };

  // Leaves a primer that would suit terms like these.
  LATRED_INLINE Fit finish(double terms, i16 finest, double& primer, Estimate& estimate) const {
    const double used = primer, size = total(squares, 0) + 0x1p-800;  // for squares that underflow
    if (!(size < 0x1p800)) return OUT_OF_RANGE;
    primer = power_of_two(((exponent_of(size) - exponent_of(terms)) >> 1) + 19);
    // Σ|term| ≤ √(terms·size) must be under a quarter of the primer. A huge one would do, but
    // badly.
    if (!(32 * terms * size <= used * used && terms * terms * terms * used * used <= 0x1p70 * size))
      return WRONG_PRIMER;
    estimate = {total(high, used),
                total(low, 0),
                0x1p-105 * terms * terms * used,
                1,
                i16((exponent_of(size) >> 1) + 2 + 1023),
                finest};
    return GOOD;
  }

  LATRED_INLINE static double total(const RealVector (&chains)[Chains], double start) {
    RealVector all = chains[0] - start;
    LATRED_UNROLL_FULLY
    for (int c = 1; c < Chains; ++c) all += chains[c] - start;
    double even = all[0], odd = all[1];
    LATRED_UNROLL_FULLY
    for (int lane = 2; lane < Sum::lanes; lane += 2) even += all[lane], odd += all[lane + 1];
    return even + odd;
  }
};

}  // namespace latred
