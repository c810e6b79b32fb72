// The vector type and the ways to move its lanes. Include <msops/vec.h>, not this file.
//
// <immintrin.h> would add half a second to every compile, so the few instructions that compilers
// do not find by themselves are named in inline assembly.
#pragma once

#include <msops/kernel.h>

#if defined(__AVX2__) && defined(__FMA__) && defined(__F16C__) && defined(__BMI2__)
#define MSOPS_AVX2 1
#if defined(__AVX512F__) && defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__)
#define MSOPS_AVX512 1
#endif
#endif

namespace msops {

// The toolchain defines these, so that Python's plans and the code agree.
inline constexpr int kVectorBytes = MSOPS_VECTOR_BYTES;
inline constexpr int kVectorRegisters = MSOPS_VECTOR_REGISTERS;

namespace detail {

#if defined(MSOPS_AVX512)
inline constexpr size_t kHardwareBytes = 64;
#elif defined(MSOPS_AVX2)
inline constexpr size_t kHardwareBytes = 32;
#else
inline constexpr size_t kHardwareBytes = 16;
#endif
inline constexpr int kCurrentRounding = 4;

template <class T, int N>
struct Vector {
  typedef T Type __attribute__((vector_size(sizeof(T) * N)));
  typedef T Unaligned __attribute__((vector_size(sizeof(T) * N), aligned(1), may_alias));
};

template <class T>
T plain(T);

template <int... I>
struct Indices {};
template <int N, int... I>
struct Count : Count<N - 1, N - 1, I...> {};
template <int... I>
struct Count<0, I...> { using Type = Indices<I...>; };
template <int N> using IndicesBelow = typename Count<N>::Type;

template <int Bytes> struct Signed;
template <> struct Signed<1> { using Type = int8_t; };
template <> struct Signed<2> { using Type = int16_t; };
template <> struct Signed<4> { using Type = int32_t; };
template <> struct Signed<8> { using Type = int64_t; };

}  // namespace detail

template <class T, int N = kVectorBytes / sizeof(T)>
using Vec = typename detail::Vector<T, N>::Type;

template <class V> using Element = decltype(detail::plain(V{}[0]));
template <class V> inline constexpr int lanes_of = sizeof(V) / sizeof(Element<V>);

// Signed integers as wide as the lanes of V. In a mask each is 0 or -1.
template <class V>
using Mask = Vec<typename detail::Signed<sizeof(Element<V>)>::Type, lanes_of<V>>;

namespace detail {

template <class V>
MSOPS_INLINE V read(const void* p) {
  return *static_cast<const typename Vector<Element<V>, lanes_of<V>>::Unaligned*>(p);
}

template <class V>
MSOPS_INLINE void write(void* p, V v) {
  *static_cast<typename Vector<Element<V>, lanes_of<V>>::Unaligned*>(p) = v;
}

template <class V, int... I>
MSOPS_INLINE V repeat(Element<V> x, Indices<I...>) { return V{(void(I), x)...}; }

template <class V, int... I>
MSOPS_INLINE V number(Indices<I...>) { return V{Element<V>(I)...}; }

}  // namespace detail

template <class V>
MSOPS_INLINE V splat(Element<V> x) {
  return detail::repeat<V>(x, detail::IndicesBelow<lanes_of<V>>{});
}

// 0, 1, 2, ...
template <class V>
MSOPS_INLINE V iota() { return detail::number<V>(detail::IndicesBelow<lanes_of<V>>{}); }

// The mask of the lanes below `count`.
template <class V>
MSOPS_INLINE Mask<V> first_lanes(int64_t count) {
  return (Mask<V>)(iota<Mask<V>>() < splat<Mask<V>>(count));
}

// The lanes I... of `a` followed by `b`. Their number is a power of two.
template <int... I, class V>
MSOPS_INLINE Vec<Element<V>, sizeof...(I)> shuffle(V a, V b) {
#if defined(__clang__) || __GNUC__ >= 12
  return __builtin_shufflevector(a, b, I...);
#else
  constexpr int N = lanes_of<V>;
  if constexpr (sizeof...(I) == N) return __builtin_shuffle(a, b, Mask<V>{I...});
  else return Vec<Element<V>, sizeof...(I)>{(I < N ? a : b)[I % N]...};
#endif
}

namespace detail {

template <int First, int Step, class V, int... I>
MSOPS_INLINE auto pick(V a, V b, Indices<I...>) { return shuffle<(First + Step * I)...>(a, b); }

// Interleaves runs of `Run` lanes within groups of `Group`, from their low or their high halves.
template <int Run, int Group, int Half, class V, int... I>
MSOPS_INLINE V zip(V a, V b, Indices<I...>) {
  return shuffle<(I / Group * Group + Half * Group / 2 + I % Group / (2 * Run) * Run + I % Run +
                  I / Run % 2 * lanes_of<V>)...>(a, b);
}

template <int Run, int Group, int Half, class V>
MSOPS_INLINE V zip(V a, V b) { return zip<Run, Group, Half>(a, b, IndicesBelow<lanes_of<V>>{}); }

}  // namespace detail

// Lanes First, First + Step, ... of `a` followed by `b`: slice<1, 2> is the odd ones.
template <int First, int Step = 1, class V>
MSOPS_INLINE V slice(V a, V b) {
  return detail::pick<First, Step>(a, b, detail::IndicesBelow<lanes_of<V>>{});
}

template <class V>
MSOPS_INLINE auto low_half(V v) {
  return detail::pick<0, 1>(v, v, detail::IndicesBelow<lanes_of<V> / 2>{});
}

template <class V>
MSOPS_INLINE auto high_half(V v) {
  return detail::pick<lanes_of<V> / 2, 1>(v, v, detail::IndicesBelow<lanes_of<V> / 2>{});
}

template <class V>
MSOPS_INLINE auto concat(V low, V high) {
  return detail::pick<0, 1>(low, high, detail::IndicesBelow<2 * lanes_of<V>>{});
}

// a0 b0 a1 b1 ..., from the low halves and from the high halves.
template <class V>
MSOPS_INLINE V zip_low(V a, V b) { return detail::zip<1, lanes_of<V>, 0>(a, b); }
template <class V>
MSOPS_INLINE V zip_high(V a, V b) { return detail::zip<1, lanes_of<V>, 1>(a, b); }

// Converts each lane, as static_cast would.
template <class T, class V>
MSOPS_INLINE Vec<T, lanes_of<V>> convert(V v) {
  return __builtin_convertvector(v, Vec<T, lanes_of<V>>);
}

// Whether any lane of a mask is set.
template <class M>
MSOPS_INLINE bool any(M mask) {
  if constexpr (sizeof(M) <= 8) {
    return bit_cast<typename detail::Signed<sizeof(M)>::Type>(mask) != 0;
#ifdef MSOPS_AVX2
  } else if constexpr (sizeof(M) == 32) {
    return __builtin_ia32_pmovmskb256((Vec<char, 32>)mask) != 0;
#endif
#ifdef __SSE2__
  } else if constexpr (sizeof(M) == 16) {
    return __builtin_ia32_pmovmskb128((Vec<char, 16>)mask) != 0;
#endif
  } else {
    return any(low_half(mask) | high_half(mask));
  }
}

namespace detail {

// Pairs each row with the one `Distance` further on, and interleaves them.
template <int Distance, int Run, int Group, class V, int N>
MSOPS_INLINE void zip_rows(V (&rows)[N]) {
  MSOPS_UNROLL
  for (int i = 0; i < N; ++i) {
    if (i & Distance) continue;
    const V a = rows[i], b = rows[i | Distance];
    rows[i] = zip<Run, Group, 0>(a, b);
    rows[i | Distance] = zip<Run, Group, 1>(a, b);
  }
}

// Shuffles are cheapest within 16 bytes, so those blocks are transposed first, then exchanged.
template <int Step, class V, int N>
MSOPS_INLINE void transpose_from(V (&rows)[N]) {
  constexpr int kBlock = min(N, int{16 / sizeof(Element<V>)});
  if constexpr (Step < kBlock) zip_rows<kBlock / 2 / Step, 1, kBlock>(rows);
  else zip_rows<Step, Step, 2 * Step>(rows);
  if constexpr (2 * Step < N) transpose_from<2 * Step>(rows);
}

}  // namespace detail

// Transposes a square of as many vectors as each has lanes.
template <class V, int N>
MSOPS_INLINE void transpose(V (&rows)[N]) {
  static_assert(N == lanes_of<V>);
  detail::transpose_from<1>(rows);
}

}  // namespace msops
