// The phases exp(-2πi Σ p·x/L) of sites. They come from the host's table of roots of unity.
#pragma once

#include "common/accumulators.h"
#include "common/site.h"

namespace latred {

struct alignas(16) Coordinates {
  u32 along[4];
};

LATRED_INLINE Coordinates coordinates_of(const Geometry& geometry, i64 i) {
  const Site site(geometry, i);
  return {{u32(site.coordinate(0)), u32(site.coordinate(1)), u32(site.coordinate(2)),
           u32(site.coordinate(3))}};
}

template <class Real>
LATRED_INLINE void apply_phase(Real cosine, Real sine, Real& re, Real& im) {
  const Real real = fma(re, cosine, im * sine);
  im = fma(im, cosine, -(re * sine)), re = real;
}

struct alignas(16) Phase {
  double cosine, sine;
};

// A fusion's term goes to many momenta, so its range is checked once, before any phase. This is the
// top bin for one whose larger part has that exponent. Under the highest, terms must be scaled.
LATRED_INLINE int phased_top(int exponent) {
  return greater(lowest_top, (exponent + 53) / bin_bits);
}
LATRED_INLINE u32 phased_special(int exponent) { return exponent == 0x7ff ? saw_nan : 0; }

// A factor just under 1 rules out ties, at no cost. It rounds them toward zero, unlike
// Sum::deposit.
template <class Real>
LATRED_INLINE void deposit_phased(Real (&bins)[3], Real rest) {
  each<3>([&](auto b) {
    const Real sum = fma(rest, Real{} + (1 - 0x1p-53), bins[b.value]);
    rest -= sum - bins[b.value];
    bins[b.value] = sum;
  });
}

// Its steps are in units of 2^-32 turns, so whole turns wrap away. They are rounded up, by too
// little to reach the next root.
struct Momentum {
  const Coordinates steps;
  const Phase* const roots;
  const u32 order;

  LATRED_INLINE Momentum(const Momenta& momenta, i64 p)
      : steps(static_cast<const Coordinates*>(momenta.steps)[p]),
        roots(static_cast<const Phase*>(momenta.roots)),
        order(momenta.order) {}

  LATRED_INLINE const Phase& at(const Coordinates& site) const {
    u32 angle = 0;
    each<4>([&](auto axis) { angle += steps.along[axis.value] * site.along[axis.value]; });
#ifdef __CUDACC__
    return roots[__umulhi(angle, order)];
#else
    return roots[u64(angle) * order >> 32];
#endif
  }
};

}  // namespace latred
