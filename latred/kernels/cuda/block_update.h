// A block takes `lanes` items, and its threads share out the groups of outputs. In place, it first
// stages the items of every field in shared memory.
#pragma once

#include "common/block_update.h"

namespace latred {

template <class Update>
struct BlockUpdateKernel {
  using Arg = BlockUpdateArg;
  static constexpr int threads = block_kernel_threads, min_blocks = 2;

  LATRED_INLINE static void run(const Arg& arg) {
    const int lanes = arg.lanes, lane = threadIdx.x % lanes;
    const int row = threadIdx.x / lanes, rows = threads / lanes;
    const i64 item = arg.first_item + i64(blockIdx.x) * lanes + lane;
    const bool present = item < arg.end_item;
    auto* staged = dynamic_shared<typename Update::Item>() + lane;

    if constexpr (Update::in_place) {
#pragma unroll 4
      for (int i = row; present && i < arg.n; i += rows) staged[i * lanes] = Update::load_x(arg, i, item);
      __syncthreads();
    }
    for (int first = row * Update::group; present && first < arg.m; first += rows * Update::group) {
      Update::update(arg, item, first, [&](int i) {
        return Update::in_place ? staged[i * lanes] : Update::load_x(arg, i, item);
      });
    }
  }
};

}  // namespace latred
