// The Laplacian of a real scalar on an n³ lattice in lexicographic order, as a
// plain loop along rows.
extern "C" void laplacian(double *__restrict out, const double *__restrict in,
                          long n) {
  const auto up = [=](long k) { return k + 1 == n ? 0 : k + 1; };
  const auto down = [=](long k) { return (k ? k : n) - 1; };
  for (long z = 0; z < n; ++z) {
    for (long y = 0; y < n; ++y) {
      const auto row = [=](long z, long y) { return in + (z * n + y) * n; };
      const double *here = row(z, y), *a = row(z, up(y)), *b = row(z, down(y)),
                   *c = row(up(z), y), *d = row(down(z), y);
      const auto set = [=](long x, long right, long left) {
        out[(z * n + y) * n + x] =
            here[right] + here[left] + a[x] + b[x] + c[x] + d[x] - 6 * here[x];
      };
      set(0, 1, n - 1);
      for (long x = 1; x < n - 1; ++x)
        set(x, x + 1, x - 1);
      set(n - 1, 0, n - 2);
    }
  }
}
