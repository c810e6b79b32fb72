// Max and average pooling. plan.py chooses among these kernels.
// Max pooling may be given no `y` or no `winners`; average pooling has no `winners`.
#include "neighbours.cuh"
#include "windows.cuh"

using namespace msops;

// A packed maximum needs no more registers than float32 does.
template <Reduce R, class T, int CodeBits>
constexpr int kForwardBlocks =
    R == Reduce::max && is_half<T> && CodeBits <= 16 ? 3 : kResidentBlocks<T>;

// Reduces a box of taps, KH by KW at a time. A block's loads are unconditional, so that all are in
// flight at once: a tap past the box reads its last cell again, which cannot change a maximum.
template <int KH, int KW, class State, class Lanes, class T, class I>
DEVICE void reduce_box(State& windows, const Lanes& lanes, const T* x,
                       const Pool<I>& p, I corner, Span<I> d, Span<I> h, Span<I> w) {
  const I cells = p.input_cells(), step_w = Lanes::general ? p.w.dilation : 1;
  const I step_h = p.input_cell(0, Lanes::general ? p.h.dilation : 1, 0);
  const I step_d = p.input_cell(Lanes::general ? p.d.dilation : 1, 0, 0);
  const I last_h = h.first + h.count - 1, last_w = w.first + w.count - 1;
#pragma unroll 1
  for (I td = d.first; td < d.first + d.count; ++td) {
#pragma unroll 1
    for (I th = h.first; th <= last_h; th += KH) {
#pragma unroll 1
      for (I tw = w.first; tw <= last_w; tw += KW) {
        Pack<T, Lanes::size> packs[KH * KW];
#pragma unroll
        for (int i = 0; i < KH * KW; ++i) {
          const I row = td * step_d + min(th + i / KW, last_h) * step_h;
          packs[i] = lanes.read(x, cells, corner + row + min(tw + i % KW, last_w) * step_w);
        }
#pragma unroll
        for (int i = 0; i < KH * KW; ++i) {
          if (!State::idempotent && (th + i / KW > last_h || tw + i % KW > last_w)) continue;
          windows.add(packs[i], p.code(td, th + i / KW, tw + i % KW));
        }
      }
    }
  }
}

template <class I> DEVICE I first_code(const Pool<I>& p, Span<I> d, Span<I> h, Span<I> w) {
  return min(d.count, min(h.count, w.count)) > 0 ? p.code(d.first, h.first, w.first) : -1;
}

// One thread to a window of each of its lanes. With Channels<1, int64> it is the general kernel.
template <Reduce R, class T, class Lanes, int KH, int KW, int CodeBits,
          class I = typename Lanes::I>
__global__ void __launch_bounds__(kPoolThreads, kForwardBlocks<R, T, CodeBits>)
pool_direct(const T* __restrict__ x, T* __restrict__ y, void* __restrict__ winners,
            const Pool<I> p, const PoolScalars<Accumulator<T>> scalars, const Grid<I> grid) {
  constexpr bool kDilated = Lanes::general;
  for (I item = grid_start<I>(); item < grid.size; item += grid_step<I>()) {
    const Site<I> at = grid.locate(item);
    const Lanes lanes(p, at);
    const Span<I> d = p.d.template taps<kDilated>(at.d), h = p.h.template taps<kDilated>(at.h),
                  w = p.w.template taps<kDilated>(at.w);
    const I corner = p.input_cell(p.d.origin(at.d), p.h.origin(at.h), p.w.origin(at.w));
    Windows<R, T, I, CodeBits, Lanes::size> windows;
    windows.start(first_code(p, d, h, w), first_code(p, d, h, w));
    reduce_box<KH, KW>(windows, lanes, x, p, corner, d, h, w);
    windows.template finish<kDilated>(lanes, at, p, scalars, y, winners);
  }
}

// Reduces two rows of the windows that start in one 128-bit pack of each input row. They reach at
// most one cell to either side of it. Each input row is reduced once, for both.
template <int S, class State, class T>
DEVICE void pool_packs(const T* x, T* y, void* winners, const Pool<int>& p,
                       const PoolScalars<float>& scalars, Site<int> at, bool is_wanted) {
  constexpr int V = Pack<T>::size, L = V / S, kBatch = 3 + S;
  const int column = at.w * V, reach = p.w.kernel - p.w.start;
  at.h *= 2, at.w *= L;
  const Sides sides(p.w.start && inside(column - 1, p.w.input), reach > S && column + V < p.w.input,
                    at.w + L >= p.w.output);
  const Span<int> d = p.d.taps<false>(at.d);
  const int top = p.h.origin(at.h), rows = p.h.stride + p.h.kernel;
  State windows[2];
#pragma unroll
  for (int j = 0; j < 2; ++j) {
    const int code = p.code(d.first, max(-p.h.origin(at.h + j), 0), 0);
    windows[j].start(code + (column < p.w.start), code);
  }
  const int corner = at.outer * p.input_cells() + p.input_cell(p.d.origin(at.d), 0, column);
#pragma unroll 1
  for (int td = d.first; __any_sync(~0u, td < d.first + d.count); ++td) {
#pragma unroll 1
    for (int first = 0; first < rows; first += kBatch) {
      uint4 packs[kBatch];
      Neighbours<T, V> lines[kBatch];
#pragma unroll
      for (int r = 0; r < kBatch; ++r) {
        const bool exists =
            td < d.first + d.count && first + r < rows && inside(top + first + r, p.h.input);
        const T* row = x + (corner + p.input_cell(td, top + first + r, 0));
        packs[r] = same_bits<uint4>(filled<V>(State::neutral()));
        if (column < p.w.input && exists) packs[r] = *reinterpret_cast<const uint4*>(row);
        lines[r].load_sides(row, sides, exists, State::neutral());
      }
#pragma unroll
      for (int r = 0; r < kBatch; ++r) {
        if (first + r >= rows) break;
        lines[r].middle = same_bits<Pack<T>>(packs[r]);
        lines[r].pass_sides(sides, p.w.start, reach > S);
        const auto cells = [&](int shift) {
          Pack<T, L> picked;
#pragma unroll
          for (int l = 0; l < L; ++l) picked[l] = lines[r][l * S + shift];
          return picked;
        };
        State row;
        row.start_with(p.w.start ? cells(-1) : cells(0));
#pragma unroll
        for (int shift = 0; shift <= S; ++shift) {
          if (shift == 0 ? p.w.start : shift < reach) row.add(cells(shift), shift + p.w.start);
        }
#pragma unroll
        for (int j = 0; j < 2; ++j) {
          const int th = first + r - j * p.h.stride;
          if (inside(th, p.h.kernel)) windows[j].add(row, p.code(td, th, 0));
        }
      }
    }
  }
  if (!is_wanted) return;
  const Columns<L> lanes(p, at.outer, at.w);
  windows[0].template finish<false>(lanes, at, p, scalars, y, winners);
  if (++at.h == p.h.output) return;
  windows[1].template finish<false>(lanes, at, p, scalars, y, winners);
}

template <Reduce R, class T, int S, int CodeBits>
constexpr int kRowsBlocks =
    S == 1 && CodeBits ? kResidentBlocks<T> : kForwardBlocks<R, T, CodeBits>;

// Channels first, for narrow windows at the stride S, 1 or 2, along rows made of whole packs.
// Unless K is 0 the window is K x K, centred and at that stride, and the loops have no branches.
template <Reduce R, class T, int K, int S, int CodeBits>
__global__ void __launch_bounds__(kPoolThreads, kRowsBlocks<R, T, S, CodeBits>)
pool_rows(const T* __restrict__ x, T* __restrict__ y, void* __restrict__ winners, Pool<int> p,
          const PoolScalars<Accumulator<T>> scalars, const Grid<int> grid) {
  using State = Windows<R, T, int, CodeBits, Pack<T>::size / S>;
  p.w.stride = S;
  if (K) p.h.kernel = p.w.kernel = K, p.h.stride = S, p.w.start = (K - 1) / 2;
  for_each_site_by_warps(grid, [&](const Site<int>& at, bool exists) {
    pool_packs<S, State>(x, y, winners, p, scalars, at, exists);
  });
}

// For windows that overlap heavily. A block reduces each input row under its tile of outputs
// once, into shared memory, and then reduces those: kw + kd * kh steps in place of their product.
// `tiles` numbers the tiles, `outputs` the sites of one, and `rows` those of its shared array.
template <Reduce R, class T, class Lanes>
__global__ void __launch_bounds__(kPoolThreads, kResidentBlocks<T>)
pool_shared(const T* __restrict__ x, T* __restrict__ y, void* __restrict__ winners,
            const Pool<int> p, const PoolScalars<float> scalars, const Grid<int> tiles,
            const Grid<int> outputs, const Grid<int> rows) {
  constexpr int L = Lanes::size;
  using Window = Reduction<R, T, int, R == Reduce::max>;
  using Taps = Pack<unsigned char, L>;
  extern __shared__ float4 shared[];
  Pack<float, L>* const values = reinterpret_cast<Pack<float, L>*>(shared);
  Taps* const taps = reinterpret_cast<Taps*>(values + rows.size);
  const int packs = is_same<Lanes, Planes> ? p.inner : p.inner / L;

  for (int tile = blockIdx.x; tile < tiles.size; tile += gridDim.x) {
    Site<int> base = tiles.locate(tile);
    base.d *= outputs.d.divisor, base.h *= outputs.h.divisor, base.w *= outputs.w.divisor;
    base.inner *= outputs.inner.divisor;
    const int top_d = max(p.d.origin(base.d), 0), top_h = max(p.h.origin(base.h), 0);

    for (int item = threadIdx.x; item < rows.size; item += blockDim.x) {
      const Site<int> in = rows.locate(item);
      const Site<int> at{base.outer, top_d + in.d, top_h + in.h, base.w + in.w,
                         base.inner + in.inner};
      if (at.d >= p.d.input || at.h >= p.h.input) continue;
      if (at.w >= p.w.output || at.inner >= packs) continue;
      const Span<int> w = p.w.taps<false>(at.w);
      EachLane<R, T, int, R == Reduce::max, L> windows;
      windows.start(w.first, w.first);
      reduce_box<1, 3>(windows, Lanes(p, at), x, p, p.input_cell(at.d, at.h, p.w.origin(at.w)),
                       {0, 1}, {0, 1}, w);
      Pack<float, L> row;
      Taps best;
#pragma unroll
      for (int l = 0; l < L; ++l) {
        row[l] = windows.lanes[l].value(), best[l] = windows.lanes[l].code;
      }
      values[item] = row;
      if (R == Reduce::max && winners) taps[item] = best;
    }
    __syncthreads();

    const int step_h = rows.w.divisor * rows.inner.divisor, step_d = step_h * rows.h.divisor;
    for (int item = threadIdx.x; item < outputs.size; item += blockDim.x) {
      const Site<int> in = outputs.locate(item);
      const Site<int> at{base.outer, base.d + in.d, base.h + in.h, base.w + in.w,
                         base.inner + in.inner};
      if (at.d >= p.d.output || at.h >= p.h.output) continue;
      if (at.w >= p.w.output || at.inner >= packs) continue;
      const Span<int> d = p.d.taps<false>(at.d), h = p.h.taps<false>(at.h);
      const int corner = (p.d.origin(at.d) - top_d) * step_d + (p.h.origin(at.h) - top_h) * step_h +
                         in.w * rows.inner.divisor + in.inner;
      Window windows[L];
#pragma unroll
      for (Window& window : windows) window.start(first_code(p, d, h, p.w.taps<false>(at.w)));
      // Every lane takes the same tap at once, so that neighbours read neighbours.
      for (int td = 0; td < p.d.kernel; ++td) {
        for (int th = 0; th < p.h.kernel; ++th) {
          if (!inside(td - d.first, d.count) || !inside(th - h.first, h.count)) continue;
          const int place = corner + td * step_d + th * step_h;
          const Pack<float, L> row = values[place];
          const Taps best = R == Reduce::max && winners ? taps[place] : Taps{};
#pragma unroll
          for (int l = 0; l < L; ++l) windows[l].add(row[l], p.code(td, th, 0) + best[l]);
        }
      }
      Window::template finish<false>(windows, Lanes(p, at), at, p, scalars, y, winners);
    }
    __syncthreads();
  }
}

// For large windows: `parts` threads share each, and merge their results in a fixed tree.
// With L > 1 they load packs, of channels or, where those come first, of a row's cells.
// `box` numbers the loads of the fullest window.
template <Reduce R, class T, int L, class I>
__global__ void __launch_bounds__(kPoolThreads, sizeof(I) == 4 ? kResidentBlocks<T> : 1)
pool_wide(const T* __restrict__ x, T* __restrict__ y, void* __restrict__ winners, const Pool<I> p,
          const PoolScalars<Accumulator<T>> scalars, const Grid<I> grid, const Grid<I> box,
          const int parts) {
  using Window = Reduction<R, T, I, true>;
  using Result = Reduction<R, T, I, R == Reduce::max>;
  constexpr int kBatch = 4;
  constexpr I kNoCode = ~(I(1) << (8 * sizeof(I) - 1));
  __shared__ Accumulator<T> values[L][kPoolThreads];
  __shared__ I codes[L][R == Reduce::max ? kPoolThreads : 1];

  // Neighbouring threads read neighbouring memory: other channels if there are any.
  const bool along_rows = p.inner == 1;
  const int thread = threadIdx.x, sites = kPoolThreads / parts, apart = along_rows ? 1 : sites;
  const int part = along_rows ? thread % parts : thread / sites;
  const int width = along_rows ? L : 1;
  for (I first = I(blockIdx.x) * sites; first < grid.size; first += I(gridDim.x) * sites) {
    const I item = first + (along_rows ? thread / parts : thread % sites);
    const Site<I> at = grid.locate(min(item, grid.size - 1));
    const Channels<L, I> lanes(p, at);
    const Span<I> d = p.d.template taps<true>(at.d), h = p.h.template taps<true>(at.h),
                  w = p.w.template taps<true>(at.w);
    const I corner =
        p.input_cell(p.d.cell(at.d, d.first), p.h.cell(at.h, h.first), p.w.cell(at.w, w.first));
    Window windows[L];
#pragma unroll
    for (Window& window : windows) window.start(kNoCode);
    for (I next = part; next < box.size; next += kBatch * parts) {
      Pack<T, L> packs[kBatch];
      I its_codes[kBatch];
#pragma unroll
      for (int b = 0; b < kBatch; ++b) {
        const I load = next + b * parts;
        I cell = load * width * p.w.dilation, code = load * width * p.code_w;
        bool exists = load * width < w.count && min(d.count, h.count) > 0;
        if (box.size > box.w.divisor) {
          const Site<I> tap = box.locate(load);
          const I tw = tap.w * width;
          cell = p.input_cell(tap.d * p.d.dilation, tap.h * p.h.dilation, tw * p.w.dilation);
          code = p.code(tap.d, tap.h, tw);
          exists = tap.outer == 0 && tap.d < d.count && tap.h < h.count && tw < w.count;
        }
        packs[b] = filled<L>(Window::neutral());
        if (exists) packs[b] = lanes.read(x, p.input_cells(), corner + cell);
        its_codes[b] = code;
      }
#pragma unroll
      for (int l = 0; l < L; ++l) {
        Result batch;
        batch.start_with(widen(packs[0][l]), its_codes[0]);
#pragma unroll
        for (int b = 1; b < kBatch; ++b) batch.add(widen(packs[b][l]), its_codes[b]);
        windows[l].add(batch.value(), batch.code + (along_rows ? l : 0));
      }
    }

    // From here on sums are short. In each round the upper half of the remaining parts hands over
    // to the lower half: through shared memory, or by shuffles within a warp.
    Result results[L];
#pragma unroll
    for (int l = 0; l < L; ++l) results[l].start_with(windows[l].value(), windows[l].code);
    if (along_rows) {
#pragma unroll
      for (int l = 1; l < L; ++l) results[0].merge(results[l].value(), results[l].code);
    }
    int half = parts / 2;
    for (; half >= (along_rows ? warpSize : 1); half /= 2) {
      if (part >= half && part < 2 * half) {
#pragma unroll
        for (int l = 0; l < L; ++l) {
          values[l][thread] = results[l].value();
          if constexpr (R == Reduce::max) codes[l][thread] = results[l].code;
        }
      }
      __syncthreads();
      if (part < half) {
        const int other = thread + half * apart;
#pragma unroll
        for (int l = 0; l < L; ++l) {
          results[l].merge(values[l][other], R == Reduce::max ? codes[l][other] : 0);
        }
      }
    }
    for (; half > 0; half /= 2) {
      const I code = R == Reduce::max ? __shfl_xor_sync(~0u, I(results[0].code), half) : 0;
      results[0].merge(__shfl_xor_sync(~0u, results[0].value(), half), code);
    }

    if (part == 0 && item < grid.size) {
      if constexpr (R == Reduce::max) {  // Codes count from the first cell, which wins by default.
        const I first = first_code(p, d, h, w);
#pragma unroll
        for (Result& each : results) each.code = first + (each.code == kNoCode ? 0 : each.code);
      }
      if (along_rows) {
        const Result one[1] = {results[0]};
        Result::template finish<true>(one, Channels<1, I>(p, at), at, p, scalars, y, winners);
      } else {
        Result::template finish<true>(results, lanes, at, p, scalars, y, winners);
      }
    }
    __syncthreads();
  }
}
