// What pooling and convolution share: the axes of a sliding window, and long sums.
// Every problem has three spatial axes; unit ones stand in for those it lacks. geometry.py builds
// these structs. `I` is int where every offset fits in one, and otherwise int64.
#pragma once

#include "msops.cuh"

#define DEVICE __device__ __forceinline__

namespace msops {

template <class I> struct Span {
  I first, count;
};

// Output o reads the inputs o * stride - start + tap * dilation.
template <class I> struct Axis {
  I input, output, kernel, stride, dilation, start, end;
  Divider<I> by_stride, by_dilation;

  DEVICE I origin(I o) const { return o * stride - start; }
  DEVICE I cell(I o, I tap) const { return origin(o) + tap * dilation; }

  // How many taps lie less than `distance` past the first.
  template <bool Dilated> DEVICE I taps_within(I distance) const {
    if constexpr (Dilated) distance = by_dilation.divide(max(distance, I(0)) + dilation - 1);
    return min(max(distance, I(0)), kernel);
  }

  // The taps of window o that meet the input.
  template <bool Dilated> DEVICE Span<I> taps(I o) const {
    const I first = taps_within<Dilated>(-origin(o));
    return {first, taps_within<Dilated>(input - origin(o)) - first};
  }

  // The windows that reach over input i. With dilation, some of them step across it.
  DEVICE Span<I> holders(I i) const {
    const I first = by_stride.divide(max(i + start - (kernel - 1) * dilation + stride - 1, I(0)));
    return {first, min(by_stride.divide(i + start) + 1, output) - first};
  }

  // Which tap of the holder o lies on input i, or -1.
  template <bool Dilated> DEVICE I tap_on(I i, I o) const {
    I reach = i - origin(o);
    if constexpr (Dilated) return by_dilation.peel(reach) == 0 ? reach : -1;
    return reach;
  }
};

template <class I> DEVICE bool inside(I at, I size) {
  if constexpr (sizeof(I) == 4) return unsigned(at) < unsigned(size);
  else return uint64(at) < uint64(size);
}

// A place in an array of shape (outer, d, h, w, inner). Channels-first arrays have
// outer = N * C and inner = 1; channels-last ones have outer = N and inner = C.
template <class I> struct Site {
  I outer, d, h, w, inner;
};

// Numbers the sites of such a shape in row-major order.
template <class I> struct Grid {
  I size;
  Divider<I> d, h, w, inner;

  DEVICE Site<I> locate(I item) const {
    Site<I> site;
    site.inner = inner.peel(item);
    site.w = w.peel(item);
    site.h = h.peel(item);
    site.d = d.peel(item);
    site.outer = item;
    return site;
  }
};

// A sum whose error does not grow with its length: short blocks are added up in float64.
template <class A> struct LongSum {
  double total = 0;
  A block = 0;
  int terms = 0;

  DEVICE void add(A term) {
    block += term;
    if (++terms % 32 == 0) total += block, block = 0, terms = 0;
  }
  DEVICE A value() const { return A(total + block); }
};

template <class A> struct ShortSum {
  A total = 0;

  DEVICE void add(A term) { total += term; }
  DEVICE A value() const { return total; }
};

template <bool Condition, class A, class B> struct Choose { using type = A; };
template <class A, class B> struct Choose<false, A, B> { using type = B; };
template <bool Condition, class A, class B> using Either = typename Choose<Condition, A, B>::type;

template <class To, class From, int N> DEVICE Pack<To, N> cast_pack(const Pack<From, N>& from) {
  Pack<To, N> to;
#pragma unroll
  for (int i = 0; i < N; ++i) to[i] = cast<To>(from[i]);
  return to;
}

template <int N, class T> DEVICE Pack<T, N> filled(T value) {
  Pack<T, N> pack;
#pragma unroll
  for (int i = 0; i < N; ++i) pack[i] = value;
  return pack;
}

// A pack as plain words. Held as elements, half types are unpacked as soon as they are loaded,
// which waits for memory.
template <class T> DEVICE uint4 load_or_zero(const T* from, int offset, bool exists) {
  uint4 pack{0, 0, 0, 0};
  if (exists) pack = *reinterpret_cast<const uint4*>(from + offset);
  return pack;
}

template <class To, class From> DEVICE To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

}  // namespace msops
