// The loop of the fused kernel over elements: load, functor, store and accumulate.
#pragma once

#include "cuda/elements.h"

namespace latred {

// A unit's threads are a few if it is Short, and else a block's, or a block's for one column.
template <class Op, class Policy, class Map, bool Short>
struct ElementWorker : Share<Op> {
  using Slots = typename Op::Slots;
  using Share<Op>::layout, Share<Op>::unit, Share<Op>::bound, Share<Op>::lane, Share<Op>::width;
  static constexpr int items = Policy::items;

  LATRED_INLINE void run() {
    const int tile = width * items;
    const i64 stride = this->stride(tile);
    i64 i = unit.begin;
    if constexpr (Map::contiguous && Short && Op::site_elements == 1) {
      if (lane == 0) prefetch_from(i + tile);
    }
    if constexpr (!Map::gaps && !Short) {
      for (; i + tile <= unit.end; i += stride)
        consume_tile<Policy::vector_length, false>(this->whole_tile(i));
    }
    for (; i < unit.end; i += stride) consume_tile<1, true>(i);
  }

  template <int N, bool Ragged>
  LATRED_INLINE void consume_tile(i64 start) {
    constexpr int packs = items / N;
    Elements<Op, Policy, N> elements[packs];
    i64 where[packs];
    bool present[packs];
    const i64 first = start + lane * N;
    const int left = int(lesser<i64>(unit.end - first, width * items));

    // Loading everything first lets the memory system overlap the reads.
    LATRED_UNROLL
    for (int p = 0; p < packs; ++p) {
      where[p] = Map::locate(layout, unit, first + p * width * N).index;
      present[p] = !Ragged || (p * width * N < left && !(Map::gaps && where[p] < 0));
      if (present[p]) elements[p].load(bound.fields, site_of(where[p]), offset_of(where[p]));
    }

    TermTile<typename Op::Terms, items> terms;
    LATRED_UNROLL
    for (int p = 0; p < packs; ++p) {
      if (present[p]) {
        LATRED_UNROLL
        for (int e = 0; e < N; ++e) {
          const i64 index = global_index<Op::has_global_indices>(layout, first + p * width * N + e);
          terms.set(p * N + e, elements[p].apply(bound.op, e, index, [](auto...) {}));
        }
        elements[p].store(bound.fields, site_of(where[p]), offset_of(where[p]));
      } else {
        terms.blank(p);
      }
    }
    this->accumulators.add(terms);
  }

  LATRED_INLINE static i64 site_of(i64 element) { return u64(element) / Op::site_elements; }
  LATRED_INLINE static int offset_of(i64 element) {
    return u64(element) % Op::site_elements * Op::parts;
  }

  // A few threads would otherwise wait for the memory once for each of their small tiles.
  LATRED_INLINE void prefetch_from(i64 i) const {
    each<Slots::size>([&](auto s) {
      using Slot = At<decltype(s), Slots>;
      const int bytes = int(unit.end - i) * Slot::reals * int(sizeof(typename Slot::Stored));
      if (Slot::read && !Slot::stepped && bytes > 0) {
        prefetch(Slot::address(bound.fields[s.value], unit.origin + i, 0), bytes);
      }
    });
  }
};

}  // namespace latred
