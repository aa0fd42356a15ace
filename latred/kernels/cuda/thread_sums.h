// A thread of the kernel on whole sites: its present site, and its sums over all that it has had.
#pragma once

#include "cuda/phased_sums.h"
#include "cuda/site_sums.h"

namespace latred {

// A way over the sites in which each warp, or each team of warps, takes some items of a tile.
struct ByWarps {
  template <class Policy>
  static constexpr int tile = Policy::threads / Policy::team;
  template <class Policy>
  static constexpr int taken = warp_size;
  template <class Policy>
  LATRED_INLINE static u32 first_of(u32 warp) {
    return warp / Policy::team * warp_size;
  }
};

template <class Op, class Policy>
struct ThreadSums {
  using Terms = typename Op::Terms;
  using Arrays =
      If<Op::has_momenta, PhasedSums<Op, Policy::threads, Policy::Way::template tile<Policy>>,
         SiteSums<Op, Policy::threads>>;

  const typename Op::Arg& arg;
  const Unit& unit;
  const Bound<Op> bound{arg, unit.segment};
  const int lane = threadIdx.x % warp_size;
  i64 number = 0;
  bool exists = false;
  Accumulators<Terms> accumulators;
  Arrays sums{arg, dynamic_shared<char>() + Policy::threads * Policy::staged_bytes};

  // One large site may have more terms than a running sum takes.
  typename Accumulators<Terms>::Partial unloaded;
  int deposits[Terms::size + 1] = {};
  template <int R>
  static constexpr bool unloads = At<Index<R>, typename Op::Counts>::value > max_deposits;

  LATRED_INLINE ThreadSums(const typename Op::Arg& arg, const Unit& unit) : arg(arg), unit(unit) {
    clear(unloaded);
  }

  // A thread without a site works on another, and drops what it finds.
  template <class Map>
  LATRED_INLINE void find(i64 first, int count, int own) {
    number = Map::locate(arg.layout, unit, first + lesser(own, count - 1)).index;
    exists = own < count && (!Map::gaps || number >= 0);
    if (Map::gaps) number = greater<i64>(number, 0);
  }

  template <int R, class Term, class... Others>
  LATRED_INLINE void deposit(Term first, Others... others) {
    constexpr int count = 1 + sizeof...(Others);
    auto& running = accumulators.running[Index<R>{}];
    Term terms[count] = {first, others...};
    LATRED_UNROLL
    for (Term& term : terms) {
      if (!exists) clear(term);
    }
    if constexpr (unloads<R>) {
      if ((deposits[R] += count) > max_deposits)
        merge(unloaded[Index<R>{}], running.partial()), running.clear(), deposits[R] = count;
    }
    running.add(terms, count);
  }

  template <int K>
  LATRED_INLINE void summand(double value) {
    sums.template add<K>(exists ? value : 0, number);
  }

  LATRED_INLINE auto partial() const {
    auto all = accumulators.partial();
    each<Terms::size>([&](auto r) {
      if constexpr (unloads<decltype(r)::value>) merge(all[r], unloaded[r]);
    });
    return all;
  }
};

}  // namespace latred
