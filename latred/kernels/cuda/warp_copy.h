// A warp moves its sites of a plain field between global and shared memory. Neighbouring lanes
// take neighbouring bytes, whereas a thread that moved its own site would touch a line of its own.
#pragma once

#include "cuda/ptx.h"

namespace latred {

// Moves Count numbers of each site, in runs of Run. In shared memory, sites are Pitch bytes apart.
// global(site) says where one of the warp's sites starts, and has(site) whether to move it at all.
// An inward move is only started.
template <bool Inward, int Count, int Run, int Pitch, class Global, class Has>
LATRED_INLINE void move_warps_sites(char* shared, const Global& global, const Has& has) {
  constexpr int runs = Count / Run, bytes = Run * sizeof *global(0);
#pragma unroll 12
  for (u32 p = 0; p < runs; ++p) {
    const u32 k = warp_size * p + threadIdx.x % warp_size, site = k / runs;
    auto* theirs = global(site) + (k - site * runs) * Run;
    char* ours = shared + k * bytes + site * (Pitch - runs * bytes);
    if (!has(site)) continue;
    if constexpr (Inward) ptx::start_copy<bytes>(ours, theirs);
    else *reinterpret_cast<Access<bytes>*>(theirs) = *reinterpret_cast<Access<bytes>*>(ours);
  }
}

// The same for whole sites in a row, from `first` on.
template <bool Inward, class Slot, int Pitch>
LATRED_INLINE void move_warps_row(char* shared, typename Slot::Stored* first) {
  move_warps_sites<Inward, Slot::reals, gcd(Slot::reals, Slot::run), Pitch>(
      shared, [&](u32 site) { return first + site * Slot::reals; }, [](u32) { return true; });
}

// The same for sites that lie anywhere. A few lanes serve each, so that finding it costs little.
template <bool Inward, int Count, int Run, int Pitch, class Global, class Has>
LATRED_INLINE void move_scattered_sites(char* shared, const Global& global, const Has& has) {
  constexpr int runs = Count / Run, bytes = Run * sizeof *global(0);
  constexpr int lanes = runs % 4 == 0 ? gcd(runs, 8) : runs <= 11 ? runs : gcd(runs, 9 * 7 * 5);
  const u32 row = threadIdx.x % warp_size / lanes, column = threadIdx.x % warp_size % lanes;
  const bool is_left_over =
      warp_size % lanes && row == warp_size / lanes;  // and would race with the next row
  shared += row * Pitch + column * bytes;
  LATRED_UNROLL
  for (int first = 0; first < warp_size; first += warp_size / lanes) {
    auto* theirs = global(first + row) + column * Run;
    const bool is_past_end =
        first + (warp_size - 1) / lanes >= warp_size && first + row >= warp_size;
    if (is_left_over || is_past_end || !has(first + row)) continue;
    LATRED_UNROLL
    for (int k = 0; k < runs; k += lanes) {
      auto* ours = reinterpret_cast<Access<bytes>*>(shared + first * Pitch) + k;
      if constexpr (Inward) ptx::start_copy<bytes, true>(ours, theirs + k * Run);
      else reinterpret_cast<Access<bytes>*>(theirs)[k] = *ours;
    }
  }
}

}  // namespace latred
