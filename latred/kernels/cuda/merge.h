// Merging accumulators across a warp, a block and a grid.
#pragma once

#include "common/accumulators.h"

namespace latred {

enum class BlockAlgorithm { RAKING, RAKING_COMMUTATIVE_ONLY, WARP_REDUCTIONS };

// All 32 lanes must take part: a shuffle under several masks runs once for each.
template <class T>
LATRED_INLINE T exchange(const T& value, int distance) {
  u32 words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof value);
  LATRED_UNROLL
  for (u32& word : words) word = __shfl_xor_sync(~0u, word, distance);
  T other;
  memcpy(&other, words, sizeof other);
  return other;
}

// Copying these as words would take them through local memory.
LATRED_INLINE i128 exchange(i128 value, int distance) {
  return u128(exchange(u64(value >> 64), distance)) << 64 | exchange(u64(value), distance);
}

// Leaves the merge of each group of Width lanes in its first lane.
template <int Width, class T>
LATRED_INLINE void merge_lanes(T& value) {
  LATRED_UNROLL
  for (int distance = 1; distance < Width; distance *= 2) {
    merge(value, exchange(value, distance));
  }
}

// Agreeing on the top bin first leaves only additions.
template <int Width, class Count>
LATRED_INLINE void merge_lanes(Bins<Count>& bins) {
  int top = bins.top;
#if __CUDA_ARCH__ >= 800
  if constexpr (Width == 32) {
    top = __reduce_max_sync(~0u, top);
    bins.special = __reduce_or_sync(~0u, bins.special);
  } else
#endif
  {
    LATRED_UNROLL
    for (int distance = 1; distance < Width; distance *= 2) {
      top = greater(top, exchange(top, distance));
      bins.special |= exchange(bins.special, distance);
    }
  }
  bins.raise(top);
  LATRED_UNROLL
  for (int distance = 1; distance < Width; distance *= 2) {
    LATRED_UNROLL
    for (Count& count : bins.count) count += exchange(count, distance);
  }
}

template <int Width, class... T>
LATRED_INLINE void merge_lanes(Tuple<T...>& all) {
  each<sizeof...(T)>([&](auto r) { merge_lanes<Width>(all[r]); });
}

// One buffer for each size and owner, whatever is kept in it.
template <int Bytes, class Owner = void>
LATRED_INLINE void* shared_buffer() {
  __shared__ __align__(16) char buffer[Bytes];
  return buffer;
}

// Larger accumulators would not fit shared memory once for every thread.
constexpr int raking_bytes = 32;

// Leaves the merge of the block's values in thread 0.
template <int Threads, BlockAlgorithm Algorithm, class T>
LATRED_INLINE void merge_block(T& value) {
  constexpr int warps = Threads / 32;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  if constexpr (Algorithm == BlockAlgorithm::WARP_REDUCTIONS || sizeof(T) > raking_bytes) {
    T* posted = static_cast<T*>(shared_buffer<warps * sizeof(T)>());
    merge_lanes<32>(value);
    if (lane == 0) posted[warp] = value;
    __syncthreads();
    if (warp == 0) {
      if (lane < warps) value = posted[lane]; else clear(value);
      merge_lanes<(warps > 8 ? 32 : 8)>(value);
    }
  } else {
    constexpr bool ordered = Algorithm == BlockAlgorithm::RAKING;
    T* posted = static_cast<T*>(shared_buffer<Threads * raking_bytes>());
    if (ordered || warp > 0) posted[threadIdx.x] = value;
    __syncthreads();
    if (warp == 0) {
      if (ordered) value = posted[lane * warps];
      for (int k = 1; k < warps; ++k) merge(value, posted[ordered ? lane * warps + k : lane + 32 * k]);
      merge_lanes<32>(value);
    }
  }
}

// Counts one arrival of `expected`, and tells the last, which then sees what the others wrote.
// The counter wraps to zero, ready for the next launch.
LATRED_INLINE bool arrives_last(u32* counter, u32 expected) {
  u32 earlier;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(earlier)
               : "l"(counter), "r"(expected - 1)
               : "memory");
  return earlier == expected - 1;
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
  asm volatile("st.release.sys.global.u32 [%0], 1;" ::"l"(completion.flag) : "memory");
}

}  // namespace latred
