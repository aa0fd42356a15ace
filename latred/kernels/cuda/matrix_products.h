// Block products on the float64 matrix unit, for sites that are a multiple of four complex
// elements. A block takes a tile of the matrix, and the sites a stage at a time, as they are
// stored. A warp takes a patch of 16 x against 8 y; where the tile has few patches, several share a
// patch's sites.
#pragma once

#include "cuda/merge.h"
#include "cuda/patch_sums.h"
#include "cuda/product_share.h"
#include "cuda/ptx.h"

namespace latred {

template <class X, class Y, int Parts, int Sums, class Map, Phased Phasing>
struct MatrixUnitProducts {
  static constexpr int sums = Sums, threads = matrix_product_threads, warps = threads / warp_size,
                       reals = X::reals;
  using Share = ProductShare<Map, Phasing>;

  // One set's fields in a stage. Each has its sites one after another, and then any scales.
  template <class Format>
  struct Side {
    using Stored = typename Format::Stored;
    static constexpr int site_bytes = reals * sizeof(Stored);
    int count, offset, pitch;

    // The threads form a grid of fields by pieces: runs of a plain field, or sites of a fixed one.
    static constexpr int run = gcd(reals, Format::run), bytes = run * sizeof(Stored),
                         site_pieces = Format::fixed ? 1 : reals / run;
    int width, step = threads / width, piece = threadIdx.x % width,
               own = threadIdx.x / width < step ? threadIdx.x / width : count;

    LATRED_INLINE Side(int count, int offset, int pitch, int room)
        : count(count), offset(offset), pitch(pitch), width(lesser(room * site_pieces, threads)) {}

    LATRED_INLINE void request(const FieldRef* fields, char* stage, const SegmentSites<Map>& where,
                               i64 start, int sites, int room) const {
#pragma unroll 1
      for (int p = piece; p < sites * site_pieces; p += threads) {
        char* to = stage + offset + own * pitch + p * (Format::fixed ? site_bytes : bytes);
        const i64 site = where[start + p / site_pieces];
        const i64 from = Map::contiguous ? start * site_bytes + p * bytes
                                         : site * site_bytes + p % site_pieces * bytes;
#pragma unroll 2
        for (int k = own; k < count; k += step, to += step * pitch) {
          if (Map::gaps && site < 0) {  // a code times a scale of zero is zero
            if constexpr (Format::fixed)
              *reinterpret_cast<float*>(to + (room - p) * site_bytes + 4 * p) = 0;
            else *reinterpret_cast<Access<bytes>*>(to) = {};
          } else if constexpr (Format::fixed) {
            const FieldRef field = fields[k];
#pragma unroll 4
            for (int r = 0; r < reals; r += run)
              ptx::start_copy<bytes>(to + r * sizeof(Stored), Format::address(field, site, r));
            ptx::start_copy<4>(to + (room - p) * site_bytes + 4 * p, field.scales + site);
          } else {
            ptx::start_copy<bytes>(to, static_cast<const char*>(fields[k].data) + from);
          }
        }
      }
    }

    // Where this thread's elements of a field start. A patch that overhangs reads the last field.
    LATRED_INLINE int place(int k) const { return offset + lesser(k, count - 1) * pitch; }

    LATRED_INLINE static float scale(const char* field, int s, int room) {
      return Format::fixed ? reinterpret_cast<const float*>(field + room * site_bytes)[s] : 0;
    }
    LATRED_INLINE static void read(const char* field, int s, int first, float scale, double& re,
                                   double& im) {
      Pack<Format, 2> pair;
      load_run<LoadModifier::DEFAULT, 2>(pair.raw, reinterpret_cast<const Stored*>(field) +
                                                       s * reals + first + threadIdx.x % 4 * 2);
      pair.scale = scale;
      re = pair.template get<double>(0), im = pair.template get<double>(1);
    }
  };

  // A Narrow patch has up to four y. Its x are the matrix unit's rows, and its columns are the real
  // and imaginary sums of each y. Otherwise those are the rows, and the columns one or two Halves
  // of x.
  struct Patch {
    int upper, lower, across;  // the places of this thread's two x and its y
    int room;
    PatchSums<4 * Sums> running;

    template <bool Narrow, int Halves>
    LATRED_INLINE void add_sites(const Share& share, const char* stage, int s, int end, int step) {
#pragma unroll 1
      for (; s < end; s += step) {
        const float scales[3] = {Side<X>::scale(stage + upper, s, room),
                                 Side<X>::scale(stage + lower, s, room),
                                 Side<Y>::scale(stage + across, s, room)};
        double sums[2][4] = {};
#pragma unroll 3
        for (int first = 0; first < reals; first += 8) {
          double x[4], re, im;
          Side<X>::read(stage + upper, s, first, scales[0], x[0], x[2]);
          if (Narrow || Halves == 2) Side<X>::read(stage + lower, s, first, scales[1], x[1], x[3]);
          Side<Y>::read(stage + across, s, first, scales[2], re, im);
          if constexpr (Narrow) {
            const bool crossed = threadIdx.x / 4 % 2;
            ptx::multiply_add(x, crossed ? im : re, crossed ? ptx::with_sign_flipped(re) : im,
                              sums[0]);
          } else {
            const double y[4] = {re, im, im, ptx::with_sign_flipped(re)};
            LATRED_UNROLL
            for (int h = 0; h < Halves; ++h) ptx::multiply_add(y, x[h], x[2 + h], sums[h]);
          }
        }
        double terms[4 * Sums];
        LATRED_UNROLL
        for (int r = 0; r < 2 * Halves * Sums; ++r) {
          const int entry = r / Sums, part = r % Sums;
          terms[r] = Narrow ? sums[0][2 * entry + part] : sums[entry / 2][entry % 2 + 2 * part];
        }
        share.template apply_phases<2 * Halves * Sums>(s, terms);
        running.template add<2 * Halves * Sums>(terms);
      }
    }
  };

  // This block's tile of the matrix, and how its fields lie in a stage.
  struct Tile {
    const BlockDotArg& arg;
    const u32 number;
    const int tiles_across = (arg.m + arg.tile_columns - 1) / u32(arg.tile_columns);
    const int top = number / tiles_across * arg.tile_rows,
              left = number % tiles_across * arg.tile_columns;
    const int room = arg.stage_sites;
    const Side<X> xs{lesser<int>(arg.tile_rows, arg.n - top), 0, int(arg.x_pitch), room};
    const Side<Y> ys{lesser<int>(arg.tile_columns, arg.m - left), int(arg.tile_rows * arg.x_pitch),
                     int(arg.y_pitch), room};
    const int stage_bytes = ys.offset + arg.tile_columns * ys.pitch;
    const u32 stages = (arg.sites + room - 1) / room;
    FieldRef* const fields =
        static_cast<FieldRef*>(shared_buffer<max_product_fields * sizeof(FieldRef), FieldRef>());

    LATRED_INLINE void list_fields() const {
      for (int k = threadIdx.x; k < xs.count + ys.count; k += threads) {
        fields[k] = fields_of(arg)[k < xs.count ? top + k : arg.n + left + k - xs.count];
      }
    }
    LATRED_INLINE i64 start_of(u32 stage) const {
      return i64(arg.backwards ? stages - 1 - stage : stage) * room;
    }
    LATRED_INLINE int sites_of(u32 stage) const {
      return int(lesser<i64>(room, arg.sites - start_of(stage)));
    }
    LATRED_INLINE char* place(int slot) const {
      return dynamic_shared<char>() + slot * stage_bytes;
    }

    LATRED_INLINE void request(const Share& share, u32 stage, int slot) const {
      if (stage < stages) {
        xs.request(fields, place(slot), share.sites, start_of(stage), sites_of(stage), room);
        ys.request(fields + xs.count, place(slot), share.sites, start_of(stage), sites_of(stage),
                   room);
      }
      ptx::commit_copies();
    }
  };

  // This warp's patch of the tile. It is one of some lanes, which share out the patch's sites.
  struct Warp {
    const Tile& tile;
    const int across = (tile.arg.tile_columns + patch_columns - 1) / patch_columns;
    const int patches = (tile.arg.tile_rows + patch_rows - 1) / patch_rows * across,
              lanes = warps / patches;
    const int number = threadIdx.x / warp_size, lane = number / patches,
              quad = threadIdx.x % warp_size / 4;
    const int row = number % patches / across * patch_rows,
              column = number % across * patch_columns;
    const bool below =
        tile.arg.hermitian && tile.arg.first_row + tile.top + row >=
                                  tile.arg.first_column + tile.left + column + patch_columns;
    const bool works = lane < lanes && row < tile.xs.count && column < tile.ys.count && !below;
    const bool narrow = tile.ys.count - column <= 4, whole = !narrow && tile.xs.count - row > 8;
    Patch patch{tile.xs.place(row + quad), tile.xs.place(row + quad + 8),
                tile.ys.place(column + (narrow ? quad / 2 : quad)), tile.room};

    LATRED_INLINE void add_stage(const Share& share, const char* staged, int sites) {
      const int end = works ? sites : 0;
      if (narrow) patch.template add_sites<true, 1>(share, staged, lane, end, lanes);
      else if (whole) patch.template add_sites<false, 2>(share, staged, lane, end, lanes);
      else patch.template add_sites<false, 1>(share, staged, lane, end, lanes);
    }

    // Each lane has a row of results in shared memory, in the order of the tile's entries.
    LATRED_INLINE void post(Bins<i64>* posted, int results) {
      const int t = threadIdx.x % 4;
      LATRED_UNROLL
      for (int r = 0; r < 4 * Sums; ++r) {
        const int entry = r / Sums, j = column + (narrow ? t : quad);
        const int i = row + (narrow ? quad + 8 * entry : entry / 2 * 8 + 2 * t + entry % 2);
        if (lane < lanes && (whole || entry < 2) && i < tile.xs.count && j < tile.ys.count) {
          posted[lane * results + (i * tile.ys.count + j) * Sums + r % Sums] =
              patch.running.partial(r);
        }
      }
    }
  };

  LATRED_INLINE static void run(const BlockDotArg& arg) {
    Share share{arg};
    const Tile tile{arg, share.tile};
    tile.list_fields();
    __syncthreads();
    Warp warp{tile};
    add_stages(share, tile, warp);
    __syncthreads();
    const int results = tile.xs.count * tile.ys.count * Sums;
    warp.post(dynamic_shared<Bins<i64>>(), results);
    __syncthreads();
    merge_posted(share, tile, warp.lanes, results);
  }

  // While one stage is multiplied, the next few are on their way.
  LATRED_INLINE static void add_stages(Share& share, const Tile& tile, Warp& warp) {
    const int depth = tile.arg.depth;
    const i64 units = tile.arg.units;
#pragma unroll 1
    for (int ahead = 0; ahead < depth - 1; ++ahead)
      tile.request(share, share.unit + ahead * units, ahead);
    int slot = 0;
#pragma unroll 1
    for (u32 stage = share.unit; stage < tile.stages;
         stage += units, slot = slot + 1 == depth ? 0 : slot + 1) {
      share.find_phases(tile.start_of(stage), tile.sites_of(stage));
      if (depth == product_pipeline_depth) ptx::finish_copies<product_pipeline_depth - 2>();
      else ptx::finish_copies<thin_pipeline_depth - 2>();
      __syncthreads();  // this stage has landed, and the last one's place is free
      tile.request(share, stage + (depth - 1) * units, (slot ? slot : depth) - 1);
      warp.add_stage(share, tile.place(slot), tile.sites_of(stage));
    }
  }

  // Each result's lanes are merged by one thread, or by four if they are many.
  LATRED_INLINE static void merge_posted(const Share& share, const Tile& tile, int lanes,
                                         int results) {
    const Bins<i64>* posted = dynamic_shared<Bins<i64>>();
    const int group = lanes > 4 ? 4 : 1;
#pragma unroll 1
    for (int task = threadIdx.x; task < (results * group + warp_size - 1) / warp_size * warp_size;
         task += threads) {
      const int result = lesser(task / group, results - 1), i = result / Sums / tile.ys.count,
                j = result / Sums % tile.ys.count;
      Bins<i64> partial{};
#pragma unroll 1
      for (int k = task % group; k < lanes; k += group)
        merge(partial, posted[k * results + result]);
      if (group > 1) merge_lanes<4>(partial);
      const int entry = (tile.top + i) * tile.arg.m + tile.left + j;
      if (task == result * group)
        block_partial<Sums>(tile.arg, share.matrix, entry * Sums + result % Sums, share.unit) =
            partial;
    }
  }
};

}  // namespace latred
