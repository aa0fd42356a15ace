// The fused kernel for minima and maxima that store nothing. Few tiles hold a value that can match
// the best so far, and a comparison finds them. Only those go through the accumulators.
#pragma once

#include "cpu/fused.h"

namespace latred {

// A functor that is compiled in here gives its values as they are, and not as keys.
namespace unkeyed {
template <class T>
struct Largest {
  T value;
  template <class... Tag>
  LATRED_INLINE static Largest of(T x, Tag...) {
    return {x};
  }
};
template <class T>
LATRED_INLINE void merge(Largest<T>& best, Largest<T> other) {
  best.value = maximum(best.value, other.value);
}
template <class T, class Tag>
using Tagged = Largest<T>;
}  // namespace unkeyed

template <class Policy, class Map, bool Listed, class Op, class Unkeyed>
struct ScreeningKernel {
  using Arg = typename Op::Arg;
  using Keyed = Worker<Op, Policy, Map>;
  using Terms = typename Op::Terms;
  static constexpr int tile = 128;

  // The threads share a key for each result, which is one that some term has reached.
  template <class RunBlocks>
  static void launch(Job& job, const RunBlocks& run_blocks) {
    u64 reached[Terms::size] = {};
    const Job sharing{job.arg, job.pool, reached, job.blocks, job.threads};
    run_blocks(&sharing);
  }

  __attribute__((flatten)) static void run(const Arg& arg, i64 index, void* shared) {
    const Unit unit = FusedKernel<Policy, Map, Listed, false, Op>::unit_at(arg.layout, index);
    const Bound<Unkeyed> bound(reinterpret_cast<const typename Unkeyed::Arg&>(arg), unit.segment);
    u64 own[Terms::size] = {};
    u64* const reached = !Listed && arg.layout.segments == 1 ? static_cast<u64*>(shared) : own;
    alignas(64) TermTile<Terms, Keyed::tile> terms;
    Keyed worker(arg, unit.segment, terms);
    Terms best;
    clear(best);
    // Among rising or equal values every tile is a hit, so the stretches grow.
    for (i64 i = unit.begin, stretch = tile; i < unit.end; stretch *= 2) {
      typename Unkeyed::Terms bar;
      each<Terms::size>([&](auto r) {
        auto term = best[r];
        term.key = __atomic_load_n(reached + r.value, __ATOMIC_RELAXED);
        bar[r].value = term.value();
      });
      for (; i + tile <= unit.end &&
             is_below(bar, worker, bound.op, Map::locate(arg.layout, unit, i), i);
           i += tile)
        stretch = tile;
      const i64 end = lesser(i + stretch, unit.end);
      if (i < end) merge(best, worker.run_span(unit, i, end));
      each<Terms::size>([&](auto r) {
        if (best[r].key > __atomic_load_n(reached + r.value, __ATOMIC_RELAXED))
          __atomic_store_n(reached + r.value, best[r].key, __ATOMIC_RELAXED);
      });
      i = end;
    }
    complete_unit<Op>(arg, unit, index, best);
  }

  LATRED_INLINE static bool is_below(const typename Unkeyed::Terms& bar, const Keyed& worker,
                                     const Unkeyed& op, const Run run, i64 i) {
    if (run.count < tile) return false;
    if (Policy::prefetch_bytes) worker.prefetch_ahead(run.index, 0, tile);
    using Mask =
        If<sizeof(bar.head) == 4, i32, i64>;  // as wide as a value, or GCC shuffles between widths
    Mask below = -1;
    for (int lane = 0; lane < tile; ++lane) {
      typename Op::Work value[Op::Slots::size][Op::parts];
      each<Op::Slots::size>([&](auto s) {
        Keyed::template load_element<At<decltype(s), typename Op::Slots>>(
            worker.fields[s.value], run.index + lane, 0, value[s.value]);
      });
      const auto found =
          op.element(value, global_index<Op::has_global_indices>(worker.layout, i + lane));
      each<Terms::size>(
          [&](auto r) { below &= found[r].value < bar[r].value ? Mask(-1) : Mask(0); });
    }
    return below;
  }
};

}  // namespace latred
