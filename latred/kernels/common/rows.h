// A row of the lattice along x, in one half of the order. Its sites lie side by side in every
// field, and so do their neighbours at any offset, which are therefore found once for the row.
#pragma once

#include "common/site_algebra.h"

namespace latred {

// No rank's share ends within a row, and a field has fewer than 2³² sites.
template <class Op, int EvenOdd>
struct Row {
  Site first;
  const int length = u32(first.geometry.extent[0]) >> EvenOdd;
  int place = first.local[0] >> EvenOdd;
  const u32 plane;  // the number of the first site with its z and t

  // The row that has site i of the call, at `place`.
  LATRED_INLINE Row(const Geometry& geometry, u32 i)
      : first(geometry, i), plane(i - place - first.local[1] * length) {
    first.local[0] &= EvenOdd;
  }

  LATRED_INLINE Offset offset_of(int read) const {
    return offset_of_read<Op>(first.geometry, read);
  }

  // That of its first site.
  LATRED_INLINE u32 number() const { return plane + first.local[1] * length; }

  // To a later row of its plane.
  LATRED_INLINE void go_on(int rows) {
    first.local[0] ^= rows & EvenOdd, first.local[1] += rows, place = 0;
  }

  // How many of the next rows have every start one row further on than the last has.
  LATRED_INLINE int alike_ahead() const {
    int behind = 0, ahead = 0;
    each<Op::read_count>([&](auto read) {
      const int step = offset_of(read.value).step[1];
      behind = greater(behind, -step), ahead = greater(ahead, step);
    });
    return first.local[1] < behind ? 0 : first.geometry.extent[1] - 1 - ahead - first.local[1];
  }

  // Where a field keeps the row that a read leads to. Most of this is the same for a whole plane.
  template <class Slot>
  LATRED_INLINE u32 start(int read, i64 segment) const {
    const Geometry& geometry = first.geometry;
    const Offset offset = offset_of(read);
    const auto there = [&](int d) {
      return stepped(d < 4 ? first.local[d % 4] : first.slice, offset.step[d],
                     d < 4 ? geometry.extent[d % 4] : geometry.slices);
    };
    const int y = there(1), z = there(2), t = there(3);
    if (offset.is_zero()) return u32(Slot::site_of(geometry, plane, segment)) + y * length;
    const int way =
        offset.step[0] + (y - first.local[1]) + (z - first.local[2]) + (t - first.local[3]);
    const u32 planes = t * u32(geometry.extent[2]) + z, sites = u32(geometry.extent[1]) * length;
    const Place place{(first.parity + way) & EvenOdd, there(4), planes * sites};
    return u32(Slot::place_of(geometry, place)) + y * length;
  }

  // A read leads so many places along that row, or one more if it `is_late`.
  LATRED_INLINE int steps(int read) const { return offset_of(read).step[0] >> EvenOdd; }
  LATRED_INLINE bool may_be_late(int read) const { return offset_of(read).step[0] & EvenOdd; }
  LATRED_INLINE bool is_late(int read) const { return may_be_late(read) && first.local[0]; }

  // No step goes further than once round.
  LATRED_INLINE int wrapped(int place) const {
    return place < 0 ? place + length : place >= length ? place - length : place;
  }

  LATRED_INLINE bool leaves_rank(int read) const {
    if (!Op::has_halos || !offset_of(read).may_leave(first.geometry)) return false;
    return first.shifted(offset_of(read), read).is_remote();
  }

  // Where a halo keeps the site that such a read leads to from site i of the call.
  LATRED_APART static i64 in_halo(const Geometry& geometry, i64 i, int read, const HaloRef& halo) {
    return Site(geometry, i).shifted(offset_of_read<Op>(geometry, read), read).in_halo(halo);
  }

  LATRED_INLINE i64 coordinate(int axis, int place, i64 steps) const {
    const int here = first.coordinate(axis) + (axis ? 0 : place << EvenOdd);
    return steps ? moved_coordinate(first.geometry, axis, here, steps) : here;
  }

 private:
  LATRED_INLINE static int stepped(int x, int step, int extent) {
    x += step;
    return step > 0 && x >= extent ? x - extent : step < 0 && x < 0 ? x + extent : x;
  }
};

}  // namespace latred
