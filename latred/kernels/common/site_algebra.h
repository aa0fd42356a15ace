// What the devices' kernels for whole sites share. Such a functor's `apply` loads, stores and hands
// over terms through a site that the kernel gives it. Beside its Terms it has `site_sums` sums for
// the results that are arrays, whose accumulators end each record.
#pragma once

#include "common/matrices.h"
#include "common/momenta.h"
#include "common/segments.h"
#include "common/storage.h"

namespace latred {

template <int First, int End>
struct Reals {
  static constexpr int first = First, count = End - First;
};

// Which of the call's sites have one value of a field: those along a fifth dimension, or a box's.
enum class Sharing { NONE, FIFTH, BOX };

// Which sites a field holds: those of the call on all sites or on one parity, or more than that.
enum class Holding { ALL, ONE_PARITY, BOTH_PARITIES };

// A field, with the reals of its site that are staged: those that come in, that go out, and that
// need room between.
template <class Format, class In, class Out, class Held, Sharing Shared, Holding Holds>
struct Touched : Format {
  using Inward = In;
  using Outward = Out;
  using Room = Held;
  static constexpr Sharing sharing = Shared;
  static constexpr bool has_the_calls_sites =
      Shared == Sharing::NONE && Holds != Holding::BOTH_PARITIES;

  // Where it keeps site i of the call.
  LATRED_INLINE static i64 site_of(const Geometry& geometry, i64 i, i64 segment) {
    if (Shared == Sharing::BOX) return segment;
    if (Holds == Holding::BOTH_PARITIES) i += geometry.first_parity * geometry.sites;
    if (Shared == Sharing::NONE) return i;
    const u32 run = u64(i) / u64(geometry.half_volume);
    return i - (run - run / u32(geometry.slices)) * geometry.half_volume;
  }

  LATRED_INLINE static i64 place_of(const Geometry& geometry, const Place& place) {
    return place_in_field(geometry, place, Holds == Holding::ONE_PARITY, Shared == Sharing::NONE);
  }
};

// A functor that fetches has a list of the fields and offsets that it reads.
struct Read {
  int slot;
  Offset offset;
};

template <class Op>
LATRED_INLINE Offset offset_of_read(const Geometry& geometry, int read) {
  if constexpr (!Op::has_open_offset) return Op::read(read).offset;
  const auto& step = geometry.offset;
  return {{int(step[0]), int(step[1]), int(step[2]), int(step[3]), int(step[4])}};
}

template <class Op>
LATRED_INLINE const HaloRef* halo_of(const typename Op::Arg& arg, const Bound<Op>& bound,
                                     int slot) {
  if constexpr (Op::has_halos) return arg.halos + (bound.fields - arg.fields) + slot;
  else return nullptr;
}

// Over ranks, each stretch of sites has a unit for its interior and one for its boundary, and each
// of two launches takes one kind. Returns whether this launch takes the unit with this index.
template <class Op>
LATRED_INLINE bool sweeps(const typename Op::Arg& arg, u32 index, Unit& unit) {
  if (!Op::has_halos || arg.geometry.sweep == all_sites) return true;
  if (arg.geometry.sweep == no_sites) return false;
  const u32 number = index / u32(arg.layout.segments);
  unit.begin = number / 2 * arg.layout.unit_stride;
  unit.end = lesser(unit.begin + arg.layout.unit_length, arg.layout.length);
  return number % 2 == (arg.geometry.sweep == boundary);
}

template <class Op, class = void>
constexpr int site_sums_of = 0;
template <class Op>
constexpr int site_sums_of<Op, decltype(void(Op::site_sums))> = Op::site_sums;

// Sum k among those that end record i.
template <class Op, class Count>
LATRED_INLINE Bins<Count>& site_sum(void* records, i64 i, int k) {
  constexpr int bytes = sizeof(Count) == 8 ? Op::partial_bytes : Op::total_bytes;
  return reinterpret_cast<Bins<Count>*>(static_cast<char*>(records) +
                                        (i + 1) * bytes)[k - Op::site_sums];
}

template <class Op>
LATRED_INLINE void complete_site_sum(const typename Op::Arg& arg, i64 segment, int k,
                                     const Bins<i128>& total) {
  if (arg.completion.totals) site_sum<Op, i128>(arg.completion.totals, segment, k) = total;
  else *Op::place(k, arg.complete, segment) = rounded(total);
}

// They are completed before the Terms, and so have a counter of their own.
LATRED_INLINE u32* site_sum_arrivals(const Completion& completion, const Layout& layout,
                                     i64 segment) {
  return completion.arrivals + 1 + layout.segments + segment;
}

}  // namespace latred
