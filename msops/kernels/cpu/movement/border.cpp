// A border of copies around a tensor of any dtype. Each output element is written once.
#include "border.h"

using namespace border;

// With kScalarCells, `inner` is 1.
template <bool kScalarCells, class T>
static void pad_rows(const Params& p, const T* x, T* y) {
  parallel_rows(
      p, p.row.output, [&](auto& position, int64_t first, int64_t count, Range cells, int) {
        const int64_t inner = kScalarCells ? 1 : p.inner, last = p.rows.rank - 1;
        const Axis row = p.row, down = p.outer[last];
        const Range head = row.head.within(cells), body = row.body.within(cells);
        const Range tail = row.tail.within(cells);
        int64_t plane = 0;
        for (int64_t axis = 0; axis < last; ++axis) {
          plane = plane * p.outer[axis].input + p.outer[axis].source(position[axis]);
        }
        const int64_t top = position.column();
        for (int64_t i = 0; i < count; ++i) {
          const T* from = x + (plane * down.input + down.source(top + i)) * row.input * inner;
          T* to = y + (first + i) * row.output * inner;
          const auto copy_cells = [&](const Segment& segment, Range range) MSOPS_INLINE_LAMBDA {
            for (int64_t cell = range.begin; cell < range.end; ++cell) {
              if constexpr (kScalarCells) {
                to[cell] = from[segment.source(cell)];
              } else {
                copy_items(to + cell * inner, from + segment.source(cell) * inner, inner);
              }
            }
          };
          copy_cells(row.head, head);
          if (body.size()) {
            copy_items(to + body.begin * inner, from + row.body.source(body.begin) * inner,
                       body.size() * inner);
          }
          copy_cells(row.tail, tail);
        }
      });
}

MSOPS_KERNEL(pad_border, const Params& p, const Buffers& buffers) {
  return axes::with_item(p.item_size, [&](auto item) {
    using T = decltype(item);
    if (p.inner == 1) return pad_rows<true>(p, buffers.input<T>(0), buffers.output<T>(0));
    return pad_rows<false>(p, buffers.input<T>(0), buffers.output<T>(0));
  });
}
