// The processor's own vectors.
#pragma once

#include "common/arithmetic.h"

#if defined(__clang__) || __GNUC__ >= 12
#define LATRED_SHUFFLE __builtin_shufflevector
#else
#define LATRED_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, decltype(a < b){__VA_ARGS__})
#endif

namespace latred {

#if defined(__AVX512F__)
constexpr int vector_bytes = 64;
#elif defined(__AVX2__)
constexpr int vector_bytes = 32;
#else
constexpr int vector_bytes = 16;
#endif
typedef double RealVector __attribute__((vector_size(vector_bytes)));
typedef i64 WordVector __attribute__((vector_size(vector_bytes)));

// A compiler does not always join the lanes' fmas again, so it is told the instruction where it can
// be.
template <class Vector, int Bytes = sizeof(Vector), bool Wide = sizeof(Vector{}[0]) == 8>
LATRED_INLINE Vector fma(Vector a, Vector b, Vector c) {
#if defined(__clang__) && __clang_major__ >= 17 && !defined(__apple_build_version__)
  return __builtin_elementwise_fma(a, b, c);
#elif defined(__FMA__) && !defined(__clang__)
  if constexpr (Bytes == 16 && Wide) return __builtin_ia32_vfmaddpd(a, b, c);
  if constexpr (Bytes == 16 && !Wide) return __builtin_ia32_vfmaddps(a, b, c);
  if constexpr (Bytes == 32 && Wide) return __builtin_ia32_vfmaddpd256(a, b, c);
  if constexpr (Bytes == 32 && !Wide) return __builtin_ia32_vfmaddps256(a, b, c);
#ifdef __AVX512F__
  if constexpr (Bytes == 64 && Wide) return __builtin_ia32_vfmaddpd512_mask(a, b, c, -1, 4);
  if constexpr (Bytes == 64 && !Wide) return __builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4);
#endif
#endif
  for (u32 l = 0; l < Bytes / sizeof c[0]; ++l) c[l] = fma(a[l], b[l], c[l]);
  return c;
}

// Hides a value's origin from the compiler, which would otherwise choose slower instructions.
template <class Vector>
LATRED_INLINE void pin(Vector& x) {
#ifdef __SSE2__
  asm("" : "+v"(x));
#endif
}

}  // namespace latred
