// The site kernel behind LatticeField.random. A number depends only on the seed and on its place in
// the whole lattice.

using namespace noises;

// The kinds are numbered as in fields/noise.py.
LATRED_INLINE Complex<double> of_kind(int kind, Bits<u64> bits) {
  if (kind == 0) return sqrt(-logarithm(unit_interval(bits.first))) * phase(bits.second);
  if (kind == 1) return {2 * unit_interval(bits.first) - 1, 2 * unit_interval(bits.second) - 1};
  return quarter_turns({1, 0}, kind == 2 ? bits.first & 2 : bits.first);
}

template <class Out>
LATRED_INLINE void noise(const Site& site, Out out, double kind, double seed_low,
                         double seed_high) {
  out.fill(site, [&](int e) {
    const Complex<double> z = of_kind(int(kind), philox(site.number(), e, stream_of_fields,
                                                        u64(seed_high) << 32 | u32(seed_low)));
    if constexpr (sizeof(typename Out::Values) == Out::size * sizeof(Real))
      return kind == 0 ? z.re * 1.4142135623730951 : z.re;
    else return z;
  });
}
