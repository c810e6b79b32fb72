// Winograd's algorithm along one axis, on the points 0, 1, -1, 2, -2, 1/2, -1/2 and infinity. A
// line of 8 cells gives 9 - r outputs of a filter of r taps in 8 multiplies. The taps of the other
// axes count as further channels.
//
// It works on the tiles of the direct algorithm, and leaves to that any chunk that it cannot be
// trusted with: see peaks.h for the reason.
#include "channels.h"
#include "peaks.h"
#include "transforms.h"

namespace {

constexpr int kLinePoints = 8;

struct Lines {
  Direct direct;
  int64_t axis, steps;
  Index pitch;          // Between the lines of a tile, in each matrix of points.
  int64_t point_pitch;  // Between those matrices, which follow the direct algorithm's scratch.
  int64_t points_at, products_at, tables_at, most_lines;
  int64_t packed_at;            // There the weights lie as [group][panel][point][step][channel].
  const int64_t* offsets;       // Of each step, in a matrix of points.
  const int64_t* direct_steps;  // For each step, those of its r taps in the direct weights.

  int64_t taps() const { return direct.problem.axis(axis).kernel; }
  int64_t outputs() const { return kLinePoints + 1 - taps(); }
  int64_t point_size() const { return steps * direct.blocking.panel; }
};

MSOPS_INLINE void cells_to_points(const V* x, V* t) {
  const auto pair = [&](int first, V even, V odd)
                        MSOPS_INLINE_LAMBDA { t[first] = even + odd, t[first + 1] = even - odd; };
  t[0] = add_scaled(x[0] - x[6], 5.25, x[4] - x[2]);
  pair(1, add_scaled(x[2] + x[6], -4.25, x[4]), add_scaled(x[1] + x[5], -4.25, x[3]));
  pair(3, add_scaled(add_scaled(x[6], 0.25, x[2]), -1.25, x[4]),
       add_scaled(add_scaled(x[5] + x[5], 0.5, x[1]), -2.5, x[3]));
  pair(5, add_scaled(add_scaled(x[6], 4, x[2]), -5, x[4]),
       add_scaled(add_scaled(x[1] + x[1], 0.5, x[5]), -2.5, x[3]));
  t[7] = add_scaled(x[7] - x[1], 5.25, x[3] - x[5]);
}

template <int Outputs>
MSOPS_INLINE void points_to_outputs(const V* t, V* y) {
  MSOPS_UNROLL
  for (int i = 0; i < Outputs; ++i) {
    const auto pair = [&](int p)
                          MSOPS_INLINE_LAMBDA { return i % 2 ? t[p] - t[p + 1] : t[p] + t[p + 1]; };
    y[i] = add_scaled(add_scaled(pair(1), 1.0 / (1 << i), pair(5)), 1 << i, pair(3));
  }
  y[0] += t[0], y[Outputs - 1] += t[7];
}

// One vector of channels of a filter's `count` taps, which tap(k) gives.
template <class Tap>
MSOPS_INLINE void taps_to_points(int64_t count, Tap tap, V* t) {
  constexpr double kPlaces[] = {1, 2, 0.5}, kScales[] = {-2.0 / 9, 1.0 / 90, 32.0 / 45};
  t[0] = tap(0), t[7] = tap(count - 1);
  MSOPS_UNROLL
  for (int i = 0; i < 3; ++i) {
    V even{}, odd{};
    double factor = kScales[i];
    for (int64_t k = 0; k < count; k += 2, factor *= kPlaces[i] * kPlaces[i]) {
      even = add_scaled(even, factor, tap(k));
      if (k + 1 < count) odd = add_scaled(odd, factor * kPlaces[i], tap(k + 1));
    }
    t[2 * i + 1] = even + odd, t[2 * i + 2] = even - odd;
  }
}

void transform_weights(const Lines& plan, A* packed) {
  const Direct& direct = plan.direct;
  const int64_t width = direct.blocking.panel, taps = plan.taps(), size = plan.point_size();
  const int64_t items = direct.problem.groups * direct.panels() * plan.steps;
  parallel_items(items, 4 * width, [&](int64_t item, int) {
    const int64_t panel = item / plan.steps, step = item % plan.steps;
    const A* const from = packed + kLine + panel * direct.panel_size();
    const int64_t* const steps = plan.direct_steps + step * taps;
    A* const to = packed + plan.packed_at + panel * kLinePoints * size + step * width;
    for (int64_t c = 0; c < width; c += L) {
      V points[kLinePoints];
      taps_to_points(taps, [&](int64_t k) { return load(from + steps[k] * width + c); }, points);
      MSOPS_UNROLL
      for (int point = 0; point < kLinePoints; ++point) store(to + point * size + c, points[point]);
    }
  });
}

// Calls body(index) for each line of a box, whose size along the axis counts lines.
template <class Body>
MSOPS_INLINE void each_line(const Index& size, Body body) {
  for (int64_t n = 0; n < size[kN]; ++n) {
    for (int64_t d = 0; d < size[kD]; ++d) {
      for (int64_t h = 0; h < size[kH]; ++h) {
        for (int64_t w = 0; w < size[kW]; ++w) body(Index{n, d, h, w, 0});
      }
    }
  }
}

// A chunk's tile, cut into lines of `Outputs` positions.
template <int Outputs>
class LineTile {
 public:
  LineTile(const Lines& plan, const Chunk& chunk)
      : plan_(plan), chunk_(chunk), scratch_(chunk.scratch(plan.direct)) {
    lines_ = chunk.tile.size;
    lines_[plan.axis] = ceil_div(lines_[plan.axis], Outputs);
  }

  // Returns false if the chunk must be summed directly.
  bool sum() const {
    A& is_usable = points(0)[-1];
    if (!chunk_.is_held_at(points(0))) is_usable = read_source();
    if (!is_usable) return false;

    const Direct& direct = plan_.direct;
    const int64_t width = direct.blocking.panel, count = lines_.pixels();
    int64_t* const rows = reinterpret_cast<int64_t*>(scratch_ + plan_.tables_at);
    int64_t* const outs = rows + count;
    list_pixels(rows, lines_, plan_.pitch);
    list_pixels(outs, lines_, interleaved(lines_, width));
    const Tile box = chunk_.target_box(direct);
    const View<A> sums{chunk_.sums, interleaved(direct.tiling.tile, direct.sums_pitch)};
    const int64_t first = chunk_.block.first_panel(0, direct.panels(), width);
    const A* weights = chunk_.packed - kLine + plan_.packed_at;
    weights += first * kLinePoints * plan_.point_size();
    for (int64_t c = 0; c < box.size[kC]; c += width) {
      const int64_t lanes = min(width, box.size[kC] - c);
      for (int point = 0; point < kLinePoints; ++point, weights += plan_.point_size()) {
        multiply({points(point), rows, plan_.offsets, count, plan_.steps, weights, width, lanes,
                  products(point), outs, false, next_weights(weights, plan_.steps, width),
                  chunk_.upcoming});
      }
      if (!write_outputs(sums.from({0, 0, 0, 0, c}), lanes)) return false;
    }
    write_sums(direct.problem, chunk_.buffers, {box.origin, box.size}, sums);
    return true;
  }

 private:
  static constexpr int kTaps = kLinePoints + 1 - Outputs;

  A* points(int point) const { return scratch_ + plan_.points_at + point * plan_.point_pitch; }
  A* products(int point) const {
    const int64_t size = plan_.most_lines * plan_.direct.blocking.panel + kLine;
    return scratch_ + plan_.products_at + point * size;
  }

  // Whether none of a line's first `real` windows is far fainter than the line.
  static MSOPS_INLINE bool is_even(const V (&magnitudes)[kLinePoints], int64_t real) {
    A peaks[kLinePoints], greatest = 0;
    MSOPS_UNROLL
    for (int i = 0; i < kLinePoints; ++i) {
      peaks[i] = reduce_max(magnitudes[i]), greatest = max(greatest, peaks[i]);
    }
    bool even = true;
    MSOPS_UNROLL
    for (int i = 0; i < Outputs; ++i) {
      A window = peaks[i];
      MSOPS_UNROLL
      for (int k = 1; k < kTaps; ++k) window = max(window, peaks[i + k]);
      even &= i >= real || window * kMostContrast >= greatest;
    }
    return even;
  }

  MSOPS_NOINLINE bool read_source() const {
    const Problem& p = plan_.direct.problem;
    const int64_t axis = plan_.axis, channels = p.source_channels();
    Index size = lines_, stride = plan_.direct.staging.pitch;
    for (int i = kD; i <= kW; ++i) size[i] += i == axis ? 0 : p.axis(i).kernel - 1;
    const int64_t step = stride[axis], pitch = plan_.point_pitch, length = chunk_.tile.size[axis];
    stride[axis] *= Outputs;
    bool even = true;
    each_line(size, [&](const Index& line) MSOPS_INLINE_LAMBDA {
      const A* const cells = chunk_.staged + dot(line, stride);
      A* const to = points(0) + dot(line, plan_.pitch);
      V magnitudes[kLinePoints] = {};
      for (int64_t next = 0; next < channels; next += L) {
        const int64_t c = min(next, channels - L);
        V x[kLinePoints], t[kLinePoints];
        MSOPS_UNROLL
        for (int i = 0; i < kLinePoints; ++i) {
          x[i] = load(cells + i * step + c), magnitudes[i] = greater_magnitude(magnitudes[i], x[i]);
        }
        cells_to_points(x, t);
        MSOPS_UNROLL
        for (int i = 0; i < kLinePoints; ++i) store(to + i * pitch + c, t[i]);
      }
      even &= is_even(magnitudes, length - line[axis] * Outputs);
    });
    return even;
  }

  // Returns whether they are all finite.
  MSOPS_NOINLINE bool write_outputs(View<A> sums, int64_t lanes) const {
    const int64_t step = sums.stride[plan_.axis], width = plan_.direct.blocking.panel;
    const int64_t pitch = products(1) - products(0);
    sums.stride[plan_.axis] *= Outputs;
    const A* from = products(0);
    V test{};  // A product with 0 is NaN for inf and NaN alone.
    each_line(lines_, [&](const Index& line) MSOPS_INLINE_LAMBDA {
      A* const to = sums.from(line).data;
      for (int64_t c = 0; c < lanes; c += L) {
        V t[kLinePoints], y[Outputs], total{};
        MSOPS_UNROLL
        for (int i = 0; i < kLinePoints; ++i) t[i] = load(from + i * pitch + c);
        points_to_outputs<Outputs>(t, y);
        MSOPS_UNROLL
        for (int i = 0; i < Outputs; ++i) store(to + i * step + c, y[i]), total += y[i];
        test = fma(total, V{}, test);
      }
      from += width;
    });
    return !any(test != test);
  }

  const Lines& plan_;
  const Chunk& chunk_;
  A* const scratch_;
  Index lines_;
};

}  // namespace

MSOPS_KERNEL(winograd_lines, const Lines& plan, const Buffers& buffers) {
  const Direct& direct = plan.direct;
  const Memory& memory = direct.memory;
  A* const packed = memory.packed(buffers);
  A& suits = packed[1];  // Beside the mark that says whether the weights are finite.
  pack_if_needed(direct, buffers);
  if (memory.must_pack()) {
    suits = packed[0];
    for (int64_t group = 0; group < direct.problem.groups && suits; ++group) {
      suits = !has_dead_tap(direct.problem, buffers, group);
    }
    if (suits) transform_weights(plan, packed);
  }
  forget_tiles_at(memory, buffers, plan.points_at);
  return convolve(direct, buffers, [&](const Chunk& chunk) {
    const auto sum = [&](auto more) {
      return LineTile<decltype(more)::value + 1>(plan, chunk).sum();
    };
    if (!suits || !with_constant<5>(plan.outputs() - 1, sum)) sum_across_channels(direct, chunk);
  });
}
