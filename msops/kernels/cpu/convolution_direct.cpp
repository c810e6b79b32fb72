// The forward pass and the input gradient as implicit matrix products over staged tiles.
// Vectors run across the target's channels or, where those are few, along its pixels.
#include "convolution_plain.h"
#include "convolution_product.h"
#include "convolution_tile.h"

namespace {

struct Direct {
  Problem problem;
  Memory memory;
  Tiling tiling;
  Staging staging;
  Blocking blocking;
  Phases phases;
  const int64_t* steps;  // For each phase, the offsets in a window, in the weights' order.
  int64_t sums_pitch, sums_size;
  int64_t in_place;      // Sums go straight to the target.
  int64_t tiles_inner;   // Neighbouring chunks share their weights, and not their staged tile.
  int64_t chunk_cycles;

  int64_t panels() const { return ceil_div(problem.target_channels(), blocking.panel); }
  int64_t panel_size() const { return phases.taps() * problem.source_channels() * blocking.panel; }
  Span steps_of(const Phase& phase) const {
    const int64_t channels = problem.source_channels();
    return {phase.taps.first * channels, phase.taps.count * channels};
  }
};

// Packs the weights as [group][panel][phase][step][channel of the panel]. Returns whether all
// are finite.
bool pack_weights(const Direct& plan, const Buffers& buffers, A* packed) {
  const Problem& p = plan.problem;
  const int64_t width = plan.blocking.panel, size = plan.panel_size();
  Alarm alarm;
  parallel_items(p.groups * plan.panels(), size + 200, [&](int64_t item, int) {
    A* const panel = packed + item * size;
    const Span channels = block_of(item % plan.panels(), width, p.target_channels());
    if (channels.count < width) clear(panel, size);
    const auto filters = p.filters(buffers.input<T>(1), item / plan.panels());
    for (const Phase& phase : plan.phases) {
      if (phase.taps.count == 0) continue;
      Index first{0, 0, 0, 0, channels.first}, box{0, 0, 0, 0, channels.count};
      Index stride = filters.stride;
      const int reduced = p.channels_last ? kW : kN, shift = p.channels_last;
      for (int i = kD; i <= kW; ++i) {
        first[i] = phase.axis(i).first;
        box[i - shift] = phase.axis(i).count;
        stride[i - shift] = filters.stride[i] * phase.axis(i).step;
      }
      box[reduced] = p.source_channels(), stride[reduced] = filters.stride[kN];
      fetch({panel + plan.steps_of(phase).first * width, interleaved(box, width)},
            {filters.from(first).data, stride}, box);
    }
    if (!all_finite(panel, size)) alarm.raise();
  });
  return !alarm.raised();
}

// One chunk: a tile, with its windows staged, and a block of the target's channels.
struct Chunk {
  Tile tile;
  Block block;
  const A* windows;
  const A* packed;
  A* sums;
  int64_t* tables;
  View<T> target;
  Epilogue epilogue;

  // Calls body(windows, weights, channel, count) for each panel. `channel` counts from the block.
  template <class Body>
  MSOPS_INLINE void each_panel(const Direct& plan, int64_t group, Span steps, Body body) const {
    const int64_t width = plan.blocking.panel;
    const int64_t panel = (block.groups.first + group) * plan.panels() + block.channels.first / width;
    const A* weights = packed + panel * plan.panel_size() + steps.first * width;
    const A* first = windows + group * plan.problem.source_channels() * plan.staging.advance[kC];
    for (int64_t c = 0; c < block.channels.count; c += width, weights += plan.panel_size()) {
      body(first, weights, group * block.channels.count + c, min(width, block.channels.count - c));
    }
  }
};

void sum_across_channels(const Direct& plan, const Chunk& chunk) {
  const Index target_size = plan.problem.target_size();
  Tile box = plan.phases.first->box_of(chunk.tile, target_size);
  box.origin[kC] = chunk.block.first(plan.problem.target_channels());
  box.size[kC] = chunk.block.count();
  View<A> sums{chunk.sums, interleaved(box.size, plan.sums_pitch)};
  if (plan.in_place) {
    sums = {reinterpret_cast<A*>(chunk.target.from(box.origin).data), chunk.target.stride};
  }
  int64_t *rows = chunk.tables, *outs = rows + plan.tiling.tile.pixels();
  for (const Phase& phase : plan.phases) {
    const Index size = phase.size_in(chunk.tile, target_size);
    if (size.pixels() == 0) continue;
    const View<A> cells = phase.cells_of(sums);
    list_pixels(rows, size, plan.staging.advance);
    list_pixels(outs, size, cells.stride);
    const Span steps = plan.steps_of(phase);
    const int64_t width = plan.blocking.panel;
    for (int64_t group = 0; group < chunk.block.groups.count; ++group) {
      chunk.each_panel(plan, group, steps, [&](auto windows, auto weights, auto channel, auto lanes) {
        multiply<Table>({windows, {rows}, {plan.steps + steps.first}, size.pixels(), steps.count,
                         weights, width, lanes, cells.data + channel, {outs}, false,
                         next_weights(weights, steps.count, width)});
      });
    }
  }
  if (plan.in_place && chunk.epilogue.empty()) return;
  emit(chunk.target, box.origin, sums, box.size, chunk.epilogue);
}

// sums[row * pitch + at[j] + lane] = sum over k of weights[k][row] * windows[steps[k] + at[j] + lane]
template <int Rows, int Vectors>
MSOPS_INLINE void multiply_planes(const A* windows, const int64_t* at, const int64_t* steps,
                                  int64_t step_count, const A* weights, A* sums_out, int64_t pitch,
                                  bool add) {
  const A* pixels[Vectors];
  MSOPS_UNROLL
  for (int j = 0; j < Vectors; ++j) pixels[j] = windows + at[j];
  V sums[Rows][Vectors];
  each_sum<Rows, Vectors>([&](int i, int j) MSOPS_INLINE_LAMBDA { sums[i][j] = V{}; });
  for (int64_t k = 0; k < step_count; ++k, weights += Rows) {
    const int64_t step = steps[k];
    add_outer_product(
        sums, [&](int i) MSOPS_INLINE_LAMBDA { return splat<V>(weights[i]); },
        [&](int j) MSOPS_INLINE_LAMBDA { return load(pixels[j] + step); });
  }
  A* outs[Vectors];
  MSOPS_UNROLL
  for (int j = 0; j < Vectors; ++j) outs[j] = sums_out + (pixels[j] - windows);
  if (add) {
    each_sum<Rows, Vectors>([&](int i, int j) MSOPS_INLINE_LAMBDA {
      sums[i][j] += load(outs[j] + i * pitch);
    });
  }
  each_sum<Rows, Vectors>([&](int i, int j) MSOPS_INLINE_LAMBDA {
    store(outs[j] + i * pitch, sums[i][j]);
  });
}

constexpr int kMostPlanes = 6;
constexpr int64_t kMostPlanarSteps = 160;

// One phase of one group. The sums lie as the staged pixels do, a plane for each channel.
template <int Rows>
MSOPS_NOINLINE void sum_planes(const Direct& plan, const Chunk& chunk, int64_t group, Span steps,
                               int64_t vectors) {
  constexpr int kVectors = min(8, kSums / Rows);
  int64_t* const at = chunk.tables;
  for (int64_t j = vectors; j % kVectors; ++j) at[j] = at[j - 1];  // Summed twice, harmlessly.
  const int64_t block = steps_per_block(steps.count, kMostPlanarSteps), pitch = plan.sums_pitch;
  const int64_t panels = ceil_div(chunk.block.channels.count, Rows), size = plan.panel_size();
  const int64_t first_panel =
      (chunk.block.groups.first + group) * plan.panels() + chunk.block.channels.first / Rows;
  const A* const weights = chunk.packed + first_panel * size + steps.first * Rows;
  const A* const windows =
      chunk.windows + group * plan.problem.source_channels() * plan.staging.advance[kC];
  A* const sums = chunk.sums;
  int64_t k = 0;
  do {
    const int64_t count = min(block, steps.count - k), *offsets = plan.steps + steps.first + k;
    for (int64_t j = 0; j < vectors; j += kVectors) {
      for (int64_t panel = 0; panel < panels; ++panel) {
        multiply_planes<Rows, kVectors>(windows, at + j, offsets, count,
                                        weights + panel * size + k * Rows,
                                        sums + panel * Rows * pitch, pitch, k > 0);
      }
    }
  } while ((k += block) < steps.count);
}

void sum_along_pixels(const Direct& plan, const Chunk& chunk) {
  const auto sum = with_constant<kMostPlanes>(
      plan.blocking.panel, [](auto rows) { return &sum_planes<decltype(rows)::value>; });
  const Index target_size = plan.problem.target_size();
  View<const A> sums{chunk.sums, plan.staging.advance};
  sums.stride[kC] = plan.sums_pitch;
  for (const Phase& phase : plan.phases) {
    Index size = phase.size_in(chunk.tile, target_size), origin = chunk.tile.origin;
    if (size.pixels() == 0) continue;
    const int64_t vectors = list_vectors(chunk.tables, size, sums.stride);
    Chunk part = chunk;
    for (int64_t group = 0; group < chunk.block.groups.count; ++group) {
      sum(plan, part, group, plan.steps_of(phase), vectors);
      part.sums += chunk.block.channels.count * plan.sums_pitch;
    }
    origin[kC] = chunk.block.first(plan.problem.target_channels());
    size[kC] = chunk.block.count();
    emit(phase.cells_of(chunk.target), origin, sums, size, chunk.epilogue);
  }
}

int convolve(const Direct& plan, const Buffers& buffers, void (*sum)(const Direct&, const Chunk&)) {
  const Problem& p = plan.problem;
  // The first line of the packed weights says whether they are finite.
  A* const packed = plan.memory.packed(buffers);
  if (plan.memory.must_pack()) *packed = pack_weights(plan, buffers, packed + kLine);
  if (plan.memory.pack_only) return 0;

  const Blocking& blocking = plan.blocking;
  const int64_t panel_blocks = ceil_div(plan.panels(), blocking.panels);
  const int64_t group_blocks = ceil_div(p.groups, blocking.groups);
  const int64_t staged_tiles = plan.tiling.count() * group_blocks;
  forget_tiles(plan.memory, buffers);
  parallel_items(staged_tiles * panel_blocks, plan.chunk_cycles, [&](int64_t item, int worker) {
    const int64_t key = plan.tiles_inner ? item % staged_tiles : item / panel_blocks;
    Block block;
    block.channels = block_of(plan.tiles_inner ? item / staged_tiles : item % panel_blocks,
                              blocking.panels * blocking.panel, p.target_channels());
    int64_t index = key;
    block.groups = block_of(take_digit(index, group_blocks), blocking.groups, p.groups);
    const Tile tile = plan.tiling[index];
    const Span channels{block.groups.first * p.source_channels(),
                        block.groups.count * p.source_channels()};
    A* const scratch = plan.memory.scratch(buffers, worker);
    A* const sums = scratch + kHeldSize + plan.staging.size;
    const A* windows =
        stage(plan.staging, p.source(buffers), p.source_size(), tile, channels, key, scratch);
    sum(plan, {tile, block, windows, packed + kLine, sums,
               reinterpret_cast<int64_t*>(sums + plan.sums_size), p.target(buffers),
               p.epilogue(buffers)});
  });
  if (!*packed) recompute_nans(p, buffers);  // Such weights met the zeros of the padding.
  return 0;
}

}  // namespace

MSOPS_KERNEL(across_channels, const Direct& plan, const Buffers& buffers) {
  return convolve(plan, buffers, sum_across_channels);
}

MSOPS_KERNEL(along_pixels, const Direct& plan, const Buffers& buffers) {
  return convolve(plan, buffers, sum_along_pixels);
}

MSOPS_KERNEL(plain, const Problem& problem, const Buffers& buffers) {
  compute_plainly(problem, buffers, false);
  return 0;
}
