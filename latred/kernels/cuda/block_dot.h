// Block inner products. Three kernels give the same bits: one for any GPU and site, one for a few
// entries, and one on Hopper's matrix unit. Each block leaves a partial for each result of its tile.
#pragma once

#include "cuda/matrix_products.h"
#include "cuda/staged_products.h"
#include "cuda/thin_products.h"

namespace latred {

template <class Products>
struct BlockDotKernel {
  using Arg = BlockDotArg;
  static constexpr int threads = Products::threads, min_blocks = 512 / threads, warps = threads / 32;

  // A few results are completed by the last block to arrive, and many by a launch of their own.
  LATRED_INLINE static void run(const Arg& arg) {
    if (arg.passing) {
      Products::run(arg);
      if (!arg.completing) return;
      __syncthreads();
      if (!block_arrives_last(arg.completion.arrivals + 1, gridDim.x)) return;
    }
    const int blocks = arg.passing ? 1 : gridDim.x, block = arg.passing ? 0 : blockIdx.x;
#pragma unroll 1
    for (int r = block * warps + threadIdx.x / 32; r < arg.n * arg.m * Products::sums; r += blocks * warps) {
      if (is_mirrored<Products::sums>(arg, r)) continue;
      const Bins<i128> total = merge_many(0, 32, arg.units, [&](int unit) { return &block_partial(arg, r, unit); });
      if (threadIdx.x % 32 == 0) complete_entry<Products::sums>(arg, r, total);
    }
    block_signal(arg.completion, blocks);
  }
};

}  // namespace latred
