// Storage formats. A field is sites of `reals` numbers; a format says where number k of a site
// lies and how it is coded. An operation that needs no sites sees each element as one.
#pragma once

#include "common/arithmetic.h"

#ifdef __CUDACC__
#include "cuda/memory.h"
#else
#include "cpu/memory.h"
#endif

namespace latred {

// Ordinary numbers, site after site. Alignment is that of the field's address, in bytes.
template <class T, int Reals, int Alignment>
struct Plain {
  using Stored = T;
  using Dense = Plain;  // the format of its halo
  static constexpr bool fixed = false, stepped = false, in_a_row = true;
  static constexpr int reals = Reals;
  static constexpr int run = Alignment / sizeof(T);  // numbers that one access may cover

  template <class Ref>
  LATRED_INLINE static T* address(const Ref& field, i64 site, int k) {
    return static_cast<T*>(field.data) + site * Reals + k;
  }
};

// A view: elements of Parts numbers along Rank axes with any strides, the fastest axis first.
template <class T, int Reals, int Alignment, int Parts, int Rank>
struct Stepped : Plain<T, Reals, Alignment> {
  static constexpr bool stepped = true, in_a_row = false;

  // Also says how many elements from there on lie along the first axis.
  template <class Ref>
  LATRED_INLINE static char* locate(const Ref& field, u64 element, i64& run) {
    char* place = static_cast<char*>(field.data);
    LATRED_UNROLL
    for (int d = 0; d < Rank; ++d) {
      const Axis& axis = field.axes[d];
      u64 index = element;
      if (d + 1 < Rank) element = divide_out(index, axis.extent, axis.inverse);
      if (d == 0) run = axis.extent - index;
      place += i64(index) * axis.stride;
    }
    return place;
  }

  template <class Ref>
  LATRED_INLINE static T* address(const Ref& field, i64 site, int k) {
    i64 run;
    return reinterpret_cast<T*>(locate(field, site * (Reals / Parts) + k / Parts, run)) + k % Parts;
  }
};

// A view with a plane for each element of a site, along which the sites run. It needs no division.
template <class T, int Reals, int Alignment, int Parts>
struct Planes : Stepped<T, Reals, Alignment, Parts, 2> {
  static constexpr int plane_reals = Parts;

  template <class Ref>
  LATRED_INLINE static T* address(const Ref& field, i64 site, u32 k) {
    char* plane = static_cast<char*>(field.data) + k / Parts * field.axes[0].stride;
    return reinterpret_cast<T*>(plane) + site * Parts + k % Parts;
  }
};

template <class Format, class = void>
constexpr int plane_reals = 0;
template <class Format>
constexpr int plane_reals<Format, decltype(void(Format::plane_reals))> = Format::plane_reals;

// Integer codes with one float32 scale a site. A site is cut into chunks, and each chunk has a
// plane of its own, so that neighbouring threads or vector lanes read neighbouring bytes.
template <class Code, int Reals, int Chunk>
struct Fixed {
  using Stored = Code;
  using Dense = Fixed;
  static constexpr bool fixed = true, stepped = false, in_a_row = false;
  static constexpr int reals = Reals;
  static constexpr int run = Chunk;
  static constexpr float largest_code = sizeof(Code) == 1 ? 127 : 32767;

  template <class Ref>
  LATRED_INLINE static Code* address(const Ref& field, i64 site, int k) {
    return static_cast<Code*>(field.data) + (k / Chunk * field.plane_stride + site) * Chunk +
           k % Chunk;
  }
  template <class Work>
  LATRED_INLINE static Work decode(i32 code, float scale) {
    return Work(multiply(float(code), scale));
  }

  // A site's peak is the largest of these. As integers, infinity and NaN come out on top.
  LATRED_INLINE static i32 magnitude(float value) { return bit_cast<i32>(absolute(value)); }

  // NaN for a site that is not finite, and 0 for one whose scale would be subnormal.
  LATRED_INLINE static float scale(i32 peak) {
    const float normal = bit_cast<float>(peak) * (1 / largest_code);
    return peak >= 0x7f800000 ? bit_cast<float>(0x7fc00000) : normal < 0x1p-126f ? 0 : normal;
  }
  LATRED_INLINE static float factor(i32 peak) {
    const float quotient = largest_code / bit_cast<float>(peak);
    return scale(peak) > 0 ? quotient : 0;
  }

  // Adding 1.5 * 2^23 rounds to the nearest integer, ties to even, and leaves it in the low bits.
  LATRED_INLINE static u32 encode(float value, float factor) {
    const i32 bits = bit_cast<i32>(multiply(value, factor) + 0x1.8p23f);
    return bits & (factor > 0 ? -1 : 0);
  }
};

// A field as one operation uses it. If the operation only moves the field in slot Source here,
// and the formats agree, the scales move unchanged: encoding again could shift them by a rounding.
template <class Format, bool Read, bool Written, int Source = -1>
struct Slot : Format {
  static constexpr bool read = Read, written = Written;
  static constexpr int source = Source;
};

// Count consecutive numbers as they are stored, moved with the widest accesses that fit.
template <class Format, int Count>
struct Pack {
  using Stored = typename Format::Stored;
  static constexpr int run = gcd(Count, Format::run);
  Stored raw[Count];
  float scale;

  template <LoadModifier Modifier = LoadModifier::DEFAULT, class Ref>
  LATRED_INLINE void load(const Ref& field, i64 site, int first = 0) {
    LATRED_UNROLL
    for (int k = 0; k < Count; k += run) {
      load_run<Modifier, run>(raw + k, Format::address(field, site, first + k));
    }
    scale = 0;
    if constexpr (Format::fixed) load_run<Modifier, 1>(&scale, field.scales + site);
  }

  template <class Ref>
  LATRED_INLINE void store(const Ref& field, i64 site, int first = 0) const {
    LATRED_UNROLL
    for (int k = 0; k < Count; k += run) {
      store_run<run>(Format::address(field, site, first + k), raw + k);
    }
    if constexpr (Format::fixed) field.scales[site] = scale;
  }

  template <class Work>
  LATRED_INLINE Work get(int k) const {
    if constexpr (Format::fixed) return Format::template decode<Work>(code_at(raw, k), scale);
    else return Work(raw[k]);
  }

  // Fixed-point formats take a whole site.
  template <class Work>
  LATRED_INLINE void set(const Work* values) {
    if constexpr (Format::fixed) {
      static_assert(Count == Format::reals);
      i32 peak = 0;
      LATRED_UNROLL
      for (int k = 0; k < Count; ++k) peak = greater(peak, Format::magnitude(float(values[k])));
      scale = Format::scale(peak);
      const float factor = Format::factor(peak);
      LATRED_UNROLL
      for (int k = 0; k < Count; ++k) raw[k] = Stored(Format::encode(float(values[k]), factor));
    } else {
      LATRED_UNROLL
      for (int k = 0; k < Count; ++k) raw[k] = Stored(values[k]);
    }
  }
};

template <class Format, int Count, class Work>
LATRED_INLINE void load_values(const FieldRef& field, i64 site, int first, Work* values) {
  Pack<Format, Count> pack;
  pack.load(field, site, first);
  LATRED_UNROLL
  for (int k = 0; k < Count; ++k) values[k] = pack.template get<Work>(k);
}

template <class Format, int Count, class Work>
LATRED_INLINE void store_values(const FieldRef& field, i64 site, const Work* values,
                                int first = 0) {
  Pack<Format, Count> pack;
  pack.set(values);
  pack.store(field, site, first);
}

}  // namespace latred
