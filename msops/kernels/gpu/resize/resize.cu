// Resizing, from the tables of kernels/taps.py. The gradient runs the transposed tables, so it too
// only gathers.
#include "../reduction/team.cuh"

using namespace msops;

// Where an axis's parts begin in the two tables that all axes share.
template <class Index>
struct TapsAxis {
  Divider<Index> outputs;
  Index inputs;
  Index starts, cells;      // In `places`.
  Index weights, divisors;  // In `factors`.
};

// The input is (planes, d, h, w, packs of N channels).
template <class Index>
struct Resampling {
  Index count;
  Divider<Index> packs;
  TapsAxis<Index> d, h, w;
  bool along_rows;
};

template <class Index, class Number>
struct Taps {
  const Index* cells;
  const Number* weights;
  Index count;
  Number divisor;

  // Those of the output that it peels off `rest`.
  __device__ __forceinline__ Taps(const TapsAxis<Index>& axis, const Index* places,
                                  const Number* factors, Index& rest) {
    const Index output = axis.outputs.peel(rest), first = places[axis.starts + output];
    cells = places + axis.cells + first;
    weights = factors + axis.weights + first;
    count = places[axis.starts + output + 1] - first;
    divisor = factors[axis.divisors + output];
  }
};

// For outputs with few taps. A thread makes N neighbouring channels of one cell.
template <class T, int N, class Index>
__global__ void __launch_bounds__(MOST_THREADS)
    resample(const T* __restrict__ x, T* __restrict__ y, const Index* __restrict__ places,
             const Accumulator<T>* __restrict__ factors, const Resampling<Index> p) {
  using Number = Accumulator<T>;
  for (Index at = grid_start<Index>(); at < p.count; at += grid_step<Index>()) {
    Index plane = at;
    const Index pack = p.packs.peel(plane);
    const Taps<Index, Number> w(p.w, places, factors, plane), h(p.h, places, factors, plane),
        d(p.d, places, factors, plane);
    Number sums[N] = {};
#pragma unroll 1
    for (Index i = 0; i < d.count; ++i) {
#pragma unroll 1
      for (Index j = 0; j < h.count; ++j) {
        const Index row =
            ((plane * p.d.inputs + d.cells[i]) * p.h.inputs + h.cells[j]) * p.w.inputs;
        const Number outer = d.weights[i] * h.weights[j];
#pragma unroll 1
        for (Index k = 0; k < w.count; ++k) {
          const Pack<T, N> cell = load<N>(x + ((row + w.cells[k]) * p.packs.divisor + pack) * N);
          const Number weight = outer * w.weights[k];
#pragma unroll
          for (int c = 0; c < N; ++c) sums[c] += weight * widen(cell[c]);
        }
      }
    }
    const Number divisor = d.divisor * h.divisor * w.divisor;
    Pack<T, N> result;
#pragma unroll
    for (int c = 0; c < N; ++c) result[c] = cast<T>(divisor == 1 ? sums[c] : sums[c] / divisor);
    store(y + at * N, result);
  }
}

constexpr int kBatch = 16;  // So many terms are added before the sum moves to double.

// For outputs with many taps, as a global average has. The members of a team take them in turn.
template <class T, class Index>
__global__ void __launch_bounds__(MOST_THREADS)
    resample_in_teams(const T* __restrict__ x, T* __restrict__ y, const Index* __restrict__ places,
                      const Accumulator<T>* __restrict__ factors, const Resampling<Index> p) {
  using Number = Accumulator<T>;
  __shared__ double totals[MOST_THREADS];
  const Team team(p.along_rows);
  const bool is_spare = team.number() >= p.count;
  Index plane = is_spare ? 0 : Index(team.number());
  const Index channel = p.packs.peel(plane);
  const Taps<Index, Number> w(p.w, places, factors, plane), h(p.h, places, factors, plane),
      d(p.d, places, factors, plane);
  const Index taps = is_spare ? 0 : d.count * h.count * w.count;
  double total = 0;
  for (Index tap = team.member(); tap < taps;) {
    Number batch = 0;
#pragma unroll 1
    for (int term = 0; term < kBatch && tap < taps; ++term, tap += team.size()) {
      const Index line = tap / w.count, k = tap - line * w.count;
      const Index i = line / h.count, j = line - i * h.count;
      const Index row = (plane * p.d.inputs + d.cells[i]) * p.h.inputs + h.cells[j];
      const T cell = x[(row * p.w.inputs + w.cells[k]) * p.packs.divisor + channel];
      batch += d.weights[i] * h.weights[j] * w.weights[k] * widen(cell);
    }
    total += batch;
  }
  total = team.join(total, totals, [](double a, double b) { return a + b; });
  if (!is_spare && team.member() == 0) {
    y[team.number()] = cast<T>(total / (double(d.divisor) * h.divisor * w.divisor));
  }
}
