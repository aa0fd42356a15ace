// The host's side of a reduction over ranks, built from the code that the kernels run.
#pragma once

#include "common/segments.h"
#include "common/storage.h"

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

  // MPI aligns its buffers less strictly than a Total needs.
  static Total read(const void* totals, i64 i) {
    Total total;
    __builtin_memcpy(&total, static_cast<const char*>(totals) + i * Op::total_bytes, sizeof total);
    return total;
  }

  // Merges `others` into `totals` if there are any, and otherwise completes them.
  static void run(const Arg& arg, i64, void*) {
    for (i64 i = 0; i < arg.count; ++i) {
      if (arg.others) {
        const Total total = merged(read(arg.others, i), read(arg.totals, i));
        __builtin_memcpy(static_cast<char*>(arg.totals) + i * Op::total_bytes, &total, sizeof total);
      } else {
        Op::finish(read(arg.totals, i), static_cast<const Strided*>(arg.complete), i);
      }
    }
  }
};

}  // namespace latred
