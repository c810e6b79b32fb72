// Ends a split reduction: adds `splits` arrays, each laid out as the result, in a fixed order.
#include "../reduction/team.cuh"
#include "convolution.cuh"

using namespace msops;

constexpr int kBatch = 8;  // So many loads are in flight, and are added before the move to double.

// A team owns N neighbouring elements, whose channels are `channel_step` apart.
template <Pass P, class T, int N>
__global__ void __launch_bounds__(MOST_THREADS, 2)
    conv_add_splits(const T* __restrict__ a, const T* __restrict__ b, const T* __restrict__ bias,
                    const T* __restrict__ residual, T* __restrict__ result,
                    const Accumulator<T>* __restrict__ partials, const Conv<int> c, int splits,
                    int channel_step CHAIN_PARAMETERS) {
  using A = Accumulator<T>;
  __shared__ Pack<double, N> slots[MOST_THREADS];
  const Team team(false);
  const int index = team.number() * N;
  const bool exists = index < c.result.size;
  Pack<double, N> total = filled<N>(0.0);
  for (int first = kBatch * team.member(); exists && first < splits;
       first += kBatch * team.size()) {
    Pack<A, N> batch = filled<N>(A(0));
#pragma unroll
    for (int split = first; split < first + kBatch; ++split) {
      Pack<A, N> terms = filled<N>(A(0));
      if (split < splits) terms = load<N>(partials + (int64(split) * c.result.size + index));
#pragma unroll
      for (int i = 0; i < N; ++i) batch[i] += terms[i];
    }
#pragma unroll
    for (int i = 0; i < N; ++i) total[i] += batch[i];
  }
  total = team.join(total, slots, [](Pack<double, N> sum, const Pack<double, N>& other) {
#pragma unroll
    for (int i = 0; i < N; ++i) sum[i] += other[i];
    return sum;
  });
  if (!exists || team.member() != 0) return;

  Pack<A, N> sums = cast_pack<A>(total);
  if constexpr (P != kForward) {  // A NaN may be an inf times the zero that stood for padding.
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (sums[i] != sums[i]) sums[i] = plain_sum<P>(a, b, c, index + i);
    }
  }
  const Epilogue<T> epilogue{bias, residual, result, c.relu != 0, {CHAIN_ARGUMENTS}};
  epilogue.write(index, bias ? c.locate(index).inner : 0, channel_step, sums);
}
