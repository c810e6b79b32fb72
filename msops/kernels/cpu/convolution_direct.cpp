// The forward pass and the input gradient as implicit matrix products over staged tiles.
// Vectors run across the target's channels or, where those are few, along its pixels.
#include "convolution_plain.h"
#include "convolution_product.h"
#include "convolution_tile.h"

namespace {

// Each of these steps reads a cache line of its own, and a block of them must stay in L1.
constexpr int64_t kMostPlanarSteps = 160;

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
  int64_t prefetch;      // The tensors are too large to be in the cache already.
  int64_t chunk_cycles;

  int64_t panels() const { return ceil_div(problem.target_channels(), blocking.panel); }
  int64_t panel_blocks() const { return ceil_div(panels(), blocking.panels); }
  int64_t group_blocks() const { return ceil_div(problem.groups, blocking.groups); }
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

// A tile, and a block of the target's channels.
struct Place {
  Tile tile;
  Block block;
  int64_t key;  // Equal for places that stage the same cells.

  Place(const Direct& plan, int64_t item) {
    const Problem& p = plan.problem;
    const int64_t keys = plan.tiling.count() * plan.group_blocks(), blocks = plan.panel_blocks();
    key = plan.tiles_inner ? item % keys : item / blocks;
    block.channels = block_of(plan.tiles_inner ? item / keys : item % blocks,
                              plan.blocking.panels * plan.blocking.panel, p.target_channels());
    block.groups = block_of(key % plan.group_blocks(), plan.blocking.groups, p.groups);
    tile = plan.tiling[key / plan.group_blocks()];
  }

  Span sources(const Problem& p) const {
    return {block.groups.first * p.source_channels(), block.groups.count * p.source_channels()};
  }

  Tile target_box(const Direct& plan) const {
    const Tile box = plan.phases.first->box_of(tile, plan.problem.target_size());
    return box.with(block.span(plan.problem.target_channels()));
  }
};

// A place with its windows staged.
struct Chunk : Place {
  const A* staged;
  const A* packed;
  A* sums;
  int64_t* tables;
  View<T> target;
  Epilogue epilogue;
  Upcoming& upcoming;

  View<A> target_as_sums(const Tile& box) const {
    return {reinterpret_cast<A*>(target.from(box.origin).data), target.stride};
  }

  const A* windows(const Direct& plan, int64_t group) const {
    return staged + group * plan.problem.source_channels() * plan.staging.advance[kC];
  }

  // Those of the block's first panel. The next panels follow at `panel_size`.
  const A* weights(const Direct& plan, int64_t group, Span steps) const {
    const int64_t width = plan.blocking.panel;
    const int64_t panel = block.first_panel(group, plan.panels(), width);
    return packed + panel * plan.panel_size() + steps.first * width;
  }
};

void sum_across_channels(const Direct& plan, const Chunk& chunk) {
  const Tile box = chunk.target_box(plan);
  const View<A> sums = plan.in_place ? chunk.target_as_sums(box)
                                     : View<A>{chunk.sums, interleaved(box.size, plan.sums_pitch)};
  int64_t *rows = chunk.tables, *outs = rows + plan.tiling.tile.pixels();
  const int64_t width = plan.blocking.panel, channels = chunk.block.channels.count;
  for (const Phase& phase : plan.phases) {
    const Index size = phase.size_in(chunk.tile, plan.problem.target_size());
    if (size.pixels() == 0) continue;
    const View<A> cells = phase.cells_of(sums);
    list_pixels(rows, size, plan.staging.advance);
    list_pixels(outs, size, cells.stride);
    const Span steps = plan.steps_of(phase);
    // In planes, only the taps of one row share a cache line.
    const bool crowded = !plan.problem.channels_last && phase.axis(kW).count == 1;
    const int64_t most_steps = crowded ? kMostPlanarSteps : kMostSteps;
    for (int64_t group = 0; group < chunk.block.groups.count; ++group) {
      const A* weights = chunk.weights(plan, group, steps);
      for (int64_t c = 0; c < channels; c += width, weights += plan.panel_size()) {
        multiply({chunk.windows(plan, group), rows, plan.steps + steps.first,
                         size.pixels(), steps.count, weights, width, min(width, channels - c),
                         cells.data + group * channels + c, outs, false,
                         next_weights(weights, steps.count, width), chunk.upcoming, most_steps});
      }
    }
  }
  if (plan.in_place && chunk.epilogue.empty()) return;
  emit(chunk.target, box.origin, sums, box.size, chunk.epilogue);
}

// sums[i * pitch + to[j] + lane] = sum over k of weights[k][i] * windows[steps[k] + at[j] + lane]
template <int Rows, int Vectors>
MSOPS_INLINE void multiply_planes(const A* windows, const int64_t* at, const int64_t* steps,
                                  int64_t step_count, const A* weights, A* sums_out,
                                  const int64_t* to, int64_t pitch, bool add) {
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
  for (int j = 0; j < Vectors; ++j) outs[j] = sums_out + to[j];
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

// The vectors of a tile: where each starts in the staged tile, and in the planes of its sums.
struct Vectors {
  int64_t *at, *to, count;
  View<A> sums;
};

// One phase of one group.
template <int Rows>
MSOPS_NOINLINE void sum_planes(const Direct& plan, const Chunk& chunk, int64_t group, Span steps,
                               const Vectors vectors) {
  constexpr int kVectors = min(8, kSums / Rows);
  int64_t *const at = vectors.at, *const to = vectors.to;
  for (int64_t j = vectors.count; j % kVectors; ++j) {
    at[j] = at[j - 1], to[j] = to[j - 1];  // Summed twice, harmlessly.
  }
  const int64_t block = steps_per_block(steps.count, kMostPlanarSteps);
  const int64_t panels = ceil_div(chunk.block.channels.count, Rows), size = plan.panel_size();
  const A *weights = chunk.weights(plan, group, steps), *windows = chunk.windows(plan, group);
  const int64_t pitch = vectors.sums.stride[kC];
  A* const sums = vectors.sums.data + group * chunk.block.channels.count * pitch;
  int64_t k = 0;
  do {
    const int64_t count = min(block, steps.count - k), *offsets = plan.steps + steps.first + k;
    for (int64_t j = 0; j < vectors.count; j += kVectors) {
      for (int64_t panel = 0; panel < panels; ++panel) {
        multiply_planes<Rows, kVectors>(windows, at + j, offsets, count,
                                        weights + panel * size + k * Rows,
                                        sums + panel * Rows * pitch, to + j, pitch, k > 0);
        chunk.upcoming.advance(Rows * kVectors * count);
      }
    }
  } while ((k += block) < steps.count);
}

void sum_along_pixels(const Direct& plan, const Chunk& chunk) {
  const auto sum = with_constant<kMostPlanes>(
      plan.blocking.panel, [](auto rows) { return &sum_planes<decltype(rows)::value>; });
  const Span channels = chunk.block.span(plan.problem.target_channels());
  for (const Phase& phase : plan.phases) {
    const Index size = phase.size_in(chunk.tile, plan.problem.target_size());
    if (size.pixels() == 0) continue;
    const Tile box = Tile{chunk.tile.origin, size}.with(channels);
    Vectors vectors{chunk.tables, chunk.tables, 0, {chunk.sums, plan.staging.advance}};
    if (plan.in_place) {
      vectors.sums = chunk.target_as_sums(box);
      vectors.to += plan.tiling.tile.pixels() + 8;
      vectors.count = list_row_vectors(vectors.at, size, plan.staging.advance);
      list_row_vectors(vectors.to, size, vectors.sums.stride);
    } else {  // The sums lie as the staged pixels do.
      vectors.sums.stride[kC] = plan.sums_pitch;
      vectors.count = list_vectors(vectors.at, size, plan.staging.advance);
    }
    for (int64_t group = 0; group < chunk.block.groups.count; ++group) {
      sum(plan, chunk, group, plan.steps_of(phase), vectors);
    }
    if (plan.in_place && chunk.epilogue.empty()) return;
    emit(phase.cells_of(chunk.target), box.origin, vectors.sums, box.size, chunk.epilogue);
  }
}

// What a worker will most likely touch once the sums of `here` are done.
void look_ahead(const Direct& plan, const Buffers& buffers, const Place& here, const Place& next,
                Upcoming& upcoming) {
  const Problem& p = plan.problem;
  const Tile target = (plan.in_place ? next : here).target_box(plan);
  if (next.key != here.key) {
    const Tile source = box_under(plan.phases, p.source_size(), next.tile.with(next.sources(p)));
    upcoming.add(p.source(buffers).from(source.origin), source.size);
  }
  const View<T> box = p.target(buffers).from(target.origin);
  upcoming.add(box, target.size);
  if (const T* residual = p.epilogue(buffers).residual) {
    upcoming.add({residual + dot(target.origin, box.stride), box.stride}, target.size);
  }
}

int convolve(const Direct& plan, const Buffers& buffers, void (*sum)(const Direct&, const Chunk&)) {
  const Problem& p = plan.problem;
  // The first line of the packed weights says whether they are finite.
  A* const packed = plan.memory.packed(buffers);
  if (plan.memory.must_pack()) *packed = pack_weights(plan, buffers, packed + kLine);
  if (plan.memory.pack_only) return 0;

  const int64_t chunks = plan.tiling.count() * plan.group_blocks() * plan.panel_blocks();
  forget_tiles(plan.memory, buffers);
  parallel_items(chunks, plan.chunk_cycles, [&](int64_t item, int worker) {
    const Place place(plan, item);
    Upcoming upcoming(place.tile.size.pixels() * plan.phases.taps() * place.sources(p).count *
                      place.block.channels.count / L);
    if (plan.prefetch) {
      look_ahead(plan, buffers, place, Place(plan, min(item + 1, chunks - 1)), upcoming);
    }
    A* const scratch = plan.memory.scratch(buffers, worker);
    A* const sums = scratch + kHeldSize + plan.staging.size;
    const A* staged = stage(plan.staging, p.source(buffers), p.source_size(), place.tile,
                            place.sources(p), place.key, scratch);
    sum(plan, {place, staged, packed + kLine, sums,
               reinterpret_cast<int64_t*>(sums + plan.sums_size), p.target(buffers),
               p.epilogue(buffers), upcoming});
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
