// The fused kernel: each work unit leaves a partial, and the last completes, all in one launch.
#pragma once

#include "cuda/columns.h"
#include "cuda/completion.h"
#include "cuda/site_worker.h"
#include "cuda/worker.h"

namespace latred {

// Runs Ops one after another on each unit. More than one needs every segment to be a single unit.
// With ShortUnits, the units from layout.long_units on are whole short segments, and share a block.
template <class Policy, class Map, bool Listed, bool ShortUnits, class... Ops>
struct FusedKernel {
  using Arg = Tuple<typename Ops::Arg...>;
  static constexpr int threads = Policy::threads, min_blocks = 0;

  LATRED_INLINE static void run(const Arg& args) {
    const Layout& layout = args.head.layout;
    if (!ShortUnits || blockIdx.x < layout.long_units) {
      run_ops<threads>(args, blockIdx.x, true);
    } else if constexpr (ShortUnits) {
      const u32 group = (blockIdx.x - u32(layout.long_units)) * (threads / short_unit_threads) +
                        threadIdx.x / short_unit_threads;
      const bool exists = group < layout.short_units;  // the others still shuffle with their warp
      run_ops<short_unit_threads>(args, layout.long_units + (exists ? group : 0), exists);
    }
  }

  template <int Width>
  LATRED_INLINE static void run_ops(const Arg& args, u32 index, bool exists) {
    const Layout& layout = args.head.layout;
    Unit unit = Listed ? listed_unit(layout, index) : regular_unit<Map>(layout, index);
    if (!exists) unit.end = unit.begin, unit.partials = 0;
    each<Arg::size>([&](auto op) {
      if constexpr (op.value > 0) {
        if constexpr (Width == threads) __syncthreads();
        else __syncwarp();
      }
      run_unit<At<decltype(op), Tuple<Ops...>>, Width>(args[op], unit, index);
    });
  }

  template <class Op, int Width>
  LATRED_INLINE static void run_unit(const typename Op::Arg& arg, const Unit& unit, u32 index) {
    using Worker = If<Op::by_site, SiteWorker<Op, Policy, Map>,
                      ElementWorker<Op, Policy, Map, (Width < threads)>>;
    Worker worker{{arg.layout, unit, {arg, unit.segment}, int(threadIdx.x % Width), Width}};
    worker.run();
    if constexpr (Op::Terms::size > 0) {
      auto partial = worker.accumulators.partial();
      const Completer<Op, Policy> completer{arg, unit, index};
      if constexpr (Width == threads) completer.for_block(partial);
      else completer.template for_lanes<Width>(partial);
    }
  }
};

}  // namespace latred
