// Block products with no more entries than a block has warps, for whole fields whose sites a warp
// can load side by side: fixed-point ones, and plain arrays. A thread takes whole sites of one
// entry, and the warps share their loads in the cache.
#pragma once

#include "common/block_dot.h"
#include "cuda/merge.h"
#include "cuda/patch_sums.h"

namespace latred {

template <class X, class Y, int Parts, int Sums, class, Phased>
struct ThinProducts {
  static constexpr int sums = Sums, threads = matrix_product_threads, warps = threads / warp_size,
                       reals = X::reals;
  static constexpr int batch = reals <= 2 ? thin_product_elements : thin_product_sites;

  LATRED_INLINE static void run(const BlockDotArg& arg) {
    const int entries = arg.n * arg.m, warp = threadIdx.x / warp_size, entry = warp % entries,
              shares = warps / entries;
    const FieldRef x = arg.listed[entry / int(arg.m)], y = arg.listed[arg.n + entry % int(arg.m)];
    const i64 stretch = warp_size * shares * batch, last = arg.sites - 1;
    PatchSums<Sums> running;
    for (i64 start = blockIdx.x * stretch; start <= last; start += gridDim.x * stretch) {
      if (warp < shares * entries)
        add_sites(x, y, start + warp / entries * warp_size * batch + threadIdx.x % warp_size, last,
                  arg.backwards, running);
      __syncthreads();  // a warp that ran ahead would leave nothing in the cache for the others
    }

    auto* posted =
        static_cast<Bins<i64>*>(shared_buffer<warps * Sums * sizeof(Bins<i64>), Bins<i64>>());
    LATRED_UNROLL
    for (int r = 0; r < Sums; ++r) {
      Bins<i64> partial = running.partial(r);
      merge_warp<2>(partial);
      if (threadIdx.x % warp_size == 0) posted[warp * Sums + r] = partial;
    }
    __syncthreads();
    if (threadIdx.x >= entries * Sums) return;
    Bins<i64> partial = posted[threadIdx.x];
#pragma unroll 1
    for (int share = 1; share < shares; ++share)
      merge(partial, posted[share * entries * Sums + threadIdx.x]);
    block_partial<Sums>(arg, 0, threadIdx.x, blockIdx.x) = partial;
  }

  LATRED_INLINE static void add_sites(const FieldRef& x, const FieldRef& y, i64 first, i64 last,
                                      bool backwards, PatchSums<Sums>& running) {
    Pack<X, reals> xs[batch];
    Pack<Y, reals> ys[batch];
    LATRED_UNROLL
    for (int b = 0; b < batch; ++b) {
      const i64 number = lesser(first + warp_size * b, last),
                site = backwards ? last - number : number;
      xs[b].load(x, site), ys[b].load(y, site);
    }
    LATRED_UNROLL
    for (int b = 0; b < batch; ++b) {
      double terms[Sums] = {};
      LATRED_UNROLL
      for (int k = 0; k < reals; k += Parts * product_group<reals, Parts>) {
        add_products<reals, Parts, Sums>(
            k, [&](int r) { return xs[b].template get<double>(r); },
            [&](int r) { return ys[b].template get<double>(r); }, terms);
      }
      if (first + warp_size * b <= last) running.template add<Sums>(terms);
    }
  }
};

}  // namespace latred
