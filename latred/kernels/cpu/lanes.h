// Explicit vectors. Given single numbers, the compiler keeps sums in memory, and swaps
// complex parts one at a time.
#pragma once

#include "common/accumulators.h"
#include "common/storage.h"

namespace latred {

// K is 0, 1, 2 and so on, one for each lane.
template <class T, int... K>
struct Lanes {
  typedef T Vector __attribute__((vector_size(sizeof...(K) * sizeof(T))));
  template <class U>
  using Of = Lanes<U, K...>;
  Vector v;

  template <class U>
  LATRED_INLINE Lanes<U, K...> as() const {
    using Other = typename Lanes<U, K...>::Vector;
#ifndef __clang__
    if constexpr (same<T, float> && same<U, double>)
      return {Other{U(v[K])...}};  // GCC would convert in halves
#endif
    return {__builtin_convertvector(v, Other)};
  }

  friend LATRED_INLINE Lanes times_i(const Lanes& x) {
    return {LATRED_SHUFFLE(x.v, x.v, (K ^ 1)...) * Vector{(K % 2 ? 1 : -1)...}};
  }
  friend LATRED_INLINE Lanes fma(T a, const Lanes& x, const Lanes& y) {
    return {latred::fma<Vector>(a - Vector{}, x.v, y.v)};
  }
  friend LATRED_INLINE Lanes fma(const Lanes& a, const Lanes& x, const Lanes& y) {
    return {latred::fma<Vector>(a.v, x.v, y.v)};
  }
};

template <class T, int Count, int... K>
struct Numbered : Numbered<T, Count - 1, Count - 1, K...> {};
template <class T, int... K>
struct Numbered<T, 0, K...> {
  using Type = Lanes<T, K...>;
};

// The widest vector that divides so many numbers.
template <class T, int Reals>
using Part = typename Numbered<T, gcd(Reals, vector_bytes / sizeof(T))>::Type;

// As many as a sum has lanes.
template <class T>
using VectorOf = typename Part<double, Sum::lanes>::template Of<T>::Vector;

template <class T>
LATRED_INLINE VectorOf<T> spread(T x) {
  return x - VectorOf<T>{};
}

template <class Format, int Count, class T, int... K>
LATRED_INLINE void load_values(const FieldRef& field, i64 site, int first, Lanes<T, K...>* parts) {
  constexpr int count = sizeof...(K);
  LATRED_UNROLL_FULLY
  for (int p = 0; p < Count / count; ++p) {
    if constexpr (Format::fixed) {
      const Lanes<i32, K...> codes{{*Format::address(field, site, first + p * count + K)...}};
      parts[p] =
          Lanes<float, K...>{codes.template as<float>().v * field.scales[site]}.template as<T>();
    } else {
      Lanes<typename Format::Stored, K...> stored;
      LATRED_MEMCPY(&stored, Format::address(field, site, first + p * count), sizeof stored);
      parts[p] = stored.template as<T>();
    }
  }
}

template <class Format, int Count, class T, int... K>
LATRED_INLINE void store_values(const FieldRef field, i64 site, const Lanes<T, K...>* parts,
                                int first = 0) {
  constexpr int count = sizeof...(K);
  if constexpr (Format::fixed) {
    store_values<Format, Count>(field, site, reinterpret_cast<const T*>(parts));
  } else {
    LATRED_UNROLL_FULLY
    for (int p = 0; p < Count / count; ++p) {
      const auto stored = parts[p].template as<typename Format::Stored>();
      LATRED_MEMCPY(Format::address(field, site, first + p * count), &stored, sizeof stored);
    }
  }
}

}  // namespace latred
