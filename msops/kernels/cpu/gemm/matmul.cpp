// Matrix products. Each chunk is one tile of the result, which it builds from blocks of the inner
// axis in order. So a sum is the same for any tiling, and any number of threads.
#include <msops/vec.h>

#include "../loops/axes.h"

using namespace msops;
using T = DTYPE;
using A = Acc<T>;
using V = Vec<A>;

// matmul.py sizes the workspace from these.
constexpr int kDepth = 256;  // The block of the inner axis.
constexpr int kRows = 6;     // The microkernel's registers hold kRows x kVectors vectors.
constexpr int kVectors = kVectorRegisters / 8;
constexpr int L = kLanes<T>;
constexpr int kColumns = kVectors * L;
constexpr int kLeftStride = kDepth + 16;  // Not a power of two, so rows fall in different sets.

struct Matrix {
  int64_t stride, transposed;
  const int64_t* batch_strides;
};

struct Params {
  int64_t rows, columns, inner;
  axes::Shape batch;
  Matrix left, right;
  int64_t tile_rows, tile_columns, tiles_per_chunk, worker_bytes;
};

// Copies a block of a matrix into rows of whole vectors, filled out with zeros. If the matrix is
// transposed, it also fills out the rows to a multiple of L.
static void pack(A* to, int64_t to_stride, const T* from, const Matrix& matrix, int64_t row,
                 int64_t rows, int64_t column, int64_t columns) {
  const int64_t stride = matrix.stride;
  if (!matrix.transposed) {
    from += row * stride + column;
    for (int64_t i = 0; i < rows; ++i, from += stride, to += to_stride) {
      int64_t j = 0;
      for (; j + L <= columns; j += L) store(to + j, load(from + j));
      if (j < columns) store(to + j, load_first(from + j, columns - j));
    }
    return;
  }
  from += column * stride + row;
  for (int64_t j = 0; j < columns; j += L) {
    for (int64_t i = 0; i < rows; i += L) {
      V square[L];
      if (i + L <= rows && j + L <= columns) {
        MSOPS_UNROLL
        for (int k = 0; k < L; ++k) square[k] = load(from + (j + k) * stride + i);
      } else {
        V edge[L] = {};
        for (int k = 0; k < min(L, columns - j); ++k) {
          edge[k] = load_first(from + (j + k) * stride + i, min(L, rows - i));
        }
        MSOPS_UNROLL
        for (int k = 0; k < L; ++k) square[k] = edge[k];
      }
      transpose(square);
      MSOPS_UNROLL
      for (int k = 0; k < L; ++k) store(to + (i + k) * to_stride + j, square[k]);
    }
  }
}

template <int Rows, int Vectors>
static void multiply(const A* left, const A* right, int64_t depth, A* sums, bool first) {
  V total[Rows][Vectors];
  MSOPS_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i) total[i / Vectors][i % Vectors] = V{};
  for (int64_t k = 0; k < depth; ++k) {
    V row[Vectors];
    MSOPS_UNROLL
    for (int j = 0; j < Vectors; ++j) row[j] = load(right + k * kColumns + j * L);
    MSOPS_UNROLL
    for (int i = 0; i < Rows; ++i) {
      const V factor = splat<V>(left[i * kLeftStride + k]);
      MSOPS_UNROLL
      for (int j = 0; j < Vectors; ++j) total[i][j] = fma(factor, row[j], total[i][j]);
    }
  }
  MSOPS_UNROLL
  for (int i = 0; i < Rows; ++i) {
    MSOPS_UNROLL
    for (int j = 0; j < Vectors; ++j) {
      A* sum = sums + i * kColumns + j * L;
      store(sum, first ? total[i][j] : load(sum) + total[i][j]);
    }
  }
}

// One panel of the right matrix against all the packed rows of the left.
template <int Vectors = kVectors>
static void multiply_panel(const A* left, const A* right, int64_t rows, int64_t columns,
                           int64_t depth, A* sums, bool first) {
  if constexpr (Vectors > 1) {
    if (columns <= (Vectors - 1) * L) {
      return multiply_panel<Vectors - 1>(left, right, rows, columns, depth, sums, first);
    }
  }
  for (int64_t i = 0; i < rows;) {
    const int height = rows - i >= kRows ? kRows : rows - i >= 4 ? 4 : rows - i >= 2 ? 2 : 1;
    const auto kernel = height == kRows ? multiply<kRows, Vectors>
                        : height == 4   ? multiply<4, Vectors>
                        : height == 2   ? multiply<2, Vectors>
                                        : multiply<1, Vectors>;
    kernel(left + i * kLeftStride, right, depth, sums + i * kColumns, first);
    i += height;
  }
}

static void compute_tile(const Params& p, const T* a, const T* b, T* c, int64_t row,
                         int64_t column, A* scratch) {
  const int64_t rows = min(p.tile_rows, p.rows - row);
  const int64_t columns = min(p.tile_columns, p.columns - column);
  A* right = scratch;
  A* left = right + kDepth * kColumns;
  A* sums = left + round_up(p.tile_rows, L) * kLeftStride;  // One panel after another.
  for (int64_t k = 0; k == 0 || k < p.inner; k += kDepth) {
    const int64_t depth = min(kDepth, p.inner - k);
    pack(left, kLeftStride, a, p.left, row, rows, k, depth);
    for (int64_t j = 0; j < columns; j += kColumns) {
      const int64_t width = min(kColumns, columns - j);
      pack(right, kColumns, b, p.right, k, depth, column + j, width);
      multiply_panel(left, right, rows, width, depth, sums + j * rows, k == 0);
    }
  }
  for (int64_t i = 0; i < rows; ++i) {
    T* out = c + (row + i) * p.columns + column;
    for (int64_t j = 0; j < columns; j += L) {
      const V sum = load(sums + (j / kColumns * rows + i) * kColumns + j % kColumns);
      if (j + L <= columns) store(out + j, sum);
      else store_first(out + j, sum, columns - j);
    }
  }
}

MSOPS_KERNEL(matmul, const Params& p, const Buffers& buffers) {
  const int64_t across = ceil_div(p.columns, p.tile_columns);
  const int64_t tiles = ceil_div(p.rows, p.tile_rows) * across;
  parallel_ranges(p.batch.size * tiles, p.tiles_per_chunk, [&](int64_t i, int64_t end, int worker) {
    for (; i < end; ++i) {
      const axes::Position matrix(p.batch, i / tiles);
      compute_tile(p, buffers.input<T>(0) + matrix.offset(p.left.batch_strides),
                   buffers.input<T>(1) + matrix.offset(p.right.batch_strides),
                   buffers.output<T>(0) + i / tiles * p.rows * p.columns,
                   i % tiles / across * p.tile_rows, i % across * p.tile_columns,
                   buffers.workspace<A>(worker * p.worker_bytes));
    }
  });
  return 0;
}

struct Dots { int64_t rows, columns, inner; };

// A few rows against a transposed matrix, as in a Dense layer at a small batch. Both sides run
// along the inner axis, so the large one streams through once and is never packed.
MSOPS_KERNEL(matmul_dots, const Dots& p, const Buffers& buffers) {
  constexpr int kTogether = 4;
  const auto dots = [&](int64_t row, int64_t column) {
    const T *a = buffers.input<T>(0) + row * p.inner, *b[kTogether];
    V totals[kTogether] = {};
    MSOPS_UNROLL
    for (int j = 0; j < kTogether; ++j) {
      b[j] = buffers.input<T>(1) + min(column + j, p.columns - 1) * p.inner;
    }
    for (int64_t k = 0; k < p.inner;) {
      const int64_t end = min(k + kDepth * L, p.inner);
      V sums[kTogether] = {};
      const auto step = [&](auto read) {
        const V factor = read(a);
        MSOPS_UNROLL
        for (int j = 0; j < kTogether; ++j) sums[j] = fma(factor, read(b[j]), sums[j]);
      };
      for (; k + L <= end; k += L) step([k](const T* x) { return load(x + k); });
      if (k < end) step([k, end](const T* x) { return load_first(x + k, end - k); });
      k = end;
      MSOPS_UNROLL
      for (int j = 0; j < kTogether; ++j) totals[j] += sums[j];
    }
    T* c = buffers.output<T>(0) + row * p.columns + column;
    for (int j = 0; j < min(kTogether, p.columns - column); ++j) c[j] = reduce_add(totals[j]);
  };
  const int64_t grain = round_up(ceil_div(1 << 15, p.inner + 16), kTogether);
  parallel_ranges(p.columns, grain, [&](int64_t column, int64_t end, int) {
    for (; column < end; column += kTogether) {
      for (int64_t row = 0; row < p.rows; ++row) dots(row, column);
    }
  });
  return 0;
}
