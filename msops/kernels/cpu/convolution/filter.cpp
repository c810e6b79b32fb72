// The filter gradient as an implicit matrix product over staged tiles of x and dy.
// Vectors run across the channels of dy or, where those are few, along its pixels.
#include "plain.h"
#include "../gemm/product.h"
#include "splits.h"
#include "tile.h"

namespace {

struct Filter {
  Problem problem;
  Memory memory;
  Tiling tiling;
  Staging staging;
  Blocking blocking;
  Phases phases;
  Splits splits;
  int64_t inputs_block;  // The channels of x that a chunk takes from each group.
  const int64_t* taps;   // Their offsets in a window.
  int64_t errors_pitch, errors_size;
  int64_t prefetch;      // The tensors are too large to be in the cache already.

  int64_t panels() const { return ceil_div(problem.outputs, blocking.panel); }
  int64_t cells() const { return problem.inputs * problem.taps(); }  // In one filter.
  int64_t panel_size() const { return cells() * blocking.panel; }

  // After the staged tile, a worker's scratch has the size of its box of dy, that box, and tables.
  A* errors_in(A* scratch) const { return scratch + kHeldSize + staging.size + kLine; }
  Index& errors_held(A* scratch) const {
    return *reinterpret_cast<Index*>(errors_in(scratch) - kLine);
  }
};

// One tile's part in a block of a partial sum, which lies as [group][panel][cell][channel].
struct Chunk {
  Tile tile;
  Block block;
  View<const T> dy;
  const A* windows;
  A* errors;
  int64_t cell_count;
  const int64_t *cells, *outs;  // The offsets of the block's cells, in a window and in a panel.
  int64_t* pixels;
  A* partial;
  bool add;
  Upcoming& upcoming;

  // Calls body(windows, channel, count, sums) for each panel. `channel` counts from the block.
  template <class Body>
  MSOPS_INLINE void each_panel(const Filter& plan, Body body) const {
    const int64_t width = plan.blocking.panel, count = block.channels.count;
    for (int64_t group = 0; group < block.groups.count; ++group) {
      const A* first = windows + group * plan.problem.inputs * plan.staging.advance[kC];
      A* sums = partial + block.first_panel(group, plan.panels(), width) * plan.panel_size();
      for (int64_t c = 0; c < count; c += width, sums += plan.panel_size()) {
        body(first, group * count + c, min(width, count - c), sums);
      }
    }
  }
};

void sum_across_channels(const Filter& plan, const Chunk& chunk) {
  const Index& size = chunk.tile.size;
  fetch({chunk.errors, interleaved(size, plan.errors_pitch)}, chunk.dy, size);
  list_pixels(chunk.pixels, size, plan.staging.advance);
  chunk.each_panel(plan, [&](const A* windows, int64_t channel, int64_t lanes, A* sums) {
    multiply({windows, chunk.cells, chunk.pixels, chunk.cell_count, size.pixels(),
                     chunk.errors + channel, plan.errors_pitch, lanes, sums, chunk.outs,
                     chunk.add, {}, chunk.upcoming});
  });
}

// The dot products of `Rows` planes of errors with the windows' cells, several cells at a time.
template <int Rows>
MSOPS_NOINLINE void dot_planes(const Chunk& chunk, const A* windows, const A* errors, int64_t pitch,
                               int64_t vectors, A* totals) {
  constexpr int kCells = min(9, kSums / Rows);
  constexpr int64_t kRun = 256;  // The most terms in one lane's sum, so that it does not drift.
  for (int64_t first = 0; first < chunk.cell_count; first += kCells) {
    const int64_t count = min(kCells, chunk.cell_count - first);
    const A* cells[kCells];
    MSOPS_UNROLL
    for (int j = 0; j < kCells; ++j) cells[j] = windows + chunk.cells[first + min(j, count - 1)];
    A dots[kCells][Rows] = {};
    for (int64_t done = 0; done < vectors; done += kRun) {
      V sums[Rows][kCells];
      each_sum<Rows, kCells>([&](int i, int j) MSOPS_INLINE_LAMBDA { sums[i][j] = V{}; });
      const int64_t *next = chunk.pixels + done, *const end = next + min(kRun, vectors - done);
      for (; next < end; ++next) {
        const int64_t at = *next;
        add_outer_product(
            sums, [&](int i) MSOPS_INLINE_LAMBDA { return load(errors + i * pitch + at); },
            [&](int j) MSOPS_INLINE_LAMBDA { return load(cells[j] + at); });
      }
      each_sum<Rows, kCells>([&](int i, int j) MSOPS_INLINE_LAMBDA {
        dots[j][i] += reduce_add(sums[i][j]);
      });
    }
    chunk.upcoming.advance(Rows * count * vectors);
    for (int j = 0; j < count; ++j) {
      A* const total = totals + chunk.outs[first + j];
      for (int i = 0; i < Rows; ++i) total[i] = chunk.add ? total[i] + dots[j][i] : dots[j][i];
    }
  }
}

// The errors lie as the staged pixels do, with zeros in the gaps.
void sum_along_pixels(const Filter& plan, const Chunk& chunk) {
  View<A> errors{chunk.errors, plan.staging.advance};
  const int64_t pitch = errors.stride[kC] = plan.errors_pitch;
  fetch(errors, chunk.dy, chunk.tile.size);
  const int64_t vectors = list_vectors(chunk.pixels, chunk.tile.size, errors.stride);
  const auto dot = with_constant<kVectorRegisters / 16 + 2>(
      plan.blocking.panel, [](auto rows) { return &dot_planes<decltype(rows)::value>; });
  chunk.each_panel(plan, [&](const A* windows, int64_t channel, int64_t, A* sums) {
    dot(chunk, windows, errors.data + channel * pitch, pitch, vectors, sums);
  });
}

// Lists the cells that some input channels have in a filter, in the order of the staged tile.
void list_cells(const Filter& plan, Span inputs, int64_t* cells, int64_t* outs) {
  const Problem& p = plan.problem;
  const int64_t taps = p.taps(), width = plan.blocking.panel, pitch = plan.staging.advance[kC];
  for (int64_t tap = 0; tap < taps; ++tap) {
    for (int64_t c = 0; c < inputs.count; ++c) {
      const int64_t i = pitch == 1 ? tap * inputs.count + c : c * taps + tap;
      const int64_t channel = inputs.first + c;
      cells[i] = plan.taps[tap] + c * pitch;
      outs[i] = (p.channels_last ? tap * p.inputs + channel : channel * taps + tap) * width;
    }
  }
}

void write_filters(const Filter& plan, const Buffers& buffers, const A* total) {
  const Problem& p = plan.problem;
  const int64_t width = plan.blocking.panel, cells = plan.cells();
  const View<T> filters{buffers.output<T>(0), {0, 0, 0, 1, cells}};
  Alarm alarm;
  parallel_items(p.groups * plan.panels(), plan.panel_size() + 200, [&](int64_t item, int) {
    const A* const sums = total + item * plan.panel_size();
    const Span outputs = block_of(item % plan.panels(), width, p.outputs);
    emit(filters, {0, 0, 0, 0, item / plan.panels() * p.outputs + outputs.first},
         {sums, {0, 0, 0, width, 1}}, {1, 1, 1, cells, outputs.count});
    if (!all_finite(sums, plan.panel_size())) alarm.raise();
  });
  if (alarm.raised()) sum_filter_cells(p, buffers, true);
}

int correlate(const Filter& plan, const Buffers& buffers,
              void (*sum)(const Filter&, const Chunk&)) {
  const Problem& p = plan.problem;
  const Blocking& blocking = plan.blocking;
  const int64_t panel_blocks = ceil_div(plan.panels(), blocking.panels);
  const int64_t input_blocks = ceil_div(p.inputs, plan.inputs_block);
  const int64_t x_blocks = ceil_div(p.groups, blocking.groups) * input_blocks;
  forget_tiles(plan.memory, buffers);
  for (int64_t worker = 0; worker < plan.memory.workers; ++worker) {
    plan.errors_held(plan.memory.scratch(buffers, worker)) = {};
  }
  const auto add_tile = [&](int64_t index, int64_t tile_index, A* partial, bool add, int worker) {
    Block block;
    block.channels =
        block_of(take_digit(index, panel_blocks), blocking.panels * blocking.panel, p.outputs);
    const int64_t key = tile_index * x_blocks + index;
    const Span inputs = block_of(take_digit(index, input_blocks), plan.inputs_block, p.inputs);
    block.groups = block_of(index, blocking.groups, p.groups);
    const Span sources = Block{block.groups, inputs}.span(p.inputs);
    A* const scratch = plan.memory.scratch(buffers, worker);
    Tile tile = plan.tiling[tile_index];
    const A* windows =
        stage(plan.staging, p.source(buffers), p.x_size(), tile, sources, key, scratch);
    tile = tile.with(block.span(p.outputs));

    Upcoming upcoming(tile.size.pixels() * p.taps() * inputs.count * tile.size[kC] / L);
    if (plan.prefetch && tile_index + 1 < plan.tiling.count()) {
      const Tile next = plan.tiling[tile_index + 1].with(block.span(p.outputs));
      const Tile under = box_under(plan.phases, p.x_size(), next.with(sources));
      expect(upcoming, p.source(buffers).from(under.origin), under.size);
      expect(upcoming, p.errors(buffers).from(next.origin), next.size);
    }

    // What a box of errors leaves untouched must be zero, so one of another size starts afresh.
    Index& held_size = plan.errors_held(scratch);
    A* const errors = plan.errors_in(scratch);
    if (__builtin_memcmp(&held_size, &tile.size, sizeof(Index))) clear(errors, plan.errors_size);
    held_size = tile.size;

    const int64_t count = inputs.count * p.taps();
    int64_t* const cells = reinterpret_cast<int64_t*>(errors + plan.errors_size);
    if (!add) list_cells(plan, inputs, cells, cells + count);
    sum(plan, {tile, block, p.errors(buffers).from(tile.origin), windows, errors, count, cells,
               cells + count, cells + 2 * count, partial, add, upcoming});
  };
  write_filters(plan, buffers,
                sum_tiles(plan.splits, x_blocks * panel_blocks, plan.tiling.count(),
                          plan.memory.shared(buffers), add_tile));
  return 0;
}

}  // namespace

MSOPS_KERNEL(across_channels, const Filter& plan, const Buffers& buffers) {
  return correlate(plan, buffers, sum_across_channels);
}

MSOPS_KERNEL(along_pixels, const Filter& plan, const Buffers& buffers) {
  return correlate(plan, buffers, sum_along_pixels);
}
