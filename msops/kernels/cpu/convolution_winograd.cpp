// Convolution with 3 x 3 filters in a quarter of the multiplies. Each tile of 4 x 4 target pixels
// becomes 36 points, and each point is a matrix product over channels or, in the filter gradient,
// over tiles. The depth taps of a 3-D filter count as further channels.
#include "convolution_plain.h"
#include "convolution_product.h"
#include "convolution_winograd.h"

namespace {

constexpr int kPoints = 36;

// Tensors are read and written in strips: some tiles of one row, and some of their channels.
constexpr int kStripTiles = 16, kStripChannels = 32;
constexpr int kStripRow = (4 * kStripTiles + 3) * kStripChannels, kStripSize = 6 * kStripRow;
constexpr Index kStripStride{0, 0, kStripRow, kStripChannels, 1};

// 36 matrices, with a row for each tile of a batch.
struct Pitches { int64_t point, tile; };

struct Winograd {
  Problem problem;
  Memory memory;
  int64_t batch;    // The tiles that are transformed at a time.
  int64_t fused;    // Each worker takes batches of its own through all steps.
  int64_t columns;  // The target channels that one chunk multiplies.
  Pitches source, target;
  int64_t depth_pitch;  // The source channels, rounded up to whole vectors.

  int64_t tiles_along(int axis) const { return ceil_div(problem.target_size()[axis], 4); }
  int64_t tiles() const {
    return problem.batch * problem.target_size()[kD] * tiles_along(kH) * tiles_along(kW);
  }
  int64_t depth() const { return problem.axis(kD).kernel; }
  int64_t steps() const { return (depth() - 1) * depth_pitch + problem.source_channels(); }
  int64_t panels() const { return ceil_div(problem.target_channels(), kPanel); }

  // Transformed filters lie as [point][panel][step][channel].
  int64_t filter_point() const { return panels() * steps() * kPanel + kLine; }
  int64_t filter_at(int64_t point, int64_t channel, int64_t step = 0) const {
    return point * filter_point() + (channel / kPanel * steps() + step) * kPanel;
  }
};

struct Points {
  A* data;
  Pitches pitch;
  Points from(int64_t tile, int64_t channel) const {
    return {data + tile * pitch.tile + channel, pitch};
  }
};

// Calls body(origin, count, done) for each strip: its first target cell, its tiles and channels,
// and the tiles and channels that came before it.
template <class Body>
MSOPS_INLINE void each_strip(const Winograd& plan, Span tiles, Span channels, Body body) {
  const int64_t width = plan.tiles_along(kW), height = plan.tiles_along(kH);
  const int64_t depth = plan.problem.target_size()[kD];
  for (int64_t done = 0, count; done < tiles.count; done += count) {
    int64_t n = tiles.first + done;
    const int64_t w = take_digit(n, width), h = take_digit(n, height), d = take_digit(n, depth);
    count = min(min(width - w, kStripTiles), tiles.count - done);
    for (int64_t c = 0; c < channels.count; c += kStripChannels) {
      body(Index{n, d, 4 * h, 4 * w, channels.first + c}, Span{done, count},
           Span{c, min(kStripChannels, channels.count - c)});
    }
  }
}

// Copies a box of a tensor, which may hang over its edges, into a strip.
MSOPS_NOINLINE void fetch_strip(A* strip, const View<const T>& tensor, const Index& size,
                                Index origin, int64_t height, int64_t width, int64_t channels) {
  const Span columns = inside(origin[kW], 1, width, size[kW]);
  Span rows = inside(origin[kH], 1, height, size[kH]);
  if (origin[kD] < 0 || origin[kD] >= size[kD] || columns.count == 0) rows = {0, 0};
  const auto clear_pixels = [&](int64_t row, int64_t begin, int64_t end) MSOPS_INLINE_LAMBDA {
    for (A* pixel = strip + row * kStripRow + begin * kStripChannels; begin++ < end;) {
      MSOPS_UNROLL
      for (int i = 0; i < kStripChannels; i += L, pixel += L) store(pixel, V{});
    }
  };
  for (int64_t row = 0; row < height; ++row) {
    const bool whole = row < rows.first || row >= rows.end() || channels % L;
    clear_pixels(row, 0, whole ? width : columns.first);
    if (!whole) clear_pixels(row, columns.end(), width);
  }
  if (rows.count == 0) return;
  origin[kH] += rows.first, origin[kW] += columns.first;
  fetch(View<A>{strip, kStripStride}.from({0, 0, rows.first, columns.first}), tensor.from(origin),
        {1, 1, rows.count, columns.count, channels});
}

template <class Step>
MSOPS_NOINLINE void strip_to_points(const A* strip, int64_t tiles, int64_t channels, Points points) {
  for (int64_t tile = 0; tile < tiles; ++tile) {
    for (int64_t c = 0; c < channels; c += L) {
      const A* const pixels = strip + 4 * tile * kStripChannels + c;
      A* next = points.from(tile, c).data;
      transform<Step>(
          [&](int row, int column) MSOPS_INLINE_LAMBDA {
            return load(pixels + row * kStripRow + column * kStripChannels);
          },
          [&](int, int, V v) MSOPS_INLINE_LAMBDA { store(next, v), next += points.pitch.point; });
    }
  }
}

// Returns whether all results are finite. The others are left as NaN, which no epilogue changes.
MSOPS_NOINLINE bool points_to_strip(A* strip, int64_t tiles, int64_t channels, Points points) {
  Mask<V> spoiled{};
  for (int64_t tile = 0; tile < tiles; ++tile) {
    for (int64_t c = 0; c < channels; c += L) {
      A* const pixels = strip + 4 * tile * kStripChannels + c;
      const A* const first = points.from(tile, c).data;
      transform<OutputStep>(
          [&](int row, int column) MSOPS_INLINE_LAMBDA {
            return load(first + (6 * row + column) * points.pitch.point);
          },
          [&](int row, int column, V v) MSOPS_INLINE_LAMBDA {
            v = fma(v, V{}, v);
            spoiled |= v != v;
            store(pixels + row * kStripRow + column * kStripChannels, v);
          });
    }
  }
  return !any(spoiled);
}

// `points` starts at the first of these tiles and at channel 0.
void transform_source(const Winograd& plan, const Buffers& buffers, Span tiles, Span channels,
                      Points points, A* strip) {
  const Problem& p = plan.problem;
  each_strip(plan, tiles, channels, [&](Index origin, Span part, Span lanes) {
    for (int i = kD; i <= kW; ++i) {
      origin[i] += p.backward() ? p.axis(i).start + 1 - p.axis(i).kernel : -p.axis(i).start;
    }
    for (int64_t tap = 0; tap < plan.depth(); ++tap, ++origin[kD]) {
      fetch_strip(strip, p.source(buffers), p.source_size(), origin, 6, 4 * part.count + 2,
                  lanes.count);
      strip_to_points<InputStep>(strip, part.count, lanes.count,
                                 points.from(part.first, tap * plan.depth_pitch + origin[kC]));
    }
  });
}

// `points` starts at the first of these tiles and channels.
bool write_target(const Winograd& plan, const Buffers& buffers, Span tiles, Span channels,
                  Points points, A* strip) {
  const Problem& p = plan.problem;
  const Index size = p.target_size();
  bool finite = true;
  each_strip(plan, tiles, channels, [&](const Index& origin, Span part, Span lanes) {
    finite &= points_to_strip(strip, part.count, lanes.count, points.from(part.first, lanes.first));
    const Index box{1, 1, min(4, size[kH] - origin[kH]), min(4 * part.count, size[kW] - origin[kW]),
                    lanes.count};
    emit(p.target(buffers), origin, {strip, kStripStride}, box, p.epilogue(buffers));
  });
  return finite;
}

// A piece of the filters that fits a strip: one depth tap, some source channels and one panel.
struct FilterPiece {
  static constexpr int64_t kChannels = 16;
  static_assert(9 * kChannels * kPanel <= kStripSize);

  int64_t tap;
  Span sources, targets;
  Index size, stride;  // As the strip holds it, with its innermost cells in the filters' order.
  int64_t channel_step, cell_step;

  static int64_t count(const Winograd& plan) {
    return plan.panels() * plan.depth() * ceil_div(plan.problem.source_channels(), kChannels);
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
  View<E> in(const Problem& p, E* weights) const {
    const View<E> all = p.filters(weights, 0);
    const int64_t channel = all.stride[kN], cell = all.stride[kW];
    return {all.from({sources.first, tap, 0, 0, targets.first}).data,
            {0, 0, p.channels_last ? cell : channel, p.channels_last ? channel : cell, all.stride[kC]}};
  }
};

void transform_filters(const Winograd& plan, const Buffers& buffers, A* packed) {
  const Problem& p = plan.problem;
  const int64_t pitch = plan.filter_point(), gap = plan.depth_pitch - p.source_channels();
  parallel_items(FilterPiece::count(plan), 300 * kPanel, [&](int64_t index, int worker) {
    const FilterPiece piece(plan, index);
    A* const strip = plan.memory.scratch(buffers, worker);
    if (piece.targets.count < kPanel) clear(strip, piece.size.pixels() * kPanel);
    fetch({strip, piece.stride}, piece.in(p, buffers.input<T>(1)), piece.size);
    // The input gradient is a convolution with the filters turned round.
    const int64_t tap = p.backward() ? plan.depth() - 1 - piece.tap : piece.tap;
    const int64_t cell_step = p.backward() ? -piece.cell_step : piece.cell_step;
    const A* const cells = strip + (p.backward() ? 8 * piece.cell_step : 0);
    A* const first =
        packed + plan.filter_at(0, piece.targets.first, tap * plan.depth_pitch + piece.sources.first);
    for (int64_t i = 0; i < piece.sources.count * kPanel; i += L) {
      const A* const filter = cells + i / kPanel * piece.channel_step + i % kPanel;
      A* next = first + i;
      transform<FilterStep>(
          [&](int row, int column) MSOPS_INLINE_LAMBDA {
            return load(filter + (3 * row + column) * cell_step);
          },
          [&](int, int, V v) MSOPS_INLINE_LAMBDA { store(next, v), next += pitch; });
    }
    if (gap && piece.sources.end() == p.source_channels() && tap + 1 < plan.depth()) {
      for (int point = 0; point < kPoints; ++point) {
        clear(first + point * pitch + piece.sources.count * kPanel, gap * kPanel);
      }
    }
  });
}

// One point of a batch, for some target channels. `targets` starts at the first of them.
void multiply_point(const Winograd& plan, const A* packed, int point, int64_t tiles, Span channels,
                    Points sources, Points targets) {
  Upcoming upcoming(1);
  for (int64_t c = 0; c < channels.count; c += kPanel) {
    const A* const filters = packed + plan.filter_at(point, channels.first + c);
    Ahead ahead = next_weights(filters, plan.steps(), kPanel);
    if (c + kPanel >= channels.count && plan.steps() <= kMostSteps && plan.fused) {
      ahead.address = reinterpret_cast<uintptr_t>(packed + plan.filter_at((point + 1) % kPoints, channels.first));
    }
    multiply<Linear>({sources.data + point * sources.pitch.point, {sources.pitch.tile}, {1}, tiles,
                      plan.steps(), filters, kPanel, min(kPanel, channels.count - c),
                      targets.data + point * targets.pitch.point + c, {targets.pitch.tile}, false,
                      ahead, upcoming});
  }
}

// Calls body(tiles, channels, worker) for pieces of a batch of about one strip each.
template <class Body>
void parallel_strips(const Winograd& plan, int64_t tiles, int64_t channels, Body body) {
  const int64_t length = min(plan.tiles_along(kW), kStripTiles);
  const int64_t blocks = ceil_div(channels, kStripChannels);
  parallel_items(ceil_div(tiles, length) * blocks, 1500 * length, [&](int64_t index, int worker) {
    body(block_of(index / blocks, length, tiles), block_of(index % blocks, kStripChannels, channels),
         worker);
  });
}

void share_source(const Winograd& plan, const Buffers& buffers, Span batch, Points points) {
  parallel_strips(plan, batch.count, plan.problem.source_channels(),
                  [&](Span tiles, Span channels, int worker) {
    transform_source(plan, buffers, {batch.first + tiles.first, tiles.count}, channels,
                     points.from(tiles.first, 0), plan.memory.scratch(buffers, worker));
  });
}

// Many batches: the points of each stay in one core's cache.
void convolve_fused(const Winograd& plan, const Buffers& buffers, const A* packed, Alarm& alarm) {
  const Problem& p = plan.problem;
  parallel_for(ceil_div(plan.tiles(), plan.batch), [&](int64_t index, int worker) {
    const Span batch = block_of(index, plan.batch, plan.tiles());
    A* const strip = plan.memory.scratch(buffers, worker);
    // Each point's products overwrite the source of the point before it.
    const Points targets{strip + kStripSize, plan.target};
    const Points sources{targets.data + plan.target.point, plan.source};
    const Span channels{0, p.target_channels()};
    transform_source(plan, buffers, batch, {0, p.source_channels()}, sources, strip);
    for (int point = 0; point < kPoints; ++point) {
      multiply_point(plan, packed, point, batch.count, channels, sources, targets);
    }
    if (!write_target(plan, buffers, batch, channels, targets, strip)) alarm.raise();
  });
}

// Few batches or large filters: all workers share each step, and read the filters once a batch.
void convolve_shared(const Winograd& plan, const Buffers& buffers, const A* packed, Alarm& alarm) {
  const Points sources{plan.memory.shared(buffers), plan.source};
  const Points targets{sources.data + kPoints * plan.source.point, plan.target};
  const int64_t channels = plan.problem.target_channels(), blocks = ceil_div(channels, plan.columns);
  for (int64_t index = 0; index * plan.batch < plan.tiles(); ++index) {
    const Span batch = block_of(index, plan.batch, plan.tiles());
    share_source(plan, buffers, batch, sources);
    parallel_for(kPoints * blocks, [&](int64_t chunk, int) {
      const Span part = block_of(chunk % blocks, plan.columns, channels);
      multiply_point(plan, packed, chunk / blocks, batch.count, part, sources,
                     targets.from(0, part.first));
    });
    parallel_strips(plan, batch.count, channels, [&](Span tiles, Span part, int worker) {
      if (!write_target(plan, buffers, {batch.first + tiles.first, tiles.count}, part,
                        targets.from(tiles.first, part.first), plan.memory.scratch(buffers, worker))) {
        alarm.raise();
      }
    });
  }
}

void write_filters(const Winograd& plan, const Buffers& buffers, const A* sums, Alarm& alarm) {
  const int64_t pitch = plan.filter_point();
  parallel_items(FilterPiece::count(plan), 300 * kPanel, [&](int64_t index, int worker) {
    const FilterPiece piece(plan, index);
    A* const strip = plan.memory.scratch(buffers, worker);
    const int64_t step = piece.tap * plan.depth_pitch + piece.sources.first;
    const A* const first = sums + plan.filter_at(0, piece.targets.first, step);
    Mask<V> spoiled{};
    for (int64_t c = 0; c < piece.sources.count; ++c) {
      for (int64_t lane = 0; lane < piece.targets.count; lane += L) {
        transform<FilterGradStep>(
            [&](int row, int column) MSOPS_INLINE_LAMBDA {
              return load(first + (6 * row + column) * pitch + c * kPanel + lane);
            },
            [&](int row, int column, V v) MSOPS_INLINE_LAMBDA {
              v = fma(v, V{}, v);
              spoiled |= v != v;
              store(strip + c * piece.channel_step + (3 * row + column) * piece.cell_step + lane, v);
            });
      }
    }
    if (any(spoiled)) alarm.raise();
    emit(piece.in(plan.problem, buffers.output<T>(0)), {}, {strip, piece.stride}, piece.size);
  });
}

void correlate(const Winograd& plan, const Buffers& buffers, Alarm& alarm) {
  const Problem& p = plan.problem;
  const Points sources{plan.memory.shared(buffers), plan.source};
  const Points errors{sources.data + kPoints * plan.source.point, plan.target};
  A* const sums = errors.data + kPoints * plan.target.point;
  const int64_t blocks = ceil_div(p.outputs, plan.columns);
  for (int64_t index = 0; index * plan.batch < plan.tiles(); ++index) {
    const Span batch = block_of(index, plan.batch, plan.tiles());
    share_source(plan, buffers, batch, sources);
    parallel_strips(plan, batch.count, p.outputs, [&](Span tiles, Span channels, int worker) {
      A* const strip = plan.memory.scratch(buffers, worker);
      each_strip(plan, {batch.first + tiles.first, tiles.count}, channels,
                 [&](const Index& origin, Span part, Span lanes) {
        fetch_strip(strip, p.errors(buffers), p.y_size(), origin, 4, 4 * part.count, lanes.count);
        strip_to_points<ErrorStep>(strip, part.count, lanes.count,
                                   errors.from(tiles.first + part.first, origin[kC]));
      });
    });
    parallel_for(kPoints * blocks, [&](int64_t chunk, int) {
      const int64_t point = chunk / blocks;
      Upcoming upcoming(1);
      const Span part = block_of(chunk % blocks, plan.columns, p.outputs);
      for (int64_t c = part.first; c < part.end(); c += kPanel) {
        multiply<Linear>({sources.data + point * plan.source.point, {1}, {plan.source.tile},
                          plan.steps(), batch.count, errors.data + point * plan.target.point + c,
                          plan.target.tile, min(kPanel, part.end() - c),
                          sums + plan.filter_at(point, c), {kPanel}, index > 0, {}, upcoming});
      }
    });
  }
  write_filters(plan, buffers, sums, alarm);
}

}  // namespace

MSOPS_KERNEL(winograd, const Winograd& plan, const Buffers& buffers) {
  Alarm alarm;
  if (plan.problem.pass == kFilterGrad) {
    correlate(plan, buffers, alarm);
  } else {
    A* const packed = plan.memory.packed(buffers);
    if (plan.memory.must_pack()) transform_filters(plan, buffers, packed);
    if (plan.memory.pack_only) return 0;
    (plan.fused ? convolve_fused : convolve_shared)(plan, buffers, packed, alarm);
  }
  if (alarm.raised()) recompute_nans(plan.problem, buffers);
  return 0;
}
