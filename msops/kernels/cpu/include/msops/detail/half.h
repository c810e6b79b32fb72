// Conversions between vectors of float and of the bits of half types. They round to nearest even,
// and keep subnormals, infinities and NaN.
#pragma once

#include <msops/detail/lanes.h>

namespace msops::detail {

#ifdef MSOPS_AVX2
template <int N> inline constexpr bool kHasConversion = N >= 8 && N * 4 <= kHardwareBytes;
#endif

template <class H>
MSOPS_INLINE Vec<float, lanes_of<H>> from_float16(H half) {
  constexpr int N = lanes_of<H>;
  using F = Vec<float, N>;
  using U = Vec<uint32_t, N>;
#ifdef MSOPS_AVX2
  if constexpr (kHasConversion<N>) {
    F result;
    asm("vcvtph2ps %1, %0" : "=v"(result) : "v"(half));
    return result;
  } else if constexpr (N < 8) {
    return low_half(from_float16(concat(half, half)));
  } else {
    return concat(from_float16(low_half(half)), from_float16(high_half(half)));
  }
#elif defined(__aarch64__)
  if constexpr (N == 4) {
    F result;
    asm("fcvtl %0.4s, %1.4h" : "=w"(result) : "w"(half));
    return result;
  }
#endif
  const U bits = convert<uint32_t>(half);
  const U magnitude = (bits & 0x7FFF) << 13;
  const U finite = (U)((F)magnitude * 0x1p112f);  // Moves the exponent's bias, subnormals included.
  return (F)((magnitude >= 0x0F800000 ? magnitude | 0x7F800000 : finite) | (bits & 0x8000) << 16);
}

template <class F>
MSOPS_INLINE Vec<uint16_t, lanes_of<F>> to_float16(F value) {
  constexpr int N = lanes_of<F>;
  using U = Vec<uint32_t, N>;
#ifdef MSOPS_AVX2
  if constexpr (kHasConversion<N>) {
    Vec<uint16_t, N> result;
    asm("vcvtps2ph $0, %1, %0" : "=v"(result) : "v"(value));
    return result;
  } else if constexpr (N < 8) {
    return low_half(to_float16(concat(value, value)));
  } else {
    return concat(to_float16(low_half(value)), to_float16(high_half(value)));
  }
#elif defined(__aarch64__)
  if constexpr (N == 4) {
    Vec<uint16_t, N> result;
    asm("fcvtn %0.4h, %1.4s" : "=w"(result) : "w"(value));
    return result;
  }
#endif
  const U magnitude = (U)value & 0x7FFFFFFF;
  const U normal = (magnitude - 0x38000000 + 0xFFF + (magnitude >> 13 & 1)) >> 13;
  const U subnormal = (U)((F)magnitude + 0.5f) - 0x3F000000;  // The addition does the rounding.
  U bits = magnitude < 0x38800000 ? subnormal : normal;
  bits = magnitude >= 0x47800000 ? splat<U>(0x7C00) : bits;
  bits = magnitude > 0x7F800000 ? 0x7E00 | (magnitude >> 13 & 0x3FF) : bits;
  return convert<uint16_t>(bits | ((U)value >> 16 & 0x8000));
}

template <class H>
MSOPS_INLINE Vec<float, lanes_of<H>> from_bfloat16(H half) {
  constexpr int N = lanes_of<H>;
#if defined(MSOPS_AVX2) && !defined(__clang__)
  if constexpr (kHasConversion<N>) {  // GCC would widen the two halves apart.
    Vec<uint32_t, N> wide;
    asm("vpmovzxwd %1, %0" : "=v"(wide) : "vm"(half));
    return (Vec<float, N>)(wide << 16);
  }
#endif
  return (Vec<float, N>)(convert<uint32_t>(half) << 16);
}

template <class F>
MSOPS_INLINE Vec<uint16_t, lanes_of<F>> to_bfloat16(F value) {
  using U = Vec<uint32_t, lanes_of<F>>;
  const U bits = (U)value;
  const U rounded = (value != value ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
#ifdef MSOPS_AVX2
  if constexpr (sizeof(F) == 32) {
    return (Vec<uint16_t, 8>)__builtin_ia32_packusdw128((Vec<int, 4>)low_half(rounded),
                                                        (Vec<int, 4>)high_half(rounded));
  }
#endif
  return convert<uint16_t>(rounded);
}

}  // namespace msops::detail
