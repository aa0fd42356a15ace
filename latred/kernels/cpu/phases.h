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
    alignas(64) double phased[2][Tile];
    for (int lane = 0; lane < Tile; ++lane) {
      phased[0][lane] = re[lane], phased[1][lane] = im[lane];
      apply_phase(cosine[lane], sine[lane], phased[0][lane], phased[1][lane]);
    }
    for (int part = 0; part < 2; ++part) sums[part].add(phased[part], Tile);
  }

  // The same for sums that are known to have room.
  LATRED_INLINE void deposit(const double* re, const double* im, Sum* sums) const {
    const auto lanes_of = [](const double* row) {
      return *reinterpret_cast<const RealVector*>(row);
    };
    Sum real = sums[0], imaginary = sums[1];
    for (int lane = 0; lane < Tile; lane += Sum::lanes) {
      RealVector a = lanes_of(re + lane), b = lanes_of(im + lane);
      apply_phase(lanes_of(cosine + lane), lanes_of(sine + lane), a, b);
      deposit_phased(real.bin, a), deposit_phased(imaginary.bin, b);
    }
    each<3>([&](auto b) {
      sums[0].bin[b.value] = real.bin[b.value], sums[1].bin[b.value] = imaginary.bin[b.value];
    });
  }
};

}  // namespace latred
