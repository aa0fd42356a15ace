// Values with a lane for each of some sites, and their way from the sites' memory and back.
#pragma once

#include "common/random.h"
#include "cpu/lanes.h"

namespace latred {

template <class T, int Count,
          bool = same<T, float> || same<T, double> || same<T, i64> || same<T, u64> || same<T, i32>>
struct WideType {
  using Type = typename Numbered<T, Count>::Type::Vector;
};

template <class T, int Count>
struct WideType<T, Count, false> {
  struct Type {
    T lane[Count];
    LATRED_INLINE T& operator[](int l) { return lane[l]; }
    LATRED_INLINE T operator[](int l) const { return lane[l]; }
  };
};

// The low half of each word, times a factor. GCC would not see that one instruction does it.
template <class Words>
LATRED_INLINE Words low_product(Words x, u32 factor) {
#if defined(__AVX2__) && !defined(__clang__)
  if constexpr (sizeof x % 32 == 0) {
    using Halves = typename Numbered<int, 8>::Type::Vector;
    Halves runs[sizeof x / 32];
    LATRED_MEMCPY(runs, &x, sizeof x);
    for (Halves& run : runs) run = Halves(__builtin_ia32_pmuludq256(run, int(factor) + Halves{}));
    LATRED_MEMCPY(&x, runs, sizeof x);
    return x;
  }
#endif
  return (x & 0xFFFFFFFF) * u64(factor);
}

// A vector of Work fills a register, unless that takes more than Most. A bool is a mask of that
// width.
template <class Work, int Most = vector_bytes>
struct SiteLanes {
  static constexpr int count = lesser<int>(Most, vector_bytes / sizeof(Work));
  template <class T>
  using Word = If<sizeof(T) == 8, i64, i32>;
  template <class T>
  using Wide = typename WideType<If<same<T, bool>, Word<Work>, T>, count>::Type;
  using Mask = Wide<bool>;

  template <class T>
  LATRED_INLINE static Wide<T> spread(T x) {
    if constexpr (same<T, bool>) return -Word<Work>(x) - Mask{};
    else return x - Wide<T>{};
  }

  template <class Compared>
  LATRED_INLINE static Mask mask(Compared x) {
    return __builtin_convertvector(x, Mask);
  }

  LATRED_INLINE static bool any(Mask x) {
    Word<Work> found = 0;
    for (int l = 0; l < count; ++l) found |= x[l];
    return found;
  }

  template <class Vector>
  LATRED_INLINE static Vector select(Mask is_first, Vector x, Vector y) {
    using Bits = Wide<Word<decltype(+x[0])>>;
    const Bits first = __builtin_convertvector(is_first, Bits);
    return Vector((Bits(x) & first) | (Bits(y) & ~first));
  }

  template <class To, class From>
  LATRED_INLINE static Wide<To> cast(Wide<From> x) {
    if constexpr (same<To, bool>) return mask(x != 0);
    else if constexpr (same<From, bool>) return select(x, spread(To(1)), spread(To(0)));
    else return typename Numbered<From, count>::Type{x}.template as<To>().v;
  }

  template <class Vector>
  LATRED_INLINE static Vector fma(Vector a, Vector b, Vector c) {
    return latred::fma<Vector>(a, b, c);
  }

  template <class T, class Function, class... Vector>
  LATRED_INLINE static Wide<T> each(const Function& function, const Vector&... x) {
    Wide<T> result;
    LATRED_KEEP_LOOP
    for (int l = 0; l < count; ++l) result[l] = function(x[l]...);
    return result;
  }

  template <class Distribution>
  LATRED_INLINE static Wide<double> draw(Wide<double> key, Wide<i64> site, Wide<i64> number) {
    using Words = Wide<u64>;
    const auto bits =
        noises::philox(Words(site), Words(number), noises::stream_of_bodies, Words(key)[0],
                       [](Words x, u32 factor) { return low_product(x, factor); });
    return each<double>([](u64 first, u64 second) { return Distribution::of(first, second); },
                        bits.first, bits.second);
  }

  template <class Function>
  __attribute__((noinline, flatten)) static void run_apart(const Function& function) {
    function();
  }

  // One copy of a long function serves all its uses.
  template <class T, T (*Function)(T)>
  __attribute__((noinline, flatten)) static Wide<T> apart(Wide<T> x) {
    return each<T>([](T x) { return Function(x); }, x);
  }
  template <class T, T (*Function)(T, T)>
  __attribute__((noinline, flatten)) static Wide<T> apart(Wide<T> x, Wide<T> y) {
    return each<T>([](T x, T y) { return Function(x, y); }, x, y);
  }
};

// Turns a short run from each lane's site into vectors, and back. A run has 16 bytes, within which
// a processor shuffles cheaply.
template <class Numbers>
struct Transposer;

template <class T, int... K>
struct Transposer<Lanes<T, K...>> {
  using Vector = typename Lanes<T, K...>::Vector;
  static constexpr int count = sizeof...(K), run = 16 / sizeof(T);
#if defined(__clang__) || __GNUC__ >= 12
  static constexpr bool is_possible = count >= run;
#else
  static constexpr bool is_possible = false;  // its shuffles cannot join vectors
#endif

  LATRED_INLINE static void load(T* const* sites, int first, Vector* to) {
    Vector rows[run];
    each<run>([&](auto j) { rows[j.value] = joined(sites + j.value, first); });
    transpose(rows, to);
  }

  LATRED_INLINE static void store(T* const* sites, int first, const Vector* from) {
    Vector rows[run];
    transpose(from, rows);
    each<count>([&](auto l) {
      LATRED_MEMCPY(sites[l.value] + first,
                    reinterpret_cast<char*>(rows + l.value % run) + l.value / run * 16, 16);
    });
  }

  // Complex numbers in a row, as a vector of real parts and one of imaginary parts.
  LATRED_INLINE static void load_pairs(const T* from, Vector* parts) {
    Vector row[2];
    LATRED_MEMCPY(row, from, sizeof row);
    parts[0] = LATRED_SHUFFLE(row[0], row[1], (2 * K)...);
    parts[1] = LATRED_SHUFFLE(row[0], row[1], (2 * K + 1)...);
  }

  LATRED_INLINE static void store_pairs(T* to, const Vector* parts) {
    const Vector row[] = {LATRED_SHUFFLE(parts[0], parts[1], (K % 2 * count + K / 2)...),
                          LATRED_SHUFFLE(parts[0], parts[1], (K % 2 * count + (K + count) / 2)...)};
    LATRED_MEMCPY(to, row, sizeof row);
  }

  // The runs of every run-th site.
  LATRED_INLINE static Vector joined(T* const* sites, int first) {
    Vector whole;
    if constexpr (count == run) {
      LATRED_MEMCPY(&whole, *sites + first, sizeof whole);
    } else {
#if defined(__clang__) || __GNUC__ >= 12
      using Half = Transposer<typename Numbered<T, count / 2>::Type>;
      whole = __builtin_shufflevector(Half::joined(sites, first),
                                      Half::joined(sites + count / 2, first), K...);
#endif
    }
    return whole;
  }

  template <int Upper>
  LATRED_INLINE static Vector interleaved(Vector a, Vector b) {
    return LATRED_SHUFFLE(a, b, (K % 2 * count + K / run * run + K % run / 2 + Upper * run / 2)...);
  }

  LATRED_INLINE static void transpose(const Vector* from, Vector* to) {
    const auto round = [](const Vector* from, Vector* to) {
      each<run / 2>([&](auto j) {
        to[2 * j.value] = interleaved<0>(from[j.value], from[j.value + run / 2]);
        to[2 * j.value + 1] = interleaved<1>(from[j.value], from[j.value + run / 2]);
      });
    };
    Vector between[run];
    if constexpr (run == 2) round(from, to);
    else round(from, between), round(between, to);
  }
};

}  // namespace latred
