// Single numbers, for code that is written on values with lanes.
#pragma once

#include "common/arithmetic.h"

namespace latred {

struct NoLanes {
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
  template <class T>
  LATRED_INLINE static T fma(T a, T b, T c) {
    return latred::fma(a, b, c);
  }
  template <class T, class Function, class... X>
  LATRED_INLINE static T each(const Function& function, X... x) {
    return function(x...);
  }
};

}  // namespace latred
