// Turns Winograd's points into the target, and replaces the outputs that it cannot be trusted with.
// An empty window gives zero, and a faint one with few values is summed on the spot. Any other
// faint window, or an output that is not finite, is summed directly afterwards.
#pragma once

#include "filter_points.h"
#include "output.h"

namespace {

// Sums the window of one output over the values that are not zero, for one strip's channels.
// Returns false if there are too many of those for scalar code.
MSOPS_NOINLINE bool sum_sparse_window(const Job& job, const Index& output, int64_t channels,
                                      const A* window_peaks, A* sums) {
  constexpr int kMostTerms = 12;
  const Problem& p = job.plan.problem;
  const View<const T> source = p.source(job.buffers);
  const View<const T> filters = p.filters(job.buffers.input<T>(1), job.group);
  const int64_t sources = p.source_channels(), depth = job.plan.depth();
  const Index corner = job.window_corner(output);
  int terms = 0;
  clear(sums, channels);
  for (int64_t cell = 0; cell < 9 * depth; ++cell) {
    if (window_peaks[cell % 3 * kPeakColumn + cell / 3 % 3] == 0) continue;
    const Index pixel = job.window_pixel(corner, cell);
    if (pixel[kD] < 0 || pixel[kD] >= p.source_size()[kD]) continue;
    const T* const values = source.from(pixel).data;
    const int64_t tap = job.turned(cell);
    for (int64_t c = 0; c < sources; ++c) {
      const A value = values[c * source.stride[kC]];
      if (value == 0) continue;
      if (++terms > kMostTerms) return false;
      const T* const weights = filters.from({c, 0, 0, tap, output[kC]}).data;
      for (int64_t k = 0; k < channels; ++k) sums[k] += value * A(weights[k * filters.stride[kC]]);
    }
  }
  return true;
}

// Adds the products of one wild weight to the sums of a box that has its channel.
MSOPS_NOINLINE void add_wild_products(const Job& job, const Index& place, const Cells& box, A* sums,
                                      const Index& stride) {
  const Problem& p = job.plan.problem;
  const A weight = *p.filters(job.buffers.input<T>(1), job.group).from(place).data;
  const View<const T> source = p.source(job.buffers);
  const Index size = p.source_size();
  Index pixel = job.window_pixel(job.window_corner(box.origin), job.turned(place[kW]));
  pixel[kC] += place[kN];
  if (pixel[kD] < 0 || pixel[kD] >= size[kD]) return;
  const Span rows = inside(pixel[kH], box.step[kH], box.size[kH], size[kH]);
  const Span columns = inside(pixel[kW], box.step[kW], box.size[kW], size[kW]);
  const int64_t first = dot(pixel, source.stride);
  const Index step = stepped(source.stride, box.step);
  for (int64_t h = rows.first; h < rows.end(); ++h) {
    for (int64_t w = columns.first; w < columns.end(); ++w) {
      const A value = source.data[first + h * step[kH] + w * step[kW]];
      sums[h * stride[kH] + w * stride[kW]] += value * weight;
    }
  }
}

void finish_sums(const Job& job, const Cells& box, const View<A>& sums) {
  const Problem& p = job.plan.problem;
  for (int64_t i = 0; i < job.wild.count; ++i) {
    const Index& place = job.wild.places[i];
    const int64_t channel = job.group * p.target_channels() + place[kC] - box.origin[kC];
    if (channel < 0 || channel >= box.size[kC]) continue;
    add_wild_products(job, place, box, sums.data + channel, sums.stride);
  }
  write_sums(p, job.buffers, box, sums);
}

// `pixels` holds the outputs of the strip's tile number `tile`.
MSOPS_NOINLINE void mend_tile(const Job& job, const Strip& strip, const Cells& real, int64_t tile,
                              const A* peaks, Verdict& verdict, A* pixels) {
  for (unsigned left = verdict.empty; left; left &= left - 1) {
    const int output = __builtin_ctz(left);
    A* const pixel = pixels + output % 4 * kStripRow + output / 4 * kStripChannels;
    MSOPS_UNROLL
    for (int c = 0; c < kStripChannels; c += L) store(pixel + c, in_register(V{}));
  }
  for (unsigned left = verdict.faint; left; left &= left - 1) {
    const int row = __builtin_ctz(left) % 4, column = __builtin_ctz(left) / 4;
    if (row >= real.size[kH] || 4 * tile + column >= real.size[kW]) continue;
    Index output = strip.origin;
    output[kH] += row * real.step[kH];
    output[kW] += (4 * tile + column) * real.step[kW];
    if (!sum_sparse_window(job, output, strip.channels.count, peaks + column * kPeakColumn + row,
                           pixels + row * kStripRow + column * kStripChannels)) {
      return verdict.reject(left);
    }
  }
}

MSOPS_NOINLINE uint32_t outputs_not_finite(const A* pixels, int64_t channels) {
  uint32_t outputs = 0;
  for (int output = 0; output < 16; ++output) {
    const A* const pixel = pixels + output % 4 * kStripRow + output / 4 * kStripChannels;
    outputs |= uint32_t{!all_finite(pixel, channels)} << output;
  }
  return outputs;
}

// `points` starts at the first of these tiles, and at channel 0.
MSOPS_NOINLINE void write_target(const Job& job, Span tiles, Span channels, const Points points,
                                 int worker, const Guard& guard) {
  A* const cells = job.strip_of(worker);
  job.each_strip(tiles, channels, kStripChannels, [&](const Strip strip) {
    const Cells real = job.target_cells(strip);
    for (int64_t tile = 0; tile < strip.tiles.count; ++tile) {
      A* const pixels = cells + 4 * tile * kStripChannels;
      V tests[4] = {};  // A product with 0 is NaN for inf and NaN alone.
      for (int64_t c = 0; c < strip.channels.count; c += L) {
        const Points first = points.from(strip.tiles.first + tile, strip.origin[kC] + c);
        const auto read = [&](int row, int column)
                              MSOPS_INLINE_LAMBDA { return load(first.at(6 * row + column)); };
        transform<OutputStep>(read, [&](int row, int column, V v) MSOPS_INLINE_LAMBDA {
          store(pixels + row * kStripRow + column * kStripChannels + c, v);
          tests[column] = fma(v, V{}, tests[column]);
        });
      }
      const int64_t index = tiles.first + strip.tiles.first + tile;
      Verdict& verdict = guard.verdict_of(index);
      if (any(tests[0] + tests[1] != tests[2] + tests[3])) {
        verdict.reject(outputs_not_finite(pixels, strip.channels.count));
      }
      if (verdict.empty | verdict.faint) {
        mend_tile(job, strip, real, tile, guard.peaks_of(index), verdict, pixels);
      }
    }
    finish_sums(job, real, {cells, kStripStride});
  });
}

// The rejected outputs of a batch, summed directly. An item is a few tiles and one panel of target
// channels. It reads the filters piece by piece from the tensor, so nothing is packed in advance.
class DirectTiles {
 public:
  // The sums are the same however the tiles are shared among `workers`.
  DirectTiles(const Job& job, Span batch, const Guard& guard, int64_t workers)
      : job_(job), guard_(guard) {
    for (int64_t tile = batch.first; tile < batch.end(); ++tile) {
      if (guard.verdict_of(tile).rejected) tiles_[count_++] = tile;
    }
    if (count_) together_ = min(ceil_div(count_ * panels(), workers), kTogether);
  }

  int64_t items() const { return count_ ? ceil_div(count_, together_) * panels() : 0; }

  MSOPS_NOINLINE void sum(int64_t item, int worker) const {
    const Winograd& plan = job_.plan;
    const Span tiles = block_of(item / panels(), together_, count_);
    A* const weights = job_.strip_of(worker);
    A* const cells = weights + kWeightsSize;
    A* const sums = cells + kTogether * kCellsSize;
    int64_t rows[16 * kTogether], outs[16 * kTogether], steps[9 * kChannels];
    const Span targets = block_of(item % panels(), kPanel, plan.problem.target_channels());
    Cells boxes[kTogether];
    int64_t outputs = 0;
    for (int64_t i = 0; i < tiles.count; ++i) {
      const Index corner = bound_rejected(tiles_[tiles.first + i], targets, boxes[i]);
      for (int64_t h = 0; h < boxes[i].size[kH]; ++h) {
        for (int64_t w = 0; w < boxes[i].size[kW]; ++w, ++outputs) {
          rows[outputs] =
              i * kCellsSize + dot({0, 0, corner[kH] + h, corner[kW] + w}, kCellsStride);
          outs[outputs] = (16 * i + 4 * h + w) * kPanel;
        }
      }
    }
    if (outputs == 0) return;
    const int64_t pieces = FilterPiece::count(plan) / panels();
    for (int64_t index = 0; index < pieces; ++index) {
      const FilterPiece piece(plan, item % panels() * pieces + index);
      piece.fetch_into(weights, job_);
      if (job_.wild.count) piece.tame(weights, [](const Index&) {});
      list_steps(piece, steps);
      Upcoming upcoming(outputs * 9 * piece.sources.count * kMostVectors);
      if (index + 1 < pieces) {
        const FilterPiece next(plan, item % panels() * pieces + index + 1);
        expect(upcoming, next.of(job_, job_.buffers.input<T>(1)), next.size);
      }
      for (int64_t i = 0; i < tiles.count; ++i) {
        stage(tiles_[tiles.first + i], piece, cells + i * kCellsSize);
      }
      multiply({cells, rows, steps, outputs, 9 * piece.sources.count, weights, kPanel,
                piece.targets.count, sums, outs, index > 0, Ahead{}, upcoming});
    }
    for (int64_t i = 0; i < tiles.count; ++i) {
      finish_sums(job_, boxes[i], {sums + 16 * i * kPanel, {0, 0, 4 * kPanel, kPanel, 1}});
    }
  }

 private:
  static constexpr int64_t kTogether = 8, kChannels = FilterPiece::kChannels;
  static constexpr int64_t kWeightsSize = 9 * kChannels * kPanel, kCellsSize = 36 * kChannels;
  static constexpr Index kCellsStride{0, 0, 6 * kChannels, kChannels, 1};
  static_assert(kWeightsSize + kTogether * (kCellsSize + 16 * kPanel) <= kStripSize);

  int64_t panels() const { return ceil_div(job_.plan.problem.target_channels(), kPanel); }

  Strip strip_of(int64_t tile, Span channels) const {
    Strip only;
    job_.each_strip({tile, 1}, channels, channels.count, [&](const Strip& strip) { only = strip; });
    return only;
  }

  // Sets `box` to the target's cells around a tile's rejected outputs, and returns where it starts
  // in the tile.
  Index bound_rejected(int64_t tile, Span channels, Cells& box) const {
    const uint32_t rejected = guard_.verdict_of(tile).rejected;
    const uint32_t rows = (rejected | rejected >> 4 | rejected >> 8 | rejected >> 12) & 15;
    const auto highest = [](uint32_t bits) { return 31 - __builtin_clz(bits); };
    const Index first{0, 0, __builtin_ctz(rows), __builtin_ctz(rejected) / 4};
    const Index last{0, 0, highest(rows), highest(rejected) / 4};
    box = job_.target_cells(strip_of(tile, channels));
    for (int axis = kH; axis <= kW; ++axis) {
      box.origin[axis] += first[axis] * box.step[axis];
      box.size[axis] = max(min(box.size[axis], last[axis] + 1) - first[axis], 0);
    }
    return first;
  }

  // The offset in a window of each of the piece's rows. The input gradient turns the filters round.
  void list_steps(const FilterPiece& piece, int64_t* steps) const {
    for (int64_t tap = 0; tap < 9; ++tap) {
      const int64_t cell = job_.plan.problem.backward() ? 8 - tap : tap;
      for (int64_t c = 0; c < piece.sources.count; ++c) {
        const int64_t step = (tap * piece.cell_step + c * piece.channel_step) / kPanel;
        steps[step] = dot({0, 0, cell / 3, cell % 3, c}, kCellsStride);
      }
    }
  }

  void stage(int64_t tile, const FilterPiece& piece, A* cells) const {
    const Clipped<const T> real =
        job_.source(strip_of(tile, piece.sources), piece.source_tap(job_.plan));
    if (real.size.pixels() < 36) clear(cells, kCellsSize);
    fetch(View<A>{cells, kCellsStride}.from({0, 0, real.row, real.column}), real.view, real.size);
  }

  const Job& job_;
  const Guard& guard_;
  int64_t tiles_[MOST_BATCH_TILES];
  int64_t count_ = 0, together_ = kTogether;
};

}  // namespace
