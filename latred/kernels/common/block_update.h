// z[j] = y[j] + Σ_i A[i][j] x[i] for n fields x and m fields y. An item is what the formats X and Y
// call a site: a few elements of plain fields, or a lattice site if either is fixed-point.
// In place, z is x itself and there is no y.
#pragma once

#include "common/storage.h"

#ifdef __CUDACC__
#include "cuda/lanes.h"
#else
#include "cpu/lanes.h"
#endif

namespace latred {

template <class X, class Y, class Work, bool ComplexMatrix, bool InPlace, int Group>
struct BlockUpdate {
  using Input = X;
  using Output = Y;
  static constexpr int reals = X::reals, group = Group;
  static constexpr bool in_place = InPlace;
  // A part is one number on a GPU, and a vector on a CPU.
  static constexpr int item_parts = reals * sizeof(Work) / sizeof(Part<Work, reals>);
  struct alignas(gcd(reals * sizeof(Work), on_gpu ? 16 : 64)) Item { Part<Work, reals> v[item_parts]; };

  LATRED_INLINE static Item load_x(const BlockUpdateArg& arg, int i, i64 item) {
    Item x;
    load_values<X, reals>(arg.fields[i], item, 0, x.v);
    return x;
  }

  // Outputs first to first + Group of one item, in registers while all the x pass by.
  template <class Fetch>
  LATRED_INLINE static void update(const BlockUpdateArg& arg, i64 item, int first, const Fetch& fetch_x) {
    const int n = arg.n, m = arg.m;
    const FieldRef* y = arg.fields + n;
    const FieldRef* z = y + m;
    Item sums[Group] = {};
    LATRED_UNROLL_FULLY
    for (int g = 0; g < Group; ++g) {
      if (!InPlace && first + g < m) load_values<Y, reals>(y[first + g], item, 0, sums[g].v);
    }

    // A triangle is 1 for i <= j, -1 for i >= j, and 0 for the whole matrix.
    const int triangle = arg.triangle;
    const int begin = triangle < 0 ? first : 0, end = triangle > 0 ? lesser(first + Group, n) : n;
    LATRED_UNROLL_BY_4
    for (int i = begin; i < end; ++i) {
      const Item x = fetch_x(i);
      Item ix;
      LATRED_UNROLL_FULLY
      for (int k = 0; ComplexMatrix && k < item_parts; k += on_gpu ? 2 : 1) {
        if constexpr (on_gpu) ix.v[k] = -x.v[k + 1], ix.v[k + 1] = x.v[k];
        else ix.v[k] = times_i(x.v[k]);
      }
      LATRED_UNROLL_FULLY
      for (int g = 0; g < Group; ++g) {
        const int j = first + g;
        if (j < m && triangle * (j - i) >= 0) add_multiple(arg, i64(i) * m + j, x, ix, sums[g]);
      }
    }

    LATRED_UNROLL_FULLY
    for (int g = 0; g < Group; ++g) {
      if (first + g < m) store_values<Y, reals>(z[first + g], item, sums[g].v);
    }
  }

  LATRED_INLINE static void add_multiple(const BlockUpdateArg& arg, i64 entry, const Item& x, const Item& ix, Item& sum) {
    constexpr int parts = ComplexMatrix ? 2 : 1;
    Work a[parts];
    load_run<LoadModifier::DEFAULT, parts>(a, static_cast<const Work*>(arg.matrix) + entry * parts);
    LATRED_UNROLL_FULLY
    for (int k = 0; k < item_parts; ++k) {
      sum.v[k] = fma(a[0], x.v[k], sum.v[k]);
      if constexpr (ComplexMatrix) sum.v[k] = fma(a[1], ix.v[k], sum.v[k]);
    }
  }
};

}  // namespace latred
