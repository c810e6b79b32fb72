// The forward pass and the input gradient as implicit matrix products over staged tiles.
// This is what its two forms share. Each is compiled apart, so that a first result comes sooner.
#pragma once

#include "plain.h"
#include "../gemm/product.h"
#include "tile.h"

namespace {

// Each of these steps reads a cache line of its own, and a block of them must stay in L1.
constexpr int64_t kMostPlanarSteps = MOST_PLANAR_STEPS;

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
  int64_t overlaps;      // So the last vector of channels moves back to end with them.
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
    if (const int64_t rest = plan.overlaps ? channels.count % L : 0) {
      for (A* last = panel + channels.count - rest; last < panel + size; last += width) {
        store(last, load(last + rest - L));
      }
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
    const Tile box = plan.phases.leading.box_of(tile, plan.problem.target_size());
    return box.with(block.span(plan.problem.target_channels()));
  }
};

// A place with its windows staged.
struct Chunk : Place {
  const A* staged;
  const A* packed;
  A* sums;
  int64_t* tables;
  const Buffers& buffers;
  Upcoming& upcoming;

  A* scratch(const Direct& plan) const { return sums - plan.staging.size - kHeldSize; }

  // Whether another form of this tile is at `form` already. Either way it is taken to be from now.
  bool is_held_at(A* form) const {
    int64_t& held = *reinterpret_cast<int64_t*>(form - kLine);
    const bool was_held = held == key;
    held = key;
    return was_held;
  }

  View<A> target_as_sums(const Direct& plan, const Tile& box) const {
    const View<T> target = plan.problem.target(buffers);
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

inline void forget_tiles_at(const Memory& memory, const Buffers& buffers, int64_t form) {
  for (int64_t worker = 0; worker < memory.workers && !memory.pack_only; ++worker) {
    *reinterpret_cast<int64_t*>(memory.scratch(buffers, worker) + form - kLine) = -1;
  }
}

// What a worker will most likely touch once the sums of `here` are done.
void look_ahead(const Direct& plan, const Buffers& buffers, const Place& here, const Place& next,
                Upcoming& upcoming) {
  const Problem& p = plan.problem;
  const Tile target = (plan.in_place ? next : here).target_box(plan);
  if (next.key != here.key) {
    const Tile source = box_under(plan.phases, p.source_size(), next.tile.with(next.sources(p)));
    expect(upcoming, p.source(buffers).from(source.origin), source.size);
  }
  const View<T> box = p.target(buffers).from(target.origin);
  expect(upcoming, box, target.size);
  if (const T* residual = p.epilogue(buffers).residual) {
    expect(upcoming, {residual + dot(target.origin, box.stride), box.stride}, target.size);
  }
  // An extra of the chain that is as large as the target is needed after this chunk's sums.
  for (int64_t extra = 0; extra < p.chain.extras; ++extra) {
    const int64_t* const stride = p.chain.strides_of(extra);
    const bool like_target = stride[kW] == box.stride[kW] && stride[kC] == box.stride[kC];
    if (!like_target || p.chain.item_bytes[extra] != sizeof(T)) continue;
    const Tile own = here.target_box(plan);
    const View<const T> values{buffers.input<T>(p.chain.first_extra + extra),
                               {stride[kN], stride[kD], stride[kH], stride[kW], stride[kC]}};
    expect(upcoming, values.from(own.origin), own.size);
  }
}

// The first line of the packed weights says whether they are finite.
void pack_if_needed(const Direct& plan, const Buffers& buffers) {
  A* const packed = plan.memory.packed(buffers);
  if (plan.memory.must_pack()) *packed = pack_weights(plan, buffers, packed + kLine);
}

// Calls sum(chunk) for each chunk.
template <class Sum>
int convolve(const Direct& plan, const Buffers& buffers, Sum sum) {
  const Problem& p = plan.problem;
  const A* const packed = plan.memory.packed(buffers);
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
    sum(Chunk{place, staged, packed + kLine, sums,
              reinterpret_cast<int64_t*>(sums + plan.sums_size), buffers, upcoming});
  });
  if (*packed) return 0;
  parallel_items(p.groups * plan.panels(), plan.panel_size(), [&](int64_t panel, int) {
    if (all_finite(packed + kLine + panel * plan.panel_size(), plan.panel_size())) return;
    Span channels = block_of(panel % plan.panels(), plan.blocking.panel, p.target_channels());
    channels.first += panel / plan.panels() * p.target_channels();
    recompute_at_padding(p, buffers, channels);
  });
  return 0;
}

}  // namespace
