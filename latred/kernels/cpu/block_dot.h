// A thread stages some sites of every field as float64, with the site fastest. The site sums of
// each pair of fields then run on vector lanes.
#pragma once

#include "common/block_dot.h"
#include "cpu/phases.h"
#include "cpu/site_rows.h"

namespace latred {

template <class X, class Y, int Parts, int Sums, class Map, Phased Phasing>
struct BlockDotKernel {
  using Arg = BlockDotArg;
  static constexpr int reals = X::reals, lanes = block_stage_sites;
  static constexpr bool has_phases = Phasing != Phased::NOTHING;
  using Staged = double[reals][lanes];

  static void run(const Arg& arg, i64 block, void* buffer) {
    if (arg.completing) return merge_partials(arg, block);
    const i64 segment = block % arg.layout.segments, unit = block / arg.layout.segments;
    const int results = arg.n * arg.m * Sums;
    Sum* sums = static_cast<Sum*>(buffer);
    const auto each_sum = [&](const auto& visit) {
      for (i64 p = 0; p < arg.momenta.count; ++p) {
        for (int r = 0; r < results; ++r) visit(sums[p * results + r], block_partial<Sums>(arg, segment * arg.momenta.count + p, r, unit));
      }
    };

    constexpr i64 span = max_deposits * Sum::lanes;
    each_sum([](Sum&, Bins<i64>& partial) { clear(partial); });
    const i64 end = lesser(arg.sites, (unit + 1) * arg.unit_length);
    for (i64 start = unit * arg.unit_length; start < end; start += span) {
      each_sum([](Sum& sum, Bins<i64>&) { sum.clear(); });
      add_span(arg, {arg.layout, segment}, start, lesser(start + span, end), sums);
      each_sum([](Sum& sum, Bins<i64>& partial) { merge(partial, sum.partial()); });
    }
  }

  static void add_span(const Arg& arg, const SegmentSites<Map> where, i64 item, i64 end, Sum* sums) {
    const i64 results = arg.n * arg.m * Sums;
    Staged *x = reinterpret_cast<Staged*>(sums + results * arg.momenta.count), *y = x + arg.n;
    auto* phases = reinterpret_cast<PhaseRow<lanes>*>(y + arg.m);
    while (item < end) {
      i64 sites[lanes];
      int count = 0;
      for (; item < end && count < lanes; ++item) count += (sites[count] = where[item]) >= 0;
      if (count == 0) return;
      for (int i = 0; i < arg.n; ++i) load_stage<X>(arg.listed[i], sites, count, x[i]);
      for (int j = 0; j < arg.m; ++j) load_stage<Y>(arg.listed[arg.n + j], sites, count, y[j]);
      if constexpr (has_phases) find_phases(arg, sites, count, phases);
      for (int i = 0; i < arg.n; ++i) {
        for (int j = 0; j < arg.m; ++j) add_pair(arg, x[i], y[j], phases, sums + (i * arg.m + j) * Sums);
      }
    }
  }

  static void find_phases(const Arg& arg, const i64* sites, int count, PhaseRow<lanes>* phases) {
    i32 coordinates[4][lanes] = {};
    for (int lane = 0; lane < count; ++lane) {
      const Coordinates site = coordinates_of(arg.geometry, sites[lane]);
      for (int axis = 0; axis < 4; ++axis) coordinates[axis][lane] = site.along[axis];
    }
    for (i64 p = 0; p < arg.momenta.count; ++p) phases[p] = {Momentum(arg.momenta, p), coordinates};
  }

  template <class Format>
  __attribute__((flatten)) static void load_stage(const FieldRef field, const i64* sites, int count, Staged& staged) {
    using Rows = SiteRows<Touched<Format, Reals<0, reals>, Reals<0, 0>, Reals<0, reals>, Sharing::NONE>, lanes, double>;
    Rows& rows = reinterpret_cast<Rows&>(staged);
    if constexpr (Map::contiguous) rows.template move<true>(field, InARow{sites[0]}, count);
    else rows.template move<true>(field, sites, count);
    for (int k = 0; count < lanes && k < reals; ++k) {
      for (int lane = count; lane < lanes; ++lane) staged[k][lane] = 0;
    }
  }

  __attribute__((flatten)) static void add_pair(const Arg& arg, const Staged& x, const Staged& y, const PhaseRow<lanes>* phases, Sum* sums) {
    constexpr int products = Phasing == Phased::REAL_PARTS ? 1 : Sums;
    alignas(64) double terms[Sums][lanes] = {};
#pragma GCC unroll 1
    for (int k = 0; k < reals; k += Parts * product_group<reals, Parts>) {
#pragma GCC unroll 1
      for (int lane = 0; lane < lanes; ++lane) {
        double site[2] = {terms[0][lane], terms[products - 1][lane]};
        add_products<reals, Parts, products>(
            k, [&](int k) { return x[k][lane]; }, [&](int k) { return y[k][lane]; }, site);
        for (int p = 0; p < products; ++p) terms[p][lane] = site[p];
      }
    }
    if constexpr (has_phases) {
      for (i64 p = 0; p < arg.momenta.count; ++p) phases[p].add(terms[0], terms[1], sums + p * arg.n * arg.m * Sums);
    } else {
      for (int p = 0; p < Sums; ++p) sums[p].add(terms[p], lanes);
    }
  }

  static void merge_partials(const Arg& arg, i64 matrix) {
    for (int r = 0; r < arg.n * arg.m * Sums; ++r) {
      if (is_mirrored<Sums>(arg, r)) continue;
      Bins<i128> total{};
      for (i64 unit = 0; unit < arg.units; ++unit) merge(total, block_partial<Sums>(arg, matrix, r, unit));
      complete_entry<Sums>(arg, matrix, r, total);
    }
  }
};

}  // namespace latred
