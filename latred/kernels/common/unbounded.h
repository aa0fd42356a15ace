// Elimination at one site, with an exponent beside each entry, so that nothing overflows or
// underflows on the way. It rounds as the plain one does.
#pragma once

#include "common/elimination.h"
#include "common/matrix_entries.h"

namespace latred {

template <class Work, int N, int Parts>
struct Unbounded {
  using Plain = SiteEntries<Work, N, Parts>;
  using Digits = typename Plain::Entry;
  using Buffer = const SiteReals<Work>;
  using PlainMatrix = typename Plain::template Matrix<Buffer>;
  static constexpr int reals = Plain::reals, of_zero = -(1 << 23);

  struct Entry {
    Digits digits = {};
    int exponent = of_zero;
  };

  // Two matrices share the room of one for their exponents.
  template <int Half>
  struct Matrix {
    struct Pair {
      If<sizeof(Work) == 8, i32, i16> of[2];
    };
    Buffer& spare;

    LATRED_INLINE Entry operator()(int i, int j) const {
      const Digits x = digits()(i, j);
      return {x, Plain::is_zero(x) ? of_zero : bit_cast<Pair>(exponents(i, j)).of[Half]};
    }
    LATRED_INLINE void set(int i, int j, const Entry& x) const {
      Pair pair = bit_cast<Pair>(exponents(i, j));
      pair.of[Half] = lesser(greater(x.exponent, -32767), 32767);
      digits().set(i, j, x.digits), exponents(i, j) = bit_cast<Work>(pair);
    }
    LATRED_INLINE PlainMatrix digits() const { return {spare, Half * reals}; }
    LATRED_INLINE Work& exponents(int i, int j) const { return spare[2 * reals + i * N + j]; }
  };

  // These two replace what is wrong in a first result.
  LATRED_INLINE static void mend_inverse(Buffer& given, Buffer& result, Buffer& spare) {
    const PlainMatrix first{result, 0};
    const Matrix<1> inverse{spare};
    Elimination<Unbounded>::invert(copied(given, spare), inverse);
    each_entry([&](int i, int j) { mend(first, i, j, inverse(i, j)); });
  }
  LATRED_INLINE static void mend_determinant(Buffer& given, Buffer& result, Buffer& spare) {
    mend({result, 0}, 0, 0,
         Elimination<Unbounded>::determinant(copied(given, spare), [](Entry, Entry) {}));
  }

  template <class Visit>
  LATRED_INLINE static void each_from(int first, const Visit& visit) {
    Plain::each_from(first, visit);
  }
  template <class Visit>
  LATRED_INLINE static void each_entry(const Visit& visit) {
    Plain::each_entry(visit);
  }

  LATRED_INLINE static Entry whole(int x) { return {{Work(x)}, x ? 0 : of_zero}; }
  LATRED_INLINE static Entry negated(const Entry& x) {
    return {Plain::negated(x.digits), x.exponent};
  }
  LATRED_INLINE static bool is_zero(const Entry& x) { return Plain::is_zero(x.digits); }
  LATRED_INLINE static bool is_larger(const Entry& x, const Entry& y) {
    const int top = greater(x.exponent, y.exponent);
    return Plain::is_larger(aligned(x, top), aligned(y, top));
  }
  LATRED_INLINE static Entry chosen(bool is_first, Entry x, Entry y) { return is_first ? x : y; }

  LATRED_INLINE static Entry multiply_add(const Entry& x, const Entry& y, const Entry& z) {
    const int top = greater(x.exponent + y.exponent, z.exponent);
    return normal(Plain::multiply_add(aligned(x, top - y.exponent), y.digits, aligned(z, top)),
                  top);
  }

  struct Divisor {
    typename Plain::Divisor digits;
    int exponent;

    LATRED_INLINE explicit Divisor(const Entry& x) : digits(x.digits), exponent(x.exponent) {}
    LATRED_INLINE Entry into(const Entry& x) const {
      return normal(digits.into(x.digits), x.exponent - exponent);
    }
  };

 private:
  LATRED_INLINE static Matrix<0> copied(Buffer& given, Buffer& spare) {
    const Matrix<0> a{spare};
    each_entry([&](int i, int j) { a.set(i, j, normal(PlainMatrix{given, 0}(i, j), 0)); });
    return a;
  }

  LATRED_INLINE static void mend(const PlainMatrix& first, int i, int j, const Entry& x) {
    const Digits better = doubled(x.digits, lesser(greater(x.exponent, -2044), 2044));
    if (!Plain::stands(first(i, j), better, 64 * Plain::epsilon * Plain::larger_part(better)))
      first.set(i, j, better);
  }

  LATRED_INLINE static Digits doubled(const Digits& x, int times) {
    const double half = power_of_two(times / 2), rest = power_of_two(times - times / 2);
    return {Work(x.re * half * rest), Work(x.im * half * rest)};
  }

  // With the larger part between 1 and 2.
  LATRED_INLINE static Entry normal(const Digits& x, int exponent) {
    const Work part = Plain::larger_part(x);
    const int own = Plain::exponent_of(part);
    return {doubled(x, -own), part == 0 ? of_zero : part < infinity() ? exponent + own : 0};
  }

  // The digits that go with a larger exponent. What is too small to count can still break a tie.
  LATRED_INLINE static Digits aligned(const Entry& x, int exponent) {
    return Plain::times(
        power_of_two(greater(x.exponent - exponent, sizeof(Work) == 8 ? -1000 : -120)), x.digits);
  }
};

}  // namespace latred
