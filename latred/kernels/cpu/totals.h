// The host's side of a reduction over ranks: between a kernel's unrounded totals and messages of
// 64-bit words, which MPI's own SUM and MAX can merge. ranks/merge.py says which are sent when.
#pragma once

#include "common/site_algebra.h"

namespace latred {

// Stands in for a functor where each record is one sum, as in a block inner product.
struct OneSum {
  using Terms = Tuple<double>;
  static constexpr int total_bytes = sizeof(Bins<i128>);
  static void finish(const Tuple<Bins<i128>>& total, const Strided* complete, i64 i) {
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
    __builtin_memset(word, 0, 2 * bins * sizeof *word);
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
    i64 top = bins - 1;
    while (top >= 2 && !(word[2 * top + 1] & rank_mask)) --top;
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

template <class Op>
struct TotalsKernel {
  using Arg = TotalsArg;
  using Total = typename Accumulators<typename Op::Terms>::Total;
  enum Step { OPEN, CLOSE, SPREAD, COLLECT, SEND_KEYS, TAKE_KEYS, MERGE_OTHERS, FINISH };

  static void run(const Arg& given, i64, void*) {
    Arg& arg = const_cast<Arg&>(given);
    i64* const words = static_cast<i64*>(arg.words);
    i64* key = words;
    switch (arg.step) {
      case OPEN:
        return open(arg, words);
      case CLOSE:
        return close(arg, words);
      case SPREAD:
        return void(spread(arg, words));
      case COLLECT:
        return collect(arg, words);
      case SEND_KEYS:
        return each_total(arg, [&](auto& total, auto is) {
          if constexpr (is_key<decltype(is)>) *key++ = u64(total.key) ^ 1ull << 63;
        });
      case TAKE_KEYS:
        return each_total(arg, [&](auto& total, auto is) {
          if constexpr (is_key<decltype(is)>) total.key = *key++ ^ 1ull << 63;
        });
      case MERGE_OTHERS:
        return merge_others(arg, reinterpret_cast<const char*>(words));
      default:
        return finish(arg);
    }
  }

  // The first message has a header, and then the sums if a window is set, or else a flag for each
  // top.
  static void open(const Arg& arg, i64* words) {
    __builtin_memset(words, 0, opening_words * sizeof *words);
    words[0] = arg.signature, words[1] = arg.signature * arg.signature;
    if (arg.bins) return void(words[2] = spread(arg, words + header_words));
    each_total(arg, [&](auto& total, auto is) {
      if constexpr (is_sum<decltype(is)>) words[header_words + total.top] |= !is_empty(total);
    });
  }

  // The ranks' signatures are all equal just if their variance is zero, which each finds alike.
  static void close(Arg& arg, i64* words) {
    arg.is_agreed = i128(words[0]) * words[0] == i128(words[1]) * arg.ranks;
    arg.is_refused = words[0] >> 41;
    if (!arg.bins) {
      const i64* tops = words + header_words;
      for (arg.highest_top = highest_top; arg.highest_top > lowest_top && !tops[arg.highest_top];)
        --arg.highest_top;
      for (arg.lowest_top = lowest_top; arg.lowest_top < arg.highest_top && !tops[arg.lowest_top];)
        ++arg.lowest_top;
      return;
    }
    Window window{arg.low, arg.bins, words + header_words};
    each_total(arg, [&](auto&, auto is) {
      if constexpr (is_sum<decltype(is)>) window.collected();
      else if constexpr (same<decltype(is), u64>) ++window.word;
    });
    arg.is_summed = arg.is_agreed && !arg.is_refused && !words[2] && !window.is_missed;
    if (arg.is_summed) collect(arg, words + header_words);
    if ((arg.is_done = arg.is_summed && arg.has_only_sums)) finish(arg);
  }

  static bool spread(const Arg& arg, i64* words) {
    Window window{arg.low, arg.bins, words};
    each_total(arg, [&](auto& total, auto is) {
      if constexpr (is_sum<decltype(is)>) window.spread(total);
      else if constexpr (same<decltype(is), u64>) *window.word++ = total;
    });
    return window.is_missed;
  }

  static void collect(const Arg& arg, i64* words) {
    Window window{arg.low, arg.bins, words};
    each_total(arg, [&](auto& total, auto is) {
      if constexpr (is_sum<decltype(is)>) total = window.collected();
      else if constexpr (same<decltype(is), u64>) total = *window.word++;
    });
  }

  // What no built-in operation merges is gathered, and merged here in the order of the ranks.
  static void merge_others(const Arg& arg, const char* gathered) {
    each_total(arg, [&](auto& total, auto is) {
      using T = decltype(is);
      if constexpr (!is_sum<T> && !is_key<T> && !same<T, u64>) {
        const char* first =
            gathered + (reinterpret_cast<char*>(&total) - static_cast<char*>(arg.totals));
        total = *reinterpret_cast<const T*>(first);
        for (i64 rank = 1; rank < arg.ranks; ++rank)
          merge(total, *reinterpret_cast<const T*>(first + rank * arg.count * Op::total_bytes));
      }
    });
  }

  static void finish(const Arg& arg) {
    const auto* complete = static_cast<const Strided*>(arg.complete);
    for (i64 i = 0; i < arg.count; ++i) {
      if constexpr (Op::Terms::size > 0)
        Op::finish(record<Total, Op::total_bytes>(arg.totals, i), complete, i);
      if constexpr (site_sums_of<Op> > 0) {
        for (int k = 0; k < Op::site_sums; ++k)
          *Op::place(k, complete, i) = rounded(site_sum<Op, i128>(arg.totals, i, k));
      }
    }
  }

  // Visits each accumulator, with a value of its type.
  template <class Visit>
  static void each_total(const Arg& arg, const Visit& visit) {
    for (i64 i = 0; i < arg.count; ++i) {
      if constexpr (Op::Terms::size > 0) {
        Total& total = record<Total, Op::total_bytes>(arg.totals, i);
        each<Total::size>([&](auto r) { visit(total[r], At<decltype(r), Total>{}); });
      }
      if constexpr (site_sums_of<Op> > 0) {
        for (int k = 0; k < Op::site_sums; ++k)
          visit(site_sum<Op, i128>(arg.totals, i, k), Bins<i128>{});
      }
    }
  }
};

}  // namespace latred
