// The fused kernel on whole sites. A tile of sites is turned into rows, the functor runs along them
// on vector lanes, and the accumulators take its rows of terms.
#pragma once

#include "cpu/merge.h"
#include "cpu/site_rows.h"

namespace latred {

// A thread's buffer.
template <class Op, int Tile>
struct SiteTile {
  using Slots = typename Op::Slots;
  using Terms = typename Op::Terms;
  struct AsRows { template <class Slot> using Of = SiteRows<Slot, Tile>; };

  template <class Term, class Count>
  struct alignas(64) TermRows { Term rows[Count::value][Tile]; };
  template <class... Term, class... Count>
  static Tuple<TermRows<Term, Count>...> term_rows(Tuple<Term...>, Tuple<Count...>);

  Mapped<AsRows, Slots> fields;
  decltype(term_rows(Terms{}, typename Op::Counts{})) terms;
  alignas(64) double summands[greater(Op::site_sums, 1)][Tile];
  alignas(64) i32 coordinates[5][Tile];
  Sum sums[greater(Op::site_sums, 1)];

  // What the functor sees.
  struct Lane {
    SiteTile& tile;
    int lane;
    template <int S, int K> LATRED_INLINE typename Op::Work load() const { return tile.fields[Index<S>{}].row(K)[lane]; }
    template <int S, int K> LATRED_INLINE void store(typename Op::Work value) { tile.fields[Index<S>{}].row(K)[lane] = value; }
    template <int R, int K, class Term> LATRED_INLINE void term(Term value) { tile.terms[Index<R>{}].rows[K][lane] = value; }
    template <int K> LATRED_INLINE void summand(double value) { tile.summands[K][lane] = value; }
    LATRED_INLINE void forget_loads() const {}
    LATRED_INLINE int coordinate(int axis) const { return tile.coordinates[axis][lane]; }
  };

  // Along a row of the lattice, only the first coordinate changes.
  LATRED_INLINE void find_coordinates(const Geometry& geometry, i64 start, int count) {
    for (int lane = 0, run; lane < count; lane += run) {
      const Site site(geometry, start + lane);
      run = lesser<i64>(count - lane, (geometry.extent[0] - site.local[0] + geometry.even_odd) >> geometry.even_odd);
      each<5>([&](auto axis) {
        const int first = site.coordinate(axis.value), step = axis.value ? 0 : 1 + geometry.even_odd;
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

template <class... Slot>
constexpr bool any_shared(Tuple<Slot...>) { return (Slot::shared || ...); }

template <int Tile, class Op>
struct SiteAlgebraKernel {
  using Arg = typename Op::Arg;
  using Slots = typename Op::Slots;
  using Terms = typename Op::Terms;

  __attribute__((flatten)) static void run(const Arg& arg, i64 index, void* buffer) {
    auto& tile = *static_cast<SiteTile<Op, Tile>*>(buffer);
    const Geometry geometry = arg.geometry;
    const Unit unit = regular_unit(arg.layout, index);
    const Bound<Op> bound(arg, unit.segment);
    Accumulators<Terms> accumulators;
    typename Accumulators<Terms>::Partial partial;
    int deposits[Terms::size + 1] = {};
    clear(partial);
    for (Sum& sum : tile.sums) sum.clear();

    for (i64 start = unit.begin, count; start < unit.end; start += count) {
      count = lesser<i64>(Tile, unit.end - start);
      if (any_shared(Slots{})) count = lesser(count, geometry.part_volume - start % geometry.part_volume);
      each<Slots::size>([&](auto s) {
        tile.fields[s].template move<true>(bound.fields[s.value], At<decltype(s), Slots>::site_of(geometry, start), count);
      });
      if (Op::has_coordinates) tile.find_coordinates(geometry, start, count);
      tile.apply(bound.op);
      each<Slots::size>([&](auto s) { tile.fields[s].template move<false>(bound.fields[s.value], start, count); });

      each<Terms::size>([&](auto r) {
        auto& running = accumulators.running[r];
        LATRED_NO_UNROLL
        for (int k = 0; k < At<decltype(r), typename Op::Counts>::value; ++k) {
          add_row(running, tile.terms[r].rows[k], count);
          if ((deposits[r.value] += Tile / Sum::lanes) + Tile / Sum::lanes > max_deposits) {
            merge(partial[r], running.partial());
            running.clear(), deposits[r.value] = 0;
          }
        }
      });
      LATRED_NO_UNROLL
      for (int k = 0; k < Op::site_sums; ++k) add_row(tile.sums[k], tile.summands[k], count);
    }

    if constexpr (Op::site_sums > 0) complete_site_sums(arg, unit, index, tile.sums);
    if constexpr (Terms::size > 0) {
      merge(partial, accumulators.partial());
      complete_unit<Op>(arg, unit, index, partial);
    }
  }

  template <class Running, class Term>
  LATRED_INLINE static void add_row(Running& running, Term* row, int count) {
    for (int lane = count; lane < Tile; ++lane) clear(row[lane]);
    running.add(row, Tile);
  }

  LATRED_INLINE static void complete_site_sums(const Arg& arg, const Unit& unit, i64 index, const Sum* sums) {
    void* partials = arg.completion.partial;
    LATRED_NO_UNROLL
    for (int k = 0; k < Op::site_sums; ++k) site_sum<Op, i64>(partials, index, k) = sums[k].partial();
    if (!arrives_last(site_sum_arrivals(arg.completion, arg.layout, unit.segment), unit.partials)) return;
    LATRED_NO_UNROLL
    for (int k = 0; k < Op::site_sums; ++k) {
      Bins<i128> total{};
      for (int u = 0; u < unit.partials; ++u) merge(total, site_sum<Op, i64>(partials, unit.first_partial + u * unit.partial_stride, k));
      complete_site_sum<Op>(arg, unit.segment, k, total);
    }
  }
};

}  // namespace latred
