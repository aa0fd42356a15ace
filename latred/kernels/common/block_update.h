// z[j] = y[j] + Σ_i A[i][j] x[i] for n fields x and m fields y. An item is what the formats X and Y
// call a site: a few elements of plain fields, or a lattice site if either is fixed-point.
// In place, z is x itself and there is no y. If Sliced, each slice of the lattice has its own A.
#pragma once

#include "common/site.h"
#include "common/storage.h"

#ifdef __CUDACC__
#include "cuda/lanes.h"
#else
#include "cpu/lanes.h"
#endif

namespace latred {

template <class X, class Y, class Work, bool ComplexMatrix, bool InPlace, int Group, bool Sliced>
struct BlockUpdate {
  using Input = X;
  using Output = Y;
  using Real = Work;
  static constexpr int reals = X::reals, group = Group, entry_parts = ComplexMatrix ? 2 : 1;
  static constexpr bool in_place = InPlace;
  // A part is one number on a GPU, and a vector on a CPU.
  static constexpr int item_parts = reals * sizeof(Work) / sizeof(Part<Work, reals>);
  struct alignas(gcd(reals * sizeof(Work), on_gpu ? 16 : 64)) Item {
    Part<Work, reals> v[item_parts];
  };

  const BlockUpdateArg& arg;
  const FieldRef* const fields;  // the x, the y and the z
  const Work* const matrix;
  const int n, m, pitch;
  const int triangle;  // 1 for i <= j, -1 for i >= j, and 0 for the whole matrix

  // A small table and matrix come within the argument.
  LATRED_INLINE BlockUpdate(const BlockUpdateArg& arg)
      : arg(arg),
        fields(arg.fields ? arg.fields : reinterpret_cast<const FieldRef*>(arg.inlined)),
        matrix(static_cast<const Work*>(arg.matrix ? arg.matrix
                                                   : (const char*)fields + arg.table_bytes)),
        n(arg.n),
        m(arg.m),
        pitch(arg.pitch),
        triangle(arg.triangle) {}

  // No item straddles two slices.
  LATRED_INLINE const Work* matrix_of(i64 item) const {
    if constexpr (!Sliced) return matrix;
    const Site site(arg.geometry, u64(item * reals) / u64(arg.site_reals));
    i64 slice = site.slice;
    each<4>([&](auto d) { slice = arg.slice_axis == d.value ? site.local[d.value] : slice; });
    return matrix + (arg.first_slice + slice) * n * pitch * entry_parts;
  }

  LATRED_INLINE Item load_x(int i, i64 item) const {
    Item x;
    load_values<X, reals>(fields[i], item, 0, x.v);
    return x;
  }

  // Outputs first to first + Count of one item, in registers while the x from begin to end pass by.
  // If Whole, all of them exist and take every x.
  template <int Count, bool Whole = false>
  struct Sums {
    const BlockUpdate& update;
    const Work* const matrix;
    const int first, begin, end;
    Item sums[Count] = {};

    LATRED_INLINE Sums(const BlockUpdate& update, i64 item, int first)
        : update(update),
          matrix(update.matrix_of(item)),
          first(first),
          begin(update.triangle < 0 ? first : 0),
          end(update.triangle > 0 ? lesser(first + Count, update.n) : update.n) {
      LATRED_UNROLL_FULLY
      for (int g = 0; g < Count; ++g) {
        if (!InPlace && (Whole || first + g < update.m))
          load_values<Y, reals>(update.fields[update.n + first + g], item, 0, sums[g].v);
      }
    }

    LATRED_INLINE void add(int i, const Item& x) {
      Item ix;
      LATRED_UNROLL_FULLY
      for (int k = 0; ComplexMatrix && k < item_parts; k += on_gpu ? 2 : 1) {
        if constexpr (on_gpu) ix.v[k] = -x.v[k + 1], ix.v[k + 1] = x.v[k];
        else ix.v[k] = times_i(x.v[k]);
      }
      LATRED_UNROLL_FULLY
      for (int g = 0; g < Count; ++g) {
        const int j = first + g;
        if (!Whole && (j >= update.m || update.triangle * (j - i) < 0)) continue;
        Work a[entry_parts];
        load_run<LoadModifier::DEFAULT, entry_parts>(
            a, matrix + (i64(i) * update.pitch + j) * entry_parts);
        LATRED_UNROLL_FULLY
        for (int k = 0; k < item_parts; ++k) {
          sums[g].v[k] = fma(a[0], x.v[k], sums[g].v[k]);
          if constexpr (ComplexMatrix) sums[g].v[k] = fma(a[1], ix.v[k], sums[g].v[k]);
        }
      }
    }

    LATRED_INLINE void store(i64 item) const {
      const FieldRef* z = update.fields + update.n + update.m;
      LATRED_UNROLL_FULLY
      for (int g = 0; g < Count; ++g) {
        if (Whole || first + g < update.m) store_values<Y, reals>(z[first + g], item, sums[g].v);
      }
    }
  };

  template <int Count = Group, bool Whole = false, class Fetch>
  LATRED_INLINE void run(i64 item, int first, const Fetch& fetch_x) const {
    Sums<Count, Whole> sums(*this, item, first);
    LATRED_UNROLL_BY_4
    for (int i = sums.begin; i < sums.end; ++i) sums.add(i, fetch_x(i));
    sums.store(item);
  }
};

}  // namespace latred
