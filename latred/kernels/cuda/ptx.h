// The instructions that CUDA C++ cannot ask for. All inline PTX is here.
#pragma once

#include "common/base.h"

namespace latred {

constexpr u32 all_lanes = ~0u;  // the mask of a whole warp

template <int Bytes>
using Access =
    If<Bytes == 16, uint4, If<Bytes == 8, uint2, If<Bytes == 4, u32, If<Bytes == 2, u16, u8>>>>;

namespace ptx {

// Arithmetic that the compiler leaves in the order given.
template <class T>
LATRED_INLINE T add(T a, T b) {
  T result;
  if constexpr (sizeof(T) == 4)
    asm volatile("add.rn.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  else asm volatile("add.rn.f64 %0, %1, %2;" : "=d"(result) : "d"(a), "d"(b));
  return result;
}

template <class T>
LATRED_INLINE T fma(T a, T b, T c) {
  T result;
  if constexpr (sizeof(T) == 4)
    asm volatile("fma.rn.f32 %0, %1, %2, %3;" : "=f"(result) : "f"(a), "f"(b), "f"(c));
  else asm volatile("fma.rn.f64 %0, %1, %2, %3;" : "=d"(result) : "d"(a), "d"(b), "d"(c));
  return result;
}

// Each four bits of the selector name a byte of the word. With 8 added, its sign fills the byte.
LATRED_INLINE i32 permute_bytes(u32 word, u32 selector) {
  i32 result;
  asm("prmt.b32 %0, %1, 0, %2;" : "=r"(result) : "r"(word), "r"(selector));
  return result;
}

// Hopper's float64 matrix unit adds its eight products one fma after another. PTX does not promise
// that order, so it is relied on only where the tests have compared it with the CPU.
// A warp adds a 16×8 by 8×8 product to a 16×8 sum. With g = lane / 4 and t = lane % 4, a thread has
//   a: (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4);    b: (t, g), (t + 4, g);
//   sum: (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1).
LATRED_INLINE void multiply_add(const double (&a)[4], double b0, double b1, double (&sum)[4]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64"
      " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+d"(sum[0]), "+d"(sum[1]), "+d"(sum[2]), "+d"(sum[3])
      : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b0), "d"(b1));
}

// A negation would occupy the float64 pipe, which the matrix unit shares.
LATRED_INLINE double with_sign_flipped(double x) {
  return __hiloint2double(__double2hiint(x) ^ 0x80000000, __double2loint(x));
}

LATRED_INLINE uint4 load_volatile(const uint4* from) {
  uint4 word;
  asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w)
               : "l"(from)
               : "memory");
  return word;
}

// Into the second-level cache. Both addresses are multiples of 16.
LATRED_INLINE void prefetch(u64 begin, u64 end) {
#if __CUDA_ARCH__ >= 900
  if (begin < end) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(begin), "r"(u32(end - begin)));
  }
#else
  for (u64 line = begin; line < end; line += 128)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(line));
#endif
}

// Returns the earlier count, and wraps to zero after `last`. It acquires and releases for the GPU.
LATRED_INLINE u32 increment(u32* counter, u32 last) {
  u32 earlier;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(earlier)
               : "l"(counter), "r"(last)
               : "memory");
  return earlier;
}

// A host that sees the flag also sees what this thread wrote before.
LATRED_INLINE void raise_flag(u32* flag) {
  asm volatile("st.release.sys.global.u32 [%0], 1;" ::"l"(flag) : "memory");
}

LATRED_INLINE u32 shared_address(const void* pointer) {
  return u32(__cvta_generic_to_shared(pointer));
}

// One thread's copy of 4, 8 or 16 aligned bytes from global to shared memory, which from Ampere on
// passes through no register. The first-level cache keeps what is `Reused`.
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

}  // namespace ptx
}  // namespace latred
