// What softmax and cross-entropy first learn of a line: its greatest element and the sum of powers.
//
// The first pass skips a NaN. The sum does not, and it takes the NaN to every result.
#pragma once

#include "../reduction/team.cuh"

template <class T>
struct SoftmaxLine {
  using Number = msops::Accumulator<T>;
  static constexpr int kBatch = 8;  // So many powers are added before the sum moves to double.

  const T* x;
  msops::int64 length, stride;
  Number greatest, sum;

  // Each thread of the block must call it, once.
  __device__ __forceinline__ SoftmaxLine(const Team& team, const T* x, msops::int64 length,
                                         msops::int64 stride)
      : x(x), length(length), stride(stride) {
    __shared__ Number maxima[MOST_THREADS];
    __shared__ double totals[MOST_THREADS];
    const int step = team.size();
    greatest = length ? msops::widen(x[0]) : Number{};
#pragma unroll 4
    for (msops::int64 i = team.member(); i < length; i += step) {
      greatest = fmax(greatest, msops::widen(x[i * stride]));
    }
    greatest = team.join(greatest, maxima, [](Number a, Number b) { return fmax(a, b); });

    double total = 0;
    for (msops::int64 first = team.member(); first < length; first += kBatch * step) {
      Number batch = 0;
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        if (first + k * step < length) batch += exp(shifted(first + k * step));
      }
      total += batch;
    }
    sum = Number(team.join(total, totals, [](double a, double b) { return a + b; }));
  }

  __device__ __forceinline__ Number shifted(msops::int64 i) const {
    return msops::widen(x[i * stride]) - greatest;
  }
};
