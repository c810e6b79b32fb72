// Fill, and SliceGrad, which is a fill with zeros and then a strided write. Both move bytes.
#include <msops/vec.h>

#include "../loops/axes.h"

using namespace msops;

struct Filled {
  int64_t size;               // In bytes.
  unsigned char pattern[16];  // The element, repeated.
};

struct Placed {
  axes::Shape shape;
  const int64_t* strides;  // Of the output, in elements.
  int64_t offset, item_size, output_bytes;
};

static void fill_with(const Filled& filled, unsigned char* y) {
  Vec<unsigned char> pattern;
  for (int i = 0; i < kVectorBytes; ++i) pattern[i] = filled.pattern[i % sizeof filled.pattern];
  parallel_ranges(filled.size, 4 * axes::kChunkBytes, [=](int64_t at, int64_t end, int) {
    for (; at + kVectorBytes <= end; at += kVectorBytes) store(y + at, pattern);
    if (at < end) store_first(y + at, pattern, end - at);
  });
}

MSOPS_KERNEL(fill, const Filled& p, const Buffers& buffers) {
  fill_with(p, buffers.output<unsigned char>(0));
  return 0;
}

MSOPS_KERNEL(slice_grad, const Placed& p, const Buffers& buffers) {
  fill_with({p.output_bytes, {}}, buffers.output<unsigned char>(0));
  return axes::with_item(p.item_size, [&](auto item) {
    using T = decltype(item);
    const int64_t step = p.strides[p.shape.rank - 1];
    axes::parallel_runs(p.shape, sizeof(T), [&](auto& position, int64_t flat, int64_t count) {
      const T* dy = buffers.input<T>(0) + flat;
      T* dx = buffers.output<T>(0) + (p.offset + position.offset(p.strides));
      if (step == 1) return axes::copy(dx, dy, count);
      for (int64_t i = 0, stride = step; i < count; ++i) dx[i * stride] = dy[i];
    });
  });
}
