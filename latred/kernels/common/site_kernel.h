// What a SiteKernel's function receives beside its site: an accessor for each field.
#pragma once

#include "common/complex.h"
#include "common/segments.h"
#include "common/site.h"
#include "common/storage.h"

namespace latred {

// One field, decoded to Real on loading and encoded on storing. Its elements have one or two Parts.
// It holds one Parity, or with -1 all sites. If it is not Sliced, it is the same on every slice of
// a fifth dimension. Axes has a bit for each that the call's sites have.
template <class Slot, class Real, int Parts, bool Stencil, int Parity, bool Sliced, int Axes>
struct Accessor {
  static constexpr int size = Slot::reals / Parts;
  template <int Count>
  using Some = Vector<Real, Count, If<Parts == 2, Complex<Real>, Real>>;
  using Values = Some<size>;
  const FieldRef field;
  const HaloRef& halo;
  const Geometry& geometry;

  // The whole site, or Count elements from `first`, a multiple of Count.
  template <int Count = size>
  LATRED_INLINE Some<Count> load(const Site& site, int first = 0) const {
    static_assert(
        Slot::read,
        "a field declared \"write\", or a stencil of one parity, cannot be loaded at the site");
    return read<Count>(field, offset(site), first);
  }

  template <int Count = size>
  LATRED_INLINE Some<Count> load(const Neighbour& site, int first = 0) const {
    static_assert(Stencil, "only a field declared \"stencil\" can be loaded at a neighbour");
    const i64 place = site.is_remote() ? site.in_halo(halo) : offset(site);
    const bool is_lacking = Parity >= 0 && (site.is_remote() ? place < 0 : site.parity != Parity);
    if (!(Axes >> site.read / 2 & 1) || is_lacking) {
      const Real nan = infinity() - infinity();
      Some<Count> unknown;
      LATRED_UNROLL
      for (auto& element : unknown.element) {
        if constexpr (Parts == 2) element = {nan, nan};
        else element = nan;
      }
      return unknown;
    }
    FieldRef from = field;
    if (site.is_remote()) from = halo.field;
    return read<Count>(from, place, first);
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
      Real reals[Parts * piece];
      for (int e = 0; e < piece; ++e) {
        const auto value = element(first + e);
        if constexpr (Parts == 2) reals[2 * e] = value.re, reals[2 * e + 1] = value.im;
        else reals[e] = value;
      }
      store_values<Slot, Parts * piece>(field, offset(site), reals, Parts * first);
    }
  }

 private:
  LATRED_INLINE i64 offset(const Place& place) const {
    return place_in_field(geometry, place, Parity >= 0, Sliced);
  }

  template <int Count>
  LATRED_INLINE static Some<Count> read(const FieldRef& from, i64 site, int first) {
    static_assert(size % Count == 0, "a partial load must divide the site");
    Real reals[Parts * Count];
    load_values<Slot, Parts * Count>(from, site, Parts * first, reals);
    Some<Count> values;
    LATRED_UNROLL
    for (int e = 0; e < Count; ++e) {
      if constexpr (Parts == 2) values[e] = {reals[2 * e], reals[2 * e + 1]};
      else values[e] = reals[e];
    }
    return values;
  }
};

template <class Arg>
LATRED_INLINE double coefficient(const Arg& arg, int member, int c) {
  return arg.sources[c].data ? at<double>(arg.sources[c], member)
                             : arg.values[member * (sizeof arg.sources / sizeof(Strided)) + c];
}

}  // namespace latred
