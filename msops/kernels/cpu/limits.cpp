// The machine's two limits, measured on the kernels' own thread pool.
#include <msops/vec.h>

using namespace msops;
using V = Vec<float>;

constexpr int kChains = 12;  // Enough independent sums to hide the latency of two FMA units.

struct Loop { int64_t chunks, steps; };

MSOPS_KERNEL(multiply_add, const Loop& p, const Buffers& buffers) {
  parallel_for(p.chunks, [&](int64_t chunk, int) {
    const V factor = load(buffers.input<float>(0));
    V sums[kChains];
    MSOPS_UNROLL
    for (int i = 0; i < kChains; ++i) sums[i] = factor + float(i);
    for (int64_t step = p.steps; step > 0; --step) {
      MSOPS_UNROLL
      for (int i = 0; i < kChains; ++i) sums[i] = fma(sums[i], factor, factor);
    }
    V total{};
    MSOPS_UNROLL
    for (int i = 0; i < kChains; ++i) total += sums[i];
    buffers.output<float>(0)[chunk] = reduce_add(total);
  });
  return 0;
}

// The size is a multiple of 16 floats.
MSOPS_KERNEL(copy, const int64_t& size, const Buffers& buffers) {
  parallel_ranges(size, 1 << 14, [&](int64_t begin, int64_t end, int) {
    const float* x = buffers.input<float>(0);
    float* y = buffers.output<float>(0);
    for (int64_t i = begin; i < end; i += kLanes<float>) store(y + i, load(x + i));
  });
  return 0;
}
