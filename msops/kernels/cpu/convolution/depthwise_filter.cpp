// The filter gradient of depthwise convolution.
#include "strips.h"

namespace {

// Its target is dy, which it only reads. Vectors that moved back keep their own place in the sums.
struct Correlator {
  A* sums;
  int64_t channels;

  template <int Pixels>
  MSOPS_NOINLINE void run(const Strip& strip) const {
    for (int64_t c = 0; c < channels; c += kWidth) {
      const Lanes lanes(c, channels);
      prefetch_ahead<Pixels>(strip, c);
      V errors[Pixels][kVectors];
      each_sum<Pixels, kVectors>([&](int i, int j) MSOPS_INLINE_LAMBDA {
        errors[i][j] = load(strip.target + i * strip.target_step + lanes.at[j]);
      });
      A* const first = sums + c;
      const int64_t step = strip.row.weight_step;
      each_segment<Pixels>(strip, [&](auto segment) MSOPS_INLINE_LAMBDA {
        segment.each_row([&](const A* cells, int64_t weight, uint32_t real) MSOPS_INLINE_LAMBDA {
          V parts[segment.kTaps][kVectors];
          const auto each_part = [](auto body) MSOPS_INLINE_LAMBDA {
            each_sum<decltype(segment)::kTaps, kVectors>(body);
          };
          each_part([&](int tap, int j) MSOPS_INLINE_LAMBDA { parts[tap][j] = V{}; });
          segment.each_product(cells, real, lanes,
                               [&](int pixel, int tap, int j, V x) MSOPS_INLINE_LAMBDA {
                                 parts[tap][j] = fma(x, errors[pixel][j], parts[tap][j]);
                               });
          each_part([&](int tap, int j) MSOPS_INLINE_LAMBDA {
            A* const total = first + weight + tap * step + j * L;
            store(total, load(total) + parts[tap][j]);
          });
        });
      });
    }
  }
};

}  // namespace

MSOPS_KERNEL(depthwise, const Depthwise& plan, const Buffers& buffers) {
  const Problem& p = plan.problem;
  const int64_t taps = p.taps(), pitch = plan.pitch();
  const auto add_tile = [&](int64_t block, int64_t index, A* partial, bool add, int worker) {
    const Chunk chunk(plan, buffers, index, block, worker);
    const int64_t channels = chunk.box.size[kC], width = round_up(channels, kWidth);
    A* const sums = chunk.rest;  // A tile is summed from zero.
    clear(sums, taps * width);
    const Region errors = open_box(p.errors(buffers), chunk.box, chunk.target_scratch);
    walk(plan, chunk.tile, chunk.source, errors.view, width, Correlator{sums, channels});
    for (int64_t tap = 0; tap < taps; ++tap) {
      A* const total = partial + tap * pitch + chunk.box.origin[kC];
      for (int64_t c = 0; c < channels; c += L) {
        const int64_t lanes = min(L, channels - c);
        const V part = load_first(sums + tap * width + c + L - lanes, lanes);
        store(total + c, add ? load(total + c) + part : part);
      }
    }
  };
  const A* total = sum_tiles(plan.splits, p.groups / plan.block, plan.tiling.count(),
                             plan.memory.shared(buffers), add_tile);
  emit({buffers.output<T>(0), {0, 0, 0, 1, taps}}, {}, {total, {0, 0, 0, pitch, 1}},
       {1, 1, 1, taps, p.groups});
  return 0;
}
