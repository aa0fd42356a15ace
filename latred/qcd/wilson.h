// The Wilson operator, in the DeGrand-Rossi basis. Hop 2μ comes from n + μ, and 2μ + 1 from n - μ.

// A site's eight hopping matrices, -½ w_μ U_μ(n) and -½ w_μ U_μ(n - μ)†, with the sign of the time
// boundary. With all eight at the site, the operator needs a halo only for the spinor.
// With `isolated`, the hops between ranks are zero.
template <class Hops, class Gauge>
LATRED_INLINE void prepare_hops(const Site& site, Hops hops, Gauge gauge, double w_x, double w_y,
                                double w_z, double w_t, double isolated) {
  const double weights[] = {w_x, w_y, w_z, w_t};
  const int t = site.coordinate(3);
  typename Hops::Values matrices;
  LATRED_UNROLL
  for (int mu = 0; mu < 4; ++mu) {
    const auto forward = gauge.template load<9>(site, 9 * mu);
    const auto backward = gauge.template load<9>(site.neighbour(mu, -1), 9 * mu);
    const auto weight = [&](int step) {
      return isolated && site.leaves_rank(mu, step) ? 0 : weights[mu];
    };
    const Real ahead = (mu == 3 && t == site.extent(3) - 1 ? 0.5 : -0.5) * weight(1);
    const Real behind = (mu == 3 && t == 0 ? 0.5 : -0.5) * weight(-1);
    LATRED_UNROLL
    for (int e = 0; e < 9; ++e) {
      matrices[18 * mu + e] = ahead * forward[e];
      matrices[18 * mu + 9 + e] = behind * conj(backward[e % 3 * 3 + e / 3]);
    }
  }
  hops.store(site, matrices);
}

// γ_μ = [[0, b], [b†, 0]]. This is one spin of b applied to a pair of spins. In space, b† = -b.
LATRED_INLINE Complex<Real> block_times(int mu, int spin, Complex<Real> first,
                                        Complex<Real> second) {
  if (mu == 0) return times_i(spin ? first : second);
  if (mu == 1) return spin ? first : -second;
  if (mu == 2) return times_i(spin ? -second : first);
  return spin ? second : first;
}

LATRED_INLINE Complex<Real> add_scaled(Complex<Real> y, Real a, Complex<Real> x) {
  return {fma(a, x.re, y.re), fma(a, x.im, y.im)};
}

// sum += (1 + sign γ_μ) U ψ. The lower spins of that are sign b† times the upper ones, so U is
// applied to two spins only.
LATRED_INLINE void add_hop(Vector<Real, 12>& sum, int mu, Real sign, const Vector<Real, 9>& link,
                           const Vector<Real, 12>& psi) {
  Vector<Real, 6> projected, moved;
  LATRED_UNROLL
  for (int e = 0; e < 6; ++e) {
    projected[e] = add_scaled(psi[e], sign, block_times(mu, e / 3, psi[6 + e % 3], psi[9 + e % 3]));
  }
  LATRED_UNROLL
  for (int e = 0; e < 6; ++e) {
    moved[e] = {};
    LATRED_UNROLL
    for (int k = 0; k < 3; ++k)
      moved[e] = fma(link[e % 3 * 3 + k], projected[e / 3 * 3 + k], moved[e]);
  }
  LATRED_UNROLL
  for (int e = 0; e < 6; ++e) {
    const Complex<Real> lower = block_times(mu, e / 3, moved[e % 3], moved[3 + e % 3]);
    sum[e] += moved[e];
    sum[6 + e] = add_scaled(sum[6 + e], mu == 3 ? sign : -sign, lower);
  }
}

// sum += H x with sign = -1, and H† x with sign = 1, where H is D without its diagonal.
template <class In, class Hops>
LATRED_INLINE void add_hops(Vector<Real, 12>& sum, const Site& site, const In& x, const Hops& hops,
                            double sign) {
  // Unrolled by the template, so that every compiler sees a constant direction.
  each<8>([&](auto index) {
    constexpr int hop = decltype(index)::value, mu = hop / 2, step = hop % 2 ? -1 : 1;
    add_hop(sum, mu, step * Real(sign), hops.template load<9>(site, 9 * hop),
            x.load(site.neighbour(mu, step)));
  });
}

// out = D x, or D† x.
template <class Out, class In, class Hops>
LATRED_INLINE void wilson(const Site& site, Out out, In x, Hops hops, double diagonal,
                          double sign) {
  Vector<Real, 12> sum = x.load(site);
  LATRED_UNROLL
  for (int e = 0; e < 12; ++e) sum[e] = Real(diagonal) * sum[e];
  add_hops(sum, site, x, hops, sign);
  out.store(site, sum);
}

// out = factor H x
template <class Out, class In, class Hops>
LATRED_INLINE void hop(const Site& site, Out out, In x, Hops hops, double factor, double sign) {
  Vector<Real, 12> sum{};
  add_hops(sum, site, x, hops, sign);
  LATRED_UNROLL
  for (int e = 0; e < 12; ++e) sum[e] = Real(factor) * sum[e];
  out.store(site, sum);
}

// out = diagonal y + H x
template <class Out, class In, class Hops, class Added>
LATRED_INLINE void hop_and_add(const Site& site, Out out, In x, Hops hops, Added y, double diagonal,
                               double sign) {
  Vector<Real, 12> sum = y.load(site);
  LATRED_UNROLL
  for (int e = 0; e < 12; ++e) sum[e] = Real(diagonal) * sum[e];
  add_hops(sum, site, x, hops, sign);
  out.store(site, sum);
}
