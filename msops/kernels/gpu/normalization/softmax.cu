// Softmax and LogSoftmax along the middle axis of (outer, length, inner). A team takes one line
// through three passes: its greatest element, the sum of the powers, and the results.
//
// The first pass skips a NaN. The sum does not, and it takes the NaN to every result.
#include "../reduction/team.cuh"

using namespace msops;

struct Lines {
  Divider<int64> inner;
  int64 count, length;
};

constexpr int kBatch = 8;  // So many powers are added before the sum moves to double.

template <class T>
__global__ void __launch_bounds__(MOST_THREADS)
    softmax(const T* __restrict__ x, T* __restrict__ y, const Lines lines, bool logarithm) {
  using Number = Accumulator<T>;
  __shared__ Number maxima[MOST_THREADS];
  __shared__ double totals[MOST_THREADS];
  const int64 stride = lines.inner.divisor;
  const Team team(stride == 1);
  const int64 length = team.number() < lines.count ? lines.length : 0;
  int64 outer = team.number();
  const int64 column = lines.inner.peel(outer), start = outer * lines.length * stride + column;
  const int step = team.size();

  Number greatest = length ? widen(x[start]) : Number{};
#pragma unroll 4
  for (int64 i = team.member(); i < length; i += step) {
    greatest = fmax(greatest, widen(x[start + i * stride]));
  }
  greatest = team.join(greatest, maxima, [](Number a, Number b) { return fmax(a, b); });

  double total = 0;
  for (int64 first = team.member(); first < length; first += kBatch * step) {
    Number batch = 0;
#pragma unroll
    for (int k = 0; k < kBatch; ++k) {
      const int64 i = first + k * step;
      if (i < length) batch += exp(widen(x[start + i * stride]) - greatest);
    }
    total += batch;
  }
  const Number sum = Number(team.join(total, totals, [](double a, double b) { return a + b; }));

  const Number normalizer = logarithm ? log(sum) : 1 / sum;
#pragma unroll 4
  for (int64 i = team.member(); i < length; i += step) {
    const Number shifted = widen(x[start + i * stride]) - greatest;
    y[start + i * stride] = cast<T>(logarithm ? shifted - normalizer : exp(shifted) * normalizer);
  }
}
