// Tiny sites. A thread takes a run of neighbouring sites, at one place in each of a few rows.
#pragma once

#include "common/rows.h"
#include "cuda/several_lanes.h"
#include "cuda/sweeps.h"
#include "cuda/thread_sums.h"

namespace latred {

// What the functor sees. The rows of a plane come in bands of so many Rows, and the items of a
// segment are the pieces of its bands. Run divides a row, so wide accesses are aligned.
template <class Op, class Policy, class Map, int Run, int Rows, int EvenOdd>
struct RowSite : ThreadSums<Op, Policy> {
  static constexpr int lanes = Run * Rows;
  using Sums = ThreadSums<Op, Policy>;
  using Work = typename Op::Work;
  using Lanes = SeveralLanes<lanes>;
  template <class T>
  using Wide = Several<T, lanes>;
  template <int S>
  using Slot = At<Index<S>, typename Op::Slots>;
  using Sums::Sums, Sums::arg, Sums::unit, Sums::bound, Sums::lane;

  LATRED_INLINE void take(i64 first, int count) {
    const Layout& layout = arg.layout;
    const u32 length = u32(arg.geometry.extent[0]) >> EvenOdd, height = arg.geometry.extent[1];
    u32 piece = u32(first) + lesser(lane, count - 1);
    u32 band = reordered(divide_out_short(piece, layout.pieces, layout.pieces_inverse));
    if constexpr (Rows > 1) {
      const u32 planes = divide_out_short(band, (height + Rows - 1) / Rows, layout.bands_inverse);
      band = planes * height + band * Rows;
    }
    const Row<Op, EvenOdd> own(arg.geometry, Map::locate(layout, unit, band * length).index);
    lowest = &own, place = piece * Run, is_taken = lane < count;
    if constexpr (Op::has_halos) {
      const bool waits = own.first.is_on_boundary() | row(Rows - 1).first.is_on_boundary();
      is_taken &= is_swept(arg.geometry, __any_sync(all_lanes, is_taken && waits));
      if (!__any_sync(all_lanes, is_taken)) return;
    }
    bound.op.apply(*this);
    add_summands();
  }

  template <int S, int Count, int Modulus, int Remainder>
  LATRED_INLINE void request(int, int, int) const {}

  // It loads whole sites, and the compiler drops the loads of which nothing is used.
  template <int S, int Count, int Modulus, int Remainder, int Later>
  LATRED_INLINE void fetch(int read, int first, int, Wide<Work>* to) const {
    each<Rows>([&](auto r) {
      Pack<Slot<S>, Slot<S>::reals> sites[Run + 1];
      const bool is_late = load<S>(row(r.value), read, sites);
      each<Run>([&](auto j) {
        LATRED_UNROLL
        for (int k = 0; k < Count; ++k) {
          to[k].lane[r.value * Run + j.value] = OneLane::select(
              is_late, sites[j.value + 1].raw[first + k], sites[j.value].raw[first + k]);
        }
      });
    });
  }

  template <int S, int Count, int Modulus, int Remainder>
  LATRED_INLINE void put(int first, const Wide<Work> (&from)[Count]) const {
    constexpr int reals = Slot<S>::reals, sites = Count == reals ? Run : 1;
    constexpr int width = Count == reals ? gcd(sites * reals, Slot<S>::run)
                                         : gcd(gcd(Count, Remainder), gcd(reals, Slot<S>::run));
    each<lanes / sites>([&](auto n) {
      constexpr int l = n.value * sites;
      typename Slot<S>::Stored values[sites * Count];
      LATRED_UNROLL
      for (int k = 0; k < sites * Count; ++k) values[k] = from[k % Count].lane[l + k / Count];
      if (!has(l / Run)) return;
      LATRED_UNROLL
      for (int k = 0; k < sites * Count; k += width) {
        store_run<width>(
            Slot<S>::address(bound.fields[S], row(l / Run).number() + place + l % Run, first + k),
            values + k);
      }
    });
  }

  template <int R, class Term, class... Others>
  LATRED_INLINE void deposit(const Wide<Term>& first, const Others&... others) {
    constexpr int count = 1 + sizeof...(Others);
    const Wide<Term> given[count] = {first, others...};
    Term terms[count * lanes];
    LATRED_UNROLL
    for (int k = 0; k < count * lanes; ++k) {
      terms[k] = given[k / lanes].lane[k % lanes];
      if (!has(k % lanes / Run)) clear(terms[k]);
    }
    this->accumulators.running[Index<R>{}].add(terms, count * lanes);
  }

  template <int K>
  LATRED_INLINE void summand(const Wide<double>& value) {
    summands[K] = value;
  }

  LATRED_INLINE Wide<i64> coordinate(int axis, i64 steps) const {
    Wide<i64> found;
    LATRED_UNROLL
    for (int l = 0; l < lanes; ++l)
      found.lane[l] = row(l / Run).coordinate(axis, place + l % Run, steps);
    return found;
  }

 private:
  const Row<Op, EvenOdd>* lowest;
  u32 place;  // of the run in each row
  bool is_taken;
  Wide<double> summands[greater(Op::site_sums, 1)];

  // The last band of a plane may be short. It then has its last row again, and drops that.
  LATRED_INLINE int rows_left() const {
    return int(arg.geometry.extent[1]) - lowest->first.local[1];
  }
  LATRED_INLINE bool has(int r) const { return is_taken && (r == 0 || r < rows_left()); }
  LATRED_INLINE Row<Op, EvenOdd> row(int r) const {
    Row<Op, EvenOdd> later = *lowest;
    later.go_on(r ? lesser(r, rows_left() - 1) : 0);
    return later;
  }

  // The sites that a read leads to. Returns whether they begin with the second.
  template <int S, class Sites>
  LATRED_INLINE bool load(const Row<Op, EvenOdd>& row, int read, Sites* sites) const {
    constexpr int reals = Slot<S>::reals;
    if (row.leaves_rank(read)) {
      const HaloRef& halo = *halo_of<Op>(arg, bound, S);
      each<Run>([&](auto j) {
        const i64 site = row.in_halo(arg.geometry, row.number() + place + j.value, read, halo);
        each<reals>([&](auto k) {
          sites[j.value].raw[k.value] = *Slot<S>::Dense::address(halo.field, site, k.value);
        });
      });
      return false;
    }
    const u32 start = row.template start<Slot<S>>(read, unit.segment);
    const int steps = row.steps(read);
    if constexpr (Run == 1) {
      const bool stays = !row.offset_of(read).step[0];
      sites[0].load(bound.fields[S],
                    start + (stays ? place : row.wrapped(place + steps + row.is_late(read))));
      return false;
    } else {
      // The run at this thread's own place has most of them.
      Pack<Slot<S>, Run * reals> run;
      run.load(bound.fields[S], start + place);
      each<Run + 1>([&](auto j) {
        if (const int along = j.value + steps; u32(along) < Run)
          each<reals>(
              [&](auto k) { sites[j.value].raw[k.value] = run.raw[along * reals + k.value]; });
        else sites[j.value].load(bound.fields[S], start + row.wrapped(place + along));
      });
      return row.is_late(read);
    }
  }

  // The two parities of a band follow one another, and so share what they load.
  LATRED_INLINE u32 reordered(u32 number) const {
    const u32 apart = arg.layout.paired_bands;
    return EvenOdd && apart ? number / 2 + number % 2 * apart : number;
  }

  LATRED_INLINE void add_summands() {
    each<lanes*(Op::site_sums > 0)>([&](auto l) {
      each<Op::site_sums>([&](auto k) {
        const double term = has(l.value / Run) ? summands[k.value].lane[l.value] : 0;
        this->sums.template add<decltype(k)::value>(term, 0);
      });
    });
  }
};

template <int Run, int Rows, int EvenOdd>
struct InRows : ByWarps {
  template <class Op, class Policy, class Map>
  using Site = RowSite<Op, Policy, Map, Run, Rows, EvenOdd>;
};

}  // namespace latred
