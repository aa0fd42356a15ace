// The running sums of one thread's patch of a block product, which take one term each at a time.
#pragma once

#include "common/accumulators.h"

namespace latred {

// A Sum in seven registers, whose range is checked by one instruction.
struct CompactSum {
  double bin[3];
  u32 limit;  // a little under the high word of the least term that needs more room; and flags

  LATRED_INLINE static CompactSum of(const Sum& sum) {
    const u32 flags = sum.special << 1 | (sum.top != lowest_top);
    return {{sum.bin[0], sum.bin[1], sum.bin[2]}, (u32(bin_bits * sum.top - 12) << 20) - 8 + flags};
  }
  LATRED_INLINE Sum expanded() const {
    return {{bin[0], bin[1], bin[2]}, int((limit >> 20) + 13) / bin_bits, limit >> 1 & saw_nan};
  }

  // As floats, high words keep their order. The highest top's limit is negative, and admits
  // nothing.
  LATRED_INLINE bool admits(double term) const {
    return absolute(bit_cast<float>(__double2hiint(term))) < bit_cast<float>(limit);
  }

  LATRED_INLINE void deposit(double term) {
    Sum::take_slice(bin[0], term, 1);
    Sum::take_slice(bin[1], term, 1);
    Sum::take_slice(bin[2], term, limit & 1);
  }
};

template <int N>
struct PatchSums {
  CompactSum sums[N];

  LATRED_INLINE PatchSums() {
    Sum empty;
    empty.clear();
    for (CompactSum& sum : sums) sum = CompactSum::of(empty);
  }

  // Adds the first Count terms, with a single branch in the usual case that all are in range.
  template <int Count>
  LATRED_INLINE void add(double* terms) {
    bool in_range = true;
    LATRED_UNROLL
    for (int r = 0; r < Count; ++r) in_range &= sums[r].admits(terms[r]);
    if (!in_range) {
      LATRED_UNROLL
      for (int r = 0; r < Count; ++r) {
        Sum sum = sums[r].expanded();
        sum.make_room(peak_exponent(terms + r, 1), terms + r, 1);
        sums[r] = CompactSum::of(sum);
      }
    }
    LATRED_UNROLL
    for (int r = 0; r < Count; ++r) sums[r].deposit(terms[r]);
  }

  LATRED_INLINE Bins<i64> partial(int r) const { return sums[r].expanded().partial(); }
};

}  // namespace latred
