// Copies an array with any strides, given in elements, into a contiguous one.
#include <msops/vec.h>

#include "../loops/axes.h"

using namespace msops;

struct Copied {
  axes::Shape shape;
  const int64_t* strides;
  int64_t offset, item_size;
};

MSOPS_KERNEL(copy, const Copied& p, const Buffers& buffers) {
  return axes::with_item(p.item_size, [&](auto item) {
    using T = decltype(item);
    const int64_t step = p.strides[p.shape.rank - 1];
    axes::parallel_runs(p.shape, sizeof(T), [&](auto& position, int64_t flat, int64_t count) {
      const T* x = buffers.input<T>(0) + (p.offset + position.offset(p.strides));
      T* y = buffers.output<T>(0) + flat;
      if (step == 1) return axes::copy(y, x, count);
      if (step == 0) return axes::fill(y, *x, count);
      for (int64_t i = 0, stride = step; i < count; ++i) y[i] = x[i * stride];
    });
  });
}

// A stack of matrices whose columns are contiguous in the source, and whose rows are in the target.
struct Transposed {
  axes::Shape stack;
  const int64_t *source_strides, *target_strides;
  int64_t rows, columns, column_stride, row_stride, offset, item_size;
};

// Vector `Part` of a0 b0 c0 a1 b1 c1 ...
template <int Part, class V, int... I>
MSOPS_INLINE V weave(V a, V b, V c, detail::Indices<I...>) {
  constexpr int N = lanes_of<V>, kFirst = Part * N;
  const V pairs = shuffle<((kFirst + I) / 3 + (kFirst + I) % 3 % 2 * N)...>(a, b);
  return shuffle<((kFirst + I) % 3 == 2 ? N + (kFirst + I) / 3 : I)...>(pairs, c);
}

// An image's three planes become pixels. Returns how many it made.
template <class T>
static int64_t weave_planes(const T* x, T* y, int64_t pixels, int64_t plane) {
  constexpr int N = kLanes<T>;
  constexpr detail::IndicesBelow<N> kEach;
  int64_t i = 0;
  for (; i + N <= pixels; i += N) {
    const auto a = load<N>(x + i), b = load<N>(x + plane + i), c = load<N>(x + 2 * plane + i);
    store(y + 3 * i, weave<0>(a, b, c, kEach));
    store(y + 3 * i + N, weave<1>(a, b, c, kEach));
    store(y + 3 * i + 2 * N, weave<2>(a, b, c, kEach));
  }
  return i;
}

// In squares of N x N, or of less if a side is shorter. The last may overlap the one before.
template <class T, int N = min(kLanes<T>, 16)>
static void transpose_tile(const T* x, T* y, int64_t rows, int64_t columns, int64_t column_stride,
                           int64_t row_stride) {
  if (rows >= N && columns >= N) {
    for (int64_t top = 0; top < rows; top += N) {
      for (int64_t left = 0; left < columns; left += N) {
        const int64_t i = min(top, rows - N), j = min(left, columns - N);
        const T* from = x + j * column_stride + i;
        T* to = y + i * row_stride + j;
        Vec<T, N> square[N];
        MSOPS_UNROLL
        for (int k = 0; k < N; ++k) square[k] = load<N>(from + k * column_stride);
        transpose(square);
        MSOPS_UNROLL
        for (int k = 0; k < N; ++k) store(to + k * row_stride, square[k]);
      }
    }
  } else if constexpr (N > 4 && N * sizeof(T) > 16) {
    transpose_tile<T, N / 2>(x, y, rows, columns, column_stride, row_stride);
  } else if (columns < N) {  // The long side makes the inner loop.
    const bool is_image = columns == 3 && row_stride == 3;
    const int64_t done = is_image ? weave_planes(x, y, rows, column_stride) : 0;
    for (int64_t j = 0; j < columns; ++j) {
#pragma GCC unroll 4
      for (int64_t i = done; i < rows; ++i) y[i * row_stride + j] = x[j * column_stride + i];
    }
  } else {
    for (int64_t i = 0; i < rows; ++i) {
#pragma GCC unroll 4
      for (int64_t j = 0; j < columns; ++j) y[i * row_stride + j] = x[j * column_stride + i];
    }
  }
}

template <class T>
static int transpose_stack(const Transposed& p, const Buffers& buffers) {
  constexpr int64_t kSide = 64;
  // A narrow matrix gets longer tiles, so that each still holds about kSide squared elements.
  const int64_t height = kSide * max(kSide / p.columns, 1), width = kSide * max(kSide / p.rows, 1);
  const int64_t across = ceil_div(p.columns, width), tiles = ceil_div(p.rows, height) * across;
  const int64_t tile_bytes = min(height, p.rows) * min(width, p.columns) * sizeof(T);
  const auto copy_tiles = [&](int64_t tile, int64_t end, int) {
    for (; tile < end; ++tile) {
      const axes::Position matrix(p.stack, tile / tiles);
      const int64_t i = tile % tiles / across * height, j = tile % across * width;
      const T* x = buffers.input<T>(0) + (p.offset + matrix.offset(p.source_strides));
      T* y = buffers.output<T>(0) + matrix.offset(p.target_strides);
      transpose_tile(x + j * p.column_stride + i, y + i * p.row_stride + j, min(height, p.rows - i),
                     min(width, p.columns - j), p.column_stride, p.row_stride);
    }
  };
  parallel_ranges(p.stack.size * tiles, axes::kChunkBytes / tile_bytes, copy_tiles);
  return 0;
}

// For elements of 2, 4 or 8 bytes that are aligned to their size.
MSOPS_KERNEL(transpose, const Transposed& p, const Buffers& buffers) {
  if (p.item_size == 2) return transpose_stack<uint16_t>(p, buffers);
  if (p.item_size == 4) return transpose_stack<float>(p, buffers);
  return transpose_stack<double>(p, buffers);
}
