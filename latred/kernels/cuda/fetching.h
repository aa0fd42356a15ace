// A site for a functor that fetches. A thread has one, so its values have a single lane.
#pragma once

#include "cuda/one_lane.h"
#include "cuda/sweeps.h"
#include "cuda/thread_sums.h"
#include "cuda/warp_copy.h"

namespace latred {

// What the functor sees.
template <class Op, class Policy, class Map>
struct FetchingSite : ThreadSums<Op, Policy> {
  using Sums = ThreadSums<Op, Policy>;
  using Work = typename Op::Work;
  using Lanes = OneLane;
  template <int S>
  using Slot = At<Index<S>, typename Op::Slots>;
  using Sums::Sums, Sums::arg, Sums::unit, Sums::bound, Sums::number, Sums::exists;

  // A few values are the thread's own. Many lie in global memory, those of neighbours side by side.
  // A buffer must not refer to the site, which would then leave the registers too.
  template <class T, int Size>
  struct OwnBuffer {
    T values[Size];

    LATRED_INLINE OwnBuffer(const FetchingSite&) {}
    LATRED_INLINE T& operator[](int k) { return values[k]; }
  };
  template <class T, int Start>
  struct GlobalBuffer {
    i64* const first;

    LATRED_INLINE GlobalBuffer(const FetchingSite& site)
        : first(static_cast<i64*>(site.arg.buffers) + threadIdx.x +
                (i64(blockIdx.x) * Op::buffered_reals + Start) * Policy::threads) {}
    LATRED_INLINE T& operator[](int k) { return reinterpret_cast<T&>(first[k * Policy::threads]); }
  };
  template <class T, int Start, int Size>
  using Buffer =
      If<Op::buffered_reals <= max_local_reals, OwnBuffer<T, Size>, GlobalBuffer<T, Start>>;

  LATRED_INLINE void take(i64 first, int count) {
    this->template find<Map>(Op::has_momenta && count <= 0 ? first : reordered<warp_size>(first),
                             count, this->lane);
    if constexpr (Op::has_halos) {
      exists &= is_swept_by_warp(Site(arg.geometry, number), exists);
      if (!Op::has_momenta && !__any_sync(all_lanes, exists)) return;
    }
    if constexpr (lists_places) list_places();
    bound.op.apply(*this);
  }

  LATRED_INLINE void look_ahead() const {}

  // The warps of a team have the same sites, and share out the iterations of the body's loop.
  static constexpr int team = Policy::team;
  LATRED_INLINE static int first_iteration() {
    return __shfl_sync(all_lanes, threadIdx.x / warp_size % team, 0);
  }

  template <int N, int Parts>
  LATRED_INLINE static Matrices<Lanes, Work, N, Parts> matrices() {
    return {};
  }

  // A run that the warp moves together is asked for ahead, and lands in one of its trays.
  template <int S, int Count, int Modulus, int Remainder>
  LATRED_INLINE void request(int read, int first, int tray) const {
    using Move = WideMove<S, Count, Modulus, Remainder>;
    if constexpr (Move::pays) {
      const i32 own = place<S>(read);
      __syncwarp();
      // Choosing between the field and its halo once for each lane is shorter than once a copy.
      const bool may_be_remote = Op::has_halos && !offset_of_read<Op>(arg.geometry, read).is_zero();
      const u64 start = u64(address<S>(own, first - Move::skipped));
      const auto start_of = [&](u32 k) {
        if (may_be_remote)
          return reinterpret_cast<typename Move::Stored*>(__shfl_sync(all_lanes, start, k));
        return Slot<S>::address(bound.fields[S], __shfl_sync(all_lanes, own, k),
                                first - Move::skipped);
      };
      move_scattered_sites<true, Move::count, Move::run, Move::pitch>(tray_at(tray), start_of,
                                                                      [](u32) { return true; });
    }
    ptx::commit_copies();
  }

  // So many `Later` requests may still be under way.
  template <int S, int Count, int Modulus, int Remainder, int Later>
  LATRED_INLINE void fetch(int read, int first, int tray, Work* to) const {
    using Move = WideMove<S, Count, Modulus, Remainder>;
    const i64 site = place<S>(read);
    Pack<Slot<S>, Move::run> pack;
    if constexpr (Move::pays) ptx::finish_copies<Later>(), __syncwarp();
    if constexpr (Slot<S>::fixed) {
      pack.scale =
          Op::has_halos && site < 0 ? halo(S)->field.scales[~site] : bound.fields[S].scales[site];
    }
    LATRED_UNROLL
    for (int k = 0; k < Move::count; k += Move::run) {
      load_run<Policy::template site_modifier<S>, Move::run>(
          pack.raw, Move::pays ? Move::own(tray_at(tray)) + k
                               : address<S, Move::run>(site, first - Move::skipped, k));
      LATRED_UNROLL
      for (int j = 0; j < Move::run; ++j) {
        if (const u32 n = k + j - Move::skipped; n < Count) to[n] = pack.template get<Work>(j);
      }
    }
  }

  template <int S, int Count, int Modulus, int Remainder>
  LATRED_INLINE void put(int first, const Work (&from)[Count]) const {
    using Move = WarpMove<S, Count, gcd(Modulus, Remainder)>;
    if constexpr (Move::pays) __syncwarp();
    LATRED_UNROLL
    for (int k = 0; k < Count; k += Move::run) {
      Pack<Slot<S>, Move::run> pack;
      pack.set(from + k);
      if (Move::pays) store_run<Move::run>(Move::own(tray_at(0)) + k, pack.raw);
      else if (exists) store_run<Move::run>(address<S, Move::run>(own_site(), first, k), pack.raw);
    }
    if constexpr (Move::pays) {
      const u32 existing = __ballot_sync(all_lanes, exists);
      __syncwarp();
      move_scattered_sites<false, Count, Move::run, Move::pitch>(
          tray_at(0),
          [&](u32 k) {
            return Slot<S>::address(bound.fields[S], __shfl_sync(all_lanes, i32(number), k), first);
          },
          [&](u32 k) { return existing >> k & 1; });
    }
  }

  template <int S, class Values>
  LATRED_INLINE void encode(Values& values) const {
    using Format = Slot<S>;
    constexpr int piece = Format::reals <= 96 ? Format::reals : Format::run;
    i32 peak = 0;
    LATRED_NO_UNROLL
    for (int first = 0; first < Format::reals; first += piece) {
      LATRED_UNROLL
      for (int k = 0; k < piece; ++k)
        peak = greater(peak, Format::magnitude(float(values[(piece < Format::reals) * first + k])));
    }
    LATRED_NO_UNROLL
    for (int first = 0; first < Format::reals; first += piece) {
      Pack<Format, piece> pack;
      pack.scale = Format::scale(peak);
      LATRED_UNROLL
      for (int k = 0; k < piece; ++k)
        pack.raw[k] = Format::encode(float(values[(piece < Format::reals) * first + k]),
                                     Format::factor(peak));
      if (exists) pack.store(bound.fields[S], number, first);
    }
  }

  // A copy moves the codes, since encoding a site anew could move its scale by a rounding.
  template <int S, int From>
  LATRED_INLINE void move(int read, int member = 0, int members = 1) const {
    const i64 site = place<From>(read);
    for (int first = member * Slot<S>::run; first < Slot<S>::reals;
         first += members * Slot<S>::run) {
      Pack<Slot<S>, Slot<S>::run> pack;
      if (Op::has_halos && site < 0) pack.load(halo(From)->field, ~site, first);
      else pack.load(bound.fields[From], site, first);
      if (exists) pack.store(bound.fields[S], number, first);
    }
  }

  // The same in two steps, between which the source may be stored to. It lies at this very site.
  template <int S>
  using Codes = Pack<Slot<S>, Slot<S>::reals>;

  template <int S, int From>
  LATRED_INLINE Codes<S> codes(int read) const {
    Codes<S> pack;
    pack.load(bound.fields[From], place<From>(read));
    return pack;
  }

  template <int S>
  LATRED_INLINE void put_codes(const Codes<S>& pack) const {
    if (exists) pack.store(bound.fields[S], number);
  }

  LATRED_INLINE i64 coordinate(int axis, i64 steps) const {
    const int here = Site(arg.geometry, number).coordinate(axis);
    return steps ? moved_coordinate(arg.geometry, axis, here, steps) : here;
  }

 protected:
  // Shared memory has the warps' trays, and then any list of where each thread's reads lead.
  static constexpr int tray_pitch = Policy::pitch(0) / greater(Op::trays, 1);
  static constexpr bool lists_places = Policy::pitch(1) > 0;

  // Whether, and how, the warp moves so many reals of its sites through shared memory.
  template <int S, int Count, int Multiple>
  struct WarpMove {
    using Stored = typename Slot<S>::Stored;
    static constexpr int run = gcd(gcd(Count, Multiple), gcd(Slot<S>::reals, Slot<S>::run));
    static constexpr int pitch = (Count / run | 1) * run * sizeof(Stored);  // odd, for the banks
    static constexpr bool pays = Slot<S>::in_a_row && Slot<S>::sharing != Sharing::BOX &&
                                 Count >= 3 * run && pitch <= tray_pitch;

    LATRED_INLINE static Stored* own(char* tray) {
      return reinterpret_cast<Stored*>(tray + threadIdx.x % warp_size * pitch);
    }
  };

  // A load takes a few more numbers than were asked for, if its accesses are then wider.
  template <int S, int Count, int Modulus, int Remainder,
            int Run = gcd(Modulus, gcd(Slot<S>::reals, Slot<S>::run)),
            int Covered = (Remainder % Run + Count + Run - 1) / Run * Run>
  struct WideMove : WarpMove<S, Covered, Run> {
    static constexpr int skipped = Remainder % Run, count = Covered;
  };

  // The two parities of one Stretch of sites follow one another, and so share what they load.
  template <int Stretch>
  LATRED_INLINE i64 reordered(i64 first) const {
    constexpr bool is_sliced = same<Map, Slices>;
    if (!Op::has_coordinates || !(is_sliced || Map::contiguous)) return first;
    const i64 half = arg.geometry.slices * arg.geometry.half_volume, length = arg.layout.length;
    const i64 segments = is_sliced ? arg.layout.segments : 1, apart = is_sliced ? length / 2 : half;
    const bool has_both = arg.geometry.even_odd && length * segments == 2 * half &&
                          (is_sliced ? length % (2 * Stretch) : half % Stretch) == 0;
    return has_both ? in_slabs(first / (2 * Stretch) * Stretch) + first / Stretch % 2 * apart
                    : in_slabs(first);
  }

  // Where time slices overflow the cache, one slab of them after the other is taken at all times.
  LATRED_INLINE i64 in_slabs(i64 first) const {
    const u32 slab = arg.geometry.slab, times = arg.geometry.extent[3];
    if (!Map::contiguous || !slab) return first;
    const u32 k = u32(first) / slab, slice = u32(arg.geometry.half_volume) / times;
    return k % times * slice + k / times * slab + u32(first) % slab;
  }

  LATRED_INLINE static char* tray_at(int tray) {
    return dynamic_shared<char>() +
           (threadIdx.x / warp_size * Op::trays + tray) * warp_size * tray_pitch;
  }

  template <int S>
  LATRED_INLINE auto* address(i64 site, int k) const {
    if (Op::has_halos && site < 0) return Slot<S>::Dense::address(halo(S)->field, ~site, k);
    return Slot<S>::address(bound.fields[S], site, k);
  }

  // The same for real first + k. From plane to plane there is then a single step to add.
  template <int S, int Multiple>
  LATRED_INLINE auto* address(i64 site, int first, int k) const {
    using Stored = typename Slot<S>::Stored;
    if constexpr (constexpr int parts = plane_reals<Slot<S>>;
                  parts && Multiple % (parts + !parts) == 0) {
      const i64 step =
          Op::has_halos && site < 0 ? parts * sizeof(Stored) : bound.fields[S].axes[0].stride;
      char* plane =
          reinterpret_cast<char*>(address<S>(site, first / parts * parts)) + k / parts * step;
      return reinterpret_cast<Stored*>(plane) + k % parts;
    } else {
      return address<S>(site, first + k);
    }
  }

  LATRED_INLINE i64 own_site() const { return on_this_rank(number); }
  LATRED_INLINE static i64 on_this_rank(i64 site) {
    __builtin_assume(site >= 0);
    return site;
  }

  LATRED_INLINE const HaloRef* halo(int slot) const { return halo_of<Op>(arg, bound, slot); }

  // Where a read finds this thread's site. A halo's site k is ~k.
  template <int S>
  LATRED_INLINE i64 place(int read) const {
    if constexpr (lists_places) {
      if (Op::has_varying_offsets || !offset_of_read<Op>(arg.geometry, read).is_zero())
        return listed_place(read);
    }
    return found_place<S>(Site(arg.geometry, number), read);
  }

  template <int S>
  LATRED_INLINE i64 found_place(const Site& here, int read) const {
    const Offset offset = offset_of_read<Op>(arg.geometry, read);
    if (!Op::has_coordinates || offset.is_zero())
      return on_this_rank(Slot<S>::site_of(arg.geometry, number, unit.segment));
    const Neighbour there = here.template shifted<Op::has_halos>(offset, read);
    return Op::has_halos && there.is_remote()
               ? ~there.in_halo(*halo(S))
               : on_this_rank(Slot<S>::place_of(arg.geometry, there));
  }

  // In a loop, an offset is not known to the compiler, and following it would take many steps.
  // Looking into a halo's table would hold up the loads behind it.
  LATRED_INLINE void list_places() const {
    const Site here(arg.geometry, number);
    each<Op::read_count>([&](auto read) {
      each<Op::Slots::size>([&](auto s) {
        if (Op::read(read.value).slot == s.value)
          listed_place(read.value) = found_place<decltype(s)::value>(here, read.value);
      });
    });
  }

  LATRED_INLINE static i32& listed_place(int read) {
    char* list = dynamic_shared<char>() + Policy::threads * Policy::pitch(0);
    return reinterpret_cast<i32*>(list)[read * Policy::threads + threadIdx.x];
  }
};

struct Fetching : ByWarps {
  template <class Op, class Policy, class Map>
  using Site = FetchingSite<Op, Policy, Map>;
};

}  // namespace latred
