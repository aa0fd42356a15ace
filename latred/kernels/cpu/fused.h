// The fused kernel: a loop that the compiler vectorises fills a tile of terms, and the
// accumulators take the tile on vector lanes.
#pragma once

#include "common/segments.h"
#include "common/storage.h"
#include "cpu/merge.h"

namespace latred {

template <int Tile, int PrefetchBytes, int PrefetchLevel>
struct Policy {
  static constexpr int tile = Tile, prefetch_bytes = PrefetchBytes, prefetch_level = PrefetchLevel;
};

// One work unit. The vector lanes run over items: elements, or sites.
template <class Op, class Policy, class Map>
struct Worker {
  using Slots = typename Op::Slots;
  using Terms = typename Op::Terms;
  using Work = typename Op::Work;
  static constexpr int site_reals = Op::site_elements * Op::parts;
  static constexpr int tile = !Op::by_site ? Policy::tile : site_reals <= 96 ? 64 : term_lanes;

  // A fixed-point output, until its sites' peaks are known.
  struct alignas(64) Held {
    float value[site_reals][tile];
    i32 peak[tile];
    float moved_scale[tile];
  };
  struct AsHeld {
    template <class Slot>
    using Of = If<Slot::written && Slot::fixed, Held, char>;
  };

  // A view's tile is gathered, so that the loop over it still runs on vector lanes.
  static constexpr int item_elements = Op::by_site ? Op::site_elements : 1;
  template <class Slot>
  struct alignas(64) Gathered {
    typename Slot::Stored value[tile * item_elements * Op::parts];
  };
  struct AsGathered {
    template <class Slot>
    using Of = If<Slot::stepped, Gathered<Slot>, char>;
  };

  const Layout layout;
  const Bound<Op> bound;
  FieldRef fields[Slots::size];  // copied, so that no store can be taken to change them
  // Not a member: a rare path takes its address, and Clang would then reload all members at each
  // store.
  TermTile<Terms, tile>& terms;
  Mapped<AsHeld, Slots> held;
  Mapped<AsGathered, Slots> gathered;

  LATRED_INLINE Worker(const typename Op::Arg& arg, i64 segment, TermTile<Terms, tile>& terms)
      : layout(arg.layout), bound(arg, segment), terms(terms) {
    for (int s = 0; s < Slots::size; ++s)
      fields[s] = {bound.fields[s].data, bound.fields[s].scales, bound.fields[s].plane_stride};
  }

  LATRED_INLINE auto run(const Unit& unit) {
    constexpr i64 span = max_deposits * Sum::lanes;
    typename Accumulators<Terms>::Partial partial;
    clear(partial);
    for (i64 i = unit.begin; i < unit.end; i += span) {
      merge(partial, run_span(unit, i, lesser(i + span, unit.end)));
    }
    return partial;
  }

  LATRED_INLINE auto run_span(const Unit& unit, i64 i, i64 end) {
    Accumulators<Terms> accumulators;
    if constexpr (Map::contiguous && !Op::by_site) {
      // With a count that it knows, the compiler keeps a tile in registers.
      for (; i + tile <= end; i += tile) {
        fill_elements(unit.origin + i, i, tile, 0);
        accumulators.add(terms);
      }
    }
    while (i < end) {
      int filled = 0;
      while (filled < tile && i < end) {
        const Run run = Map::locate(layout, unit, i);
        const int count = int(lesser<i64>(tile - filled, lesser(run.count, end - i)));
        if (!Map::gaps || run.index >= 0) {
          if constexpr (Op::by_site) fill_sites(run.index, i, count, filled);
          else fill_elements(run.index, i, count, filled);
          filled += count;
        }
        i += count;
      }
      if constexpr (Terms::size > 0) {
        int count = tile;
        // Here only a last tile is left, and loops unrolled for it would just slow the build.
        if constexpr (Map::contiguous && !Op::by_site) asm("" : "+r"(count));
        for (; filled < count; ++filled) terms.blank(filled);
        accumulators.add(terms, count);
      }
    }
    return accumulators.partial();
  }

  // A complex element's two codes move as one word, since shifts cost less than shuffles.
  template <class Slot>
  using CodePair = If<sizeof(typename Slot::Stored) == 1, i16, i32>;

  template <class Slot>
  LATRED_INLINE static void load_element(const FieldRef& field, i64 site, int first, Work* value) {
    if constexpr (Slot::fixed && Op::parts == 2) {
      constexpr int bits = 8 * sizeof(typename Slot::Stored);
      const i32 pair = *reinterpret_cast<const CodePair<Slot>*>(Slot::address(field, site, first));
      value[0] = Slot::template decode<Work>(i32(u32(pair) << (32 - bits)) >> (32 - bits),
                                             field.scales[site]);
      value[1] = Slot::template decode<Work>(pair >> bits, field.scales[site]);
    } else {
      load_values<Slot, Op::parts>(field, site, first, value);
    }
  }

  LATRED_INLINE static i64 within(i64 lane, int first) {
    return lane * item_elements * Op::parts + (Op::by_site ? first : 0);
  }

  // Gathers the elements start + k·step of the views that are read, or scatters the written ones.
  template <bool Inward>
  LATRED_INLINE void move_views(i64 start, i64 step, i64 count) {
    each<Slots::size>([&](auto s) {
      using Slot = At<decltype(s), Slots>;
      if constexpr (Slot::stepped && (Inward ? Slot::read : Slot::written)) {
        constexpr int bytes = Op::parts * sizeof(typename Slot::Stored);
        const auto view = bound.fields[s.value];
        char* ours = reinterpret_cast<char*>(gathered[s].value);
        for (i64 k = 0, run; k < count;) {
          char* theirs = Slot::locate(view, start + k * step, run);
          LATRED_KEEP_LOOP
          for (const i64 end = step == 1 ? lesser(count, k + run) : k + 1; k < end;
               ++k, theirs += view.axes[0].stride) {
            LATRED_MEMCPY(Inward ? ours + k * bytes : theirs, Inward ? theirs : ours + k * bytes,
                          bytes);
          }
        }
      }
    });
  }

  // Loads one element of every field, runs the functor and stores.
  LATRED_INLINE auto apply(i64 site, int first, i64 i, i64 lane) {
    Work value[Slots::size][Op::parts];
    each<Slots::size>([&](auto s) {
      using Slot = At<decltype(s), Slots>;
      if constexpr (Slot::read && Slot::stepped) {
        for (int p = 0; p < Op::parts; ++p)
          value[s.value][p] = gathered[s].value[within(lane, first) + p];
      } else if constexpr (Slot::read) {
        load_element<Slot>(fields[s.value], site, first, value[s.value]);
      }
    });
    const auto terms = bound.op.element(value, global_index<Op::has_global_indices>(layout, i));
    each<Slots::size>([&](auto s) {
      using Slot = At<decltype(s), Slots>;
      if constexpr (Slot::written) {
        for (int p = 0; p < Op::parts; ++p) {
          const Work result = value[s.value][p];
          if constexpr (Slot::fixed) {
            held[s].value[first + p][lane] = float(result);
            held[s].peak[lane] = greater(held[s].peak[lane], Slot::magnitude(float(result)));
          } else if constexpr (Slot::stepped) {
            gathered[s].value[within(lane, first) + p] = typename Slot::Stored(result);
          } else {
            *Slot::address(fields[s.value], site, first + p) = typename Slot::Stored(result);
          }
        }
      }
    });
    return terms;
  }

  // Asks for what lies ahead of these sites: in a plain field whole, in a fixed one plane by plane.
  LATRED_INLINE void prefetch_ahead(i64 site, int first, int count) const {
    each<Slots::size>([&](auto s) {
      using Slot = At<decltype(s), Slots>;
      constexpr int bytes = Op::parts * sizeof(typename Slot::Stored);
      if constexpr (Slot::fixed) {
        const u64 plane = u64(Slot::address(fields[s.value], site, first));
        prefetch<Policy::prefetch_level>(plane + Policy::prefetch_bytes / 16, count * bytes);
        if (first == 0)
          prefetch<Policy::prefetch_level>(
              u64(fields[s.value].scales + site) + Policy::prefetch_bytes / 16, count * 4);
      } else if constexpr (!Slot::stepped) {
        const u64 part = u64(Slot::address(fields[s.value], site, first * count));
        prefetch<Policy::prefetch_level>(
            part + (Op::by_site ? tile * Op::site_elements * bytes : Policy::prefetch_bytes),
            count * bytes);
      }
    });
  }

  LATRED_INLINE void fill_elements(i64 start, i64 i, int count, int filled) {
    const i64 step = Map::step(layout);
    if (Policy::prefetch_bytes && Op::site_elements == 1 && step == 1)
      prefetch_ahead(start, 0, count);
    move_views<true>(start, step, count);
    LATRED_INDEPENDENT
    for (i64 lane = 0; lane < count; ++lane) {
      const i64 element = start + lane * step;
      const int first = element % Op::site_elements * Op::parts;
      terms.set(filled + lane, apply(element / Op::site_elements, first, i + lane, lane));
    }
    move_views<false>(start, step, count);
  }

  LATRED_INLINE void fill_sites(i64 start, i64 i, int count, int filled) {
    alignas(64) TermTile<typename Op::ElementTerms, tile> folded;
    for (int lane = 0; lane < tile; ++lane) folded.blank(lane);
    each_held([&](auto slot, Held& held, const FieldRef&) {
      for (int lane = 0; lane < tile; ++lane) held.peak[lane] = 0;
      if constexpr (slot.source >= 0) {
        __builtin_memcpy(held.moved_scale, fields[slot.source].scales + start, 4 * count);
      }
    });

    move_views<true>(start * item_elements, 1, count * item_elements);
#pragma GCC unroll 1
    for (int e = 0; e < Op::site_elements; ++e) {
      if (Policy::prefetch_bytes) prefetch_ahead(start, e * Op::parts, count);
      LATRED_INDEPENDENT
      for (i64 lane = 0; lane < count; ++lane) {
        auto site = folded.get(lane);
        merge(site, apply(start + lane, e * Op::parts, (i + lane) * Op::site_elements + e, lane));
        folded.set(lane, site);
      }
    }
    move_views<false>(start * item_elements, 1, count * item_elements);

    each_held([&](auto slot, Held& held, const FieldRef& field) {
      alignas(64) float factor[tile];
      LATRED_INDEPENDENT
      for (int lane = 0; lane < count; ++lane) {
        field.scales[start + lane] =
            slot.source >= 0 ? held.moved_scale[lane] : slot.scale(held.peak[lane]);
        factor[lane] = slot.factor(held.peak[lane]);
      }
#pragma GCC unroll 1
      for (int k = 0; k < site_reals; k += Op::parts) {
        auto* codes = slot.address(field, start, k);
        LATRED_INDEPENDENT
        for (int lane = 0; lane < count; ++lane) {
          const u32 code = slot.encode(held.value[k][lane], factor[lane]);
          if constexpr (Op::parts == 2) {
            constexpr int bits = 8 * sizeof *codes;
            const u32 pair = code % (1 << bits) | slot.encode(held.value[k + 1][lane], factor[lane])
                                                      << bits;
            reinterpret_cast<CodePair<decltype(slot)>*>(codes)[lane] = pair;
          } else {
            codes[lane] = code;
          }
        }
      }
    });
    for (int lane = 0; lane < count; ++lane)
      terms.set(filled + lane, bound.op.site(folded.get(lane)));
  }

  template <class Visit>
  LATRED_INLINE void each_held(const Visit& visit) {
    each<Slots::size>([&](auto s) {
      using Slot = At<decltype(s), Slots>;
      if constexpr (Slot::written && Slot::fixed) visit(Slot{}, held[s], fields[s.value]);
    });
  }
};

// Runs Ops one after another on each unit. More than one needs every segment to be a single unit.
template <class Policy, class Map, bool Listed, bool ShortUnits, class... Ops>
struct FusedKernel {
  using Arg = Tuple<typename Ops::Arg...>;

  __attribute__((flatten)) static void run(const Arg& args, i64 index, void*) {
    const Unit unit = unit_at(args.head.layout, index);
    each<Arg::size>(
        [&](auto task) { run_unit<At<decltype(task), Tuple<Ops...>>>(args[task], unit, index); });
  }

  LATRED_INLINE static Unit unit_at(const Layout& layout, i64 index) {
    return Listed ? listed_unit(layout, index) : regular_unit<Map>(layout, index);
  }

  template <class Op>
  LATRED_INLINE static void run_unit(const typename Op::Arg& arg, const Unit& unit, i64 index,
                                     u32 mark = 0) {
    alignas(64) TermTile<typename Op::Terms, Worker<Op, Policy, Map>::tile> terms;
    Worker<Op, Policy, Map> worker(arg, unit.segment, terms);
    auto partial = worker.run(unit);

    if constexpr (Op::Terms::size > 0) complete_unit<Op>(arg, unit, index, partial, mark);
  }
};

}  // namespace latred
