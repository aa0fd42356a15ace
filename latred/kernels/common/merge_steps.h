// A reduction over ranks that stays on the device: the steps before, between and after its
// messages. ranks/device_merge.py says which are taken when.
#pragma once

#include "common/messages.h"

namespace latred {

static_assert(grid_bins == highest_top + 1);

// If the merge IsShort, its sums travel in the opening message.
template <class Op, class Arg, bool IsShort>
struct MergeSteps {
  using Total = typename Accumulators<typename Op::Terms>::Total;
  enum Step { OPEN, CLOSE, SEND_KEYS, SPREAD, FINISH };
  enum Verdict { AGREED, DISAGREED, REFUSED };
  // A record's Terms are one task, and each of its site sums is another.
  static constexpr int terms = Op::Terms::size, tasks = (terms > 0) + site_sums_of<Op>;

  LATRED_INLINE static void take(const Arg& arg, i64 task) {
    if (task >= arg.count * tasks) return;
    i64* const header = static_cast<i64*>(arg.opening);
    Verdict verdict = AGREED;
    if (arg.step == OPEN && task == 0) sign(header, arg.signature);
    if (arg.step == CLOSE || arg.step == FINISH)
      verdict = is_refused(header) ? REFUSED : is_agreed(header, arg.ranks) ? AGREED : DISAGREED;
    if (verdict && arg.step == CLOSE && task == 0) *static_cast<i64*>(arg.verdict) = verdict;
    if (arg.step <= CLOSE && !IsShort) return;

    const i64 i = task / tasks, first = i * (terms + site_sums_of<Op>);
    const int k = int(task % tasks) - (terms > 0);
    const bool finishes = arg.step == CLOSE || arg.step == FINISH;
    // Where each real of a result has a record of its own, they alternate among the outputs.
    const bool is_paired = arg.records_apart == 2;
    const Strided* complete = arg.complete + (i & is_paired);
    if constexpr (terms > 0) {
      if (k < 0) {
        Total& total = record<Total, Op::total_bytes>(arg.totals, i);
        each<terms>([&](auto r) { advance(arg, total[r], first + r.value, verdict); });
        if (finishes) Op::finish(total, complete, i >> is_paired);
      }
    }
    if constexpr (site_sums_of<Op> > 0) {
      if (k >= 0) {
        Bins<i128>& total = site_sum<Op, i128>(arg.totals, i, k);
        advance(arg, total, first + terms + k, verdict);
        if (finishes) *Op::place(k, complete, i) = rounded(total);
      }
    }
  }

  // Accumulator n has a key, and room for a sum on the whole grid or on the three highest bins.
  template <class T>
  LATRED_INLINE static void advance(const Arg& arg, T& total, i64 n, Verdict verdict) {
    i64* const key = static_cast<i64*>(arg.keys) + n;
    constexpr i64 bins = IsShort ? grid_bins : 3;
    i64* const words = static_cast<i64*>(arg.sums) + n * (1 + 2 * bins);
    const bool sends = arg.step == OPEN || arg.step == SPREAD;
    if (!IsShort && arg.step == SEND_KEYS) {
      if constexpr (is_sum<T>) *key = greater<i64>(total.top, lowest_top);
      if constexpr (is_key<T>) *key = u64(total.key) ^ 1ull << 63;
    } else if constexpr (is_sum<T>) {
      Window window{IsShort ? 0 : *key - 2, bins, words};
      if (sends) window.spread(total);
      else total = window.collected();
      if (verdict) total.special = saw_nan;
    } else if constexpr (same<T, u64>) {
      if (sends) *words = total;
      else total = *words;
    } else if constexpr (is_key<T>) {
      if (!sends) total.key = *key ^ 1ull << 63;
    } else if (!sends) {
      merge_gathered<Op>(arg, arg.gathered, total);
    }
  }
};

}  // namespace latred
