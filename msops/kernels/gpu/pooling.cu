// Max and average pooling. pooling_plan.py chooses among these kernels.
// Max pooling may be given no `y` or no `winners`; average pooling has no `winners`.
#include "pooling.cuh"

using namespace msops;

// Reduces a box of taps, KH by KW at a time. A block's loads are unconditional, so that all are in
// flight at once: a tap past the box reads its last cell again, which cannot change a maximum.
template <int KH, int KW, class Window, class Lanes, class T, class I>
DEVICE void reduce_box(Window (&windows)[Lanes::size], const Lanes& lanes, const T* x,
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
          if (!Window::idempotent && (th + i / KW > last_h || tw + i % KW > last_w)) continue;
          const I code = p.code(td, th + i / KW, tw + i % KW);
#pragma unroll
          for (int l = 0; l < Lanes::size; ++l) windows[l].add(widen(packs[i][l]), code);
        }
      }
    }
  }
}

template <class I> DEVICE I first_code(const Pool<I>& p, Span<I> d, Span<I> h, Span<I> w) {
  return min(d.count, min(h.count, w.count)) > 0 ? p.code(d.first, h.first, w.first) : -1;
}

template <class Window, class Lanes, class T, class I>
DEVICE void pool_site(const T* x, T* y, void* winners, const Pool<I>& p,
                      const PoolScalars<Accumulator<T>>& scalars, const Site<I>& at) {
  constexpr bool kDilated = Lanes::general;
  const Lanes lanes(p, at);
  const Span<I> d = p.d.template taps<kDilated>(at.d), h = p.h.template taps<kDilated>(at.h),
                w = p.w.template taps<kDilated>(at.w);
  const I corner = p.input_cell(p.d.origin(at.d), p.h.origin(at.h), p.w.origin(at.w));
  Window windows[Lanes::size];
#pragma unroll
  for (Window& window : windows) window.start(first_code(p, d, h, w));
  if constexpr (Lanes::general) {
    reduce_box<1, 1>(windows, lanes, x, p, corner, d, h, w);
  } else if (p.w.kernel <= 2) {
    reduce_box<2, 2>(windows, lanes, x, p, corner, d, h, w);
  } else if (p.w.kernel == 3 && p.h.kernel > 1) {
    reduce_box<3, 3>(windows, lanes, x, p, corner, d, h, w);
  } else {
    reduce_box<1, 3>(windows, lanes, x, p, corner, d, h, w);
  }
  Window::template finish<kDilated>(windows, lanes, at, p, scalars, y, winners);
}

// One thread to a window of each of its lanes. With Channels<1, int64> it is the general kernel.
template <Reduce R, class T, class Lanes, class I = typename Lanes::I>
__global__ void __launch_bounds__(kPoolThreads, 3)
pool_direct(const T* __restrict__ x, T* __restrict__ y, void* __restrict__ winners,
            const Pool<I> p, const PoolScalars<Accumulator<T>> scalars, const Grid<I> grid) {
  for (I item = grid_start<I>(); item < grid.size; item += grid_step<I>()) {
    const Site<I> at = grid.locate(item);
    if (Lanes::general || (R == Reduce::max && winners)) {
      pool_site<Reduction<R, T, I, true>, Lanes>(x, y, winners, p, scalars, at);
    } else {
      pool_site<Reduction<R, T, I, false>, Lanes>(x, y, winners, p, scalars, at);
    }
  }
}

// Reduces the windows that start in one 128-bit pack of each input row, KH rows at a time.
// They reach at most one cell to either side of it.
template <int S, int KH, class Window, class T>
DEVICE void pool_pack(const T* x, T* y, void* winners, const Pool<int>& p,
                      const PoolScalars<Accumulator<T>>& scalars, Site<int> at) {
  constexpr int V = Pack<T>::size, L = V / S;
  const int column = at.w * V, reach = p.w.kernel - p.w.start;
  at.w *= L;
  const Span<int> d = p.d.taps<false>(at.d), h = p.h.taps<false>(at.h);
  const int last_h = h.first + h.count - 1;
  const bool has_left = p.w.start && inside(column - 1, p.w.input), has_pack = column < p.w.input;
  const bool has_right = reach > S && column + V < p.w.input;
  Window windows[L];
#pragma unroll
  for (int l = 0; l < L; ++l) {
    windows[l].start(first_code(p, d, h, {l == 0 && column < p.w.start, 1}));
  }
  const int corner =
      at.outer * p.input_cells() + p.input_cell(p.d.origin(at.d), p.h.origin(at.h), column);
#pragma unroll 1
  for (int td = d.first; td < d.first + d.count; ++td) {
#pragma unroll 1
    for (int th = h.first; th <= last_h; th += KH) {
      Pack<T> packs[KH];
      T lefts[KH], rights[KH];
#pragma unroll
      for (int r = 0; r < KH; ++r) {
        const T* row = x + (corner + p.input_cell(td, min(th + r, last_h), 0));
        packs[r] = has_pack ? load<V>(row) : filled<V>(Window::neutral());
        lefts[r] = has_left ? row[-1] : Window::neutral();
        rights[r] = has_right ? row[V] : Window::neutral();
      }
#pragma unroll
      for (int r = 0; r < KH; ++r) {
        if (!Window::idempotent && th + r > last_h) continue;
#pragma unroll
        for (int shift = -1; shift <= S; ++shift) {
          if (shift < 0 ? !p.w.start : shift > 0 && shift >= reach) continue;
          const int code = p.code(td, th + r, shift + p.w.start);
#pragma unroll
          for (int l = 0; l < L; ++l) {
            const int i = l * S + shift;
            windows[l].add(widen(i < 0 ? lefts[r] : i < V ? packs[r][i] : rights[r]), code);
          }
        }
      }
    }
  }
  Window::template finish<false>(windows, Columns<L>(p, at.outer, at.w), at, p, scalars, y, winners);
}

template <class Window, class T>
DEVICE void pool_any_pack(const T* x, T* y, void* winners, const Pool<int>& p,
                          const PoolScalars<Accumulator<T>>& scalars, const Site<int>& at) {
  if (p.w.stride == 1) pool_pack<1, 3, Window>(x, y, winners, p, scalars, at);
  else if (p.h.kernel <= 2) pool_pack<2, 2, Window>(x, y, winners, p, scalars, at);
  else pool_pack<2, 3, Window>(x, y, winners, p, scalars, at);
}

// Channels first, for narrow windows at a stride of 1 or 2 along rows made of whole packs.
template <Reduce R, class T>
__global__ void __launch_bounds__(kPoolThreads, 3)
pool_rows(const T* __restrict__ x, T* __restrict__ y, void* __restrict__ winners,
          const Pool<int> p, const PoolScalars<Accumulator<T>> scalars, const Grid<int> grid) {
  for (int item = grid_start<int>(); item < grid.size; item += grid_step<int>()) {
    const Site<int> at = grid.locate(item);
    if (R == Reduce::max && winners) {
      pool_any_pack<Reduction<R, T, int, true>>(x, y, winners, p, scalars, at);
    } else {
      pool_any_pack<Reduction<R, T, int, false>>(x, y, winners, p, scalars, at);
    }
  }
}

// For windows that overlap heavily. A block reduces each input row under its tile of outputs
// once, into shared memory, and then reduces those: kw + kd * kh steps in place of their product.
// `tiles` numbers the tiles, `outputs` the sites of one, and `rows` those of its shared array.
template <Reduce R, class T, class Lanes>
__global__ void __launch_bounds__(kPoolThreads, 3)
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
      if (at.d >= p.d.input || at.h >= p.h.input || at.w >= p.w.output || at.inner >= packs) continue;
      const Span<int> w = p.w.taps<false>(at.w);
      Window windows[L];
#pragma unroll
      for (Window& window : windows) window.start(w.first);
      reduce_box<1, 3>(windows, Lanes(p, at), x, p, p.input_cell(at.d, at.h, p.w.origin(at.w)),
                       {0, 1}, {0, 1}, w);
      Pack<float, L> row;
      Taps best;
#pragma unroll
      for (int l = 0; l < L; ++l) row[l] = windows[l].value(), best[l] = windows[l].code;
      values[item] = row;
      if (R == Reduce::max && winners) taps[item] = best;
    }
    __syncthreads();

    const int step_h = rows.w.divisor * rows.inner.divisor, step_d = step_h * rows.h.divisor;
    for (int item = threadIdx.x; item < outputs.size; item += blockDim.x) {
      const Site<int> in = outputs.locate(item);
      const Site<int> at{base.outer, base.d + in.d, base.h + in.h, base.w + in.w,
                         base.inner + in.inner};
      if (at.d >= p.d.output || at.h >= p.h.output || at.w >= p.w.output || at.inner >= packs) continue;
      const Span<int> d = p.d.taps<false>(at.d), h = p.h.taps<false>(at.h);
      const int corner = (p.d.origin(at.d) - top_d) * step_d + (p.h.origin(at.h) - top_h) * step_h +
                         in.w * rows.inner.divisor + in.inner;
      // For now a code is a pair of taps, so that only the winning row's tap needs to be read.
      Window windows[L];
#pragma unroll
      for (Window& window : windows) window.start(d.first << 8 | h.first);
      for (int td = d.first; td < d.first + d.count; ++td) {
        for (int th = h.first; th < h.first + h.count; ++th) {
          const Pack<float, L> row = values[corner + td * step_d + th * step_h];
#pragma unroll
          for (int l = 0; l < L; ++l) windows[l].add(row[l], td << 8 | th);
        }
      }
      if constexpr (R == Reduce::max) {
#pragma unroll
        for (int l = 0; l < L && winners; ++l) {
          const int td = windows[l].code >> 8, th = windows[l].code & 255;
          windows[l].code = p.code(td, th, taps[corner + td * step_d + th * step_h][l]);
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
__global__ void __launch_bounds__(kPoolThreads, L > 1 ? 3 : 1)
pool_wide(const T* __restrict__ x, T* __restrict__ y, void* __restrict__ winners, const Pool<I> p,
          const PoolScalars<Accumulator<T>> scalars, const Grid<I> grid, const Grid<I> box,
          const int parts) {
  using Window = Reduction<R, T, I, true>;
  constexpr int kBatch = 4;
  constexpr I kNoCode = ~(I(1) << (8 * sizeof(I) - 1));
  __shared__ Pack<Accumulator<T>, L> values[kPoolThreads];
  __shared__ Pack<I, L> codes[R == Reduce::max ? kPoolThreads : 1];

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
    Window windows[L];
#pragma unroll
    for (Window& window : windows) window.start(kNoCode);
    for (I next = part; next < box.size; next += kBatch * parts) {
      Pack<T, L> packs[kBatch];
      I its_codes[kBatch];
#pragma unroll
      for (int b = 0; b < kBatch; ++b) {
        const Site<I> tap = box.locate(next + b * parts);
        const I td = d.first + tap.d, th = h.first + tap.h, tw = w.first + tap.w * width;
        packs[b] = filled<L>(Window::neutral());
        if (tap.outer == 0 && tap.d < d.count && tap.h < h.count && tap.w * width < w.count) {
          const I cell = p.input_cell(p.d.cell(at.d, td), p.h.cell(at.h, th), p.w.cell(at.w, tw));
          packs[b] = lanes.read(x, p.input_cells(), cell);
        }
        its_codes[b] = p.code(td, th, tw);
      }
#pragma unroll
      for (int i = 0; i < kBatch * L; ++i) {
        windows[i % L].add(widen(packs[i / L][i % L]), its_codes[i / L] + (along_rows ? i % L : 0));
      }
    }
    if (along_rows) {
#pragma unroll
      for (int l = 1; l < L; ++l) windows[0].merge(windows[l].value(), windows[l].code);
    }

    // In each round the upper half of the remaining parts hands over to the lower half.
    for (int half = parts / 2; half > 0; half /= 2) {
      if (part >= half && part < 2 * half) {
#pragma unroll
        for (int l = 0; l < L; ++l) {
          values[thread][l] = windows[l].value();
          if constexpr (R == Reduce::max) codes[thread][l] = windows[l].code;
        }
      }
      __syncthreads();
      if (part < half) {
        const int other = thread + half * apart;
#pragma unroll
        for (int l = 0; l < L; ++l) {
          windows[l].merge(values[other][l], R == Reduce::max ? codes[other][l] : 0);
        }
      }
    }

    if (part == 0 && item < grid.size) {
      if constexpr (R == Reduce::max) {  // If no cell beat -inf, the first one wins.
        const I code = first_code(p, d, h, w);
#pragma unroll
        for (Window& window : windows) window.code = window.code == kNoCode ? code : window.code;
      }
      if (along_rows) {
        const Window one[1] = {windows[0]};
        Window::template finish<true>(one, Channels<1, I>(p, at), at, p, scalars, y, winners);
      } else {
        Window::template finish<true>(windows, lanes, at, p, scalars, y, winners);
      }
    }
    __syncthreads();
  }
}
