// A tile of sites for a functor that fetches. It takes a vector of them at a time.
#pragma once

#include "cpu/places.h"
#include "cpu/site_lanes.h"

namespace latred {

// What the functor sees.
template <class Op, int Tile, class Rows>
struct FetchingSite {
  using Work = typename Op::Work;
  using Lanes = SiteLanes<Work>;
  template <class T>
  using Wide = typename Lanes::template Wide<T>;
  template <int S>
  using Slot = At<Index<S>, typename Op::Slots>;
  static constexpr int lanes = Lanes::count;

  const typename Op::Arg& arg;
  const Bound<Op>& bound;
  Rows& tile;
  const int lane, count;  // the first, and how many from there on have a site of their own
  int deposited[Op::Terms::size + 1] = {};
  int bytes_ahead = 0;

  template <class T, int Start, int Size>
  struct Buffer {
    FetchingSite& site;
    Wide<T>* const values = reinterpret_cast<Wide<T>*>(site.tile.buffers + Start);
    LATRED_INLINE Wide<T>& operator[](int k) const { return values[k]; }
  };

  // Large sites are loaded in bursts, which a processor does not foresee. So each iteration
  // asks for two more lines of the next vector's sites.
  LATRED_INLINE void look_ahead() {
    each<Op::Slots::size>([&](auto s) {
      using Format = Slot<decltype(s)::value>;
      constexpr int bytes = Format::reals * sizeof(typename Format::Stored);
      if constexpr (Format::in_a_row && Format::has_the_calls_sites && bytes >= 1024) {
        const auto* next = Format::address(bound.fields[s.value], tile.places.own[lane] + lanes, 0);
        prefetch<2>(u64(next) + lesser(bytes_ahead, lanes * bytes), 128);
      }
    });
    bytes_ahead = lesser(bytes_ahead + 128, 1 << 30);
  }

  static constexpr int team = 1;
  LATRED_INLINE static int first_iteration() { return 0; }

  template <int N, int Parts>
  LATRED_INLINE static Matrices<Lanes, Work, N, Parts> matrices() {
    return {};
  }

  template <int S, int Count, int Modulus, int Remainder>
  LATRED_INLINE void request(int, int, int) const {}

  template <int S, int Count, int Modulus, int Remainder, int Later>
  LATRED_INLINE void fetch(int read, int first, int, Wide<Work>* to) const {
    const i64* sites = tile.places.of_read[read] + lane;
    if constexpr (Count <= 4) gather<Slot<S>, Count>(bound.fields[S], halo(S), sites, first, to);
    else gather_apart<Slot<S>, Count>(bound.fields[S], halo(S), sites, first, to);
  }

  template <int S, int Count, int Modulus, int Remainder>
  LATRED_INLINE void put(int first, const Wide<Work> (&from)[Count]) const {
    using Stored = typename Slot<S>::Stored;
    using Transpose = Transposer<typename Numbered<Stored, lanes>::Type>;
    const auto& field = bound.fields[S];
    const i64* sites = tile.places.own + lane;
    Wide<Stored> values[Count];
    for (int k = 0; k < Count; ++k) values[k] = Lanes::template cast<Stored, Work>(from[k]);
    if constexpr (Slot<S>::in_a_row && Transpose::is_possible && Count >= Transpose::run) {
      if (count >= lanes) {
        Stored* starts[lanes];
        each<lanes>(
            [&](auto l) { starts[l.value] = Slot<S>::address(field, sites[l.value], first); });
        for (int k = 0; k < Count; k += Transpose::run) {
          const int from = lesser(k, Count - Transpose::run);
          Transpose::store(starts, from, values + from);
        }
        return;
      }
    }
    if (count >= lanes && are_pairs_in_a_row<Slot<S>, Count>(sites, first)) {
      for (int k = 0; k + 1 < Count; k += 2)
        Transpose::store_pairs(Slot<S>::address(field, sites[0], first + k), values + k);
      return;
    }
    LATRED_NO_UNROLL
    for (int l = 0; l < lesser(count, lanes); ++l) {
      LATRED_NO_UNROLL
      for (int k = 0; k < Count; ++k) *Slot<S>::address(field, sites[l], first + k) = values[k][l];
    }
  }

  template <int S, class Values>
  __attribute__((noinline, flatten)) void encode(const Values& values) const {
    using Format = Slot<S>;
    const auto single = [&](int k) { return Lanes::template cast<float, Work>(values[k]); };
    Wide<i32> peak = {};
    for (int k = 0; k < Format::reals; ++k) {
      const Wide<i32> magnitude = Wide<i32>(single(k)) & 0x7fffffff;
      peak = peak < magnitude ? magnitude : peak;
    }
    const auto factor =
        Lanes::template each<float>([](i32 peak) { return Format::factor(peak); }, peak);
    const i64* sites = tile.places.own + lane;
    const int taken = lesser(count, lanes);
    for (int l = 0; l < taken; ++l) bound.fields[S].scales[sites[l]] = Format::scale(peak[l]);
    LATRED_NO_UNROLL
    for (int k = 0; k < Format::reals; ++k) {
      const auto codes = Lanes::template each<i32>(
          [](float x, float factor) { return Format::encode(x, factor); }, single(k), factor);
      auto* plane = Format::address(bound.fields[S], 0, k);
      for (int l = 0; l < taken; ++l) plane[sites[l] * Format::run] = codes[l];
    }
  }

  // A copy moves the codes, since encoding a site anew could move its scale by a rounding.
  template <int S, int From>
  LATRED_INLINE void move(int read) const {
    for (int l = 0; l < lesser(count, lanes); ++l)
      codes_in_lane<S, From>(read, l).store(bound.fields[S], tile.places.own[lane + l]);
  }

  // The same in two steps, between which the source may be stored to.
  template <int S>
  using Codes = Pack<Slot<S>, Slot<S>::reals>;

  template <int S, int From>
  LATRED_INLINE Wide<Codes<S>> codes(int read) const {
    Wide<Codes<S>> codes;
    for (int l = 0; l < lanes; ++l) codes[l] = codes_in_lane<S, From>(read, l);
    return codes;
  }

  template <int S>
  LATRED_INLINE void put_codes(const Wide<Codes<S>>& codes) const {
    for (int l = 0; l < lesser(count, lanes); ++l)
      codes[l].store(bound.fields[S], tile.places.own[lane + l]);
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
    Wide<i32> here;
    LATRED_MEMCPY(&here, tile.coordinates[axis] + lane, sizeof here);
    if (!steps) return Lanes::template cast<i64, i32>(here);
    return Lanes::template each<i64>(
        [&](int x) { return moved_coordinate(arg.geometry, axis, x, steps); }, here);
  }

 private:
  LATRED_INLINE const HaloRef* halo(int slot) const { return halo_of<Op>(arg, bound, slot); }

  template <int S, int From>
  LATRED_INLINE Codes<S> codes_in_lane(int read, int l) const {
    const i64 site = tile.places.of_read[read][lane + l];
    Codes<S> pack;
    if (site < 0) pack.load(halo(From)->field, ~site);
    else pack.load(bound.fields[From], site);
    return pack;
  }

  // The reads make more streams than a processor follows. Each lane's next site mostly lies a
  // vector further on, at any offset, so a load asks for the same line of that site.
  template <class Format, class Stored>
  LATRED_INLINE static void ask_for_next(Stored* const* starts, int k) {
    if constexpr (Format::reals * sizeof(Stored) <= 1536) {
      // Not `prefetch`, whose asm statements would slow GCC's transposes.
      LATRED_UNROLL_FULLY
      for (int l = 0; l < lanes; ++l) __builtin_prefetch(starts[l] + lanes * Format::reals + k);
    }
  }

  LATRED_INLINE static bool follow_each_other(const i64* sites) {
    i64 gaps = sites[0] < 0;
    for (int l = 0; l < lanes; ++l) gaps |= sites[l] - sites[0] - l;
    return !gaps;
  }

  // Whether these are complex numbers in planes, whose sites follow one another.
  template <class Format, int Count>
  LATRED_INLINE static bool are_pairs_in_a_row(const i64* sites, int first) {
    return plane_reals<Format> == 2 && Count % 2 == 0 && first % 2 == 0 && follow_each_other(sites);
  }

  template <class Format, int Count, class Ref>
  __attribute__((noinline, flatten)) static void gather_apart(const Ref& field, const HaloRef* halo,
                                                              const i64* sites, int first,
                                                              Wide<Work>* __restrict to) {
    gather<Format, Count>(field, halo, sites, first, to);
  }

  template <class Format, int Count, class Ref>
  LATRED_INLINE static void gather(const Ref& field, const HaloRef* halo, const i64* sites,
                                   int first, Wide<Work>* to) {
    using Stored = typename Format::Stored;
    using Transpose = Transposer<typename Numbered<If<Format::fixed, float, Stored>, lanes>::Type>;
    const auto address = [&](int l, int k) {
      if (Op::has_halos && sites[l] < 0) return Format::Dense::address(halo->field, ~sites[l], k);
      return Format::address(field, sites[l], k);
    };
    if constexpr (Format::fixed) {
      const auto scales = by_lanes<float>([&](int l) {
        return Op::has_halos && sites[l] < 0 ? halo->field.scales[~sites[l]]
                                             : field.scales[sites[l]];
      });
      decode<Format, Count>(address, first, follow_each_other(sites), scales, to);
    } else if constexpr (Format::in_a_row && Transpose::is_possible && Count >= Transpose::run) {
      Stored* starts[lanes];
      each<lanes>([&](auto l) { starts[l.value] = address(l.value, first); });
      LATRED_UNROLL_FULLY
      for (int k = 0; k < Count; k += Transpose::run) {
        const int from = lesser(k, Count - Transpose::run);
        if (k * sizeof(Stored) % 64 == 0) ask_for_next<Format>(starts, from);
        Wide<Stored> values[Transpose::run];
        Transpose::load(starts, from, values);
        each<Transpose::run>([&](auto j) {
          to[from + j.value] = Lanes::template cast<Work, Stored>(values[j.value]);
        });
      }
    } else if (are_pairs_in_a_row<Format, Count>(sites, first)) {
      for (int k = 0; k + 1 < Count; k += 2) {
        const Stored* pairs = Format::address(field, sites[0], first + k);
        Wide<Stored> parts[2];
        prefetch<2>(u64(pairs + 2 * lanes), sizeof parts);
        Transpose::load_pairs(pairs, parts);
        for (int j = 0; j < 2; ++j) to[k + j] = Lanes::template cast<Work, Stored>(parts[j]);
      }
    } else {
      for (int k = 0; k < Count; ++k)
        to[k] = by_lanes<Work>([&](int l) { return *address(l, first + k); });
    }
  }

  // The codes of an element are loaded as one word, and shifted apart.
  template <class Format, int Count, class Address>
  LATRED_INLINE static void decode(const Address& address, int first, bool is_one_load,
                                   const Wide<float>& scales, Wide<Work>* to) {
    using Code = typename Format::Stored;
    constexpr int parts = Format::run, bits = 8 * sizeof(Code);
    static_assert(parts <= 2);
    using Word = If<parts == 1, Code, If<bits == 8, i16, i32>>;
    using Unsigned = typename Numbered<u32, lanes>::Type::Vector;
    LATRED_NO_UNROLL
    for (int k = -(first % parts); k < Count; k += parts) {
      const auto word = [&](int l) { return reinterpret_cast<Word*>(address(l, first + k)); };
      prefetch<2>(u64(word(0) + 2 * lanes), 1);
      typename Numbered<Word, lanes>::Type row;
      if (is_one_load) LATRED_MEMCPY(&row, word(0), sizeof row);
      const auto words = Unsigned(is_one_load ? row.template as<i32>().v
                                              : by_lanes<i32>([&](int l) { return *word(l); }));
      for (int j = greater(0, -k); j < lesser(parts, Count - k); ++j) {
        const auto codes = Wide<i32>(words << (32 - bits * (j + 1))) >> (32 - bits);
        to[k + j] =
            Lanes::template cast<Work, float>(Lanes::template cast<float, i32>(codes) * scales);
      }
    }
  }

  template <class T, class Value, int... L>
  LATRED_INLINE static Wide<T> by_lanes(const Value& value, latred::Lanes<T, L...>*) {
    return Wide<T>{T(value(L))...};
  }
  template <class T, class Value>
  LATRED_INLINE static Wide<T> by_lanes(const Value& value) {
    return by_lanes<T>(value, static_cast<typename Numbered<T, lanes>::Type*>(nullptr));
  }
};

}  // namespace latred
