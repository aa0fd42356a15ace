// A thread takes `lanes` items, a chunk at a time. It stages the chunk of every x, which allows a
// rotation in place, and keeps fields that lie a power of two apart from evicting each other.
#pragma once

#include "common/block_update.h"

namespace latred {

template <class Update>
struct BlockUpdateKernel {
  using Arg = BlockUpdateArg;
  using Item = typename Update::Item;
  static_assert(Update::group == 4, "outputs go in fours, and the rest as two and one");

  __attribute__((flatten)) static void run(const Arg& arg, i64 block, void* buffer) {
    Item* const staged = static_cast<Item*>(buffer);
    const Update update(arg);
    const int n = update.n, m = update.m,
              groups = update.triangle ? (m + 3) / 4 : m / 4 + m / 2 % 2 + m % 2;
    const i64 begin = arg.first_item + block * arg.lanes,
              end = lesser(begin + arg.lanes, arg.end_item);
    for (i64 start = begin; start < end; start += arg.chunk_items) {
      const int items = lesser(arg.chunk_items, end - start);
      for (int i = 0; i < n; ++i) {
        for (int k = 0; k < items; ++k) staged[k * n + i] = update.load_x(i, start + k);
      }
      Lookahead<typename Update::Input> xs(update.fields, n, start + items, items, groups * items);
      Lookahead<typename Update::Output> ys(update.fields + n, Update::in_place ? 0 : m,
                                            start + items, items, groups * items);
      int first = 0;
      const auto take = [&](auto count, auto whole) {
        for (int k = 0; k < items; ++k) {
          xs.step(), ys.step();
          update.template run<count.value, whole.value>(
              start + k, first, [&](int i) -> const Item& { return staged[k * n + i]; });
        }
        first += count.value;
      };
      while (first < m) {
        if (update.triangle) take(Index<4>{}, Index<false>{});
        else if (m - first >= 4) take(Index<4>{}, Index<true>{});
        else if (m - first >= 2) take(Index<2>{}, Index<true>{});
        else take(Index<1>{}, Index<true>{});
      }
    }
  }
};

}  // namespace latred
