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

// Leaves a unit's partial, or if it is the last of its segment, completes that.
template <class Op, class Partial>
LATRED_INLINE void complete_unit(const typename Op::Arg& arg, const Unit& unit, i64 index, const Partial& partial) {
  typename Accumulators<typename Op::Terms>::Total total;
  clear(total);
  if (unit.partials == 1) {
    merge(total, partial);
  } else {
    const Completion& completion = arg.completion;
    record<Partial, Op::partial_bytes>(completion.partial, index) = partial;
    if (!arrives_last(completion.arrivals + 1 + unit.first_partial, unit.partials)) return;
    for (int k = 0; k < unit.partials; ++k) {
      merge(total, record<Partial, Op::partial_bytes>(completion.partial, unit.first_partial + k * unit.partial_stride));
    }
  }
  complete<Op>(arg, unit.segment, total);
}

}  // namespace latred
