// Inner products of n fields with m fields: a matrix for each segment and momentum. A launch that
// is `passing` leaves each unit's partials, and one that is `completing` merges them.
#pragma once

#include "common/momenta.h"
#include "common/segments.h"
#include "common/storage.h"

namespace latred {

// A site's sum takes its elements in groups: first the real parts of x in a group, then the
// imaginary ones. With groups of four, that is the order in which a GPU's matrix unit adds them.
template <int Reals, int Parts>
constexpr int product_group = Parts == 2 && Reals % 8 == 0 ? 4 : 1;

// Adds the group from real `first` on to the sums: Re conj(x)·y, and with two Sums the imaginary.
template <int Reals, int Parts, int Sums, class X, class Y>
LATRED_INLINE void add_products(int first, const X& x, const Y& y, double* sums) {
  each<Parts>([&](auto part) {
    each<product_group<Reals, Parts>>([&](auto element) {
      const int k = first + element.value * Parts;
      sums[0] = fma(x(k + part.value), y(k + part.value), sums[0]);
      if constexpr (Parts == 2 && Sums == 2) {
        sums[1] = fma(x(k + part.value), part.value ? -y(k) : y(k + 1), sums[1]);
      }
    });
  });
}

// The x and then the y. A few come within the argument.
LATRED_INLINE const FieldRef* fields_of(const BlockDotArg& arg) {
  return arg.fields ? arg.fields : arg.listed;
}

// What the phases of momenta multiply.
enum class Phased { NOTHING, REAL_PARTS, PRODUCTS };

// Matrices are numbered with the momentum fastest.
template <int Sums>
LATRED_INLINE Bins<i64>& block_partial(const BlockDotArg& arg, i64 matrix, int result, i64 unit) {
  return static_cast<Bins<i64>*>(
      arg.completion.partial)[(matrix * arg.n * arg.m * Sums + result) * arg.units + unit];
}

// Finds the sites of one segment. Those that the fields lack are at -1.
template <class Map>
struct SegmentSites {
  const Layout& layout;
  const Unit unit;
  LATRED_INLINE SegmentSites(const Layout& layout, i64 segment)
      : layout(layout), unit{segment, Map::origin(layout, segment)} {}
  LATRED_INLINE i64 operator[](i64 i) const {
    return Map::contiguous ? i : Map::locate(layout, unit, i).index;
  }
};

LATRED_INLINE Bins<i128> negated(Bins<i128> bins) {
  for (i128& count : bins.count) count = -count;
  bins.special = (bins.special >> 1) | (bins.special << 1 & saw_nan);
  return bins;
}

template <int Sums>
LATRED_INLINE bool is_mirrored(const BlockDotArg& arg, int result) {
  return arg.hermitian &&
         arg.first_row + result / Sums / int(arg.m) > arg.first_column + result / Sums % int(arg.m);
}

// Writes a result of this tile to its place in the whole matrix, and to its mirror image. That of a
// momentum comes from its opposite, which is in the second half of the list.
template <int Sums>
LATRED_INLINE void complete_entry(const BlockDotArg& arg, u32 matrix, int result,
                                  const Bins<i128>& total) {
  const u32 count = arg.momenta.count, segment = matrix / count,
            momentum = matrix - segment * count;
  const bool has_opposites = arg.hermitian && count > 1,
             is_opposite = has_opposites && momentum >= count / 2;
  const i64 first_row =
      ((momentum - is_opposite * (count / 2)) * arg.momenta.stride + segment) * arg.rows;
  const auto write = [&](i64 row, i64 column, const Bins<i128>& value) {
    const i64 place = ((first_row + row) * arg.columns + column) * Sums + result % Sums;
    if (arg.completion.totals) static_cast<Bins<i128>*>(arg.completion.totals)[place] = value;
    else at<double>(arg.complete[0], place) = rounded(value);
  };
  const i64 i = arg.first_row + result / Sums / int(arg.m),
            j = arg.first_column + result / Sums % int(arg.m);
  if (!is_opposite) write(i, j, total);
  if (arg.hermitian && i < j && is_opposite == has_opposites)
    write(j, i, result % Sums ? negated(total) : total);
}

}  // namespace latred
