// Convolution without matrix products: the general kernel, depthwise filters, and repacking.
// plan.py chooses among these and the products of implicit.cuh.
#include "convolution.cuh"

using namespace msops;

constexpr int kThreads = DIRECT_THREADS;

// The general kernel: one thread to an element of the result.
template <class T>
__global__ void __launch_bounds__(kThreads)
conv_general(const T* __restrict__ a, const T* __restrict__ b, const T* __restrict__ bias,
             const T* __restrict__ residual, T* __restrict__ result, const Conv<int64> c,
             const int pass CHAIN_PARAMETERS) {
  const Epilogue<T> epilogue{bias, residual, result, c.relu != 0, {CHAIN_ARGUMENTS}};
  for (int64 index = grid_start(); index < c.result.size; index += grid_step()) {
    const Accumulator<T> sum = pass == kForward     ? plain_sum<kForward>(a, b, c, index)
                               : pass == kInputGrad ? plain_sum<kInputGrad>(a, b, c, index)
                                                    : plain_sum<kFilterGrad>(a, b, c, index);
    epilogue.write(index, bias ? c.locate(index).inner : 0, int64(0), filled<1>(sum));
  }
}

// How to copy one array to channels-last, with each group's channels padded to whole packs.
// The grid's axes are (outer, run of cells, group, pack, cell in the run). Runs are short, so that
// a warp both reads and writes whole 32-byte sectors.
struct Repack {
  Grid<int> grid;
  Layout<int> source;
  int cells, channels;  // The channels of one group.
};

template <class T> DEVICE void repack(const T* from, T* to, const Repack& job) {
  constexpr int V = Pack<T>::size;
  for (int item = grid_start<int>(); item < job.grid.size; item += grid_step<int>()) {
    const Site<int> at = job.grid.locate(item);
    const int cell = at.d * job.grid.inner.divisor + at.inner;
    if (cell >= job.cells) continue;
    const int first = job.source.at(at.outer, cell, at.h * job.channels + at.w * V);
    Pack<T> pack;
#pragma unroll
    for (int i = 0; i < V; ++i) {
      pack[i] = at.w * V + i < job.channels ? from[first + i * job.source.channel] : T(0);
    }
    const int row = (at.outer * job.cells + cell) * job.grid.h.divisor + at.h;
    store(to + (row * job.grid.w.divisor + at.w) * V, pack);
  }
}

// Repacks both operands in one launch. A job's grid is empty if its operand is fit as it is.
template <int N>
__global__ void __launch_bounds__(kThreads)
conv_repack(const void* __restrict__ a, const void* __restrict__ b, void* __restrict__ packed_a,
            void* __restrict__ packed_b, const Repack job_a, const Repack job_b) {
  using T = Either<N == 2, unsigned short, Either<N == 4, unsigned, uint64>>;
  repack(static_cast<const T*>(a), static_cast<T*>(packed_a), job_a);
  repack(static_cast<const T*>(b), static_cast<T*>(packed_b), job_b);
}

// Where tap t of the result's place `at` lies in the source, or -1 if it does not.
template <Pass P> DEVICE int source_of(const Axis<int>& axis, int at, int t) {
  if constexpr (P == kForward) {
    return inside(axis.cell(at, t), axis.input) ? axis.cell(at, t) : -1;
  } else {
    int o = at + axis.start - t * axis.dilation;
    if (axis.stride > 1 && (o < 0 || axis.by_stride.peel(o) != 0)) return -1;
    return inside(o, axis.output) ? o : -1;
  }
}

constexpr int kDepthwiseRows = DEPTHWISE_ROWS;

template <Pass P, int L, class T>
DEVICE void depthwise_site(const T* source, const T* weight, const Epilogue<T>& epilogue,
                           const Conv<int>& c, Site<int> at) {
  using A = Accumulator<T>;
  constexpr int R = kDepthwiseRows;
  const Layout<int> from = P == kForward ? c.x : c.y, to = P == kForward ? c.y : c.x;
  const int height = P == kForward ? c.h.input : c.h.output;
  const int width = P == kForward ? c.w.input : c.w.output;
  const int channel = at.inner * L + c.leading_channels.peel(at.outer);
  const int base = from.at(at.outer, 0, channel);
  Pack<A, L> sums[R];
#pragma unroll
  for (Pack<A, L>& sum : sums) sum = filled<L>(A(0));
#pragma unroll 1
  for (int td = 0; td < c.d.kernel; ++td) {
    const int d = source_of<P>(c.d, at.d, td);
#pragma unroll 1
    for (int th = 0; th < c.h.kernel && d >= 0; ++th) {
      int rows[R];
#pragma unroll
      for (int r = 0; r < R; ++r) {
        const int h = source_of<P>(c.h, at.h * R + r, th);
        rows[r] = h < 0 ? -1 : base + (d * height + h) * width * from.cell;
      }
#pragma unroll 1
      for (int first = 0; first < c.w.kernel; first += 3) {
        Pack<T, L> factors[3], cells[3][R];
        int columns[3];
#pragma unroll
        for (int t = 0; t < 3; ++t) {
          columns[t] = first + t < c.w.kernel ? source_of<P>(c.w, at.w, first + t) : -1;
          const int tap = c.tap(td, th, min(first + t, c.w.kernel - 1));
          factors[t] = load<L>(weight + c.weight.at(channel, tap, 0));
#pragma unroll
          for (int r = 0; r < R; ++r) {
            cells[t][r] = load<L>(source + (max(rows[r], 0) + max(columns[t], 0) * from.cell));
          }
        }
#pragma unroll
        for (int i = 0; i < 3 * R; ++i) {
#pragma unroll
          for (int l = 0; l < L; ++l) {
            if (columns[i / R] < 0 || rows[i % R] < 0) continue;
            sums[i % R][l] += widen(cells[i / R][i % R][l]) * widen(factors[i / R][l]);
          }
        }
      }
    }
  }
#pragma unroll
  for (int r = 0; r < R; ++r) {
    const int h = at.h * R + r;
    if (h >= c.result.h.divisor) break;
    const int cell = (at.d * c.result.h.divisor + h) * c.result.w.divisor + at.w;
    epilogue.write(to.at(at.outer, cell, channel), channel, 1, sums[r]);
  }
}

// One filter to a channel, forward or for the input's gradient. A thread owns L neighbouring
// channels of a short column of the result. With L > 1 the weight has its channels last.
template <class T, int L>
__global__ void __launch_bounds__(kThreads)
conv_depthwise(const T* __restrict__ source, const T* __restrict__ weight,
               const T* __restrict__ bias, const T* __restrict__ residual, T* __restrict__ result,
               const Conv<int> c, const int pass, const Grid<int> grid CHAIN_PARAMETERS) {
  const Epilogue<T> epilogue{bias, residual, result, c.relu != 0, {CHAIN_ARGUMENTS}};
  for (int item = grid_start<int>(); item < grid.size; item += grid_step<int>()) {
    const Site<int> at = grid.locate(item);
    if (pass == kForward) depthwise_site<kForward, L>(source, weight, epilogue, c, at);
    else depthwise_site<kInputGrad, L>(source, weight, epilogue, c, at);
  }
}

// A block sums 3 x 3 taps of `lanes` packs of channels over one split of the output's pixels.
// The axes of `tiles` are (split, td, th / 3, tw / 3, block of channels).
template <class T, int L>
__global__ void __launch_bounds__(kThreads)
conv_depthwise_filter(const T* __restrict__ dy, const T* __restrict__ x,
                      Accumulator<T>* __restrict__ partials, const Conv<int> c,
                      const Grid<int> tiles, const Grid<int> pixels, const int channels,
                      const int lanes, const int split_length) {
  using A = Accumulator<T>;
  __shared__ Pack<A, L> handed[9][kThreads];
  const int thread = threadIdx.x, part = thread / lanes, parts = kThreads / lanes;
  for (int item = blockIdx.x; item < tiles.size; item += gridDim.x) {
    const Site<int> tile = tiles.locate(item);
    const int channel = (tile.inner * lanes + thread % lanes) * L;
    const int end = channel < channels ? min((tile.outer + 1) * split_length, pixels.size) : 0;
    Pack<A, L> sums[9];
#pragma unroll
    for (Pack<A, L>& sum : sums) sum = filled<L>(A(0));
    for (int pixel = tile.outer * split_length + part; pixel < end; pixel += parts) {
      const Site<int> at = pixels.locate(pixel);
      const int d = source_of<kForward>(c.d, at.d, tile.d);
      if (d < 0) continue;
      const int cell = c.output_cell(at.d, at.h, at.w);
      const Pack<T, L> grad = load<L>(dy + c.y.at(at.outer, cell, channel));
      int rows[3], columns[3];
#pragma unroll
      for (int t = 0; t < 3; ++t) {
        rows[t] = source_of<kForward>(c.h, at.h, tile.h * 3 + t);
        columns[t] = source_of<kForward>(c.w, at.w, tile.w * 3 + t);
      }
      Pack<T, L> cells[9];
#pragma unroll
      for (int i = 0; i < 9; ++i) {
        const int row = c.x.at(at.outer, c.input_cell(d, max(rows[i / 3], 0), 0), channel);
        cells[i] = load<L>(x + (row + max(columns[i % 3], 0) * c.x.cell));
      }
#pragma unroll
      for (int i = 0; i < 9 * L; ++i) {
        if (rows[i / L / 3] < 0 || columns[i / L % 3] < 0) continue;
        sums[i / L][i % L] += widen(grad[i % L]) * widen(cells[i / L][i % L]);
      }
    }

    // In each round the upper half of the remaining parts hands over to the lower half.
    for (int half = parts / 2; half > 0; half /= 2) {
      if (part >= half && part < 2 * half) {
#pragma unroll
        for (int i = 0; i < 9; ++i) handed[i][thread] = sums[i];
      }
      __syncthreads();
      if (part < half) {
#pragma unroll
        for (int i = 0; i < 9; ++i) {
          const Pack<A, L> other = handed[i][thread + half * lanes];
#pragma unroll
          for (int l = 0; l < L; ++l) sums[i][l] += other[l];
        }
      }
    }
    if (part == 0 && channel < channels) {
#pragma unroll
      for (int i = 0; i < 9 * L; ++i) {
        const int th = tile.h * 3 + i / L / 3, tw = tile.w * 3 + i / L % 3;
        if (th >= c.h.kernel || tw >= c.w.kernel) continue;
        const int index = c.weight.at(channel + i % L, c.tap(tile.d, th, tw), 0);
        partials[tile.outer * c.result.size + index] = sums[i / L][i % L];
      }
    }
    __syncthreads();
  }
}
