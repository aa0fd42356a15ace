// The block update for any GPU, format and triangle. A block takes `lanes` items, and its threads
// share out the groups of outputs. If several groups replace the inputs, those are staged first.
#pragma once

#include "common/block_update.h"
#include "cuda/tiled_update.h"

namespace latred {

template <class Update>
struct BlockUpdateKernel {
  using Arg = BlockUpdateArg;
  using Item = typename Update::Item;
  using Stored = Pack<typename Update::Input, Update::reals>;
  static constexpr int threads = block_kernel_threads, min_blocks = 2;

  LATRED_INLINE static void run(const Arg& arg) {
    const int lanes = arg.lanes, lane = threadIdx.x % lanes;
    const int row = threadIdx.x / lanes, rows = threads / lanes;
    const i64 item = arg.first_item + i64(block_number(arg.backwards)) * lanes + lane;
    const bool present = item < arg.end_item;
    const Update update(arg);
    Item* staged =
        Update::in_place && arg.m > Update::group ? dynamic_shared<Item>() + lane : nullptr;

    if (staged) {
#pragma unroll 4
      for (int i = row; present && i < arg.n; i += rows) staged[i * lanes] = update.load_x(i, item);
      __syncthreads();
    }
    if (!present) return;
    if (arg.m == 1) return stream<1, 256>(update, item, 0);
    for (int first = row * Update::group; first < arg.m; first += rows * Update::group) {
      if (staged) update.run(item, first, [&](int i) { return staged[i * lanes]; });
      else stream<Update::group, 128>(update, item, first);
    }
  }

  // Keeps about so many Bytes of the inputs on their way.
  template <int Group, int Bytes>
  LATRED_INLINE static void stream(const Update& update, i64 item, int first) {
    constexpr int batch =
        greater(1, lesser(16, Bytes / int(Update::reals * sizeof(typename Stored::Stored) +
                                          4 * Update::Input::fixed)));
    typename Update::template Sums<Group> sums(update, item, first);
    for (int i = sums.begin; i < sums.end; i += batch) {
      Stored stored[batch];
      LATRED_UNROLL
      for (int b = 0; b < batch; ++b) {
        if (i + b < sums.end) stored[b].load(update.fields[i + b], item);
      }
      LATRED_UNROLL
      for (int b = 0; b < batch; ++b) {
        if (i + b >= sums.end) break;
        Item x;
        LATRED_UNROLL
        for (int k = 0; k < Update::reals; ++k)
          x.v[k] = stored[b].template get<typename Update::Real>(k);
        sums.add(i + b, x);
      }
    }
    sums.store(item);
  }
};

}  // namespace latred
