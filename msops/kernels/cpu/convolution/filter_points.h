// Moves filters into Winograd's domain, and their gradients out of it.
#pragma once

#include "points.h"

namespace {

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

  // Replaces the wild weights of a fetched piece, and calls found(place) for each.
  template <class Found>
  void tame(A* strip, Found found) const {
    if (all_finite(strip, size.pixels() * kPanel)) return;
    constexpr A kTiny = is_same<A, float> ? __FLT_MIN__ : __DBL_MIN__;
    for (int64_t cell = 0; cell < 9; ++cell) {
      for (int64_t c = 0; c < sources.count; ++c) {
        A* const weights = strip + cell * cell_step + c * channel_step;
        for (int64_t k = 0; k < targets.count; ++k) {
          if (__builtin_isfinite(weights[k])) continue;
          weights[k] = weights[k] < 0 ? -kTiny : kTiny;
          found(Index{sources.first + c, 0, 0, 9 * tap + cell, targets.first + k});
        }
      }
    }
  }

  // The input gradient is a convolution with the filters turned round.
  int64_t source_tap(const Winograd& plan) const {
    return plan.problem.backward() ? plan.depth() - 1 - tap : tap;
  }
};

// Transforms the filters, and returns false if too many of their weights are wild.
bool read_filters(const Job& job, A* packed) {
  job.wild.count = 0;
  const Winograd& plan = job.plan;
  const Problem& p = plan.problem;
  parallel_items(FilterPiece::count(plan), FilterPiece::kCycles, [&](int64_t index, int worker) {
    const FilterPiece piece(plan, index);
    A* const strip = job.strip_of(worker);
    piece.fetch_into(strip, job);
    piece.tame(strip, [&](const Index& place) { job.wild.note(place); });
    const int64_t tap = piece.source_tap(plan);
    const int64_t cell_step = p.backward() ? -piece.cell_step : piece.cell_step;
    const A* const cells = strip + (p.backward() ? 8 * piece.cell_step : 0);
    const int64_t step = tap * plan.depth_pitch + piece.sources.first, pitch = plan.filter_pitch;
    A* const first = packed + plan.filter_at(0, piece.targets.first, step);
    for (int64_t i = 0; i < piece.sources.count * kPanel; i += L) {
      const A* const filter = cells + i / kPanel * piece.channel_step + i % kPanel;
      A* next = first + i;
      transform<FilterStep>(
          [&](int row, int column)
              MSOPS_INLINE_LAMBDA { return load(filter + (3 * row + column) * cell_step); },
          [&](int, int, V v) MSOPS_INLINE_LAMBDA { store(next, v), next += pitch; });
    }
    if (piece.sources.end() < p.source_channels() || tap + 1 == plan.depth()) return;
    for (int point = 0; point < kPoints; ++point) {  // The steps between two depth taps.
      clear(first + point * pitch + piece.sources.count * kPanel,
            (plan.depth_pitch - p.source_channels()) * kPanel);
    }
  });
  return job.wild.count <= WildWeights::kMost;
}

// Turns inf into NaN, which `sum_filter_cells` finds.
MSOPS_INLINE V marked(V v, Mask<V>& spoiled) {
  v = fma(v, V{}, v);
  spoiled |= v != v;
  return v;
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
