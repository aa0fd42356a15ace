// Goes before every source, for the loader to ask whether the compiler kept to the arithmetic as
// written. A wrapper or a file of options may have told it not to, where no flag can undo that.
#pragma once

// Returns what the compiler does wrong, or null.
extern "C" __attribute__((cold)) const char* latred_compiler_fault() {
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || \
    defined(__NO_SIGNED_ZEROS__) || __FINITE_MATH_ONLY__
  return "uses fast math";
#endif
  struct Padded {
    char first;
    void* second;
  };
  enum Small { ONLY };
  if (sizeof(Padded) != 2 * sizeof(void*) || sizeof(Small) != sizeof(int))
    return "packs structures or enumerations";
  if (sizeof(0.1) != sizeof(double)) return "rounds constants to single precision";

  // Clang's macros tell only of some options. Volatile values are unknown to the optimiser.
  volatile double one = 1, three = 3, ten = 10, large = 1e16, zero = 0, found;
  const double big = large, x = one + 0x1p-30, nan = zero / zero, infinity = one / zero;
  if (found = (big + one) - big; found != zero) return "reorders sums, or widens them";
  if (found = x * x - (1 + 0x1p-29); found != zero) return "fuses products into sums";
  if (found = three / 10; found != three / ten) return "divides through reciprocals";
  if (found = -zero + 0.0; one / found < zero) return "ignores the sign of zero";
  if (!__builtin_isnan(nan) || !__builtin_isinf(infinity)) return "assumes finite numbers";
  return nullptr;
}
