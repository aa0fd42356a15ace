// A reduction is named by the type of its terms, and passes through three forms:
//   Running  one thread's terms;   Partial  one work unit's;   Total  a segment's, on all ranks.
// Terms of type double take the order-independent sum. Any other type has `clear` and an
// associative, commutative `merge`, and serves as its own Partial and Total.
#pragma once

#include "common/sum.h"

#ifndef __CUDACC__
#include "cpu/vectors.h"
#endif

namespace latred {

// Within one site, terms are added in component order.
LATRED_INLINE void clear(double& sum) { sum = 0; }
LATRED_INLINE void merge(double& sum, double term) { sum += term; }

// Integer sums wrap.
LATRED_INLINE void clear(u64& sum) { sum = 0; }
LATRED_INLINE void merge(u64& sum, u64 term) { sum += term; }

// Unsigned keys in the order of the values: -0 below +0, NaN on top, and 0 for the lowest value.
template <class Real, class Key, class Signed, Key Infinity>
struct FloatOrder {
  using Type = Key;
  static constexpr int sign_shift = 8 * sizeof(Key) - 1;
  static constexpr Key sign = Key(1) << sign_shift, lowest = ~(Infinity | sign);

  LATRED_INLINE static Key key(Real x) {
    const Key bits = bit_cast<Key>(x);
    return x != x ? ~lowest : (bits ^ (Key(Signed(bits) >> sign_shift) | sign)) - lowest;
  }
  LATRED_INLINE static Real value(Key key) {
    key += lowest;
    return bit_cast<Real>(key & sign ? key ^ sign : ~key);
  }
};

template <class Integer, u64 Sign>
struct IntegerOrder {
  using Type = u64;
  LATRED_INLINE static u64 key(Integer x) { return u64(x) ^ Sign; }
  LATRED_INLINE static Integer value(u64 key) { return Integer(key ^ Sign); }
};

template <class T>
struct Order;
template <>
struct Order<float> : FloatOrder<float, u32, i32, 0xffu << 23> {};
template <>
struct Order<double> : FloatOrder<double, u64, i64, 0x7ffull << 52> {};
template <>
struct Order<i64> : IntegerOrder<i64, 1ull << 63> {};
template <>
struct Order<u64> : IntegerOrder<u64, 0> {};

// Its own inverse, and turns a minimum into a maximum.
LATRED_INLINE float reversed(float x) { return -x; }
LATRED_INLINE double reversed(double x) { return -x; }
LATRED_INLINE i64 reversed(i64 x) { return ~x; }
LATRED_INLINE u64 reversed(u64 x) { return ~x; }

template <class T>
struct Largest {
  typename Order<T>::Type key;
  LATRED_INLINE static Largest of(T x) { return {Order<T>::key(x)}; }
  LATRED_INLINE T value() const { return Order<T>::value(key); }
};

template <class T>
LATRED_INLINE void clear(Largest<T>& best) {
  best.key = 0;
}

template <class T>
LATRED_INLINE void merge(Largest<T>& best, Largest<T> other) {
  best.key = greater(best.key, other.key);
}

// The largest value, with the smallest tag among its ties. A CPU vectorises only members of one
// width, so both keys are held in 64 bits; a GPU compares them in their own.
template <class T, class Tag>
struct Tagged {
  using Key = typename Order<T>::Type;
  using TagKey = typename Order<Tag>::Type;
  u64 key, tag_key;
  LATRED_INLINE static Tagged of(T x, Tag tag) {
    return {Order<T>::key(x), Order<Tag>::key(reversed(tag))};
  }
  LATRED_INLINE T value() const { return Order<T>::value(Key(key)); }
  LATRED_INLINE Tag tag() const { return reversed(Order<Tag>::value(TagKey(tag_key))); }
};

template <class T, class Tag>
LATRED_INLINE void clear(Tagged<T, Tag>& best) {
  best.key = 0, best.tag_key = 0;
}

template <class T, class Tag>
LATRED_INLINE void merge(Tagged<T, Tag>& best, const Tagged<T, Tag>& other) {
  using Key = If<on_gpu, typename Order<T>::Type, u64>;
  using TagKey = If<on_gpu, typename Order<Tag>::Type, u64>;
  const Key key = Key(best.key), other_key = Key(other.key);
  const TagKey tag = TagKey(best.tag_key), other_tag = TagKey(other.tag_key);
  const bool wins = (other_key > key) | ((other_key == key) & (other_tag > tag));
  best.key = wins ? other_key : key;
  best.tag_key = wins ? other_tag : tag;
}

// A user's Reducer. Bodies holds its output type and its three fragments.
template <class Bodies>
struct Custom {
  typename Bodies::Output output;
  template <class... Parts>
  LATRED_INLINE static Custom of(i64 offset, Parts... parts) {
    const typename Bodies::Input input{typename Bodies::Part(parts)...};
    Custom term{};
    Bodies::initialize(&term.output);
    Bodies::transform(&term.output, &input, offset);
    return term;
  }
  LATRED_INLINE typename Bodies::Output value() const { return output; }
};

template <class T>
struct ComplexInput {
  T x, y;
};

template <class Bodies>
LATRED_INLINE void clear(Custom<Bodies>& best) {
  best = {};
  Bodies::initialize(&best.output);
}

template <class Bodies>
LATRED_INLINE void merge(Custom<Bodies>& best, Custom<Bodies> other) {
  Bodies::combine(&best.output, &other.output);
}

template <class T>
LATRED_INLINE T merged(T a, T b) {
  merge(a, b);
  return a;
}

template <class... T>
LATRED_INLINE void clear(Tuple<T...>& all) {
  each<sizeof...(T)>([&](auto r) { clear(all[r]); });
}

template <class... T, class... U>
LATRED_INLINE void merge(Tuple<T...>& all, const Tuple<U...>& other) {
  each<sizeof...(T)>([&](auto r) { merge(all[r], other[r]); });
}

// Independent lanes let the CPU compiler vectorise the merges.
template <class Term, int Lanes>
struct RunningMerge {
  Term lane[Lanes];

  LATRED_INLINE void clear() {
    for (Term& term : lane) latred::clear(term);
  }
  LATRED_INLINE void add(Term* terms, int count) {
    LATRED_UNROLL
    for (int i = 0; i < count; i += Lanes) {
      LATRED_KEEP_LOOP
      for (int l = 0; l < Lanes; ++l) merge(lane[l], terms[i + l]);
    }
  }
  LATRED_INLINE Term partial() const {
    Term all = lane[0];
    for (int l = 1; l < Lanes; ++l) merge(all, lane[l]);
    return all;
  }
};

// Terms come in multiples of term_lanes.
#ifdef __CUDACC__
constexpr int term_lanes = 1;
using Sum = RunningSum<double, i64>;
#else
constexpr int term_lanes = 16;
using Sum = RunningSum<RealVector, WordVector>;
#endif

template <class Term>
struct Forms {
  using Running = RunningMerge<Term, term_lanes>;
  using Partial = Term;
  using Total = Term;
};

template <>
struct Forms<double> {
  using Running = Sum;
  using Partial = Bins<i64>;
  using Total = Bins<i128>;
};

struct AsRunning {
  template <class Term>
  using Of = typename Forms<Term>::Running;
};
struct AsPartial {
  template <class Term>
  using Of = typename Forms<Term>::Partial;
};
struct AsTotal {
  template <class Term>
  using Of = typename Forms<Term>::Total;
};

template <int N>
struct AsArray {
  template <class Term>
  using Of = Term[N];
};

// Up to N terms for each reduction, gathered so that a sum checks their range only once.
template <class Terms, int N>
struct TermTile {
  Mapped<AsArray<N>, Terms> column;

  LATRED_INLINE void set(i64 i, const Terms& terms) {
    each<Terms::size>([&](auto r) { column[r][i] = terms[r]; });
  }
  LATRED_INLINE Terms get(i64 i) const {
    Terms terms;
    each<Terms::size>([&](auto r) { terms[r] = column[r][i]; });
    return terms;
  }
  LATRED_INLINE void blank(i64 i) {
    each<Terms::size>([&](auto r) { clear(column[r][i]); });
  }
};

// All the reductions of one operation, in one thread.
template <class Terms>
struct Accumulators {
  using Partial = Mapped<AsPartial, Terms>;
  using Total = Mapped<AsTotal, Terms>;
  Mapped<AsRunning, Terms> running;

  LATRED_INLINE Accumulators() {
    each<Terms::size>([&](auto r) { running[r].clear(); });
  }
  template <int N>
  LATRED_INLINE void add(TermTile<Terms, N>& tile, int count = N) {
    each<Terms::size>([&](auto r) { running[r].add(tile.column[r], count); });
  }
  LATRED_INLINE Partial partial() const {
    Partial all;
    each<Terms::size>([&](auto r) { all[r] = running[r].partial(); });
    return all;
  }
};

}  // namespace latred
