// Sums with momenta. A block writes its sites' terms on a board, some complex ones in a round. Then
// in each pass a thread takes one momentum and a few of those terms, for all the sites or, if the
// momenta are few, for its share of them. Between passes, its sums wait in the block's partials.
#pragma once

#include "common/site_algebra.h"
#include "cuda/merge.h"

namespace latred {

// Only the first threads may have sites, if there are fewer Sites.
template <class Op, int Threads, int Sites>
struct PhasedSums {
  static constexpr int terms = Op::site_sums / 2;  // which are complex
  static constexpr int width = lesser(terms, phased_round_terms),
                       pitch = width | 1;  // of the board
  static constexpr int rounds = (terms + phased_round_terms - 1) / phased_round_terms;
  static constexpr int taken = lesser(terms, phased_terms);  // columns to a thread
  static constexpr int across =
      (width + taken - 1) / taken;  // threads to a slot, which has all columns
  static constexpr int slots = Threads / across;
  static constexpr int batch = 4;  // sites whose phases are looked up together
  static constexpr int sites = (Sites + batch - 1) / batch * batch;
  struct alignas(16) Term {
    double part[2];
  };
  struct Board {
    Coordinates sites[Threads];
    Term term[Threads][pitch];
  };
  struct Kept {
    Bins<i64> sum[2 * taken];
  };

  // A thread's work in one pass: one momentum, some columns, and one of some shares of the sites.
  struct Task {
    int momenta, shares, momentum, share, first_column = threadIdx.x % across;

    LATRED_INLINE Task(int pass, int count) {
      const int slot = threadIdx.x / across;
      momenta = lesser(slots, count - pass * slots),
      shares = lesser(slots / momenta, sites / batch);
      share = slot / momenta, momentum = pass * slots + slot - share * momenta;
    }
    LATRED_INLINE bool exists() const { return share < shares; }
    LATRED_INLINE int column(int k) const { return first_column + k * across; }
    // The thread that has the same momentum and columns on another share of the sites.
    LATRED_INLINE int thread_with(int other) const {
      return threadIdx.x + (other - share) * momenta * across;
    }
  };

  const typename Op::Arg& arg;
  Board& board;
  const int passes = (int(arg.momenta.count) + slots - 1) / slots;
  int* const peaks =
      static_cast<int*>(shared_buffer<terms * sizeof(int), Term>());  // the exponents so far
  Kept kept = {};
  int exponents[width];

  LATRED_INLINE PhasedSums(const typename Op::Arg& arg, char* shared)
      : arg(arg), board(*reinterpret_cast<Board*>(shared)) {
    for (int k = 0; !is_single() && k < rounds * passes; ++k) put_away(k);
    for (int k = threadIdx.x; k < terms; k += Threads) peaks[k] = 0;
  }

  // Takes real number K of a site's terms. All threads of the block must come here.
  template <int K>
  LATRED_INLINE void add(double term, i64 site) {
    constexpr int round = K / 2 / phased_round_terms, column = K / 2 % phased_round_terms,
                  part = K % 2;
    if constexpr (column == 0 && part == 0) __syncthreads();  // the last round has been read
    if constexpr (K == 0) board.sites[threadIdx.x] = coordinates_of(arg.geometry, site);
    board.term[threadIdx.x][column].part[part] = term;
    exponents[column] = greater(part ? exponents[column] : 0, peak_exponent(&term, 1));
    if constexpr ((column == width - 1 && part == 1) || K == Op::site_sums - 1)
      sum_round<column + 1>(round);
  }

  // Returns whether this block was the last, and has written the results.
  LATRED_INLINE bool complete(const Unit& unit) const {
    if (is_single()) put_away(0);
    __syncthreads();
    if (!block_arrives_last(site_sum_arrivals(arg.completion, arg.layout, unit.segment),
                            unit.partials))
      return false;
#pragma unroll 1
    for (int k = 0; k < rounds * passes; ++k) {
      post_totals_of_units(unit, k);
      __syncthreads();
      complete_totals_of_shares(unit, k / passes, Task(k % passes, arg.momenta.count));
      __syncthreads();
    }
    return true;
  }

 private:
  template <int Columns>
  LATRED_INLINE void sum_round(int round) {
    int* const peak = peaks + round * phased_round_terms;
    make_room<Columns>(peak);
#pragma unroll 1
    for (int pass = 0; pass < passes; ++pass) {
      if (!is_single()) kept = waiting(blockIdx.x, round * passes + pass);
      if (const Task task(pass, arg.momenta.count); task.exists())
        sum_board(task, peak, Columns - 1);
      if (!is_single()) put_away(round * passes + pass);
    }
  }

  LATRED_INLINE static Bins<i128>& posted(int sum, int thread) {
    return dynamic_shared<Bins<i128>>()[sum * Threads + thread];
  }

  // Each thread merges what its namesakes in all the segment's blocks have put away.
  LATRED_INLINE void post_totals_of_units(const Unit& unit, int k) const {
    Bins<i128> totals[2 * taken] = {};
#pragma unroll 1
    for (int u = 0; u < unit.partials; ++u) {
      const Kept partial = waiting(unit.first_partial + u * unit.partial_stride, k);
      each<2 * taken>([&](auto r) { merge(totals[r.value], partial.sum[r.value]); });
    }
    each<2 * taken>([&](auto r) { posted(r.value, threadIdx.x) = totals[r.value]; });
  }

  // The threads that shared out the sites now share out the sums.
  LATRED_INLINE void complete_totals_of_shares(const Unit& unit, int round,
                                               const Task& task) const {
#pragma unroll 1
    for (int r = task.share; task.exists() && r < 2 * taken; r += task.shares) {
      Bins<i128> total{};
#pragma unroll 1
      for (int share = 0; share < task.shares; ++share)
        merge(total, posted(r, task.thread_with(share)));
      const int column = task.column(r / 2), term = round * phased_round_terms + column;
      if (column < width && term < terms) {
        complete_site_sum<Op>(arg, unit.segment + task.momentum * arg.momenta.stride,
                              2 * term + r % 2, total);
      }
    }
  }

  LATRED_INLINE bool is_single() const { return rounds == 1 && passes == 1; }

  // The threads' words alternate, so that a warp's accesses are contiguous.
  static constexpr int words = sizeof(Kept) / sizeof(uint4);
  LATRED_INLINE uint4* place_of(i64 block, int k) const {
    return static_cast<uint4*>(arg.completion.partial) +
           (block * rounds * passes + k) * words * Threads + threadIdx.x;
  }
  LATRED_INLINE Kept waiting(i64 block, int k) const {
    uint4 loaded[words];
    each<words>([&](auto w) { loaded[w.value] = __ldcg(place_of(block, k) + w.value * Threads); });
    return bit_cast<Kept>(loaded);
  }
  LATRED_INLINE void put_away(int k) const {
    uint4 stored[words];
    memcpy(stored, &kept, sizeof stored);
    each<words>(
        [&](auto w) { __stcg(place_of(blockIdx.x, k) + w.value * Threads, stored[w.value]); });
  }

  // Ends with a barrier, after which the board can be read.
  template <int Columns>
  LATRED_INLINE void make_room(int* peak) {
    int growth = 0, highest = 0;
    each<Columns>([&](auto k) {
      growth = greater(growth, exponents[k.value] - peak[k.value]),
      highest = greater(highest, greater(exponents[k.value], peak[k.value]));
    });
    __syncthreads();  // no peak changes while it is read
    if (growth > 0) each<Columns>([&](auto k) { atomicMax(peak + k.value, exponents[k.value]); });
    if (!__syncthreads_or(phased_top(highest) == highest_top)) return;
#pragma unroll 1
    for (int k = 0; k < 2 * Columns; ++k) {
      if (phased_top(peak[k / 2]) == highest_top)
        board.term[threadIdx.x][k / 2].part[k % 2] *= power_of_two(-2 * bin_bits);
    }
    __syncthreads();
  }

  // Columns past the last repeat it, and are dropped in the end.
  LATRED_INLINE void sum_board(const Task& task, const int* peak, int last_column) {
    const Momentum momentum(arg.momenta, task.momentum);
    const auto column = [&](int k) { return lesser(task.column(k), last_column); };
    Sum sums[2 * taken];
    each<2 * taken>([&](auto r) {
      const int exponent = peak[column(r.value / 2)];
      sums[r.value].restart({{}, phased_top(exponent), phased_special(exponent)},
                            phased_top(exponent));
    });

    // Phases are looked up a batch ahead, as that takes two loads in a row.
    Phase ahead[batch];
    each<batch>(
        [&](auto s) { ahead[s.value] = momentum.at(board.sites[batch * task.share + s.value]); });
#pragma unroll 2
    for (int first = batch * task.share; first < sites; first += batch * task.shares) {
      const Coordinates* next = board.sites + lesser(first + batch * task.shares, sites - batch);
      each<batch>([&](auto s) {
        const Phase phase = ahead[s.value];
        ahead[s.value] = momentum.at(next[s.value]);
        each<taken>([&](auto k) {
          Term term = board.term[first + s.value][column(k.value)];
          apply_phase(phase.cosine, phase.sine, term.part[0], term.part[1]);
          each<2>([&](auto part) {
            deposit_phased(sums[2 * k.value + part.value].bin, term.part[part.value]);
          });
        });
      });
    }
    each<2 * taken>([&](auto r) { merge(kept.sum[r.value], sums[r.value].partial()); });
  }
};

}  // namespace latred
