// A border around a tensor of any dtype.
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

// `pattern` is 64 bytes of whole elements, so blocks may overlap.
template <int64_t kBlockBytes = 64>
static MSOPS_INLINE void fill_bytes(char* to, const char* pattern, int64_t bytes) {
  if (bytes >= kBlockBytes) {
    const int64_t last = bytes - kBlockBytes;
    for (int64_t i = 0; i < last; i += kBlockBytes) __builtin_memcpy(to + i, pattern, kBlockBytes);
    __builtin_memcpy(to + last, pattern, kBlockBytes);
  } else if constexpr (kBlockBytes > 1) {
    fill_bytes<kBlockBytes / 2>(to, pattern, bytes);
  }
}

// A constant border. Where rows are short, one sweep over them all costs less than two pieces for
// each, and leaves them in the cache for the copies.
MSOPS_KERNEL(pad, const Params& p, const Buffers& buffers) {
  constexpr int64_t kBlockBytes = sizeof p.value;
  const int64_t cell_bytes = p.inner * p.item_size, last = p.rows.rank - 1;
  parallel_rows(
      p, p.row.output, [&](auto& position, int64_t first, int64_t count, Range cells, int) {
        const Axis down = p.outer[last];
        const Range body = p.row.body.within(cells);
        const int64_t top = position.column(), step = p.row.output * cell_bytes;
        const int64_t width = cells.size() * cell_bytes, copied = body.size() * cell_bytes;
        const Range rows = down.body.within({top, top + count});
        int64_t plane = 0;
        bool has_input = rows.size() && copied;
        for (int64_t axis = 0; axis < last; ++axis) {
          has_input &= p.outer[axis].is_inside(position[axis]);
          plane = plane * p.outer[axis].input + p.outer[axis].source(position[axis]);
        }
        char pattern[sizeof p.value];
        __builtin_memcpy(pattern, p.value, sizeof pattern);
        // The rows follow one another, since only a tile of one row is cut.
        char* const start = buffers.output<char>(0) + first * step + cells.begin * cell_bytes;
        const bool is_swept = copied < kBlockBytes || !has_input;
        if (is_swept) fill_bytes(start, pattern, count * width);
        if (!has_input) return;

        const int64_t input_step = p.row.input * cell_bytes;
        const char* from = buffers.input<char>(0) + p.row.body.source(body.begin) * cell_bytes +
                           (plane * down.input + down.body.source(rows.begin)) * input_step;
        int64_t written = 0;
        for (int64_t i = 0; i < rows.size(); ++i) {
          const int64_t place =
              (rows.begin - top + i) * step + (body.begin - cells.begin) * cell_bytes;
          // A narrow gap takes one whole block, whose end the row then covers.
          if (!is_swept && place > written) {
            fill_bytes(start + written, pattern, max(place - written, kBlockBytes));
          }
          copy_bytes(start + place, from + i * input_step, copied);
          written = place + copied;
        }
        if (!is_swept) fill_bytes(start + written, pattern, count * width - written);
      });
  return 0;
}
