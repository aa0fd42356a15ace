// A kernel's unrounded totals as 64-bit words, which MPI's and NCCL's own SUM and MAX can merge.
#pragma once

#include "common/site_algebra.h"

namespace latred {

// Stands in for a functor where each record is one sum, as in a block inner product.
struct OneSum {
  using Terms = Tuple<double>;
  static constexpr int total_bytes = sizeof(Bins<i128>);
  LATRED_INLINE static void finish(const Tuple<Bins<i128>>& total, const Strided* complete, i64 i) {
    at<double>(complete[0], i) = rounded(total.head);
  }
};

// A word has room for the sum over 2^21 ranks of a limb, or of three flags.
constexpr int rank_bits = 21, limb_bits = 2 * rank_bits;
constexpr i64 rank_mask = (1 << rank_bits) - 1;

LATRED_INLINE bool is_empty(const Bins<i128>& sum) {
  return sum.top <= lowest_top && !(sum.count[0] | sum.count[1] | sum.count[2]);
}

// A sum takes a word of flags, and two limbs for each bin of a window of the grid. The last bits of
// the upper limb count the ranks whose top this bin is.
struct Window {
  const i64 low, bins;
  i64* word;
  bool is_missed = false;

  LATRED_INLINE void spread(const Bins<i128>& sum) {
    const bool is_below = sum.top < low + 2 && !is_empty(sum);
    *word++ =
        (sum.special & 1) | i64(sum.special >> 1) << rank_bits | i64(is_below) << 2 * rank_bits;
    is_missed |= sum.top >= low + bins;
    LATRED_UNROLL
    for (int k = 0; k < 2 * bins; ++k) word[k] = 0;
    for (int b = 0; b < 3 && !is_empty(sum); ++b) {
      if (const i64 place = sum.top - b - low; place >= 0 && place < bins) {
        word[2 * place] = i64(sum.count[b] & ((1ll << limb_bits) - 1));
        word[2 * place + 1] = i64(u64(sum.count[b] >> limb_bits) << rank_bits) + (b == 0);
      }
    }
    word += 2 * bins;
  }

  // Three bins from the highest top: just what merging the ranks' sums in turn would leave.
  LATRED_INLINE Bins<i128> collected() {
    const i64 flags = *word++;
    Bins<i128> sum{{}, 0, u32(bool(flags & rank_mask) | bool(flags >> rank_bits & rank_mask) << 1)};
    i64 top = 1;
    LATRED_UNROLL
    for (int b = 2; b < bins; ++b) top = word[2 * b + 1] & rank_mask ? b : top;
    is_missed |= top < 2 && flags >> 2 * rank_bits;
    for (int b = 0; b < 3 && top >= 2; ++b) {
      sum.count[b] =
          (word[2 * (top - b) + 1] >> rank_bits) * (i128(1) << limb_bits) + word[2 * (top - b)];
    }
    sum.top = top >= 2 ? low + top : lowest_top;
    word += 2 * bins;
    return sum;
  }
};

template <class T>
constexpr bool is_key = false;
template <class T>
constexpr bool is_key<Largest<T>> = true;
template <class T>
constexpr bool is_sum = same<T, Bins<i128>>;

template <class T>
constexpr bool is_gathered = !is_sum<T> && !is_key<T> && !same<T, u64>;

// A message opens with the sums of the ranks' signatures and of their squares.
LATRED_INLINE void sign(i64* header, i64 signature) {
  header[0] = signature, header[1] = signature * signature;
}

// The signatures are all equal just if their variance is zero, which each rank finds alike.
LATRED_INLINE bool is_agreed(const i64* header, i64 ranks) {
  return i128(header[0]) * header[0] == i128(header[1]) * ranks;
}

LATRED_INLINE bool is_refused(const i64* header) { return header[0] >> refusal_bit; }

// What no built-in operation merges is gathered, and merged in the order of the ranks.
template <class Op, class Arg, class T>
LATRED_INLINE void merge_gathered(const Arg& arg, const void* gathered, T& total) {
  const char* first = static_cast<const char*>(gathered) +
                      (reinterpret_cast<char*>(&total) - static_cast<char*>(arg.totals));
  total = *reinterpret_cast<const T*>(first);
  for (i64 rank = 1; rank < arg.ranks; ++rank)
    merge(total, *reinterpret_cast<const T*>(first + rank * arg.count * Op::total_bytes));
}

}  // namespace latred
