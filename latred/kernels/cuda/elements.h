// A fused kernel's policy, and some elements of all its fields in one thread's registers.
#pragma once

#include "common/segments.h"
#include "common/storage.h"
#include "cuda/merge.h"

namespace latred {

// Where items are sites, Pitches has the bytes of each slot's site in shared memory, or 0.
template <int Threads, int Items, int VectorLength, BlockAlgorithm Algorithm, LoadModifier Modifier,
          int... Pitches>
struct Policy {
  static constexpr int threads = Threads, items = Items, vector_length = VectorLength;
  static constexpr BlockAlgorithm algorithm = Algorithm;

  // The read-only path may serve stale data for a field that the kernel writes.
  template <class Slot>
  static constexpr LoadModifier modifier =
      Slot::written && Modifier == LoadModifier::LDG ? LoadModifier::DEFAULT : Modifier;

  static constexpr int staged_bytes = (Pitches + ... + 0);

  LATRED_INLINE static constexpr int pitches_before(int slot) {
    int k = 0, sum = 0;
    ((sum += k++ < slot ? Pitches : 0), ...);
    return sum;
  }
  LATRED_INLINE static constexpr int pitch(int slot) {
    return pitches_before(slot + 1) - pitches_before(slot);
  }
};

// N consecutive elements of every field.
template <class Op, class Policy, int N>
struct Elements {
  using Slots = typename Op::Slots;
  using Work = typename Op::Work;
  struct AsPack {
    template <class Slot>
    using Of = Pack<Slot, N * Op::parts>;
  };
  Mapped<AsPack, Slots> packs;

  // With Staged, the slots that have a pitch are left to the caller.
  template <bool Staged = false, class Ref>
  LATRED_INLINE void load(const Ref* fields, i64 site, int first) {
    each<Slots::size>([&](auto s) {
      using Slot = At<decltype(s), Slots>;
      if constexpr (Slot::read && !(Staged && Policy::pitch(s.value))) {
        packs[s].template load<Policy::template modifier<Slot>>(fields[s.value], site, first);
      }
    });
  }

  // Runs the functor on element e. Fixed-point outputs go to hold(slot, k, value), as they cannot
  // be encoded before the whole site is known.
  template <class Hold>
  LATRED_INLINE auto apply(const Op& op, int e, i64 index, const Hold& hold) {
    Work value[Slots::size][Op::parts];
    each<Slots::size>([&](auto s) {
      if constexpr (At<decltype(s), Slots>::read) {
        LATRED_UNROLL
        for (int p = 0; p < Op::parts; ++p) {
          value[s.value][p] = packs[s].template get<Work>(e * Op::parts + p);
        }
      }
    });
    const auto terms = op.element(value, index);
    each<Slots::size>([&](auto s) {
      using Slot = At<decltype(s), Slots>;
      if constexpr (Slot::written) {
        LATRED_UNROLL
        for (int p = 0; p < Op::parts; ++p) {
          if constexpr (Slot::fixed) hold(s, e * Op::parts + p, value[s.value][p]);
          else packs[s].raw[e * Op::parts + p] = typename Slot::Stored(value[s.value][p]);
        }
      }
    });
    return terms;
  }

  template <bool Staged = false, class Ref>
  LATRED_INLINE void store(const Ref* fields, i64 site, int first) const {
    each<Slots::size>([&](auto s) {
      using Slot = At<decltype(s), Slots>;
      if constexpr (Slot::written && !Slot::fixed && !(Staged && Policy::pitch(s.value))) {
        packs[s].store(fields[s.value], site, first);
      }
    });
  }
};

// What the loops over elements and over sites share: one work unit, and a thread's place in it.
template <class Op>
struct Share {
  const Layout& layout;
  const Unit& unit;
  const Bound<Op> bound;
  const int lane, width;
  Accumulators<typename Op::Terms> accumulators;

  LATRED_INLINE i64 stride(int tile) const {
    return layout.tile_stride ? layout.tile_stride : tile;
  }

  // Backwards, a launch starts on what the one before it left in the cache.
  LATRED_INLINE i64 whole_tile(i64 start) const {
    return layout.mirror ? layout.mirror - start : start;
  }
};

}  // namespace latred
