// The loop of the fused kernel: load, functor, store and accumulate, over one work unit.
#pragma once

#include "common/segments.h"
#include "common/storage.h"
#include "cuda/merge.h"

namespace latred {

template <int Threads, int Items, int VectorLength, BlockAlgorithm Algorithm, LoadModifier Modifier>
struct Policy {
  static constexpr int threads = Threads, items = Items, vector_length = VectorLength;
  static constexpr BlockAlgorithm algorithm = Algorithm;

  // The read-only path may serve stale data for a field that the kernel writes.
  template <class Slot>
  static constexpr LoadModifier modifier =
      Slot::written && Modifier == LoadModifier::LDG ? LoadModifier::DEFAULT : Modifier;
};

// N consecutive elements of every field, in registers.
template <class Op, class Policy, int N>
struct Elements {
  using Slots = typename Op::Slots;
  using Work = typename Op::Work;
  struct AsPack { template <class Slot> using Of = Pack<Slot, N * Op::parts>; };
  Mapped<AsPack, Slots> packs;

  LATRED_INLINE void load(const FieldRef* fields, i64 site, int first) {
    each<Slots::size>([&](auto s) {
      using Slot = At<decltype(s), Slots>;
      if constexpr (Slot::read) {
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

  LATRED_INLINE void store(const FieldRef* fields, i64 site, int first) const {
    each<Slots::size>([&](auto s) {
      using Slot = At<decltype(s), Slots>;
      if constexpr (Slot::written && !Slot::fixed) packs[s].store(fields[s.value], site, first);
    });
  }
};

template <class... Slot>
LATRED_INLINE constexpr bool all_double(Tuple<Slot...>) {
  return ((sizeof(typename Slot::Stored) == 8) && ...);
}

// One work unit, shared by Width threads.
template <class Op, class Policy, class Map, int Width>
struct Worker {
  using Slots = typename Op::Slots;
  using Terms = typename Op::Terms;
  static constexpr int items = Op::by_site ? 1 : Policy::items, tile = Width * items;

  // For consume_shared_sites.
  using ElementTerms = typename Op::ElementTerms;
  static constexpr int pitch = Op::site_elements | 1;
  static constexpr int posted_bytes = Width / 2 * pitch * sizeof(ElementTerms);
  static constexpr bool shares_sites = Map::contiguous && Width >= 32 && Op::site_elements % 2 == 0 &&
                                       all_double(Slots{}) && posted_bytes + Width * raking_bytes <= 40 << 10;

  const Layout& layout;
  const Unit& unit;
  const Bound<Op> bound;
  const int lane;
  Accumulators<Terms> accumulators;

  LATRED_INLINE void run() {
    const i64 stride = layout.tile_stride ? layout.tile_stride : tile;
    i64 i = unit.begin;
    if constexpr (Op::by_site) {
      i += lane;
      if constexpr (shares_sites) {
        for (; (i | 31) < unit.end; i += stride) consume_shared_sites(i);
      }
      for (; i < unit.end; i += stride) consume_site(i);
    } else {
      if constexpr (Map::contiguous && Width < 32 && Op::site_elements == 1) {
        if (lane == 0) prefetch_from(i + tile);
      }
      if constexpr (!Map::gaps && Width >= 32) {
        for (; i + tile <= unit.end; i += stride) consume_tile<Policy::vector_length, false>(i);
      }
      for (; i < unit.end; i += stride) consume_tile<1, true>(i);
    }
  }

  template <int N, bool Ragged>
  LATRED_INLINE void consume_tile(i64 start) {
    constexpr int packs = items / N;
    Elements<Op, Policy, N> elements[packs];
    i64 where[packs];
    bool present[packs];
    const i64 first = start + lane * N;
    const int left = int(lesser<i64>(unit.end - first, tile));

    // Loading everything first lets the memory system overlap the reads.
    LATRED_UNROLL
    for (int p = 0; p < packs; ++p) {
      where[p] = Map::locate(layout, unit, first + p * Width * N).index;
      present[p] = !Ragged || (p * Width * N < left && !(Map::gaps && where[p] < 0));
      if (present[p]) elements[p].load(bound.fields, site_of(where[p]), offset_of(where[p]));
    }

    TermTile<Terms, items> terms;
    LATRED_UNROLL
    for (int p = 0; p < packs; ++p) {
      if (present[p]) {
        LATRED_UNROLL
        for (int e = 0; e < N; ++e) {
          const i64 index = global_index<Op::skips>(layout, first + p * Width * N + e);
          terms.set(p * N + e, elements[p].apply(bound.op, e, index, [](auto...) {}));
        }
        elements[p].store(bound.fields, site_of(where[p]), offset_of(where[p]));
      } else {
        terms.blank(p);
      }
    }
    accumulators.add(terms);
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
      if (Slot::read && bytes > 0) prefetch(Slot::address(bound.fields[s.value], unit.origin + i, 0), bytes);
    });
  }

  // Sites of double fields lie too far apart for a thread each to load at full speed. So a warp
  // loads its 32 sites in order, 16 at a time, and hands each site's terms to that site's thread.
  LATRED_INLINE void consume_shared_sites(i64 i) {
    constexpr int site_elements = Op::site_elements, packs = site_elements / 2;
    const int warp_lane = lane % 32;
    auto* posted = static_cast<ElementTerms*>(shared_buffer<posted_bytes, Worker>()) + lane / 32 * 16 * pitch;
    ElementTerms folded;
    clear(folded);
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      const i64 first_site = i - warp_lane + 16 * half;
      Elements<Op, Policy, 1> elements[packs];
      LATRED_UNROLL
      for (int p = 0; p < packs; ++p) {
        elements[p].load(bound.fields, unit.origin + first_site, (32 * p + warp_lane) * Op::parts);
      }
      LATRED_UNROLL
      for (int p = 0; p < packs; ++p) {
        const int e = 32 * p + warp_lane;
        const i64 index = global_index<Op::skips>(layout, first_site * site_elements + e);
        posted[e / site_elements * pitch + e % site_elements] = elements[p].apply(bound.op, 0, index, [](auto...) {});
        elements[p].store(bound.fields, unit.origin + first_site, e * Op::parts);
      }
      __syncwarp();
      if (warp_lane / 16 == half) {
        LATRED_UNROLL
        for (int e = 0; e < site_elements; ++e) merge(folded, posted[warp_lane % 16 * pitch + e]);
      }
      __syncwarp();
    }
    add_site(folded);
  }

  LATRED_INLINE void add_site(const ElementTerms& folded) {
    TermTile<Terms, 1> terms;
    terms.set(0, bound.op.site(folded));
    accumulators.add(terms);
  }

  LATRED_INLINE void consume_site(i64 i) {
    const i64 site = Map::locate(layout, unit, i).index;
    if (Map::gaps && site < 0) return;

    // Large sites go through the registers a piece at a time.
    constexpr int piece = Op::site_elements <= 12 ? Op::site_elements : gcd(Op::site_elements, 12);
    float held[Slots::size][Op::site_elements * Op::parts];
    Elements<Op, Policy, piece> elements;
    ElementTerms folded;
    clear(folded);
#pragma unroll 1
    for (int first = 0; first < Op::site_elements; first += piece) {
      elements.load(bound.fields, site, first * Op::parts);
      const auto hold = [&](auto s, int k, auto value) {
        held[s.value][first * Op::parts + k] = float(value);
      };
      LATRED_UNROLL
      for (int e = 0; e < piece; ++e) {
        const i64 index = global_index<Op::skips>(layout, i * Op::site_elements + first + e);
        merge(folded, elements.apply(bound.op, e, index, hold));
      }
      elements.store(bound.fields, site, first * Op::parts);
    }

    each<Slots::size>([&](auto s) {
      using Slot = At<decltype(s), Slots>;
      if constexpr (Slot::written && Slot::fixed) {
        Pack<Slot, Slot::reals> pack;
        pack.set(held[s.value]);
        if constexpr (Slot::source >= 0) pack.scale = elements.packs[Index<Slot::source>{}].scale;
        pack.store(bound.fields[s.value], site);
      }
    });
    add_site(folded);
  }
};

}  // namespace latred
