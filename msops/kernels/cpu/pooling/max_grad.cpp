// The gradient of max pooling for any window: each dy is added at its winner, in a tile that stays
// in cache, and dx is written once.
//
// With PADDED the tile has a margin for all the windows that meet it, so no winner is checked.
// SUM is the type that the tile is kept in, and OFFSET that of the winners.
#include "lanes.h"

namespace pooling {
namespace {

using Total = SUM;

MSOPS_INLINE Range covering(const Axis& axis, Range windows, Range cells) {
  if (!PADDED || windows.size() == 0) return cells;
  const Range reach = axis.reach(windows);
  return {min(reach.begin, cells.begin), max(reach.end, cells.end)};
}

// The scratch has a vector to spare, so its last one is read whole.
MSOPS_INLINE void copy_out(T* to, const Total* from, int64_t length) {
  for (int64_t i = 0; i < length - V; i += V) write_dx(to + i, read(from + i));
  const int64_t last = max(length - V, 0);
  write_dx(to + last, read(from + last), length);
}

MSOPS_NOINLINE void scatter(const Plan p, const Buffers& buffers, const Tile tile, Total* sums) {
  const Offset* const offsets = buffers.input<Offset>(0);
  const T* const dy = buffers.input<T>(1);
  T* const dx = buffers.output<T>(0);
  Tile windows{{}, p.d.meeting(tile.depth), p.h.meeting(tile.rows), p.w.meeting(tile.columns), {}};
  const Range depth = covering(p.d, windows.depth, tile.depth);
  const Range rows = covering(p.h, windows.rows, tile.rows);
  const Range columns = covering(p.w, windows.columns, tile.columns);
  const int64_t channels = tile.channels.size(), line = columns.size() * channels;
  const int64_t slice = rows.size() * line, size = depth.size() * slice;
  const auto place_of = [&](int64_t z, int64_t row, int64_t column) MSOPS_INLINE_LAMBDA {
    return (z - depth.begin) * slice + (row - rows.begin) * line +
           (column - columns.begin) * channels;
  };
  int32_t steps[256];  // From a window's origin to each winner. No winner leads past the tile.
  if constexpr (PADDED) {
    for (int32_t& step : steps) step = size;
    for_each_cell(p, [&](int offset, Shift shift) {
      steps[offset] = shift.z * slice + shift.row * line + shift.column * channels;
    });
  }
  const auto add_run = [&](int64_t at, int64_t advance, Total* origin, int64_t origin_advance,
                           int64_t count) MSOPS_INLINE_LAMBDA {
#pragma GCC unroll 4
    for (; count > 0; --count, at += advance, origin += origin_advance) {
      origin[steps[uint8_t(offsets[at])]] += Lane(dy[at]);
    }
  };

  for (int64_t image = tile.images.begin; image < tile.images.end; ++image) {
    fill_past(sums, sums + size, Total{0});
    windows.images = {image, windows.columns.size() ? image + 1 : image};
    for_each_row(windows, [&](int64_t, int64_t oz, int64_t oy) MSOPS_INLINE_LAMBDA {
      const int64_t z = p.d.origin(oz), row = p.h.origin(oy), count = windows.columns.size();
      const int64_t first = p.w.origin(windows.columns.begin), advance = p.w.stride * channels;
      int64_t at = p.output_at(image, oz, oy, windows.columns.begin) + tile.channels.begin;
      if constexpr (PADDED) {
        Total* origin = sums + place_of(z, row, first);
        if (channels >= 8) {
          for (int64_t i = 0; i < count; ++i) {
            add_run(at + i * p.channels, 1, origin + i * advance, 1, channels);
          }
        } else {
          for (int64_t c = 0; c < channels; ++c) {
            add_run(at + c, p.channels, origin + c, advance, count);
          }
        }
        return;
      }
      for (int64_t i = 0; i < count; ++i, at += p.channels) {
        for (int64_t c = 0; c < channels; ++c) {
          const uint32_t offset = offsets[at + c];
          if (offset >= p.cells()) continue;
          const Shift shift = shift_of(p, offset);
          const int64_t column = first + i * p.w.stride + shift.column;
          if (depth.holds(z + shift.z) && rows.holds(row + shift.row) && columns.holds(column)) {
            sums[place_of(z + shift.z, row + shift.row, column) + c] += Lane(dy[at + c]);
          }
        }
      }
    });
    const bool whole_pixels = channels == p.channels;
    const bool whole_rows = whole_pixels && columns.size() == p.w.input &&
                            tile.columns.size() == p.w.input;
    const int64_t run_rows = whole_rows ? tile.rows.size() : 1;
    const int64_t run_columns = whole_pixels ? tile.columns.size() : 1;
    for (int64_t z = tile.depth.begin; z < tile.depth.end; ++z) {
      for (int64_t row = tile.rows.begin; row < tile.rows.end; row += run_rows) {
        for (int64_t i = tile.columns.begin; i < tile.columns.end; i += run_columns) {
          copy_out(dx + p.input_at(image, z, row, i) + tile.channels.begin,
                   sums + place_of(z, row, i), run_rows * run_columns * channels);
        }
      }
    }
  }
}

}  // namespace

MSOPS_KERNEL(max_pool_grad, const Plan& p, const Buffers& buffers) {
  for_each_tile<Over::kInput>(p, buffers, [&](const Tile& tile, void* scratch) {
    scatter(p, buffers, tile, static_cast<Total*>(scratch));
    finish_dx();
  });
  return 0;
}

}  // namespace pooling
