// Direct convolution with vectors across the target's channels.
#include "direct.h"

namespace {

void sum_across_channels(const Direct& plan, const Chunk& chunk) {
  const Tile box = chunk.target_box(plan);
  const View<A> sums = plan.in_place ? chunk.target_as_sums(plan, box)
                                     : View<A>{chunk.sums, interleaved(box.size, plan.sums_pitch)};
  int64_t *rows = chunk.tables, *outs = rows + plan.tiling.tile.pixels();
  const int64_t width = plan.blocking.panel, channels = chunk.block.channels.count;
  // A bias and its ReLU are applied in the product's registers, which saves a pass over the target.
  const Problem& p = plan.problem;
  const A* bias = nullptr;
  if (plan.in_place && p.bias && !p.residual) {
    bias = reinterpret_cast<const A*>(p.epilogue(chunk.buffers).bias + box.origin[kC]);
  }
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
                         next_weights(weights, steps.count, width), chunk.upcoming, most_steps,
                         bias ? bias + group * channels + c : nullptr, p.relu != 0});
      }
    }
  }
  const Cells cells{box.origin, box.size};
  if (!bias) return write_sums(p, chunk.buffers, cells, sums);
  if (p.chain.function) {
    run_chain(p, chunk.buffers, cells, sums, p.target(chunk.buffers).from(box.origin));
  }
}

}  // namespace

MSOPS_KERNEL(across_channels, const Direct& plan, const Buffers& buffers) {
  return convolve(plan, buffers, sum_across_channels);
}
