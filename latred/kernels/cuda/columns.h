// The fused kernel on long columns. A block takes a strip of them, with neighbouring threads on
// neighbouring columns, so that it reads memory in order.
#pragma once

#include "cuda/worker.h"

namespace latred {

template <class Policy, class Op>
struct ColumnKernel {
  using Arg = typename Op::Arg;
  using Total = typename Accumulators<typename Op::Terms>::Total;
  static constexpr int threads = Policy::threads, min_blocks = 0;

  LATRED_INLINE static void run(const Arg& arg) {
    const Layout& layout = arg.layout;
    const int strip = layout.strip, lanes = threads / strip, lane = threadIdx.x / strip;
    const u32 strips = gridDim.x / u32(layout.units), part = blockIdx.x / strips;
    const i64 column = i64(blockIdx.x % strips) * strip + threadIdx.x % strip;
    const bool exists = lane < lanes && column < layout.segments, leads = exists && lane == 0;

    const Unit unit{exists ? column : 0, column, part * layout.unit_stride,
                    exists ? layout.length : 0};
    ElementWorker<Op, Policy, Columns, false> worker{
        {layout, unit, {arg, unit.segment}, lane, lanes}};
    worker.run();
    auto partial = worker.accumulators.partial();
    merge_column(partial, lane, lanes, strip);

    Total total;
    clear(total);
    if (layout.units == 1) {
      merge(total, partial);
    } else {
      const auto partial_of = [&](i64 k) -> auto& {
        return record<decltype(partial), Op::partial_bytes>(arg.completion.partial,
                                                            k * layout.segments + column);
      };
      if (leads) partial_of(part) = partial;
      __syncthreads();
      if (!block_arrives_last(arg.completion.arrivals + 1 + blockIdx.x % strips, layout.units))
        return;
#pragma unroll 4
      for (int k = lane; exists && k < layout.units; k += lanes) merge(total, partial_of(k));
      merge_column(total, lane, lanes, strip);
    }
    if (leads) complete<Op>(arg, column, total);
    block_signal(arg.completion, strips);
  }

  // Leaves the merge of each column's lanes in its first.
  template <class T>
  LATRED_INLINE static void merge_column(T& value, int lane, int lanes, int strip) {
    for (int left = lanes; left > 1; left = (left + 1) / 2) {
      const int half = (left + 1) / 2;
      record<T, Op::total_bytes>(dynamic_shared<char>(), threadIdx.x) = value;
      __syncthreads();
      if (lane + half < left)
        merge(value,
              record<T, Op::total_bytes>(dynamic_shared<char>(), threadIdx.x + half * strip));
      __syncthreads();
    }
  }
};

}  // namespace latred
