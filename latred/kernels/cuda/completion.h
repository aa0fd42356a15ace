// From the threads' accumulators to a segment's results. On a small field this is most of the
// kernel's time, and every instruction runs once, so it is kept short as well as parallel.
#pragma once

#include "common/segments.h"
#include "cuda/merge.h"

namespace latred {

template <class... Term>
LATRED_INLINE constexpr bool all_sums(Tuple<Term...>) {
  return (same<Term, double> && ...);
}

template <class Op, class Policy>
struct Completer {
  using Partial = typename Accumulators<typename Op::Terms>::Partial;
  using Total = typename Accumulators<typename Op::Terms>::Total;
  static constexpr int threads = Policy::threads, warps = threads / warp_size,
                       sums = Op::Terms::size;
  const typename Op::Arg& arg;
  const Unit& unit;
  const u32 index;

  LATRED_INLINE void for_block(Partial& partial) const {
    if constexpr (all_sums(typename Op::Terms{}) &&
                  Policy::algorithm == BlockAlgorithm::WARP_REDUCTIONS) {
      with_a_warp_for_each_sum(partial);
    } else {
      with_all_together(partial);
    }
  }

  template <int Width>
  LATRED_INLINE void for_lanes(Partial& partial) const {
    merge_lanes<Width>(partial);
    Total total;
    clear(total);
    merge(total, partial);
    if (threadIdx.x % Width == 0 && unit.partials > 0) deliver(total);
  }

 private:
  LATRED_INLINE Partial& partial_of(int k) const {
    return record<Partial, Op::partial_bytes>(arg.completion.partial,
                                              unit.first_partial + k * unit.partial_stride);
  }
  LATRED_INLINE Partial& own_partial() const {
    return record<Partial, Op::partial_bytes>(arg.completion.partial, index);
  }
  LATRED_INLINE bool is_last() const {
    return block_arrives_last(arg.completion.arrivals + 1 + unit.first_partial, unit.partials);
  }
  LATRED_INLINE void deliver(const Total& total) const {
    complete<Op>(arg, unit.segment, total);
    signal(arg.completion, arg.layout.segments);
  }

  LATRED_INLINE void with_all_together(Partial& partial) const {
    if constexpr (Policy::algorithm == BlockAlgorithm::WARP_REDUCTIONS) {
      merge_block<threads, Policy::algorithm>(partial);
    } else {
      each<sums>([&](auto r) {
        if (r.value > 0) __syncthreads();
        merge_block<threads, Policy::algorithm>(partial[r]);
      });
    }
    Total total;
    clear(total);
    if (unit.partials == 1) {
      merge(total, partial);
    } else {
      if (threadIdx.x == 0) own_partial() = partial;
      if (!is_last()) return;
#pragma unroll 4
      for (int k = threadIdx.x; k < unit.partials; k += threads) merge(total, partial_of(k));
      merge_block<threads, BlockAlgorithm::WARP_REDUCTIONS>(total);
    }
    if (threadIdx.x == 0) deliver(total);
  }

  struct Board {
    Bins<i128> totals[sums > warps ? sums : warps];
    Bins<i64> posted[sums][warps];
    double results[sums];
  };

  LATRED_INLINE void with_a_warp_for_each_sum(Partial& partial) const {
    const int lane = threadIdx.x % warp_size, warp = threadIdx.x / warp_size;
    Board& board = *static_cast<Board*>(shared_buffer<sizeof(Board), Board>());
    each<sums>([&](auto r) {
      merge_warp<2>(partial[r]);
      if (lane == 0) board.posted[r.value][warp] = partial[r];
    });
    __syncthreads();
#pragma unroll 1
    for (int r = warp; r < sums; r += warps) {
      Bins<i64> bins = board.posted[r][lane < warps ? lane : 0];
      for (i64& count : bins.count) count = lane < warps ? count : 0;
      merge_warp(bins);
      if (lane == 0 && unit.partials > 1) (&own_partial().head)[r] = bins;
      if (lane == 0)
        board.totals[r] = {{bins.count[0], bins.count[1], bins.count[2]}, bins.top, bins.special};
    }
    __syncthreads();

    int shares = 1;  // warps to a sum
    if (unit.partials > 1) {
      if (!is_last()) return;
      shares = lesser((unit.partials - 1) / (warp_size * partials_at_once) + 1,
                      greater(1, warps / sums));
#pragma unroll 1
      for (int task = warp; task < sums * shares; task += warps) {
        const Bins<i128> total =
            merge_many(task / sums * warp_size, warp_size * shares, unit.partials,
                       [&](int k) { return &partial_of(k).head + task % sums; });
        if (lane == 0) board.totals[task] = total;
      }
      __syncthreads();
    }

    if (warp > 0) return;
#pragma unroll 1
    for (int r = lane; r < sums; r += warp_size) {
      Bins<i128> total = board.totals[r];
#pragma unroll 1
      for (int share = 1; share < shares; ++share) merge(total, board.totals[share * sums + r]);
      if (arg.completion.totals) board.totals[r] = total;
      else board.results[r] = rounded(total);
    }
    __syncwarp();
    if (lane > 0) return;
    if (arg.completion.totals) {
      record<Total, Op::total_bytes>(arg.completion.totals, unit.segment) =
          reinterpret_cast<const Total&>(board.totals);
    } else {
      Op::finish(reinterpret_cast<const typename Op::Terms&>(board.results), arg.complete,
                 unit.segment);
    }
    signal(arg.completion, arg.layout.segments);
  }
};

}  // namespace latred
