// All three passes of convolution as one implicit matrix product for each group:
//
//   pass          rows (m)             columns (n)       terms (k)            A     B
//   forward       output pixels        output channels   taps, in channels    x     weight
//   input grad    input pixels         input channels    taps, out channels   dy    weight
//   filter grad   taps, in channels    output channels   output pixels        x     dy
//
// A is gathered from its image as it is needed, and never written out. Both operands have their
// channels last, with each group's padded to whole 128-bit packs; conv_repack makes them so.
#include "convolution.cuh"
#include "tiles.cuh"

using namespace msops;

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
template <Pass P> struct Problem {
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
  DEVICE Reach pixel(int i) const {
    const Site<int> at = g.pixels.locate(min(i, g.pixels.size));
    return reach(i < g.pixels.size, at.outer, at.d * d.scale + d.shift, at.h * h.scale + h.shift,
                 at.w * w.scale + w.shift, 0);
  }
  DEVICE Reach tap(int i) const {
    const Site<int> at = taps.locate(i);
    return reach(i < taps.size, 0, at.d * d.step, at.h * h.step, at.w * w.step,
                 group * taps.inner.divisor + at.inner);
  }
  DEVICE Reach a_row(int m) const { return P == kFilterGrad ? tap(m) : pixel(m); }
  DEVICE Reach a_term(int k) const { return P == kFilterGrad ? pixel(k) : tap(k); }
  DEVICE bool meet(const Reach& row, const Reach& term) const {
    return inside(row.d + term.d, d.size) && inside(row.h + term.h, h.size) &&
           inside(row.w + term.w, w.size);
  }

  // B's offset is the sum of these two, and negative if there is no such element.
  DEVICE int b_row(int n) const {
    if (n >= columns()) return kAbsent;
    if (P == kForward) return (group * columns() + n) * taps.size;
    return P == kInputGrad ? n : group * g.b_channels + n;
  }
  DEVICE int b_term(int k) const {
    if (k >= terms()) return kAbsent;
    if (P == kForward) return k;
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

// Shares out the packs of an operand's tile. In every step a thread loads from one term and the
// same few rows, so it works out each row once for the tile and only one term for each step.
template <int V, int Rows, int BK, int THREADS, bool AlongK> struct Loader {
  static constexpr int kLanes = AlongK ? BK / V : THREADS / BK;
  static constexpr int kApart = AlongK ? THREADS / kLanes : kLanes * V;
  static constexpr int count = (Rows + kApart - 1) / kApart;

  DEVICE static int term() { return AlongK ? threadIdx.x % kLanes * V : threadIdx.x / kLanes; }
  DEVICE static int row(int i) {
    return i * kApart + (AlongK ? threadIdx.x / kLanes : threadIdx.x % kLanes * V);
  }
  DEVICE static bool has(int i) { return Rows % kApart == 0 || row(i) < Rows; }
};

// A finished tile in shared memory, which runs the way that the result does.
template <class T, int BM, int BN, int THREADS> struct Stage {
  using A = Accumulator<T>;
  const A* sums;
  const int* rows;  // Where each begins in the result.
  int first_n, columns, step;
  bool by_columns;

  // Calls visit(index, n, run) for runs of N elements, so that a warp's stores are neighbours.
  template <int N, class Visit> DEVICE void for_each(Visit visit) const {
#pragma unroll 2
    for (unsigned i = threadIdx.x * N; i < BM * BN; i += THREADS * N) {
      const int m = by_columns ? i % BM : i / BN, n = by_columns ? i / BM : i % BN;
      if (rows[m] < 0 || first_n + n >= columns) continue;
      const Pack<A, N> run = load<N>(sums + i + (by_columns ? n : m) * kStagePad);
      visit(rows[m] + (first_n + n) * step, first_n + n, run);
    }
  }

  template <int N> DEVICE void save(A* partial) const {
    for_each<N>([&](int index, int, const Pack<A, N>& run) { store(partial + index, run); });
  }

  // Returns whether this thread met a NaN.
  template <int N> DEVICE bool finish(const Epilogue<T>& epilogue, int first_channel) const {
    bool has_nan = false;
    for_each<N>([&](int index, int n, const Pack<A, N>& run) {
      epilogue.write(index, first_channel + n, by_columns ? 0 : 1, run);
#pragma unroll
      for (int i = 0; i < N; ++i) has_nan |= run[i] != run[i];
    });
    return has_nan;
  }
};

// The threads that must fit on one multiprocessor, which allows each 168 registers or 128.
template <class T, int Sums>
constexpr int resident_threads = Sums * sizeof(Accumulator<T>) > 128 ? 384 : 512;

// `a` and `b` are the operator's own inputs, and `image` and `matrix` the operands A and B.
// With `partials`, each split of the terms writes its own array there for conv_general to add.
template <Pass P, class T, int BM, int BN, int BK, int THREADS>
__global__ void __launch_bounds__(THREADS, (resident_threads<T, BM * BN / THREADS>) / THREADS)
conv_gemm(const T* __restrict__ a, const T* __restrict__ b, const T* __restrict__ image,
          const T* __restrict__ matrix, const T* __restrict__ bias, const T* __restrict__ residual,
          T* __restrict__ result, Accumulator<T>* __restrict__ partials, const Conv<int> c,
          const Gemm g CHAIN_PARAMETERS) {
  using A = Accumulator<T>;
  constexpr int V = Pack<T>::size;
  constexpr bool kAAlongK = P != kFilterGrad, kBAlongK = P == kForward;
  using Math = Tiles<T, BM, BN, BK, THREADS, kAAlongK, kBAlongK>;
  using LoadA = Loader<V, BM, BK, THREADS, kAAlongK>;
  using LoadB = Loader<V, BN, BK, THREADS, kBAlongK>;
  // With room for two sets of operands, a step needs one barrier and not two.
  constexpr int kSets = 2 * sizeof(typename Math::Operands) < 46 * 1024 ? 2 : 1;
  union Shared {
    typename Math::Operands operands[kSets];
    A stage[BM * BN + (BM > BN ? BM : BN) * kStagePad];
  };
  __shared__ __align__(32) unsigned char bytes[sizeof(Shared)];
  __shared__ int result_rows[BM];
  Shared& shared = *reinterpret_cast<Shared*>(bytes);

  for (int item = blockIdx.x; item < g.tiles.size; item += gridDim.x) {
    const Site<int> tile = g.tiles.locate(item);
    const Problem<P> problem(c, g, tile);
    const int first_m = tile.w * BM, first_n = tile.inner * BN;
    const int first_k = tile.outer * g.split_length;
    const int end_k = min(first_k + g.split_length, problem.terms());

    Reach a_rows[LoadA::count];
    int b_rows[LoadB::count];
#pragma unroll
    for (int i = 0; i < LoadA::count; ++i) a_rows[i] = problem.a_row(first_m + LoadA::row(i));
#pragma unroll
    for (int i = 0; i < LoadB::count; ++i) b_rows[i] = problem.b_row(first_n + LoadB::row(i));

    // The next step's packs travel to registers while this step's are multiplied.
    Pack<T> a_packs[LoadA::count], b_packs[LoadB::count];
    const auto fetch = [&](int k) {
      const Reach a_term = problem.a_term(k + LoadA::term());
      const int b_term = problem.b_term(k + LoadB::term());
#pragma unroll
      for (int i = 0; i < LoadA::count; ++i) {
        a_packs[i] = load_or_zero<V>(image, a_rows[i].offset + a_term.offset,
                                     LoadA::has(i) && problem.meet(a_rows[i], a_term));
      }
#pragma unroll
      for (int i = 0; i < LoadB::count; ++i) {
        const int offset = b_rows[i] + b_term;
        b_packs[i] = load_or_zero<V>(matrix, offset, LoadB::has(i) && offset >= 0);
      }
    };

    Math math;
    fetch(first_k);
    for (int m = threadIdx.x; m < BM; m += THREADS) {
      result_rows[m] = problem.result_row(first_m + m);
    }
#pragma unroll 1
    for (int k = first_k, set = 0; k < end_k; k += BK, set ^= kSets - 1) {
      typename Math::Operands& tiles = shared.operands[set];
#pragma unroll
      for (int i = 0; i < LoadA::count; ++i) {
        if (!LoadA::has(i)) continue;
        Math::template put<kAAlongK>(tiles.a, LoadA::row(i), LoadA::term(), a_packs[i]);
      }
#pragma unroll
      for (int i = 0; i < LoadB::count; ++i) {
        if (!LoadB::has(i)) continue;
        Math::template put<kBAlongK>(tiles.b, LoadB::row(i), LoadB::term(), b_packs[i]);
      }
      __syncthreads();
      if (k + BK < end_k) fetch(k + BK);
      math.multiply(tiles);
      if (kSets == 1) __syncthreads();
    }
    if (kSets == 2) __syncthreads();
    math.unload(shared.stage, g.by_columns);
    __syncthreads();

    const Stage<T, BM, BN, THREADS> stage{
        shared.stage, result_rows, first_n, problem.columns(), problem.result_step(),
        g.by_columns != 0};
    if (P == kFilterGrad || partials) {
      A* const partial = partials + int64(tile.outer) * c.result.size;
      g.whole_runs ? stage.template save<4>(partial) : stage.template save<1>(partial);
    } else {
      const Epilogue<T> epilogue{bias, residual, result, c.relu != 0, {CHAIN_ARGUMENTS}};
      const int channel = problem.group * problem.columns();
      const bool has_nan = g.whole_runs ? stage.template finish<4>(epilogue, channel)
                                        : stage.template finish<1>(epilogue, channel);
      // A NaN in the gradient may be an inf times the zero that stood for a missing window.
      if (P == kInputGrad && __syncthreads_or(has_nan)) {
        stage.template for_each<1>([&](int index, int, const Pack<A, 1>& sum) {
          if (sum[0] == sum[0]) return;
          epilogue.write(index, 0, 0, filled<1>(plain_sum<P>(a, b, c, index)));
        });
      }
    }
    __syncthreads();
  }
}
