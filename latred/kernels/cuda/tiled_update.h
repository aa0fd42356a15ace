// The block update of plain fields on a GPU with bulk copies, as a matrix product. A block takes a
// tile of `lanes` pairs of reals, and holds all its outputs in registers. The copy engine brings
// the inputs, a chunk of fields at a time, with their rows of the matrix. So all of a tile is read
// before any is written, and a rotation needs no copy. Each output is the same chain of fmas as
// everywhere else.
#pragma once

#include "common/block_update.h"
#include "cuda/memory.h"

namespace latred {

// A chunk in shared memory.
template <class Update>
struct Chunk {
  const char* x;
  const typename Update::Real* matrix;
  int fields, x_pitch, pitch;
};

// In single precision, a thread has two runs of two pairs of eight outputs.
template <class Update>
struct FmaCore {
  const int lanes, lane, first;
  float sums[thread_update_outputs][2 * thread_update_pairs];

  LATRED_INLINE FmaCore(int pairs)
      : lanes(pairs / thread_update_pairs),
        lane(threadIdx.x % lanes),
        first(threadIdx.x / lanes * thread_update_outputs) {}

  // Visits the output, the pair of the tile, and the reals from there on.
  template <class Visit>
  LATRED_INLINE void each_run(const Visit& visit) {
    LATRED_UNROLL
    for (int j = 0; j < 16; ++j)
      visit(first + j / 2, 2 * (lane + j % 2 * lanes), sums[j / 2] + j % 2 * 4, Index<4>{});
  }

  LATRED_INLINE void consume(const Chunk<Update>& chunk, int m) {
    constexpr int parts = Update::entry_parts;
    if (first >= m) return;
    const float* row = chunk.matrix + first * parts;
    const char* field = chunk.x + 16 * lane;
#pragma unroll 4
    for (int i = 0; i < chunk.fields; ++i, row += chunk.pitch * parts, field += chunk.x_pitch) {
      float x[8], a[8 * parts];
      LATRED_UNROLL
      for (int r = 0; r < 2; ++r)
        load_run<LoadModifier::DEFAULT, 4>(x + 4 * r, (const float*)(field + 16 * r * lanes));
      LATRED_UNROLL
      for (int k = 0; k < 8 * parts; k += 4) load_run<LoadModifier::DEFAULT, 4>(a + k, row + k);
      LATRED_UNROLL
      for (int j = 0; j < 8; ++j) {
        LATRED_UNROLL
        for (int k = 0; k < 8; ++k) sums[j][k] = fma(a[parts * j], x[k], sums[j][k]);
        LATRED_UNROLL
        for (int k = 0; parts == 2 && k < 8; ++k)
          sums[j][k] = fma(a[2 * j + 1], k % 2 ? x[k - 1] : -x[k + 1], sums[j][k]);
      }
    }
  }
};

// In double precision, a warp has some pairs of some outputs. A pair is two rows for the matrix
// unit: (re, -im) and (im, re), against a complex matrix's real and then imaginary parts.
template <class Update>
struct MatrixCore {
  static constexpr int parts = Update::entry_parts, step = 8 / parts;
  const int quad = threadIdx.x % warp_size / 4, t = threadIdx.x % 4, top, first;
  double sums[warp_update_pairs / 8][warp_update_outputs / 8][4];

  LATRED_INLINE MatrixCore(int pairs)
      : top(threadIdx.x / warp_size % (pairs / warp_update_pairs) * warp_update_pairs),
        first(threadIdx.x / warp_size / (pairs / warp_update_pairs) * warp_update_outputs) {}

  template <class Visit>
  LATRED_INLINE void each_run(const Visit& visit) {
    LATRED_UNROLL
    for (int k = 0; k < 16; ++k) {
      double* tile = sums[k % 2][k / 4] + k / 2 % 2;
      double pair[2] = {tile[0], tile[2]};
      visit(first + k / 4 * 8 + 2 * t + k / 2 % 2, top + k % 2 * 8 + quad, pair, Index<2>{});
      tile[0] = pair[0], tile[2] = pair[1];
    }
  }

  LATRED_INLINE void consume(const Chunk<Update>& chunk, int m) {
    if (first >= m) return;
    int i = 0;
    for (; i + step <= chunk.fields; i += step) consume_step<false>(chunk, i, m);
    if (i < chunk.fields) consume_step<true>(chunk, i, m);
  }

  // Past the last field, the products are -0, which changes no sum.
  template <bool Ragged>
  LATRED_INLINE void consume_step(const Chunk<Update>& chunk, int i, int m) {
    using Stored = typename Update::Input::Stored;
    const int fields[2] = {i + t / parts, i + (t + 4) / parts};
    const bool crossed = parts == 2 && t % 2;
    double a[2][4];
    LATRED_UNROLL
    for (int k = 0; k < 4; ++k) {
      Stored raw[2] = {};
      const bool exists = !Ragged || fields[k % 2] < chunk.fields;
      const auto* x = reinterpret_cast<const Stored*>(chunk.x + fields[k % 2] * chunk.x_pitch);
      if (exists) load_run<LoadModifier::DEFAULT, 2>(raw, x + 2 * (top + k / 2 * 8 + quad));
      a[k / 2][k % 2 * 2] = crossed && exists ? ptx::with_sign_flipped(raw[1]) : raw[0];
      a[k / 2][k % 2 * 2 + 1] = crossed ? raw[0] : raw[1];
    }
    LATRED_UNROLL
    for (int c = 0; c < 4; ++c) {
      if (c > 0 && first + 8 * c >= m) break;
      double b[2];
      LATRED_UNROLL
      for (int k = 0; k < 2; ++k) {
        const double* entry =
            chunk.matrix + (fields[k] * chunk.pitch + first + 8 * c + quad) * parts + t % parts;
        b[k] = !Ragged || fields[k] < chunk.fields ? *entry : -0.0;
      }
      ptx::multiply_add(a[0], b[0], b[1], sums[0][c]);
      ptx::multiply_add(a[1], b[0], b[1], sums[1][c]);
    }
  }
};

// It is launched with fewer threads where the tiles of several blocks can then overlap.
template <class Update>
struct TiledUpdateKernel {
  using Arg = BlockUpdateArg;
  using Real = typename Update::Real;
  static constexpr int threads = 512, min_blocks = 1, depth = update_pipeline_depth;
  static constexpr int pair_bytes = 2 * sizeof(typename Update::Input::Stored);

  LATRED_INLINE static void run(const Arg& arg) {
    const int n = arg.n, m = arg.m, pairs = arg.lanes, chunk_fields = arg.chunk_fields,
              x_pitch = arg.x_pitch;
    const int row_bytes = arg.pitch * Update::entry_parts * sizeof(Real);
    const int chunk_bytes = chunk_fields * (x_pitch + row_bytes);
    const i64 start = i64(block_number(arg.backwards)) * pairs;
    const int count = int(lesser<i64>(pairs, arg.end_item * Update::reals / 2 - start));
    u64* landed = static_cast<u64*>(shared_buffer<depth * sizeof(u64)>());

    // The warps share out the fields, as each issues its copies one at a time. A thread has the
    // address of its next field ready, since a wait for it would hold up the whole block.
    int own = threadIdx.x % warp_size * (blockDim.x / warp_size) + threadIdx.x / warp_size;
    const auto input = [&] {
      return static_cast<const char*>(arg.fields[lesser(own, n - 1)].data);
    };
    const char* x = input();
    const auto request = [&](int number, int slot) {
      const int first = number * chunk_fields, fields = lesser(chunk_fields, n - first);
      char* chunk = dynamic_shared<char>() + slot * chunk_bytes;
      if (fields > 0 && own < first + fields) {
        ptx::start_bulk_copy(chunk + (own - first) * x_pitch, x + start * pair_bytes,
                             count * pair_bytes, landed + slot);
        if (own == first) {
          ptx::expect_bytes(landed + slot, fields * (count * pair_bytes + row_bytes));
          const char* rows = static_cast<const char*>(arg.matrix) + i64(first) * row_bytes;
          ptx::start_bulk_copy(chunk + chunk_fields * x_pitch, rows, fields * row_bytes,
                               landed + slot);
        }
        if ((own += blockDim.x) < n) x = input();
      }
    };
    if (threadIdx.x < depth) ptx::set_up_barrier(landed + threadIdx.x);
    __syncthreads();
#pragma unroll 1
    for (int ahead = 0; ahead < depth; ++ahead) request(ahead, ahead);

    If<sizeof(Real) == 8, MatrixCore<Update>, FmaCore<Update>> core(pairs);
    const auto address = [&](int field, int pair) {
      return static_cast<Real*>(arg.fields[field].data) + 2 * (start + pair);
    };
    core.each_run([&](int j, int pair, Real* sums, auto reals) {
      LATRED_UNROLL
      for (int k = 0; k < reals.value; ++k) sums[k] = 0;
      if (!Update::in_place && j < m && pair < count)
        load_run<LoadModifier::CG, reals.value>(sums, address(n + j, pair));
    });
#pragma unroll 1
    for (int number = 0; number * chunk_fields < n; ++number) {
      const int slot = u32(number) % depth;
      ptx::wait_for_phase(landed + slot, u32(number) / depth % 2);
      const char* chunk = dynamic_shared<char>() + slot * chunk_bytes;
      const auto* matrix = reinterpret_cast<const Real*>(chunk + chunk_fields * x_pitch);
      core.consume(
          {chunk, matrix, lesser(chunk_fields, n - number * chunk_fields), x_pitch, int(arg.pitch)},
          m);
      if ((number + depth) * chunk_fields < n) {
        __syncthreads();  // this chunk's place is free
        request(number + depth, slot);
      }
    }
    core.each_run([&](int j, int pair, Real* sums, auto reals) {
      if (j < m && pair < count) store_run<reals.value>(address(n + m + j, pair), sums);
    });
  }
};

}  // namespace latred
