// What the pooling kernels share: the plan, window geometry and tiles.
//
// Every tensor is seen as (images, depth, height, width, channels). A channels-first one has a
// single channel, and an image for each of its planes.
#pragma once

#include <msops/vec.h>

namespace pooling {

using namespace msops;

struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
  bool holds(int64_t i) const { return uint64_t(i - begin) < uint64_t(end - begin); }
};

// The input cells of one window along one axis: the first, their number, and the first's tap.
struct Span { int64_t first, count, tap; };

// The windows that hold one input cell. They are `Axis::holder_step` apart.
struct Holders { int64_t first, count; };

struct Axis {
  int64_t input, output, kernel, stride, dilation, start, end;

  int64_t extent() const { return dilation * (kernel - 1) + 1; }
  int64_t origin(int64_t window) const { return window * stride - start; }

  MSOPS_INLINE Span span(int64_t window) const { return span_within(origin(window), input); }

  // The cells, padding included, that these windows reach.
  Range reach(Range windows) const {
    return {origin(windows.begin), origin(windows.end - 1) + extent()};
  }

  // The end of the run of windows, from this one on, that lie alike in the input.
  MSOPS_INLINE int64_t end_of_alike(int64_t window, int64_t limit) const {
    const int64_t room = input - extent() - origin(window);
    if (origin(window) < 0 || room < stride) return window + 1;
    return (limit - 1 - window) * stride <= room ? limit : window + room / stride + 1;
  }

  // The windows whose extent meets these cells.
  Range meeting(Range cells) const {
    const int64_t first = ceil_div(max(cells.begin + start - extent() + 1, 0), stride);
    return {first, max(first, min((cells.end - 1 + start) / stride + 1, output))};
  }

  int64_t holder_step() const {
    int64_t a = dilation, b = stride;
    while (b) {
      const int64_t rest = a % b;
      a = b, b = rest;
    }
    return dilation / a;
  }

  Holders holders(int64_t cell) const {
    auto [first, last] = meeting({cell, cell + 1});
    if (dilation == 1) return {first, last - first};
    while (first < last && (cell - origin(first)) % dilation) ++first;
    return {first, ceil_div(last - first, holder_step())};
  }

  MSOPS_INLINE Span span_within(int64_t first, int64_t size) const {
    const int64_t stop = min(first + extent(), size);
    int64_t tap = max(-first, 0);
    if (dilation != 1 && tap) tap = ceil_div(tap, dilation);
    first += tap * dilation;
    if (first >= stop) return {};
    return {first, dilation == 1 ? stop - first : ceil_div(stop - first, dilation), tap};
  }
};

// A box of the tensor that a kernel writes.
struct Tile {
  Range images, depth, rows, columns, channels;
  bool follows = false;  // The scratch was last used for a tile with the same columns and channels.
};

struct Plan {
  int64_t images, channels;
  Axis d, h, w;
  int64_t parts[5];  // How many tiles lie along each axis.
  int64_t group;     // Consecutive tiles that a thread takes at once.
  int64_t scratch;   // Bytes for each thread.
  int64_t pitch;     // Lanes from one row of the scratch to the next.
  int64_t band;      // Rows in the scratch.

  const void* clamp;  // The two bounds, or null.
  int64_t clamped_lose;
  int64_t count_include_pad;
  double divisor_override;
  int64_t sample_planes;  // If indices count within a sample: its images. Otherwise 0.

  int64_t cells() const { return d.kernel * h.kernel * w.kernel; }
  int64_t input_size() const { return images * d.input * h.input * w.input * channels; }
  int64_t output_size() const { return images * d.output * h.output * w.output * channels; }

  int64_t input_at(int64_t image, int64_t z, int64_t row, int64_t column) const {
    return (((image * d.input + z) * h.input + row) * w.input + column) * channels;
  }
  int64_t output_at(int64_t image, int64_t z, int64_t row, int64_t column) const {
    return (((image * d.output + z) * h.output + row) * w.output + column) * channels;
  }

  // This axis's factor of a window's divisor. The width's factor carries an override.
  MSOPS_INLINE int64_t counted(const Axis& axis, int64_t window) const {
    if (divisor_override) return 1;
    if (!count_include_pad) return axis.span(window).count;
    return axis.span_within(window * axis.stride, axis.start + axis.input + axis.end).count;
  }
  double counted_columns(int64_t window) const {
    return divisor_override ? divisor_override : counted(w, window);
  }
};

constexpr int64_t kMostStackScratch = MOST_STACK_SCRATCH;

enum class Over { kInput, kOutput };

// Calls body(tile, scratch) for each tile, on any thread. Depth changes faster than rows, so that a
// thread finds in its cache the slices that consecutive windows share.
template <Over Side, class Body>
void for_each_tile(const Plan& p, const Buffers& buffers, Body body) {
  const auto size = [](const Axis& a) { return Side == Over::kInput ? a.input : a.output; };
  struct Cut { int64_t parts, least, longer; };
  const auto cut = [](int64_t total, int64_t parts) {
    return Cut{parts, total / parts, total % parts};
  };
  const Cut cuts[] = {cut(p.channels, p.parts[4]), cut(size(p.w), p.parts[3]),
                      cut(size(p.d), p.parts[1]), cut(size(p.h), p.parts[2]),
                      cut(p.images, p.parts[0])};
  const int64_t tiles = p.parts[0] * p.parts[1] * p.parts[2] * p.parts[3] * p.parts[4];
  parallel_ranges(tiles, p.group, [&](int64_t begin, int64_t end, int worker) {
    const bool on_stack = p.scratch <= kMostStackScratch;
    void* stack = __builtin_alloca_with_align(on_stack ? max(p.scratch, 1) : 1, 8 * 64);
    void* scratch = on_stack ? stack : buffers.workspace<char>(worker * p.scratch);
    int64_t place[5];
    for (int64_t i = 0, rest = begin; i < 5; rest /= cuts[i++].parts) {
      place[i] = rest % cuts[i].parts;
    }
    const auto range = [&](int axis) -> Range {
      const auto [parts, least, longer] = cuts[axis];
      const int64_t i = place[axis];
      return {i * least + min(i, longer), (i + 1) * least + min(i + 1, longer)};
    };
    for (int64_t number = begin; number < end; ++number) {
      const bool follows = number > begin && p.parts[3] * p.parts[4] == 1;
      body(Tile{range(4), range(2), range(3), range(1), range(0), follows}, scratch);
      for (int i = 0; i < 5 && ++place[i] == cuts[i].parts; ++i) place[i] = 0;
    }
  });
}

template <class Body>
MSOPS_INLINE void for_each_row(const Tile& tile, Body body) {
  for (int64_t image = tile.images.begin; image < tile.images.end; ++image) {
    for (int64_t z = tile.depth.begin; z < tile.depth.end; ++z) {
      for (int64_t row = tile.rows.begin; row < tile.rows.end; ++row) body(image, z, row);
    }
  }
}

// A window cell's place along each axis, counted in input cells from the window's origin.
struct Shift { int64_t z, row, column; };

inline Shift shift_of(const Plan& p, uint32_t offset) {
  const uint32_t width = p.w.kernel, height = p.h.kernel, line = offset / width;
  return {line / height * p.d.dilation, line % height * p.h.dilation,
          offset % width * p.w.dilation};
}

// Calls body(offset, shift) for each cell of a window.
template <class Body>
void for_each_cell(const Plan& p, Body body) {
  int offset = 0;
  for (int64_t z = 0; z < p.d.extent(); z += p.d.dilation) {
    for (int64_t row = 0; row < p.h.extent(); row += p.h.dilation) {
      for (int64_t column = 0; column < p.w.extent(); column += p.w.dilation) {
        body(offset++, Shift{z, row, column});
      }
    }
  }
}

}  // namespace pooling
