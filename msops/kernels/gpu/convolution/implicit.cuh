// All three passes of convolution as one implicit matrix product for each group:
//
//   pass          rows (m)             columns (n)       terms (k)            A     B
//   forward       output pixels        output channels   taps, in channels    x     weight
//   input grad    input pixels         input channels    taps, out channels   dy    weight
//   filter grad   taps, in channels    output channels   output pixels        x     dy
//
// A is gathered from its image as it is needed, and never written out. Both operands have their
// channels last, with each group's padded to whole 128-bit packs; conv_repack makes them so.
// But a `Planar` product, which is 1 x 1 with channels first, reads its images where they lie:
// their packs then run along the pixels.
#pragma once

#include "convolution.cuh"

namespace msops {

// At a stride s, the input's cells fall into s phases, each of which meets only every `period`-th
// tap. The input's gradient takes one phase at a time, and so multiplies no zeros.
struct Phasing {
  int period, step;           // From one tap of a phase to the next: in taps, and in outputs.
  Divider<int> most, fewest;  // The two numbers of taps that a phase can have, if it has any.
};

struct Gemm {
  Grid<int> tiles;   // (split, phase, group, tile of rows, tile of columns)
  Grid<int> pixels;  // (sample, d, h, w); in the input's gradient, those of one phase.
  Grid<int> taps;    // (td, th, tw, padded channel of A)
  Grid<int> phases;
  Phasing d, h, w;
  int groups, b_channels;  // Of one group, padded.
  int split_length;
  int by_columns;  // Whether neighbouring rows, and not columns, are neighbours in the result.
  int whole_runs;  // Whether such neighbours come in aligned fours.
};

// Along one axis, pixel j and tap u meet at the cell j * scale + shift + u * step of A's image.
struct Walk {
  int size, scale, shift, step;
  int phase, first_tap, taps;
};

template <Pass P>
DEVICE Walk walk(const Axis<int>& axis, const Phasing& phasing, int phase, Divider<int>& by_taps) {
  if (P != kInputGrad) {
    return {axis.input, axis.stride, -axis.start, axis.dilation, 0, 0, axis.kernel};
  }
  if (axis.stride == 1) return {axis.output, 1, axis.start, -axis.dilation, 0, 0, axis.kernel};
  const int limit = min(phasing.period, axis.kernel);
  int tap = 0;
#pragma unroll 1
  while (tap < limit && (phase + axis.start - tap * axis.dilation) % axis.stride != 0) ++tap;
  const bool has_most = tap + (phasing.most.divisor - 1) * phasing.period < axis.kernel;
  by_taps = has_most ? phasing.most : phasing.fewest;
  const int shift = (phase + axis.start - tap * axis.dilation) / axis.stride;
  return {axis.output, 1, shift, -phasing.step, phase, tap, tap < limit ? by_taps.divisor : 0};
}

// A pixel's or a tap's part of a place in A's image. Their sum is the place.
struct Reach {
  int offset, d, h, w;
};

constexpr int kAbsent = -(1 << 30);  // A coordinate or offset that no sum brings into range.

// One tile's view of the problem: where each element of A, B and the result lies.
template <Pass P, bool Planar>
struct Problem {
  // Whether the packs of each operand run along the terms, and not along its rows.
  static constexpr bool kAAlongK = (P == kFilterGrad) == Planar;
  static constexpr bool kBAlongK = P == kForward || (P == kFilterGrad && Planar);

  const Conv<int>& c;
  const Gemm& g;
  int group;
  Walk d, h, w;
  Grid<int> taps;

  DEVICE Problem(const Conv<int>& c, const Gemm& g, const Site<int>& tile)
      : c(c), g(g), group(tile.h), taps(g.taps) {
    const Site<int> phase = g.phases.locate(tile.d);
    d = walk<P>(c.d, g.d, phase.d, taps.d);
    h = walk<P>(c.h, g.h, phase.h, taps.h);
    w = walk<P>(c.w, g.w, phase.w, taps.w);
    taps.size = d.taps * h.taps * w.taps * taps.inner.divisor;
  }

  DEVICE int terms() const { return P == kFilterGrad ? g.pixels.size : taps.size; }
  DEVICE int columns() const { return (P == kInputGrad ? c.in_channels : c.out_channels).divisor; }

  DEVICE Reach reach(bool exists, int sample, int id, int ih, int iw, int channel) const {
    const int cell = ((sample * d.size + id) * h.size + ih) * w.size + iw;
    return {cell * (g.groups * taps.inner.divisor) + channel, exists ? id : kAbsent, ih, iw};
  }
  DEVICE const Layout<int>& image() const { return P == kInputGrad ? c.y : c.x; }
  DEVICE int in_planes(const Layout<int>& layout, const Site<int>& at) const {
    return at.outer * layout.outer + c.output_cell(at.d, at.h, at.w);
  }
  DEVICE Reach pixel(int i) const {
    const Site<int> at = g.pixels.locate(min(i, g.pixels.size));
    if (Planar) return {in_planes(image(), at), i < g.pixels.size ? 0 : kAbsent, 0, 0};
    return reach(i < g.pixels.size, at.outer, at.d * d.scale + d.shift, at.h * h.scale + h.shift,
                 at.w * w.scale + w.shift, 0);
  }
  DEVICE Reach tap(int i) const {
    if (Planar) {
      const int channels = (P == kInputGrad ? c.out_channels : c.in_channels).divisor;
      const int channel = group * channels + min(i, channels - 1);
      return {channel * image().channel, i < channels ? 0 : kAbsent, 0, 0};
    }
    const Site<int> at = taps.locate(i);
    return reach(i < taps.size, 0, at.d * d.step, at.h * h.step, at.w * w.step,
                 group * taps.inner.divisor + at.inner);
  }
  DEVICE Reach a_row(int m) const { return P == kFilterGrad ? tap(m) : pixel(m); }
  DEVICE Reach a_term(int k) const { return P == kFilterGrad ? pixel(k) : tap(k); }
  DEVICE bool meet(const Reach& row, const Reach& term) const {
    if (Planar) return row.d + term.d == 0;
    return inside(row.d + term.d, d.size) && inside(row.h + term.h, h.size) &&
           inside(row.w + term.w, w.size);
  }

  // B's offset is the sum of these two, and negative if there is no such element.
  DEVICE int b_row(int n) const {
    if (n >= columns()) return kAbsent;
    if (P == kForward) return (group * columns() + n) * taps.size;
    if (P == kFilterGrad && Planar) return (group * columns() + n) * c.y.channel;
    return P == kInputGrad ? n : group * g.b_channels + n;
  }
  DEVICE int b_term(int k) const {
    if (k >= terms()) return kAbsent;
    if (P == kForward) return k;
    if (P == kFilterGrad && Planar) return in_planes(c.y, g.pixels.locate(k));
    if (P == kFilterGrad) return k * g.groups * g.b_channels;
    const Site<int> at = taps.locate(k);
    if (at.inner >= c.out_channels.divisor) return kAbsent;
    const int filter = group * c.out_channels.divisor + at.inner;
    const int td = filter * c.d.kernel + d.first_tap + at.d * g.d.period;
    const int th = h.first_tap + at.h * g.h.period, tw = w.first_tap + at.w * g.w.period;
    return c.tap(td, th, tw) * g.b_channels;
  }

  // Where row m of the result begins, or -1, and the distance between its columns.
  DEVICE int result_row(int m) const {
    if constexpr (P == kFilterGrad) {
      const Site<int> at = taps.locate(m);
      if (m >= taps.size || at.inner >= c.in_channels.divisor) return -1;
      return c.weight.at(group * columns(), c.tap(at.d, at.h, at.w), at.inner);
    }
    if (m >= g.pixels.size) return -1;
    const Site<int> at = g.pixels.locate(m);
    if (P == kForward) return c.y.at(at.outer, c.output_cell(at.d, at.h, at.w), group * columns());
    const int id = at.d * c.d.stride + d.phase, ih = at.h * c.h.stride + h.phase,
              iw = at.w * c.w.stride + w.phase;
    if (id >= c.d.input || ih >= c.h.input || iw >= c.w.input) return -1;
    return c.x.at(at.outer, c.input_cell(id, ih, iw), group * columns());
  }
  DEVICE int result_step() const {
    return P == kForward ? c.y.channel : P == kInputGrad ? c.x.channel : c.weight.outer;
  }
};

// A finished tile in shared memory, which runs the way that the result does.
template <class T, int BM, int BN, int THREADS>
struct Stage {
  using A = Accumulator<T>;
  const A* sums;
  const int* rows;  // Where each begins in the result.
  int pad, first_n, columns, step;
  bool by_columns;

  // Calls visit(index, n, run) for runs of N elements, so that a warp's stores are neighbours.
  template <int N, class Visit>
  DEVICE void for_each(Visit visit) const {
#pragma unroll 2
    for (unsigned i = threadIdx.x * N; i < BM * BN; i += THREADS * N) {
      const int m = by_columns ? i % BM : i / BN, n = by_columns ? i / BM : i % BN;
      if (rows[m] < 0 || first_n + n >= columns) continue;
      const Pack<A, N> run = load<N>(sums + i + (by_columns ? n : m) * pad);
      visit(rows[m] + (first_n + n) * step, first_n + n, run);
    }
  }

  template <int N>
  DEVICE void save(A* partial) const {
    for_each<N>([&](int index, int, const Pack<A, N>& run) { store(partial + index, run); });
  }

  // Returns whether this thread met a NaN.
  template <int N>
  DEVICE bool finish(const Epilogue<T>& epilogue, int first_channel) const {
    bool has_nan = false;
    for_each<N>([&](int index, int n, const Pack<A, N>& run) {
      epilogue.write(index, first_channel + n, by_columns ? 0 : 1, run);
#pragma unroll
      for (int i = 0; i < N; ++i) has_nan |= run[i] != run[i];
    });
    return has_nan;
  }
};

// Writes a staged tile to its split's partial sums, or else through the epilogue. `a` and `b` are
// the operator's own inputs.
template <int BM, int BN, int THREADS, Pass P, bool Planar, class T>
DEVICE void finish_tile(const Problem<P, Planar>& problem, const Site<int>& tile,
                        const Accumulator<T>* sums, int pad, const int* rows, const T* a,
                        const T* b, const Epilogue<T>& epilogue, Accumulator<T>* partials) {
  using A = Accumulator<T>;
  const Gemm& g = problem.g;
  const Stage<T, BM, BN, THREADS> stage{sums,
                                        rows,
                                        pad,
                                        tile.inner * BN,
                                        problem.columns(),
                                        problem.result_step(),
                                        g.by_columns != 0};
  if (P == kFilterGrad || partials) {
    A* const partial = partials + int64(tile.outer) * problem.c.result.size;
    return g.whole_runs ? stage.template save<4>(partial) : stage.template save<1>(partial);
  }
  const int channel = problem.group * problem.columns();
  const bool has_nan = g.whole_runs ? stage.template finish<4>(epilogue, channel)
                                    : stage.template finish<1>(epilogue, channel);
  // A NaN in the gradient may be an inf times the zero that stood for a missing window.
  if (P == kInputGrad && !Planar && __syncthreads_or(has_nan)) {
    stage.template for_each<1>([&](int index, int, const Pack<A, 1>& sum) {
      if (sum[0] == sum[0]) return;
      epilogue.write(index, 0, 0, filled<1>(plain_sum<P>(a, b, problem.c, index)));
    });
  }
}

}  // namespace msops
