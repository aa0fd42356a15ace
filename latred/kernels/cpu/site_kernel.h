// A thread takes a run of sites, and at each all the members of a batch.
#pragma once

#include "common/site_kernel.h"

namespace latred {

template <class Body>
struct SiteKernel {
  using Arg = typename Body::Arg;

  // Users' own arithmetic does not go through multiply(), which guards against that fusing.
#ifdef LATRED_VECTORISER_FUSES
  __attribute__((optimize("no-tree-vectorize", "fp-contract=off")))
#endif
  __attribute__((flatten)) static void run(const Arg& arg, i64 block, void*) {
    const i64 end = lesser((block + 1) * site_kernel_threads, arg.geometry.sites);
    for (i64 i = block * site_kernel_threads; i < end; ++i) {
      Site site(arg.geometry, i);
      site.has_halos = Body::has_halos;
      if (Body::has_halos && !is_swept(site)) continue;
      for (int member = 0; member < (Body::batched ? arg.members : 1); ++member)
        Body::run(arg, site, member);
    }
  }
};

}  // namespace latred

// Users' loops are unrolled as on a GPU, so that their indices and directions become constants.
#undef LATRED_UNROLL
#ifdef __clang__
#define LATRED_UNROLL _Pragma("clang loop unroll(full)")
#else
#define LATRED_UNROLL _Pragma("GCC unroll 16")
#endif
