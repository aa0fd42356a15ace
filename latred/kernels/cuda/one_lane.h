// The values of a thread that has one site at a time.
#pragma once

#include "common/arithmetic.h"
#include "cuda/ptx.h"

namespace latred {

struct OneLane {
  template <class T>
  using Wide = T;

  template <class T>
  LATRED_INLINE static T spread(T x) {
    return x;
  }
  LATRED_INLINE static bool mask(bool x) { return x; }
  LATRED_INLINE static bool any(bool x) { return x; }
  template <class T>
  LATRED_INLINE static T select(bool is_first, T x, T y) {
    return is_first ? x : y;
  }
  template <class To, class From>
  LATRED_INLINE static To cast(From x) {
    return To(x);
  }
  // Left to itself, the compiler puts arithmetic off and spills the loads that wait for it.
  template <class T>
  LATRED_INLINE static T add(T a, T b) {
    return ptx::add(a, b);
  }
  template <class T>
  LATRED_INLINE static T fma(T a, T b, T c) {
    return ptx::fma(a, b, c);
  }
  template <class T, class Function, class... X>
  LATRED_INLINE static T each(const Function& function, X... x) {
    return function(x...);
  }

  template <class Function>
  __device__ __noinline__ static void run_apart(const Function& function) {
    function();
  }

  // One copy of a long function serves all its uses.
  template <class T, T (*Function)(T)>
  __device__ __noinline__ static T apart(T x) {
    return Function(x);
  }
  template <class T, T (*Function)(T, T)>
  __device__ __noinline__ static T apart(T x, T y) {
    return Function(x, y);
  }
};

}  // namespace latred
