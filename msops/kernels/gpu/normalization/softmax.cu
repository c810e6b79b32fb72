// Softmax and LogSoftmax along the middle axis of (outer, length, inner). A team takes one line
// through three passes: its greatest element, the sum of the powers, and the results.
#include "softmax.cuh"

using namespace msops;

struct Lines {
  Divider<int64> inner;
  int64 count, length;
};

template <class T>
__global__ void __launch_bounds__(MOST_THREADS)
    softmax(const T* __restrict__ x, T* __restrict__ y, const Lines lines, bool logarithm) {
  using Number = Accumulator<T>;
  const int64 stride = lines.inner.divisor;
  const Team team(stride == 1);
  const int64 length = team.number() < lines.count ? lines.length : 0;
  int64 outer = team.number();
  const int64 column = lines.inner.peel(outer), start = outer * lines.length * stride + column;
  const SoftmaxLine<T> line(team, x + (length ? start : 0), length, stride);

  const Number normalizer = logarithm ? log(line.sum) : 1 / line.sum;
#pragma unroll 4
  for (int64 i = team.member(); i < length; i += team.size()) {
    const Number shifted = line.shifted(i);
    y[start + i * stride] = cast<T>(logarithm ? shifted - normalizer : exp(shifted) * normalizer);
  }
}
