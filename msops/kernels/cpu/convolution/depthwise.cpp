// Depthwise convolution with vectors across channels. It is bound by memory, so channels-last
// tensors are read and written in place, and padding is skipped by leaving out taps.
#include "../gemm/product.h"
#include "splits.h"
#include "tile.h"

namespace {

// The register tile: some pixels, by a pair of vectors of channels.
constexpr int kPixels = 4, kPair = 2 * L;

struct Depthwise {
  Problem problem;
  Memory memory;
  Tiling tiling;
  Phases phases;
  Splits splits;
  int64_t block;                     // The channels of a chunk.
  int64_t source_size, target_size;  // Of the staged boxes, or 0 to work in place.

  // Weights and their gradients lie as [tap][pitch].
  int64_t pitch() const { return round_up(problem.groups, kPair); }
};

struct Tap { int64_t source, weight; };

// Some neighbouring pixels of a row, which have the same taps.
struct Run {
  const A* source;
  A* target;
  int64_t source_step, target_step;
  const Tap *taps, *taps_end;
};

// The two vectors of channels from `c`. Those at the end move back, to stay inside the pixel.
struct Pair {
  int64_t at[2];
  Pair(int64_t c, int64_t channels) : at{min(c, channels - L), min(c + L, channels - L)} {}
};

// The last tap reads the one row that is new to the cache. Fetches that, and the target, for the
// run after next.
template <int Pixels>
MSOPS_INLINE void prefetch_ahead(const Run& run, int64_t c) {
  if (Pixels < kPixels || run.taps == run.taps_end) return;
  const auto prefetch = [](const A* base, int64_t offset) MSOPS_INLINE_LAMBDA {
    __builtin_prefetch(reinterpret_cast<const A*>(uintptr_t(base) + offset * sizeof(A)));
  };
  const int64_t newest = max(run.taps->source, run.taps_end[-1].source);
  each_sum<Pixels, max(kPair / kLine, 1)>([&](int i, int line) MSOPS_INLINE_LAMBDA {
    prefetch(run.source, newest + (2 * kPixels + i) * run.source_step + c + line * kLine);
    prefetch(run.target, (2 * kPixels + i) * run.target_step + c + line * kLine);
  });
}

struct Convolver {
  const A* weights;
  int64_t channels;
  Epilogue epilogue;  // From `origin`, when the target is the tensor itself.
  const A* origin;

  template <int Pixels>
  MSOPS_NOINLINE void run(const Run run) const {
    const Epilogue finish = epilogue;
    for (int64_t c = 0; c < channels; c += kPair) {
      const Pair pair(c, channels);
      prefetch_ahead<Pixels>(run, c);
      V sums[Pixels][2];
      each_sum<Pixels, 2>([&](int i, int j) MSOPS_INLINE_LAMBDA { sums[i][j] = V{}; });
      for (const Tap* tap = run.taps; tap < run.taps_end; ++tap) {
        const A *w = weights + tap->weight, *x = run.source + tap->source;
        const V factors[2] = {load(w + pair.at[0]), load(w + pair.at[1])};
        each_sum<Pixels, 2>([&](int i, int j) MSOPS_INLINE_LAMBDA {
          sums[i][j] = fma(load(x + i * run.source_step + pair.at[j]), factors[j], sums[i][j]);
        });
      }
      if (!finish.empty()) {
        each_sum<Pixels, 2>([&](int i, int j) MSOPS_INLINE_LAMBDA {
          const int64_t offset = run.target - origin + i * run.target_step + pair.at[j];
          sums[i][j] = finish.apply(sums[i][j], offset, pair.at[j], true, L);
        });
      }
      each_sum<Pixels, 2>([&](int i, int j) MSOPS_INLINE_LAMBDA {
        store(run.target + i * run.target_step + pair.at[j], sums[i][j]);
      });
    }
  }
};

// Its target is dy, which it only reads. Vectors that moved back keep their own place in the sums.
struct Correlator {
  A* sums;
  int64_t channels;

  template <int Pixels>
  MSOPS_NOINLINE void run(const Run run) const {
    for (int64_t c = 0; c < channels; c += kPair) {
      const Pair pair(c, channels);
      prefetch_ahead<Pixels>(run, c);
      V errors[Pixels][2];
      each_sum<Pixels, 2>([&](int i, int j) MSOPS_INLINE_LAMBDA {
        errors[i][j] = load(run.target + i * run.target_step + pair.at[j]);
      });
      A* const first = sums + c;
      for (const Tap* tap = run.taps; tap < run.taps_end; ++tap) {
        const A* x = run.source + tap->source;
        A* const total = first + tap->weight;
        V part[2] = {};
        each_sum<Pixels, 2>([&](int i, int j) MSOPS_INLINE_LAMBDA {
          part[j] = fma(load(x + i * run.source_step + pair.at[j]), errors[i][j], part[j]);
        });
        store(total, load(total) + part[0]);
        store(total + L, load(total + L) + part[1]);
      }
    }
  }
};

// A box of a tensor, or a copy of it.
struct Region {
  Tile box;
  View<A> view;
};

// Lists the taps of a position that meet the source, and returns the list's end.
Tap* list_taps(const Depthwise& plan, const Phase& phase, const Region& source, const Index& at,
               int64_t weight_pitch, Tap* taps) {
  Index first{}, count{}, source_step{}, weight_step{0, 0, 0, weight_pitch};
  weight_step[kH] = weight_step[kW] * plan.problem.axis(kW).kernel;
  weight_step[kD] = weight_step[kH] * plan.problem.axis(kH).kernel;
  int64_t weight = 0;
  for (int i = kD; i <= kW; ++i) {
    const Taps& t = phase.axis(i);
    const int64_t size = source.box.size[i];
    const int64_t start = at[i] * t.scale + t.shift - source.box.origin[i];
    const Span real = t.shift_step > 0 ? inside(start, t.shift_step, t.count, size)
                                       : inside(size - 1 - start, -t.shift_step, t.count, size);
    if (real.count == 0) return taps;
    first[i] = start + real.first * t.shift_step, count[i] = real.count;
    if (real.count > 1) source_step[i] = t.shift_step * source.view.stride[i];
    weight += (t.first + real.first * t.step) * weight_step[i];
    weight_step[i] *= t.step;
  }
  const int64_t offset = dot(first, source.view.stride);
  for (int64_t d = 0; d < count[kD]; ++d) {
    for (int64_t h = 0; h < count[kH]; ++h) {
      for (int64_t w = 0; w < count[kW]; ++w) {
        const Index tap{0, d, h, w};
        *taps++ = {offset + dot(tap, source_step), weight + dot(tap, weight_step)};
      }
    }
  }
  return taps;
}

// Along one axis of a tile, the positions whose taps all meet the source.
Span interior(const Taps& taps, int64_t origin, int64_t count, int64_t source_origin,
              int64_t source_size) {
  return inside(origin * taps.scale + taps.lowest() - source_origin, taps.scale, count,
                max(source_size - (taps.highest() - taps.lowest()), 0));
}

// Hands a box of positions that all have the same taps to the worker, in runs along its longest
// axis, or along its rows if those are long enough.
template <class Worker>
void run_box(const View<const A>& source, const View<A>& target, Index size, const Tap* taps,
             const Tap* taps_end, const Worker& worker) {
  int along = kW;
  for (int axis = kH; axis >= kN; --axis) {
    if (size[along] < min(size[axis], kPixels)) along = axis;
  }
  const int64_t length = size[along];
  size[along] = 1;
  Nest nest;
  for (int axis = kN; axis <= kW; ++axis) {
    nest.push({size[axis], target.stride[axis], source.stride[axis], 0});
  }
  nest.push({2, -1, -1, -1});  // Stands for the run, and joins no other loop.
  nest.each_row([&](int64_t to, int64_t from, int64_t) {
    Run run{source.data + from, target.data + to, source.stride[along], target.stride[along], taps,
            taps_end};
    int64_t left = length;
    for (; left > kPixels; left -= kPixels) {
      worker.template run<kPixels>(run);
      run.source += kPixels * run.source_step, run.target += kPixels * run.target_step;
    }
    with_constant<kPixels>(left, [&](auto count) {
      worker.template run<decltype(count)::value>(run);
    });
  });
}

// Cuts a tile into its interior, and the planes, rows and pixels of its border.
template <class Worker>
void walk(const Depthwise& plan, const Tile& tile, const Region& source, const View<A>& target,
          int64_t weight_pitch, Tap* taps, const Worker& worker) {
  for (const Phase& phase : plan.phases) {
    const Index size = phase.size_in(tile, plan.problem.target_size());
    View<const A> windows = source.view;
    Span inner[4];
    for (int i = kD; i <= kW; ++i) {
      inner[i] = interior(phase.axis(i), tile.origin[i], size[i], source.box.origin[i],
                          source.box.size[i]);
      windows.stride[i] *= phase.axis(i).scale;
    }
    const auto extent = [&](int axis, int64_t first) {
      return first == inner[axis].first ? max(inner[axis].count, 1) : 1;
    };
    for (int64_t d = 0; d < size[kD]; d += extent(kD, d)) {
      for (int64_t h = 0; h < size[kH]; h += extent(kH, h)) {
        for (int64_t w = 0; w < size[kW]; w += extent(kW, w)) {
          const Index at{0, tile.origin[kD] + d, tile.origin[kH] + h, tile.origin[kW] + w};
          run_box(windows, phase.cells_of(target).from({0, d, h, w}),
                  {size[kN], extent(kD, d), extent(kH, h), extent(kW, w)}, taps,
                  list_taps(plan, phase, source, at, weight_pitch, taps), worker);
        }
      }
    }
  }
}

// A box of a tensor for reading: the tensor itself if `scratch` is null, and otherwise a copy.
Region open_box(const View<const T>& tensor, const Tile& box, A* scratch) {
  if (!scratch) {
    T* const first = const_cast<T*>(tensor.from(box.origin).data);
    return {box, {reinterpret_cast<A*>(first), tensor.stride}};
  }
  const View<A> copy{scratch, interleaved(box.size, box.size[kC])};
  if (box.size.pixels()) fetch(copy, tensor.from(box.origin), box.size);
  return {box, copy};
}

// A tile of one block of channels, with the source under it.
struct Chunk {
  Tile tile, box;
  Region source;
  A* target_scratch;
  Tap* taps;

  Chunk(const Depthwise& plan, const Buffers& buffers, int64_t index, int64_t block, int worker) {
    const Problem& p = plan.problem;
    const int64_t first = block * plan.block;  // The last block takes the channels left over.
    tile = plan.tiling[index];
    tile.origin[kC] = first;
    tile.size[kC] = first + 2 * plan.block > p.groups ? p.groups - first : plan.block;
    box = plan.phases.leading.box_of(tile, p.target_size());
    const Tile under = box_under(plan.phases, p.source_size(), tile);
    A* const scratch = plan.memory.scratch(buffers, worker);
    source = open_box(p.source(buffers), under, plan.source_size ? scratch : nullptr);
    target_scratch = plan.target_size ? scratch + plan.source_size : nullptr;
    taps = reinterpret_cast<Tap*>(scratch + plan.source_size + plan.target_size);
  }
};

void convolve(const Depthwise& plan, const Buffers& buffers) {
  const Problem& p = plan.problem;
  A* const packed = plan.memory.packed(buffers);
  if (plan.memory.must_pack()) {
    fetch({packed, {0, 0, 0, plan.pitch(), 1}}, {buffers.input<T>(1), {0, 0, 0, 1, p.taps()}},
          {1, 1, 1, p.taps(), p.groups});
  }
  if (plan.memory.pack_only) return;
  const int64_t blocks = p.groups / plan.block, chunks = plan.tiling.count() * blocks;
  parallel_items(chunks, plan.splits.tile_cycles, [&](int64_t item, int worker) {
    const Chunk chunk(plan, buffers, item / blocks, item % blocks, worker);
    const auto& [origin, size] = chunk.box;
    const View<T> target = p.target(buffers);
    const Epilogue epilogue = p.epilogue(buffers);
    Convolver convolver{packed + origin[kC], size[kC], {}, nullptr};
    View<A> sums{chunk.target_scratch, interleaved(size, size[kC])};
    if (!chunk.target_scratch) {
      sums = {reinterpret_cast<A*>(target.from(origin).data), target.stride};
      convolver.epilogue = epilogue.from(dot(origin, target.stride), origin[kC]);
      convolver.origin = sums.data;
    }
    walk(plan, chunk.tile, chunk.source, sums, plan.pitch(), chunk.taps, convolver);
    if (chunk.target_scratch) {
      write_sums(p, buffers, {origin, size}, sums);
    } else if (p.chain.function) {
      run_chain(p, buffers, {origin, size}, sums, target.from(origin));
    }
  });
}

void correlate(const Depthwise& plan, const Buffers& buffers) {
  const Problem& p = plan.problem;
  const int64_t taps = p.taps(), pitch = plan.pitch();
  const auto add_tile = [&](int64_t block, int64_t index, A* partial, bool add, int worker) {
    const Chunk chunk(plan, buffers, index, block, worker);
    const int64_t channels = chunk.box.size[kC], width = round_up(channels, kPair);
    // A tile is summed from zero, after the room for its list of taps.
    A* const sums = reinterpret_cast<A*>(chunk.taps + round_up(taps, 4));
    clear(sums, taps * width);
    const Region errors = open_box(p.errors(buffers), chunk.box, chunk.target_scratch);
    walk(plan, chunk.tile, chunk.source, errors.view, width, chunk.taps,
         Correlator{sums, channels});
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
}

}  // namespace

MSOPS_KERNEL(depthwise, const Depthwise& plan, const Buffers& buffers) {
  (plan.problem.which == kFilterGrad ? correlate : convolve)(plan, buffers);
  return 0;
}
