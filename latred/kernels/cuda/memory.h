// Loads and stores of up to 16 bytes, with a choice of cache behaviour.
#pragma once

#include "common/base.h"

namespace latred {

enum class LoadModifier { DEFAULT, CA, CG, CS, CV, LDG, VOLATILE };

template <int Bytes>
using Access =
    If<Bytes == 16, uint4, If<Bytes == 8, uint2, If<Bytes == 4, u32, If<Bytes == 2, u16, u8>>>>;

template <class Word>
LATRED_INLINE Word load_volatile(const Word* from) {
  return *(const volatile Word*)from;
}

LATRED_INLINE uint2 load_volatile(const uint2* from) {
  return bit_cast<uint2>(load_volatile(reinterpret_cast<const u64*>(from)));
}

LATRED_INLINE uint4 load_volatile(const uint4* from) {
  uint4 word;
  asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w)
               : "l"(from)
               : "memory");
  return word;
}

template <LoadModifier Modifier, int Count, class T>
LATRED_INLINE void load_run(T* to, const T* from) {
  using Word = Access<Count * sizeof(T)>;
  const Word* address = reinterpret_cast<const Word*>(from);
  Word word;
  if constexpr (Modifier == LoadModifier::CA) word = __ldca(address);
  else if constexpr (Modifier == LoadModifier::CG) word = __ldcg(address);
  else if constexpr (Modifier == LoadModifier::CS) word = __ldcs(address);
  else if constexpr (Modifier == LoadModifier::CV) word = __ldcv(address);
  else if constexpr (Modifier == LoadModifier::LDG) word = __ldg(address);
  else if constexpr (Modifier == LoadModifier::VOLATILE) word = load_volatile(address);
  else word = *address;
  memcpy(to, &word, sizeof word);
}

template <int Count, class T>
LATRED_INLINE void store_run(T* to, const T* from) {
  using Word = Access<Count * sizeof(T)>;
  Word word;
  memcpy(&word, from, sizeof word);
  *reinterpret_cast<Word*>(to) = word;
}

// One buffer for each size and owner, whatever is kept in it.
template <int Bytes, class Owner = void>
LATRED_INLINE void* shared_buffer() {
  __shared__ __align__(16) char buffer[Bytes];
  return buffer;
}

template <class T>
LATRED_INLINE T* dynamic_shared() {
  extern __shared__ __align__(
      128) char dynamic_buffer[];  // a copy that splits a sector fetches it twice
  return reinterpret_cast<T*>(dynamic_buffer);
}

// Code k of some that were loaded together. Extended to 32 bits by hand, it is converted by the
// arithmetic unit, and not by the slow one that has enough to do in widening to float64.
template <int Count, class Code>
LATRED_INLINE i32 code_at(const Code (&codes)[Count], int k) {
  constexpr int size = sizeof(Code), each = 4 / size;
  if constexpr (Count % each) return codes[k];
  u32 word;
  memcpy(&word, codes + k / each * each, lesser<int>(4, sizeof codes));
  const u32 low = k % each * size, high = low + size - 1, sign = high | 8;
  i32 code;
  asm("prmt.b32 %0, %1, 0, %2;"
      : "=r"(code)
      : "r"(word), "r"(low | (size == 2 ? high : sign) << 4 | sign << 8 | sign << 12));
  return code;
}

// Backwards, a launch starts on what the one before it left in the cache.
LATRED_INLINE u32 block_in_turn(bool backwards) {
  return backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
}

// Starts bringing the whole 16-byte words of a range into the second-level cache.
LATRED_INLINE void prefetch(const void* address, u32 bytes) {
  const u64 begin = (u64(address) + 15) & ~15ull, end = (u64(address) + bytes) & ~15ull;
#if __CUDA_ARCH__ >= 900
  if (begin < end) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(begin), "r"(u32(end - begin)));
  }
#else
  for (u64 line = begin; line < end; line += 128)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(line));
#endif
}

}  // namespace latred
