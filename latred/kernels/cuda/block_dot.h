// Block inner products. Three kernels give the same bits: one for any GPU and site, one for a few
// entries, and one on Hopper's matrix unit. Each block leaves a partial for each result of its
// tile.
#pragma once

#include "cuda/matrix_products.h"
#include "cuda/staged_products.h"
#include "cuda/thin_products.h"

namespace latred {

template <class Products>
struct BlockDotKernel {
  using Arg = BlockDotArg;
  static constexpr int threads = Products::threads, min_blocks = 512 / threads,
                       sums = Products::sums, warp_bits = 5;
  static_assert(1 << warp_bits == warp_size);

  // A few results are completed by the last block to arrive, and many by a launch of their own.
  LATRED_INLINE static void run(const Arg& arg) {
    if (arg.passing) {
      Products::run(arg);
      if (!arg.completing) return;
      __syncthreads();
      if (!block_arrives_last(arg.completion.arrivals + 1, gridDim.x)) return;
    }
    const u32 blocks = arg.passing ? 1 : gridDim.x, block = arg.passing ? 0 : blockIdx.x;
    const u32 entries = arg.n * arg.m * sums,
              width = arg.layout.segments > 1 && arg.units <= few_product_units ? 1 : warp_size;
    const u64 results = entries * arg.layout.segments * arg.momenta.count;
#pragma unroll 1
    for (u64 k = (u64(block) * threads + threadIdx.x) >> (width > 1 ? warp_bits : 0); k < results;
         k += u64(blocks) * (threads / width)) {
      const u32 matrix = k < entries ? 0 : k / entries, r = k - u64(matrix) * entries;
      if (is_mirrored<sums>(arg, r)) continue;
      const Bins<i64>* partials = &block_partial<sums>(arg, matrix, r, 0);
      Bins<i128> total{};
      if (width > 1)
        total = merge_many(0, warp_size, arg.units, [&](int unit) { return partials + unit; });
      for (int unit = 0; width == 1 && unit < arg.units; ++unit) merge(total, partials[unit]);
      if (threadIdx.x % width == 0) complete_entry<sums>(arg, matrix, r, total);
    }
    block_signal(arg.completion, blocks);
  }
};

}  // namespace latred
