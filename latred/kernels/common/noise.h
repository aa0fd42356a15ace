// The site kernel behind LatticeField.random. A number depends only on the seed and on its place in
// the whole lattice. Library logarithms and sines differ between processors, so these are series.

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, SC11): 128 random bits for each counter.
struct Bits {
  u64 first, second;
};

LATRED_INLINE Bits philox(u64 site, u32 element, u32 key0, u32 key1) {
  u32 c0 = u32(site), c1 = u32(site >> 32), c2 = element, c3 = 0;
  LATRED_UNROLL
  for (int round = 0; round < 10; ++round) {
    const u64 p0 = u64(0xD2511F53) * c0, p1 = u64(0xCD9E8D57) * c2;
    c0 = u32(p1 >> 32) ^ c1 ^ key0, c1 = u32(p1);
    c2 = u32(p0 >> 32) ^ c3 ^ key1, c3 = u32(p0);
    key0 += 0x9E3779B9, key1 += 0xBB67AE85;
  }
  return {u64(c1) << 32 | c0, u64(c3) << 32 | c2};
}

// Strictly between 0 and 1.
LATRED_INLINE double unit_interval(u64 bits) { return (double(i64(bits >> 12)) + 0.5) * 0x1p-52; }

// log(2^e m) = e log 2 + 2 atanh((m - 1) / (m + 1)), with m within a factor of √2 of 1.
LATRED_INLINE double logarithm(double x) {
  const int exponent = int(bit_cast<i64>(x * 1.4142135623730951) >> 52) - 1023;
  const double m = x * power_of_two(-exponent), t = (m - 1) / (m + 1);
  double series = 0;
  LATRED_UNROLL
  for (int k = 21; k >= 1; k -= 2) series = fma(series, t * t, 1.0 / k);
  return fma(double(exponent), 0.6931471805599453, 2 * t * series);
}

LATRED_INLINE Complex<double> quarter_turns(Complex<double> z, u64 bits) {
  if (bits & 1) z = {0 - z.im, z.re};
  return bits & 2 ? Complex<double>{0 - z.re, 0 - z.im} : z;
}

// A uniform point of the unit circle: an angle under π/4 either way, and then quarter turns.
LATRED_INLINE Complex<double> phase(u64 bits) {
  const double angle = (unit_interval(bits) - 0.5) * 1.5707963267948966, square = angle * angle;
  double cosine = 1, sine = 1;
  LATRED_UNROLL
  for (int k = 16; k >= 2; k -= 2) {
    cosine = fma(square * (-1.0 / (k * (k - 1))), cosine, 1.0);
    sine = fma(square * (-1.0 / (k * (k + 1))), sine, 1.0);
  }
  return quarter_turns({cosine, angle * sine}, bits);
}

// The kinds are numbered as in fields/noise.py.
LATRED_INLINE Complex<double> draw(int kind, Bits bits) {
  if (kind == 0) return sqrt(-logarithm(unit_interval(bits.first))) * phase(bits.second);
  if (kind == 1) return {2 * unit_interval(bits.first) - 1, 2 * unit_interval(bits.second) - 1};
  return quarter_turns({1, 0}, kind == 2 ? bits.first & 2 : bits.first);
}

template <class Out>
LATRED_INLINE void noise(const Site& site, Out out, double kind, double seed_low,
                         double seed_high) {
  out.fill(site, [&](int e) {
    const Complex<double> z =
        draw(int(kind), philox(site.number(), e, u32(seed_low), u32(seed_high)));
    if constexpr (sizeof(typename Out::Values) == Out::size * sizeof(Real))
      return kind == 0 ? z.re * 1.4142135623730951 : z.re;
    else return z;
  });
}
