// Matrix products. Each chunk is one tile of the result, which it builds from blocks of the inner
// axis in order. So a sum is the same for any tiling, and any number of threads.
#include "epilogue.h"
#include "product.h"

namespace {

constexpr int64_t kDepth = DEPTH;  // The block of the inner axis.
constexpr int64_t kLeftStride = LEFT_STRIDE;

struct Matrix {
  int64_t stride, transposed;
  const int64_t* batch_strides;  // They count matrices.
};

struct MatMul {
  int64_t rows, columns, inner;
  int64_t matrices, batch_rank;
  const int64_t* batch_sizes;
  Matrix left, right;
  ChainCall chain;  // Its strides run over the batch axes, the rows and the columns.
  int64_t tile_rows, tile_columns, tiles_per_chunk, worker_bytes;
  int64_t packs_left;  // Otherwise the product reads the left matrix where it lies.
  int64_t in_place;    // Sums go straight to the result.
  int64_t prefetch;    // The right matrices are too large to be in the cache already.
  int64_t sums_pitch;
  const int64_t *left_rows, *sum_rows;  // The tables of each Product.
  int64_t right_matrices, panel, frozen_size;  // The last is that of one packed matrix.
  A* frozen;  // The right matrices as [matrix][panel][inner][column of the panel], or null.

  int64_t panels() const { return ceil_div(columns, panel); }

  T* tile_at(const Buffers& buffers, int64_t matrix, Span down, Span along) const {
    return buffers.output<T>(0) + (matrix * rows + down.first) * columns + along.first;
  }

  int64_t offset_of(int64_t matrix, const int64_t* strides) const {
    int64_t offset = 0;
    for (int64_t axis = batch_rank - 1; axis > 0; --axis) {
      offset += take_digit(matrix, batch_sizes[axis]) * strides[axis];
    }
    return batch_rank ? offset + matrix * strides[0] : 0;
  }
};

// Copies a block of a matrix into rows of whole vectors, filled out with zeros. If the matrix is
// transposed, it also fills out the rows to a multiple of L.
void pack(A* to, int64_t to_stride, const T* from, const Matrix& matrix, int64_t row, int64_t rows,
          int64_t column, int64_t columns) {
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

// Writes a tile of one result, through the chain if there is one.
void write_tile(const MatMul& p, const Buffers& buffers, int64_t matrix, Span rows, Span columns,
                const A* sums, int64_t pitch) {
  T* const tile = p.tile_at(buffers, matrix, rows, columns);
  if (!p.chain.function) {
    for (int64_t i = 0; i < rows.count && !p.in_place; ++i) {
      T* const out = tile + i * p.columns;
      const A* const row = sums + i * pitch;
      int64_t j = 0;
      for (; j + L <= columns.count; j += L) store(out + j, load(row + j));
      if (j < columns.count) store_first(out + j, load(row + j), columns.count - j);
    }
    return;
  }
  ChainBox box({1, 1, 1, rows.count, columns.count});
  box.add(sums, sizeof(A), {0, 0, 0, pitch, 1});
  for (int64_t extra = 0; extra < p.chain.extras; ++extra) {
    const int64_t* const strides = p.chain.strides_of(extra);
    const int64_t down = strides[p.batch_rank], along = strides[p.batch_rank + 1];
    const int64_t offset = p.offset_of(matrix, strides) + rows.first * down + columns.first * along;
    box.add(p.chain.element(buffers, extra, offset), p.chain.item_bytes[extra],
            {0, 0, 0, down, along});
  }
  box.add(tile, sizeof(T), {0, 0, 0, p.columns, 1});
  box.run(p.chain);
}

// Some rows and columns of a matrix, as they lie in memory.
Upcoming::Box box_of(const T* data, const Matrix& matrix, Span rows, Span columns) {
  const Span lines = matrix.transposed ? columns : rows, cells = matrix.transposed ? rows : columns;
  constexpr int64_t kItem = sizeof(T);
  return {reinterpret_cast<uintptr_t>(data + lines.first * matrix.stride + cells.first),
          cells.count * kItem,
          {lines.count, 1, 1},
          {matrix.stride * kItem}};
}

//                   panel
//         steps    +--+--+--+
//        +--+--+   |##|  |  |  steps     For each block of steps, each panel of the right matrix
//   rows |##|  | x +--+--+--+            meets all of the tile's rows of the left one.
//        +--+--+   |  |  |  |
//                  +--+--+--+
void compute_tile(const MatMul& p, const Buffers& buffers, int64_t matrix, Span rows, Span columns,
                  A* scratch) {
  const int64_t right_matrix = p.offset_of(matrix, p.right.batch_strides);
  const T* a = buffers.input<T>(0) + p.offset_of(matrix, p.left.batch_strides) * p.rows * p.inner;
  const T* b = buffers.input<T>(1) + right_matrix * p.inner * p.columns;
  A* const packed_left = scratch;
  A* const packed_right = packed_left + p.packs_left * round_up(p.tile_rows, L) * kLeftStride;
  A* sums = packed_right + (p.frozen ? 0 : kDepth * p.panel);
  if (p.in_place) sums = reinterpret_cast<A*>(p.tile_at(buffers, matrix, rows, columns));
  for (int64_t k = 0; k == 0 || k < p.inner; k += kDepth) {
    const int64_t depth = min(kDepth, p.inner - k);
    const A* left = packed_left;
    if (p.packs_left) {
      pack(packed_left, kLeftStride, a, p.left, rows.first, rows.count, k, depth);
    } else {
      left = reinterpret_cast<const A*>(a + rows.first * p.inner + k);
    }
    for (int64_t j = 0; j < columns.count; j += p.panel) {
      const int64_t column = columns.first + j, width = min(p.panel, columns.count - j);
      const bool last = j + width == columns.count;
      const int64_t next_k = last ? k + depth : k;
      const int64_t next_column = last ? columns.first : column + width;
      const int64_t next_depth = min(kDepth, p.inner - next_k);
      const A* right = packed_right;
      Ahead ahead;
      Upcoming upcoming(rows.count * depth * ceil_div(width, L));
      if (p.frozen) {
        const A* const panels = p.frozen + right_matrix * p.frozen_size;
        right = panels + column * p.inner + k * p.panel;
        ahead = {reinterpret_cast<uintptr_t>(panels + next_column * p.inner + next_k * p.panel),
                 next_depth * p.panel * int64_t{sizeof(A)}};
      } else {
        pack(packed_right, p.panel, b, p.right, k, depth, column, width);
        if (p.prefetch && next_depth > 0) {
          upcoming.add(box_of(b, p.right, {next_k, next_depth},
                              {next_column, min(p.panel, p.columns - next_column)}));
        }
      }
      multiply<Steps::kConsecutive>({left, p.left_rows, nullptr, rows.count, depth, right, p.panel,
                                     width, sums + j, p.sum_rows, k > 0, ahead, upcoming, kDepth});
    }
  }
  write_tile(p, buffers, matrix, rows, columns, sums, p.sums_pitch);
}

}  // namespace

MSOPS_KERNEL(matmul, const MatMul& p, const Buffers& buffers) {
  const int64_t down = ceil_div(p.rows, p.tile_rows), across = ceil_div(p.columns, p.tile_columns);
  const auto compute_tiles = [&](int64_t begin, int64_t end, int worker) {
    int64_t matrix = begin;
    int64_t column = take_digit(matrix, across), row = take_digit(matrix, down);
    for (int64_t tile = begin; tile < end; ++tile) {
      compute_tile(p, buffers, matrix, block_of(row, p.tile_rows, p.rows),
                   block_of(column, p.tile_columns, p.columns),
                   buffers.workspace<A>(worker * p.worker_bytes));
      if (++column < across) continue;
      column = 0;
      if (++row < down) continue;
      row = 0;
      ++matrix;
    }
  };
  parallel_ranges(p.matrices * down * across, p.tiles_per_chunk, compute_tiles);
  return 0;
}

// Fills `frozen` from the second input.
MSOPS_KERNEL(matmul_pack, const MatMul& p, const Buffers& buffers) {
  parallel_for(p.right_matrices * p.panels(), [&](int64_t item, int) {
    const T* const b = buffers.input<T>(1) + item / p.panels() * p.inner * p.columns;
    const Span columns = block_of(item % p.panels(), p.panel, p.columns);
    A* const panel = p.frozen + item * p.inner * p.panel;
    // The last rows take a detour, since `pack` may write whole squares.
    const int64_t whole = p.inner / L * L;
    A last_rows[L * kPanel] = {};
    pack(panel, p.panel, b, p.right, 0, whole, columns.first, columns.count);
    pack(last_rows, p.panel, b, p.right, whole, p.inner - whole, columns.first, columns.count);
    __builtin_memcpy(panel + whole * p.panel, last_rows, (p.inner - whole) * p.panel * sizeof(A));
  });
  return 0;
}

// A few rows against a transposed matrix, as in a Dense layer at a small batch. Both sides run
// along the inner axis, so the large one streams through once and is never packed.
MSOPS_KERNEL(matmul_dots, const MatMul& p, const Buffers& buffers) {
  constexpr int kTogether = 4;
  constexpr int64_t kWidth = 256;  // The columns that are written at a time.
  const auto dots = [&](int64_t row, int64_t column, A* results) {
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
    for (int j = 0; j < kTogether; ++j) results[j] = reduce_add(totals[j]);
  };
  const int64_t grain = round_up(ceil_div(1 << 15, p.inner + 16), kTogether);
  parallel_ranges(p.columns, grain, [&](int64_t column, int64_t end, int) {
    A sums[FEW_ROWS][kWidth];
    for (; column < end; column += kWidth) {
      const int64_t width = min(kWidth, end - column);
      for (int64_t j = 0; j < width; j += kTogether) {
        for (int64_t row = 0; row < p.rows; ++row) dots(row, column + j, &sums[row][j]);
      }
      write_tile(p, buffers, 0, {0, p.rows}, {column, width}, sums[0], kWidth);
    }
  });
  return 0;
}
