// Large sites. A team of threads shares each, and its buffers lie in shared memory.
#pragma once

#include "cuda/fetching.h"
#include "cuda/shared_matrices.h"

namespace latred {

// What the functor sees. All the sites of a block go in step.
template <class Op, class Policy, class Map, class Way>
struct SharedSite : FetchingSite<Op, Policy, Map> {
  using Alone = FetchingSite<Op, Policy, Map>;
  using Work = typename Op::Work;
  template <int S>
  using Slot = At<Index<S>, typename Op::Slots>;
  using Alone::Alone, Alone::arg, Alone::unit, Alone::bound, Alone::number, Alone::exists;
  static constexpr int team = Policy::team, sites = Way::sites;

  // Threads that are left over go along with the last site, and get no work.
  const bool is_idle = threadIdx.x >= team * sites && Policy::threads != team * sites;
  const u32 own =
      Way::interleaves ? threadIdx.x % sites : lesser<u32>(threadIdx.x / team, sites - 1);
  const int member = is_idle            ? 1 << 24
                     : Way::interleaves ? threadIdx.x / sites
                                        : threadIdx.x % team;

  template <class T, int Start, int Size>
  struct Buffer {
    static constexpr int start = Start;
    T* const values;

    LATRED_INLINE Buffer(const SharedSite& site) : values(site.room<T>(site.own, Start)) {}
    LATRED_INLINE T& operator[](int k) const { return values[k]; }
  };

  LATRED_INLINE void take(i64 first, int count) {
    this->template find<Map>(this->template reordered<sites>(first), count, own);
    if constexpr (Op::has_halos) {
      exists &= is_swept_by_block(Site(arg.geometry, number), exists);
      if (!any(exists)) return;
    }
    if (Op::site_sums > 0 && leads()) numbers()[own] = exists ? number : -1;
    bound.op.apply(*this);
  }

  LATRED_INLINE int first_iteration() const { return member; }
  LATRED_INLINE bool leads() const { return member == 0; }
  LATRED_INLINE static void meet() {
    ptx::commit_copies();
    ptx::finish_copies<0>();
    __syncthreads();
  }
  // This is a meeting too, but one that waits for no copies.
  LATRED_INLINE static bool any(bool x) { return __syncthreads_or(x); }

  // Both places are multiples of Multiple.
  template <int S, int Count, int Multiple>
  LATRED_INLINE void bring(int read, int first, Work* to) const {
    if constexpr (Way::is_on_chip && same<typename Slot<S>::Stored, Work>) {
      constexpr int run = gcd(Multiple, gcd(Slot<S>::reals, Slot<S>::run));
      const i64 site = this->template place<S>(read);
      LATRED_UNROLL
      for (int k = 0; k < Count; k += run)
        ptx::start_copy<run * sizeof(Work)>(to + k, this->template address<S>(site, first + k));
    } else {
      this->template fetch<S, Count, Multiple, 0, 0>(read, first, 0, to);
    }
  }

  template <int S, class Values>
  LATRED_INLINE void encode(Values& values) const {
    using Format = Slot<S>;
    i32* const peaks = static_cast<i32*>(shared_buffer<sites * sizeof(i32), SharedSite>());
    if (leads()) peaks[own] = 0;
    meet();
    i32 peak = 0;
    for (int k = member; k < Format::reals; k += team)
      peak = greater(peak, Format::magnitude(float(values[k])));
    atomicMax(peaks + own, peak);
    meet();
    peak = peaks[own];
    for (int first = member * Format::run; first < Format::reals; first += team * Format::run) {
      Pack<Format, Format::run> pack;
      pack.scale = Format::scale(peak);
      LATRED_UNROLL
      for (int k = 0; k < Format::run; ++k)
        pack.raw[k] = Format::encode(float(values[first + k]), Format::factor(peak));
      if (exists) pack.store(bound.fields[S], number, first);
    }
    meet();
  }

  template <int S, int From>
  LATRED_INLINE void move(int read) const {
    Alone::template move<S, From>(read, member, team);
  }

  // Each warp takes the terms of some of the block's sites. With momenta, each thread takes one's.
  template <int First, int Count, class Values>
  LATRED_INLINE void tally(const Values&) {
    if constexpr (Op::has_momenta) {
      const i64 site = threadIdx.x < sites ? numbers()[threadIdx.x] : -1;
      hand_over<First, Count>(room<double>(threadIdx.x % sites, Values::start), site);
    } else {
      for (int k = threadIdx.x / warp_size; k < sites; k += Policy::threads / warp_size) {
        if (numbers()[k] >= 0)
          this->sums.template add_all<First, Count>(room<double>(k, Values::start));
      }
    }
  }

  template <int N, int Parts>
  LATRED_INLINE auto matrices() const {
    return SharedMatrices<SharedSite, Work, N, Parts>{*this};
  }

 private:
  // A site has an odd number of 16 bytes, which spreads the sites over the banks.
  template <class T>
  LATRED_INLINE T* room(u32 site, int start) const {
    constexpr int words = Op::buffered_reals | 2;
    i64* const all = Way::is_on_chip
                         ? dynamic_shared<i64>()
                         : static_cast<i64*>(arg.buffers) + i64(blockIdx.x) * sites * words;
    return static_cast<T*>(__builtin_assume_aligned(all + site * words + start, 16));
  }

  // Of the block's sites, or -1 where there is none.
  LATRED_INLINE static i64* numbers() {
    return static_cast<i64*>(shared_buffer<sites * sizeof(i64), Way>());
  }

  template <int First, int Count>
  LATRED_INLINE void hand_over(const double* terms, i64 site) {
    if constexpr (Count == 1) {
      this->sums.template add<First>(site < 0 ? 0 : *terms, greater<i64>(site, 0));
    } else {
      hand_over<First, Count / 2>(terms, site);
      hand_over<First + Count / 2, Count - Count / 2>(terms + Count / 2, site);
    }
  }
};

// A block takes so many Sites at a time. Where they lie in planes it Interleaves them, so that
// neighbouring threads have neighbouring sites. Buffers that do not fit OnChip lie in global
// memory.
template <int Sites, bool Interleaves, bool OnChip>
struct InTeams {
  static constexpr int sites = Sites;
  static constexpr bool interleaves = Interleaves, is_on_chip = OnChip;
  template <class Op, class Policy, class Map>
  using Site = SharedSite<Op, Policy, Map, InTeams>;

  template <class Policy>
  static constexpr int tile = Sites;
  template <class Policy>
  static constexpr int taken = Sites;
  template <class Policy>
  LATRED_INLINE static u32 first_of(u32) {
    return 0;
  }
};

}  // namespace latred
