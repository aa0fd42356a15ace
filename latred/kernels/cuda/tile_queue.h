// The order in which the blocks of a long sum over neighbours take their tiles.
#pragma once

#include "common/site_algebra.h"
#include "cuda/merge.h"

namespace latred {

// Blocks that each step through the field drift apart, and no longer find their neighbours' sites
// in the cache. So after its first tile, a block draws the first that none has taken. Its sums have
// room for the terms of Most tiles.
template <int Most, int TileSites>
struct TileQueue {
  const Unit& unit;
  u32* const drawn;  // how many tiles of this segment; the next word counts the blocks that left

  LATRED_INLINE TileQueue(const Completion& completion, const Layout& layout, const Unit& unit)
      : unit(unit), drawn(completion.arrivals + 1 + 2 * (layout.segments + unit.segment)) {}

  template <class Take>
  LATRED_INLINE void each_tile(const Take& take) const {
    __shared__ u32 posted[2];  // a warp may post the next while another still reads the last
    i64 tile = unit.begin;
#pragma unroll 1
    for (int round = 1; tile < unit.end; ++round) {
      const u32 ticket = threadIdx.x == 0 && round < Most ? atomicAdd(drawn, 1) : 0;
      take(tile);
      if (round == Most) break;
      if (threadIdx.x == 0) posted[round % 2] = ticket;
      __syncthreads();
      tile = i64(unit.partials + __shfl_sync(~0u, posted[round % 2], 0)) * TileSites;
    }
    if (threadIdx.x == 0 && arrives_last(drawn + 1, unit.partials)) *drawn = 0;
  }
};

}  // namespace latred
