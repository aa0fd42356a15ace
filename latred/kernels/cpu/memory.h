// Loads and stores. The compiler widens them as it vectorises.
#pragma once

#include "common/base.h"

// Written fields overlap nothing else, so iterations are independent.
#ifdef __clang__
#define LATRED_INDEPENDENT \
  _Pragma("clang loop vectorize(enable)")  // with assume_safety it gathers complex parts
#define LATRED_LANES_APART \
  _Pragma("clang loop vectorize(assume_safety)")  // for rows, which have none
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
LATRED_INLINE i32 code_at(const Code* codes, int k) {
  return codes[k];
}

// The address is an integer because it may lie past the end of the field.
template <int CacheLevel = 1>
LATRED_INLINE void prefetch(u64 address, int bytes) {
  for (int line = 0; line < bytes; line += 64) {
    __builtin_prefetch(reinterpret_cast<const void*>(address + line), 0, 4 - CacheLevel);
  }
  asm volatile("");  // GCC drops a function that only prefetches
}

// Asks for the next piece of many fields, a few lines at each of some steps. Asked for all at once,
// they would stall the arithmetic, and the processor's own prefetcher follows too few streams.
template <class Format>
class Lookahead {
  static constexpr i64 site_bytes = Format::reals * sizeof(typename Format::Stored);
  const FieldRef *field, *const end;
  const i64 offset, bytes, lines_a_step;
  i64 done = 0;

 public:
  LATRED_INLINE Lookahead(const FieldRef* fields, i64 count, i64 first_site, i64 sites, u32 steps)
      : field(fields),
        end(fields + (Format::fixed || !sites ? 0 : count)),
        offset(first_site * site_bytes),
        bytes(sites * site_bytes),
        lines_a_step((u32(count * ((bytes + 63) / 64)) + steps - 1) / steps) {}

  LATRED_INLINE void step() {
    for (i64 line = 0; line < lines_a_step && field < end; ++line) {
      prefetch<2>(u64(field->data) + offset + done, 1);
      if ((done += 64) >= bytes) done = 0, ++field;
    }
  }
};

}  // namespace latred
