// The sums of the results that are arrays. With momenta, there is a set of them for each.
#pragma once

#include "common/site_algebra.h"
#include "cpu/merge.h"
#include "cpu/phases.h"

namespace latred {

template <class Op, int Tile>
struct SiteSums {
  static constexpr int count = Op::site_sums;
  const typename Op::Arg& arg;
  const i64 index, sets = Op::has_momenta ? arg.momenta.count : 1;
  Sum* const sums;
  int deposits = 0;

  LATRED_INLINE SiteSums(const typename Op::Arg& arg, i64 index, Sum* sums)
      : arg(arg), index(index), sums(sums) {
    each_sum([&](i64 set, int k) { clear(partial(index, set, k)), sums[set * count + k].clear(); });
  }

  LATRED_INLINE void add(double (*terms)[Tile], const i32 (*coordinates)[Tile], int sites) {
    for (int k = 0; sites < Tile && k < count; ++k) {
      for (int lane = sites; lane < Tile; ++lane) terms[k][lane] = 0;
    }
    if constexpr (Op::has_momenta) {
      LATRED_NO_UNROLL
      for (int k = 0; k < count; k += 2) make_room(k, terms[k]);
      for (i64 p = 0; p < sets; ++p) {
        const PhaseRow<Tile> phases(Momentum(arg.momenta, p), coordinates);
        LATRED_NO_UNROLL
        for (int k = 0; k < count; k += 2)
          phases.deposit(terms[k], terms[k + 1], sums + p * count + k);
      }
    } else {
      each_sum([&](i64, int k) { sums[k].add(terms[k], Tile); });
    }
    if ((deposits += Tile / Sum::lanes) + Tile / Sum::lanes > max_deposits) unload();
  }

  LATRED_INLINE void complete(const Unit& unit) {
    unload();
    if (!arrives_last(site_sum_arrivals(arg.completion, arg.layout, unit.segment), unit.partials))
      return;
    each_sum([&](i64 set, int k) {
      Bins<i128> total{};
      for (int u = 0; u < unit.partials; ++u)
        merge(total, partial(unit.first_partial + u * unit.partial_stride, set, k));
      complete_site_sum<Op>(arg, unit.segment + set * arg.momenta.stride, k, total);
    });
  }

 private:
  // For a complex term's two rows, in the sums of all momenta.
  LATRED_INLINE void make_room(int k, double* terms) {
    const int exponent = peak_exponent(terms, 2 * Tile),
              top = greater(sums[k].top, phased_top(exponent));
    for (i64 n = top > sums[k].top || phased_special(exponent) ? 2 * sets : 0; n--;) {
      Sum& sum = sums[n / 2 * count + k + n % 2];
      sum.restart(sum.counts(), top), sum.special |= phased_special(exponent);
    }
    for (int i = 0; top == highest_top && i < 2 * Tile; ++i)
      terms[i] = phased_special(exponent) ? 0 : terms[i] * power_of_two(-2 * bin_bits);
  }

  template <class Visit>
  LATRED_INLINE void each_sum(const Visit& visit) const {
    for (i64 set = 0; set < sets; ++set) {
      LATRED_NO_UNROLL
      for (int k = 0; k < count; ++k) visit(set, k);
    }
  }

  LATRED_INLINE Bins<i64>& partial(i64 unit, i64 set, int k) const {
    return site_sum<Op, i64>(arg.completion.partial, unit * sets + set, k);
  }

  LATRED_INLINE void unload() {
    each_sum([&](i64 set, int k) {
      merge(partial(index, set, k), sums[set * count + k].partial()), sums[set * count + k].clear();
    });
    deposits = 0;
  }
};

}  // namespace latred
