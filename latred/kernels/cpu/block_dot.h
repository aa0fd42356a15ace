// A thread stages some sites of every field as float64, with the site fastest. The site sums of
// each pair of fields then run on vector lanes.
#pragma once

#include "common/block_dot.h"

namespace latred {

template <class X, class Y, int Parts, int Sums>
struct StagedProducts;

template <class Products>
struct BlockDotKernel;

template <class X, class Y, int Parts, int Sums>
struct BlockDotKernel<StagedProducts<X, Y, Parts, Sums>> {
  using Arg = BlockDotArg;
  static constexpr int reals = X::reals, lanes = block_stage_sites;
  using Staged = double[reals][lanes];

  static void run(const Arg& arg, i64 unit, void* buffer) {
    const int results = arg.n * arg.m * Sums;
    if (arg.completing) return merge_partials(arg, results);

    constexpr i64 span = max_deposits * Sum::lanes;
    for (int r = 0; r < results; ++r) clear(block_partial(arg, r, unit));
    Sum* sums = static_cast<Sum*>(buffer);
    const i64 end = lesser(arg.sites, (unit + 1) * arg.unit_length);
    for (i64 start = unit * arg.unit_length; start < end; start += span) {
      for (int r = 0; r < results; ++r) sums[r].clear();
      add_span(arg, start, lesser(start + span, end), sums, reinterpret_cast<Staged*>(sums + results));
      for (int r = 0; r < results; ++r) merge(block_partial(arg, r, unit), sums[r].partial());
    }
  }

  static void add_span(const Arg& arg, i64 start, i64 end, Sum* sums, Staged* x) {
    Staged* y = x + arg.n;
    for (; start < end; start += lanes) {
      const int count = int(lesser<i64>(lanes, end - start));
      for (int i = 0; i < arg.n; ++i) load_stage<X>(arg.listed[i], start, count, x[i]);
      for (int j = 0; j < arg.m; ++j) load_stage<Y>(arg.listed[arg.n + j], start, count, y[j]);
      for (int i = 0; i < arg.n; ++i) {
        for (int j = 0; j < arg.m; ++j) add_pair(x[i], y[j], sums + (i * arg.m + j) * Sums);
      }
    }
  }

  template <class Format>
  static void load_stage(const FieldRef field, i64 start, int count, Staged& staged) {
    constexpr int row_bytes = lanes * sizeof(typename Format::Stored);
    const u64 next_stage = u64(Format::address(field, start, 0)) + reals * row_bytes;
    for (int k = 0; k < reals; ++k) {
      if constexpr (!Format::fixed) prefetch(next_stage + k * row_bytes, row_bytes);
      for (int lane = 0; lane < count; ++lane) load_values<Format, 1>(field, start + lane, k, &staged[k][lane]);
      for (int lane = count; lane < lanes; ++lane) staged[k][lane] = 0;
    }
  }

  __attribute__((flatten)) static void add_pair(const Staged& x, const Staged& y, Sum* sums) {
    alignas(64) double terms[Sums][lanes] = {};
#pragma GCC unroll 1
    for (int k = 0; k < reals; k += Parts * product_group<reals, Parts>) {
#pragma GCC unroll 1
      for (int lane = 0; lane < lanes; ++lane) {
        double site[2] = {terms[0][lane], terms[Sums - 1][lane]};
        add_products<reals, Parts, Sums>(
            k, [&](int k) { return x[k][lane]; }, [&](int k) { return y[k][lane]; }, site);
        for (int p = 0; p < Sums; ++p) terms[p][lane] = site[p];
      }
    }
    for (int p = 0; p < Sums; ++p) sums[p].add(terms[p], lanes);
  }

  static void merge_partials(const Arg& arg, int results) {
    for (int r = 0; r < results; ++r) {
      if (is_mirrored<Sums>(arg, r)) continue;
      Bins<i128> total{};
      for (i64 unit = 0; unit < arg.units; ++unit) merge(total, block_partial(arg, r, unit));
      complete_entry<Sums>(arg, r, total);
    }
  }
};

}  // namespace latred
