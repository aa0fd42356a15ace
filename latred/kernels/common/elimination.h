// Elimination with partial pivoting, in the arithmetic of some `Entries`. It spoils the matrix a.
#pragma once

#include "common/base.h"

namespace latred {

// Several threads may have a column each of a matrix. They are told whose turn it is as the
// pivot's.
template <class Matrix, class = void>
constexpr bool is_by_columns = false;
template <class Matrix>
constexpr bool is_by_columns<Matrix, decltype(void(Matrix::is_by_columns))> = true;

template <class Entries>
struct Elimination {
  using Entry = typename Entries::Entry;
  using Divisor = typename Entries::Divisor;

  // By Gauss and Jordan's method.
  template <class A, class Result>
  LATRED_INLINE static void invert(const A& a, const Result& result) {
    Entries::each_from(0, [&](int i) {
      each_column(result, 0, [&](auto j) { result.set(i, j, Entries::whole(i == int(j))); });
    });
    Entries::each_from(0, [&](int k) {
      bring_up_pivot(a, k, [&](int i, auto is_larger) { swap_rows(result, k, i, 0, is_larger); });
      const Divisor pivot(a(k, k));
      each_column(a, k + 1, [&](auto j) { a.set(k, j, pivot.into(a(k, j))); });
      each_column(result, 0, [&](auto j) { result.set(k, j, pivot.into(result(k, j))); });
      Entries::each_from(0, [&](int i) {
        if (i == k) return;
        const Entry factor = Entries::negated(a(i, k));
        add_row(a, k, i, k + 1, factor), add_row(result, k, i, 0, factor);
      });
    });
  }

  // `watch` is told of each pivot, and of the product so far.
  template <class A, class Watch>
  LATRED_INLINE static Entry determinant(const A& a, const Watch& watch) {
    Entry result = Entries::whole(1);
    Entries::each_from(0, [&](int k) {
      bring_up_pivot(a, k, [&](int, auto is_larger) {
        result = Entries::chosen(is_larger, Entries::negated(result), result);
      });
      result = Entries::multiply_add(result, a(k, k), {});
      watch(a(k, k), result);
      const Divisor pivot(Entries::chosen(Entries::is_zero(a(k, k)), Entries::whole(1), a(k, k)));
      Entries::each_from(
          k + 1, [&](int i) { add_row(a, k, i, k + 1, Entries::negated(pivot.into(a(i, k)))); });
    });
    return result;
  }

  // Each row of x is a right-hand side, and becomes its solution. The matrix has this order.
  template <class A, class X, class EachSide>
  LATRED_INLINE static void solve(const A& a, int order, const X& x, const EachSide& each_side) {
    const auto take_from = [&](int i, const Entry& factor, int k) {
      each_side([&](int side) {
        x.set(side, i, Entries::multiply_add(Entries::negated(factor), x(side, k), x(side, i)));
      });
    };
    Entries::each_from(0, [&](int k) {
      bring_up_pivot(a, k, [&](int i, auto is_larger) {
        each_side([&](int side) {
          const Entry upper = x(side, k), lower = x(side, i);
          x.set(side, k, Entries::chosen(is_larger, lower, upper));
          x.set(side, i, Entries::chosen(is_larger, upper, lower));
        });
      });
      const Divisor pivot(a(k, k));
      Entries::each_from(k + 1, [&](int i) {
        const Entry factor = pivot.into(a(i, k));
        add_row(a, k, i, k + 1, Entries::negated(factor)), take_from(i, factor, k);
      });
    });
    if constexpr (is_by_columns<A>) a.turn_to(order);
    Entries::each_from(0, [&](int from_last) {
      const int i = order - 1 - from_last;
      Entries::each_from(i + 1, [&](int k) { take_from(i, a(i, k), k); });
      const Divisor pivot(a(i, i));
      each_side([&](int side) { x.set(side, i, pivot.into(x(side, i))); });
    });
  }

 private:
  template <class X, class Visit>
  LATRED_INLINE static void each_column(const X& x, int first, const Visit& visit) {
    if constexpr (is_by_columns<X>) x.each_column(first, visit);
    else Entries::each_from(first, visit);
  }

  // Swaps row k with each later row whose entry in column k is larger, and tells of each.
  template <class X, class Also>
  LATRED_INLINE static void bring_up_pivot(const X& a, int k, const Also& also) {
    if constexpr (is_by_columns<X>) a.turn_to(k);
    Entries::each_from(k + 1, [&](int i) {
      const auto is_larger = Entries::is_larger(a(i, k), a(k, k));
      swap_rows(a, k, i, k, is_larger);
      also(i, is_larger);
    });
  }

  template <class X, class Mask>
  LATRED_INLINE static void swap_rows(const X& x, int k, int i, int first, Mask is_due) {
    each_column(x, first, [&](auto j) {
      const Entry upper = x(k, j), lower = x(i, j);
      x.set(k, j, Entries::chosen(is_due, lower, upper)),
          x.set(i, j, Entries::chosen(is_due, upper, lower));
    });
  }

  template <class X>
  LATRED_INLINE static void add_row(const X& x, int from, int to, int first, const Entry& factor) {
    each_column(x, first,
                [&](auto j) { x.set(to, j, Entries::multiply_add(factor, x(from, j), x(to, j))); });
  }
};

}  // namespace latred
