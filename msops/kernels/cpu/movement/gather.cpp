// Gather and GatherD for every dtype. They return 1 if an index is out of range.
#include "indices.h"

using namespace msops;

MSOPS_KERNEL(gather, const gather::Slices& p, const Buffers& buffers) {
  if (!p.indices.in_range(buffers)) return 1;
  return axes::with_item(p.item_size, [&](auto item) {
    using T = decltype(item);
    const int64_t outer = p.picked.sizes[1], picks = p.picked.sizes[2];
    const auto copy_run = [&](auto& position, int64_t flat, int64_t count) {
      const int64_t inner = p.inner, first = position[0] * picks + position[2];
      const int64_t slab = position[0] * outer + position[1];
      const T* x = buffers.input<T>(0) + slab * p.indices.axis_size * inner;
      T* y = buffers.output<T>(0) + flat * inner;
      p.indices.read(buffers, [=](auto at) {
        if (inner == 1) {
          for (int64_t i = 0; i < count; ++i) y[i] = x[at(first + i)];
          return;
        }
        for (int64_t i = 0; i < count; ++i) {
          __builtin_prefetch(x + at(first + min(i + 8, count - 1)) * inner);
          axes::copy(y + i * inner, x + at(first + i) * inner, inner);
        }
      });
    };
    const int64_t grain = axes::kChunkBytes / (p.inner * sizeof(T));
    parallel_ranges(p.picked.size, grain, [&](int64_t begin, int64_t end, int) {
      axes::for_each_run(p.picked, begin, end, copy_run);
    });
  });
}

MSOPS_KERNEL(gather_d, const gather::Elements& p, const Buffers& buffers) {
  if (!p.indices.in_range(buffers)) return 1;
  return axes::with_item(p.item_size, [&](auto item) {
    using T = decltype(item);
    const T* x = buffers.input<T>(0);
    T* y = buffers.output<T>(0);
    parallel_ranges(p.picked.size, 1 << 14, [&](int64_t begin, int64_t end, int) {
      p.for_each(buffers, begin, end, [=](int64_t to, int64_t from) { y[to] = x[from]; });
    });
  });
}
