// The host's side of a reduction over ranks, built from the code that the kernels run.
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

template <class Op>
struct TotalsKernel {
  using Arg = TotalsArg;
  using Total = typename Accumulators<typename Op::Terms>::Total;

  // MPI aligns its buffers less strictly than a total needs.
  template <class T>
  static T read(const void* records, i64 offset) {
    T total;
    __builtin_memcpy(&total, static_cast<const char*>(records) + offset, sizeof total);
    return total;
  }

  // Merges `others` into `totals` if there are any, and otherwise completes them.
  template <class T, class Complete>
  static void take(const Arg& arg, i64 offset, const Complete& complete) {
    T total = read<T>(arg.totals, offset);
    if (!arg.others) return complete(total);
    merge(total, read<T>(arg.others, offset));
    __builtin_memcpy(static_cast<char*>(arg.totals) + offset, &total, sizeof total);
  }

  static void run(const Arg& arg, i64, void*) {
    const auto* complete = static_cast<const Strided*>(arg.complete);
    for (i64 i = 0; i < arg.count; ++i) {
      if constexpr (Op::Terms::size > 0) {
        take<Total>(arg, i * Op::total_bytes, [&](const Total& total) { Op::finish(total, complete, i); });
      }
      if constexpr (site_sums_of<Op> > 0) {
        for (int k = 0; k < Op::site_sums; ++k) {
          const i64 offset = (i + 1) * Op::total_bytes - (Op::site_sums - k) * sizeof(Bins<i128>);
          take<Bins<i128>>(arg, offset, [&](const Bins<i128>& total) { *Op::place(k, complete, i) = rounded(total); });
        }
      }
    }
  }
};

}  // namespace latred
