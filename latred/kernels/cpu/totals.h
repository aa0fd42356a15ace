// The host's side of a reduction over ranks. ranks/merge.py says which messages are sent when.
#pragma once

#include "common/messages.h"

namespace latred {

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
        return each_total(arg, [&](auto& total, auto is) {
          if constexpr (is_gathered<decltype(is)>) merge_gathered<Op>(arg, words, total);
        });
      default:
        return finish(arg);
    }
  }

  // The first message has a header, and then the sums if a window is set, or else a flag for each
  // top.
  static void open(const Arg& arg, i64* words) {
    __builtin_memset(words, 0, opening_words * sizeof *words);
    sign(words, arg.signature);
    if (arg.bins) return void(words[2] = spread(arg, words + header_words));
    each_total(arg, [&](auto& total, auto is) {
      if constexpr (is_sum<decltype(is)>) words[header_words + total.top] |= !is_empty(total);
    });
  }

  static void close(Arg& arg, i64* words) {
    arg.is_agreed = is_agreed(words, arg.ranks), arg.is_refused = is_refused(words);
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
