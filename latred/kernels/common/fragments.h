// The names from C's headers that a Reducer's fragments may use, on either device.
// Included inside the namespace latred.
#pragma once

#undef INFINITY
#undef NAN
#define INFINITY (float(latred::infinity()))
#define NAN (latred::bit_cast<float>(0x7fc00000))
#define FLT_MAX 0x1.fffffep127f
#define DBL_MAX 0x1.fffffffffffffp1023
#define FLT_MIN 0x1p-126f
#define DBL_MIN 0x1p-1022
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#define LLONG_MAX 9223372036854775807ll
#define LLONG_MIN (-LLONG_MAX - 1)
#define INT64_MAX LLONG_MAX
#define INT64_MIN LLONG_MIN

using int32_t = i32;
using uint32_t = u32;
using int64_t = i64;
using uint64_t = u64;
using size_t = u64;

template <class T>
LATRED_INLINE T fabs(T x) {
  return absolute(x);
}
template <class T>
LATRED_INLINE T abs(T x) {
  return x < 0 ? -x : x + 0;
}
template <class T>
LATRED_INLINE bool isnan(T x) {
  return x != x;
}
template <class T>
LATRED_INLINE bool isinf(T x) {
  return absolute(x) == infinity();
}
template <class T>
LATRED_INLINE bool isfinite(T x) {
  return absolute(x) < infinity();
}

// As in C, these pass over a NaN. Which zero comes back is fixed, so that order cannot matter.
template <class A, class B>
LATRED_INLINE auto fmax(A a, B b) {
  return a == b && a == 0 ? a + b : a > b || b != b ? a : b;
}
template <class A, class B>
LATRED_INLINE auto fmin(A a, B b) {
  return a == b && a == 0 ? -(-a - b) : a < b || b != b ? a : b;
}

template <class A, class B>
LATRED_INLINE auto max(A a, B b) {
  return fmax(a, b);
}
template <class A, class B>
LATRED_INLINE auto min(A a, B b) {
  return fmin(a, b);
}
LATRED_INLINE float fmaxf(float a, float b) { return fmax(a, b); }
LATRED_INLINE float fminf(float a, float b) { return fmin(a, b); }
LATRED_INLINE float fabsf(float x) { return absolute(x); }
LATRED_INLINE float sqrtf(float x) { return sqrt(x); }
