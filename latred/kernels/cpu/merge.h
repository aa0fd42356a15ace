// Merging accumulators across threads.
#pragma once

#include "common/segments.h"

namespace latred {

// Counts one arrival of `expected`, and tells the last, which then sees what the others wrote.
// The counter is left at zero, ready for the next launch.
LATRED_INLINE bool arrives_last(u32* counter, u32 expected) {
  if (__atomic_add_fetch(counter, 1, __ATOMIC_ACQ_REL) != expected) return false;
  *counter = 0;
  return true;
}

// Leaves a unit's partial. The last unit of a segment gets the total, and is told so.
// `mark` is what the segment's counter held at first.
template <class Op, class Partial, class Total>
LATRED_INLINE bool gather(const typename Op::Arg& arg, const Unit& unit, i64 index,
                          const Partial& partial, Total& total, u32 mark = 0) {
  if (unit.partials == 1) {
    if constexpr (same<Partial, Total>) total = partial;
    else clear(total), merge(total, partial);
    return true;
  }
  const Completion& completion = arg.completion;
  record<Partial, Op::partial_bytes>(completion.partial, index) = partial;
  if (!arrives_last(completion.arrivals + 1 + unit.first_partial, mark + unit.partials))
    return false;
  clear(total);
  for (int k = 0; k < unit.partials; ++k) {
    merge(total, record<Partial, Op::partial_bytes>(completion.partial,
                                                    unit.first_partial + k * unit.partial_stride));
  }
  return true;
}

template <class Op, class Partial>
LATRED_INLINE void complete_unit(const typename Op::Arg& arg, const Unit& unit, i64 index,
                                 const Partial& partial, u32 mark = 0) {
  typename Accumulators<typename Op::Terms>::Total total;
  if (gather<Op>(arg, unit, index, partial, total, mark)) complete<Op>(arg, unit.segment, total);
}

}  // namespace latred
