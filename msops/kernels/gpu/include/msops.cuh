// What most CUDA kernels need: half types, accumulators, wide loads and fast division.
// NVRTC has no standard library, so this header uses none.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace msops {

using int64 = long long;
using uint64 = unsigned long long;

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;

template <class T> constexpr bool is_half = is_same<T, __half> || is_same<T, __nv_bfloat16>;

// The type in which sums of T are kept: half types round once, at the end.
template <class T> struct AccumulatorOf { using type = T; };
template <> struct AccumulatorOf<__half> { using type = float; };
template <> struct AccumulatorOf<__nv_bfloat16> { using type = float; };
template <class T> using Accumulator = typename AccumulatorOf<T>::type;

// Converts between any two element types, rounding once, to nearest.
template <class To, class From> __device__ __forceinline__ To cast(From x) {
  if constexpr (is_same<To, From>) return x;
  else if constexpr (is_same<From, __half>) return cast<To>(__half2float(x));
  else if constexpr (is_same<From, __nv_bfloat16>) return cast<To>(__bfloat162float(x));
  else if constexpr (!is_half<To>) return static_cast<To>(x);
  else if constexpr (is_same<To, __half> && is_same<From, float>) return __float2half_rn(x);
  else if constexpr (is_same<To, __half>) return __double2half(static_cast<double>(x));
  else if constexpr (is_same<From, float>) return __float2bfloat16_rn(x);
  else return __double2bfloat16(static_cast<double>(x));
}

template <class T> __device__ __forceinline__ Accumulator<T> widen(T x) {
  return cast<Accumulator<T>>(x);
}

// N bytes that are only moved, so that one kernel serves every dtype of that size.
template <int N> struct BitsOf;
template <> struct BitsOf<1> { using type = unsigned char; };
template <> struct BitsOf<2> { using type = unsigned short; };
template <> struct BitsOf<4> { using type = unsigned; };
template <> struct BitsOf<8> { using type = uint2; };
template <> struct BitsOf<16> { using type = uint4; };
template <int N> struct Bytes { typename BitsOf<N>::type bits; };

// N neighbouring elements that move in one instruction: 128 bits unless N is given.
template <class T, int N = 16 / sizeof(T)>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  static constexpr int size = N;
  T items[N];
  __device__ __forceinline__ T& operator[](int i) { return items[i]; }
  __device__ __forceinline__ const T& operator[](int i) const { return items[i]; }
};

// `from` and `to` must be aligned to the pack. The references let a simulator built by Clang check.
template <int N, class T> __device__ __forceinline__ Pack<T, N> load(const T* from) {
  const Pack<T, N>& source = *reinterpret_cast<const Pack<T, N>*>(from);
  return source;
}

template <class T, int N> __device__ __forceinline__ void store(T* to, const Pack<T, N>& pack) {
  Pack<T, N>& target = *reinterpret_cast<Pack<T, N>*>(to);
  target = pack;
}

// Divides by a number fixed on the host, which makes it with `divider(d, index)`.
// Index is int or long long; the dividend must not be negative.
template <class Index> struct Divider {
  Index divisor;
  Index multiplier;  // The bits of an unsigned number.
  Index shift;

  __device__ __forceinline__ Index divide(Index n) const {
    if constexpr (sizeof(Index) == 4) {
      return (__umulhi(unsigned(n), unsigned(multiplier)) + unsigned(n)) >> shift;
    } else {
      return (__umul64hi(uint64(n), uint64(multiplier)) + uint64(n)) >> shift;
    }
  }

  // Returns n % divisor and leaves n / divisor in n: it peels one coordinate off a flat index.
  __device__ __forceinline__ Index peel(Index& n) const {
    const Index quotient = divide(n), remainder = n - quotient * divisor;
    n = quotient;
    return remainder;
  }
};

// The start and the step of a grid-stride loop along x.
template <class Index = int64> __device__ __forceinline__ Index grid_start() {
  return Index(blockIdx.x) * Index(blockDim.x) + Index(threadIdx.x);
}

template <class Index = int64> __device__ __forceinline__ Index grid_step() {
  return Index(gridDim.x) * Index(blockDim.x);
}

// Keeps the lowest position at which any thread found bad data, for `FirstError` in Python.
struct FirstError {
  uint64 position;
  __device__ __forceinline__ void report(int64 at) { atomicMin(&position, uint64(at)); }
};

}  // namespace msops
