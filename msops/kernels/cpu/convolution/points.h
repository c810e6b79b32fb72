// Moves images into Winograd's domain, where a tile of 4 x 4 target pixels is
// 36 points. A dilated filter meets one residue of the pixels at a time, so its tiles take every
// d-th pixel. The depth taps of a 3-D filter count as further channels.
#pragma once

#include "../gemm/product.h"
#include "output.h"
#include "peaks.h"
#include "transforms.h"

namespace {

constexpr int kPoints = 36;

// Tensors are read and written in strips: some tiles of one row, and some of their channels.
constexpr int kStripTiles = 16, kStripChannels = STRIP_CHANNELS;
constexpr int kStripRow = (4 * kStripTiles + 3) * kStripChannels;
constexpr int kStripSize = STRIP_SIZE;  // The head of a worker's scratch, which other steps borrow.
static_assert(6 * kStripRow <= kStripSize);
constexpr Index kStripStride{0, 0, kStripRow, kStripChannels, 1};

// Of 36 matrices, with a row for each tile of a batch.
struct Pitches { int64_t point, tile; };

struct Points {
  A* data;
  Pitches pitch;
  A* at(int64_t point) const { return data + point * pitch.point; }
  Points from(int64_t tile, int64_t channel) const {
    return {data + tile * pitch.tile + channel, pitch};
  }
};

// Along one axis, the tiles of each residue modulo the dilation.
struct TileAxis {
  int64_t residues, tiles;
  int64_t count() const { return residues * tiles; }
};

struct Winograd {
  Problem problem;
  Memory memory;
  TileAxis rows, columns;
  int64_t tiles;
  int64_t batch;  // The tiles that are transformed at a time.
  int64_t fused;  // Each worker takes batches of its own through all steps.
  int64_t block;  // The target channels that one chunk multiplies.
  int64_t parts;  // The chunks that share the rows of one product.
  Pitches source, target;
  int64_t points_size;   // The memory of a batch's points, which that of its Guard follows.
  int64_t depth_pitch;   // The source channels, rounded up to whole vectors.
  int64_t filter_pitch;  // A group's transformed filters lie as [point][panel][step][channel].
  const int64_t *rows_of_a, *steps_of_a, *rows_of_c;  // The tables of each point's Product.

  int64_t depth() const { return problem.axis(kD).kernel; }
  int64_t steps() const { return (depth() - 1) * depth_pitch + problem.source_channels(); }
  int64_t source_blocks() const { return ceil_div(problem.source_channels(), kStripChannels); }
  Guard guard(A* points, int64_t first_tile) const {
    A* const peaks = points + points_size;
    A* const verdicts = peaks + source_blocks() * batch * kTilePeaks;
    return {peaks, reinterpret_cast<Verdict*>(verdicts), first_tile, batch * kTilePeaks};
  }
  int64_t filter_at(int64_t point, int64_t channel, int64_t step = 0) const {
    return point * filter_pitch + (channel / kPanel * steps() + step) * kPanel;
  }
};

struct Strip {
  Index origin;           // Its first target cell.
  Span tiles, channels;   // Counted from the first of those that were asked for.
};

// The part of a strip that lies inside a tensor.
template <class E>
struct Clipped {
  View<E> view;
  Index size;
  int64_t row, column;  // Where it starts in the strip.
};

// A group's weights that are inf or NaN. Each would spoil a whole channel, so it is transformed as
// a tiny number of the same sign, and its own products are added to the outputs afterwards.
struct WildWeights {
  static constexpr int64_t kMost = 7;
  int64_t count;  // It may pass kMost.
  Index places[kMost];  // In `Problem::filters`, with all taps along kW.

  void note(const Index& place) {
    const int64_t index = __atomic_fetch_add(&count, 1, __ATOMIC_RELAXED);
    if (index < kMost) places[index] = place;
  }
};

// They lie in front of the group's transformed filters.
constexpr int64_t kWildSize = WILD_BYTES / sizeof(A);
static_assert(sizeof(WildWeights) <= WILD_BYTES);

// One group of one launch.
struct Job {
  const Winograd& plan;
  const Buffers& buffers;
  int64_t group;
  WildWeights& wild;

  A* strip_of(int worker) const { return plan.memory.scratch(buffers, worker); }

  template <class Body>
  MSOPS_INLINE void each_strip(Span tiles, Span channels, int64_t most_channels, Body body) const {
    const Problem& p = plan.problem;
    for (int64_t done = 0, count; done < tiles.count; done += count) {
      int64_t n = tiles.first + done;
      const int64_t column = take_digit(n, plan.columns.tiles);
      const int64_t w = take_digit(n, plan.columns.residues) + 4 * column * p.axis(kW).dilation;
      const int64_t row = take_digit(n, plan.rows.tiles);
      const int64_t h = take_digit(n, plan.rows.residues) + 4 * row * p.axis(kH).dilation;
      const int64_t d = take_digit(n, p.target_size()[kD]);
      count = min(min(plan.columns.tiles - column, kStripTiles), tiles.count - done);
      for (int64_t c = 0; c < channels.count; c += most_channels) {
        body(Strip{{n, d, h, w, channels.first + c},
                   {done, count},
                   {c, min(most_channels, channels.count - c)}});
      }
    }
  }

  // `halo` is 2 for the source and 0 for the target.
  template <class E>
  Clipped<E> clip(const View<E>& tensor, const Index& size, const Strip& strip, Index origin,
                  int64_t halo) const {
    const int64_t down = plan.problem.axis(kH).dilation, across = plan.problem.axis(kW).dilation;
    const Span rows = inside(origin[kH], down, 4 + halo, size[kH]);
    const Span columns = inside(origin[kW], across, 4 * strip.tiles.count + halo, size[kW]);
    if (origin[kD] < 0 || origin[kD] >= size[kD] || rows.count * columns.count == 0) {
      return {tensor, {}, 0, 0};
    }
    origin[kH] += rows.first * down, origin[kW] += columns.first * across;
    origin[kC] += group * (size[kC] / plan.problem.groups);
    View<E> view = tensor.from(origin);
    view.stride[kH] *= down, view.stride[kW] *= across;
    const Index box{1, 1, rows.count, columns.count, strip.channels.count};
    return {view, box, rows.first, columns.first};
  }

  // The first source cell under the window of a target cell.
  Index window_corner(Index cell) const {
    const Problem& p = plan.problem;
    for (int i = kD; i <= kW; ++i) {
      const Axis& a = p.axis(i);
      cell[i] += p.backward() ? a.start - (a.kernel - 1) * a.dilation : -a.start;
    }
    return cell;
  }

  // The source pixel under one of a window's cells, which count along its rows, then down and in.
  Index window_pixel(const Index& corner, int64_t cell) const {
    const Problem& p = plan.problem;
    return {corner[kN], corner[kD] + cell / 9 * p.axis(kD).dilation,
            corner[kH] + cell / 3 % 3 * p.axis(kH).dilation,
            corner[kW] + cell % 3 * p.axis(kW).dilation, group * p.source_channels()};
  }

  // From a filter's tap to a window's cell, or back. The input gradient turns the filters round.
  int64_t turned(int64_t index) const {
    return plan.problem.backward() ? 9 * plan.depth() - 1 - index : index;
  }

  Clipped<const T> source(const Strip& strip, int64_t depth_tap) const {
    const Problem& p = plan.problem;
    Index origin = window_corner(strip.origin);
    origin[kD] += depth_tap * p.axis(kD).dilation;
    return clip(p.source(buffers), p.source_size(), strip, origin, 2);
  }

  Clipped<const T> errors(const Strip& strip) const {
    return clip(plan.problem.errors(buffers), plan.problem.y_size(), strip, strip.origin, 0);
  }

  Clipped<T> target(const Strip& strip) const {
    return clip(plan.problem.target(buffers), plan.problem.target_size(), strip, strip.origin, 0);
  }

  Cells target_cells(const Strip& strip) const {
    const Problem& p = plan.problem;
    Index origin = strip.origin;
    origin[kC] += group * p.target_channels();
    return {origin, target(strip).size, {1, 1, p.axis(kH).dilation, p.axis(kW).dilation, 1}};
  }
};

// Measures the six columns of one tile of a strip. The first two are the last of the tile before.
MSOPS_INLINE void measure_tile(const A* pixels, int64_t channels, bool follows, A* peaks,
                               bool fresh) {
  const int64_t last = round_up(channels, L) - L;
  for (int i = 0; i < 2 * kPeakColumn && follows; i += L) {
    store(peaks + i, load(peaks - 2 * kPeakColumn + i));
  }
  for (int first = follows ? 2 : 0; first < 6; first += 2) {
    const auto read = [&](int row, int column) MSOPS_INLINE_LAMBDA {
      const A* const pixel = pixels + row * kStripRow + (first + column) * kStripChannels;
      V peak = load(pixel);
      MSOPS_UNROLL
      for (int c = L; c < kStripChannels; c += L) {
        peak = greater_magnitude(peak, load(pixel + min(c, last)));
      }
      return peak;
    };
    measure_two_columns(read, peaks + first * kPeakColumn, fresh);
  }
}

// Fills a strip, with zeros around the real cells, and transforms its tiles. Unless `peaks` is
// null, it sets them if they are `fresh`, and otherwise raises them.
template <class Step>
MSOPS_NOINLINE void to_points(const Clipped<const T>& real, const Strip& strip, A* cells,
                              const Points points, A* peaks, bool fresh) {
  const int64_t tiles = strip.tiles.count, channels = strip.channels.count;
  const int64_t width = 4 * tiles + Step::kFrom - 4;
  const auto clear_pixels = [&](int64_t row, int64_t begin, int64_t end) MSOPS_INLINE_LAMBDA {
    for (A* pixel = cells + row * kStripRow + begin * kStripChannels; begin < end; ++begin) {
      MSOPS_UNROLL
      for (int i = 0; i < kStripChannels; i += L, pixel += L) store(pixel, in_register(V{}));
    }
  };
  for (int64_t row = 0; row < Step::kFrom; ++row) {
    const bool whole = row < real.row || row >= real.row + real.size[kH] || channels % L;
    clear_pixels(row, 0, whole ? width : real.column);
    if (!whole) clear_pixels(row, real.column + real.size[kW], width);
  }
  fetch(View<A>{cells, kStripStride}.from({0, 0, real.row, real.column}), real.view, real.size);
  for (int64_t tile = 0; tile < tiles; ++tile) {
    for (int64_t c = 0; c < channels; c += L) {
      const A* const pixels = cells + 4 * tile * kStripChannels + c;
      A* next = points.from(tile, c).data;
      transform<Step>(
          [&](int row, int column) MSOPS_INLINE_LAMBDA {
            return load(pixels + row * kStripRow + column * kStripChannels);
          },
          [&](int, int, V v) MSOPS_INLINE_LAMBDA { store(next, v), next += points.pitch.point; });
    }
    if (peaks) {
      measure_tile(cells + 4 * tile * kStripChannels, channels, tile > 0, peaks + tile * kTilePeaks,
                   fresh);
    }
  }
}

// `points` starts at the first of these tiles, and at channel 0.
void read_source(const Job& job, Span tiles, Span channels, Points points, int worker,
                 const Guard& guard) {
  job.each_strip(tiles, channels, kStripChannels, [&](const Strip& strip) {
    const int64_t tile = tiles.first + strip.tiles.first, block = strip.origin[kC] / kStripChannels;
    A* const peaks = guard.peaks ? guard.peaks_of(tile, block) : nullptr;
    for (int64_t tap = 0; tap < job.plan.depth(); ++tap) {
      const int64_t step = tap * job.plan.depth_pitch + strip.origin[kC];
      to_points<InputStep>(job.source(strip, tap), strip, job.strip_of(worker),
                           points.from(strip.tiles.first, step), peaks, tap == 0);
    }
  });
}

void read_errors(const Job& job, Span tiles, Span channels, Points points, int worker) {
  job.each_strip(tiles, channels, kStripChannels, [&](const Strip& strip) {
    to_points<ErrorStep>(job.errors(strip), strip, job.strip_of(worker),
                         points.from(strip.tiles.first, strip.origin[kC]), nullptr, false);
  });
}

}  // namespace
