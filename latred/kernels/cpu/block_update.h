// A thread takes `lanes` items, a chunk at a time. It stages the chunk of every x, which allows a
// rotation in place, and keeps fields that lie a power of two apart from evicting each other.
#pragma once

#include "common/block_update.h"

namespace latred {

template <class Update>
struct BlockUpdateKernel {
  using Arg = BlockUpdateArg;
  using Item = typename Update::Item;

  __attribute__((flatten)) static void run(const Arg& arg, i64 block, void* buffer) {
    Item* const staged = static_cast<Item*>(buffer);
    const Update update(arg);
    const int n = update.n, m = update.m, groups = (m + Update::group - 1) / Update::group;
    const i64 begin = arg.first_item + block * arg.lanes, end = lesser(begin + arg.lanes, arg.end_item);
    for (i64 start = begin; start < end; start += arg.chunk_items) {
      const int items = lesser(arg.chunk_items, end - start);
      for (int i = 0; i < n; ++i) {
        for (int k = 0; k < items; ++k) staged[k * n + i] = update.load_x(i, start + k);
      }
      Lookahead<typename Update::Input> xs(update.fields, n, start + items, items, groups * items);
      Lookahead<typename Update::Output> ys(update.fields + n, Update::in_place ? 0 : m, start + items, items, groups * items);
      for (int first = 0; first < m; first += Update::group) {
        const bool is_whole = !update.triangle && first + Update::group <= m;
        for (int k = 0; k < items; ++k) {
          xs.step(), ys.step();
          const auto x = [&](int i) -> const Item& { return staged[k * n + i]; };
          if (is_whole) update.template run<true>(start + k, first, x); else update.run(start + k, first, x);
        }
      }
    }
  }
};

}  // namespace latred
