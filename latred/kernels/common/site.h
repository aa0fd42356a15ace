// A site of the lattice: its coordinates, its neighbours, and where fields keep them.
#pragma once

#include "common/arithmetic.h"

namespace latred {

// Where a site lies in the fields: in one half of the order, on one slice of a fifth dimension.
struct Place {
  int parity, slice;
  i64 index;
};

// The steps along four axes and the fifth dimension. Each is shorter than the way round.
struct Offset {
  int step[5];

  LATRED_INLINE bool is_zero() const { return !(step[0] | step[1] | step[2] | step[3] | step[4]); }
  LATRED_INLINE bool may_leave(const Geometry& geometry, int axis) const {
    return step[axis] > 0 ? int(geometry.ahead[axis])
                          : step[axis] < 0 && int(geometry.behind[axis]);
  }
  LATRED_INLINE bool may_leave(const Geometry& geometry) const {
    return may_leave(geometry, 0) || may_leave(geometry, 1) || may_leave(geometry, 2) ||
           may_leave(geometry, 3);
  }
};

// If a site lies on another rank, `face` is the lowest axis on which the way there leaves this one,
// and `index` counts the sites that leave on it. A halo's table starts with an entry for each read
// and face, which says where in the table the halo's sites for them are listed.
struct Neighbour : Place {
  int face, read;

  LATRED_INLINE bool is_remote() const { return face >= 0; }
  LATRED_INLINE i64 in_halo(const HaloRef& halo) const {
    return halo.table[halo.table[4 * read + face] + index];
  }
};

// Axis 4 is the fifth dimension. One that the lattice lacks has the extent 1.
struct Site : Place {
  const Geometry& geometry;
  int local[4];
  bool has_halos = true;  // A kernel that knows better sets this, and is then shorter.

  // Site i of the outputs, which hold the halves from geometry.first_parity on.
  LATRED_INLINE Site(const Geometry& geometry, i64 i) : geometry(geometry) {
    u64 within = i;
    u32 block = divide_out(within, geometry.half_volume, geometry.half_volume_inverse);
    parity =
        geometry.first_parity + divide_out_short(block, geometry.slices, geometry.slices_inverse);
    index = within, slice = block;

    const u32 even_odd = geometry.even_odd;
    u32 rest = within;
    LATRED_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      u32 digit = rest;
      rest = divide_out_short(digit, u32(geometry.extent[axis]) >> (axis ? 0 : even_odd),
                              geometry.extent_inverse[axis]);
      local[axis] = digit;
    }
    local[3] = rest;
    const u32 sum =
        parity + u32(geometry.origin[0]) + coordinate(1) + coordinate(2) + coordinate(3);
    local[0] = (local[0] << even_odd) + (sum & even_odd);
  }

  LATRED_INLINE Site(const Geometry& geometry, const Place& place, const int (&at)[4])
      : Place(place), geometry(geometry), local{at[0], at[1], at[2], at[3]} {}

  // Coordinates and extents are those of the whole lattice, whatever the ranks.
  LATRED_INLINE int coordinate(int axis) const {
    return u32(axis) < 4 ? geometry.origin[axis] + local[axis] : axis == 4 ? slice : 0;
  }
  LATRED_INLINE int extent(int axis) const {
    return u32(axis) < 4 ? geometry.global_extent[axis] : axis == 4 ? geometry.slices : 1;
  }

  // The site's number on the whole lattice, with x fastest and the fifth dimension slowest.
  LATRED_INLINE i64 number() const {
    i64 number = slice;
    LATRED_UNROLL
    for (int axis = 3; axis >= 0; --axis) number = number * extent(axis) + coordinate(axis);
    return number;
  }

  LATRED_INLINE bool leaves_rank(int axis, int step) const {
    return u32(axis) < 4 && geometry.extent[axis] != extent(axis) &&
           u32(local[axis] + step) >= u32(geometry.extent[axis]);
  }

  // Whether some read from here needs a halo.
  LATRED_INLINE bool is_on_boundary() const {
    bool found = false;
    each<4>([&](auto k) {
      constexpr int d = k.value;
      found |= (local[d] < int(geometry.behind[d])) |
               (local[d] >= int(geometry.extent[d] - geometry.ahead[d]));
    });
    return found;
  }

  // The site at an offset. The lattice is periodic, and so is a rank's share where it has no halo.
  // A caller that knows this site to be in the interior need not have halos looked for.
  template <bool MayLeave = true>
  LATRED_INLINE Neighbour shifted(const Offset& offset, int read) const {
    u32 volume = 0, sum = 0;
    int face = -1;
    LATRED_UNROLL_FULLY
    for (int d = 3; d >= 0; --d) {
      const int length = geometry.extent[d], step = offset.step[d], x = local[d] + step;
      const int wrap = step > 0 && x >= length ? -length : step < 0 && x < 0 ? length : 0;
      if (MayLeave && wrap && offset.may_leave(geometry, d)) face = d;
      volume = volume * length + (x + wrap), sum += u32(geometry.origin[d]) + (x + wrap);
    }
    const int slices = geometry.slices, s = slice + offset.step[4];
    const int there = offset.step[4] > 0 && s >= slices ? s - slices
                      : offset.step[4] < 0 && s < 0     ? s + slices
                                                        : s;
    const i64 place = MayLeave && face >= 0 ? number_on(face, offset) : volume >> geometry.even_odd;
    return {{int(sum & geometry.even_odd), there, place}, face, read};
  }

  // The next site forward (step 1) or backward (step -1). A site kernel's halos reach no further,
  // so any other step has no number as a read, and loads as NaN.
  LATRED_INLINE Neighbour neighbour(int axis, int step) const {
    if (u32(axis) > 4 || (step != 1 && step != -1)) return {{}, -1, 2 * 5};
    Offset offset;
    each<5>([&](auto d) { offset.step[d.value] = d.value == axis ? step : 0; });
    const int read = 2 * axis + (step > 0);
    return has_halos ? shifted(offset, read) : shifted<false>(offset, read);
  }

 private:
  // Its number among the sites that leave on this axis, whose layers count inward from the face.
  LATRED_INLINE u32 number_on(int face, const Offset& offset) const {
    u32 number = slice;
    LATRED_UNROLL_FULLY
    for (int d = 3; d >= 0; --d) {
      const int length = geometry.extent[d], step = offset.step[d];
      const int layers = d == face ? lesser(greater(step, -step), length) : length;
      number = number * layers + (d == face && step > 0 ? length - 1 - local[d] : local[d]);
    }
    return number;
  }
};

// A coordinate, so many steps on. On `.local` fields, the way leads round this rank's share.
LATRED_INLINE i64 moved_coordinate(const Geometry& geometry, int axis, int coordinate, i64 steps) {
  const i64 start = axis < 4 && geometry.is_alone ? geometry.origin[axis] : 0;
  const i64 period = axis == 4           ? geometry.slices
                     : geometry.is_alone ? geometry.extent[axis]
                                         : geometry.global_extent[axis];
  const i64 moved = coordinate - start + steps, near = moved < 0         ? moved + period
                                                       : moved >= period ? moved - period
                                                                         : moved;
  return start + (u64(near) < u64(period) ? near : (moved % period + period) % period);
}

// Where a field keeps a site of this rank. It holds all sites, or with `is_half` one parity.
LATRED_INLINE i64 place_in_field(const Geometry& geometry, const Place& place, bool is_half,
                                 bool has_fifth) {
  const i64 half = is_half ? 0 : place.parity;
  return (has_fifth ? half * geometry.slices + place.slice : half) * geometry.half_volume +
         place.index;
}

// Over ranks, one launch takes the interior while the halos travel, and another the boundary.
LATRED_INLINE bool is_swept(const Site& site) {
  return site.geometry.sweep == all_sites ||
         site.is_on_boundary() == (site.geometry.sweep == boundary);
}

}  // namespace latred
