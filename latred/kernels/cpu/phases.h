// One momentum's phases at a tile of sites.
#pragma once

#include "common/accumulators.h"
#include "common/momenta.h"

namespace latred {

template <int Tile>
struct alignas(64) PhaseRow {
  double cosine[Tile], sine[Tile];

  LATRED_INLINE PhaseRow(const Momentum momentum, const i32 (*coordinates)[Tile]) {
    for (int lane = 0; lane < Tile; ++lane) {
      Coordinates site;
      each<4>([&](auto axis) { site.along[axis.value] = coordinates[axis.value][lane]; });
      const Phase& phase = momentum.at(site);
      cosine[lane] = phase.cosine, sine[lane] = phase.sine;
    }
  }

  // Adds a row of terms, times the phases, to a real and an imaginary sum.
  LATRED_INLINE void add(const double* re, const double* im, Sum* sums) const {
    alignas(64) double turned[2][Tile];
    for (int lane = 0; lane < Tile; ++lane) {
      turned[0][lane] = re[lane], turned[1][lane] = im[lane];
      Phase{cosine[lane], sine[lane]}.turn(turned[0][lane], turned[1][lane]);
    }
    for (int part = 0; part < 2; ++part) sums[part].add(turned[part], Tile);
  }
};

}  // namespace latred
