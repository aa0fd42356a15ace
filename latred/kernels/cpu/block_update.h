// A thread takes `lanes` items, one after another. In place, it first stages the item of every field.
#pragma once

#include "common/block_update.h"

namespace latred {

template <class Update>
struct BlockUpdateKernel {
  using Arg = BlockUpdateArg;

  template <class Format>
  LATRED_INLINE static void prefetch_ahead(const FieldRef* fields, int count, i64 item) {
    constexpr int bytes = Format::reals * sizeof(typename Format::Stored);
    for (int k = 0; !Format::fixed && k < count; ++k) prefetch(u64(Format::address(fields[k], item, 0)) + 2 * bytes, bytes);
  }

  __attribute__((flatten)) static void run(const Arg& arg, i64 block, void* buffer) {
    auto* staged = static_cast<typename Update::Item*>(buffer);
    const Update update(arg);
    const i64 begin = arg.first_item + block * arg.lanes;
    for (i64 item = begin; item < lesser(begin + arg.lanes, arg.end_item); ++item) {
      prefetch_ahead<typename Update::Input>(update.fields, arg.n, item);
      if (!Update::in_place) prefetch_ahead<typename Update::Output>(update.fields + arg.n, arg.m, item);
      if constexpr (Update::in_place) {
        for (int i = 0; i < arg.n; ++i) staged[i] = update.load_x(i, item);
      }
      for (int first = 0; first < arg.m; first += Update::group) {
        update.run(item, first, [&](int i) {
          return Update::in_place ? staged[i] : update.load_x(i, item);
        });
      }
    }
  }
};

}  // namespace latred
