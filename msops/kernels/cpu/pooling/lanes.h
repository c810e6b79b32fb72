// The vectors that pooling computes with, for the element type DTYPE.
#pragma once

#include "pooling.h"

namespace pooling {

template <bool First, class A, class B> struct Choice { using Type = A; };
template <class A, class B> struct Choice<false, A, B> { using Type = B; };
template <bool First, class A, class B> using Either = typename Choice<First, A, B>::Type;

using T = DTYPE;
using Lane = Either<(sizeof(Acc<T>) < 4), int32_t, Acc<T>>;
using Code = Either<sizeof(Lane) == 4, uint32_t, uint64_t>;  // A winner's offset, in a lane.
using Values = Vec<Lane>;
using Codes = Vec<Code>;
using Flags = Mask<Values>;

constexpr int V = lanes_of<Values>;
constexpr bool kFloating = is_same<Lane, float> || is_same<Lane, double>;
constexpr Code kTopBit = Code{1} << (8 * sizeof(Code) - 1);

constexpr Lane lowest() {
  if constexpr (kFloating) return Lane(-__builtin_inff());
  else return Lane(-1) < 0 ? Lane(kTopBit) : 0;
}

template <int N> struct Constant { static constexpr int value = N; };

// Whether to name the instructions that widen and narrow lanes. GCC would take vectors apart.
#if defined(MSOPS_AVX2) && !defined(MSOPS_CHECKED_ACCESS)
#define POOLING_ASSEMBLY 1
constexpr bool kNamesInstructions = sizeof(Lane) == 4 && kVectorBytes == detail::kHardwareBytes;
#endif

// Reads V elements, each widened to a lane of type To.
template <class To = Lane, class S>
MSOPS_INLINE Vec<To, V> read(const S* p) {
#ifdef POOLING_ASSEMBLY
  using Wide = Vec<To, V>;
  if constexpr (kNamesInstructions && (is_same<S, uint8_t> || is_same<S, float16>)) {
    Wide wide;
    const auto& bytes = *reinterpret_cast<const detail::Bytes<V * sizeof(S)>*>(p);
    if constexpr (is_same<S, uint8_t>) asm("vpmovzxbd %1, %0" : "=v"(wide) : "m"(bytes));
    else asm("vcvtph2ps %1, %0" : "=v"(wide) : "m"(bytes));
    return wide;
  } else if constexpr (kNamesInstructions && is_same<S, bfloat16> && V == 8) {
    constexpr uint32_t kFirst = 0x01008080, kNext = 0x02020000;  // Two bytes over two of zeros.
    Wide wide;
    asm("vbroadcasti128 %1, %0\n\tvpshufb %2, %0, %0"
        : "=&x"(wide)
        : "m"(*reinterpret_cast<const detail::Bytes<16>*>(p)),
          "x"(iota<Vec<uint32_t, 8>>() * kNext + kFirst));
    return wide;
  }
#endif
  return convert<To>(load<V>(p));
}

// Reads `count` elements, at most V. The other lanes are 0.
template <class S>
MSOPS_INLINE Values read_first(const S* p, int64_t count) {
  return convert<Lane>(load_first<V>(p, count));
}

// Bytes `First` and on of each lane, as an element of type To.
template <class To, int First, class From>
MSOPS_INLINE Vec<To, V> narrow(From from) {
#ifdef POOLING_ASSEMBLY
  if constexpr (kNamesInstructions && sizeof(To) < 4 && V == 8) {
    using Words = Vec<uint32_t, sizeof(From) / 4>;
    constexpr uint32_t kLow = First * 0x01010101u + (sizeof(To) == 1 ? 0x0C080400 : 0x05040100);
    constexpr uint32_t kHigh = kLow + 0x08080808;
    Words words;
    asm("vpshufb %2, %1, %0" : "=x"(words) : "x"(from), "x"(Words{kLow, kHigh, 0, 0, kLow, kHigh}));
    const auto low = low_half(words), high = high_half(words);
    if constexpr (sizeof(To) == 2) return (Vec<To, V>)shuffle<0, 1, 4, 5>(low, high);
    else return (Vec<To, V>)low_half(zip_low(low, high));
  }
#endif
  return convert<To>((Codes)from >> 8 * First);
}

// The bits of elements of type S. `Exact` promises that each lane holds such a value already.
template <class S, bool Exact, class From>
MSOPS_INLINE auto encode(From v) {
  if constexpr (is_same<S, bfloat16>) {
    // A NaN needs no care: it comes from an input or is the default one, so its low half is 0.
    const Codes bits = (Codes)v;
    return narrow<uint16_t, 2>(Exact ? bits : bits + 0x7FFF + (bits >> 16 & 1));
  } else if constexpr (is_same<S, float16>) {
    return detail::to_float16(convert<float>(v));
  } else if constexpr (is_same<S, float>) {
    return convert<float>(v);
  } else if constexpr (sizeof(S) < sizeof(Lane)) {
    return narrow<S, 0>(v);
  } else {
    return convert<S>(v);
  }
}

// Writes as many lanes as there is room for.
template <bool Exact = false, class S, class From>
MSOPS_INLINE void write(S* p, From v, int64_t room = V) {
  const auto bits = encode<S, Exact>(v);
  if (room >= V) detail::write(p, bits);
  else detail::write_first(p, bits, room);
}

// With STREAM, dx is too large to stay in the cache, and the plan has seen that its rows are whole
// vectors. Writing past the cache saves reading each line first, and leaves x where it is.
#if defined(STREAM) && defined(POOLING_ASSEMBLY) && !defined(__SANITIZE_THREAD__)
constexpr bool kStreams = kNamesInstructions && is_same<T, float>;
#else
constexpr bool kStreams = false;
#endif

template <bool Exact = false, class From>
MSOPS_INLINE void write_dx(T* p, From v, int64_t room = V) {
#ifdef POOLING_ASSEMBLY
  if constexpr (kStreams && is_same<From, Values>) {
    if (room >= V && reinterpret_cast<uintptr_t>(p) % sizeof v == 0) {
      asm("vmovntps %1, %0" : "=m"(*reinterpret_cast<From*>(p)) : "v"(v));
      return;
    }
  }
#endif
  write<Exact>(p, v, room);
}

// Makes what `write_dx` wrote visible to other threads.
MSOPS_INLINE void finish_dx() {
#ifdef POOLING_ASSEMBLY
  if (kStreams) asm volatile("sfence" ::: "memory");
#endif
}

// Asks for the memory so many bytes past `place`, which need not be part of any tensor.
MSOPS_INLINE void prefetch(const void* place, int64_t bytes) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(place) + bytes));
}

// Fills whole vectors, so up to V - 1 lanes past `end`.
template <class S>
MSOPS_INLINE void fill_past(S* begin, S* end, S value) {
  Vec<S> v = splat<Vec<S>>(value);
  for (; begin < end; begin += lanes_of<Vec<S>>) {
    asm("" : "+r"(begin));  // A call to memset costs more than these few stores.
    store(begin, v);
  }
}

// Lane i of the result is lane from[i] of v.
template <class Vector>
MSOPS_INLINE Vector permute(Vector v, Mask<Vector> from) {
#ifndef __clang__
  return __builtin_shuffle(v, from);
#else
#ifdef MSOPS_AVX2
  if constexpr (sizeof(Lane) == 4 && sizeof(v) <= detail::kHardwareBytes) {
    asm("vpermps %1, %2, %0" : "=v"(v) : "v"(v), "v"(from));
    return v;
  }
#endif
  Vector result;
  for (int i = 0; i < V; ++i) result[i] = v[from[i]];
  return result;
#endif
}

constexpr bool kScrambles = kVectorBytes == 32 && V == 8;

// The even or the odd lanes of two vectors. AVX2 shuffles fastest within 16 bytes, so there they
// come out of order, which `in_order` mends once the work on them is done.
template <class Vector>
MSOPS_INLINE Vector unzip(Vector a, Vector b, bool odd) {
  if constexpr (!kScrambles) return odd ? slice<1, 2>(a, b) : slice<0, 2>(a, b);
  else if (odd) return shuffle<1, 3, 9, 11, 5, 7, 13, 15>(a, b);
  else return shuffle<0, 2, 8, 10, 4, 6, 12, 14>(a, b);
}

// Every Stride-th element from `phase` on, out of the vectors that fetch(element) gives.
template <int Stride, class Fetch>
MSOPS_INLINE auto unzip(int phase, Fetch fetch, int first = 0) {
  if constexpr (Stride == 1) {
    return fetch(first);
  } else {
    constexpr int kHalf = Stride / 2;
    return unzip(unzip<kHalf>(phase, fetch, first), unzip<kHalf>(phase, fetch, first + kHalf * V),
                 phase & kHalf);
  }
}

template <int Stride, class Vector>
MSOPS_INLINE Vector in_order(Vector v) {
  using Pairs = Vec<double>;
  if constexpr (!kScrambles || Stride == 1) return v;
  else if constexpr (Stride == 2) return (Vector)shuffle<0, 2, 1, 3>((Pairs)v, (Pairs)v);
  else return shuffle<0, 4, 1, 5, 2, 6, 3, 7>(v, v);
}

// Hides what a mask is from the compiler, which would turn a cheap OR with it into a blend.
MSOPS_INLINE Flags opaque(Flags flags) {
#if defined(MSOPS_AVX2) && MSOPS_VECTOR_BYTES == 32
  asm("" : "+x"(flags));
#endif
  return flags;
}

// Notices NaN in pairs of vectors, at one comparison a pair.
class NanWatch {
 public:
  template <class Vector>
  MSOPS_INLINE void see(Vector a, Vector b) {
    if constexpr (!kFloating) {
      return;
#ifdef MSOPS_AVX2
    } else if constexpr (sizeof(Vector) == 32) {
      if constexpr (sizeof(Lane) == 4) flags_ |= (Flags)__builtin_ia32_cmpps256(a, b, kUnordered);
      else flags_ |= (Flags)__builtin_ia32_cmppd256(a, b, kUnordered);
#endif
#ifdef MSOPS_AVX512
    } else if constexpr (is_same<Vector, Vec<float, 16>>) {
      bits_ |= __builtin_ia32_cmpps512_mask(a, b, kUnordered, -1, detail::kCurrentRounding);
#endif
    } else {
      flags_ |= (a != a) | (b != b);
    }
  }

  MSOPS_INLINE void raise(Flags flags) { flags_ |= flags; }
  MSOPS_INLINE bool raised() const { return bits_ || any(flags_); }

 private:
  static constexpr int kUnordered = 3;
  Flags flags_{};
  uint16_t bits_ = 0;
};

// A vector of candidates for the maximum.
struct Best {
  Values value;
  Codes code;

  // Takes the lanes of a later cell that beat these. Unless `Exact`, a NaN is passed over.
  template <bool Exact>
  MSOPS_INLINE void challenge(Values later, Codes its_code) {
    if constexpr (Exact) {
      const Flags wins = ~(later <= value) & (value == value);
      code = wins ? its_code : code;
      value = wins ? later : value;
    } else {
      code = later > value ? its_code : code;
      value = max(later, value);
    }
  }
};

#ifdef OFFSET
constexpr bool kWinners = !is_same<OFFSET, void>;
using Offset = Either<kWinners, OFFSET, uint8_t>;

// Clamps maxima, and writes them and their winners. A search for winners alone has no `y`.
class MaxOutput {
 public:
  MaxOutput(const Plan& p, const Buffers& buffers)
      : y_(buffers.output<T>(0)), offsets_(kWinners ? buffers.output<Offset>(1) : nullptr),
        clamps_(p.clamp), clamped_lose_(p.clamped_lose) {
    if (const T* bounds = static_cast<const T*>(p.clamp)) low_ = bounds[0], high_ = bounds[1];
  }

  MSOPS_INLINE void put(int64_t at, Best best, int64_t room) const {
    if (__builtin_expect(clamps_, false)) {
      const Values low = splat<Values>(low_), high = splat<Values>(high_);
      if (kWinners && clamped_lose_) {
        const Flags clamped = (best.value < low) | (best.value > high);
        best.code = clamped ? splat<Codes>(kNone) : best.code;
      }
      best.value = min(high, max(low, best.value));
    }
    if (!kWinners || y_) write<true>(y_ + at, best.value, room);
    if constexpr (kWinners) write(offsets_ + at, best.code, room);
  }

 private:
  static constexpr Code kNone = Offset(-1);
  T* y_;
  Offset* offsets_;
  bool clamps_, clamped_lose_;
  Lane low_ = 0, high_ = 0;
};
#endif

}  // namespace pooling
