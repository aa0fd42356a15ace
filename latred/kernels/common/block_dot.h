// Inner products of n fields with m fields. A first launch leaves each unit's partials, and a
// second, with `completing` set, merges them: one block alone would take too long over so many.
#pragma once

#include "common/segments.h"
#include "common/storage.h"

namespace latred {

// Adds one element to a site's sums: the real part of conj(x)·y, and with two Sums the imaginary.
template <int Parts, int Sums>
LATRED_INLINE void add_product(const double* x, const double* y, double* sums) {
  sums[0] = fma(x[0], y[0], sums[0]);
  if constexpr (Parts == 2) sums[0] = fma(x[1], y[1], sums[0]);
  if constexpr (Parts == 2 && Sums == 2) sums[1] = fma(-x[1], y[0], fma(x[0], y[1], sums[1]));
}

LATRED_INLINE Bins<i64>& block_partial(const BlockDotArg& arg, i64 result, i64 unit) {
  return static_cast<Bins<i64>*>(arg.completion.partial)[result * arg.units + unit];
}

LATRED_INLINE Bins<i128> negated(Bins<i128> bins) {
  for (i128& count : bins.count) count = -count;
  bins.special = (bins.special >> 1) | (bins.special << 1 & saw_nan);
  return bins;
}

// Writes a result of this tile to its place in the whole matrix, and to its mirror image.
template <int Sums>
LATRED_INLINE void complete_entry(const BlockDotArg& arg, int result, const Bins<i128>& total) {
  const auto write = [&](i64 row, i64 column, const Bins<i128>& value) {
    const i64 place = (row * arg.columns + column) * Sums + result % Sums;
    if (arg.completion.totals) static_cast<Bins<i128>*>(arg.completion.totals)[place] = value;
    else at<double>(arg.complete[0], place) = rounded(value);
  };
  const i64 i = arg.first_row + result / Sums / arg.m, j = arg.first_column + result / Sums % arg.m;
  if (!arg.hermitian || i <= j) write(i, j, total);
  if (arg.hermitian && i < j) write(j, i, result % Sums ? negated(total) : total);
}

}  // namespace latred
