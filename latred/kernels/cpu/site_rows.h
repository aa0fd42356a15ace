// A tile of one field's sites, with a row for each real number, so that vector lanes run over
// sites.
#pragma once

#include "common/site_algebra.h"
#include "cpu/lanes.h"

namespace latred {

// Turns four runs of four numbers into their columns, whose type may be wider.
template <class S, class T, class From, class To>
LATRED_INLINE void transpose_four(const From& from, const To& to) {
  using Four = typename Lanes<T, 0, 1, 2, 3>::Vector;
  const auto get = [&](int k) {
    Lanes<S, 0, 1, 2, 3> run;
    LATRED_MEMCPY(&run, from(k), sizeof run);
    Four four = run.template as<T>().v;
    if constexpr (sizeof(S) < sizeof(T) && sizeof four <= vector_bytes) pin(four);
    return four;
  };
  const auto put = [&](int k, Four column) { LATRED_MEMCPY(to(k), &column, sizeof column); };
  const Four a = get(0), b = get(1), c = get(2), d = get(3);
  if constexpr (sizeof(T) == 8) {  // each width has its own cheap shuffles
    const Four even_ab = LATRED_SHUFFLE(a, b, 0, 4, 2, 6),
               odd_ab = LATRED_SHUFFLE(a, b, 1, 5, 3, 7);
    const Four even_cd = LATRED_SHUFFLE(c, d, 0, 4, 2, 6),
               odd_cd = LATRED_SHUFFLE(c, d, 1, 5, 3, 7);
    put(0, LATRED_SHUFFLE(even_ab, even_cd, 0, 1, 4, 5)),
        put(1, LATRED_SHUFFLE(odd_ab, odd_cd, 0, 1, 4, 5));
    put(2, LATRED_SHUFFLE(even_ab, even_cd, 2, 3, 6, 7)),
        put(3, LATRED_SHUFFLE(odd_ab, odd_cd, 2, 3, 6, 7));
  } else {
    const Four low_ab = LATRED_SHUFFLE(a, b, 0, 4, 1, 5),
               high_ab = LATRED_SHUFFLE(a, b, 2, 6, 3, 7);
    const Four low_cd = LATRED_SHUFFLE(c, d, 0, 4, 1, 5),
               high_cd = LATRED_SHUFFLE(c, d, 2, 6, 3, 7);
    put(0, LATRED_SHUFFLE(low_ab, low_cd, 0, 1, 4, 5)),
        put(1, LATRED_SHUFFLE(low_ab, low_cd, 2, 3, 6, 7));
    put(2, LATRED_SHUFFLE(high_ab, high_cd, 0, 1, 4, 5)),
        put(3, LATRED_SHUFFLE(high_ab, high_cd, 2, 3, 6, 7));
  }
}

// The site of each lane.
struct InARow {
  i64 start;
  LATRED_INLINE i64 operator[](int lane) const { return start + lane; }
};

template <class Slot, int Tile, class Value = If<Slot::fixed, float, typename Slot::Stored>,
          bool Prefetches = true>
struct alignas(64) SiteRows {
  using Stored = typename Slot::Stored;
  static constexpr int prefetch_bytes = 4096;
  Value rows[greater(Slot::Room::count, 1)][Tile];

  LATRED_INLINE Value* row(int k) { return rows[k - Slot::Room::first]; }

  template <bool Inward, class Ref, class Sites>
  LATRED_INLINE void move(const Ref field, const Sites sites, int count) {
    using Moved = If<Inward, typename Slot::Inward, typename Slot::Outward>;
    if constexpr (Moved::count == 0) return;
    else if constexpr (!Slot::fixed) move_plain<Inward>(field, sites, count, Moved{});
    else if constexpr (Inward) decode(field, sites, count, Moved{});
    else encode(field, sites, count);
  }

  template <bool Inward, class Ref, class Sites, class Moved>
  LATRED_INLINE void move_plain(const Ref& field, const Sites sites, int count, Moved) {
    constexpr int end = Moved::first + Moved::count,
                  in_fours = Slot::stepped ? 0 : Moved::count / 4 * 4;
    const int lanes = in_fours ? count / 4 * 4 : 0;
    for (int lane = 0; lane < lanes; lane += 4) {
      LATRED_UNROLL_FULLY
      for (int k = Moved::first; k < Moved::first + in_fours; k += 4) {
        const auto theirs = [&](int j) { return Slot::address(field, sites[lane + j], k); };
        const auto ours = [&](int j) { return row(k + j) + lane; };
        if (Inward && Prefetches)
          prefetch<2>(u64(theirs(0) + 3 * k) + prefetch_bytes + 4 * Slot::reals * sizeof(Stored),
                      16 * sizeof(Stored));
        if constexpr (Inward) transpose_four<Stored, Value>(theirs, ours);
        else transpose_four<Value, Stored>(ours, theirs);
      }
    }
    const auto move_one = [&](int lane, int k) {
      Stored& theirs = *Slot::address(field, sites[lane], k);
      if constexpr (Inward) row(k)[lane] = theirs;
      else theirs = row(k)[lane];
    };
    LATRED_INDEPENDENT
    for (int lane = 0; lane < count; ++lane) {
      for (int k = Moved::first + in_fours; k < end; ++k) move_one(lane, k);
    }
    LATRED_NO_UNROLL
    for (int k = 0; k < (count - lanes) * in_fours; ++k)
      move_one(lanes + k / greater(in_fours, 1), Moved::first + k % greater(in_fours, 1));
  }

  template <class Ref, class Sites, class Moved>
  LATRED_INLINE void decode(const Ref& field, const Sites sites, int count, Moved) {
    LATRED_NO_UNROLL
    for (int k = Moved::first; k < Moved::first + Moved::count; ++k) {
      const auto* codes = Slot::address(field, 0, k);
      for (int lane = 0; lane < count; ++lane)
        row(k)[lane] =
            Slot::template decode<float>(codes[sites[lane] * Slot::run], field.scales[sites[lane]]);
    }
  }

  template <class Ref, class Sites>
  LATRED_INLINE void encode(const Ref& field, const Sites sites, int count) {
    i32 peak[Tile] = {};
    float factor[Tile];
    LATRED_NO_UNROLL
    for (int k = 0; k < Slot::reals; ++k) {
      for (int lane = 0; lane < Tile; ++lane)
        peak[lane] = greater(peak[lane], Slot::magnitude(row(k)[lane]));
    }
    for (int lane = 0; lane < count; ++lane)
      field.scales[sites[lane]] = Slot::scale(peak[lane]), factor[lane] = Slot::factor(peak[lane]);
    LATRED_NO_UNROLL
    for (int k = 0; k < Slot::reals; k += Slot::run) {
      auto* codes = Slot::address(field, 0, k);
      for (int lane = 0; lane < count; ++lane) {
        for (int p = 0; p < Slot::run; ++p)
          codes[sites[lane] * Slot::run + p] = Slot::encode(row(k + p)[lane], factor[lane]);
      }
    }
  }
};

}  // namespace latred
