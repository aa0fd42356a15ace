// Packing the pieces of fields that other ranks read, and unpacking those that they sent.
#pragma once

#include "common/base.h"

namespace latred {

struct HaloKernel {
  using Arg = HaloArg;

  // A block is one move. In the buffer, its runs lie in a row.
  static void run(const Arg& arg, i64 block, void*) {
    const HaloMove move = arg.moves[block];
    char* packed = static_cast<char*>(move.buffer);
    for (i64 site = 0; site < move.site_count; ++site) {
      for (i64 run = 0; run < move.run_count; ++run, packed += move.run_bytes) {
        char* stored = static_cast<char*>(move.field) + move.sites[site] + move.runs[run];
        char *to = arg.packs ? packed : stored, *from = arg.packs ? stored : packed;
        if (move.run_bytes == 4)
          LATRED_MEMCPY(to, from, 4);  // as in half, and too short for a call
        else LATRED_MEMCPY(to, from, move.run_bytes);
      }
    }
  }
};

}  // namespace latred
