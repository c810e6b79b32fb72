// Moves images and filters to and from Winograd's domain, where a tile of 4 x 4 target pixels is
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

// One group of one launch.
struct Job {
  const Winograd& plan;
  const Buffers& buffers;
  int64_t group;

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

// Turns inf into NaN, which `sum_filter_cells` finds.
MSOPS_INLINE V marked(V v, Mask<V>& spoiled) {
  v = fma(v, V{}, v);
  spoiled |= v != v;
  return v;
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

// A piece of the filters that fits a strip: one depth tap, some source channels and one panel.
struct FilterPiece {
  static constexpr int64_t kChannels = 16, kCycles = 300 * kPanel;
  static_assert(9 * kChannels * kPanel <= kStripSize);

  int64_t tap;
  Span sources, targets;
  Index size, stride;  // As the strip holds it, with its cells in the filters' own order.
  int64_t channel_step, cell_step;

  static int64_t count(const Winograd& plan) {
    const Problem& p = plan.problem;
    return ceil_div(p.target_channels(), kPanel) * plan.depth() *
           ceil_div(p.source_channels(), kChannels);
  }

  FilterPiece(const Winograd& plan, int64_t index) {
    const Problem& p = plan.problem;
    const int64_t block = take_digit(index, ceil_div(p.source_channels(), kChannels));
    sources = block_of(block, kChannels, p.source_channels());
    tap = take_digit(index, plan.depth());
    targets = block_of(index, kPanel, p.target_channels());
    size = p.channels_last ? Index{1, 1, 9, sources.count, targets.count}
                           : Index{1, 1, sources.count, 9, targets.count};
    stride = interleaved(size, kPanel);
    channel_step = stride[p.channels_last ? kW : kH], cell_step = stride[p.channels_last ? kH : kW];
  }

  template <class E>
  View<E> of(const Job& job, E* weights) const {
    const View<E> all = job.plan.problem.filters(weights, job.group);
    Index stride{0, 0, all.stride[kN], all.stride[kW], all.stride[kC]};
    if (job.plan.problem.channels_last) stride[kH] = all.stride[kW], stride[kW] = all.stride[kN];
    return {all.from({sources.first, tap, 0, 0, targets.first}).data, stride};
  }

  void fetch_into(A* strip, const Job& job) const {
    if (targets.count < kPanel) clear(strip, size.pixels() * kPanel);
    fetch({strip, stride}, of(job, job.buffers.input<T>(1)), size);
  }

  // The input gradient is a convolution with the filters turned round.
  int64_t source_tap(const Winograd& plan) const {
    return plan.problem.backward() ? plan.depth() - 1 - tap : tap;
  }
};

// Whether some tap is zero in all of a group's filters, as in a causal mask. Winograd would let
// the cells under it through.
bool has_dead_tap(const Job& job) {
  const Problem& p = job.plan.problem;
  const View<const T> filters = p.filters(job.buffers.input<T>(1), job.group);
  const auto is_alive = [&](int64_t tap) {
    for (int64_t k = 0; k < p.target_channels(); ++k) {
      for (int64_t c = 0; c < p.source_channels(); ++c) {
        if (A(*filters.from({c, 0, 0, tap, k}).data) != 0) return true;
      }
    }
    return false;
  };
  for (int64_t tap = 0; tap < p.taps(); ++tap) {
    if (!is_alive(tap)) return true;
  }
  return false;
}

// Transforms the filters, and returns whether all are finite.
bool read_filters(const Job& job, A* packed) {
  Alarm alarm;
  const Winograd& plan = job.plan;
  const Problem& p = plan.problem;
  parallel_items(FilterPiece::count(plan), FilterPiece::kCycles, [&](int64_t index, int worker) {
    const FilterPiece piece(plan, index);
    A* const strip = job.strip_of(worker);
    piece.fetch_into(strip, job);
    if (!all_finite(strip, piece.size.pixels() * kPanel)) alarm.raise();
    const int64_t tap = piece.source_tap(plan);
    const int64_t cell_step = p.backward() ? -piece.cell_step : piece.cell_step;
    const A* const cells = strip + (p.backward() ? 8 * piece.cell_step : 0);
    const int64_t step = tap * plan.depth_pitch + piece.sources.first, pitch = plan.filter_pitch;
    A* const first = packed + plan.filter_at(0, piece.targets.first, step);
    for (int64_t i = 0; i < piece.sources.count * kPanel; i += L) {
      const A* const filter = cells + i / kPanel * piece.channel_step + i % kPanel;
      A* next = first + i;
      transform<FilterStep>(
          [&](int row, int column) MSOPS_INLINE_LAMBDA {
            return load(filter + (3 * row + column) * cell_step);
          },
          [&](int, int, V v) MSOPS_INLINE_LAMBDA { store(next, v), next += pitch; });
    }
    if (piece.sources.end() < p.source_channels() || tap + 1 == plan.depth()) return;
    for (int point = 0; point < kPoints; ++point) {  // The steps between two depth taps.
      clear(first + point * pitch + piece.sources.count * kPanel,
            (plan.depth_pitch - p.source_channels()) * kPanel);
    }
  });
  return !alarm.raised();
}

// A huge x that meets only zeros of dy, or the reverse, is in the points but cancels out of the
// gradient, and leaves its rounding errors there. Ordinary points are about ten times the gradient.
constexpr A kMostCancellation = 256;

// Raises `alarm` for an inf or NaN, and `cancelled` for points that dwarf their gradient.
void write_filters(const Job& job, const A* sums, bool add, Alarm& alarm, Alarm& cancelled) {
  const Winograd& plan = job.plan;
  parallel_items(FilterPiece::count(plan), FilterPiece::kCycles, [&](int64_t index, int worker) {
    const FilterPiece piece(plan, index);
    A* const strip = job.strip_of(worker);
    const int64_t step = piece.tap * plan.depth_pitch + piece.sources.first;
    const int64_t pitch = plan.filter_pitch;
    const A* const first = sums + plan.filter_at(0, piece.targets.first, step);
    const View<T> gradient = piece.of(job, job.buffers.output<T>(0));
    if (add) fetch({strip, piece.stride}, gradient, piece.size);
    Mask<V> spoiled{};
    V point_peak{}, gradient_peak{};
    for (int64_t c = 0; c < piece.sources.count; ++c) {
      for (int64_t lane = 0; lane < piece.targets.count; lane += L) {
        A* const filter = strip + c * piece.channel_step + lane;
        const auto read = [&](int row, int column) MSOPS_INLINE_LAMBDA {
          return load(first + (6 * row + column) * pitch + c * kPanel + lane);
        };
        V peak{};
        transform<FilterGradStep>(read, [&](int row, int column, V v) MSOPS_INLINE_LAMBDA {
          A* const cell = filter + (3 * row + column) * piece.cell_step;
          store(cell, marked(add ? v + load(cell) : v, spoiled));
          peak = greater_magnitude(peak, v);
        });
        gradient_peak = max(gradient_peak, peak);
        // Every term that cancels is in row 3 or column 3.
        MSOPS_UNROLL
        for (int i = 0; i < 6; ++i) {
          point_peak = max(point_peak, greater_magnitude(read(3, i), read(i, 3)));
        }
      }
    }
    if (any(spoiled)) alarm.raise();
    if (reduce_max(point_peak) > kMostCancellation * reduce_max(gradient_peak)) cancelled.raise();
    emit(gradient, {}, {strip, piece.stride}, piece.size);
  });
}

}  // namespace
