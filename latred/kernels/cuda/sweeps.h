// Over ranks, which of the two launches takes a warp's sites.
#pragma once

#include "common/site.h"
#include "cuda/ptx.h"

namespace latred {

LATRED_INLINE bool is_swept(const Geometry& geometry, bool waits) {
  return geometry.sweep == all_sites || geometry.sweep == (waits ? boundary : interior);
}

// A warp with any site on the boundary waits as a whole. Otherwise both launches would pay for it.
LATRED_INLINE bool is_swept_by_warp(const Site& site, bool exists) {
  return is_swept(site.geometry, __any_sync(all_lanes, exists && site.is_on_boundary()));
}

LATRED_INLINE bool is_swept_by_block(const Site& site, bool exists) {
  return is_swept(site.geometry, __syncthreads_or(exists && site.is_on_boundary()));
}

}  // namespace latred
