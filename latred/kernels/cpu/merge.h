// Merging accumulators across threads.
#pragma once

#include "common/accumulators.h"

namespace latred {

// Counts one arrival of `expected`, and tells the last, which then sees what the others wrote.
// The counter is left at zero, ready for the next launch.
LATRED_INLINE bool arrives_last(u32* counter, u32 expected) {
  if (__atomic_add_fetch(counter, 1, __ATOMIC_ACQ_REL) != expected) return false;
  *counter = 0;
  return true;
}

}  // namespace latred
