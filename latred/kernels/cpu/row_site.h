// Tiny sites. The vector lanes run along a row of the lattice.
#pragma once

#include "common/rows.h"
#include "cpu/site_lanes.h"

namespace latred {

// Between some sites of so many Reals as they lie in memory, and a vector for each of their reals.
template <class Numbers, int Reals>
struct Interleaving;

template <class T, int... K, int Reals>
struct Interleaving<Lanes<T, K...>, Reals> {
  using Vector = typename Lanes<T, K...>::Vector;
  static constexpr int count = sizeof...(K);

  LATRED_INLINE static void load(const T* sites, Vector* parts) {
    Vector stored[Reals];
    each<Reals>(
        [&](auto j) { LATRED_MEMCPY(stored + j.value, sites + j.value * count, sizeof(Vector)); });
    each<Reals>(
        [&](auto j) { parts[j.value] = picked<1, K * Reals + j.value...>(stored[0], stored); });
  }

  LATRED_INLINE static void store(T* sites, const Vector* parts) {
    each<Reals>([&](auto j) {
      constexpr int first = j.value * count;
      const Vector stored =
          picked<1, (first + K) % Reals * count + (first + K) / Reals...>(parts[0], parts);
      LATRED_MEMCPY(sites + first, &stored, sizeof stored);
    });
  }

 private:
  // The numbers at these Places in the vectors, of which those before the Next have been looked at.
  template <int Next, int... Places>
  LATRED_INLINE static Vector picked(Vector so_far, const Vector* from) {
    if constexpr (Next == Reals) {
      return so_far;
    } else {
      so_far = LATRED_SHUFFLE(so_far, from[Next],
                              (Places / count == Next ? count + Places % count
                               : Next == 1            ? Places % count
                                                      : K)...);
      return picked<Next + 1, Places...>(so_far, from);
    }
  }
};

// What the functor sees. Lanes past the end of the row have its first sites again.
template <class Op, class Tile, int Most, int EvenOdd>
struct RowSite {
  using Work = typename Op::Work;
  using Lanes = SiteLanes<Work, Most>;
  template <class T>
  using Wide = typename Lanes::template Wide<T>;
  template <int S>
  using Slot = At<Index<S>, typename Op::Slots>;
  static constexpr int lanes = Lanes::count;

  const typename Op::Arg& arg;
  const Bound<Op>& bound;
  const Row<Op, EvenOdd>& row;
  const char* const* const starts;  // of the row that each read leads to, unless that is remote
  Tile& tile;
  const int place, count, lane;  // the first in the row, how many are taken, and the first term's
  int deposited[Op::Terms::size + 1] = {};

  template <int S, int Count, int Modulus, int Remainder>
  LATRED_INLINE void request(int, int, int) const {}

  template <int S, int Count, int Modulus, int Remainder, int Later>
  LATRED_INLINE void fetch(int read, int first, int, Wide<Work>* to) const {
    using Stored = typename Slot<S>::Stored;
    constexpr int reals = Slot<S>::reals, run = lanes * reals;
    const Stored* const start = reinterpret_cast<const Stored*>(starts[read]);
    const bool stays = !row.offset_of(read).step[0];
    const int from = stays ? place : row.wrapped(place + row.steps(read) + row.is_late(read));
    Wide<Stored> parts[reals];
    if (row.leaves_rank(read)) {
      Stored sites[run];
      bring_from_halo<S>(arg.geometry, row.number() + place, lesser(count, lanes), read,
                         *halo_of<Op>(arg, bound, S), sites);
      Order<S>::load(sites, parts);
    } else if (const int over = from + lanes - row.length; __builtin_expect(over <= 0, 1)) {
      Order<S>::load(start + from * reals, parts);
    } else {
      Wide<Stored> last[reals];
      Order<S>::load(start + (row.length - lanes) * reals, last), Order<S>::load(start, parts);
      each<reals>(
          [&](auto k) { parts[k.value] = joined<Stored>(last[k.value], parts[k.value], over); });
    }
    each<Count>(
        [&](auto k) { to[k.value] = Lanes::template cast<Work, Stored>(parts[first + k.value]); });
  }

  template <int S, int Count, int Modulus, int Remainder>
  LATRED_INLINE void put(int first, const Wide<Work> (&from)[Count]) const {
    using Stored = typename Slot<S>::Stored;
    Wide<Stored> parts[Count];
    each<Count>(
        [&](auto k) { parts[k.value] = Lanes::template cast<Stored, Work>(from[k.value]); });
    Stored* const sites = Slot<S>::address(bound.fields[S], row.number() + place, first);
    if constexpr (Count == Slot<S>::reals) {
      if (__builtin_expect(count >= lanes, 1)) return Order<S>::store(sites, parts);
    }
    each<lanes>([&](auto l) {
      if (l.value < count)
        each<Count>(
            [&](auto k) { sites[l.value * Slot<S>::reals + k.value] = parts[k.value][l.value]; });
    });
  }

  template <int R, class... Term>
  LATRED_INLINE void deposit(const Term&... terms) {
    (LATRED_MEMCPY(tile.terms[Index<R>{}].rows[deposited[R]++] + lane, &terms, sizeof terms), ...);
  }

  template <int K>
  LATRED_INLINE void summand(Wide<double> value) const {
    LATRED_MEMCPY(tile.summands[K] + lane, &value, sizeof value);
  }

  LATRED_INLINE Wide<i64> coordinate(int axis, i64 steps) const {
    if (axis) return Lanes::spread(row.coordinate(axis, 0, steps));
    if (!steps) return row.coordinate(0, place, 0) + (counting<i64>() << EvenOdd);
    return Lanes::template each<i64>([&](i64 l) { return row.coordinate(0, place + l, steps); },
                                     counting<i64>());
  }

 private:
  template <int S>
  using Order =
      Interleaving<typename Numbered<typename Slot<S>::Stored, lanes>::Type, Slot<S>::reals>;

  template <class T, int... K>
  LATRED_INLINE static Wide<T> counting(latred::Lanes<T, K...>*) {
    return Wide<T>{K...};
  }
  template <class T>
  LATRED_INLINE static Wide<T> counting() {
    return counting<T>(static_cast<typename Numbered<T, lanes>::Type*>(nullptr));
  }

  // The lanes of one vector from `first` on, and then those of another.
  template <class T>
  LATRED_INLINE static Wide<T> joined(Wide<T> a, Wide<T> b, int first) {
#ifdef __clang__
    const Wide<T> both[] = {a, b};
    LATRED_MEMCPY(&a, reinterpret_cast<const T*>(both) + first, sizeof a);
    return a;
#else
    using Word = typename Lanes::template Word<T>;
    return __builtin_shuffle(a, b, counting<Word>() + Word(first));
#endif
  }

  template <int S, class Stored>
  __attribute__((noinline)) static void bring_from_halo(const Geometry& geometry, i64 first,
                                                        int count, int read, const HaloRef& halo,
                                                        Stored* to) {
    for (int l = 0; l < lanes; ++l) {
      const i64 site =
          Row<Op, EvenOdd>::in_halo(geometry, first + lesser(l, count - 1), read, halo);
      LATRED_MEMCPY(to + l * Slot<S>::reals, Slot<S>::address(halo.field, site, 0),
                    Slot<S>::reals * sizeof *to);
    }
  }
};

// A row has at least Most sites.
template <int Most, int EvenOdd>
struct InRows {
  // Takes sites from `item` on, while a tile has room for their terms, and returns their number.
  template <class Map, int Room, class Op, class Tile>
  LATRED_INLINE static int apply(const typename Op::Arg& arg, const Geometry& geometry,
                                 const Unit& unit, const Bound<Op>& bound, i64& item, Tile& tile) {
    using Seen = RowSite<Op, Tile, Most, EvenOdd>;
    int taken = 0;
    const auto has_room = [&] {
      return Op::Terms::size + Op::site_sums == 0 || taken + Seen::lanes <= Room;
    };
    while (item < unit.end && has_room()) {
      const Run run = Map::locate(arg.layout, unit, item);
      const i64 last = lesser(unit.end, item + run.count);
      Row<Op, EvenOdd> row(geometry, run.index);
      const char* starts[Op::read_count + 1];
      each_read<Op>([&](int read, auto s) {
        using Slot = At<decltype(s), typename Op::Slots>;
        const i64 start = row.template start<Slot>(read, unit.segment);
        starts[read] =
            reinterpret_cast<const char*>(Slot::address(bound.fields[s.value], start, 0));
      });
      const bool is_taken = !Op::has_halos || is_swept(row.first);
      for (int more = row.alike_ahead();; row.go_on(1)) {
        const int end = lesser<i64>(row.length, row.place + last - item);
        int place = is_taken ? row.place : end;
        LATRED_NO_UNROLL
        for (int count; place < end && has_room(); place += count, taken += count) {
          count = lesser(Seen::lanes, end - place);
          Seen site{arg, bound, row, starts, tile, place, count, taken};
          bound.op.apply(site);
        }
        item += place - row.place;
        if (--more < 0 || item == last || !has_room()) break;
        each_read<Op>([&](int read, auto s) {
          using Slot = At<decltype(s), typename Op::Slots>;
          starts[read] += row.length * Slot::reals * sizeof(typename Slot::Stored);
        });
      }
    }
    return taken;
  }

 private:
  template <class Op, class Visit>
  LATRED_INLINE static void each_read(const Visit& visit) {
    each<Op::read_count>([&](auto read) {
      each<Op::Slots::size>([&](auto s) {
        if (Op::read(read.value).slot == s.value) visit(read.value, s);
      });
    });
  }
};

}  // namespace latred
