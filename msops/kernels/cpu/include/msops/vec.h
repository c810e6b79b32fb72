// One vector type for every processor, and the element types that tensors hold.
//
// Vec<T> is a GCC and Clang vector: it has the arithmetic and bitwise operators, mixes with
// scalars, and is indexed by lane. A comparison gives a mask, and `mask ? a : b` selects.
// Half types are converted by `load` and `store`, so arithmetic on them is in float.
#pragma once

#include <msops/kernel.h>
#include <msops/detail/lanes.h>
#include <msops/detail/half.h>
#include <msops/detail/partial.h>

namespace msops {

// For scalar code: they convert to float, and are made from one by rounding to nearest even.
struct float16 {
  uint16_t bits;
  float16() = default;
  MSOPS_INLINE float16(float x) : bits(detail::to_float16(Vec<float, 4>{x})[0]) {}
  MSOPS_INLINE operator float() const { return detail::from_float16(Vec<uint16_t, 4>{bits})[0]; }
};

struct bfloat16 {
  uint16_t bits;
  bfloat16() = default;
  MSOPS_INLINE bfloat16(float x) : bits(detail::to_bfloat16(Vec<float, 4>{x})[0]) {}
  MSOPS_INLINE operator float() const { return bit_cast<float>(uint32_t{bits} << 16); }
};

struct complex64 { float real, imag; };
struct complex128 { double real, imag; };

template <class T> inline constexpr bool is_half = is_same<T, float16> || is_same<T, bfloat16>;

namespace detail {

template <class T>
struct Traits { using Acc = T; using Stored = T; };
template <>
struct Traits<float16> { using Acc = float; using Stored = uint16_t; };
template <>
struct Traits<bfloat16> { using Acc = float; using Stored = uint16_t; };

template <class T, class Raw>
MSOPS_INLINE auto decode(Raw raw) {
  if constexpr (is_same<T, float16>) return from_float16(raw);
  else if constexpr (is_same<T, bfloat16>) return from_bfloat16(raw);
  else return raw;
}

template <class T, class V>
MSOPS_INLINE auto encode(V v) {
  static_assert(is_same<Element<V>, typename Traits<T>::Acc>, "The lanes must be Acc<T>.");
  if constexpr (is_same<T, float16>) return to_float16(v);
  else if constexpr (is_same<T, bfloat16>) return to_bfloat16(v);
  else return v;
}

}  // namespace detail

// The type that arithmetic on T is done in: float for the half types, and otherwise T.
template <class T> using Acc = typename detail::Traits<T>::Acc;

// The elements of T that one `load` reads.
template <class T> inline constexpr int kLanes = kVectorBytes / sizeof(Acc<T>);

// Converts a double to any floating-point type with one rounding.
template <class T>
MSOPS_INLINE T round_to(double x) {
  if constexpr (is_half<T>) {
    // An inexact float is made odd, so that it cannot pass for a tie in the second step.
    const float nearest = static_cast<float>(x);
    uint32_t bits = bit_cast<uint32_t>(nearest);
    if (nearest != x && x == x) bits = (bits - (__builtin_fabs(nearest) > __builtin_fabs(x))) | 1;
    return bit_cast<float>(bits);
  }
  return static_cast<T>(x);
}

// Reads a vector of Acc<T> from any address. `load<N>(p)` reads N lanes.
template <int N = 0, class T>
MSOPS_INLINE auto load(const T* p) {
  using Raw = Vec<typename detail::Traits<T>::Stored, N ? N : kLanes<T>>;
  return detail::decode<T>(detail::read<Raw>(p));
}

template <class T, class V>
MSOPS_INLINE void store(T* p, V v) { detail::write(p, detail::encode<T>(v)); }

// Reads only the first `count` elements, from 0 to all the lanes. The other lanes are 0.
template <int N = 0, class T>
MSOPS_INLINE auto load_first(const T* p, int64_t count) {
  using Raw = Vec<typename detail::Traits<T>::Stored, N ? N : kLanes<T>>;
  return detail::decode<T>(detail::read_first<Raw>(p, static_cast<int>(count)));
}

template <int N = 0, class T>
MSOPS_INLINE auto load_first(const T* p, int64_t count, Acc<T> fill) {
  const auto v = load_first<N>(p, count);
  using V = decltype(+v);
  return first_lanes<V>(count) ? v : splat<V>(fill);
}

// Writes only the first `count` lanes, from 0 to all of them.
template <class T, class V>
MSOPS_INLINE void store_first(T* p, V v, int64_t count) {
  detail::write_first(p, detail::encode<T>(v), static_cast<int>(count));
}

// a * b + c, rounded once on processors that have the instruction.
template <class V>
MSOPS_INLINE V fma(V a, V b, V c) {
#if defined(__clang__)
#pragma clang fp contract(on)
  return a * b + c;
#elif defined(__FMA__) || defined(__aarch64__)
  if constexpr (is_same<V, float>) return __builtin_fmaf(a, b, c);
  else if constexpr (is_same<V, double>) return __builtin_fma(a, b, c);
  else if constexpr (sizeof(V) > detail::kHardwareBytes) {
    return concat(fma(low_half(a), low_half(b), low_half(c)),
                  fma(high_half(a), high_half(b), high_half(c)));
  }
#ifdef __aarch64__
  else if constexpr (is_same<V, Vec<float, 4>>) return __builtin_aarch64_fmav4sf(a, b, c);
  else if constexpr (is_same<V, Vec<double, 2>>) return __builtin_aarch64_fmav2df(a, b, c);
#else
  else if constexpr (is_same<V, Vec<float, 4>>) return __builtin_ia32_vfmaddps(a, b, c);
  else if constexpr (is_same<V, Vec<double, 2>>) return __builtin_ia32_vfmaddpd(a, b, c);
  else if constexpr (is_same<V, Vec<float, 8>>) return __builtin_ia32_vfmaddps256(a, b, c);
  else if constexpr (is_same<V, Vec<double, 4>>) return __builtin_ia32_vfmaddpd256(a, b, c);
#ifdef MSOPS_AVX512
  else if constexpr (is_same<V, Vec<float, 16>>) {
    return __builtin_ia32_vfmaddps512_mask(a, b, c, 0xFFFF, detail::kCurrentRounding);
  } else if constexpr (is_same<V, Vec<double, 8>>) {
    return __builtin_ia32_vfmaddpd512_mask(a, b, c, 0xFF, detail::kCurrentRounding);
  }
#endif
#endif
  else {
    for (int i = 0; i < lanes_of<V>; ++i) c[i] = fma(a[i], b[i], c[i]);
    return c;
  }
#else
  return a * b + c;
#endif
}

template <class V, class = Element<V>>
MSOPS_INLINE V sqrt(V v) {
  constexpr bool is_float = is_same<Element<V>, float>;
#ifdef MSOPS_AVX2
  if constexpr (sizeof(V) >= 16 && sizeof(V) <= detail::kHardwareBytes) {
    if constexpr (is_float) asm("vsqrtps %1, %0" : "=v"(v) : "v"(v));
    else asm("vsqrtpd %1, %0" : "=v"(v) : "v"(v));
    return v;
  }
#endif
  for (int i = 0; i < lanes_of<V>; ++i) {
    v[i] = is_float ? __builtin_sqrtf(v[i]) : __builtin_sqrt(v[i]);
  }
  return v;
}

// The sum of the lanes, pairwise and in a fixed order.
template <class V>
MSOPS_INLINE Element<V> reduce_add(V v) {
  if constexpr (lanes_of<V> == 2) return v[0] + v[1];
  else return reduce_add(low_half(v) + high_half(v));
}

// The greatest lane. It may miss a NaN: test for those with `any(v != v)`.
template <class V>
MSOPS_INLINE Element<V> reduce_max(V v) {
  if constexpr (lanes_of<V> == 2) return max(v[0], v[1]);
  else return reduce_max(max(low_half(v), high_half(v)));
}

}  // namespace msops
