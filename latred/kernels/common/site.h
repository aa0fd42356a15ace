// A site of the lattice: its coordinates, its neighbours, and where fields keep them.
#pragma once

#include "common/base.h"

namespace latred {

// Where a site lies in the fields: in one part of the order or, if halo >= 0, on another rank.
struct Place {
  int parity, slice;
  i64 index, halo;
};

struct Neighbour : Place {
  int axis;  // of the step, or 5 if there is no such site
};

// Axis 4 is the fifth dimension. One that the lattice lacks has the extent 1.
struct Site : Place {
  const Geometry& geometry;
  int local[4];

  // Site i of the outputs, which hold the parts from geometry.first_parity on.
  LATRED_INLINE Site(const Geometry& geometry, i64 i) : geometry(geometry) {
    const u32 block = u64(i) / u64(geometry.part_volume);
    index = i - block * geometry.part_volume;
    slice = block % u32(geometry.slices);
    parity = geometry.first_parity + block / u32(geometry.slices);
    halo = -1;

    const u32 even_odd = geometry.even_odd, row = geometry.extent[0] >> even_odd;
    u32 rest = u32(index) / row;
    int sum = parity + geometry.origin[0];
    LATRED_UNROLL
    for (int axis = 1; axis < 4; ++axis) {
      local[axis] = rest % u32(geometry.extent[axis]);
      rest /= u32(geometry.extent[axis]);
      sum += coordinate(axis);
    }
    local[0] = (u32(index) % row << even_odd) + (sum & even_odd);
  }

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

  // The next site forward (step 1) or backward (step -1). The lattice is periodic. Halos reach no
  // further, so any other step loads as NaN, and cannot pass for a result.
  LATRED_INLINE Neighbour neighbour(int axis, int step) const {
    if (u32(axis) > 4 || (step != 1 && step != -1)) return {{}, 5};
    if (axis == 4) return {{parity, (slice + step + extent(4)) % extent(4), index, -1}, axis};
    i64 volume = 0, face = slice;
    int sum = 0;
    bool outside = false;
    LATRED_UNROLL
    for (int d = 3; d >= 0; --d) {
      const int length = geometry.extent[d];
      int x = local[d];
      if (d == axis) {
        x += step;
        outside = x < 0 || x >= length;
        x = x < 0 ? length - 1 : x >= length ? 0 : x;
      } else {
        face = face * length + x;
      }
      volume = volume * length + x;
      sum += geometry.origin[d] + x;
    }
    const i64 start = geometry.face_start[2 * axis + (step > 0)];
    return {{sum & int(geometry.even_odd), slice, volume >> geometry.even_odd,
             outside && start >= 0 ? start + face : -1},
            axis};
  }
};

}  // namespace latred
