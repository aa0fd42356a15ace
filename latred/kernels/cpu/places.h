// The sites of a tile and their neighbours, listed for a functor that fetches.
#pragma once

#include "common/site_algebra.h"

namespace latred {

// Where each of the functor's reads finds each site of the tile. A halo's site k is noted as ~k.
template <class Op, int Tile>
struct Places {
  alignas(64) i64 own[Tile];
  alignas(64) i64 of_read[greater(Op::read_count, 1)][Tile];
  alignas(64) i32 parity[Tile];

  // Takes the swept sites from `item` on, and returns their number. The last fills the other lanes.
  template <class Map>
  LATRED_INLINE int find_own(const Layout& layout, const Geometry& geometry, const Unit& unit,
                             i64& item, i32 (*coordinates)[Tile]) {
    int count = 0;
    while (count < Tile && item < unit.end) {
      const Run run = Map::locate(layout, unit, item);
      i64 taken = lesser(lesser<i64>(Tile - count, run.count), unit.end - item);
      if constexpr (Op::has_coordinates) {
        if (!Map::gaps || run.index >= 0)
          taken = take_row(Site(geometry, run.index), run.index, taken, count, coordinates);
      } else {
        for (int k = 0; k < taken && (!Map::gaps || run.index >= 0); ++k)
          own[count++] = run.index + k;
      }
      item += taken;
    }
    for (int lane = count; count && lane < Tile; ++lane) {
      own[lane] = own[count - 1], parity[lane] = parity[count - 1];
      each<5>(
          [&](auto axis) { coordinates[axis.value][lane] = coordinates[axis.value][count - 1]; });
    }
    return count;
  }

  // Along a row of the lattice, only the first coordinate changes.
  LATRED_INLINE i64 take_row(Site site, i64 number, i64 most, int& count,
                             i32 (*coordinates)[Tile]) {
    const int step = 1 + site.geometry.even_odd;
    const i64 taken =
        lesser<i64>(most, (site.geometry.extent[0] - site.local[0] + step - 1) >> (step - 1));
    for (int k = 0; k < taken; ++k, site.local[0] += step) {
      if (Op::has_halos && !is_swept(site)) continue;
      each<5>([&](auto axis) { coordinates[axis.value][count] = site.coordinate(axis.value); });
      own[count] = number + k, parity[count++] = site.parity;
    }
    return taken;
  }

  LATRED_INLINE Site site_at(const Geometry& geometry, const i32 (*coordinates)[Tile],
                             int lane) const {
    const auto local = [&](int axis) {
      return coordinates[axis][lane] - int(geometry.origin[axis]);
    };
    return {
        geometry, {parity[lane], coordinates[4][lane]}, {local(0), local(1), local(2), local(3)}};
  }

  template <class Slot>
  __attribute__((noinline, flatten)) void find_read(const Geometry geometry, int number,
                                                    i64 segment, const i32 (*coordinates)[Tile],
                                                    const HaloRef* halo) {
    const Offset offset = offset_of_read<Op>(geometry, number);
    i64* __restrict const found = of_read[number];
    if (!Op::has_coordinates || offset.is_zero()) {
      for (int lane = 0; lane < Tile; ++lane)
        found[lane] = Slot::site_of(geometry, own[lane], segment);
      return;
    }
    LATRED_LANES_APART
    for (int lane = 0; lane < Tile; ++lane) {
      // This adds 0. If the lanes shared the steps, GCC would build their signs' masks bit by bit.
      Offset steps = offset;
      each<5>([&](auto d) { steps.step[d.value] += parity[lane] >> 1; });
      found[lane] = Slot::place_of(
          geometry, site_at(geometry, coordinates, lane).template shifted<false>(steps, number));
    }
    if (!Op::has_halos || geometry.sweep == interior || !offset.may_leave(geometry)) return;
    for (int lane = 0; lane < Tile; ++lane) {
      const Neighbour there = site_at(geometry, coordinates, lane).shifted(offset, number);
      if (there.is_remote()) found[lane] = ~there.in_halo(*halo);
    }
  }
};

}  // namespace latred
