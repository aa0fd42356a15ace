// Restriction and prolongation between a fine field and its boxes, on a basis of n fields.
// A coarse site holds n numbers for each of one or two Chiralities: the halves of a fine site.
#pragma once

#include "common/segments.h"
#include "common/site.h"
#include "common/storage.h"

#ifdef __CUDACC__
#include "cuda/lanes.h"
#else
#include "cpu/lanes.h"
#endif

namespace latred {

// Count reals of a site: single numbers on a GPU, and vectors on a CPU. A Run of them is never
// split.
template <class T, int Count, int Run = Count>
struct Piece {
  static constexpr int parts = Count * sizeof(T) / sizeof(Part<T, Run>);
  Part<T, Run> v[parts];

  template <class Format>
  LATRED_INLINE static Piece at(const FieldRef& field, i64 site, int first) {
    Piece piece;
    load_values<Format, Count>(field, site, first, piece.v);
    return piece;
  }

  LATRED_INLINE Piece turned() const {
    Piece piece;
    LATRED_UNROLL_FULLY
    for (int k = 0; k < parts; k += on_gpu ? 2 : 1) {
      if constexpr (on_gpu) piece.v[k] = -v[k + 1], piece.v[k + 1] = v[k];
      else piece.v[k] = times_i(v[k]);
    }
    return piece;
  }
};

template <class Basis, class Fine, class Coarse, class Work, int Parts, int Chiralities, class Map>
struct Transfer {
  using Boxes = Map;
  using BasisFormat = Basis;
  using FineFormat = Fine;
  static constexpr int reals = Fine::reals, half = reals / Chiralities, parts = Parts,
                       chiralities = Chiralities;

  const TransferArg& arg;
  const FieldRef* const basis = arg.fields ? arg.fields : arg.listed;

  LATRED_INLINE Coarse* coarse(i64 box, int chirality, int i) const {
    return static_cast<Coarse*>(arg.coarse) + ((box * Chiralities + chirality) * arg.n + i) * Parts;
  }

  // No box is split among ranks, so its sums can be plain ones in a fixed order: for each real
  // number of a site, a chain of fmas over the box's sites, with f and, if complex, with if.
  template <int Count, int Group>
  struct Chains {
    using Reals = Piece<double, Count>;
    Reals sums[Group][Parts];

    template <class Vector>
    LATRED_INLINE void add(const Reals& fine, const Vector& vector) {
      Reals f[Parts] = {fine};
      if constexpr (Parts == 2) f[1] = f[0].turned();
      each<Group>([&](auto g) {
        const Reals b = vector(g.value);
        each<Parts * Reals::parts>([&](auto n) {
          constexpr int p = n.value % Parts, k = n.value / Parts;
          sums[g.value][p].v[k] = fma(b.v[k], f[p].v[k], sums[g.value][p].v[k]);
        });
      });
    }
  };

  // Adds up one chirality's chains, in order, and stores a part of a coarse number.
  template <class Chain>
  LATRED_INLINE void complete(i64 box, int chirality, int i, int part, const Chain& chain) const {
    double sum = 0;
    for (int k = 0; k < half; ++k) sum += chain(chirality * half + k);
    coarse(box, chirality, i)[part] = Coarse(part ? 0 - sum : sum);
  }

  // Σ Re(cᵢ) bᵢ and Σ Im(cᵢ) bᵢ, for a whole site or for a piece within one chirality.
  template <int Count>
  struct Combination {
    static constexpr int spanned = Count > half ? 2 : 1;
    using Reals = Piece<Work, Count, Count / spanned>;
    Reals sums[Parts];

    LATRED_INLINE void add(const Reals& b, const Coarse* coefficient, int n) {
      each<spanned * Parts>([&](auto c) {
        constexpr int p = c.value % Parts, chirality = c.value / Parts,
                      count = Reals::parts / spanned;
        const Work a = coefficient[chirality * n * Parts + p];
        LATRED_UNROLL_FULLY
        for (int k = chirality * count; k < (chirality + 1) * count; ++k)
          sums[p].v[k] = fma(a, b.v[k], sums[p].v[k]);
      });
    }

    LATRED_INLINE Reals total() const {
      Reals total = sums[0];
      if constexpr (Parts == 2) {
        const Reals turned = sums[1].turned();
        LATRED_UNROLL_FULLY
        for (int k = 0; k < Reals::parts; ++k) total.v[k] = fma(Work(1), turned.v[k], total.v[k]);
      }
      return total;
    }
  };

  template <int Count>
  LATRED_INLINE auto combined(i64 box, i64 site, int first) const {
    Combination<Count> all = {};
    const int n = arg.n;
    const Coarse* coefficients = coarse(box, first / half, 0);
    LATRED_UNROLL_BY_4
    for (int i = 0; i < n; ++i)
      all.add(decltype(all)::Reals::template at<Basis>(basis[i], site, first),
              coefficients + i * Parts, n);
    return all.total();
  }

  template <int Count>
  LATRED_INLINE void prolong(i64 box, i64 site, int first) const {
    store_values<Fine, Count>(arg.fine, site, combined<Count>(box, site, first).v, first);
  }

  // A large site goes through the registers in pieces. A fixed-point one is stored as a whole.
  static constexpr int piece_reals = reals <= 24 ? reals : gcd(half, 24);
  template <class PieceAt>
  LATRED_INLINE void store_site(i64 site, const PieceAt& piece_at) const {
    if constexpr (Fine::fixed && piece_reals < reals) {
      Work values[reals];
      LATRED_NO_UNROLL
      for (int first = 0; first < reals; first += piece_reals) {
        const auto piece = piece_at(first);
        LATRED_MEMCPY(values + first, &piece, sizeof piece);
      }
      store_values<Fine, reals>(arg.fine, site, values);
    } else {
      LATRED_NO_UNROLL
      for (int first = 0; first < reals; first += piece_reals)
        store_values<Fine, piece_reals>(arg.fine, site, piece_at(first).v, first);
    }
  }

  LATRED_INLINE void prolong_site(i64 box, i64 site) const {
    store_site(site, [&](int first) { return combined<piece_reals>(box, site, first); });
  }
};

}  // namespace latred
