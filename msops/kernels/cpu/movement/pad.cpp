// A constant border around a tensor of any dtype. Each output element is written once.
#include "../loops/axes.h"

using namespace msops;

struct Params {
  axes::Shape output;
  const int64_t *before, *sizes, *strides;  // Of the input.
  int64_t item_size;
  unsigned char value[16];
};

MSOPS_KERNEL(pad, const Params& p, const Buffers& buffers) {
  return axes::with_item(p.item_size, [&](auto value) {
    using T = decltype(value);
    __builtin_memcpy(&value, p.value, sizeof value);
    const int64_t last = p.output.rank - 1;
    axes::parallel_runs(p.output, sizeof(T), [&](auto& position, int64_t flat, int64_t count) {
      T* y = buffers.output<T>(0) + flat;
      int64_t row = 0;
      for (int64_t axis = 0; axis < last; ++axis) {
        const int64_t index = position[axis] - p.before[axis];
        if (index < 0 || index >= p.sizes[axis]) return axes::fill(y, value, count);
        row += index * p.strides[axis];
      }
      const int64_t column = position.column() - p.before[last];
      const int64_t begin = min(max(-column, 0), count);
      const int64_t end = min(max(p.sizes[last] - column, begin), count);
      axes::fill(y, value, begin);
      if (begin < end) {
        axes::copy(y + begin, buffers.input<T>(0) + (row + column + begin), end - begin);
      }
      axes::fill(y + end, value, count - end);
    });
  });
}
