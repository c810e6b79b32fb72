// Direct convolution with vectors along the target's pixels, for when its channels are few.
#include "direct.h"

namespace {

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
      vectors.sums = chunk.target_as_sums(plan, box);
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
    write_sums(plan.problem, chunk.buffers, phase.cells_of(box), vectors.sums);
  }
}

}  // namespace

MSOPS_KERNEL(along_pixels, const Direct& plan, const Buffers& buffers) {
  pack_if_needed(plan, buffers);
  return convolve(plan, buffers, [&](const Chunk& chunk) { sum_along_pixels(plan, chunk); });
}
