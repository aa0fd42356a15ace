// For a host that polls a GPU's flag. Python has no atomic loads.
#pragma once

LATRED_END_INLINING

extern "C" latred::u64 latred_acquire(const latred::u64* flag) {
  return __atomic_load_n(flag, __ATOMIC_ACQUIRE);
}
