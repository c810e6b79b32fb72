// Strided copies, transposes and fills. They move bytes, so an instantiation serves every dtype.
#include "strided.cuh"

using namespace msops;

// One side is contiguous. The layout describes the other: y if it `scatters`, and otherwise x.
template <class Unit, class Index>
__global__ void __launch_bounds__(256)
    copy_strided(const Unit* __restrict__ x, Unit* __restrict__ y,
                 const StridedLayout<Index> layout, bool scatters) {
  for (Index flat = grid_start<Index>(); flat < layout.count; flat += grid_step<Index>()) {
    const Index place = place_of(flat, layout);
    y[scatters ? place : flat] = x[scatters ? flat : place];
  }
}

// A stack of matrices whose columns are contiguous in x, and whose rows are contiguous in y.
struct Matrices {
  StridedLayout<int64> sources, targets;  // The first element of each.
  int64 rows, columns, column_stride, row_stride;
  Divider<int64> tiles_across, tiles_down;
};

constexpr int kTileThreads = TILE_SIDE * TILE_THREAD_ROWS;

// A block moves one square tile at a time through shared memory, so that the threads of a warp
// read neighbours in x and write neighbours in y:
//
//   read, threadIdx.x along a column     write, threadIdx.x along a row
//        | 0 . . |                            | 0 1 2 |
//        | 1 . . |                            | . . . |
//        | 2 . . |                            | . . . |
template <class Unit>
__global__ void __launch_bounds__(kTileThreads)
    transpose_tiles(const Unit* __restrict__ x, Unit* __restrict__ y, const Matrices matrices) {
  __shared__ Unit tile[TILE_SIDE][TILE_SIDE + 1];  // The spare column staggers the banks.
  const int64 tiles =
      matrices.sources.count * matrices.tiles_down.divisor * matrices.tiles_across.divisor;
  const int lane = threadIdx.x;
  for (int64 number = blockIdx.x; number < tiles; number += gridDim.x) {
    int64 matrix = number;
    const int64 left = matrices.tiles_across.peel(matrix) * TILE_SIDE;
    const int64 top = matrices.tiles_down.peel(matrix) * TILE_SIDE;
    const int64 height = matrices.rows - top, width = matrices.columns - left;
    const Unit* from =
        x + (place_of(matrix, matrices.sources) + left * matrices.column_stride + top);
    Unit* to = y + (place_of(matrix, matrices.targets) + top * matrices.row_stride + left);
#pragma unroll
    for (int first = 0; first < TILE_SIDE; first += TILE_THREAD_ROWS) {
      const int column = first + threadIdx.y;
      if (lane < height && column < width) {
        tile[column][lane] = from[column * matrices.column_stride + lane];
      }
    }
    __syncthreads();
#pragma unroll
    for (int first = 0; first < TILE_SIDE; first += TILE_THREAD_ROWS) {
      const int row = first + threadIdx.y;
      if (row < height && lane < width) to[row * matrices.row_stride + lane] = tile[lane][row];
    }
    __syncthreads();
  }
}

// `pattern` is the element, repeated to 16 bytes.
__global__ void __launch_bounds__(256)
    fill_bytes(unsigned char* y, int64 size, const Pack<unsigned char> pattern) {
  for (int64 first = 16 * grid_start(); first < size; first += 16 * grid_step()) {
    if (first + 16 <= size) {
      store(y + first, pattern);
    } else {
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        if (first + i < size) y[first + i] = pattern[i];
      }
    }
  }
}
