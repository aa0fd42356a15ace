// The steps of a merge over ranks, with a thread for each task.
#pragma once

#include "common/merge_steps.h"

namespace latred {

template <class Op, class Argument, bool IsShort>
struct MergeKernel {
  using Arg = Argument;
  static constexpr int threads = merge_threads, min_blocks = 0;

  LATRED_INLINE static void run(const Arg& arg) {
    MergeSteps<Op, Arg, IsShort>::take(arg, i64(blockIdx.x) * threads + threadIdx.x);
  }
};

}  // namespace latred
