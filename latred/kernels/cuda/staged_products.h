// Block products for any GPU and site. A block stages its sites in shared memory as float64, and
// each thread keeps the sums of a 2×2 patch of the matrix. The sites of a stage are shared out
// among as many lanes as there are threads for whole sets of patches.
#pragma once

#include "cuda/merge.h"
#include "cuda/patch_sums.h"
#include "cuda/product_share.h"

namespace latred {

template <class X, class Y, int Parts, int Sums, class Map, Phased Phasing>
struct StagedProducts {
  static constexpr int sums = Sums, threads = block_kernel_threads, reals = X::reals;

  LATRED_INLINE static void run(const BlockDotArg& arg) {
    const int n = arg.n, m = arg.m, down = (n + 1) / 2, across = (m + 1) / 2,
              patches = down * across;
    const int room = arg.stage_sites, pitch = arg.x_pitch / 8, site_pitch = arg.y_pitch / 8;
    const int lanes = lesser(threads / patches, room), lane = threadIdx.x / patches,
              patch = threadIdx.x % patches;
    const int rows[2] = {patch / across, patch / across + down},
              columns[2] = {patch % across, patch % across + across};
    double* staged = dynamic_shared<double>();
    ProductShare<Map, Phasing> share{arg};

    PatchSums<4 * Sums> running;  // by column, row and part
    for (i64 start = i64(share.unit) * room; start < arg.sites; start += arg.units * room) {
      const int sites = int(lesser<i64>(room, arg.sites - start));
      stage<X>(arg.listed, n, share.sites, start, sites, staged, pitch, site_pitch);
      stage<Y>(arg.listed + n, m, share.sites, start, sites, staged + n * pitch, pitch, site_pitch);
      share.find_phases(start, sites);
      __syncthreads();
      for (int s = lane < lanes ? lane : sites; s < sites; s += lanes) {
        double terms[4 * Sums] = {};
#pragma unroll 1
        for (int first = 0; first < reals; first += Parts * product_group<reals, Parts>) {
          LATRED_UNROLL
          for (int q = 0; q < 4; ++q) {  // a patch that overhangs reads the last field
            const double* x = staged + s * site_pitch + lesser(rows[q % 2], n - 1) * pitch;
            const double* y = staged + s * site_pitch + (n + lesser(columns[q / 2], m - 1)) * pitch;
            add_products<reals, Parts, Sums>(
                first, [&](int k) { return x[k]; }, [&](int k) { return y[k]; }, terms + q * Sums);
          }
        }
        share.template apply_phases<4 * Sums>(s, terms);
        if (m > 1) running.template add<4 * Sums>(terms);
        else running.template add<2 * Sums>(terms);
      }
      __syncthreads();
    }

    Bins<i64>* posted = dynamic_shared<Bins<i64>>();
    LATRED_UNROLL
    for (int r = 0; r < 4 * Sums; ++r) {
      Bins<i64> partial = running.partial(r);
      for (int left = lanes; left > 1; left = (left + 1) / 2) {
        const int half = (left + 1) / 2;
        posted[threadIdx.x] = partial;
        __syncthreads();
        if (lane + half < left) merge(partial, posted[threadIdx.x + half * patches]);
        __syncthreads();
      }
      const int i = rows[r / Sums % 2], j = columns[r / Sums / 2];
      if (lane == 0 && i < n && j < m)
        block_partial<Sums>(arg, share.matrix, (i * m + j) * Sums + r % Sums, share.unit) = partial;
    }
  }

  template <class Format>
  LATRED_INLINE static void stage(const FieldRef* fields, int count, const SegmentSites<Map>& where,
                                  i64 start, int sites, double* staged, int pitch, int site_pitch) {
    constexpr int run = gcd(reals, Format::run), runs = reals / run, batch = 4;
    constexpr int width = gcd(run, 2);
    const u32 total = count * sites * runs;
    for (u32 first = threadIdx.x; first < total; first += batch * threads) {
      Pack<Format, run> packs[batch];
      int place[batch];
      LATRED_UNROLL
      for (int b = 0; b < batch; ++b) {
        const u32 q = lesser(first + b * threads, total - 1), row = q / runs, k = q % runs * run;
        const u32 field = row / sites, site = row - field * sites;
        const i64 number = where[start + site];
        if (Map::gaps && number < 0) packs[b] = {};
        else packs[b].template load<LoadModifier::LDG>(fields[field], number, k);
        place[b] = site * site_pitch + field * pitch + k;
      }
      LATRED_UNROLL
      for (int b = 0; b < batch; ++b) {
        double values[run];
        LATRED_UNROLL
        for (int k = 0; k < run; ++k) values[k] = packs[b].template get<double>(k);
        LATRED_UNROLL
        for (int k = 0; k < run; k += width) {
          if (first + b * threads < total) store_run<width>(staged + place[b] + k, values + k);
        }
      }
    }
  }
};

}  // namespace latred
