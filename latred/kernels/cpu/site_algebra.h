// The fused kernel on whole sites. A tile of sites is turned into rows, the functor runs along them
// on vector lanes, and the accumulators take its rows of terms. A functor that fetches is told
// where the sites lie instead, and fills its vectors itself.
#pragma once

#include "cpu/fetching.h"
#include "cpu/row_site.h"
#include "cpu/site_rows.h"
#include "cpu/site_sums.h"

namespace latred {

// A thread's buffer. The sums of its arrays follow it.
template <class Op, int Tile>
struct SiteTile {
  using Slots = typename Op::Slots;
  using Terms = typename Op::Terms;
  struct AsRows {
    template <class Slot>
    using Of = SiteRows<Slot, Tile>;
  };

  template <class Term, class Count>
  struct alignas(64) TermRows {
    Term rows[Count::value][Tile];
  };
  template <class... Term, class... Count>
  static Tuple<TermRows<Term, Count>...> term_rows(Tuple<Term...>, Tuple<Count...>);

  Mapped<AsRows, Slots> fields;
  decltype(term_rows(Terms{}, typename Op::Counts{})) terms;
  alignas(64) double summands[greater(Op::site_sums, 1)][Tile];
  alignas(64) i32 coordinates[5][Tile];
  Places<Op, Op::fetches ? Tile : 1> places;
  typename SiteLanes<typename Op::Work>::template Wide<double>
      buffers[greater(Op::buffered_reals, 1)];

  // What the functor sees.
  struct Lane {
    SiteTile& tile;
    int lane;
    template <int S, int K>
    LATRED_INLINE typename Op::Work load() const {
      return tile.fields[Index<S>{}].row(K)[lane];
    }
    template <int S, int K>
    LATRED_INLINE void store(typename Op::Work value) {
      tile.fields[Index<S>{}].row(K)[lane] = value;
    }
    template <int R, int K, class Term>
    LATRED_INLINE void term(Term value) {
      tile.terms[Index<R>{}].rows[K][lane] = value;
    }
    template <int K>
    LATRED_INLINE void summand(double value) {
      tile.summands[K][lane] = value;
    }
    LATRED_INLINE void forget_loads() const {}
    LATRED_INLINE int coordinate(int axis) const { return tile.coordinates[axis][lane]; }
  };

  // Along a row of the lattice, only the first coordinate changes.
  LATRED_INLINE void find_coordinates(const Geometry& geometry, i64 start, int lane, int count) {
    for (int run; lane < count; lane += run) {
      const Site site(geometry, start + lane);
      run = lesser<i64>(count - lane, (geometry.extent[0] - site.local[0] + geometry.even_odd) >>
                                          geometry.even_odd);
      each<5>([&](auto axis) {
        const int first = site.coordinate(axis.value),
                  step = axis.value ? 0 : 1 + geometry.even_odd;
        for (int k = 0; k < run; ++k) coordinates[axis.value][lane + k] = first + k * step;
      });
    }
  }

  // All lanes are worked on, and those past the end are then dropped.
  LATRED_INLINE void apply(const Op op) {
    LATRED_LANES_APART
    for (int lane = 0; lane < Tile; ++lane) {
      Lane site{*this, lane};
      op.apply(site);
    }
  }
};

template <Sharing Shared, class... Slot>
constexpr bool any_shares(Tuple<Slot...>) {
  return ((Slot::sharing == Shared) || ...);
}

// Tiny sites go by Rows, which otherwise is void.
template <int Tile, class Rows, class Map, class Op>
struct SiteAlgebraKernel {
  using Arg = typename Op::Arg;
  using Slots = typename Op::Slots;
  using Terms = typename Op::Terms;
  using Buffer = SiteTile<Op, Tile>;

  __attribute__((flatten)) static void run(const Arg& arg, i64 index, void* buffer) {
    auto& tile = *static_cast<Buffer*>(buffer);
    const Geometry geometry = arg.geometry;
    Unit unit = regular_unit<Map>(arg.layout, index);
    if (!sweeps<Op>(arg, index, unit)) return;
    const Bound<Op> bound(arg, unit.segment);
    Accumulators<Terms> accumulators;
    typename Accumulators<Terms>::Partial partial;
    int deposits[Terms::size + 1] = {};
    clear(partial);
    SiteSums<Op, Tile> sums(arg, index, reinterpret_cast<Sum*>(&tile + 1));

    for (i64 item = unit.begin; item < unit.end;) {
      int count;
      if constexpr (!same<Rows, void>)
        count = Rows::template apply<Map, Tile>(arg, geometry, unit, bound, item, tile);
      else if constexpr (Op::fetches)
        count = apply_fetching(arg, geometry, unit, bound, item, tile);
      else count = apply_staged(arg.layout, geometry, unit, bound, item, tile);
      if (Op::fetches && count == 0) break;

      each<Terms::size>([&](auto r) {
        auto& running = accumulators.running[r];
        LATRED_NO_UNROLL
        for (int k = 0; k < At<decltype(r), typename Op::Counts>::value; ++k) {
          for (int lane = count; lane < Tile; ++lane) clear(tile.terms[r].rows[k][lane]);
          running.add(tile.terms[r].rows[k], Tile);
          if ((deposits[r.value] += Tile / Sum::lanes) + Tile / Sum::lanes > max_deposits) {
            merge(partial[r], running.partial());
            running.clear(), deposits[r.value] = 0;
          }
        }
      });
      if constexpr (Op::site_sums > 0) sums.add(tile.summands, tile.coordinates, count);
    }

    if constexpr (Op::site_sums > 0) sums.complete(unit);
    if constexpr (Terms::size > 0) {
      merge(partial, accumulators.partial());
      complete_unit<Op>(arg, unit, index, partial);
    }
  }

  // These two take a tile's sites from `item` on, and return their number.
  LATRED_INLINE static int apply_fetching(const Arg& arg, const Geometry& geometry,
                                          const Unit& unit, const Bound<Op>& bound, i64& item,
                                          Buffer& tile) {
    const int count =
        tile.places.template find_own<Map>(arg.layout, geometry, unit, item, tile.coordinates);
    LATRED_NO_UNROLL
    for (int read = 0; count && read < Op::read_count; ++read) {
      each<Slots::size>([&](auto s) {
        if (Op::read(read).slot != s.value) return;
        tile.places.template find_read<At<decltype(s), Slots>>(
            geometry, read, unit.segment, tile.coordinates, halo_of(arg, bound, s.value));
      });
    }
    using Seen = FetchingSite<Op, Tile, Buffer>;
    LATRED_NO_UNROLL
    for (int lane = 0; lane < count; lane += Seen::lanes) {
      Seen site{arg, bound, tile, lane, count - lane};
      bound.op.apply(site);
    }
    return count;
  }

  LATRED_INLINE static int apply_staged(const Layout& layout, const Geometry& geometry,
                                        const Unit& unit, const Bound<Op>& bound, i64& item,
                                        Buffer& tile) {
    i64 sites[Slots::size][Map::contiguous && !any_shares<Sharing::BOX>(Slots{}) ? 1 : Tile];
    const int count = find_sites(layout, geometry, unit, item, sites, tile);
    const auto move = [&](auto inward) {
      each<Slots::size>([&](auto s) {
        constexpr bool in_a_row =
            Map::contiguous && At<decltype(s), Slots>::sharing != Sharing::BOX;
        const If<in_a_row, InARow, const i64*> where = [&] {
          if constexpr (in_a_row) return InARow{sites[s.value][0]};
          else return sites[s.value];
        }();
        tile.fields[s].template move<inward.value>(bound.fields[s.value], where, count);
      });
    };
    move(Index<true>{});
    tile.apply(bound.op);
    move(Index<false>{});
    return count;
  }

  // Of a contiguous run it notes the first site.
  template <int Noted>
  LATRED_INLINE static int find_sites(const Layout& layout, const Geometry& geometry,
                                      const Unit& unit, i64& item, i64 (*sites)[Noted],
                                      Buffer& tile) {
    int count = 0;
    do {
      const Run run = Map::locate(layout, unit, item);
      i64 taken = lesser(lesser<i64>(Tile - count, run.count), unit.end - item);
      if (!Map::gaps || run.index >= 0) {
        if (any_shares<Sharing::FIFTH>(Slots{}))
          taken = lesser(taken, geometry.half_volume - run.index % geometry.half_volume);
        each<Slots::size>([&](auto s) {
          using Slot = At<decltype(s), Slots>;
          const i64 first = Slot::site_of(geometry, run.index, unit.segment);
          for (int k = 0; k < lesser<i64>(taken, Noted); ++k)
            sites[s.value][count + k] = first + k * (Slot::sharing != Sharing::BOX);
        });
        if (Op::has_coordinates)
          tile.find_coordinates(geometry, run.index - count, count, count + taken);
        count += taken;
      }
      item += taken;
    } while (!Map::contiguous && count < Tile && item < unit.end);
    return count;
  }
};

}  // namespace latred
