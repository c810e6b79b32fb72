// Reduces a box of cells at every element of a contiguous run.
//
// An operation has a `Cell` type, `start(code)` for an empty one, `add(cells, values, code)` for
// the next values of a few cells, `merge(cell, later)`, and `reduce(values, codes)` for all of
// one cell's values at once.
#pragma once

#include "lanes.h"

namespace pooling {

// The cells to reduce, outermost axis first. `code` numbers the first within its window.
struct Box {
  int64_t count[3], step[3];
  int64_t code = 0, code_step[2] = {};

  int64_t cells() const { return count[0] * count[1] * count[2]; }

  // Keeps the earlier half, and returns the later one, which begins `*shift` elements on.
  Box split(int64_t* shift) {
    const int axis = count[0] > 1 ? 0 : count[1] > 1 ? 1 : 2;
    Box later = *this;
    later.count[axis] -= count[axis] /= 2;
    later.code += count[axis] * (axis == 2 ? 1 : code_step[axis]);
    *shift = count[axis] * step[axis];
    return later;
  }
};

struct Sum {
  using Cell = Values;
  static constexpr bool kQuick = true, kCodes = false;
  static constexpr Lane kIdentity = 0;

  MSOPS_INLINE Cell start(Code) const { return Cell{}; }
  MSOPS_INLINE void merge(Cell& cell, Cell later) const { cell += later; }

  template <int N>
  MSOPS_INLINE Cell reduce(const Values (&values)[N], const Codes (&)[N]) {
    Cell sum = values[0];
    MSOPS_UNROLL
    for (int i = 1; i < N; ++i) sum += values[i];
    return sum;
  }

  template <int U>
  MSOPS_INLINE void add(Cell (&cells)[U], const Values (&values)[U], Code) {
    MSOPS_UNROLL
    for (int u = 0; u < U; ++u) cells[u] += values[u];
  }
};

// Calls body(Constant<U>, first) for blocks of U items that make up `count`.
template <bool Unrolled = true, class Body>
MSOPS_INLINE void in_blocks(int64_t count, Body body) {
  int64_t i = 0;
  if constexpr (Unrolled) {
    for (; i + 4 <= count; i += 4) body(Constant<4>{}, i);
    if (count & 2) body(Constant<2>{}, i), i += 2;
    if (count & 1) body(Constant<1>{}, i);
  } else {
    for (; i < count; ++i) body(Constant<1>{}, i);
  }
}

// Calls visit(shift, code) for each cell in row-major order. Without `Wide`, count[2] is 1.
template <bool Wide, class Visit>
MSOPS_INLINE void for_each_in(const Box& box, Visit visit) {
  for (int64_t i = 0; i < box.count[0]; ++i) {
    int64_t shift = i * box.step[0];
    Code code = box.code + i * box.code_step[0];
    for (int64_t j = box.count[1]; j > 0; --j, shift += box.step[1], code += box.code_step[1]) {
      for (int64_t k = 0; k < (Wide ? box.count[2] : 1); ++k) {
        visit(shift + k * box.step[2], code + k);
      }
    }
  }
}

// Calls sink(vector, element, cell) for each vector of the run. The last vector overlaps the one
// before it. If the run is shorter than one, the lanes past it hold the identity.
template <bool Wide, class Op, class S, class Sink>
MSOPS_INLINE void sweep(Op& op, const S* source, const Box& box, int64_t length, Sink sink) {
  if (length < V) {
    typename Op::Cell cell[] = {op.start(box.code)};
    const Flags inside = first_lanes<Values>(length);
    for_each_in<Wide>(box, [&](int64_t shift, Code code) MSOPS_INLINE_LAMBDA {
      const Values values[] = {inside ? read_first(source + shift, length)
                                      : splat<Values>(Op::kIdentity)};
      op.add(cell, values, code);
    });
    return sink(0, 0, cell[0]);
  }
  const int64_t vectors = uint64_t(length + V - 1) / V;
  in_blocks<Op::kQuick>(vectors, [&](auto block, int64_t first) MSOPS_INLINE_LAMBDA {
    constexpr int U = block.value;
    const int64_t last = min((first + U - 1) * V, length - V);
    const auto at = [&](int u) MSOPS_INLINE_LAMBDA { return u < U - 1 ? (first + u) * V : last; };
    typename Op::Cell cells[U];
    MSOPS_UNROLL
    for (int u = 0; u < U; ++u) cells[u] = op.start(box.code);
    for_each_in<Wide>(box, [&](int64_t shift, Code code) MSOPS_INLINE_LAMBDA {
      Values values[U];
      MSOPS_UNROLL
      for (int u = 0; u < U; ++u) values[u] = read(source + shift + at(u));
      op.add(cells, values, code);
    });
    MSOPS_UNROLL
    for (int u = 0; u < U; ++u) sink(first + u, at(u), cells[u]);
  });
}

constexpr int kPiece = 1024;      // Elements of a run that are reduced pairwise together.
constexpr int kMostTerms = 64;    // A plain sum of more would lose accuracy.
constexpr int kMostStreams = 12;  // Prefetchers follow only so many long runs at once.

MSOPS_INLINE bool fits_one_sweep(const Box& box, int64_t length) {
  return box.cells() <= (length <= 64 ? kMostTerms : kMostStreams);
}

template <bool Wide, class Op, class S>
MSOPS_NOINLINE void fold_pairwise(Op& shared, const S* source, Box box, int64_t length,
                                  typename Op::Cell* cells) {
  if (fits_one_sweep(box, length)) {
    Op op = shared;  // A copy can live in registers.
    sweep<Wide>(op, source, box, length, [&](int64_t i, int64_t, auto cell) { cells[i] = cell; });
    shared = op;
    return;
  }
  int64_t shift;
  const Box rest = box.split(&shift);
  typename Op::Cell later[kPiece / V];
  fold_pairwise<Wide>(shared, source, box, length, cells);
  fold_pairwise<Wide>(shared, source + shift, rest, length, later);
  for (int64_t i = 0; i * V < length; ++i) shared.merge(cells[i], later[i]);
}

// As `sweep`, for a box of any size. It calls sink(element, cell).
template <bool Wide, class Op, class S, class Sink>
MSOPS_INLINE void fold(Op& op, const S* source, const Box& box, int64_t length, Sink sink) {
  if (__builtin_expect(fits_one_sweep(box, length), true)) {
    return sweep<Wide>(op, source, box, length,
                       [&](int64_t, int64_t at, auto cell) MSOPS_INLINE_LAMBDA { sink(at, cell); });
  }
  Op copy = op;
  typename Op::Cell cells[kPiece / V];
  for (int64_t next = 0; next < length; next += kPiece) {
    const int64_t begin = max(min(next, length - V), 0), size = min(length - begin, kPiece);
    fold_pairwise<Wide>(copy, source + begin, box, size, cells);
    for (int64_t i = 0; i * V < size; ++i) sink(begin + max(min(i * V, size - V), 0), cells[i]);
  }
  op = copy;
}

// The window's size, in a kernel that is compiled for it, and otherwise 0.
constexpr int kDepth = WINDOW_DEPTH, kHeight = WINDOW_HEIGHT, kWidth = WINDOW_WIDTH;

// Calls body(Constant<rows>) and returns true, if that many rows of a window can meet the input.
template <int N = kDepth * kHeight, class Body>
MSOPS_INLINE bool with_constant_rows(int64_t rows, Body body) {
  if constexpr (N == 0) {
    return false;
  } else {
    constexpr bool kOccurs = [] {
      for (int slices = 1; slices <= kDepth; ++slices) {
        if (N % slices == 0 && N / slices <= kHeight) return true;
      }
      return false;
    }();
    if constexpr (kOccurs) {
      if (rows == N) return body(Constant<N>{}), true;
    }
    return with_constant_rows<N - 1>(rows, body);
  }
}

// Calls body(tap) for the taps from `first` on along a window's width.
template <class Body>
MSOPS_INLINE void for_each_tap(int first, int64_t width, Body body) {
  if constexpr (kWidth > 0) {
    MSOPS_UNROLL
    for (int tap = first; tap < kWidth; ++tap) body(tap);
  } else {
    for (int64_t tap = first; tap < width; ++tap) body(tap);
  }
}

// Sums fetch(u, tap) along a window's width, for U vectors.
template <int U, class Fetch>
MSOPS_INLINE void sum_taps(Values (&sums)[U], int64_t width, Fetch fetch) {
  const auto sum_few = [&](Values (&into)[U], int64_t first) MSOPS_INLINE_LAMBDA {
    MSOPS_UNROLL
    for (int u = 0; u < U; ++u) into[u] = fetch(u, first);
    for_each_tap(1, min(width - first, kMostTerms), [&](int64_t tap) MSOPS_INLINE_LAMBDA {
      MSOPS_UNROLL
      for (int u = 0; u < U; ++u) into[u] += fetch(u, first + tap);
    });
  };
  sum_few(sums, 0);
  for (int64_t first = kMostTerms; kWidth == 0 && first < width; first += kMostTerms) {
    Values block[U];
    sum_few(block, first);
    MSOPS_UNROLL
    for (int u = 0; u < U; ++u) sums[u] += block[u];
  }
}

// How the elements of consecutive windows lie among those of their input: side by side at stride
// 1, a pixel of many channels at a time, a power of two apart with one channel, or anyhow.
enum Spacing { kFlat, kByPixel, kZip, kShuffle };

// How vectors step along a row of windows. The "dense" side has a pixel for every input column,
// the "packed" side one for every window. Few channels are shuffled from one to the other.
struct Stepping {
  int64_t runs, run_length;  // The packed row is so many runs of so many elements.
  int64_t run_pitch;         // Dense elements from one run to the next.
  int64_t steps;             // Vectors in one run.
  int64_t dense = V, packed = V;  // Elements from one vector to the next.
  bool shuffles = false;

  Stepping(int64_t windows, int64_t channels, int64_t stride)
      : runs(1), run_length(windows * channels), run_pitch(stride * channels) {
    if (stride > 1 && channels >= V) {
      runs = windows, run_length = channels;
    } else if (stride > 1) {
      const int64_t pixels = (V - channels) / run_pitch + 1;
      dense = pixels * run_pitch, packed = pixels * channels, shuffles = true;
    }
    steps = ceil_div(run_length, packed);
  }

  // For each packed lane, its dense lane.
  Flags dense_lanes(int channels) const {
    Flags lanes = iota<Flags>();
    for (int i = 0, lane = 0; shuffles && i < packed; lane += min(run_pitch, V) - channels) {
      for (int c = 0; c < channels; ++c) lanes[i++] = lane++;
    }
    return lanes;
  }
};

// The width's factor of each element's divisor, in a row of these windows, then a vector of ones.
inline void count_columns(const Plan& p, Range windows, int64_t channels, Lane* counts) {
  const Lane usual = p.divisor_override ? p.divisor_override : p.w.kernel;
  Lane* const end = counts + windows.size() * channels;
  fill_past(counts, end, usual);
  fill_past(end, end + V, Lane{1});
  const auto correct = [&](int64_t window) {  // Only windows at the ends count fewer cells.
    const int64_t first = p.w.origin(window);
    if (first >= 0 && first + p.w.extent() <= p.w.input) return false;
    const Lane count = p.counted_columns(window);
    for (int64_t c = 0; c < channels; ++c) counts[(window - windows.begin) * channels + c] = count;
    return true;
  };
  int64_t left = windows.begin, right = windows.end - 1;
  while (left <= right && correct(left)) ++left;
  while (left < right && correct(right)) --right;
}

}  // namespace pooling
