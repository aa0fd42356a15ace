// Restriction and prolongation. A thread takes a row of boxes, so that it reads whole rows of
// sites.
#pragma once

#include "common/transfer.h"

namespace latred {

template <class T, int Group>
struct RestrictionKernel {
  using Arg = TransferArg;
  using Boxes = typename T::Boxes;
  static constexpr int count = gcd(T::reals, greater(vector_bytes / 8, 2)),
                       pieces = T::reals / count;
  using Chains = typename T::template Chains<count, Group>;

  __attribute__((flatten)) static void run(const Arg& arg, i64 block, void* buffer) {
    const T transfer{arg};
    const Layout layout = arg.layout;
    const FieldRef fine = arg.fine;
    const i64 first_box = block * layout.unit_length,
              boxes = lesser(layout.unit_length, layout.segments - first_box);
    i64 origins[transfer_row_boxes];
    for (int box = 0; box < boxes; ++box) origins[box] = Boxes::origin(layout, first_box + box);
    auto* chains = static_cast<Chains(*)[pieces]>(buffer);

    for (int first_vector = 0; first_vector < arg.n; first_vector += Group) {
      FieldRef vectors[Group];
      for (int g = 0; g < Group; ++g)
        vectors[g] = transfer.basis[lesser<i64>(first_vector + g, arg.n - 1)];
      __builtin_memset(chains, 0, boxes * sizeof *chains);
      for (u32 row = 0; row < layout.length; row += Boxes::row) {
        for (int box = 0; box < boxes; ++box)
          add_row(layout, origins[box], row, vectors, fine, chains[box]);
      }
      for (int box = 0; box < boxes; ++box) {
        for (int k = 0; k < lesser<i64>(Group, arg.n - first_vector) * T::chiralities * T::parts;
             ++k) {
          const int p = k % T::parts, g = k / T::parts / T::chiralities;
          transfer.complete(first_box + box, k / T::parts % T::chiralities, first_vector + g, p,
                            [&](int r) {
                              return reinterpret_cast<const double*>(
                                  &chains[box][r / count].sums[g][p])[r % count];
                            });
        }
      }
    }
  }

  LATRED_INLINE static void add_row(const Layout& layout, i64 origin, u32 row,
                                    const FieldRef (&vectors)[Group], const FieldRef& fine,
                                    Chains* chains) {
    constexpr int run = gcd(Boxes::row, 4);
    for (u32 x = row; x < row + Boxes::row; x += run) {
      i64 sites[run];
      each<run>([&](auto k) { sites[k.value] = Boxes::site(layout, origin, x + k.value); });
      LATRED_NO_UNROLL
      for (int piece = 0; piece < pieces; ++piece) {
        Chains held = chains[piece];
        each<run>([&](auto k) {
          if (Boxes::gaps && sites[k.value] < 0) return;
          using Reals = typename Chains::Reals;
          held.add(Reals::template at<typename T::FineFormat>(fine, sites[k.value], piece * count),
                   [&](int g) {
                     return Reals::template at<typename T::BasisFormat>(vectors[g], sites[k.value],
                                                                        piece * count);
                   });
        });
        chains[piece] = held;
      }
    }
  }
};

// A thread takes a run of sites, in the order in which they lie. A processor follows only a few
// streams well, so the run goes through the basis a Group at a time, and its sums wait in the
// cache.
template <class T, int Group>
struct ProlongationKernel {
  using Arg = TransferArg;
  using Basis = typename T::BasisFormat;
  static constexpr int count = T::piece_reals, pieces = T::reals / count;
  using Combination = typename T::template Combination<count>;

  __attribute__((flatten)) static void run(const Arg& arg, i64 block, void* buffer) {
    const T transfer{arg};
    const Geometry& geometry = arg.geometry;
    const int n = arg.n;
    const i64 start = block * arg.layout.unit_length,
              sites = lesser(arg.layout.unit_length, geometry.sites - start);
    auto* const waiting = static_cast<Combination(*)[pieces]>(buffer);
    auto* const boxes = reinterpret_cast<i64*>(waiting + sites);
    for (i64 k = 0; k < sites;) {
      const Site first(geometry, start + k);
      const i64 box = T::Boxes::around(arg.layout, first.local) - first.local[0] / T::Boxes::row;
      for (int x = first.local[0]; x < geometry.extent[0] && k < sites; x += 1 + geometry.even_odd)
        boxes[k++] = T::Boxes::segment_of(arg.layout, box + x / T::Boxes::row);
    }
    for (int begin = 0; begin < n; begin += Group) {
      for (i64 k = 0; k < sites; ++k) {
        const auto advanced = [&](int first) {
          Combination held = {};
          if (begin) held = waiting[k][first / count];
          const auto* coefficients = transfer.coarse(boxes[k], first / T::half, 0);
          for (int i = begin; i < lesser(begin + Group, n); ++i) {
            if (!Basis::fixed)
              prefetch(u64(Basis::address(transfer.basis[i], start + k, first)) + 768,
                       count * sizeof(typename Basis::Stored));
            held.add(Combination::Reals::template at<Basis>(transfer.basis[i], start + k, first),
                     coefficients + i * T::parts, n);
          }
          return held;
        };
        if (begin + Group >= n)
          transfer.store_site(start + k, [&](int first) { return advanced(first).total(); });
        else
          for (int piece = 0; piece < pieces; ++piece) waiting[k][piece] = advanced(piece * count);
      }
    }
  }
};

}  // namespace latred
