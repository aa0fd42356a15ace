// Copies from global to shared memory that pass through no register. Before Ampere they do.
#pragma once

#include "cuda/memory.h"

namespace latred {

LATRED_INLINE u32 shared_address(const void* pointer) {
  return u32(__cvta_generic_to_shared(pointer));
}

// One thread's copy of 4, 8 or 16 aligned bytes. The first-level cache keeps what is `Reused`.
template <int Bytes, bool Reused = false>
LATRED_INLINE void start_copy(void* to, const void* from) {
#if __CUDA_ARCH__ >= 800
  if constexpr (Bytes == 16 && !Reused) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(shared_address(to)), "l"(from),
                 "n"(Bytes)
                 : "memory");
  }
#else
  *static_cast<Access<Bytes>*>(to) = *static_cast<const Access<Bytes>*>(from);
#endif
}

// Ends a group of this thread's copies.
LATRED_INLINE void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of its groups but the last so many.
template <int Pending>
LATRED_INLINE void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

// Hopper's copy engine moves whole runs. A barrier in shared memory completes a phase when it has
// been told how many bytes to expect, and they have all landed.
LATRED_INLINE void set_up_barrier(u64* barrier) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(barrier)) : "memory");
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

LATRED_INLINE void expect_bytes(u64* barrier, u32 bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
      "r"(bytes)
      : "memory");
}

// Compute capability 12.0 reaches a cluster's memory through a call into the driver, which then
// keeps gigabytes for it. Compilers from before that GPU lack the other form.
#if __CUDA_ARCH__ >= 1200
#define LATRED_BULK_COPY "cp.async.bulk.shared::cta"
#else
#define LATRED_BULK_COPY "cp.async.bulk.shared::cluster"
#endif

// Both addresses and the size are multiples of 16.
LATRED_INLINE void start_bulk_copy(void* to, const void* from, u32 bytes, u64* barrier) {
  asm volatile(LATRED_BULK_COPY ".global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                   shared_address(to)),
               "l"(from), "r"(bytes), "r"(shared_address(barrier))
               : "memory");
}

LATRED_INLINE void wait_for_phase(u64* barrier, u32 parity) {
  for (u32 landed = 0; !landed;) {
    asm volatile(
        "{ .reg .pred done; mbarrier.try_wait.parity.shared::cta.b64 done, [%1], %2;"
        " selp.u32 %0, 1, 0, done; }"
        : "=r"(landed)
        : "r"(shared_address(barrier)), "r"(parity)
        : "memory");
  }
}

}  // namespace latred
