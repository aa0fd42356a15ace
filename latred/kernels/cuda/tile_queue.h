// Where a block finds its tiles after the first. All its threads `ask` before a tile's work and
// `advance` after it. They `leave` when that fails, or gives a tile at or past the unit's end.
#pragma once

#include "common/site_algebra.h"
#include "cuda/merge.h"

namespace latred {

// Blocks step through the field, each by the same stride.
struct StridedTiles {
  const Layout& layout;

  LATRED_INLINE StridedTiles(const Completion&, const Layout& layout, const Unit&)
      : layout(layout) {}

  LATRED_INLINE void ask() const {}
  LATRED_INLINE bool advance(i64& tile) const {
    tile += layout.tile_stride;
    return true;
  }
  LATRED_INLINE void leave() const {}
};

// In a long sum over neighbours, such blocks drift apart, and no longer find their neighbours'
// sites in the cache. So here a block draws the first tile that none has taken. Its sums have room
// for the terms of Most tiles.
template <int Most, int TileSites>
struct TileQueue {
  const Unit& unit;
  u32* const drawn;  // how many tiles of this segment; the next word counts the blocks that left
  int taken = 1;     // by this block, with the present one
  u32 ticket = 0;

  LATRED_INLINE TileQueue(const Completion& completion, const Layout& layout, const Unit& unit)
      : unit(unit), drawn(completion.arrivals + 1 + 2 * (layout.segments + unit.segment)) {}

  // The tile's work hides the wait for the ticket.
  LATRED_INLINE void ask() { ticket = threadIdx.x == 0 && taken < Most ? atomicAdd(drawn, 1) : 0; }

  // Returning a tile past the end in place of false would cost the loop a register.
  LATRED_INLINE bool advance(i64& tile) {
    __shared__ u32 posted[2];  // a warp may post the next while another still reads the last
    if (taken == Most) return false;
    u32& post = posted[taken % 2];
    if (threadIdx.x == 0) post = ticket;
    __syncthreads();
    tile = i64(unit.partials + __shfl_sync(all_lanes, post, 0)) * TileSites;
    ++taken;
    return true;
  }

  // The last block to leave fills the queue for the next launch.
  LATRED_INLINE void leave() const {
    if (threadIdx.x == 0 && arrives_last(drawn + 1, unit.partials)) *drawn = 0;
  }
};

}  // namespace latred
