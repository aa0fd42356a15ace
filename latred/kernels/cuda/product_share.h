// One block's share of a block product.
#pragma once

#include "common/block_dot.h"
#include "cuda/memory.h"

namespace latred {

// Blocks with the same sites are neighbours in the grid, and so share their reads in the cache.
template <class Map, Phased Phasing>
struct ProductShare {
  static constexpr bool has_phases = Phasing != Phased::NOTHING;
  const BlockDotArg& arg;
  const u32 momenta = has_phases ? arg.momenta.count : 1,
            matrices = Map::contiguous ? 1 : momenta * u32(arg.layout.segments);
  const u32 tiles = gridDim.x / (u32(arg.units) * matrices), tile = blockIdx.x % tiles;
  const u32 matrix = blockIdx.x / tiles % matrices, unit = blockIdx.x / tiles / matrices;
  const SegmentSites<Map> sites{arg.layout, matrix / momenta};
  const Phase* phases = nullptr;

  // Those of a stage's sites, which a barrier must follow. The last stage's stay until then.
  LATRED_INLINE void find_phases(i64 start, int count) {
    if constexpr (has_phases) {
      auto* room =
          static_cast<Phase*>(shared_buffer<2 * max_phased_sites * sizeof(Phase), Phase>());
      room += phases == room ? max_phased_sites : 0;
      if (threadIdx.x < count) {
        const Coordinates site =
            coordinates_of(arg.geometry, greater<i64>(sites[start + threadIdx.x], 0));
        room[threadIdx.x] = Momentum(arg.momenta, matrix % momenta).at(site);
      }
      phases = room;
    }
  }

  template <int Count>
  LATRED_INLINE void apply_phases(int s, double* terms) const {
    LATRED_UNROLL
    for (int r = 0; has_phases && r < Count; r += 2) {
      if (Phasing == Phased::REAL_PARTS) terms[r + 1] = 0;
      apply_phase(phases[s].cosine, phases[s].sine, terms[r], terms[r + 1]);
    }
  }
};

}  // namespace latred
