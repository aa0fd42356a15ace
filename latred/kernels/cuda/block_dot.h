// Each thread keeps the sums of a 2×2 patch of the matrix. A block takes the sites a stage at a
// time, and shares them out among as many lanes as there are threads for whole sets of patches.
#pragma once

#include "common/block_dot.h"
#include "cuda/merge.h"
#include "cuda/site_products.h"

namespace latred {

template <class Products>
struct BlockDotKernel {
  using Arg = BlockDotArg;
  static constexpr int threads = block_kernel_threads, min_blocks = 2, sums = Products::sums;

  LATRED_INLINE static void run(const Arg& arg) {
    if (arg.completing) return merge_partials(arg);

    const int stage = arg.stage_sites, patches = Products::patches(arg);
    const int lanes = lesser(threads / patches, stage), lane = threadIdx.x / patches;
    Products products(arg, threadIdx.x % patches);
    const auto exists = [&](int q) {
      return (q / 2 == 0 || products.second_row) && (q % 2 == 0 || products.second_column);
    };

    Sum running[4 * sums];
    for (Sum& sum : running) sum.clear();
    const i64 stride = i64(gridDim.x) * stage;
    for (i64 start = i64(blockIdx.x) * stage; start < arg.sites; start += stride) {
      const int count = int(lesser<i64>(stage, arg.sites - start));
      products.begin_stage(start, count);
      for (int s = lane < lanes ? lane : count; s < count; s += lanes) {
        double terms[4 * sums] = {};
        products.site(s, terms);
        if (exists(3)) {
          add_each<4 * sums>(running, terms);
          continue;
        }
        LATRED_UNROLL
        for (int q = 0; q < 3; ++q) {
          if (exists(q)) add_each<sums>(running + q * sums, terms + q * sums);
        }
      }
      __syncthreads();
    }

    Bins<i64>* posted = dynamic_shared<Bins<i64>>();
    LATRED_UNROLL
    for (int r = 0; r < 4 * sums; ++r) {
      Bins<i64> partial = running[r].partial();
      for (int left = lanes; left > 1; left = (left + 1) / 2) {
        const int half = (left + 1) / 2;
        posted[threadIdx.x] = partial;
        __syncthreads();
        if (lane + half < left) merge(partial, posted[threadIdx.x + half * patches]);
        __syncthreads();
      }
      const int i = products.rows[r / sums / 2], j = products.columns[r / sums % 2];
      if (lane == 0 && i < arg.n && j < arg.m) {
        block_partial(arg, (i * arg.m + j) * sums + r % sums, blockIdx.x) = partial;
      }
    }
  }

  // One term for each sum, with a single branch in the usual case that all are in range.
  template <int N>
  LATRED_INLINE static void add_each(Sum* running, double* terms) {
    bool in_range = true;
    LATRED_UNROLL
    for (int r = 0; r < N; ++r) in_range &= running[r].admits(peak_exponent(terms + r, 1));
    if (!in_range) {
      LATRED_UNROLL
      for (int r = 0; r < N; ++r) running[r].make_room(peak_exponent(terms + r, 1), terms + r, 1);
    }
    LATRED_UNROLL
    for (int r = 0; r < N; ++r) running[r].deposit(terms + r, 1);
  }

  // A block for each result.
  LATRED_INLINE static void merge_partials(const Arg& arg) {
    Bins<i128> total{};
    for (int unit = threadIdx.x; unit < arg.units; unit += threads) merge(total, block_partial(arg, blockIdx.x, unit));
    merge_block<threads, BlockAlgorithm::WARP_REDUCTIONS>(total);
    if (threadIdx.x == 0) {
      complete_entry<sums>(arg, blockIdx.x, total);
      signal(arg.completion, gridDim.x);
    }
  }
};

}  // namespace latred
