// The sums of the results that are arrays.
#pragma once

#include "common/site_algebra.h"
#include "cuda/merge.h"

namespace latred {

// The sums of an array would not fit a thread's registers. So a warp writes the terms of as many
// sums as it has lanes on a board, and each thread takes all the terms of one.
template <class Op, int Threads>
struct SiteSums {
  static constexpr int count = Op::site_sums, rounds = (count + warp_size - 1) / warp_size,
                       warps = Threads / warp_size;
  static constexpr int board_bytes = (lesser(count, warp_size) * board_pitch + 3) / 4 * 32;
  const typename Op::Arg& arg;
  char* const boards;
  Sum sums[greater(rounds, 1)];

  LATRED_INLINE SiteSums(const typename Op::Arg& arg, char* boards) : arg(arg), boards(boards) {
    LATRED_UNROLL
    for (Sum& sum : sums) sum.clear();
  }

  template <int K>
  LATRED_INLINE void add(double term, i64) {
    const int lane = threadIdx.x % warp_size;
    double* board = reinterpret_cast<double*>(boards + threadIdx.x / warp_size * board_bytes);
    board[K % warp_size * board_pitch + lane] = term;
    if constexpr (K % warp_size == warp_size - 1 || K == count - 1) {
      __syncwarp();
#pragma unroll 1
      for (int first = 0; first < warp_size; first += 8) {
        double terms[8];
        LATRED_UNROLL
        for (int k = 0; k < 8; ++k)
          terms[k] = board[lesser(lane, K % warp_size) * board_pitch + first + k];
        sums[K / warp_size].add(terms, 8);
      }
      __syncwarp();
    }
  }

  // The terms of one site, for so many sums from the First on.
  template <int First, int Count>
  LATRED_INLINE void add_all(const double* terms) {
    LATRED_UNROLL
    for (int round = First / warp_size; round * warp_size < First + Count; ++round) {
      const u32 k = round * warp_size + threadIdx.x % warp_size - First;
      double term = k < Count ? terms[k] : 0;
      sums[round].add(&term, 1);
    }
  }

  // Returns whether this block was the last, and has written the results.
  LATRED_INLINE bool complete(const Unit& unit) const {
    const int lane = threadIdx.x % warp_size, warp = threadIdx.x / warp_size;
    const auto posted = [&](int w) -> Bins<i64>& {
      return reinterpret_cast<Bins<i64>*>(boards + w * board_bytes)[lane];
    };
    LATRED_UNROLL
    for (int round = 0; round < rounds; ++round) {
      const int k = warp_size * round + lane;
      Bins<i64> partial = sums[round].partial();
      if (k < count) posted(warp) = partial;
      __syncthreads();
      if (warp == 0 && k < count) {
#pragma unroll 1
        for (int w = 1; w < warps; ++w) merge(partial, posted(w));
        site_sum<Op, i64>(arg.completion.partial, blockIdx.x, k) = partial;
      }
      __syncthreads();
    }
    if (!block_arrives_last(site_sum_arrivals(arg.completion, arg.layout, unit.segment),
                            unit.partials))
      return false;

    // As many threads take each sum as there are for all.
    constexpr int width = count * 4 <= Threads ? 4 : count * 2 <= Threads ? 2 : 1;
#pragma unroll 1
    for (int task = threadIdx.x; task < (count * width + warp_size - 1) / warp_size * warp_size;
         task += Threads) {
      const int k = lesser(task / width, count - 1);
      Bins<i128> total{};
#pragma unroll 8
      for (int u = task % width; u < unit.partials; u += width) {
        merge(total, site_sum<Op, i64>(arg.completion.partial,
                                       unit.first_partial + u * unit.partial_stride, k));
      }
      merge_lanes<width>(total);
      if (task == k * width) complete_site_sum<Op>(arg, unit.segment, k, total);
    }
    return true;
  }
};

}  // namespace latred
