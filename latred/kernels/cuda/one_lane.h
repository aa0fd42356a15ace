// The values of a thread that has one site at a time.
#pragma once

#include "common/no_lanes.h"
#include "common/random.h"
#include "cuda/ptx.h"

namespace latred {

struct OneLane : NoLanes {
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

  template <class Distribution>
  LATRED_INLINE static double draw(double key, i64 site, i64 number) {
    return noises::draw<Distribution>(key, site, number);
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
