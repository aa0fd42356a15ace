// Restriction and prolongation. Neighbouring threads take neighbouring pieces of a site.
#pragma once

#include "common/transfer.h"

namespace latred {

// A thread takes Count reals of each site of one box, for a Group of the basis.
template <class T, int Count, int Group>
struct RestrictionKernel {
  using Arg = TransferArg;
  static constexpr int threads = transfer_threads, min_blocks = 1, batch = 4,
                       pieces = T::reals / Count, boxes = greater(1, threads / pieces);

  LATRED_INLINE static void run(const Arg& arg) {
    const T transfer{arg};
    const u32 n = arg.n, groups = (n + Group - 1) / Group,
              first_vector = blockIdx.x % groups * Group;
    const u32 first_box = blockIdx.x / groups * boxes,
              count = lesser<i64>(boxes, arg.layout.segments - first_box);
    using Posted = double[Group][T::parts][T::reals | 1];
    Posted* posted = static_cast<Posted*>(shared_buffer<boxes * sizeof(Posted)>());
    FieldRef vectors[Group];
    each<Group>(
        [&](auto g) { vectors[g.value] = transfer.basis[lesser(first_vector + g.value, n - 1)]; });

#pragma unroll 1
    for (u32 task = threadIdx.x; task < count * pieces; task += threads) {
      const i64 origin = T::Boxes::origin(arg.layout, first_box + task / pieces);
      const int first = task % pieces * Count;
      typename T::template Chains<Count, Group> chains = {};
#pragma unroll 1
      for (u32 k = 0; k < u32(arg.layout.length); k += batch)
        add_batch(arg, vectors, origin, k, first, chains);
      each<Group * T::parts>([&](auto c) {
        constexpr int g = c.value / T::parts, p = c.value % T::parts;
        each<Count>([&](auto k) {
          posted[task / pieces][g][p][first + k.value] = chains.sums[g][p].v[k.value];
        });
      });
    }
    __syncthreads();
#pragma unroll 1
    for (u32 task = threadIdx.x; task < count * T::chiralities * Group * T::parts;
         task += threads) {
      const u32 p = task % T::parts, g = task / T::parts % Group, half = task / (T::parts * Group),
                box = half / T::chiralities;
      if (first_vector + g >= n) continue;
      transfer.complete(first_box + box, half % T::chiralities, first_vector + g, p,
                        [&](int k) { return posted[box][g][p][k]; });
    }
  }

  // Loading everything first lets the memory system overlap the reads.
  template <class Chains>
  LATRED_INLINE static void add_batch(const Arg& arg, const FieldRef* vectors, i64 origin, u32 k,
                                      int first, Chains& chains) {
    Pack<typename T::FineFormat, Count> fine[batch];
    Pack<typename T::BasisFormat, Count> basis[batch][Group];
    bool present[batch];
    const u32 last = arg.layout.length - 1;
    each<batch>([&](auto s) {
      const i64 found = T::Boxes::site(arg.layout, origin, lesser(k + s.value, last));
      present[s.value] = k + s.value <= last && (!T::Boxes::gaps || found >= 0);
      const i64 site = T::Boxes::gaps ? greater<i64>(found, 0) : found;
      fine[s.value].load(arg.fine, site, first);
      each<Group>([&](auto g) { basis[s.value][g.value].load(vectors[g.value], site, first); });
    });
    const auto widened = [](const auto& pack) {
      typename Chains::Reals reals;
      each<Count>([&](auto r) { reals.v[r.value] = pack.template get<double>(r.value); });
      return reals;
    };
    each<batch>([&](auto s) {
      if (T::Boxes::gaps || T::Boxes::volume % batch ? present[s.value] : true) {
        chains.add(widened(fine[s.value]), [&](int g) { return widened(basis[s.value][g]); });
      }
    });
  }
};

// A thread takes Count reals of one site.
template <class T, int Count>
struct ProlongationKernel {
  using Arg = TransferArg;
  static constexpr int threads = transfer_threads, min_blocks = 0, pieces = T::reals / Count;

  LATRED_INLINE static void run(const Arg& arg) {
    const u64 task = u64(blockIdx.x) * threads + threadIdx.x;
    const i64 site = task / pieces;
    if (site >= arg.geometry.sites) return;
    const u32 box = T::Boxes::segment_of(
        arg.layout, T::Boxes::around(arg.layout, Site(arg.geometry, site).local));
    if constexpr (pieces == 1) T{arg}.prolong_site(box, site);
    else T{arg}.template prolong<Count>(box, site, task % pieces * Count);
  }
};

}  // namespace latred
