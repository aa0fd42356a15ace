// The little of the standard library that the kernels need. NVRTC has no standard headers, and
// leaving them out keeps a CPU build to a fraction of a second.
#pragma once

#ifdef __CUDACC__
#define LATRED_INLINE __device__ __forceinline__
#define LATRED_RARE LATRED_INLINE
#define LATRED_APART __device__ __noinline__
#define LATRED_UNROLL _Pragma("unroll")
#define LATRED_UNROLL_FULLY _Pragma("unroll")
#define LATRED_UNROLL_BY_4 _Pragma("unroll 4")
#define LATRED_KEEP_LOOP
#define LATRED_NO_UNROLL _Pragma("unroll 1")
#define LATRED_MEMCPY memcpy
#define LATRED_TABLE __device__ static const
#define LATRED_ADD(a, b) Lanes::add(a, b)
#else
#define LATRED_INLINE inline __attribute__((always_inline))
#define LATRED_RARE \
  inline __attribute__((noinline, noclone))  // a copy for each sum would double a build
#define LATRED_APART __attribute__((noinline, noclone, flatten, cold))
#define LATRED_UNROLL
#define LATRED_UNROLL_FULLY _Pragma("GCC unroll 8")
#define LATRED_UNROLL_BY_4
#define LATRED_KEEP_LOOP _Pragma("GCC unroll 1")  // unrolled early, it would not be vectorised
#define LATRED_NO_UNROLL _Pragma("GCC unroll 1")
#define LATRED_MEMCPY __builtin_memcpy
#define LATRED_TABLE static const
#define LATRED_ADD(a, b) a + b  // thousands of calls would slow a build
#endif

// Clang's flatten stops at the first level, and a lambda left as a call keeps its loop scalar.
// cpu/entry.h and the support libraries end this.
#if defined(__clang__) && !defined(__CUDACC__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#define LATRED_END_INLINING _Pragma("clang attribute pop")
#else
#define LATRED_END_INLINING
#endif

// GCC 12.1 and 12.2 fuse a multiply into a vectorised add-subtract despite -ffp-contract=off.
#if !defined(__clang__) && !defined(__CUDACC__) && __GNUC__ == 12 && __GNUC_MINOR__ < 3
#define LATRED_VECTORISER_FUSES
#endif

namespace latred {

#ifdef __CUDACC__
constexpr bool on_gpu = true;
#else
constexpr bool on_gpu = false;
#endif

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using i128 = __int128;
using u128 = unsigned __int128;

template <class To, class From>
LATRED_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  LATRED_MEMCPY(&to, &from, sizeof to);
  return to;
}

template <class T>
LATRED_INLINE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
LATRED_INLINE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

LATRED_INLINE constexpr int gcd(int a, int b) { return b == 0 ? a : gcd(b, a % b); }

template <bool Condition, class Then, class Else>
struct Choose {
  using Type = Then;
};
template <class Then, class Else>
struct Choose<false, Then, Else> {
  using Type = Else;
};
template <bool Condition, class Then, class Else>
using If = typename Choose<Condition, Then, Else>::Type;

template <class A, class B>
constexpr bool same = false;
template <class A>
constexpr bool same<A, A> = true;

template <int I>
struct Index {
  static constexpr int value = I;
};

// Calls visit(Index<0>), ..., visit(Index<N - 1>).
template <int N, class Visit>
LATRED_INLINE void each(const Visit& visit) {
  if constexpr (N > 0) {
    each<N - 1>(visit);
    visit(Index<N - 1>{});
  }
}

template <class... T>
struct Tuple {
  static constexpr int size = 0;
};

template <class Head>
struct Tuple<Head> {
  static constexpr int size = 1;
  Head head;
  LATRED_INLINE Head& operator[](Index<0>) { return head; }
  LATRED_INLINE const Head& operator[](Index<0>) const { return head; }
};

template <class Head, class... Tail>
struct Tuple<Head, Tail...> {
  static constexpr int size = 1 + sizeof...(Tail);
  Head head;
  Tuple<Tail...> tail;

  template <int I>
  LATRED_INLINE auto& operator[](Index<I>) {
    if constexpr (I == 0) return head;
    else return tail[Index<I - 1>{}];
  }
  template <int I>
  LATRED_INLINE const auto& operator[](Index<I>) const {
    if constexpr (I == 0) return head;
    else return tail[Index<I - 1>{}];
  }
};

template <int I, class List>
struct Nth;
template <class Head, class... Tail>
struct Nth<0, Tuple<Head, Tail...>> {
  using Type = Head;
};
template <int I, class Head, class... Tail>
struct Nth<I, Tuple<Head, Tail...>> : Nth<I - 1, Tuple<Tail...>> {};
template <class I, class List>
using At = typename Nth<I::value, List>::Type;

// Tuple<A, B> becomes Tuple<Wrap::Of<A>, Wrap::Of<B>>.
template <class Wrap, class List>
struct Mapping;
template <class Wrap, class... T>
struct Mapping<Wrap, Tuple<T...>> {
  using Type = Tuple<typename Wrap::template Of<T>...>;
};
template <class Wrap, class List>
using Mapped = typename Mapping<Wrap, List>::Type;

}  // namespace latred
