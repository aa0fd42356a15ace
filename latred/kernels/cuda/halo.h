// Packing the pieces of fields that other ranks read, and unpacking those that they sent.
#pragma once

#include "cuda/memory.h"

namespace latred {

struct HaloKernel {
  using Arg = HaloArg;
  static constexpr int threads = halo_threads, min_blocks = 0;

  // Each move has the same number of blocks. In the buffer, its runs lie in a row.
  LATRED_INLINE static void run(const Arg& arg) {
    const HaloMove& move = arg.moves[blockIdx.x % u32(arg.count)];
    if (move.word_bytes == 16) move_words<uint4>(arg, move);
    else if (move.word_bytes == 8) move_words<u64>(arg, move);
    else if (move.word_bytes == 4) move_words<u32>(arg, move);
    else move_words<u8>(arg, move);
  }

  template <class Word>
  LATRED_INLINE static void move_words(const Arg& arg, const HaloMove& move) {
    const u32 run_words = move.run_bytes / sizeof(Word), site_words = run_words * move.run_count;
    const i64 first = blockIdx.x / u32(arg.count) * i64(threads) + threadIdx.x;
    for (i64 k = first; k < move.site_count * site_words;
         k += gridDim.x / u32(arg.count) * threads) {
      const i64 site = u64(k) / site_words;
      const u32 word = k - site * site_words;
      char* run = static_cast<char*>(move.field) + move.sites[site] + move.runs[word / run_words];
      Word &stored = reinterpret_cast<Word*>(run)[word % run_words],
           &packed = static_cast<Word*>(move.buffer)[k];
      if (arg.packs) packed = stored;
      else stored = packed;
    }
  }
};

}  // namespace latred
