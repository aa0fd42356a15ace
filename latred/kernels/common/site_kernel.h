// What a SiteKernel's function receives: its site, and an accessor for each field.
#pragma once

#include "common/complex.h"
#include "common/segments.h"
#include "common/storage.h"

namespace latred {

// Where a site lies in the fields: in one half of the lattice or, if halo >= 0, on another rank.
struct Place {
  int parity, slice;
  i64 index, halo;
};

struct Neighbour : Place {
  bool exists;
};

// Axes 0 to 3 are x, y, z and t.
struct Site : Place {
  const Geometry& geometry;
  int local[4];

  // Site i of the outputs, which hold the halves from geometry.first_parity on.
  LATRED_INLINE Site(const Geometry& geometry, i64 i) : geometry(geometry) {
    const u32 block = u64(i) / u64(geometry.half_volume);
    index = i - block * geometry.half_volume;
    slice = block % u32(geometry.slices);
    parity = geometry.first_parity + block / u32(geometry.slices);
    halo = -1;

    const u32 half_row = geometry.extent[0] / 2;
    u32 rest = u32(index) / half_row;
    int sum = parity + geometry.origin[0];
    LATRED_UNROLL
    for (int axis = 1; axis < 4; ++axis) {
      local[axis] = rest % u32(geometry.extent[axis]);
      rest /= u32(geometry.extent[axis]);
      sum += coordinate(axis);
    }
    local[0] = 2 * (u32(index) % half_row) + (sum & 1);
  }

  // Coordinates and extents are those of the whole lattice, whatever the ranks.
  LATRED_INLINE int coordinate(int axis) const { return geometry.origin[axis] + local[axis]; }
  LATRED_INLINE int extent(int axis) const { return geometry.global_extent[axis]; }

  // The site's number on the whole lattice, with x fastest and the fifth dimension slowest.
  LATRED_INLINE i64 number() const {
    i64 number = slice;
    LATRED_UNROLL
    for (int axis = 3; axis >= 0; --axis) number = number * extent(axis) + coordinate(axis);
    return number;
  }

  LATRED_INLINE bool leaves_rank(int axis, int step) const {
    return geometry.extent[axis] != extent(axis) && u32(local[axis] + step) >= u32(geometry.extent[axis]);
  }

  // The next site forward (step 1) or backward (step -1). The lattice is periodic. Halos reach no
  // further, so any other step loads as NaN, and cannot pass for a result.
  LATRED_INLINE Neighbour neighbour(int axis, int step) const {
    if (u32(axis) > 3 || (step != 1 && step != -1)) return {};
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
    return {{sum & 1, slice, volume / 2, outside && start >= 0 ? start + face : -1}, true};
  }
};

// One field, decoded to Real on loading and encoded on storing. A field that is not Sliced is the
// same on every slice of a fifth dimension.
template <class Slot, class Real, bool Stencil, bool BothParities, bool Sliced>
struct Accessor {
  static constexpr int size = Slot::reals / 2;
  using Values = Vector<Real, size>;
  const FieldRef &field, &halo;
  const Geometry& geometry;

  // The whole site, or Count elements from `first`, a multiple of Count.
  template <int Count = size>
  LATRED_INLINE Vector<Real, Count> load(const Site& site, int first = 0) const {
    static_assert(Slot::read, "a field declared \"write\", or a stencil of one parity, cannot be loaded at the site");
    return read<Count>(field, offset(site), first);
  }

  template <int Count = size>
  LATRED_INLINE Vector<Real, Count> load(const Neighbour& site, int first = 0) const {
    static_assert(Stencil, "only a field declared \"stencil\" can be loaded at a neighbour");
    if (!site.exists) {
      Vector<Real, Count> unknown;
      LATRED_UNROLL
      for (auto& element : unknown.element) element.re = element.im = Real(infinity() - infinity());
      return unknown;
    }
    const bool remote = site.halo >= 0;
    return read<Count>(remote ? halo : field, remote ? site.halo : offset(site), first);
  }

  LATRED_INLINE void store(const Site& site, const Values& values) const {
    fill(site, [&](int e) { return values[e]; });
  }

  // Stores element(e) for each e. A large plain site goes in pieces, which compile far sooner.
  template <class Element>
  LATRED_INLINE void fill(const Site& site, const Element& element) const {
    static_assert(Slot::written, "only a field declared \"write\" or \"update\" can be stored");
    constexpr int piece = Slot::fixed || size <= 48 ? size : gcd(size, 8);
    LATRED_NO_UNROLL
    for (int first = 0; first < size; first += piece) {
      Real reals[2 * piece];
      for (int e = 0; e < piece; ++e) {
        const auto value = element(first + e);
        reals[2 * e] = value.re, reals[2 * e + 1] = value.im;
      }
      store_values<Slot, 2 * piece>(field, offset(site), reals, 2 * first);
    }
  }

 private:
  LATRED_INLINE i64 offset(const Place& place) const {
    const i64 half = BothParities ? place.parity : 0;
    return (Sliced ? half * geometry.slices + place.slice : half) * geometry.half_volume + place.index;
  }

  template <int Count>
  LATRED_INLINE static Vector<Real, Count> read(const FieldRef& from, i64 site, int first) {
    static_assert(size % Count == 0, "a partial load must divide the site");
    Real reals[2 * Count];
    load_values<Slot, 2 * Count>(from, site, 2 * first, reals);
    Vector<Real, Count> values;
    LATRED_UNROLL
    for (int e = 0; e < Count; ++e) values[e] = {reals[2 * e], reals[2 * e + 1]};
    return values;
  }
};

template <class Arg>
LATRED_INLINE double coefficient(const Arg& arg, int c) {
  return arg.sources[c].data ? at<double>(arg.sources[c], 0) : arg.values[c];
}

}  // namespace latred
