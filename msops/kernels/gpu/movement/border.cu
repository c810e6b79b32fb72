// The padding that copies cells, as infer/border.py defines it, and its gradient.
#include "msops.cuh"

using namespace msops;

// Each output cell j from `begin` up to `end` copies the input cell origin + slope * j.
template <class Index>
struct Segment {
  Index begin, end, origin, slope;

  // How many of its cells copy this input cell. They are neighbours, and start at `first`.
  __device__ __forceinline__ Index readers(Index cell, Index& first) const {
    first = slope ? (cell - origin) * slope : begin;
    if (slope) return begin <= first && first < end;
    return cell == origin ? end - begin : 0;
  }
};

template <class Index>
struct BorderAxis {
  Divider<Index> written;  // The size of the tensor that is written.
  Index read;              // That of the one that is read.
  Segment<Index> head, body, tail;

  __device__ __forceinline__ Index source(Index cell) const {
    if (cell < body.begin) return head.origin + head.slope * cell;
    return cell < body.end ? body.origin + cell : tail.origin + tail.slope * cell;
  }
};

// Axes are innermost first. A cell is `inner` units, and a unit may be several elements.
template <class Index>
struct BorderLayout {
  Index count, rank;
  Divider<Index> inner;
  BorderAxis<Index> axes[MOST_AXES];
};

// The input cell at which a row of the output starts.
template <class Index>
__device__ __forceinline__ Index row_start(Index row, const BorderLayout<Index>& layout) {
  Index start = 0, stride = layout.axes[0].read;
  for (int axis = 1; axis < layout.rank; ++axis) {
    start += layout.axes[axis].source(layout.axes[axis].written.peel(row)) * stride;
    stride *= layout.axes[axis].read;
  }
  return start;
}

// Each thread fills 16 bytes of the output, so stores are wide however the border shifts the rows.
template <class Unit, class Index>
__global__ void __launch_bounds__(256)
    pad_border(const Unit* __restrict__ x, Unit* __restrict__ y, const BorderLayout<Index> layout) {
  constexpr int kUnits = Pack<Unit>::size;
  const BorderAxis<Index> across = layout.axes[0];
  for (Index first = grid_start<Index>() * kUnits; first < layout.count;
       first += grid_step<Index>() * kUnits) {
    Index row = first;
    Index unit = layout.inner.peel(row);
    Index cell = across.written.peel(row);
    Index start = row_start(row, layout);
    Pack<Unit> pack;
#pragma unroll
    for (int i = 0; i < kUnits; ++i, ++unit) {
      if (unit == layout.inner.divisor) {
        unit = 0;
        ++cell;
      }
      if (cell == across.written.divisor) {
        cell = 0;
        start = row_start(++row, layout);  // Past the last row it wraps to the first.
      }
      pack[i] = x[(start + across.source(cell)) * layout.inner.divisor + unit];
    }
    if (first + kUnits <= layout.count) {
      store(y + first, pack);
    } else {
#pragma unroll
      for (int i = 0; i < kUnits; ++i) {
        if (first + i < layout.count) y[first + i] = pack[i];
      }
    }
  }
}

// Where the term numbered `term` of a cell of dx lies in dy, in cells. The terms are the product of
// the readers along each axis, and `terms` receives their number.
template <class Index>
__device__ __forceinline__ Index find_term(Index cell, Index term, Index& terms,
                                           const BorderLayout<Index>& layout) {
  Index place = 0, stride = 1;
  terms = 1;
  for (int axis = 0; axis < layout.rank; ++axis) {
    const Index at = layout.axes[axis].written.peel(cell);
    Index head, body, tail;
    const Index heads = layout.axes[axis].head.readers(at, head);
    const Index before_tail = heads + layout.axes[axis].body.readers(at, body);
    const Index readers = before_tail + layout.axes[axis].tail.readers(at, tail);
    terms *= readers;
    if (readers == 0) return 0;
    Index pick = 0;
    if (term) {
      pick = term % readers;
      term /= readers;
    }
    place += (pick < heads         ? head + pick
              : pick < before_tail ? body
                                   : tail + pick - before_tail) *
             stride;
    stride *= layout.axes[axis].read;
  }
  return place;
}

// Each thread gathers the terms of one unit of dx, which is kWidth elements, in a fixed order.
template <class T, class Sum, int kWidth, class Index>
__global__ void __launch_bounds__(256, 2)
    pad_border_grad(const T* __restrict__ dy, T* __restrict__ dx,
                    const BorderLayout<Index> layout) {
  for (Index flat = grid_start<Index>(); flat < layout.count; flat += grid_step<Index>()) {
    Index cell = flat;
    const Index unit = layout.inner.peel(cell);
    Sum sums[kWidth] = {};
    for (Index term = 0, terms = 1; term < terms; ++term) {
      const Index place = find_term(cell, term, terms, layout);
      if (terms == 0) break;
      const auto pack = load<kWidth>(dy + int64(place * layout.inner.divisor + unit) * kWidth);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) sums[i] += cast<Sum>(pack[i]);
    }
    Pack<T, kWidth> rounded;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) rounded[i] = cast<T>(sums[i]);
    store(dx + int64(flat) * kWidth, rounded);
  }
}
