// Hopper's float64 matrix unit. It adds its eight products one fma after another. PTX does not
// promise that order, so it is relied on only where the tests have compared it with the CPU.
#pragma once

#include "common/base.h"

namespace latred {

// A warp adds a 16×8 by 8×8 product to a 16×8 sum. With g = lane / 4 and t = lane % 4, a thread has
//   a: (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4);    b: (t, g), (t + 4, g);
//   sum: (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1).
LATRED_INLINE void multiply_add(const double (&a)[4], double b0, double b1, double (&sum)[4]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64"
      " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+d"(sum[0]), "+d"(sum[1]), "+d"(sum[2]), "+d"(sum[3])
      : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b0), "d"(b1));
}

// A negation would take a turn in the float64 pipe, which the matrix unit shares.
LATRED_INLINE double with_sign_flipped(double x) {
  return __hiloint2double(__double2hiint(x) ^ 0x80000000, __double2loint(x));
}

}  // namespace latred
