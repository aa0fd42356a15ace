// The order-independent sum; docs/reproducibility.md explains it.
//
// Bin k of a fixed grid counts multiples of 2^(40k - 1074). A term is cut into one slice a bin,
// and the cut depends on the term alone, so a bin's count is an integer sum in any order.
// Only the three bins from the largest term downward are kept.
#pragma once

#include "common/arithmetic.h"

namespace latred {

constexpr int bin_bits = 40;
constexpr int lowest_top = 2;
constexpr int highest_top = 52;

constexpr u32 saw_positive_infinity = 1, saw_negative_infinity = 2;
constexpr u32 saw_nan = saw_positive_infinity | saw_negative_infinity;

// The counts of bins top, top - 1 and top - 2. All-zero bytes are an empty sum.
// A work unit's counts fit in i64 (see max_deposits); anything larger needs i128.
template <class Count>
struct alignas(on_gpu ? 16 : alignof(Count)) Bins {
  Count count[3];
  int top;
  u32 special;

  LATRED_INLINE void raise(int new_top) {
    const int shift = new_top - top;
    const Count none{};
    count[2] = shift == 0 ? count[2] : shift == 1 ? count[1] : shift == 2 ? count[0] : none;
    count[1] = shift == 0 ? count[1] : shift == 1 ? count[0] : none;
    count[0] = shift == 0 ? count[0] : none;
    top = new_top;
  }
};

template <class Count>
LATRED_INLINE void clear(Bins<Count>& bins) {
  bins = {};
}

template <class Count, class OtherCount>
LATRED_INLINE void merge(Bins<Count>& bins, Bins<OtherCount> other) {
  const int top = greater(bins.top, other.top);
  bins.raise(top);
  other.raise(top);
  LATRED_UNROLL
  for (int b = 0; b < 3; ++b) bins.count[b] += other.count[b];
  bins.special |= other.special;
}

// The only rounding of a sum: to nearest, ties to even.
LATRED_RARE double rounded(const Bins<i128>& bins) {
  if (bins.special == saw_nan) return bit_cast<double>(0xfffull << 51);
  if (bins.special) return bins.special == saw_positive_infinity ? infinity() : -infinity();

  constexpr u64 bin_mask = (1ull << bin_bits) - 1;
  const u64 low = u64(bins.count[2]) & bin_mask;
  i128 value = i128(u128(bins.count[0]) << bin_bits) + bins.count[1] + (bins.count[2] >> bin_bits);
  int exponent = bin_bits * (bins.top - 1) - 1074;

  // Bits that do not fit leave a mark in the last place, which is all that rounding needs of them.
  const i128 overhang = value >> (126 - bin_bits);
  if (overhang == 0 || overhang == -1) {
    value = i128(u128(value) << bin_bits) | low;
    exponent -= bin_bits;
  } else {
    value |= low != 0;
  }
  if (value == 0) return 0;

  u128 magnitude = value < 0 ? -value : value;
  if (const u64 high = u64(magnitude >> 64)) {
    const int excess = 64 - leading_zeros(high);
    magnitude = (magnitude >> excess) | ((magnitude << (128 - excess)) != 0);
    exponent += excess;
  }

  // A subnormal result has under 53 bits, so the scaling never rounds a second time.
  const double result =
      double(u64(magnitude)) * power_of_two(exponent / 2) * power_of_two(exponent - exponent / 2);
  return value < 0 ? -result : result;
}

LATRED_INLINE double rounded(double already) { return already; }

LATRED_INLINE int peak_exponent(const double* terms, int count) {
  // The GPU has 32-bit integer units; the CPU would pay to narrow its vectors.
#ifdef __CUDACC__
  int peak = 0;
  LATRED_UNROLL
  for (int i = 0; i < count; ++i) peak = greater(peak, __double2hiint(terms[i]) & 0x7fffffff);
  return peak >> 20;
#elif defined(__AVX2__) && !defined(__AVX512F__)  // which has no 64-bit maximum
  typedef i32 Halves __attribute__((vector_size(32)));
  Halves peak{};
  for (int i = 0; i < count; i += 4) {
    Halves next;
    LATRED_MEMCPY(&next, terms + i, sizeof next);
    next &= 0x7fffffff;
    peak = next > peak ? next : peak;
  }
  return greater(greater(peak[1], peak[3]), greater(peak[5], peak[7])) >> 20;
#else
  i64 peak = 0;
  for (int i = 0; i < count; ++i) peak = greater(peak, bit_cast<i64>(absolute(terms[i])));
  return int(peak >> 52);
#endif
}

// A sum in progress. Each bin is a float64 primed so that its last place is the bin's unit: adding
// a term then rounds off that bin's slice. Real and Word are scalars or vectors of equal length.
// Each lane may take max_deposits terms.
template <class Real, class Word>
struct RunningSum {
  static constexpr int lanes = sizeof(Real) / sizeof(double);
  Real bin[3];
  int top;
  u32 special;

  // The highest bin's primer would overflow, so there everything is scaled down by two bins.
  LATRED_INLINE i64 primer(int b) const {
    const int k = (top == highest_top ? top - 2 : top) - b;
    return (i64(bin_bits * k + 1) << 52) | (1ll << 51);
  }

  LATRED_INLINE Bins<Word> counts() const {
    Bins<Word> bins;
    LATRED_UNROLL
    for (int b = 0; b < 3; ++b) bins.count[b] = bit_cast<Word>(bin[b]) - primer(b);
    bins.top = top;
    bins.special = special;
    return bins;
  }

  LATRED_INLINE void restart(Bins<Word> bins, int new_top) {
    bins.raise(new_top);
    top = new_top;
    special = bins.special;
    LATRED_UNROLL
    for (int b = 0; b < 3; ++b) bin[b] = bit_cast<Real>(bins.count[b] + primer(b));
  }

  LATRED_INLINE void clear() { restart({}, lowest_top); }

  // `count` is a multiple of `lanes`. The terms may be overwritten.
  LATRED_INLINE void add(double* terms, int count) {
    const int exponent = peak_exponent(terms, count);
    if (!admits(exponent)) *this = with_room(*this, exponent, terms, count);
    deposit(terms, count);
  }

  // A term must be under half a unit of the bin above the top, so that its slice there is zero.
  LATRED_INLINE bool admits(int exponent) const {
    return (exponent <= bin_bits * top - 13) & (top != highest_top);
  }

  // By value, so that the caller's bins can stay in registers.
  LATRED_RARE static RunningSum with_room(RunningSum sum, int exponent, double* terms, int count) {
    sum.make_room(exponent, terms, count);
    return sum;
  }

  LATRED_INLINE void make_room(int exponent, double* terms, int count) {
    // Every GPU thread comes here for its first terms, which leave no counts to be moved.
    const int needed = u32(exponent + 52) / bin_bits;
    if (on_gpu && needed > top + 2 && needed < highest_top)
      return restart({{}, needed, special}, needed);
    if (exponent == 0x7ff) {
      // One infinity or NaN settles the result, so the finite terms beside it can be dropped.
      LATRED_UNROLL
      for (int i = 0; i < count; ++i) {
        special |= terms[i] < infinity() ? 0 : saw_positive_infinity;
        special |= terms[i] > -infinity() ? 0 : saw_negative_infinity;
        terms[i] = 0;
      }
      return;
    }
    restart(counts(), greater(top, needed));
    if (top == highest_top) {
      LATRED_UNROLL
      for (int i = 0; i < count; ++i) terms[i] *= power_of_two(-2 * bin_bits);
    }
  }

  // Setting the last bit rules out ties, which would round by the parity of the running sum.
  // The grid's lowest bin is exact, and would count that bit.
  LATRED_INLINE void deposit(const double* terms, int count) {
    const i64 lowest_tie_breaker = top != lowest_top;
    Real high = bin[0], middle = bin[1], low = bin[2];
    LATRED_UNROLL
    for (int i = 0; i < count; i += lanes) {
      Real rest;
      LATRED_MEMCPY(&rest, terms + i, sizeof rest);
      take_slice(high, rest, 1);
      take_slice(middle, rest, 1);
      take_slice(low, rest, lowest_tie_breaker);
    }
    bin[0] = high, bin[1] = middle, bin[2] = low;
  }

  LATRED_INLINE static void take_slice(Real& primed, Real& rest, i64 tie_breaker) {
    const Real sum = primed + bit_cast<Real>(bit_cast<Word>(rest) | tie_breaker);
    rest -= sum - primed;
    primed = sum;
  }

  LATRED_INLINE Bins<i64> partial() const {
    const Bins<Word> bins = counts();
    Bins<i64> sum{{0, 0, 0}, top, special};
    LATRED_UNROLL
    for (int b = 0; b < 3; ++b) {
      i64 lane[lanes];
      LATRED_MEMCPY(lane, &bins.count[b], sizeof lane);
      for (int l = 0; l < lanes; ++l) sum.count[b] += lane[l];
    }
    return sum;
  }
};

}  // namespace latred
