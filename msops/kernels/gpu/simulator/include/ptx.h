// What the C++ that ptx/ writes for an asm statement calls. Every register is a Word.
#pragma once

#include "async_copy.h"
#include "atomics.h"
#include "intrinsics.h"

namespace msops_sim::ptx {

template <class T>
[[gnu::always_inline]] inline void assign(T& variable, Word word) {
  variable = static_cast<T>(bits<decltype(+variable)>(word));
}

inline float flush(float x) { return fabs(x) < 0x1p-126f ? copysign(0.0f, x) : x; }
inline double flush_half(double x) { return fabs(x) < 0x1p-14 ? copysign(0.0, x) : x; }
template <class T>
inline T saturate(T x) {
  return fmin(fmax(x, T(0)), T(1));
}
template <class T>
inline T relu(T x) {
  return x != x ? x : fmax(x, T(0));
}
template <class T>
inline T keep_nan(T x, T y, T otherwise) {
  return x != x || y != y ? x + y : otherwise;
}

template <class Integer>
inline Integer clamp(__int128 x) {
  constexpr __int128 kCount = __int128(1) << 8 * sizeof(Integer);
  constexpr __int128 kLowest = Integer(-1) < 0 ? -kCount / 2 : 0;
  return x < kLowest ? kLowest : x >= kLowest + kCount ? kLowest + kCount - 1 : x;
}

// Ties go away from zero.
inline unsigned to_tf32(float x) {
  return x != x ? 0x7fffe000 : (__float_as_uint(x) + 0x1000) & 0xffffe000;
}

template <class T>
inline Word shift_left(T x, unsigned n) {
  return n < 64 ? Word(x) << n : 0;
}
template <class T>
inline Word shift_right(T x, unsigned n) {
  return __int128(x) >> min(n, 64u);
}

inline Word low_bits(unsigned count) { return shift_left(1, count) - 1; }

// A signed field repeats its top bit.
template <class T>
inline Word bfe(T x, unsigned char start, unsigned char length) {
  const Word field = shift_right(x, start) & low_bits(length);
  const bool negative = T(-1) < 0 && length && shift_right(x, start + length - 1) & 1;
  return negative ? field | ~low_bits(length) : field;
}

inline Word bfi(Word field, Word into, unsigned char start, unsigned char length) {
  const Word mask = shift_left(low_bits(length), start);
  return (into & ~mask) | (shift_left(field, start) & mask);
}

// The top bit of each selector spreads the sign of its byte.
inline unsigned prmt(unsigned low, unsigned high, unsigned selectors) {
  unsigned result = __byte_perm(low, high, selectors);
  for (int i = 0; i < 4; ++i) {
    const unsigned byte = 0xffu << 8 * i;
    if (selectors >> 4 * i & 8) result = result >> 8 * i & 0x80 ? result | byte : result & ~byte;
  }
  return result;
}

inline unsigned lop3(unsigned a, unsigned b, unsigned c, unsigned table) {
  unsigned result = 0;
  for (int row = 0; row < 8; ++row) {
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  }
  return result;
}

enum ShuffleMode { kShuffleUp, kShuffleDown, kShuffleBfly, kShuffleIdx };

// The lane that shfl.sync reads, or -1 if it is out of range.
inline int shuffle_source(ShuffleMode mode, unsigned b, unsigned c) {
  const int me = lane(), operand = b & 31, segment = c >> 8 & 31;
  const int first = me & segment, limit = first | (c & 31 & ~segment);
  if (mode == kShuffleUp) return me - operand >= limit ? me - operand : -1;
  const int source = mode == kShuffleDown   ? me + operand
                     : mode == kShuffleBfly ? me ^ operand
                                            : first | (operand & ~segment);
  return source <= limit ? source : -1;
}

template <int Bytes>
struct Unsigned;
template <>
struct Unsigned<1> {
  using type = unsigned char;
};
template <>
struct Unsigned<2> {
  using type = unsigned short;
};
template <>
struct Unsigned<4> {
  using type = unsigned;
};
template <>
struct Unsigned<8> {
  using type = Word;
};
template <>
struct Unsigned<16> {
  using type = Quad;
};
template <int Bytes>
using Memory = typename Unsigned<Bytes>::type;

inline void* generic(Word address) { return reinterpret_cast<void*>(address); }
inline void* shared(Word address) { return __cvta_shared_to_generic(unsigned(address)); }

[[gnu::always_inline]] inline Quad* matrix_row(void* address) {
  if (size_t(address) % 16) msops_sim_fail("misaligned ldmatrix or stmatrix: a row needs 16 bytes");
  if (!__isShared(address) && (__isGlobal(address) || __isLocal(address))) {
    msops_sim_fail("ldmatrix or stmatrix of a row that is not in shared memory");
  }
  return static_cast<Quad*>(address);
}

// Only the first 8 lanes for each matrix give an address.
[[gnu::always_inline]] inline Quad ldmatrix(void* address, int matrices, bool transposed) {
  const Quad row = lane() < 8 * matrices ? *matrix_row(address) : 0;
  return msops_sim_rows_to_fragments(row, matrices, transposed);
}

[[gnu::always_inline]] inline void stmatrix(void* address, Quad held, int matrices,
                                            bool transposed) {
  const Quad row = msops_sim_fragments_to_rows(held, matrices, transposed);
  if (lane() < 8 * matrices) *matrix_row(address) = row;
}

inline Quad movmatrix(Quad held) {
  return msops_sim_rows_to_fragments(msops_sim_fragments_to_rows(held, 1, false), 1, true);
}

}  // namespace msops_sim::ptx
