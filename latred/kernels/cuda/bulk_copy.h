// Hopper's asynchronous copies from global to shared memory. A barrier in shared memory completes
// a phase when all the copies that it expects have landed.
#pragma once

#include "common/base.h"

namespace latred {

LATRED_INLINE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

LATRED_INLINE void expect_copies(u64* barrier, u32 copies) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(copies) : "memory");
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Both addresses and the size are multiples of 16.
LATRED_INLINE void copy_to_shared(void* to, const void* from, u32 bytes, u64* barrier) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2;\n"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
      ::"r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(barrier))
      : "memory");
}

LATRED_INLINE void wait_for_copies(u64* barrier, u32 phase_parity) {
  for (u32 landed = 0; !landed;) {
    asm volatile(
        "{ .reg .pred done; mbarrier.try_wait.parity.shared::cta.b64 done, [%1], %2; selp.u32 %0, 1, 0, done; }"
        : "=r"(landed)
        : "r"(shared_address(barrier)), "r"(phase_parity)
        : "memory");
  }
}

}  // namespace latred
