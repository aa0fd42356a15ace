// Loads and stores. The compiler widens them as it vectorises.
#pragma once

#include "common/base.h"

// Written fields overlap nothing else, so iterations are independent.
#ifdef __clang__
#define LATRED_INDEPENDENT _Pragma("clang loop vectorize(enable)")  // with assume_safety it gathers complex parts
#define LATRED_LANES_APART _Pragma("clang loop vectorize(assume_safety)")  // for rows, which have none
#else
#define LATRED_INDEPENDENT _Pragma("GCC ivdep")
#define LATRED_LANES_APART LATRED_INDEPENDENT
#endif

namespace latred {

enum class LoadModifier { DEFAULT };

template <LoadModifier, int Count, class T>
LATRED_INLINE void load_run(T* to, const T* from) {
  for (int k = 0; k < Count; ++k) to[k] = from[k];
}

template <int Count, class T>
LATRED_INLINE void store_run(T* to, const T* from) {
  for (int k = 0; k < Count; ++k) to[k] = from[k];
}

template <class Code>
LATRED_INLINE i32 code_at(const Code* codes, int k) { return codes[k]; }

// The address is an integer because it may lie past the end of the field.
template <int CacheLevel = 1>
LATRED_INLINE void prefetch(u64 address, int bytes) {
  for (int line = 0; line < bytes; line += 64) {
    __builtin_prefetch(reinterpret_cast<const void*>(address + line), 0, 4 - CacheLevel);
  }
  asm volatile("");  // GCC drops a function that only prefetches
}

}  // namespace latred
