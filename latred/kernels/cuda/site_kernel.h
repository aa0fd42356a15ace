// A thread for each site and member of a batch. A site's threads are neighbours, and so load a
// field that they share together.
#pragma once

#include "common/site_kernel.h"
#include "cuda/sweeps.h"

namespace latred {

template <class Body>
struct SiteKernel {
  using Arg = typename Body::Arg;
  // A stencil's scattered loads live on the first-level cache, which few warps leave in peace.
  static constexpr int threads = site_kernel_threads, min_blocks = Body::is_stencil;

  LATRED_INLINE static void run(const Arg& arg) {
    const u64 task = u64(block_number(arg.geometry.backwards)) * threads + threadIdx.x;
    const u32 members = Body::batched ? arg.members : 1;
    const i64 i = task / members;
    const bool exists = i < arg.geometry.sites;
    Site site(arg.geometry, i);
    site.has_halos = Body::has_halos;
    if ((!Body::has_halos || is_swept_by_warp(site, exists)) && exists)
      Body::run(arg, site, task - i * members);
  }
};

}  // namespace latred
