// A thread takes `lanes` items, one after another. In place, it first stages the item of every field.
#pragma once

#include "common/block_update.h"

namespace latred {

template <class Update>
struct BlockUpdateKernel {
  using Arg = BlockUpdateArg;

  __attribute__((flatten)) static void run(const Arg& arg, i64 block, void* buffer) {
    auto* staged = static_cast<typename Update::Item*>(buffer);
    const i64 begin = arg.first_item + block * arg.lanes;
    for (i64 item = begin; item < lesser(begin + arg.lanes, arg.end_item); ++item) {
      if constexpr (Update::in_place) {
        for (int i = 0; i < arg.n; ++i) staged[i] = Update::load_x(arg, i, item);
      }
      for (int first = 0; first < arg.m; first += Update::group) {
        Update::update(arg, item, first, [&](int i) {
          return Update::in_place ? staged[i] : Update::load_x(arg, i, item);
        });
      }
    }
  }
};

}  // namespace latred
