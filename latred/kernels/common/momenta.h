// The phases exp(-2πi Σ p·x/L) of sites. They come from the host's table of roots of unity.
#pragma once

#include "common/arithmetic.h"
#include "common/site.h"

namespace latred {

struct alignas(16) Coordinates { u32 along[4]; };

LATRED_INLINE Coordinates coordinates_of(const Geometry& geometry, i64 i) {
  const Site site(geometry, i);
  return {{u32(site.coordinate(0)), u32(site.coordinate(1)), u32(site.coordinate(2)), u32(site.coordinate(3))}};
}

struct alignas(16) Phase {
  double cosine, sine;

  LATRED_INLINE void turn(double& re, double& im) const {
    const double real = fma(re, cosine, multiply(im, sine));
    im = fma(im, cosine, -multiply(re, sine)), re = real;
  }
};

// Its steps are in units of 2^-32 turns, so whole turns wrap away. They are rounded up, by too
// little to reach the next root.
struct Momentum {
  const Coordinates steps;
  const Phase* const roots;
  const u32 order;

  LATRED_INLINE Momentum(const Momenta& momenta, i64 p)
      : steps(static_cast<const Coordinates*>(momenta.steps)[p]), roots(static_cast<const Phase*>(momenta.roots)), order(momenta.order) {}

  LATRED_INLINE const Phase& at(const Coordinates& site) const {
    u32 angle = 0;
    each<4>([&](auto axis) { angle += steps.along[axis.value] * site.along[axis.value]; });
    return roots[u64(angle) * order >> 32];
  }
};

}  // namespace latred
