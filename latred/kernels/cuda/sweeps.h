// Over ranks, which of the two launches takes a warp's sites.
#pragma once

#include "common/site.h"
#include "cuda/ptx.h"

namespace latred {

// A warp with any site on the boundary waits as a whole. Otherwise both launches would pay for it.
LATRED_INLINE bool is_swept_by_warp(const Site& site, bool exists) {
  const bool waits = __any_sync(all_lanes, exists && site.is_on_boundary());
  return site.geometry.sweep == all_sites || site.geometry.sweep == (waits ? boundary : interior);
}

}  // namespace latred
