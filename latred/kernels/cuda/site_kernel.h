// A thread for each site.
#pragma once

#include "common/site_kernel.h"

namespace latred {

template <class Body>
struct SiteKernel {
  using Arg = typename Body::Arg;
  static constexpr int threads = site_kernel_threads, min_blocks = 0;

  LATRED_INLINE static void run(const Arg& arg) {
    const i64 i = i64(block_in_turn(arg.geometry.backwards)) * threads + threadIdx.x;
    if (i < arg.geometry.sites) Body::run(arg, Site(arg.geometry, i));
  }
};

}  // namespace latred
