// The geometry of padding, as infer/border.py defines it.
//
//               head      body       tail
//   output     | c b |  a b c d  | c b |      A cell is `inner` neighbouring elements.
//   input               a b c d               A row is the cells along the last padded axis.
#pragma once

#include "../loops/axes.h"

namespace border {

using namespace msops;

struct Range {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
};

// Each output cell j from `begin` up to `end` copies the input cell source(j).
struct Segment {
  int64_t begin, end, origin, slope;

  int64_t source(int64_t cell) const { return origin + slope * cell; }

  // Its output cells that lie in `cells`.
  Range within(Range cells) const {
    const int64_t first = max(begin, cells.begin);
    return {first, max(first, min(end, cells.end))};
  }

  // Its output cells that copy one of these input cells.
  Range readers(Range cells) const {
    if (slope > 0) return within({cells.begin - origin, cells.end - origin});
    if (slope < 0) return within({origin - cells.end + 1, origin - cells.begin + 1});
    return {begin, cells.begin <= origin && origin < cells.end ? end : begin};
  }
};

struct Axis {
  int64_t input, output;
  Segment head, body, tail;

  bool is_inside(int64_t cell) const { return body.begin <= cell && cell < body.end; }

  int64_t source(int64_t cell) const {
    return (cell < body.begin ? head : cell < body.end ? body : tail).source(cell);
  }
};

struct Params {
  axes::Shape rows;  // Of the tensor that is written.
  Axis outer[MOST_AXES];
  Axis row;
  int64_t inner, item_size;
  int64_t tile_rows, tile_cells;  // One chunk of work. Only very long rows are cut.
  char value[64];                 // A constant border's element, repeated.
};

// Calls run(position, first_row, row_count, cells, worker) for rows that differ only in their last
// coordinate. `length` is the cells of a row of the tensor that is written.
template <class Run>
void parallel_rows(const Params& p, int64_t length, Run run) {
  const int64_t tiles_across = ceil_div(length, p.tile_cells);
  parallel_for(ceil_div(p.rows.size, p.tile_rows) * tiles_across, [&](int64_t tile, int worker) {
    const int64_t top = tile / tiles_across * p.tile_rows;
    const int64_t left = tile % tiles_across * p.tile_cells;
    const Range cells{left, min(left + p.tile_cells, length)};
    axes::for_each_run(p.rows, top, min(top + p.tile_rows, p.rows.size),
                       [&](const axes::Position& position, int64_t first, int64_t count) {
                         run(position, first, count, cells, worker);
                       });
  });
}

// Rows are mostly a few vectors long, and a call of memcpy costs more than those do.
template <int64_t kBlockBytes = 64>
MSOPS_INLINE void copy_bytes(char* to, const char* from, int64_t bytes) {
  if (kBlockBytes == 64 && bytes > 2048) {
    __builtin_memcpy(to, from, bytes);
  } else if (bytes >= kBlockBytes) {
    const int64_t last = bytes - kBlockBytes;
    for (int64_t i = 0; i < last; i += kBlockBytes) {
      __builtin_memcpy(to + i, from + i, kBlockBytes);
      asm("" : "+r"(i));  // Or the compiler turns the loop into that call.
    }
    __builtin_memcpy(to + last, from + last, kBlockBytes);
  } else if constexpr (kBlockBytes > 1) {
    copy_bytes<kBlockBytes / 2>(to, from, bytes);
  }
}

template <class T>
MSOPS_INLINE void copy_items(T* to, const T* from, int64_t count) {
  copy_bytes(reinterpret_cast<char*>(to), reinterpret_cast<const char*>(from), count * sizeof(T));
}

}  // namespace border
