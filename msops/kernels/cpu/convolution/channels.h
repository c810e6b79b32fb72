// The direct sums of one chunk, with vectors across the target's channels.
#pragma once

#include "direct.h"

namespace {

void sum_across_channels(const Direct& plan, const Chunk& chunk) {
  const Tile box = chunk.target_box(plan);
  const View<A> sums = plan.in_place ? chunk.target_as_sums(plan, box)
                                     : View<A>{chunk.sums, interleaved(box.size, plan.sums_pitch)};
  int64_t *rows = chunk.tables, *outs = rows + plan.tiling.tile.pixels();
  const int64_t width = plan.blocking.panel, channels = chunk.block.channels.count;
  // The epilogue is applied in the product's registers, which saves a pass over the target.
  const Problem& p = plan.problem;
  const int64_t offset = plan.in_place ? dot(box.origin, sums.stride) : 0;
  const Epilogue epilogue = plan.in_place ? p.epilogue(chunk.buffers) : Epilogue{};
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
        const int64_t first = group * channels + c, lanes = min(width, channels - c);
        const Epilogue own = epilogue.from(offset + first, box.origin[kC] + first);
        multiply({chunk.windows(plan, group), rows, plan.steps + steps.first, size.pixels(),
                  steps.count, weights, width, lanes, cells.data + first, outs, false,
                  next_weights(weights, steps.count, width), chunk.upcoming, most_steps,
                  reinterpret_cast<const A*>(own.bias), reinterpret_cast<const A*>(own.residual),
                  own.relu, plan.in_place ? round_up(lanes, L) - lanes : 0});
      }
    }
  }
  const Cells cells{box.origin, box.size};
  if (!plan.in_place) return write_sums(p, chunk.buffers, cells, sums);
  if (p.chain.function) {
    run_chain(p, chunk.buffers, cells, sums, p.target(chunk.buffers).from(box.origin));
  }
}

}  // namespace
