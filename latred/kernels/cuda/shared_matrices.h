// Functions of the matrices of a site that a team of threads shares. They round just as those of
// common/matrices.h do, to which they leave any block with a site whose scales are in doubt.
#pragma once

#include "common/matrices.h"
#include "cuda/one_lane.h"

namespace latred {

template <class Team, class Work, int N, int Parts>
struct SharedMatrices {
  using Alone = Matrices<OneLane, Work, N, Parts>;
  using Entries = MatrixEntries<OneLane, Work, N, Parts, N <= 12>;
  using Entry = typename Entries::Entry;
  using Reals = Work* const;
  using Matrix = typename Entries::template Matrix<Reals>;
  static constexpr int reals = Entries::reals;
  const Team& site;

  // A thread has a row of a matrix.
  template <class In, class Out, class Spare>
  LATRED_INLINE void exponential(int count, In& in, Out& out, Spare& spare) const {
    const auto alone = [](auto&&... given) { Alone::exponential(given...); };
    run<reals, reals>(alone, count, in, out, spare, [&](int m, int i, bool is_busy) {
      const auto own = [&](int k) { return Matrix{spare.values, (3 * m + k) * reals}; };
      const Matrix given{in.values, m * reals}, result{out.values, m * reals};
      const Work squares = Entries::norm2(given);
      Exponential<OneLane, Entries>::of(given, squares, result, own(0), own(1), own(2),
                                        OwnRow{i, is_busy});
      return squares < Alone::least_stiff * Alone::least_stiff;
    });
  }

  // These matrices are small, so a thread has a whole one.
  template <int Rows, class In, class Out, class Spare>
  LATRED_INLINE void exponential_slope(int count, In& in, Out& out, Spare& spare) const {
    const auto alone = [](auto&&... given) { Alone::template exponential_slope<Rows>(given...); };
    run<2 * reals, reals>(alone, count, in, out, spare, nullptr);
  }

  // In the others, it has a column.
  template <class In, class Out, class Spare>
  LATRED_INLINE void inverse(int count, In& in, Out& out, Spare& spare) const {
    const auto alone = [](auto&&... given) { Alone::inverse(given...); };
    run<reals, reals>(alone, count, in, out, spare, [&](int m, int j, bool is_busy) {
      const Pivoted a({in.values, m * reals}, {spare.values, m * reals}, j, is_busy);
      const Column result{j};
      const Work squares = a.norm2();
      Elimination<Entries>::invert(a, result);
      if (is_busy) result.write({out.values, m * reals});
      return squares + result.norm2() < surely_moderate;
    });
  }

  template <class In, class Out, class Spare>
  LATRED_INLINE void determinant(int count, In& in, Out& out, Spare& spare) const {
    const auto alone = [](auto&&... given) { Alone::determinant(given...); };
    run<reals, Parts>(alone, count, in, out, spare, [&](int m, int j, bool is_busy) {
      const Pivoted a({in.values, m * reals}, {spare.values, m * reals}, j, is_busy);
      bool is_safe = a.norm2() < surely_moderate;
      const Entry found = Elimination<Entries>::determinant(a, [&](Entry pivot, Entry product) {
        is_safe &= Alone::is_in_range({pivot.re, pivot.im}, {product.re, product.im});
      });
      if (is_busy && j == 0) Matrix{out.values, m * Parts}.set(0, 0, found);
      return is_safe;
    });
  }

  // With its column, a thread has a right-hand side. Further ones take another elimination.
  template <int Count, class In, class Out, class Spare>
  LATRED_INLINE void solutions(int count, In& in, Out& out, Spare& spare) const {
    const auto alone = [](auto&&... given) { Alone::template solutions<Count>(given...); };
    constexpr int sides = Count * N * Parts;
    run<reals + sides, sides>(alone, count, in, out, spare, [&](int m, int j, bool is_busy) {
      const Matrix given{in.values, m * (reals + sides)}, result{out.values, m * sides};
      LATRED_NO_UNROLL
      for (int first = 0; first < Count; first += N) {
        const Pivoted a(given, {spare.values, m * reals}, j, is_busy);
        const Side x;
        Entries::each_from(0,
                           [&](int i) { x.set(0, i, given(N + lesser(first + j, Count - 1), i)); });
        Elimination<Entries>::solve(a, N, x, [](const auto& visit) { visit(0); });
        if (is_busy && first + j < Count)
          Entries::each_from(0, [&](int i) { result.set(first + j, i, x(0, i)); });
        Team::meet();
      }
      return true;
    });
  }

 private:
  // If no column has more, the whole has less than the square of Alone::moderate.
  static constexpr Work surely_moderate = Alone::moderate * Alone::moderate / (2 * N);

  // N threads take each matrix, and say whether its result stands. A small one has a single thread.
  template <int Given, int Found, class Whole, class In, class Out, class Spare, class Part>
  LATRED_INLINE void run(const Whole& alone, int count, In& in, Out& out, Spare& spare,
                         const Part& part) const {
    if constexpr (Alone::in_registers) {
      for (int m = site.member; m < count; m += Team::team) {
        Work given[Given], found[Found], own[3 * reals];
        LATRED_UNROLL
        for (int k = 0; k < Given; ++k) given[k] = in[m * Given + k];
        alone(1, given, found, own);
        LATRED_UNROLL
        for (int k = 0; k < Found; ++k) out[m * Found + k] = found[k];
      }
    } else {
      static_assert(Team::team >= N);
      constexpr int at_once = Team::team / N;
      const int group = site.member / N;
      bool stands = true;
      LATRED_NO_UNROLL
      for (int first = 0; first < count; first += at_once) {
        const bool is_busy = group < at_once && first + group < count;
        stands &= part(is_busy ? first + group : first, site.member % N, is_busy) | !is_busy;
      }
      if (Team::any(!stands) && site.leads())
        again(alone, count, in.values, out.values, spare.values);
    }
  }

  template <class Whole>
  LATRED_APART static void again(Whole alone, int count, Work* in, Work* out, Work* spare) {
    alone(count, in, out, spare);
  }

  struct OwnRow {
    int i;
    bool is_busy;

    template <class Visit>
    LATRED_INLINE void each(const Visit& visit) const {
      if (is_busy) visit(i);
    }
    LATRED_INLINE static void meet() { Team::meet(); }
    LATRED_INLINE bool any(bool x) const { return Team::any(x && is_busy); }
  };

  // The number of this thread's column, as a type of its own.
  struct Own {
    int j;
    LATRED_INLINE explicit operator int() const { return j; }
  };

  struct Column {
    static constexpr bool is_by_columns = true;
    int j;
    mutable Entry own[N];

    LATRED_INLINE Entry operator()(int i, Own) const { return own[i]; }
    LATRED_INLINE void set(int i, Own, const Entry& x) const { own[i] = x; }
    template <class Visit>
    LATRED_INLINE void each_column(int, const Visit& visit) const {
      visit(Own{j});
    }

    LATRED_INLINE void write(const Matrix& whole) const {
      Entries::each_from(0, [&](int i) { whole.set(i, j, own[i]); });
    }
    LATRED_INLINE Work norm2() const {
      Work sum = 0;
      Entries::each_from(
          0, [&](int i) { sum = fma(own[i].re, own[i].re, fma(own[i].im, own[i].im, sum)); });
      return sum;
    }
  };

  // Beside its own column, each thread works on a copy of the pivot's, which comes over a board.
  struct Pivoted : Column {
    using Column::operator(), Column::set;
    const Matrix board;
    const bool is_busy;
    mutable int pivot = -1;
    mutable Entry copy[N];

    LATRED_INLINE Pivoted(const Matrix& given, const Matrix& board, int j, bool is_busy)
        : Column{j}, board(board), is_busy(is_busy) {
      Entries::each_from(0, [&](int i) { this->own[i] = given(i, j); });
    }

    LATRED_INLINE void turn_to(int k) const {
      if (k == N) Team::meet();  // and from now on, all columns are read from the board
      if (is_busy && (k == N || this->j == k)) this->write(board);
      Team::meet();
      if ((pivot = k) < N) Entries::each_from(0, [&](int i) { copy[i] = board(i, k); });
    }
    LATRED_INLINE Entry operator()(int i, int k) const {
      return k == pivot ? copy[i] : board(i, k);
    }
    LATRED_INLINE void set(int i, int, const Entry& x) const { copy[i] = x; }
    template <class Visit>
    LATRED_INLINE void each_column(int first, const Visit& visit) const {
      if (first <= pivot) visit(pivot);
      visit(Own{this->j});
    }
  };

  struct Side {
    mutable Entry own[N];

    LATRED_INLINE Side() {}
    LATRED_INLINE Entry operator()(int, int i) const { return own[i]; }
    LATRED_INLINE void set(int, int i, const Entry& x) const { own[i] = x; }
  };
};

}  // namespace latred
