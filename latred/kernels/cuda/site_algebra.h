// The fused kernel on whole sites, a thread to each. A warp moves its 32 sites of a plain field
// through shared memory, in the order in which they lie.
#pragma once

#include "common/site_algebra.h"
#include "cuda/async_copy.h"
#include "cuda/completion.h"
#include "cuda/elements.h"

namespace latred {

// The sums of an array would not fit a thread's registers. So a warp writes 32 sums' terms on a
// board, and each thread takes all the terms of one.
template <class Op, int Threads>
struct SiteSums {
  static constexpr int count = Op::site_sums, rounds = (count + 31) / 32, warps = Threads / 32;
  static constexpr int board_bytes = (lesser(count, 32) * 33 + 3) / 4 * 32;
  Sum sums[greater(rounds, 1)];

  LATRED_INLINE SiteSums() {
    LATRED_UNROLL
    for (Sum& sum : sums) sum.clear();
  }

  template <int K>
  LATRED_INLINE void add(double* board, double term) {
    const int lane = threadIdx.x % 32;
    board[K % 32 * 33 + lane] = term;
    if constexpr (K % 32 == 31 || K == count - 1) {
      __syncwarp();
#pragma unroll 1
      for (int first = 0; first < 32; first += 8) {
        double terms[8];
        LATRED_UNROLL
        for (int k = 0; k < 8; ++k) terms[k] = board[lesser(lane, K % 32) * 33 + first + k];
        sums[K / 32].add(terms, 8);
      }
      __syncwarp();
    }
  }

  // Returns whether this block was the last, and has written the results.
  LATRED_INLINE bool complete(const typename Op::Arg& arg, const Unit& unit, char* shared, int warp_bytes) const {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const auto posted = [&](int w) -> Bins<i64>& { return reinterpret_cast<Bins<i64>*>(shared + w * warp_bytes)[lane]; };
    LATRED_UNROLL
    for (int round = 0; round < rounds; ++round) {
      const int k = 32 * round + lane;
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
    if (!block_arrives_last(site_sum_arrivals(arg.completion, arg.layout, unit.segment), unit.partials)) return false;

    // As many threads take each sum as there are for all.
    constexpr int width = count * 4 <= Threads ? 4 : count * 2 <= Threads ? 2 : 1;
#pragma unroll 1
    for (int task = threadIdx.x; task < (count * width + 31) / 32 * 32; task += Threads) {
      const int k = lesser(task / width, count - 1);
      Bins<i128> total{};
#pragma unroll 8
      for (int u = task % width; u < unit.partials; u += width) {
        merge(total, site_sum<Op, i64>(arg.completion.partial, unit.first_partial + u * unit.partial_stride, k));
      }
      merge_lanes<width>(total);
      if (task == k * width) complete_site_sum<Op>(arg, unit.segment, k, total);
    }
    if (arg.completion.flag) __threadfence_system();
    __syncthreads();
    return true;
  }
};

// What the functor sees.
template <class Op, class Policy>
struct ThreadSite {
  using Slots = typename Op::Slots;
  using Terms = typename Op::Terms;
  using Work = typename Op::Work;
  using Sums = SiteSums<Op, Policy::threads>;
  static constexpr int warp_bytes = 32 * Policy::staged_bytes + Sums::board_bytes, terms_at_once = 12;
  struct AsHeld { template <class Slot> using Of = float[Slot::fixed && Slot::Outward::count ? Slot::reals : 1]; };

  const typename Op::Arg& arg;
  const Bound<Op> bound;
  char* const shared;  // this warp's
  const int lane = threadIdx.x % 32;
  i64 number = 0;
  bool exists = false;
  Accumulators<Terms> accumulators;
  Sums sums;
  TermTile<Terms, terms_at_once> terms;
  Mapped<AsHeld, Slots> held;

  LATRED_INLINE void take(i64 first, int count) {
    exists = lane < count, number = first + lesser(lane, count - 1);
    move_staged<true>(first, count);
    bound.op.apply(*this);
    move_staged<false>(first, count);
    each<Slots::size>([&](auto s) {
      using Slot = At<decltype(s), Slots>;
      if constexpr (Slot::fixed && Slot::Outward::count > 0) {
        if (exists) store_values<Slot, Slot::reals>(bound.fields[s.value], number, held[s]);
      }
    });
  }

  template <int S>
  LATRED_INLINE auto* staged(int site) const {
    using Slot = At<Index<S>, Slots>;
    char* place = shared + 32 * Policy::pitches_before(S) + site * Policy::pitch(S);
    return static_cast<typename Slot::Stored*>(__builtin_assume_aligned(place, gcd(Policy::pitch(S), 16))) - Slot::Room::first;
  }

  template <int S, int K>
  LATRED_INLINE Work load() const {
    using Slot = At<Index<S>, Slots>;
    if constexpr (Policy::pitch(S) > 0) {
      return staged<S>(lane)[K];
    } else {
      constexpr int run = gcd(Slot::reals, Slot::run);
      Pack<Slot, run> pack;
      pack.load(bound.fields[S], Slot::site_of(arg.geometry, number), K / run * run);
      return pack.template get<Work>(K % run);
    }
  }

  template <int S, int K>
  LATRED_INLINE void store(Work value) {
    using Slot = At<Index<S>, Slots>;
    if constexpr (Slot::fixed) held[Index<S>{}][K] = value;
    else if constexpr (Policy::pitch(S) > 0) staged<S>(lane)[K] = value;
    else if (exists) *Slot::address(bound.fields[S], number, K) = value;
  }

  template <int R, int K, class Term>
  LATRED_INLINE void term(Term value) {
    auto* column = terms.column[Index<R>{}];
    if (exists) column[K % terms_at_once] = value; else clear(column[K % terms_at_once]);
    if constexpr ((K + 1) % terms_at_once == 0 || K + 1 == At<Index<R>, typename Op::Counts>::value) {
      accumulators.running[Index<R>{}].add(column, K % terms_at_once + 1);
    }
  }

  template <int K>
  LATRED_INLINE void summand(double value) {
    sums.template add<K>(reinterpret_cast<double*>(shared + 32 * Policy::staged_bytes), exists ? value : 0);
  }

  LATRED_INLINE void forget_loads() const { __syncwarp(); }  // which no compiler moves a load across

  LATRED_INLINE int coordinate(int axis) const { return Site(arg.geometry, number).coordinate(axis); }

  template <bool Inward>
  LATRED_INLINE void move_staged(i64 first, int count) const {
    if constexpr (Policy::staged_bytes == 0) return;
    __syncwarp();
    each<Slots::size>([&](auto s) {
      using Slot = At<decltype(s), Slots>;
      using Moved = If<Inward, typename Slot::Inward, typename Slot::Outward>;
      constexpr int run = gcd(Slot::reals, Slot::run), runs = Moved::count / run, bytes = run * sizeof(typename Slot::Stored);
      if constexpr (Policy::pitch(s.value) > 0 && runs > 0) {
        const i64 own = Slot::site_of(arg.geometry, number);
        auto* start = Slot::address(bound.fields[s.value], Slot::shared ? 0 : first, Moved::first);
#pragma unroll 12
        for (u32 p = 0; p < runs; ++p) {
          const u32 k = 32 * p + lane, site = k / runs, real = k % runs * run;
          auto* global = start + (Slot::shared ? __shfl_sync(~0u, own, site) * Slot::reals + real : site * Slot::reals + real);
          auto* ours = staged<decltype(s)::value>(site) + Moved::first + real;
          if (site >= count) continue;
          if constexpr (Inward) start_copy<bytes>(ours, global);
          else *reinterpret_cast<Access<bytes>*>(global) = *reinterpret_cast<Access<bytes>*>(ours);
        }
      }
    });
    if constexpr (Inward) {
      commit_copies();
      finish_copies<0>();
      __syncwarp();
    }
  }
};

template <class Policy, class Op>
struct SiteAlgebraKernel {
  using Arg = typename Op::Arg;
  using Worker = ThreadSite<Op, Policy>;
  static constexpr int threads = Policy::threads, min_blocks = Policy::staged_bytes > 512;  // then registers are plenty

  LATRED_INLINE static void run(const Arg& arg) {
    const Layout& layout = arg.layout;
    const Unit unit = regular_unit(layout, blockIdx.x);
    char* shared = dynamic_shared<char>();
    Worker site{arg, {arg, unit.segment}, shared + threadIdx.x / 32 * Worker::warp_bytes};
#pragma unroll 1
    for (i64 tile = unit.begin; tile < unit.end; tile += layout.tile_stride) {
      const bool is_turned = layout.mirror && tile + threads <= unit.end;
      const i64 first = (is_turned ? layout.mirror - tile : tile) + threadIdx.x / 32 * 32;
      if (first < unit.end) site.take(first, int(lesser<i64>(32, unit.end - first)));
    }

    if constexpr (Op::site_sums > 0) {
      const bool is_last = site.sums.complete(arg, unit, shared, Worker::warp_bytes);
      if (is_last && Op::Terms::size == 0 && threadIdx.x == 0) signal(arg.completion, layout.segments);
    }
    if constexpr (Op::Terms::size > 0) {
      auto partial = site.accumulators.partial();
      Completer<Op, Policy>{arg, unit, blockIdx.x}.for_block(partial);
    }
  }
};

}  // namespace latred
