// Pad moves bytes, so one instantiation serves every dtype of a size.
#include "msops.cuh"

using namespace msops;

template <class Index> struct PadAxis {
  Divider<Index> output;
  Index before, input;
};

// Axes are innermost first. The innermost is counted in units, which may be several elements.
template <class Index> struct PadLayout {
  Index count, rank;
  PadAxis<Index> axes[MOST_AXES];
};

// Where a row of the output starts in the input, or -1 if it is all border.
template <class Index>
__device__ __forceinline__ Index source_of(Index row, const PadLayout<Index>& layout) {
  Index start = 0, stride = layout.axes[0].input;
  for (int axis = 1; axis < layout.rank; ++axis) {
    const Index at = layout.axes[axis].output.peel(row) - layout.axes[axis].before;
    if (at < 0 || at >= layout.axes[axis].input) return -1;
    start += at * stride;
    stride *= layout.axes[axis].input;
  }
  return start;
}

// Each thread fills 16 bytes of the output, so stores are wide however the border shifts the rows.
template <class Unit, class Index>
__global__ void __launch_bounds__(256)
pad(const Unit* __restrict__ x, Unit* __restrict__ y, Unit border, const PadLayout<Index> layout) {
  constexpr int N = Pack<Unit>::size;
  const PadAxis<Index> inner = layout.axes[0];
  for (Index first = grid_start<Index>() * N; first < layout.count;
       first += grid_step<Index>() * N) {
    Index row = first, column = inner.output.peel(row), source = source_of(row, layout);
    Pack<Unit> pack;
#pragma unroll
    for (int i = 0; i < N; ++i, ++column) {
      if (column == inner.output.divisor) {
        column = 0;
        source = source_of(++row, layout);
      }
      const Index at = column - inner.before;
      pack[i] = border;
      if (first + i < layout.count && source >= 0 && at >= 0 && at < inner.input) {
        pack[i] = x[source + at];
      }
    }
    if (first + N <= layout.count) {
      store(y + first, pack);
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (first + i < layout.count) y[first + i] = pack[i];
      }
    }
  }
}
