// Segments and work units. A launch has one result for each segment: a whole field, a member of a
// batch, a slice or a box of the lattice, a column or a system of atoms. A segment is a sequence of
// items (elements or sites), cut into work units; each unit leaves a partial, and the last unit of
// a segment to finish merges them.
#pragma once

#include "common/accumulators.h"
#include "common/functions.h"
#include "common/random.h"

namespace latred {

struct Unit {
  i64 segment;
  i64 origin;         // where the segment starts in the fields
  i64 begin, end;     // items of the segment
  i64 first_partial;  // the segment's partials are first_partial + k * partial_stride
  i64 partial_stride;
  int partials;
};

// Segments of one length. Neighbouring units belong to different segments, so that columns, or
// members that share a field, find it in the cache.
template <class Map>
LATRED_INLINE Unit regular_unit(const Layout& layout, u32 index) {
  const u32 segments = u32(layout.segments);
  const u32 part = segments == 1 ? index : index / segments;
  const i64 segment = index - part * segments, begin = part * layout.unit_stride;
  return {segment,
          Map::origin(layout, segment),
          begin,
          lesser(begin + layout.unit_length, layout.length),
          segment,
          segments,
          int(layout.units)};
}

// Systems from a table of eight-integer work units, whose seventh word holds the system's start.
// An atom is `width` items, in `columns` segments: one for them all, or one each.
LATRED_INLINE Unit listed_unit(const Layout& layout, u32 index) {
  const u32 columns = u32(layout.columns);
  const u32 row = columns == 1 ? index : index / columns, column = index - row * columns;
  const i64* unit = layout.table + 8 * i64(row);
  const i64 start = unit[6], items = columns == 1 ? layout.width : 1;
  return {unit[5] * columns + column, start * layout.width + column, (unit[0] - start) * items,
          (unit[1] - start) * items,  unit[3] * columns + column,    columns,
          int(unit[4] - unit[3])};
}

// Where item i of a segment lies, and how many items from there on are step() apart.
// An index of -1 marks items that the field does not hold.
struct Run {
  i64 index, count;
};

struct Contiguous {
  static constexpr bool contiguous = true, gaps = false;
  LATRED_INLINE static i64 origin(const Layout& layout, i64 segment) {
    return segment * layout.segment_stride;
  }
  LATRED_INLINE static i64 step(const Layout&) { return 1; }
  LATRED_INLINE static Run locate(const Layout&, const Unit& unit, i64 i) {
    return {unit.origin + i, unit.end - i};
  }
};

struct Columns : Contiguous {
  static constexpr bool contiguous = false;
  LATRED_INLINE static i64 step(const Layout& layout) { return layout.width; }
  LATRED_INLINE static Run locate(const Layout& layout, const Unit& unit, i64 i) {
    return {unit.origin + i * layout.width, unit.end - i};
  }
};

// A slice at fixed y, z or t: runs of `width` items, one in every `segments`.
struct Slices : Contiguous {
  static constexpr bool contiguous = false;
  LATRED_INLINE static Run locate(const Layout& layout, const Unit& unit, i64 i) {
    u64 within = i;
    const i64 run = divide_out(within, layout.width, layout.width_inverse);
    return {unit.origin + run * layout.width * layout.segments + i64(within),
            layout.width - i64(within)};
  }
};

// A slice at fixed x: one site of `width` items from each row, in the half that has its parity.
struct Checkered : Contiguous {
  static constexpr bool contiguous = false;
  LATRED_INLINE static Run locate(const Layout& layout, const Unit& unit, i64 i) {
    u64 within = i;
    const i64 row = divide_out(within, layout.width, layout.width_inverse);
    // The parity of y + z + t changes with each row, and once more at some of their wraps.
    u32 parity = u32(unit.segment + layout.parity + row);
    LATRED_UNROLL
    for (int axis = 0; axis < 3; ++axis)
      parity += u32(u128(layout.wraps[axis]) * u32(2 * row) >> 64);
    const i64 half = parity & 1, site = row * (layout.segments / 2) + unit.segment / 2;
    const i64 index = half * layout.half_stride + site * layout.width + i64(within);
    return {half && !layout.half_stride ? -1 : index, layout.width - i64(within)};
  }
};

// The same in a field of one parity, which lacks half of those sites.
struct HalfCheckered : Checkered {
  static constexpr bool gaps = true;
};

// A box of X × Y × Z × T sites, on all slices of any fifth dimension. Its sites, of `width` items,
// come in lexicographic order, whether the field has one or two Halves.
template <int X, int Y, int Z, int T, int Halves, bool Gaps = false>
struct Boxes : Contiguous {
  static constexpr bool contiguous = false, gaps = Gaps;
  static constexpr int row = X, volume = X * Y * Z * T;
  LATRED_INLINE static constexpr u32 shape(int axis) {
    return axis == 0 ? X : axis == 1 ? Y : axis == 2 ? Z : T;
  }

  LATRED_INLINE static u32 box_count(const Layout& layout) {
    u32 count = 1;
    each<4>([&](auto axis) { count *= u32(layout.extent[axis.value]) / shape(axis.value); });
    return count;
  }

  LATRED_INLINE static u32 parity_of(const Layout& layout, u32 box) {
    u32 sum = layout.first_box_parity;
    each<4>([&](auto axis) {
      const u32 boxes = u32(layout.extent[axis.value]) / shape(axis.value);
      sum += box % boxes, box /= boxes;
    });
    return sum % 2;
  }

  // The place on the coarse lattice of the box with this lexicographic number.
  LATRED_INLINE static u32 segment_of(const Layout& layout, u32 box) {
    if (!layout.boxes_are_checkered) return box;
    return parity_of(layout, box) * (box_count(layout) / 2) + box / 2;
  }

  // Twice the lexicographic number of the box's first site, plus its parity.
  LATRED_INLINE static i64 origin(const Layout& layout, u32 segment) {
    i64 number = 0, stride = 1, parity = layout.parity;
    u32 box = segment;
    if (layout.boxes_are_checkered) {
      const u32 half = box_count(layout) / 2, is_odd = segment >= half;
      box = 2 * (segment - is_odd * half);
      box += is_odd ^ parity_of(layout, box);
    }
    each<4>([&](auto axis) {
      const u32 boxes = u32(layout.extent[axis.value]) / shape(axis.value),
                start = box % boxes * shape(axis.value);
      number += start * stride, parity += start;
      box /= boxes, stride *= layout.extent[axis.value];
    });
    return 2 * number + parity % 2;
  }

  // Where the field keeps site k of a box.
  LATRED_INLINE static i64 site(const Layout& layout, i64 origin, u32 k) {
    const u32 x = k % X, y = k / X % Y, z = k / (X * Y) % Z, t = k / (X * Y * Z) % T,
              s = k / (X * Y * Z * T);
    const u32 rows =
        y + u32(layout.extent[1]) * (z + u32(layout.extent[2]) * (t + u32(layout.extent[3]) * s));
    const i64 number = (origin >> 1) + x + u64(rows) * u32(layout.extent[0]);
    if (Halves == 1) return number;
    return (origin + x + y + z + t) & 1 ? (Gaps ? -1 : (number >> 1) + layout.half_stride)
                                        : number >> 1;
  }

  LATRED_INLINE static Run locate(const Layout& layout, const Unit& unit, i64 i) {
    u64 within = i;
    const u32 k = divide_out(within, layout.width, layout.width_inverse);
    const i64 place = site(layout, unit.origin, k), sites = Halves == 1 ? X - k % X : 1;
    return {Gaps && place < 0 ? -1 : place * layout.width + i64(within),
            sites * layout.width - i64(within)};
  }

  // The lexicographic number of the box that holds the site with these coordinates.
  LATRED_INLINE static u32 around(const Layout& layout, const int (&local)[4]) {
    u32 box = 0;
    each<4>([&](auto k) {
      constexpr int axis = 3 - k.value;
      box = box * (u32(layout.extent[axis]) / shape(axis)) + u32(local[axis]) / shape(axis);
    });
    return box;
  }
};

template <int X, int Y, int Z, int T>
using HalfBoxes = Boxes<X, Y, Z, T, 2, true>;

// The place that local element i has in the field of all ranks. A part of a lattice skips
// gaps[d] elements of other ranks after every spans[d] of its own.
template <bool HasGaps>
LATRED_INLINE i64 global_index(const Layout& layout, i64 i) {
  i64 index = layout.first_index + i;
  if constexpr (HasGaps) {
    for (int d = 0; d < 4; ++d) index += i / layout.spans[d] * layout.gaps[d];
  }
  return index;
}

template <class T>
LATRED_INLINE T& at(const Strided& array, i64 i) {
  return *reinterpret_cast<T*>(static_cast<char*>(array.data) + i * array.stride);
}

// Record i of an array whose records the host has padded to Bytes.
template <class T, int Bytes>
LATRED_INLINE T& record(void* array, i64 i) {
  static_assert(sizeof(T) <= Bytes);
  return *reinterpret_cast<T*>(static_cast<char*>(array) + i * Bytes);
}

// An operation bound to one segment: its functor, with the coefficients worked out, and its fields.
template <class Op>
struct Bound {
  decltype(+static_cast<const typename Op::Arg*>(nullptr)
                ->fields) fields;  // to FieldRef, or ViewRef
  Op op;

  LATRED_INLINE Bound(const typename Op::Arg& arg, i64 segment) {
    const i64 member = Op::members > 1 ? segment : 0;
    fields = arg.fields + member * Op::Slots::size;
    op.prepare([&](int c) {
      const Strided& source = arg.sources[c];
      return source.data ? at<double>(source, segment) : arg.values[member * Op::coefficients + c];
    });
  }
};

// Over ranks the totals go out unrounded, to be merged and completed on the host.
template <class Op, class Total>
LATRED_INLINE void complete(const typename Op::Arg& arg, i64 segment, const Total& total) {
  if (arg.completion.totals) {
    record<Total, Op::total_bytes>(arg.completion.totals, segment) = total;
  } else {
    Op::finish(total, arg.complete, segment);
  }
}

}  // namespace latred
