// Loads and stores of up to 16 bytes, with a choice of cache behaviour.
#pragma once

#include "cuda/ptx.h"

namespace latred {

enum class LoadModifier { DEFAULT, CA, CG, CS, CV, LDG, VOLATILE };

template <class Word>
LATRED_INLINE Word load_volatile(const Word* from) {
  return *(const volatile Word*)from;
}

LATRED_INLINE uint2 load_volatile(const uint2* from) {
  return bit_cast<uint2>(load_volatile(reinterpret_cast<const u64*>(from)));
}

LATRED_INLINE uint4 load_volatile(const uint4* from) { return ptx::load_volatile(from); }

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
  return ptx::permute_bytes(word, low | (size == 2 ? high : sign) << 4 | sign << 8 | sign << 12);
}

// Backwards, a launch starts on what the one before it left in the cache.
LATRED_INLINE u32 block_number(bool backwards) {
  return backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
}

// Starts bringing the whole 16-byte words of a range into the second-level cache.
LATRED_INLINE void prefetch(const void* address, u32 bytes) {
  const u64 begin = (u64(address) + 15) & ~15ull, end = (u64(address) + bytes) & ~15ull;
  ptx::prefetch(begin, end);
}

}  // namespace latred
