// The forward pass and the input gradient of depthwise convolution. They are bound by memory, so
// channels-last tensors are read and written in place.
#include "strips.h"

namespace {

struct Convolver {
  const A* weights;
  int64_t channels;
  Epilogue epilogue;  // From `origin`, when the target is the tensor itself.
  const Cell* origin;

  template <int Pixels>
  MSOPS_NOINLINE void run(const Strip& strip) const {
    for (int64_t c = 0; c < channels; c += kWidth) {
      const Lanes lanes(c, channels);
      prefetch_ahead<Pixels>(strip, c);
      V sums[Pixels][kVectors];
      each_sum<Pixels, kVectors>([&](int i, int j) MSOPS_INLINE_LAMBDA { sums[i][j] = V{}; });
      each_segment<Pixels>(strip, [&](auto segment) MSOPS_INLINE_LAMBDA {
        segment.each_row([&](const Cell* cells, int64_t weight, uint32_t real) MSOPS_INLINE_LAMBDA {
          V taps[segment.kTaps][kVectors];
          each_sum<segment.kTaps, kVectors>([&](int tap, int j) MSOPS_INLINE_LAMBDA {
            taps[tap][j] = load(weights + weight + tap * strip.row.weight_step + lanes.at[j]);
          });
          segment.each_product(cells, real, lanes,
                               [&](int pixel, int tap, int j, V x) MSOPS_INLINE_LAMBDA {
                                 sums[pixel][j] = fma(x, taps[tap][j], sums[pixel][j]);
                               });
        });
      });
      finish(sums, strip.target, strip.target_step, lanes);
    }
  }

  template <int Pixels>
  MSOPS_INLINE void finish(V (&sums)[Pixels][kVectors], Cell* target, int64_t step,
                           Lanes lanes) const {
    const auto each = [&](auto body) MSOPS_INLINE_LAMBDA {
      each_sum<Pixels, kVectors>([&](int i, int j) MSOPS_INLINE_LAMBDA {
        body(sums[i][j], i * step + lanes.at[j], lanes.at[j]);
      });
    };
    if (const T* bias = epilogue.bias) {
      each([=](V& sum, int64_t, int64_t c) MSOPS_INLINE_LAMBDA { sum += load(bias + c); });
    }
    if (epilogue.residual) {
      const T* const residual = epilogue.residual + (target - origin);
      each([=](V& sum, int64_t at, int64_t) MSOPS_INLINE_LAMBDA { sum += load(residual + at); });
    }
    if (epilogue.relu) {
      each([](V& sum, int64_t, int64_t) MSOPS_INLINE_LAMBDA { sum = max(V{}, sum); });
    }
    each([=](V& sum, int64_t at, int64_t) MSOPS_INLINE_LAMBDA { store(target + at, sum); });
  }
};

}  // namespace

MSOPS_KERNEL(depthwise, const Depthwise& plan, const Buffers& buffers) {
  const Problem& p = plan.problem;
  A* const packed = plan.memory.packed(buffers);
  if (plan.memory.must_pack()) {
    fetch({packed, {0, 0, 0, plan.pitch(), 1}}, {buffers.input<T>(1), {0, 0, 0, 1, p.taps()}},
          {1, 1, 1, p.taps(), p.groups});
  }
  if (plan.memory.pack_only) return 0;
  const int64_t blocks = p.groups / plan.block, chunks = plan.tiling.count() * blocks;
  parallel_items(chunks, plan.splits.tile_cycles, [&](int64_t item, int worker) {
    const Chunk chunk(plan, buffers, item / blocks, item % blocks, worker);
    const auto& [origin, size] = chunk.box;
    const View<T> target = p.target(buffers);
    Convolver convolver{packed + origin[kC], size[kC], {}, nullptr};
    View<A> sums{chunk.target_scratch, interleaved(size, size[kC])};
    if (!chunk.target_scratch) {
      sums = {reinterpret_cast<A*>(target.from(origin).data), target.stride};
      convolver.epilogue = p.epilogue(buffers).from(dot(origin, target.stride), origin[kC]);
    }
    const View<Cell> cells{reinterpret_cast<Cell*>(sums.data), sums.stride};
    convolver.origin = cells.data;
    walk(plan, chunk.tile, chunk.source, cells, plan.pitch(), convolver);
    if (chunk.target_scratch) {
      write_sums(p, buffers, {origin, size}, sums);
    } else if (p.chain.function) {
      run_chain(p, buffers, {origin, size}, sums, target.from(origin));
    }
  });
  return 0;
}
