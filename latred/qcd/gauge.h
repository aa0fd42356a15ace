// Site kernels on gauge fields. A site holds the links U_x, U_y, U_z and U_t, each by rows.

using Link = Vector<Real, 9>;

LATRED_INLINE Link product(const Link& a, const Link& b) {
  Link c = {};
  LATRED_UNROLL
  for (int e = 0; e < 9; ++e) {
    LATRED_UNROLL
    for (int k = 0; k < 3; ++k) c[e] = fma(a[e / 3 * 3 + k], b[3 * k + e % 3], c[e]);
  }
  return c;
}

// Re tr U_p, summed over the site's six planes.
template <class Out, class Gauge>
LATRED_INLINE void plaquette(const Site& site, Out out, Gauge gauge) {
  const auto path = [&](int mu, int nu) {
    return product(gauge.template load<9>(site, 9 * mu),
                   gauge.template load<9>(site.neighbour(mu, 1), 9 * nu));
  };
  Real trace = 0;
  LATRED_UNROLL
  for (int mu = 1; mu < 4; ++mu) {
    LATRED_UNROLL
    for (int nu = 0; nu < mu; ++nu) {
      const Link a = path(mu, nu), b = path(nu, mu);
      LATRED_UNROLL
      for (int e = 0; e < 9; ++e) trace = fma(a[e].re, b[e].re, fma(a[e].im, b[e].im, trace));
    }
  }
  typename Out::Values values;
  values[0] = {trace, 0};
  out.store(site, values);
}

LATRED_INLINE void normalise(Complex<Real>* row) {
  const Real length = sqrt(norm2(row[0]) + norm2(row[1]) + norm2(row[2]));
  LATRED_UNROLL
  for (int k = 0; k < 3; ++k) row[k] = row[k] / length;
}

// The third row of an SU(3) matrix is the conjugate cross product of the first two.
LATRED_INLINE void set_third_row(Complex<Real>* link) {
  LATRED_UNROLL
  for (int k = 0; k < 3; ++k) {
    const int i = (k + 1) % 3, j = (k + 2) % 3;
    link[6 + k] = conj(link[i] * link[3 + j] - link[j] * link[3 + i]);
  }
}

template <class Gauge>
LATRED_INLINE void complete_links(const Site& site, Gauge gauge) {
  typename Gauge::Values links = gauge.load(site);
  LATRED_UNROLL
  for (int mu = 0; mu < 4; ++mu) set_third_row(&links[9 * mu]);
  gauge.store(site, links);
}

// Turns noise N into SU(3), by making two rows of 1 + strength·N orthonormal.
template <class Gauge>
LATRED_INLINE void unitarise(const Site& site, Gauge gauge, double strength) {
  typename Gauge::Values links = gauge.load(site);
  LATRED_UNROLL
  for (int mu = 0; mu < 4; ++mu) {
    Complex<Real>*u = &links[9 * mu], *v = u + 3, overlap = {};
    LATRED_UNROLL
    for (int e = 0; e < 6; ++e) u[e] = Real(strength) * u[e] + Complex<Real>{Real(e % 4 == 0), 0};
    normalise(u);
    LATRED_UNROLL
    for (int k = 0; k < 3; ++k) overlap = fma(conj(u[k]), v[k], overlap);
    LATRED_UNROLL
    for (int k = 0; k < 3; ++k) v[k] = fma(-overlap, u[k], v[k]);
    normalise(v);
    set_third_row(u);
  }
  gauge.store(site, links);
}
