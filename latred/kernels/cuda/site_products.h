// Two ways for a thread to get a site's sums for its 2×2 patch of a block inner product. They give
// the same bits. A patch that overhangs the matrix reads the last field in place of a missing one.
#pragma once

#include "common/block_dot.h"
#include "cuda/bulk_copy.h"
#include "cuda/merge.h"

namespace latred {

// For any GPU and site. The block stages its sites in shared memory, as float64.
template <class XFormat, class YFormat, int Parts, int Sums>
struct StagedProducts {
  using X = XFormat;
  using Y = YFormat;
  static constexpr int sums = Sums, reals = X::reals;
  static constexpr int pitch = ((reals + 1) / 2 | 1) * 2;  // an odd number of 16-byte banks
  const BlockDotArg& arg;
  const int site_pitch;
  int rows[2], columns[2];
  bool second_row, second_column;  // false if no patch of the warp has one

  LATRED_INLINE static int patches(const BlockDotArg& arg) {
    return int(arg.n + 1) / 2 * (int(arg.m + 1) / 2);
  }

  LATRED_INLINE StagedProducts(const BlockDotArg& arg, int patch)
      : arg(arg), site_pitch(((arg.n + arg.m) | 1) * pitch) {
    const int down = (arg.n + 1) / 2, across = (arg.m + 1) / 2;
    rows[0] = patch / across, rows[1] = rows[0] + down;
    columns[0] = patch % across, columns[1] = columns[0] + across;
    second_row = arg.n > 1, second_column = arg.m > 1;
  }

  LATRED_INLINE void begin_stage(i64 start, int sites) const {
    stage<X>(arg.x, arg.n, start, sites, dynamic_shared<double>());
    stage<Y>(arg.y, arg.m, start, sites, dynamic_shared<double>() + arg.n * pitch);
    __syncthreads();
  }

  LATRED_INLINE void site(int s, double* terms) const {
    const int n = arg.n, m = arg.m;
    const double* staged = dynamic_shared<double>() + s * site_pitch;
    constexpr int group = Parts * product_group<reals, Parts>;
#pragma unroll 1
    for (int first = 0; first < reals; first += group) {
      LATRED_UNROLL
      for (int q = 0; q < 4; ++q) {
        const double* x = staged + lesser(rows[q / 2], n - 1) * pitch;
        const double* y = staged + (n + lesser(columns[q % 2], m - 1)) * pitch;
        add_products<reals, Parts, Sums>(
            first, [&](int k) { return x[k]; }, [&](int k) { return y[k]; }, terms + q * Sums);
      }
    }
  }

  template <class Format>
  LATRED_INLINE void stage(const FieldRef* fields, int count, i64 start, int sites, double* staged) const {
    constexpr int run = gcd(reals, Format::run), runs = reals / run, batch = 4;
    constexpr int threads = block_kernel_threads, width = gcd(run, 2);
    const u32 total = count * sites * runs;
    for (u32 first = threadIdx.x; first < total; first += batch * threads) {
      Pack<Format, run> packs[batch];
      int place[batch];
      LATRED_UNROLL
      for (int b = 0; b < batch; ++b) {
        const u32 q = lesser(first + b * threads, total - 1), row = q / runs, k = q % runs * run;
        const u32 field = row / sites, site = row - field * sites;
        packs[b].template load<LoadModifier::LDG>(fields[field], start + site, k);
        place[b] = site * site_pitch + field * pitch + k;
      }
      LATRED_UNROLL
      for (int b = 0; b < batch; ++b) {
        double values[run];
        LATRED_UNROLL
        for (int k = 0; k < run; ++k) values[k] = packs[b].template get<double>(k);
        LATRED_UNROLL
        for (int k = 0; k < run; k += width) {
          if (first + b * threads < total) store_run<width>(staged + place[b] + k, values + k);
        }
      }
    }
  }
};

// For Hopper, and aligned plain fields whose sites are a multiple of four complex elements.
// The copy engine keeps the next stages on their way to shared memory, and the float64 matrix unit
// forms the sums: a warp takes 16 x against 8 y, and four neighbouring threads feed it one group.
// That unit adds its four products one fma after another. PTX does not promise this order, so it is
// relied on only for the architecture where the tests have compared it with the CPU.
template <class XFormat, class YFormat, int Parts, int Sums>
struct MatrixUnitProducts {
  using X = XFormat;
  using Y = YFormat;
  static constexpr int sums = Sums, reals = X::reals, depth = block_pipeline_depth;
  static constexpr int x_site_bytes = reals * sizeof(typename X::Stored);
  static constexpr int y_site_bytes = reals * sizeof(typename Y::Stored);
  const BlockDotArg& arg;
  u64* arrived;
  int rows[2], columns[2];
  bool second_row, second_column;  // false if no patch of the warp has one
  int x_offsets[2], y_offset, stage_bytes;
  u32 stage = 0;
  const char* staged;

  LATRED_INLINE static int patches(const BlockDotArg& arg) {
    return int(arg.n + 15) / 16 * (int(arg.m + 7) / 8) * 32;
  }

  LATRED_INLINE MatrixUnitProducts(const BlockDotArg& arg, int patch)
      : arg(arg), arrived(static_cast<u64*>(shared_buffer<depth * sizeof(u64)>())) {
    const int n = arg.n, m = arg.m, across = (m + 7) / 8, quad = patch % 32 / 4, element = patch % 4;
    const int top = patch / 32 / across * 16, left = patch / 32 % across * 8;
    rows[0] = top + quad, rows[1] = rows[0] + 8;
    columns[0] = left + element, columns[1] = columns[0] + 4;
    second_row = top + 8 < n, second_column = left + 4 < m;
    for (int r = 0; r < 2; ++r) {
      x_offsets[r] = offset(lesser(rows[r], n - 1)) + element * 2 * sizeof(typename X::Stored);
    }
    y_offset = offset(n + lesser(left + quad / 2 + quad % 2 * 4, m - 1)) + element * 2 * sizeof(typename Y::Stored);
    stage_bytes = offset(n + m);

    if (threadIdx.x < depth) expect_copies(arrived + threadIdx.x, n + m);
    __syncthreads();
    for (int ahead = 0; ahead < depth - 1; ++ahead) request(ahead);
  }

  // Where a field starts in a stage. The padding puts neighbouring fields in different banks.
  LATRED_INLINE int offset(int field) const {
    const auto pitch = [&](int site_bytes) {
      return (int(arg.stage_sites) * site_bytes + 127) / 128 * 128 + 8 * site_bytes / reals;
    };
    const int xs = lesser(field, int(arg.n));
    return xs * pitch(x_site_bytes) + (field - xs) * pitch(y_site_bytes);
  }

  // The warps share out the fields, as each issues its copies one at a time.
  LATRED_INLINE void request(u32 number) const {
    const i64 start = (blockIdx.x + i64(number) * gridDim.x) * arg.stage_sites;
    const int field = threadIdx.x % 32 * (block_kernel_threads / 32) + threadIdx.x / 32;
    if (start >= arg.sites || field >= arg.n + arg.m) return;
    const bool is_x = field < arg.n;
    const int site_bytes = is_x ? x_site_bytes : y_site_bytes;
    const void* data = is_x ? arg.x[field].data : arg.y[field - arg.n].data;
    copy_to_shared(dynamic_shared<char>() + number % depth * stage_bytes + offset(field),
                   static_cast<const char*>(data) + start * site_bytes,
                   int(lesser(arg.stage_sites, arg.sites - start)) * site_bytes, arrived + number % depth);
  }

  LATRED_INLINE void begin_stage(i64, int) {
    request(stage + depth - 1);
    wait_for_copies(arrived + stage % depth, stage / depth % 2);
    staged = dynamic_shared<char>() + stage % depth * stage_bytes;
    ++stage;
  }

  template <class Format>
  LATRED_INLINE void read(int offset, int k, double* element) const {
    using Stored = typename Format::Stored;
    Stored raw[2];
    load_run<LoadModifier::DEFAULT, 2>(raw, reinterpret_cast<const Stored*>(staged + offset) + k);
    element[0] = raw[0], element[1] = raw[1];
  }

  LATRED_INLINE void site(int s, double* terms) const {
#pragma unroll 3
    for (int first = 0; first < reals; first += 8) {
      double upper[2], lower[2], across[2];
      read<X>(x_offsets[0], s * reals + first, upper);
      read<X>(x_offsets[1], s * reals + first, lower);
      read<Y>(y_offset, s * reals + first, across);
      multiply_add(upper[0], lower[0], across[0], terms);
      if constexpr (Sums == 2) multiply_add(upper[0], lower[0], across[1], terms + 1);
      multiply_add(upper[1], lower[1], across[1], terms);
      if constexpr (Sums == 2) multiply_add(upper[1], lower[1], -across[0], terms + 1);
    }
  }

  LATRED_INLINE static void multiply_add(double upper, double lower, double across, double* patch) {
    asm volatile(
        "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+d"(patch[0]), "+d"(patch[Sums]), "+d"(patch[2 * Sums]), "+d"(patch[3 * Sums])
        : "d"(upper), "d"(lower), "d"(across));
  }
};

}  // namespace latred
