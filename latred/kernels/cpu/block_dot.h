// A thread stages some sites of every field as float64, with a site on each vector lane. The site
// sums of two x with two y then stay in registers.
#pragma once

#include "common/block_dot.h"
#include "cpu/lanes.h"
#include "cpu/phases.h"
#include "cpu/site_rows.h"

namespace latred {

template <class X, class Y, int Parts, int Sums, class Map, Phased Phasing>
struct BlockDotKernel {
  using Arg = BlockDotArg;
  static constexpr int reals = X::reals, lanes = block_stage_sites;
  static constexpr bool has_phases = Phasing != Phased::NOTHING;
  static constexpr int width = greater(Sum::lanes, 4),
                       products = Phasing == Phased::REAL_PARTS ? 1 : Sums;
  static constexpr int group_reals = Parts * product_group<reals, Parts>;
  using Staged = double[lanes / width][reals][width];

  static void run(const Arg& arg, i64 block, void* buffer) {
    if (arg.completing) return merge_partials(arg, block);
    const i64 segment = block % arg.layout.segments, unit = block / arg.layout.segments;
    const int results = arg.n * arg.m * Sums;
    Sum* sums = static_cast<Sum*>(buffer);
    const auto each_sum = [&](const auto& visit) {
      for (i64 p = 0; p < arg.momenta.count; ++p) {
        for (int r = 0; r < results; ++r)
          visit(sums[p * results + r],
                block_partial<Sums>(arg, segment * arg.momenta.count + p, r, unit));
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

  __attribute__((flatten)) static void add_span(const Arg& arg, const SegmentSites<Map> where,
                                                i64 item, i64 end, Sum* sums) {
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
      const int ahead = sites[count - 1] - sites[0] < lanes ? lanes : 0;
      const u32 steps = (arg.n + 1) / 2 * ((arg.m + 1) / 2) * (lanes / Sum::lanes);
      Lookahead<X> xs(arg.listed, arg.n, sites[count - 1] + 1, ahead, steps);
      Lookahead<Y> ys(arg.listed + arg.n, arg.m, sites[count - 1] + 1, ahead, steps);
      for (int i = 0; i < arg.n; i += 2) {
        for (int j = 0; j < arg.m; j += 2) {
          const int rows = lesser<i64>(2, arg.n - i), columns = lesser<i64>(2, arg.m - j);
          alignas(64) double terms[2][2][Sums][lanes];
          for (int lane = 0; lane < lanes; lane += Sum::lanes) {
            xs.step(), ys.step();
            multiply_pairs({x + i, x + i + rows - 1}, {y + j, y + j + columns - 1}, lane, terms);
          }
          LATRED_NO_UNROLL
          for (int pair = 0; pair < 4; ++pair) {
            if (pair / 2 < rows && pair % 2 < columns)
              deposit(arg, terms[pair / 2][pair % 2], phases,
                      sums + ((i + pair / 2) * arg.m + j + pair % 2) * Sums);
          }
        }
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
  __attribute__((flatten, noinline)) static void load_stage(const FieldRef field, const i64* sites,
                                                            int count, Staged& staged) {
    using Rows = SiteRows<
        Touched<Format, Reals<0, reals>, Reals<0, 0>, Reals<0, reals>, Sharing::NONE, Holding::ALL>,
        width, double, false>;
    if (count < lanes) __builtin_memset(staged, 0, sizeof staged);
    LATRED_NO_UNROLL
    for (int lane = 0; lane < count; lane += width) {
      Rows& rows = reinterpret_cast<Rows&>(staged[lane / width]);
      if constexpr (Map::contiguous)
        rows.template move<true>(field, InARow{sites[0] + lane}, lesser(width, count - lane));
      else rows.template move<true>(field, sites + lane, lesser(width, count - lane));
    }
  }

  LATRED_INLINE static void multiply_pairs(const Staged* const (&xs)[2],
                                           const Staged* const (&ys)[2], u32 lane,
                                           double (&terms)[2][2][Sums][lanes]) {
    const auto start = [&](const Staged* field) {
      return (*field)[lane / width][0] + lane % width;
    };
    const auto row = [](const double* rows, int k) {
      return *reinterpret_cast<const RealVector*>(rows + k * width);
    };
    const double *x[2] = {start(xs[0]), start(xs[1])}, *y[2] = {start(ys[0]), start(ys[1])};
    RealVector sums[2][2][2] = {};
    LATRED_NO_UNROLL
    for (int first = 0; first < reals; first += group_reals) {
      // The order of add_products, with the four pairs in step.
      each<group_reals>([&](auto step) {
        constexpr int part = step.value / product_group<reals, Parts>;
        constexpr int k = step.value % product_group<reals, Parts> * Parts;
        each<4>([&](auto pair) {
          constexpr int i = pair.value / 2, j = pair.value % 2;
          sums[i][j][0] = fma(row(x[i], k + part), row(y[j], k + part), sums[i][j][0]);
          if constexpr (Parts == 2 && products == 2)
            sums[i][j][1] =
                fma(row(x[i], k + part), part ? -row(y[j], k) : row(y[j], k + 1), sums[i][j][1]);
        });
        asm("" : "+r"(y[0]), "+r"(y[1]));  // a row kept for its second use would push the sums out
      });
      each<2>(
          [&](auto i) { x[i.value] += group_reals * width, y[i.value] += group_reals * width; });
    }
    each<4 * Sums>([&](auto n) {
      constexpr int i = n.value / Sums / 2, j = n.value / Sums % 2, p = n.value % Sums;
      *reinterpret_cast<RealVector*>(terms[i][j][p] + lane) = sums[i][j][p];
    });
  }

  LATRED_INLINE static void deposit(const Arg& arg, double (&terms)[Sums][lanes],
                                    const PhaseRow<lanes>* phases, Sum* sums) {
    if constexpr (has_phases) {
      for (i64 p = 0; p < arg.momenta.count; ++p)
        phases[p].add(terms[0], terms[1], sums + p * arg.n * arg.m * Sums);
    } else {
      LATRED_NO_UNROLL
      for (int p = 0; p < Sums; ++p) sums[p].add(terms[p], lanes);
    }
  }

  static void merge_partials(const Arg& arg, i64 matrix) {
    for (int r = 0; r < arg.n * arg.m * Sums; ++r) {
      if (is_mirrored<Sums>(arg, r)) continue;
      Bins<i128> total{};
      for (i64 unit = 0; unit < arg.units; ++unit)
        merge(total, block_partial<Sums>(arg, matrix, r, unit));
      complete_entry<Sums>(arg, matrix, r, total);
    }
  }
};

}  // namespace latred
