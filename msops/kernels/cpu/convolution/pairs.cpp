// bfloat16 convolution by the processor's dot products, each of which multiplies two neighbouring
// source channels. With two channels in the place of each float, it is the direct algorithm on half
// as many. Subnormal inputs and sums count as zero.
#define MULTIPLIES_PAIRS
#include "channels.h"

namespace {

struct Pairs {
  Direct direct;                // It stages the tiles and packs the weights, as floats.
  Direct paired;                // It multiplies.
  int64_t cells_at, packed_at;  // Where the pairs lie, in the scratch and among the weights.
};

// Both are floats that a bfloat16 holds.
MSOPS_INLINE V paired(V first, V second) {
  return V(Vec<uint32_t>(first) >> 16 | Vec<uint32_t>(second));
}

void pair_weights(const Pairs& plan, A* packed) {
  const Direct &direct = plan.direct, &half = plan.paired;
  const int64_t width = direct.blocking.panel, size = direct.panel_size();
  parallel_items(direct.problem.groups * direct.panels(), size / 8, [&](int64_t panel, int) {
    const A* from = packed + kLine + panel * size;
    A* to = packed + plan.packed_at + panel * half.panel_size();
    for (const Phase& phase : direct.phases) {
      // A channel's weights are one step from the next channel's, or else all its taps.
      const int64_t run = width * (direct.problem.channels_last ? 1 : phase.taps.count);
      for (const A* const end = from + direct.steps_of(phase).count * width; from < end;) {
        for (int64_t i = 0; i < run; i += L) {
          store(to + i, paired(load(from + i), load(from + run + i)));
        }
        from += 2 * run, to += run;
      }
    }
  });
}

void pair_cells(const Pairs& plan, const A* from, A* to, int64_t channels) {
  const int64_t pitch = plan.direct.staging.pitch[kW], half_pitch = plan.paired.staging.pitch[kW];
  for (int64_t left = plan.direct.staging.size / pitch; left > 0; --left) {
    for (int64_t c = 0; c < channels; c += 2 * L) {
      const V low = load(from + c), high = load(from + c + L);
      store(to + c / 2, paired(slice<0, 2>(low, high), slice<1, 2>(low, high)));
    }
    from += pitch, to += half_pitch;
  }
}

}  // namespace

MSOPS_KERNEL(pairs, const Pairs& plan, const Buffers& buffers) {
  const Direct& direct = plan.direct;
  const Memory& memory = direct.memory;
  A* const packed = memory.packed(buffers);
  pack_if_needed(direct, buffers);
  if (memory.must_pack()) pair_weights(plan, packed);
  forget_tiles_at(memory, buffers, plan.cells_at);
  return convolve(direct, buffers, [&](Chunk chunk) {
    A* const cells = chunk.scratch(direct) + plan.cells_at;
    if (!chunk.is_held_at(cells)) {
      pair_cells(plan, chunk.staged, cells, chunk.sources(direct.problem).count);
    }
    chunk.staged = cells, chunk.packed = packed + plan.packed_at;
    sum_across_channels(plan.paired, chunk);
  });
}
