// Sums with momenta. A block writes its sites' terms on a board, 16 complex ones in a round. Then in
// each pass a thread takes one momentum and two of those terms, for all the sites or, if the
// momenta are few, for its share of them. Between passes, its sums wait in the block's partials.
#pragma once

#include "common/site_algebra.h"
#include "cuda/merge.h"

namespace latred {

template <class Op, int Threads>
struct PhasedSums {
  static constexpr int terms = Op::site_sums / 2, width = lesser(terms, 16), rounds = (terms + 15) / 16, pitch = width | 1;
  static constexpr int pairs = lesser(terms, 2), across = (width + 1) / 2, slots = Threads / across, batch = 4;
  struct alignas(16) Term { double part[2]; };
  struct Board { Coordinates sites[Threads]; Term term[Threads][pitch]; };
  struct Kept { Bins<i64> sum[2 * pairs]; };

  struct Task {
    int momenta, shares, momentum, share, column = threadIdx.x % across;
    LATRED_INLINE Task(int pass, int count) {
      const int slot = threadIdx.x / across;
      momenta = lesser(slots, count - pass * slots), shares = lesser(slots / momenta, Threads / batch);
      share = slot / momenta, momentum = pass * slots + slot - share * momenta;
    }
  };

  const typename Op::Arg& arg;
  Board& board;
  const int passes = (int(arg.momenta.count) + slots - 1) / slots;
  Kept kept = {};

  LATRED_INLINE PhasedSums(const typename Op::Arg& arg, char* shared) : arg(arg), board(*reinterpret_cast<Board*>(shared)) {
    for (int k = 0; !is_single() && k < rounds * passes; ++k) waiting(blockIdx.x, k) = {};
  }

  // All threads of the block must come here.
  template <int K>
  LATRED_INLINE void add(double term, i64 site) {
    if constexpr (K % 32 == 0) __syncthreads();
    if constexpr (K == 0) board.sites[threadIdx.x] = coordinates_of(arg.geometry, site);
    board.term[threadIdx.x][K / 2 % 16].part[K % 2] = term;
    if constexpr (K % 32 == 31 || K == Op::site_sums - 1) {
      __syncthreads();
#pragma unroll 1
      for (int pass = 0; pass < passes; ++pass) {
        if (!is_single()) kept = waiting(blockIdx.x, K / 32 * passes + pass);
        if (const Task task(pass, arg.momenta.count); task.share < task.shares) run(task, K / 2 % 16);
        if (!is_single()) waiting(blockIdx.x, K / 32 * passes + pass) = kept;
      }
    }
  }

  // Returns whether this block was the last, and has written the results.
  LATRED_INLINE bool complete(const Unit& unit) const {
    if (is_single()) waiting(blockIdx.x, 0) = kept;
    __syncthreads();
    if (!block_arrives_last(site_sum_arrivals(arg.completion, arg.layout, unit.segment), unit.partials)) return false;
    auto* posted = dynamic_shared<Bins<i128>>();
#pragma unroll 1
    for (int k = 0; k < rounds * passes; ++k) {
      const Task task(k % passes, arg.momenta.count);
      Bins<i128> totals[2 * pairs] = {};
#pragma unroll 2
      for (int u = 0; u < unit.partials; ++u) {
        const Kept partial = waiting(unit.first_partial + u * unit.partial_stride, k);
        each<2 * pairs>([&](auto r) { merge(totals[r.value], partial.sum[r.value]); });
      }
      each<2 * pairs>([&](auto r) { posted[r.value * Threads + threadIdx.x] = totals[r.value]; });
      __syncthreads();
#pragma unroll 1
      for (int r = task.share; task.share < task.shares && r < 2 * pairs; r += task.shares) {
        const int first = threadIdx.x - task.share * task.momenta * across, column = task.column + r / 2 * across;
        Bins<i128> total{};
#pragma unroll 1
        for (int share = 0; share < task.shares; ++share) merge(total, posted[r * Threads + first + share * task.momenta * across]);
        if (const int term = k / passes * 16 + column; column < width && term < terms) {
          complete_site_sum<Op>(arg, unit.segment + task.momentum * arg.momenta.stride, 2 * term + r % 2, total);
        }
      }
      __syncthreads();
    }
    return true;
  }

 private:
  LATRED_INLINE bool is_single() const { return rounds == 1 && passes == 1; }

  LATRED_INLINE Kept& waiting(i64 block, int k) const {
    return static_cast<Kept*>(arg.completion.partial)[(block * rounds * passes + k) * Threads + threadIdx.x];
  }

  // Columns past the last repeat it, and are dropped in the end.
  LATRED_INLINE void run(const Task& task, int last_column) {
    const Momentum momentum(arg.momenta, task.momentum);
    Sum sums[2 * pairs];
    each<2 * pairs>([&](auto r) { sums[r.value].restart({}, greater(kept.sum[r.value].top, lowest_top)); });
#pragma unroll 1
    for (int first = batch * task.share; first < Threads; first += batch * task.shares) {
      double turned[2 * pairs][batch];
      each<batch>([&](auto s) {
        const Phase phase = momentum.at(board.sites[first + s.value]);
        each<pairs>([&](auto k) {
          Term term = board.term[first + s.value][lesser(task.column + k.value * across, last_column)];
          phase.turn(term.part[0], term.part[1]);
          turned[2 * k.value][s.value] = term.part[0], turned[2 * k.value + 1][s.value] = term.part[1];
        });
      });
      bool in_range = true;
      each<2 * pairs>([&](auto r) { in_range &= sums[r.value].admits(peak_exponent(turned[r.value], batch)); });
      if (!in_range) {
        each<2 * pairs>([&](auto r) { sums[r.value].make_room(peak_exponent(turned[r.value], batch), turned[r.value], batch); });
      }
      each<2 * pairs>([&](auto r) { sums[r.value].deposit(turned[r.value], batch); });
    }
    each<2 * pairs>([&](auto r) { merge(kept.sum[r.value], sums[r.value].partial()); });
  }
};

}  // namespace latred
