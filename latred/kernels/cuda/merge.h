// Merging accumulators across a warp, a block and a grid.
#pragma once

#include "common/accumulators.h"
#include "cuda/memory.h"

namespace latred {

enum class BlockAlgorithm { RAKING, RAKING_COMMUTATIVE_ONLY, WARP_REDUCTIONS };

// All lanes must take part: a shuffle under several masks runs once for each.
template <class T>
LATRED_INLINE T exchange(const T& value, int distance) {
  u32 words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof value);
  LATRED_UNROLL
  for (u32& word : words) word = __shfl_xor_sync(all_lanes, word, distance);
  T other;
  memcpy(&other, words, sizeof other);
  return other;
}

// Copying these as words would take them through local memory.
LATRED_INLINE i128 exchange(i128 value, int distance) {
  return u128(exchange(u64(value >> 64), distance)) << 64 | exchange(u64(value), distance);
}

// Leaves the merge of each group of Width lanes in its first lane. From a width of 8 on, the
// lanes beyond the first group must be empty.
template <int Width, class T>
LATRED_INLINE void merge_lanes(T& value) {
  LATRED_UNROLL
  for (int distance = 1; distance < Width; distance *= 2) {
    merge(value, exchange(value, distance));
  }
}

// Agreeing on the top bin first leaves only additions.
template <int Width, class Count>
LATRED_INLINE void shuffle_bins(Bins<Count>& bins) {
  int top = bins.top;
  LATRED_UNROLL
  for (int distance = 1; distance < Width; distance *= 2) {
    top = greater(top, exchange(top, distance));
    bins.special |= exchange(bins.special, distance);
  }
  bins.raise(top);
  LATRED_UNROLL
  for (int distance = 1; distance < Width; distance *= 2) {
    LATRED_UNROLL
    for (Count& count : bins.count) count += exchange(count, distance);
  }
}

// From Ampere on, one instruction adds 32-bit numbers across a warp. Counts go in limbs of 26 bits:
// two hold a thread's, and three any other.
template <int Limbs = 3, class Count>
LATRED_INLINE void merge_warp(Bins<Count>& bins) {
#if __CUDA_ARCH__ >= 800
  const int top = __reduce_max_sync(all_lanes, bins.top);
  if (__any_sync(all_lanes, bins.special | (bins.top ^ top))) {
    bins.special = __reduce_or_sync(all_lanes, bins.special);
    bins.raise(top);
  }
  LATRED_UNROLL
  for (Count& count : bins.count) {
    Count sum = __reduce_add_sync(all_lanes, int(count >> 26 * (Limbs - 1)));
    LATRED_UNROLL
    for (int limb = Limbs - 2; limb >= 0; --limb) {
      sum = sum * (1 << 26) + __reduce_add_sync(all_lanes, u32(count >> 26 * limb) % (1 << 26));
    }
    count = sum;
  }
#else
  shuffle_bins<warp_size>(bins);
#endif
}

template <int Width, class Count>
LATRED_INLINE void merge_lanes(Bins<Count>& bins) {
  if constexpr (Width >= 8) merge_warp(bins);
  else shuffle_bins<Width>(bins);
}

// A lane loads so many at once, and their sum still fits 64 bits.
constexpr int partials_at_once = 4;

// A warp's merge of the partials at first + lane + k·step, up to `end`.
template <class Find>
LATRED_INLINE Bins<i128> merge_many(int first, int step, int end, const Find& find) {
  Bins<i128> total{};
#pragma unroll 1
  for (int k = first + threadIdx.x % warp_size; k < end; k += partials_at_once * step) {
    Bins<i64> partials[partials_at_once];
    LATRED_UNROLL
    for (int b = 0; b < partials_at_once; ++b)
      partials[b] = *find(k + b * step < end ? k + b * step : k);
    LATRED_UNROLL
    for (int b = 1; b < partials_at_once; ++b) {
      if (k + b * step >= end) break;
      if (__builtin_expect(partials[b].top != partials[0].top, 0)) {
        merge(partials[0], partials[b]);
      } else {
        for (int c = 0; c < 3; ++c) partials[0].count[c] += partials[b].count[c];
        partials[0].special |= partials[b].special;
      }
    }
    merge(total, partials[0]);
  }
  merge_warp(total);
  return total;
}

template <int Width, class... T>
LATRED_INLINE void merge_lanes(Tuple<T...>& all) {
  each<sizeof...(T)>([&](auto r) { merge_lanes<Width>(all[r]); });
}

// Larger accumulators would not fit shared memory once for every thread.
constexpr int raking_bytes = 32;

// Leaves the merge of the block's values in thread 0.
template <int Threads, BlockAlgorithm Algorithm, class T>
LATRED_INLINE void merge_block(T& value) {
  constexpr int warps = Threads / warp_size;
  const int lane = threadIdx.x % warp_size, warp = threadIdx.x / warp_size;
  if constexpr (Algorithm == BlockAlgorithm::WARP_REDUCTIONS || sizeof(T) > raking_bytes) {
    T* posted = static_cast<T*>(shared_buffer<warps * sizeof(T)>());
    merge_lanes<warp_size>(value);
    if (lane == 0) posted[warp] = value;
    __syncthreads();
    if (warp == 0) {
      if (lane < warps) value = posted[lane];
      else clear(value);
      merge_lanes<(warps > 8 ? warp_size : 8)>(value);
    }
  } else {
    constexpr bool ordered = Algorithm == BlockAlgorithm::RAKING;
    T* posted = static_cast<T*>(shared_buffer<Threads * raking_bytes>());
    if (ordered || warp > 0) posted[threadIdx.x] = value;
    __syncthreads();
    if (warp == 0) {
      if (ordered) value = posted[lane * warps];
      for (int k = 1; k < warps; ++k)
        merge(value, posted[ordered ? lane * warps + k : lane + warp_size * k]);
      merge_lanes<warp_size>(value);
    }
  }
}

// Counts one arrival of `expected`, and tells the last, which then sees what the others wrote.
// The counter wraps to zero, ready for the next launch.
LATRED_INLINE bool arrives_last(u32* counter, u32 expected) {
  return ptx::increment(counter, expected - 1) == expected - 1;
}

// For all threads of a block, once thread 0 has written (or seen written) the block's partials.
LATRED_INLINE bool block_arrives_last(u32* counter, u32 expected) {
  return __syncthreads_or(threadIdx.x == 0 && arrives_last(counter, expected));
}

// Tells a waiting host that the results are there, once all `expected` writers have called.
LATRED_INLINE void signal(const Completion& completion, u32 expected) {
  if (!completion.flag) return;
  if (expected > 1) {
    __threadfence_system();
    if (!arrives_last(completion.arrivals, expected)) return;
  }
  ptx::raise_flag(completion.flag);
}

// The same for all threads of a block, any of which may have written results.
LATRED_INLINE void block_signal(const Completion& completion, u32 expected) {
  if (!completion.flag) return;
  __threadfence_system();
  __syncthreads();
  if (threadIdx.x == 0) signal(completion, expected);
}

}  // namespace latred
