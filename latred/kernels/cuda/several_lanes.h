// Values with a lane for each of the sites that one thread takes at once.
#pragma once

#include "cuda/one_lane.h"

namespace latred {

template <class T, int Count>
struct Several {
  T lane[Count];
};

template <int Count>
struct SeveralLanes {
  template <class T>
  using Wide = Several<T, Count>;

  template <class T, class Function, class... X>
  LATRED_INLINE static Wide<T> each(const Function& function, const X&... x) {
    Wide<T> result;
    LATRED_UNROLL
    for (int l = 0; l < Count; ++l) result.lane[l] = function(x.lane[l]...);
    return result;
  }

  template <class T>
  LATRED_INLINE static Wide<T> spread(T x) {
    return each<T>([&] { return x; });
  }
  LATRED_INLINE static Wide<bool> mask(Wide<bool> x) { return x; }
  template <class T>
  LATRED_INLINE static Wide<T> select(Wide<bool> is_first, Wide<T> x, Wide<T> y) {
    return each<T>([](auto... x) { return OneLane::select(x...); }, is_first, x, y);
  }
  template <class To, class From>
  LATRED_INLINE static Wide<To> cast(Wide<From> x) {
    return each<To>([](From x) { return To(x); }, x);
  }
  template <class T>
  LATRED_INLINE static Wide<T> add(Wide<T> a, Wide<T> b) {
    return a + b;
  }
  template <class T>
  LATRED_INLINE static Wide<T> fma(Wide<T> a, Wide<T> b, Wide<T> c) {
    return each<T>([](auto... x) { return latred::fma(x...); }, a, b, c);
  }
  template <class Distribution>
  LATRED_INLINE static Wide<double> draw(Wide<double> key, Wide<i64> site, Wide<i64> number) {
    return each<double>([](auto... x) { return OneLane::draw<Distribution>(x...); }, key, site,
                        number);
  }
  template <class T, T (*Function)(T)>
  LATRED_INLINE static Wide<T> apart(Wide<T> x) {
    return each<T>([](T x) { return OneLane::apart<T, Function>(x); }, x);
  }
  template <class T, T (*Function)(T, T)>
  LATRED_INLINE static Wide<T> apart(Wide<T> x, Wide<T> y) {
    return each<T>([](T x, T y) { return OneLane::apart<T, Function>(x, y); }, x, y);
  }
};

#define LATRED_BY_LANES(sign, Result)                                                           \
  template <class T, class U, int Count>                                                        \
  LATRED_INLINE auto operator sign(Several<T, Count> a, Several<U, Count> b) {                  \
    return SeveralLanes<Count>::template each<Result>([](T a, U b) { return a sign b; }, a, b); \
  }
LATRED_BY_LANES(+, T)
LATRED_BY_LANES(-, T)
LATRED_BY_LANES(*, T)
LATRED_BY_LANES(/, T)
LATRED_BY_LANES(&, T)
LATRED_BY_LANES(|, T)
LATRED_BY_LANES(<, bool)
LATRED_BY_LANES(<=, bool)
LATRED_BY_LANES(>, bool)
LATRED_BY_LANES(>=, bool)
LATRED_BY_LANES(==, bool)
LATRED_BY_LANES(!=, bool)
#undef LATRED_BY_LANES

template <class T, int Count>
LATRED_INLINE auto operator-(Several<T, Count> x) {
  return SeveralLanes<Count>::template each<T>([](T x) { return -x; }, x);
}

template <class T, int Count>
LATRED_INLINE auto operator!(Several<T, Count> x) {
  return SeveralLanes<Count>::template each<bool>([](T x) { return !x; }, x);
}

}  // namespace latred
