// The loop of the fused kernel over sites, a thread to each.
#pragma once

#include "cuda/elements.h"
#include "cuda/warp_copy.h"

namespace latred {

template <class... Slot>
LATRED_INLINE constexpr bool all_fixed(Tuple<Slot...>) {
  return (Slot::fixed && ...);
}

template <class Op, class Policy, class Map>
struct SiteWorker : Share<Op> {
  using Slots = typename Op::Slots;
  using Share<Op>::layout, Share<Op>::unit, Share<Op>::bound, Share<Op>::lane, Share<Op>::width;

  // Large sites go through the registers a piece at a time, and then one site at a time.
  static constexpr int elements = Op::site_elements;
  static constexpr int piece =
      elements <= (all_fixed(Slots{}) ? 48 : 12) ? elements : gcd(elements, 12);
  static constexpr int batch = Policy::items;
  using Piece = Elements<Op, Policy, piece>;

  // A site on its way through the functor.
  struct Site {
    i64 number, place;
    typename Op::ElementTerms folded;
    float held[Slots::size][elements * Op::parts];
  };

  LATRED_INLINE void run() {
    const int tile = width * batch;
    const i64 stride = this->stride(tile);
    i64 i = unit.begin;
    for (; !Map::gaps && i + tile <= unit.end; i += stride) {
      if constexpr (Policy::staged_bytes > 0) consume<true>(this->whole_tile(i) + lane);
      else if constexpr (batch > 1) consume_batch(this->whole_tile(i) + lane);
      else break;
    }
    for (; i < unit.end; i += stride) {
      const i64 start = i + tile <= unit.end ? this->whole_tile(i) : i;
#pragma unroll 1
      for (i64 k = start + lane; k < lesser(start + tile, unit.end); k += width) consume<false>(k);
    }
  }

  // Small sites alone would keep too few loads in flight.
  LATRED_INLINE void consume_batch(i64 first) {
    static_assert(piece == elements);
    Piece pieces[batch];
    Site sites[batch];
    LATRED_UNROLL
    for (int b = 0; b < batch; ++b) {
      open(sites[b], first + b * width);
      pieces[b].load(bound.fields, sites[b].place, 0);
    }
    TermTile<typename Op::Terms, batch> terms;
    LATRED_UNROLL
    for (int b = 0; b < batch; ++b) {
      work(sites[b], pieces[b], 0);
      pieces[b].store(bound.fields, sites[b].place, 0);
      terms.set(b, close(sites[b], pieces[b]));
    }
    this->accumulators.add(terms);
  }

  // The sites of a plain field lie too far apart for a thread each to load at full speed. Staged,
  // a warp moves its sites through shared memory, in the order in which they lie.
  template <bool Staged>
  LATRED_INLINE void consume(i64 i) {
    Site site;
    open(site, i);
    if (Map::gaps && site.place < 0) return;
    if constexpr (Staged) move_staged<true>(site.place);

    Piece part;
#pragma unroll 1
    for (int first = 0; first < elements; first += piece) {
      part.template load<Staged>(bound.fields, site.place, first * Op::parts);
      if constexpr (Staged) {
        ptx::finish_copies<0>();
        __syncwarp();
        each_staged([&](auto s, char* sites) {
          if constexpr (At<decltype(s), Slots>::read)
            part.packs[s].load(own(s, sites), 0, first * Op::parts);
        });
      }
      work(site, part, first);
      part.template store<Staged>(bound.fields, site.place, first * Op::parts);
      if constexpr (Staged) {
        each_staged([&](auto s, char* sites) {
          if constexpr (At<decltype(s), Slots>::written)
            part.packs[s].store(own(s, sites), 0, first * Op::parts);
        });
      }
    }
    if constexpr (Staged) move_staged<false>(site.place);

    TermTile<typename Op::Terms, 1> terms;
    terms.set(0, close(site, part));
    this->accumulators.add(terms);
  }

  LATRED_INLINE void open(Site& site, i64 i) const {
    site.number = i, site.place = Map::locate(layout, unit, i).index;
    clear(site.folded);
  }

  LATRED_INLINE void work(Site& site, Piece& part, int first) const {
    const auto hold = [&](auto s, int k, auto value) {
      site.held[s.value][first * Op::parts + k] = float(value);
    };
    LATRED_UNROLL
    for (int e = 0; e < piece; ++e) {
      const i64 index =
          global_index<Op::has_global_indices>(layout, site.number * elements + first + e);
      merge(site.folded, part.apply(bound.op, e, index, hold));
    }
  }

  // Stores the fixed-point outputs, and returns the site's terms.
  LATRED_INLINE auto close(const Site& site, const Piece& last) const {
    each<Slots::size>([&](auto s) {
      using Slot = At<decltype(s), Slots>;
      if constexpr (Slot::written && Slot::fixed) {
        Pack<Slot, Slot::reals> pack;
        pack.set(site.held[s.value]);
        if constexpr (Slot::source >= 0) pack.scale = last.packs[Index<Slot::source>{}].scale;
        pack.store(bound.fields[s.value], site.place);
      }
    });
    return bound.op.site(site.folded);
  }

  // Visits each staged slot, with the place of this warp's sites.
  template <class Visit>
  LATRED_INLINE void each_staged(const Visit& visit) const {
    char* warps = dynamic_shared<char>() + lane / warp_size * warp_size * Policy::staged_bytes;
    each<Slots::size>([&](auto s) {
      if constexpr (Policy::pitch(s.value) > 0)
        visit(s, warps + warp_size * Policy::pitches_before(s.value));
    });
  }

  template <class S>
  LATRED_INLINE FieldRef own(S, char* sites) const {
    return {sites + lane % warp_size * Policy::pitch(S::value)};
  }

  template <bool Inward>
  LATRED_INLINE void move_staged(i64 place) const {
    __syncwarp();
    each_staged([&](auto s, char* sites) {
      using Slot = At<decltype(s), Slots>;
      if constexpr (Inward ? Slot::read : Slot::written) {
        auto* first = Slot::address(bound.fields[s.value], place - lane % warp_size, 0);
        move_warps_row<Inward, Slot, Policy::pitch(s.value)>(sites, first);
      }
    });
    if constexpr (Inward) ptx::commit_copies();
  }
};

}  // namespace latred
