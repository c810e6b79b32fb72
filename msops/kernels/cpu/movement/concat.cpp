// Concat. The output is a matrix of bytes, and each input is a band of its columns:
//
//   starts[0]  starts[1]   starts[2]       starts[3]
//   | input 0  | input 1   | input 2       |
//   | . . . . .|. . . . . .|. . . . . . . .|  <- a tile: several short rows, or a piece of a long
//   one |          |           |               |
//
// A tile stays in the cache while the inputs fill it in turn, each with moves of its own width.
#include <msops/vec.h>

#include "../loops/axes.h"

using namespace msops;

struct Params {
  int64_t rows, inputs;
  const int64_t* starts;  // One more than there are inputs.
  int64_t addresses_in_workspace;
};

constexpr int64_t kTileBytes = 16 << 10;
constexpr int64_t kLongRow = 2048;  // From here on, the call of memcpy pays.

struct Band {
  char* to;
  const char* from;
  int64_t to_stride, from_stride, rows, width;
};

// With the widest move that fits a row. The last one of a row may overlap the one before.
template <int Move>
static void copy_band(const Band band) {
  if constexpr (Move > 1) {
    if (band.width < Move) return copy_band<Move / 2>(band);
  }
  const int64_t last = band.width - Move;
  for (int64_t row = 0; row < band.rows; ++row) {
    char* to = band.to + row * band.to_stride;
    const char* from = band.from + row * band.from_stride;
    if constexpr (Move < kVectorBytes) {
      __builtin_memcpy(to, from, Move);
      __builtin_memcpy(to + last, from + last, Move);
    } else if (band.width >= kLongRow) {
      __builtin_memcpy(to, from, band.width);
    } else {
      for (int64_t i = 0; i < last; i += Move) store(to + i, load(from + i));
      store(to + last, load(from + last));
    }
  }
}

// The last input that starts at or before this column.
static int64_t input_at(const Params& p, int64_t column) {
  int64_t low = 0, high = p.inputs;
  while (high - low > 1) {
    const int64_t middle = (low + high) / 2;
    if (p.starts[middle] <= column) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return low;
}

MSOPS_KERNEL(concat, const Params& p, const Buffers& buffers) {
  void* const* inputs = p.addresses_in_workspace ? buffers.workspace<void*>() : buffers.inputs;
  const int64_t row_bytes = p.starts[p.inputs];
  const int64_t height = max(kTileBytes / row_bytes, 1);
  const int64_t across = ceil_div(row_bytes, axes::kChunkBytes);
  const int64_t width = round_up(ceil_div(row_bytes, across), 64);

  const auto copy_tile = [&](int64_t tile) {
    const int64_t top = tile / across * height, rows = min(height, p.rows - top);
    const int64_t left = tile % across * width, right = min(left + width, row_bytes);
    for (int64_t input = input_at(p, left); p.starts[input] < right; ++input) {
      const int64_t start = p.starts[input], stride = p.starts[input + 1] - start;
      const int64_t begin = max(left, start), end = min(right, start + stride);
      if (begin >= end) continue;
      char* to = buffers.output<char>(0) + top * row_bytes + begin;
      const char* from = static_cast<const char*>(inputs[input]) + top * stride + (begin - start);
      copy_band<kVectorBytes>({to, from, row_bytes, stride, rows, end - begin});
    }
  };
  const int64_t tiles = ceil_div(p.rows, height) * across;
  const int64_t grain = axes::kChunkBytes / (height * min(width, row_bytes));
  parallel_ranges(tiles, grain, [&](int64_t begin, int64_t end, int) {
    for (int64_t tile = begin; tile < end; ++tile) copy_tile(tile);
  });
  return 0;
}
