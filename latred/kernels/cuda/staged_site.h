// A thread has a site. A warp moves its sites of a plain field through shared memory, in the order
// in which they lie.
#pragma once

#include "cuda/thread_sums.h"
#include "cuda/warp_copy.h"

namespace latred {

// What the functor sees.
template <class Op, class Policy, class Map>
struct StagedSite : ThreadSums<Op, Policy> {
  using Slots = typename Op::Slots;
  using Terms = typename Op::Terms;
  using Work = typename Op::Work;
  using Sums = ThreadSums<Op, Policy>;
  using Sums::Sums, Sums::arg, Sums::unit, Sums::bound, Sums::lane, Sums::number, Sums::exists,
      Sums::accumulators;
  static constexpr int terms_at_once = 12;
  struct AsHeld {
    template <class Slot>
    using Of = float[Slot::fixed && Slot::Outward::count ? Slot::reals : 1];
  };

  char* const shared =
      dynamic_shared<char>() + threadIdx.x / warp_size * warp_size * Policy::staged_bytes;
  TermTile<Terms, terms_at_once> terms;
  Mapped<AsHeld, Slots> held;

  LATRED_INLINE void take(i64 first, int count) {
    this->template find<Map>(first, count, lane);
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
    char* place = shared + warp_size * Policy::pitches_before(S) + site * Policy::pitch(S);
    return static_cast<typename Slot::Stored*>(
               __builtin_assume_aligned(place, gcd(Policy::pitch(S), 16))) -
           Slot::Room::first;
  }

  template <int S, int K>
  LATRED_INLINE Work load() const {
    using Slot = At<Index<S>, Slots>;
    if constexpr (Policy::pitch(S) > 0) {
      return staged<S>(lane)[K];
    } else {
      constexpr int run = gcd(Slot::reals, Slot::run);
      Pack<Slot, run> pack;
      pack.load(bound.fields[S], Slot::site_of(arg.geometry, number, unit.segment), K / run * run);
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
    if (exists) column[K % terms_at_once] = value;
    else clear(column[K % terms_at_once]);
    if constexpr ((K + 1) % terms_at_once == 0 ||
                  K + 1 == At<Index<R>, typename Op::Counts>::value) {
      accumulators.running[Index<R>{}].add(column, K % terms_at_once + 1);
    }
  }

  // No compiler moves a load across this.
  LATRED_INLINE void forget_loads() const { __syncwarp(); }

  LATRED_INLINE int coordinate(int axis) const {
    return Site(arg.geometry, number).coordinate(axis);
  }

  template <bool Inward>
  LATRED_INLINE void move_staged(i64 first, int count) const {
    if constexpr (Policy::staged_bytes == 0) return;
    __syncwarp();
    each<Slots::size>([&](auto s) {
      using Slot = At<decltype(s), Slots>;
      using Moved = If<Inward, typename Slot::Inward, typename Slot::Outward>;
      if constexpr (Policy::pitch(s.value) > 0 && Moved::count > 0) {
        constexpr bool in_a_row = Map::contiguous && Slot::has_the_calls_sites;
        const i64 own = Slot::site_of(arg.geometry, number, unit.segment);
        const u32 existing = Map::gaps ? __ballot_sync(all_lanes, exists) : 0;
        auto* start = Slot::address(bound.fields[s.value], in_a_row ? first : 0, Moved::first);
        const auto global = [&](u32 site) {
          if constexpr (in_a_row) return start + site * Slot::reals;
          else return start + __shfl_sync(all_lanes, own, site) * Slot::reals;
        };
        move_warps_sites<Inward, Moved::count, gcd(Slot::reals, Slot::run), Policy::pitch(s.value)>(
            reinterpret_cast<char*>(staged<decltype(s)::value>(0) + Moved::first), global,
            [&](u32 site) { return Map::gaps ? bool(existing >> site & 1) : int(site) < count; });
      }
    });
    if constexpr (Inward) {
      ptx::commit_copies();
      ptx::finish_copies<0>();
      __syncwarp();
    }
  }
};

struct Staged : ByWarps {
  template <class Op, class Policy, class Map>
  using Site = StagedSite<Op, Policy, Map>;
};

}  // namespace latred
