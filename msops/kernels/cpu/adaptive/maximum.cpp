// Adaptive max pooling. Each lane of a vector follows one channel through a window, in row-major
// order. INDEX is void if no indices are wanted, and POSITION holds any cell's place in an image.
#include <msops/vec.h>

using namespace msops;
using Item = DTYPE;
using Number = Acc<Item>;
using Vector = Vec<Number>;
using Index = INDEX;
constexpr int kWidth = kLanes<Item>;
constexpr int64_t kChunk = 1 << 15;  // The elements that a chunk reads.
using Positions = decltype(Element<Mask<Vector>>{} + POSITION{});

struct Windows {
  int64_t inputs, outputs;
  const int64_t *begins, *ends;
};

// The input is (planes, d, h, w, channels).
struct Params {
  int64_t planes, channels;
  Windows d, h, w;

  int64_t cells() const { return d.inputs * h.inputs * w.inputs; }
  int64_t windows() const { return d.outputs * h.outputs * w.outputs; }
};

struct Winner {
  using Places = Vec<Positions, kWidth>;
  Vector value;
  Places place;

  MSOPS_INLINE void reset(int64_t first) {
    value = splat<Vector>(-__builtin_inf());
    place = splat<Places>(first);
  }

  // A greater value wins, and so does a NaN, unless a NaN has won before.
  MSOPS_INLINE void offer(Vector offered, int64_t at) {
    if constexpr (is_same<Index, void>) {
      value = offered == offered ? max(offered, value) : offered;
    } else {
      const Vector next = offered <= value ? value : offered;
      const Places moved = convert<Positions>(offered <= value) ? place : splat<Places>(at);
      place = convert<Positions>(value == value) ? moved : place;
      value = value == value ? next : value;
    }
  }

  // Writes the first lanes, `step` elements apart.
  template <class Written = Index>
  MSOPS_INLINE void write(const Buffers& buffers, int64_t at, int64_t lanes, int64_t step) const {
    Item* y = buffers.output<Item>(0) + at;
    if (step == 1) {
      store_first(y, value, lanes);
    } else {
      for (int64_t lane = 0; lane < lanes; ++lane) y[lane * step] = value[lane];
    }
    if constexpr (!is_same<Written, void>) {
      Written* indices = buffers.output<Written>(1) + at;
      if (step == 1 && lanes == kWidth) return store(indices, convert<Written>(place));
      for (int64_t lane = 0; lane < lanes; ++lane) indices[lane * step] = place[lane];
    }
  }
};

// Calls visit(first) with the position of each input row of the output row `row`.
template <class Visit>
MSOPS_INLINE void for_each_row(const Params& p, int64_t row, Visit visit) {
  const int64_t depth = row / p.h.outputs, height = row % p.h.outputs;
  for (int64_t d = p.d.begins[depth]; d < p.d.ends[depth]; ++d) {
    for (int64_t h = p.h.begins[height]; h < p.h.ends[height]; ++h) {
      visit((d * p.h.inputs + h) * p.w.inputs);
    }
  }
}

static int64_t first_position(const Params& p, int64_t row) {
  return (p.d.begins[row / p.h.outputs] * p.h.inputs + p.h.begins[row % p.h.outputs]) * p.w.inputs;
}

// One window, for `kVectors` vectors of channels. The last has `lanes` lanes.
template <int kVectors>
MSOPS_INLINE void pool_channels(const Params& p, const Buffers& buffers, const Item* x, int64_t row,
                                int64_t column, int64_t output, int64_t lanes) {
  const int64_t begin = p.w.begins[column], end = p.w.ends[column], channels = p.channels;
  const int64_t first = first_position(p, row) + begin;
  Winner winners[kVectors];
  MSOPS_UNROLL
  for (int k = 0; k < kVectors; ++k) winners[k].reset(first);
  for_each_row(p, row, [&](int64_t start) MSOPS_INLINE_LAMBDA {
    for (int64_t at = start + begin; at < start + end; ++at) {
      MSOPS_UNROLL
      for (int k = 0; k < kVectors; ++k) {
        const Item* cell = x + at * channels + k * kWidth;
        winners[k].offer(kVectors == 1 ? load_first(cell, lanes) : load(cell), at);
      }
    }
  });
  MSOPS_UNROLL
  for (int k = 0; k < kVectors; ++k) winners[k].write(buffers, output + k * kWidth, lanes, 1);
}

MSOPS_KERNEL(adaptive_max_channels, const Params& p, const Buffers& buffers) {
  constexpr int kUnroll = kVectorRegisters / 4;
  const int64_t windows = p.windows();
  const int64_t grain = kChunk / (ceil_div(p.cells(), windows) * p.channels);
  parallel_ranges(p.planes * windows, grain, [&](int64_t begin, int64_t end, int) {
    for (int64_t window = begin; window < end; ++window) {
      const Item* x = buffers.input<Item>(0) + window / windows * p.cells() * p.channels;
      const int64_t row = window % windows / p.w.outputs, column = window % p.w.outputs;
      const int64_t output = window * p.channels;
      int64_t c = 0;
      for (; c + kUnroll * kWidth <= p.channels; c += kUnroll * kWidth) {
        pool_channels<kUnroll>(p, buffers, x + c, row, column, output + c, kWidth);
      }
      for (; c + 2 * kWidth <= p.channels; c += 2 * kWidth) {
        pool_channels<2>(p, buffers, x + c, row, column, output + c, kWidth);
      }
      for (; c < p.channels; c += kWidth) {
        const int64_t lanes = min(p.channels - c, int64_t{kWidth});
        pool_channels<1>(p, buffers, x + c, row, column, output + c, lanes);
      }
    }
  });
  return 0;
}

// A stretch of some planes, transposed so that each cell is a vector with a lane for each plane.
class Stretch {
 public:
  Stretch(const Item* x, int64_t planes, int64_t cells) : x_(x), planes_(planes), cells_(cells) {}

  MSOPS_INLINE void offer(Winner& kept, int64_t begin, int64_t end) {
    Winner winner = kept;
    while (begin < end) {
      if (begin < begin_ || begin >= end_) move_to(begin);
      for (const int64_t stop = min(end, end_); begin < stop; ++begin) {
        winner.offer(held_[begin - begin_], begin);
      }
    }
    kept = winner;
  }

 private:
  static constexpr int kCells = 256;

  MSOPS_NOINLINE void move_to(int64_t begin) {
    begin_ = begin;
    end_ = min(begin + kCells, cells_);
    for (int64_t at = begin_; at < end_; at += kWidth) {
      const int64_t count = min(end_ - at, int64_t{kWidth});
      Vector square[kWidth];
      MSOPS_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        square[i] = load_first(x_ + min(int64_t{i}, planes_ - 1) * cells_ + at, count);
      }
      transpose(square);
      MSOPS_UNROLL
      for (int i = 0; i < kWidth; ++i) held_[at - begin_ + i] = square[i];
    }
  }

  const Item* x_;
  int64_t planes_, cells_, begin_ = 0, end_ = 0;
  Vector held_[kCells];
};

MSOPS_KERNEL(adaptive_max_planes, const Params& p, const Buffers& buffers) {
  constexpr int64_t kColumns = 64;
  const int64_t rows = p.d.outputs * p.h.outputs, windows = p.windows();
  const int64_t grain = kChunk / (ceil_div(p.cells(), rows) * kWidth);
  const auto pool_row = [&](Stretch& stretch, int64_t plane, int64_t lanes, int64_t row) {
    const int64_t first = first_position(p, row);
    Winner winners[kColumns];
    for (int64_t column = 0; column < p.w.outputs; column += kColumns) {
      const int64_t count = min(p.w.outputs - column, kColumns);
      const int64_t *begins = p.w.begins + column, *ends = p.w.ends + column;
      for (int64_t i = 0; i < count; ++i) winners[i].reset(first + begins[i]);
      for_each_row(p, row, [&](int64_t start) MSOPS_INLINE_LAMBDA {
        for (int64_t i = 0; i < count; ++i) {
          stretch.offer(winners[i], start + begins[i], start + ends[i]);
        }
      });
      const int64_t output = plane * windows + row * p.w.outputs + column;
      for (int64_t i = 0; i < count; ++i) winners[i].write(buffers, output + i, lanes, windows);
    }
  };
  parallel_ranges(ceil_div(p.planes, kWidth) * rows, grain, [&](int64_t at, int64_t end, int) {
    while (at < end) {
      const int64_t plane = at / rows * kWidth, lanes = min(p.planes - plane, int64_t{kWidth});
      Stretch stretch(buffers.input<Item>(0) + plane * p.cells(), lanes, p.cells());
      for (int64_t row = at % rows; row < rows && at < end; ++row, ++at) {
        pool_row(stretch, plane, lanes, row);
      }
    }
  });
  return 0;
}
