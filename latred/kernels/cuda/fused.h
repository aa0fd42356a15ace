// The fused kernel: load, functor, store, then partial and complete, all in one launch.
#pragma once

#include "common/segments.h"
#include "common/storage.h"
#include "cuda/merge.h"

#ifndef LATRED_PF
#define LATRED_PF 0
#endif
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

  // InPairs needs all 32 lanes here, with consecutive sites.
  template <bool InPairs = false>
  LATRED_INLINE void load(const FieldRef* fields, i64 site, int first) {
    each<Slots::size>([&](auto s) {
      using Slot = At<decltype(s), Slots>;
      constexpr LoadModifier modifier = Policy::template modifier<Slot>;
      if constexpr (InPairs && suits_pairs<Slot>) {
        load_in_pairs<Slot, modifier>(fields[s.value], site, first, packs[s].raw);
      } else if constexpr (Slot::read) {
        packs[s].template load<modifier>(fields[s.value], site, first);
      }
    });
  }

  template <class Slot>
  static constexpr bool suits_pairs =
      Slot::read && sizeof(typename Slot::Stored) == 8 && Slot::run == 2 && N * Op::parts % 4 == 0;

  // Alone, a thread would ask twice for each 32-byte sector of its site of a double field. So two
  // neighbours load the sectors of both their sites together, and swap halves.
  template <class Slot, LoadModifier Modifier, class T>
  LATRED_INLINE static void load_in_pairs(const FieldRef& field, i64 site, int first, T* raw) {
    const int odd = threadIdx.x % 2;
    LATRED_UNROLL
    for (int k = 0; k < N * Op::parts; k += 2) {
      load_run<Modifier, 2>(raw + k, Slot::address(field, site - odd + k / 2 % 2, first + k / 4 * 4 + 2 * odd));
    }
    LATRED_UNROLL
    for (int k = 0; k < N * Op::parts; ++k) {
      if (k % 4 >= 2) continue;
      const T received = exchange(odd ? raw[k] : raw[k + 2], 1);
      raw[k] = odd ? received : raw[k];
      raw[k + 2] = odd ? raw[k + 2] : received;
    }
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

// One work unit, shared by Width threads.
template <class Op, class Policy, class Map, int Width>
struct Worker {
  using Slots = typename Op::Slots;
  using Terms = typename Op::Terms;
  static constexpr int items = Op::by_site ? 1 : Policy::items, tile = Width * items;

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
      if constexpr (Map::contiguous && Width >= 32 && sizeof(typename Op::Work) == 8) {
        for (; (i | 31) < unit.end; i += stride) consume_site<true>(i);
      }
      for (; i < unit.end; i += stride) consume_site<false>(i);
    } else {
      if constexpr (LATRED_PF && Map::contiguous && Width < 32 && Op::site_elements == 1) {
        if (lane == 0) prefetch_from(i + tile);
      }
      if constexpr (!Map::gaps && Width > 32) {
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

  template <bool InPairs>
  LATRED_INLINE void consume_site(i64 i) {
    const i64 site = Map::locate(layout, unit, i).index;
    if (Map::gaps && site < 0) return;

    // Large sites go through the registers a piece at a time.
    constexpr int piece = Op::site_elements <= 12 ? Op::site_elements : gcd(Op::site_elements, 12);
    float held[Slots::size][Op::site_elements * Op::parts];
    Elements<Op, Policy, piece> elements;
    typename Op::ElementTerms folded;
    clear(folded);
#pragma unroll 1
    for (int first = 0; first < Op::site_elements; first += piece) {
      elements.template load<InPairs>(bound.fields, site, first * Op::parts);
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

    TermTile<Terms, 1> terms;
    terms.set(0, bound.op.site(folded));
    accumulators.add(terms);
  }
};

// Runs Ops one after another on each unit. More than one needs every segment to be a single unit.
// With ShortUnits, the units from layout.long_units on are whole short segments, and share a block.
template <class Policy, class Map, bool Listed, bool ShortUnits, class... Ops>
struct FusedKernel {
  using Arg = Tuple<typename Ops::Arg...>;
  static constexpr int threads = Policy::threads, min_blocks = 0;

  LATRED_INLINE static void run(const Arg& args) {
    const Layout& layout = args.head.layout;
    if (!ShortUnits || blockIdx.x < layout.long_units) {
      run_stages<threads>(args, blockIdx.x, true);
    } else if constexpr (ShortUnits) {
      const u32 group = (blockIdx.x - u32(layout.long_units)) * (threads / short_unit_threads) +
                        threadIdx.x / short_unit_threads;
      const bool exists = group < layout.short_units;  // the others still shuffle with their warp
      run_stages<short_unit_threads>(args, layout.long_units + (exists ? group : 0), exists);
    }
  }

  template <int Width>
  LATRED_INLINE static void run_stages(const Arg& args, u32 index, bool exists) {
    const Layout& layout = args.head.layout;
    Unit unit = Listed ? listed_unit(layout, index) : regular_unit(layout, index);
    if (!exists) unit.end = unit.begin, unit.partials = 0;
    each<Arg::size>([&](auto stage) {
      if constexpr (stage.value > 0) {
        if constexpr (Width == threads) __syncthreads(); else __syncwarp();
      }
      run_unit<At<decltype(stage), Tuple<Ops...>>, Width>(args[stage], unit, index);
    });
  }

  template <class Op, int Width>
  LATRED_INLINE static void run_unit(const typename Op::Arg& arg, const Unit& unit, u32 index) {
    const int lane = threadIdx.x % Width;
    Worker<Op, Policy, Map, Width> worker{arg.layout, unit, {arg, unit.segment}, lane};
    worker.run();

    if constexpr (Op::Terms::size > 0) {
      auto partial = worker.accumulators.partial();
      using Partial = decltype(partial);
      typename Accumulators<typename Op::Terms>::Total total;
      clear(total);
      if constexpr (Width == threads) merge_unit(partial); else merge_lanes<Width>(partial);

      if (Width < threads || unit.partials == 1) {
        merge(total, partial);
      } else {
        const Completion& completion = arg.completion;
        if (lane == 0) record<Partial, Op::partial_bytes>(completion.partial, index) = partial;
        if (!block_arrives_last(completion.arrivals + 1 + unit.first_partial, unit.partials)) return;
#pragma unroll 4
        for (int k = lane; k < unit.partials; k += threads) {
          const i64 slot = unit.first_partial + k * unit.partial_stride;
          merge(total, record<Partial, Op::partial_bytes>(completion.partial, slot));
        }
        merge_block<threads, BlockAlgorithm::WARP_REDUCTIONS>(total);
      }

      if (lane == 0 && unit.partials > 0) {
        complete<Op>(arg, unit.segment, total);
        signal(arg.completion, arg.layout.segments);
      }
    }
  }

  template <class Partial>
  LATRED_INLINE static void merge_unit(Partial& partial) {
    if constexpr (Policy::algorithm == BlockAlgorithm::WARP_REDUCTIONS) {
      merge_block<threads, Policy::algorithm>(partial);
    } else {
      each<Partial::size>([&](auto r) {
        if (r.value > 0) __syncthreads();
        merge_block<threads, Policy::algorithm>(partial[r]);
      });
    }
  }
};

}  // namespace latred
