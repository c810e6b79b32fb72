// What depthwise convolution and its filter gradient share. Vectors run across channels, and a
// strip of neighbouring outputs stays in registers with a row of taps, so that each source cell is
// loaded once for all the taps that meet it. Padding is skipped by leaving cells out.
//
//   source   . a b c d e f g h      `.` is padding
//   taps     0 1 2
//              0 1 2  ...           seven outputs: 20 multiplies for 8 loads and 3 taps
#pragma once

#include "../gemm/product.h"
#include "splits.h"
#include "tile.h"

namespace {

#ifdef CELLS_ARE_HALVES
using Cell = T;
#else
using Cell = A;
#endif

constexpr int kMostPixels = 7, kMostTaps = 7;
constexpr int kVectors = kVectorRegisters / 16, kWidth = kVectors * L;  // Of channels, together.

struct Depthwise {
  Problem problem;
  Memory memory;
  Tiling tiling;
  Phases phases;
  Splits splits;
  int64_t block;                     // The channels of a chunk.
  int64_t source_size, target_size;  // Of the staged boxes, or 0 to work in place.

  // Weights and their gradients lie as [tap][pitch].
  int64_t pitch() const { return round_up(problem.groups, 2 * L); }
};

// Along one axis, the taps of a window that meet the source, with the offsets of the first.
struct Reach {
  int64_t count, source, weight, source_step, weight_step;
};

struct Strip {
  const Cell* source;  // The first cell under its first window, which may be padding.
  Cell* target;
  int64_t weight, target_step;
  Reach planes, rows;
  Reach row;       // All the taps of a row, in the order of their cells.
  Span real;       // The cells of a row that are not padding.
  bool is_double;  // Its windows are two cells apart, and otherwise one.
};

// The vectors of channels from `c`. Those at the end move back, to stay inside the pixel.
struct Lanes {
  int64_t at[kVectors];
  Lanes(int64_t c, int64_t channels) {
    for (int j = 0; j < kVectors; ++j) at[j] = min(c + j * L, channels - L);
  }
};

// At most kMostTaps taps of a strip's rows.
template <int Pixels, int Taps, int Stride>
struct Segment {
  static constexpr int kTaps = Taps, kCells = (Pixels - 1) * Stride + Taps;
  const Strip& strip;
  int64_t first;

  // Calls body(cells, weight, real) for each row. `real` has a bit for each cell.
  template <class Body>
  MSOPS_INLINE void each_row(Body body) const {
    const auto below = [&](int64_t cell) { return (1u << min(max(cell - first, 0), kCells)) - 1; };
    const uint32_t real = below(strip.real.end()) & ~below(strip.real.first);
    const Cell* plane = strip.source + first * strip.row.source_step;
    int64_t plane_weight = strip.weight + first * strip.row.weight_step;
    for (int64_t d = strip.planes.count; d > 0; --d) {
      const Cell* cells = plane;
      int64_t weight = plane_weight;
      for (int64_t h = strip.rows.count; h > 0; --h) {
        body(cells, weight, real);
        cells += strip.rows.source_step, weight += strip.rows.weight_step;
      }
      plane += strip.planes.source_step, plane_weight += strip.planes.weight_step;
    }
  }

  // Calls body(pixel, tap, j, cell) for each product of one row.
  template <class Body>
  MSOPS_INLINE void each_product(const Cell* cells, uint32_t real, Lanes lanes, Body body) const {
    const int64_t step = strip.row.source_step;
    asm("" : "+r"(real));  // Or each test would be given a register of its own.
    MSOPS_UNROLL
    for (int cell = 0; cell < kCells; ++cell, cells = settled(cells + step)) {
      if (__builtin_expect(!(real >> cell & 1), false)) continue;
      MSOPS_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        const V x = in_register(load(cells + lanes.at[j]));
        MSOPS_UNROLL
        for (int pixel = 0; pixel < Pixels; ++pixel) {
          const int tap = cell - pixel * Stride;
          if (tap >= 0 && tap < Taps) body(pixel, tap, j, x);
        }
      }
    }
  }
};

template <int Pixels, class Body>
MSOPS_INLINE void each_segment(const Strip& strip, Body body) {
  for (int64_t first = 0; first < strip.row.count; first += kMostTaps) {
    with_constant<kMostTaps>(strip.row.count - first, [&](auto taps) MSOPS_INLINE_LAMBDA {
      constexpr int kTaps = decltype(taps)::value;
      if constexpr (Pixels > 1) {
        if (strip.is_double) return body(Segment<Pixels, kTaps, 2>{strip, first});
      }
      body(Segment<Pixels, kTaps, 1>{strip, first});
    });
  }
}

// A strip's last row is the one that is new to the cache. Fetches that, and the target, for a
// later strip.
template <int Pixels>
MSOPS_INLINE void prefetch_ahead(const Strip& strip, int64_t c) {
  if (Pixels < kMostPixels) return;
  const int64_t newest = max((strip.rows.count - 1) * strip.rows.source_step, 0);
  const int64_t step = strip.row.source_step << strip.is_double;
  const Cell* source = strip.source + newest + c + 2 * Pixels * step;
  const Cell* target = strip.target + c + 2 * Pixels * strip.target_step;
  MSOPS_UNROLL
  for (int i = 0; i < Pixels; ++i, source += step, target += strip.target_step) {
    for (int line = 0; line < kWidth; line += 64 / sizeof(Cell)) {
      __builtin_prefetch(source + line);
      __builtin_prefetch(target + line);
    }
  }
}

// A box of a tensor, or a copy of it.
struct Region {
  Tile box;
  View<Cell> view;
};

// `inside`, with no division for windows that have no gaps.
inline Span cells_inside(int64_t first, int64_t step, int64_t count, int64_t size) {
  if (step > 1) return inside(first, step, count, size);
  const int64_t begin = min(max(-first, 0), count);
  return {begin, max(min(size - first, count) - begin, 0)};
}

// The taps of one axis in the order of their cells, and where the first cell lies.
struct Ascending {
  int64_t start, spacing;
  Reach all;

  Ascending(const Taps& t, int axis, const Region& source, int64_t weight_pitch)
      : start(t.lowest() - source.box.origin[axis]), spacing(max(t.shift_step, -t.shift_step)) {
    const bool falls = t.shift_step < 0;
    all = {t.count, 0, (t.first + falls * (t.count - 1) * t.step) * weight_pitch,
           spacing * source.view.stride[axis], (falls ? -t.step : t.step) * weight_pitch};
  }

  Reach reach(int64_t cell, int64_t size, int64_t stride) const {
    const Span real = cells_inside(start + cell, spacing, all.count, size);
    return {real.count, (start + cell) * stride + real.first * all.source_step,
            all.weight + real.first * all.weight_step, all.source_step, all.weight_step};
  }
};

// Cuts one row of positions into strips. With dilation, a strip takes every `gap`-th of them.
template <class Worker>
void walk_row(Strip strip, const Ascending& taps, int64_t scale, Span positions,
              int64_t source_width, int64_t source_step, int64_t target_step,
              const Worker& worker) {
  const Cell* const source = strip.source;
  Cell* const target = strip.target;
  strip.is_double = scale == 2 * taps.spacing;
  const bool shares_cells = scale == 1 || scale == taps.spacing || strip.is_double;
  const int64_t gap = scale == 1 ? taps.spacing : 1;
  strip.target_step = gap * target_step;
  for (int64_t residue = 0; residue < min(gap, positions.count); ++residue) {
    int64_t left = gap > 1 ? ceil_div(positions.count - residue, gap) : positions.count;
    for (int64_t w = residue, pixels; left > 0; left -= pixels, w += pixels * gap) {
      pixels = left >= kMostPixels && left != 8 ? kMostPixels : left >= 4 ? 4 : min(left, 2);
      if (!shares_cells) pixels = 1;
      const int64_t cell = taps.start + (positions.first + w) * scale;
      strip.source = source + cell * source_step, strip.target = target + w * target_step;
      strip.real = cells_inside(cell, taps.spacing, 2 * pixels + strip.row.count, source_width);
      switch (pixels) {
        case kMostPixels:
          worker.template run<kMostPixels>(strip);
          break;
        case 4:
          worker.template run<4>(strip);
          break;
        case 2:
          worker.template run<2>(strip);
          break;
        default:
          worker.template run<1>(strip);
      }
    }
  }
}

template <class Worker>
void walk(const Depthwise& plan, const Tile& tile, const Region& source, const View<Cell>& target,
          int64_t weight_pitch, const Worker& worker) {
  const Index &extent = source.box.size, &stride = source.view.stride;
  const int64_t row_pitch = weight_pitch * plan.problem.axis(kW).kernel;
  for (const Phase& phase : plan.phases) {
    const Index size = phase.size_in(tile, plan.problem.target_size());
    const View<Cell> cells = phase.cells_of(target);
    const Ascending deep(phase.axis(kD), kD, source, row_pitch * plan.problem.axis(kH).kernel);
    const Ascending down(phase.axis(kH), kH, source, row_pitch);
    const Ascending along(phase.axis(kW), kW, source, weight_pitch);
    Strip strip{};
    strip.row = along.all;
    for (int64_t n = 0; n < size[kN]; ++n) {
      for (int64_t d = 0; d < size[kD]; ++d) {
        const int64_t plane = (tile.origin[kD] + d) * phase.axis(kD).scale;
        strip.planes = deep.reach(plane, extent[kD], stride[kD]);
        for (int64_t h = 0; h < size[kH]; ++h) {
          const int64_t row = (tile.origin[kH] + h) * phase.axis(kH).scale;
          strip.rows = down.reach(row, extent[kH], stride[kH]);
          strip.source = source.view.from({n}).data + strip.planes.source + strip.rows.source;
          strip.target = cells.from({n, d, h}).data;
          strip.weight = strip.planes.weight + strip.rows.weight + strip.row.weight;
          walk_row(strip, along, phase.axis(kW).scale, {tile.origin[kW], size[kW]}, extent[kW],
                   stride[kW], cells.stride[kW], worker);
        }
      }
    }
  }
}

// A box of a tensor for reading: the tensor itself if `scratch` is null, and otherwise a copy.
inline Region open_box(const View<const T>& tensor, const Tile& box, A* scratch) {
  if (!scratch) {
    T* const first = const_cast<T*>(tensor.from(box.origin).data);
    return {box, {reinterpret_cast<Cell*>(first), tensor.stride}};
  }
  const View<A> copy{scratch, interleaved(box.size, box.size[kC])};
  if (box.size.pixels()) fetch(copy, tensor.from(box.origin), box.size);
  return {box, {reinterpret_cast<Cell*>(scratch), copy.stride}};
}

// A tile of one block of channels, with the source under it.
struct Chunk {
  Tile tile, box;
  Region source;
  A* target_scratch;
  A* rest;  // Of the worker's scratch.

  Chunk(const Depthwise& plan, const Buffers& buffers, int64_t index, int64_t block, int worker) {
    const Problem& p = plan.problem;
    const int64_t first = block * plan.block;  // The last block takes the channels left over.
    tile = plan.tiling[index];
    tile.origin[kC] = first;
    tile.size[kC] = first + 2 * plan.block > p.groups ? p.groups - first : plan.block;
    box = plan.phases.leading.box_of(tile, p.target_size());
    const Tile under = box_under(plan.phases, p.source_size(), tile);
    A* const scratch = plan.memory.scratch(buffers, worker);
    source = open_box(p.source(buffers), under, plan.source_size ? scratch : nullptr);
    target_scratch = plan.target_size ? scratch + plan.source_size : nullptr;
    rest = scratch + plan.source_size + plan.target_size;
  }
};

}  // namespace
