// A small real symmetric eigenproblem, by plane rotations in a fixed order. LAPACK's bits change
// with the processor, and these do not.
#pragma once

#include "common/arithmetic.h"

namespace latred {

// Leaves the eigenvalues on the matrix's diagonal, and the eigenvectors in the rows of `vectors`,
// which starts as the identity. The matrix's largest entry must be near 1.
struct EigenproblemKernel {
  using Arg = EigenproblemArg;
  double *const matrix, *const vectors;
  const i64 n;

  static void run(const Arg& arg, i64, void*) {
    const EigenproblemKernel problem{static_cast<double*>(arg.matrix),
                                     static_cast<double*>(arg.vectors), arg.n};
    problem.tridiagonalise();
    i64 last = arg.n - 1;
    for (i64 steps = 60 * arg.n; last > 0 && steps > 0;) {
      i64 first = last;
      while (first > 0 && problem.is_coupled(first)) --first;
      if (first == last) --last;
      else problem.qr_step(first, last), --steps;
    }
    for (i64 k = 0; last > 0 && k < arg.n; ++k)
      problem.at(k, k) = __builtin_nan("");  // no convergence
  }

  double& at(i64 i, i64 j) const { return matrix[i * n + j]; }

  // A coupling below the diagonal's rounding is lost in the shift, so no step could shrink it.
  bool is_coupled(i64 k) const {
    return absolute(at(k, k - 1)) >
           greater(0x1p-60, 0x1p-53 * (absolute(at(k - 1, k - 1)) + absolute(at(k, k))));
  }

  void tridiagonalise() const {
    for (i64 column = 0; column < n; ++column) {
      for (i64 row = n - 1; row > column + 1; --row) eliminate(row, column, column, n);
    }
  }

  // Implicit, with Wilkinson's shift.
  void qr_step(i64 first, i64 last) const {
    const double half = 0.5 * (at(last - 1, last - 1) - at(last, last)), off = at(last, last - 1),
                 root = modulus(half, off);
    const double shift =
        at(last, last) - multiply(off, off / (half < 0 ? half - root : half + root));
    rotate(first, at(first, first) - shift, at(first + 1, first), first,
           lesser(first + 3, last + 1));
    for (i64 k = first + 2; k <= last; ++k) eliminate(k, k - 2, k - 2, lesser(k + 2, last + 1));
  }

  void eliminate(i64 row, i64 column, i64 begin, i64 end) const {
    if (at(row, column) != 0) rotate(row - 1, at(row - 1, column), at(row, column), begin, end);
    at(row, column) = at(column, row) = 0;
  }

  // In the plane of k and k + 1, by the angle of (x, y). Only entries from begin to end need it.
  void rotate(i64 k, double x, double y, i64 begin, i64 end) const {
    const double up =
        greater(absolute(x), absolute(y)) < 0x1p-900 ? 0x1p900 : 1;  // out of the subnormals
    const double length = modulus(up * x, up * y), c = up * x / length, s = up * y / length;
    const auto mix = [&](double& a, double& b) {
      const double first = fma(c, a, s * b);
      b = fma(c, b, -(s * a)), a = first;
    };
    for (i64 j = begin; j < end; ++j) mix(at(k, j), at(k + 1, j));
    for (i64 i = begin; i < end; ++i) mix(at(i, k), at(i, k + 1));
    at(k, k + 1) = at(k + 1, k);
    for (i64 j = 0; j < n; ++j) mix(vectors[k * n + j], vectors[(k + 1) * n + j]);
  }
};

}  // namespace latred
