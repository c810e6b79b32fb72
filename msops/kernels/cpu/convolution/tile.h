// Tiles of window positions, and the staging of the source cells under them.
#pragma once

#include "output.h"

namespace {

struct Tile {
  Index origin, size;

  Tile with(Span channels) const {
    Tile tile = *this;
    tile.origin[kC] = channels.first, tile.size[kC] = channels.count;
    return tile;
  }
};

struct Tiling {
  Index positions, tile;  // Their channels are not used.

  int64_t count() const {
    int64_t count = 1;
    for (int axis = kN; axis <= kW; ++axis) count *= ceil_div(positions[axis], tile[axis]);
    return count;
  }

  Tile operator[](int64_t index) const {
    Tile result{};
    for (int axis = kW; axis >= kN; --axis) {
      const int64_t digit = take_digit(index, ceil_div(positions[axis], tile[axis]));
      const Span span = block_of(digit, tile[axis], positions[axis]);
      result.origin[axis] = span.first, result.size[axis] = span.count;
    }
    return result;
  }
};

// Along one axis: the filter cells first, first + step, ... read the source at
// position * scale + shift, + shift_step, ... for the target cell position * spread + residue.
struct Taps {
  int64_t first, step, count, scale, shift, shift_step, spread, residue;
  int64_t lowest() const { return shift + min((count - 1) * shift_step, 0); }
  int64_t highest() const { return shift + max((count - 1) * shift_step, 0); }
};

// A strided input gradient is one dense convolution for each residue of the target's cells.
// The other passes have a single phase.
struct Phase {
  Taps axes[3];
  Span taps;  // Its place among the taps of all phases.

  const Taps& axis(int dimension) const { return axes[dimension - kD]; }

  // The positions of a tile that have a target cell in this phase.
  Index size_in(const Tile& tile, const Index& target) const {
    Index size = tile.size;
    for (int i = kD; i <= kW; ++i) {
      const int64_t positions = ceil_div(target[i] - axis(i).residue, axis(i).spread);
      size[i] = min(size[i], positions - tile.origin[i]);
    }
    return size;
  }

  // This phase's cells of a dense box of the target.
  template <class E>
  View<E> cells_of(const View<E>& box) const {
    View<E> cells = box.from({0, axes[0].residue, axes[1].residue, axes[2].residue});
    for (int i = kD; i <= kW; ++i) cells.stride[i] *= axis(i).spread;
    return cells;
  }

  // The target's cells for a box of this phase's positions.
  Cells cells_of(const Tile& positions) const {
    Cells cells{positions.origin, positions.size};
    for (int i = kD; i <= kW; ++i) {
      cells.origin[i] = cells.origin[i] * axis(i).spread + axis(i).residue;
      cells.step[i] = axis(i).spread;
    }
    return cells;
  }

  // The dense box of the target that all phases of a tile fill together.
  Tile box_of(Tile tile, const Index& target) const {
    for (int i = kD; i <= kW; ++i) {
      tile.origin[i] *= axis(i).spread;
      tile.size[i] = min(tile.size[i] * axis(i).spread, target[i] - tile.origin[i]);
    }
    return tile;
  }
};

struct Phases {
  const Phase* first;
  int64_t count;
  Phase leading;  // A copy of the first, which gets the table's layout checked.
  const Phase* begin() const { return first; }
  const Phase* end() const { return first + count; }
  int64_t taps() const { return first[count - 1].taps.end(); }
};

// Along one axis, a staged tile is some segments of `length` cells. Cell j of segment s holds the
// source at origin * scale + starts[s] + j * step. Starts ascend.
struct Segments {
  const int64_t* starts;
  int64_t count, pitch, length, scale, step;
};

struct Staging {
  int64_t size;     // 0 if windows are read from the tensor itself.
  Index pitch;      // Between staged cells.
  Index advance;    // Between the windows of neighbouring positions, and between channels.
  Segments axes[3];
};

// The head of a worker's scratch: what its staged tile holds.
struct Held {
  int64_t key;
  Index pattern;  // Tiles with the same pattern have their padding in the same cells.
};

constexpr int64_t kHeldSize = kLine;

inline void forget_tiles(const Memory& memory, const Buffers& buffers) {
  for (int64_t worker = 0; worker < memory.workers; ++worker) {
    *reinterpret_cast<Held*>(memory.scratch(buffers, worker)) = {-1, {}};
  }
}

// Copies the source cells under a tile, with their padding, unless the worker still holds `key`.
// Returns the first window.
inline const A* stage(const Staging& staging, const View<const T>& source,
                              const Index& source_size, const Tile& tile, Span channels,
                              int64_t key, A* scratch) {
  const auto images = source.from({tile.origin[kN], 0, 0, 0, channels.first});
  if constexpr (is_same<T, A>) {
    if (staging.size == 0) {
      Index origin = tile.origin;
      origin[kN] = 0;
      return reinterpret_cast<const A*>(images.data) + dot(origin, staging.advance);
    }
  }
  Held& held = *reinterpret_cast<Held*>(scratch);
  A* const staged = scratch + kHeldSize;
  if (held.key == key) return staged;

  Index pattern{tile.size[kN], 0, 0, 0, channels.count};
  for (int i = kD; i <= kW; ++i) {
    const Segments& s = staging.axes[i - kD];
    const int64_t origin = tile.origin[i] * s.scale;
    const int64_t last = origin + s.starts[s.count - 1] + (s.length - 1) * s.step;
    pattern[i] = origin + s.starts[0] < 0 || last >= source_size[i] ? tile.origin[i] : -1;
  }
  if (__builtin_memcmp(&pattern, &held.pattern, sizeof pattern)) clear(staged, staging.size);
  held = {key, pattern};

  const int64_t boxes = staging.axes[0].count * staging.axes[1].count * staging.axes[2].count;
  for (int64_t box = 0; box < boxes; ++box) {
    Index size = pattern, stride = source.stride;
    int64_t rest = box, to = 0, from = 0;
    for (int i = kW; i >= kD; --i) {
      const Segments& s = staging.axes[i - kD];
      const int64_t segment = take_digit(rest, s.count);
      const int64_t start = tile.origin[i] * s.scale + s.starts[segment];
      const Span real = inside(start, s.step, s.length, source_size[i]);
      size[i] = real.count;
      to += segment * s.pitch + real.first * staging.pitch[i];
      if (real.count > 0) from += (start + real.first * s.step) * stride[i];
      if (real.count > 1) stride[i] *= s.step;
    }
    if (size.pixels()) fetch({staged + to, staging.pitch}, {images.data + from, stride}, size);
  }
  return staged;
}

// The real source cells that the windows of a tile span.
inline Tile box_under(const Phases& phases, const Index& source_size, Tile tile) {
  for (int i = kD; i <= kW; ++i) {
    int64_t begin = source_size[i], end = 0;
    for (const Phase& phase : phases) {
      const Taps& t = phase.axis(i);
      if (t.count == 0) continue;
      begin = min(begin, tile.origin[i] * t.scale + t.lowest());
      end = max(end, (tile.origin[i] + tile.size[i] - 1) * t.scale + t.highest() + 1);
    }
    tile.origin[i] = min(max(begin, 0), source_size[i] - 1);
    tile.size[i] = max(min(end, source_size[i]) - tile.origin[i], 0);
  }
  return tile;
}

// Lists the offset of each pixel of a box, in row-major order.
inline void list_pixels(int64_t* offsets, const Index& size, const Index& stride) {
  constexpr int kAtOnce = kLanes<int64_t>;
  Nest nest;
  for (int axis = kN; axis <= kW; ++axis) nest.push({size[axis], stride[axis], 0, 0});
  const Loop row = nest.loops[4];
  const auto first_steps = iota<Vec<int64_t, kAtOnce>>() * row.to;
  nest.each_row([&](int64_t start, int64_t, int64_t) {
    auto next = first_steps + start;
    int64_t left = row.count;
    for (; left >= kAtOnce; left -= kAtOnce, offsets += kAtOnce, next += kAtOnce * row.to) {
      store(offsets, next);
    }
    store_first(offsets, next, left);
    offsets += left;
  });
}

// Lists the starts of the fewest vectors that cover the pixels of a planar box, and counts them.
// A vector may run on over the gap after a row, into the next row.
inline int64_t list_vectors(int64_t* offsets, const Index& size, const Index& stride) {
  int64_t count = 0, covered = 0;
  for (int64_t n = 0; n < size[kN]; ++n) {
    for (int64_t d = 0; d < size[kD]; ++d) {
      for (int64_t h = 0; h < size[kH]; ++h) {
        const int64_t row = n * stride[kN] + d * stride[kD] + h * stride[kH], end = row + size[kW];
        for (covered = max(covered, row); covered < end; covered += L) offsets[count++] = covered;
      }
    }
  }
  return count;
}

// The same for rows of at least L pixels whose gaps must not be touched: the last vector of each
// row overlaps the one before it.
inline int64_t list_row_vectors(int64_t* offsets, const Index& size, const Index& stride) {
  int64_t count = 0;
  for (int64_t n = 0; n < size[kN]; ++n) {
    for (int64_t d = 0; d < size[kD]; ++d) {
      for (int64_t h = 0; h < size[kH]; ++h) {
        const int64_t row = n * stride[kN] + d * stride[kD] + h * stride[kH];
        const int64_t last = row + size[kW] - L;
        for (int64_t next = row; next < last; next += L) offsets[count++] = next;
        offsets[count++] = last;
      }
    }
  }
  return count;
}

// A chunk works on some groups, and on some of the panels that their target channels are cut into.
struct Blocking {
  int64_t panel;  // The channels in a panel.
  int64_t groups, panels;
};

struct Block {
  Span groups, channels;  // The channels are those of each group. Several groups have them all.
  int64_t first_panel(int64_t group, int64_t panels, int64_t width) const {
    return (groups.first + group) * panels + channels.first / width;
  }
  Span span(int64_t per_group) const {
    return {groups.first * per_group + channels.first, groups.count * channels.count};
  }
};

}  // namespace
