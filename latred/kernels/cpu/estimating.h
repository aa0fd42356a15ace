// The fused kernel for sums that store nothing. It estimates them, and takes the bins only for a
// segment whose estimate leaves the result open. So the bits are always those of the bins.
#pragma once

#include "cpu/estimate.h"
#include "cpu/fused.h"
#include "cpu/lanes.h"

namespace latred {

// A vector of each field's elements, from `start` on. K is 0, 1, 2 and so on. Complex numbers are
// parted within each 16 bytes, which is cheapest, and so the lanes have them in another order.
template <class Op, class DoubleLanes = Part<double, Sum::lanes>>
struct Elements;
template <class Op, int... K>
struct Elements<Op, Lanes<double, K...>> {
  const FieldRef* fields;
  i64 start;

  static constexpr int element_in(int lane) {
    return Op::parts == 1 ? lane : lane % 2 * Sum::lanes / 2 + lane / 2;
  }
  LATRED_INLINE WordVector numbers() const { return start + WordVector{element_in(K)...}; }

  template <class T, int S, int P>
  LATRED_INLINE VectorOf<T> load() const {
    using Slot = At<Index<S>, typename Op::Slots>;
    Lanes<T, K...> stored[Op::parts];
    load_values<Slot, Op::parts * Sum::lanes>(fields[S], start, 0, stored);
    if constexpr (sizeof(T) > sizeof(typename Slot::Stored))
      each<Op::parts>([&](auto p) { pin(stored[p.value].v); });
    return LATRED_SHUFFLE(stored[0].v, stored[Op::parts - 1].v, (Op::parts * element_in(K) + P)...);
  }
};

template <class Policy, class Map, bool Listed, class Op, class VectorTerms>
struct EstimatingKernel {
  using Arg = typename Op::Arg;
  using Binned = FusedKernel<Policy, Map, Listed, false, Op>;
  struct AsEstimate {
    template <class Term>
    using Of = Estimate;
  };
  using Estimates = Mapped<AsEstimate, typename Op::Terms>;
  static constexpr int sums = Op::Terms::size;
  static constexpr int chains = sums > 1 ? 1 : Op::parts == 1 ? 4 : 2, step = chains * Sum::lanes;
  using Running = RunningEstimate<chains, VectorTerms::has_products>;

  static constexpr u32 unsettled = 1u << 31;  // in a segment's counter of arrivals

  // What the threads share.
  struct Pass {
    i64 units, units_a_block;
    enum { ESTIMATES, THE_REST, BINS } task;
    bool is_wary, has_missed, has_rest;
  };

  // Sums that cancel, as ⟨x,Ax⟩'s imaginary part does, tend to do so again. So a miss stops the
  // estimates for some launches, and another for longer.
  template <class RunBlocks>
  static void launch(Job& job, const RunBlocks& run_blocks) {
    const bool is_over_ranks =
        static_cast<const Arg*>(job.arg)->completion.totals;  // which merge the bins
    Pass pass{job.blocks,
              lesser<i64>(1 + job.blocks / (job.threads > 1 ? 64 * job.threads : 1), 256),
              job.rest || is_over_ranks ? Pass::BINS : Pass::ESTIMATES, job.misses > 0};
    const Job grouped{job.arg, job.pool, &pass,
                      (pass.units + pass.units_a_block - 1) / pass.units_a_block, job.threads};
    run_blocks(&grouped);
    if (pass.has_rest) pass.task = Pass::THE_REST, run_blocks(&grouped);
    job.misses += pass.has_missed;
    if (job.rest) --job.rest;
    else job.rest = job.last_rest = pass.has_missed ? lesser<i64>(4 * job.last_rest + 1, 64) : 0;
  }

  __attribute__((flatten)) static void run(const Arg& arg, i64 block, void* shared) {
    Pass& pass = *static_cast<Pass*>(shared);
    double primers[sums] = {};
    for (i64 index = block * pass.units_a_block;
         index < lesser(pass.units, (block + 1) * pass.units_a_block); ++index) {
      const Unit unit = Binned::unit_at(arg.layout, index);
      u32* const arrivals = arg.completion.arrivals + 1 + unit.first_partial;
      if (pass.task == Pass::THE_REST) {
        if (unit.partials > 1 && __atomic_load_n(arrivals, __ATOMIC_RELAXED) & unsettled)
          take_bins(arg, index, unsettled);
        continue;
      }
      const bool is_tried =
          pass.task == Pass::ESTIMATES && (unit.partials > 1 || unit.end - unit.begin >= step);
      Estimates total;
      if (is_tried) {
        total = estimate(arg, unit, pass.is_wary, primers);
        if (!gather<Op>(arg, unit, index, Estimates(total), total)) continue;
        bool is_settled = true;
        each<sums>([&](auto r) { is_settled &= total[r].is_settled(); });
        if (is_settled) {
          Op::finish(total, arg.complete, unit.segment);
          continue;
        }
        if (unit.partials > 1 || pass.units == 1)
          __atomic_store_n(&pass.has_missed, true, __ATOMIC_RELAXED);
      }
      if (is_tried && unit.partials > 1)
        *arrivals = unsettled, __atomic_store_n(&pass.has_rest, true, __ATOMIC_RELAXED);
      else take_bins(arg, index, 0);
    }
  }

  __attribute__((noinline, flatten)) static void take_bins(const Arg& arg, i64 index, u32 mark) {
    Binned::template run_unit<Op>(arg, Binned::unit_at(arg.layout, index), index, mark);
  }

  // A span whose primer proves wrong is taken again, from the cache. The very first is short.
  LATRED_INLINE static Estimates estimate(const Arg& arg, const Unit& unit, bool is_wary,
                                          double* primers) {
    Bound<Op> bound(arg, unit.segment);
    FieldRef fields[Op::Slots::size];  // copied, so that they stay in registers
    each<Op::Slots::size>([&](auto s) { fields[s.value].data = bound.fields[s.value].data; });
    bound.fields = fields;
    Estimates all{};
    for (i64 i = unit.begin; i < unit.end;) {
      const i64 end = lesser<i64>(unit.end, i + (primers[0] ? estimate_span : 4 * step));
      Running running[sums];
      LATRED_UNROLL_FULLY
      for (int r = 0; r < sums; ++r) running[r].start(primers[r]);
      i16 finest = VectorTerms::sums_singles && is_wary ? 0 : not_known;
      for (i64 item = i; item < end;) {
        const Run run = Map::locate(arg.layout, unit, item);
        const i64 count = lesser(run.count, end - item);
        add_run(bound, run.index, run.index + count, running);
        if (finest != not_known)
          finest = greater(
              finest, finest_of(static_cast<const float*>(fields[0].data) + run.index * Op::parts,
                                count * Op::parts));
        item += count;
      }
      Estimate span[sums];
      int worst = Running::GOOD;
      LATRED_UNROLL_FULLY
      for (int r = 0; r < sums; ++r)
        worst = greater<int>(worst, running[r].finish(end - i, finest, primers[r], span[r]));
      if (worst == Running::OUT_OF_RANGE) return all.head.error = infinity(), all;
      if (worst == Running::WRONG_PRIMER) continue;
      each<sums>([&](auto r) {
        if (i == unit.begin) all[r] = span[r.value];
        else merge(all[r], span[r.value]);
      });
      i = end;
    }
    return all;
  }

  // The last step reaches back over earlier elements, or at the fields' start ahead, and masks
  // them.
  LATRED_INLINE static void add_run(const Bound<Op>& bound, i64 start, i64 end, Running* running) {
    RealVector one = spread(1.0);
    pin(one);
    for (; start + step <= end; start += step) {
      each<Op::Slots::size*(Policy::prefetch_bytes > 0)>([&](auto s) {
        using Slot = At<decltype(s), typename Op::Slots>;
        prefetch<Policy::prefetch_level>(
            u64(Slot::address(bound.fields[s.value], start, 0)) + Policy::prefetch_bytes,
            step * Op::parts * sizeof(typename Slot::Stored));
      });
      add_step(bound, start, running, one, [](WordVector) { return WordVector{} - 1; });
    }
    if (start < end) {
      add_step(bound, greater<i64>(end - step, 0), running, one,
               [=](WordVector element) { return (element >= start) & (element < end); });
    }
  }

  template <class Mask>
  LATRED_INLINE static void add_step(const Bound<Op>& bound, i64 start, Running* running,
                                     RealVector one, const Mask& mask) {
    LATRED_UNROLL_FULLY
    for (int chain = 0; chain < chains; ++chain) {
      const Elements<Op> elements{bound.fields, start + chain * Sum::lanes};
      RealVector terms[sums];
      VectorTerms::form(bound.op, elements, terms);
      LATRED_UNROLL_FULLY
      for (int r = 0; r < sums; ++r)
        running[r].add(
            chain, RealVector(WordVector(terms[r]) & WordVector(mask(elements.numbers()))), one);
    }
  }
};

}  // namespace latred
