// A block stages some sites of every field in shared memory, as float64. Each thread then forms the
// site sums of a 2×2 patch of the matrix, so each number that it reads serves two products.
#pragma once

#include "common/block_dot.h"
#include "cuda/merge.h"

namespace latred {

template <class X, class Y, int Parts, int Sums>
struct BlockDotKernel {
  using Arg = BlockDotArg;
  static constexpr int threads = block_kernel_threads, min_blocks = 2;
  static constexpr int reals = X::reals;
  static constexpr int pitch = ((reals + 1) / 2 | 1) * 2;  // an odd number of 16-byte banks

  LATRED_INLINE static void run(const Arg& arg) {
    if (arg.completing) return merge_partials(arg);

    const int n = arg.n, m = arg.m, stage = arg.stage_sites;
    const int patch_rows = (n + 1) / 2, patch_columns = (m + 1) / 2;
    const int patches = patch_rows * patch_columns, lanes = lesser(threads / patches, stage);
    const int patch = threadIdx.x % patches, lane = threadIdx.x / patches;
    const int i0 = patch / patch_columns, j0 = patch % patch_columns;

    // A patch that overhangs the matrix repeats its first row or column.
    const int i1 = i0 + patch_rows < n ? i0 + patch_rows : i0;
    const int j1 = j0 + patch_columns < m ? j0 + patch_columns : j0;
    const int site_pitch = ((n + m) | 1) * pitch;
    double* staged = dynamic_shared<double>();

    Sum sums[4 * Sums];
    for (Sum& sum : sums) sum.clear();
    const i64 stride = i64(gridDim.x) * stage;
    for (i64 start = i64(blockIdx.x) * stage; start < arg.sites; start += stride) {
      const int count = int(lesser<i64>(stage, arg.sites - start));
      load_stage<X>(arg.x, n, start, count, staged, site_pitch);
      load_stage<Y>(arg.y, m, start, count, staged + n * pitch, site_pitch);
      const int ahead = int(lesser<i64>(stage, arg.sites - start - stride));
      if (ahead > 0) {
        prefetch_stage<X>(arg.x, n, start + stride, ahead);
        prefetch_stage<Y>(arg.y, m, start + stride, ahead);
      }
      __syncthreads();

      for (int s = lane < lanes ? lane : count; s < count; s += lanes) {
        const double* site = staged + s * site_pitch;
        const int rows[4] = {i0 * pitch, i1 * pitch, (n + j0) * pitch, (n + j1) * pitch};
        double terms[4 * Sums] = {};
#pragma unroll 12
        for (int k = 0; k < reals; k += Parts) {
          double v[4][Parts];
          LATRED_UNROLL
          for (int f = 0; f < 4; ++f) load_run<LoadModifier::DEFAULT, Parts>(v[f], site + rows[f] + k);
          LATRED_UNROLL
          for (int q = 0; q < 4; ++q) add_product<Parts, Sums>(v[q / 2], v[2 + q % 2], terms + q * Sums);
        }
        add_each(sums, terms);
      }
      __syncthreads();
    }

    Bins<i64>* posted = dynamic_shared<Bins<i64>>();
    LATRED_UNROLL
    for (int r = 0; r < 4 * Sums; ++r) {
      Bins<i64> partial = sums[r].partial();
      for (int left = lanes; left > 1; left = (left + 1) / 2) {
        const int half = (left + 1) / 2;
        posted[threadIdx.x] = partial;
        __syncthreads();
        if (lane + half < left) merge(partial, posted[threadIdx.x + half * patches]);
        __syncthreads();
      }
      const int i = r / Sums / 2 ? i1 : i0, j = r / Sums % 2 ? j1 : j0;
      if (lane == 0) block_partial(arg, (i * m + j) * Sums + r % Sums, blockIdx.x) = partial;
    }
  }

  // One term for each sum, with a single branch in the usual case that all are in range.
  template <int N>
  LATRED_INLINE static void add_each(Sum (&sums)[N], double (&terms)[N]) {
    bool in_range = true;
    LATRED_UNROLL
    for (int r = 0; r < N; ++r) in_range &= sums[r].admits(peak_exponent(terms + r, 1));
    if (!in_range) {
      LATRED_UNROLL
      for (int r = 0; r < N; ++r) sums[r].make_room(peak_exponent(terms + r, 1), terms + r, 1);
    }
    LATRED_UNROLL
    for (int r = 0; r < N; ++r) sums[r].deposit(terms + r, 1);
  }

  template <class Format>
  LATRED_INLINE static void load_stage(const FieldRef* fields, int count, i64 start, int sites,
                                       double* staged, int site_pitch) {
    constexpr int run = gcd(reals, Format::run), runs = reals / run, batch = 4;
    const u32 total = count * sites * runs;
    for (u32 first = threadIdx.x; first < total; first += batch * threads) {
      Pack<Format, run> packs[batch];
      int place[batch];
      LATRED_UNROLL
      for (int b = 0; b < batch; ++b) {
        const u32 q = lesser(first + b * threads, total - 1), row = q / runs, k = q % runs * run;
        const u32 field = row / sites, site = row - field * sites;
        packs[b].template load<LoadModifier::LDG>(fields[field], start + site, k);
        place[b] = site * site_pitch + field * pitch + k;
      }
      LATRED_UNROLL
      for (int b = 0; b < batch; ++b) {
        double values[run];
        LATRED_UNROLL
        for (int k = 0; k < run; ++k) values[k] = packs[b].template get<double>(k);
        constexpr int width = gcd(run, 2);
        LATRED_UNROLL
        for (int k = 0; k < run; k += width) {
          if (first + b * threads < total) store_run<width>(staged + place[b] + k, values + k);
        }
      }
    }
  }

  // Keeps the memory busy while the block computes.
  template <class Format>
  LATRED_INLINE static void prefetch_stage(const FieldRef* fields, int count, i64 start, int sites) {
    if constexpr (!Format::fixed) {
      const u32 lines = (sites * reals * sizeof(typename Format::Stored) + 127) / 128;
      for (u32 q = threadIdx.x; q < count * lines; q += threads) {
        prefetch(reinterpret_cast<char*>(Format::address(fields[q / lines], start, 0)) + q % lines * 128);
      }
    }
  }

  // A warp for each result.
  LATRED_INLINE static void merge_partials(const Arg& arg) {
    const int results = arg.n * arg.m * Sums, lane = threadIdx.x % 32;
    const int result = (blockIdx.x * threads + threadIdx.x) / 32;
    if (result >= results) return;
    Bins<i128> total{};
#pragma unroll 4
    for (int unit = lane; unit < arg.units; unit += 32) merge(total, block_partial(arg, result, unit));
    merge_lanes<32>(total);
    if (lane == 0) {
      complete_entry<Sums>(arg, result, total);
      signal(arg.completion, results);
    }
  }
};

}  // namespace latred
