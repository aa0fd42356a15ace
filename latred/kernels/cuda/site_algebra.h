// The fused kernel on whole sites: the loop over tiles, whichever way its threads take them.
#pragma once

#include "cuda/completion.h"
#include "cuda/elements.h"
#include "cuda/fetching.h"
#include "cuda/row_site.h"
#include "cuda/shared_site.h"
#include "cuda/staged_site.h"
#include "cuda/tile_queue.h"

namespace latred {

// BlockSchedule, in backends/cuda/site_schedule.py, says what each of these means.
template <class Base, class TheWay, int Team, u64 Streamed, int Draws, int MinBlocks>
struct SitePolicy : Base {
  using Way = TheWay;
  static constexpr int team = Team, draws = Draws, min_blocks = MinBlocks;
  template <int S>
  static constexpr LoadModifier site_modifier =
      S < 64 && Streamed >> S % 64 & 1 ? LoadModifier::CS : LoadModifier::DEFAULT;
};

template <class Policy, class Map, class Op>
struct SiteAlgebraKernel {
  using Arg = typename Op::Arg;
  using Way = typename Policy::Way;
  static constexpr int threads = Policy::threads, tile_sites = Way::template tile<Policy>;
  using Tiles = If<(Policy::draws > 0), TileQueue<Policy::draws, tile_sites>, StridedTiles>;
  static constexpr int min_blocks = Policy::min_blocks, taken = Way::template taken<Policy>;

  LATRED_INLINE static void run(const Arg& arg) {
    const Layout& layout = arg.layout;
    Unit unit = regular_unit<Map>(layout, blockIdx.x);
    if (!sweeps<Op>(arg, blockIdx.x, unit)) return;
    typename Way::template Site<Op, Policy, Map> site(arg, unit);
    // From a shuffle, the compiler knows that a warp's lanes agree, and stay together.
    const u32 warp =
        Op::fetches ? __shfl_sync(all_lanes, threadIdx.x / warp_size, 0) : threadIdx.x / warp_size;
    Tiles tiles(arg.completion, layout, unit);
    // In a lambda, this body makes the gradient flow's code a tenth longer, and 8% slower.
#pragma unroll 1
    for (i64 tile = unit.begin; tile < unit.end;) {
      tiles.ask();
      const bool is_reversed = layout.mirror && tile + tile_sites <= unit.end;
      const i64 first =
          (is_reversed ? layout.mirror - tile : tile) + Way::template first_of<Policy>(warp);
      if (Op::has_momenta || first < unit.end)
        site.take(first, int(lesser<i64>(taken, unit.end - first)));
      if (!tiles.advance(tile)) break;
    }
    tiles.leave();

    if constexpr (Op::site_sums > 0) {
      if (site.sums.complete(unit)) {
        if (arg.completion.flag) __threadfence_system();
        __syncthreads();
        if (Op::Terms::size == 0 && threadIdx.x == 0) signal(arg.completion, layout.segments);
      }
    }
    if constexpr (Op::Terms::size > 0) {
      auto partial = site.partial();
      Completer<Op, Policy>{arg, unit, blockIdx.x}.for_block(partial);
    }
  }
};

}  // namespace latred
