// The gradients of pooling. Each is a gather: a thread owns its cells of dx and visits the windows
// that hold them in a fixed order, so nothing is zeroed, nothing is atomic, and results repeat.
// Winners always arrive as offsets; average pooling is given none.
#include "pooling.cuh"

using namespace msops;

using Byte = unsigned char;

template <class I> DEVICE I offset_at(const void* offsets, const Pool<I>& p, I at) {
  return p.winner_bytes == 1 ? I(static_cast<const Byte*>(offsets)[at])
                             : I(static_cast<const int*>(offsets)[at]);
}

// Any geometry, one thread to a cell.
template <Reduce R, class T>
__global__ void __launch_bounds__(kPoolThreads)
pool_grad_general(const void* __restrict__ offsets, const T* __restrict__ dy, T* __restrict__ dx,
                  const Pool<int64> p, const PoolScalars<Accumulator<T>> scalars,
                  const Grid<int64> grid) {
  using A = Accumulator<T>;
  for (int64 item = grid_start(); item < grid.size; item += grid_step()) {
    const Site<int64> at = grid.locate(item);
    const Span<int64> d = p.d.holders(at.d), h = p.h.holders(at.h), w = p.w.holders(at.w);
    LongSum<A> sum;
    for (int64 od = d.first; od < d.first + d.count; ++od) {
      for (int64 oh = h.first; oh < h.first + h.count; ++oh) {
        const int64 td = p.d.tap_on<true>(at.d, od), th = p.h.tap_on<true>(at.h, oh);
        if (td < 0 || th < 0) continue;
        for (int64 ow = w.first; ow < w.first + w.count; ++ow) {
          const int64 tw = p.w.tap_on<true>(at.w, ow);
          if (tw < 0) continue;
          const int64 from =
              (at.outer * p.output_cells() + p.output_cell(od, oh, ow)) * p.inner + at.inner;
          if constexpr (R == Reduce::max) {
            if (offset_at(offsets, p, from) == p.code(td, th, tw)) sum.add(widen(dy[from]));
          } else {
            const A count =
                A(p.counted<true>(p.d, od) * p.counted<true>(p.h, oh) * p.counted<true>(p.w, ow));
            sum.add(widen(dy[from]) / (scalars.divisor != 0 ? scalars.divisor : count));
          }
        }
      }
    }
    dx[item] = cast<T>(sum.value());
  }
}

// One axis's factor of a window's share. A product of these replaces a division for each term.
DEVICE float share(const Pool<int>& p, const Axis<int>& axis, int o, float divisor) {
  return divisor != 0 ? 1 : __frcp_rn(float(p.counted<false>(axis, o)));
}

// Adds up a box of holders, NH by NW at a time, with all the loads of a block in flight at once.
template <int NH, int NW, Reduce R, class Lanes, class T>
DEVICE Pack<float, Lanes::size> gather_box(const Byte* offsets, const T* dy, const Pool<int>& p,
                                           float divisor, const Lanes& lanes, const Site<int>& at) {
  constexpr int L = Lanes::size;
  const Span<int> d = p.d.holders(at.d), h = p.h.holders(at.h), w = p.w.holders(at.w);
  const int cells = p.output_cells(), last_h = h.first + h.count - 1, last_w = w.first + w.count - 1;
  Pack<float, L> sums = filled<L>(0.0f);
#pragma unroll 1
  for (int od = d.first; od < d.first + d.count; ++od) {
#pragma unroll 1
    for (int oh = h.first; oh <= last_h; oh += NH) {
#pragma unroll 1
      for (int ow = w.first; ow <= last_w; ow += NW) {
        Pack<T, L> grads[NH * NW];
        Pack<Byte, L> winners[NH * NW];
#pragma unroll
        for (int i = 0; i < NH * NW; ++i) {
          const int cell = p.output_cell(od, min(oh + i / NW, last_h), min(ow + i % NW, last_w));
          grads[i] = lanes.read(dy, cells, cell);
          if constexpr (R == Reduce::max) winners[i] = lanes.read(offsets, cells, cell);
        }
        const float depth = R == Reduce::max ? 0 : share(p, p.d, od, divisor);
#pragma unroll
        for (int i = 0; i < NH * NW; ++i) {
          const int row = oh + i / NW, column = ow + i % NW;
          const bool holds = row <= last_h && column <= last_w;
          if constexpr (R == Reduce::max) {
            const int code = p.code(p.d.tap_on<false>(at.d, od), p.h.tap_on<false>(at.h, row),
                                    p.w.tap_on<false>(at.w, column));
#pragma unroll
            for (int l = 0; l < L; ++l) {
              if (holds && winners[i][l] == code) sums[l] += widen(grads[i][l]);
            }
          } else {
            const float weight = depth * share(p, p.h, row, divisor) * share(p, p.w, column, divisor);
#pragma unroll
            for (int l = 0; l < L; ++l) {
              if (holds) sums[l] += widen(grads[i][l]) * weight;
            }
          }
        }
      }
    }
  }
  return sums;
}

template <Reduce R, class T, int L> DEVICE Pack<T, L> rounded(Pack<float, L> sums, float divisor) {
  if (R == Reduce::mean && divisor != 0) {
#pragma unroll
    for (int l = 0; l < L; ++l) sums[l] /= divisor;
  }
  return cast_pack<T>(sums);
}

// One thread to a cell of each of its lanes.
template <Reduce R, class T, class Lanes>
__global__ void __launch_bounds__(kPoolThreads, 3)
pool_grad_direct(const Byte* __restrict__ offsets, const T* __restrict__ dy, T* __restrict__ dx,
                 const Pool<int> p, const PoolScalars<float> scalars, const Grid<int> grid) {
  for (int item = grid_start<int>(); item < grid.size; item += grid_step<int>()) {
    const Site<int> at = grid.locate(item);
    const Lanes lanes(p, at);
    Pack<float, Lanes::size> sums;
    if (p.w.kernel <= p.w.stride) {
      sums = gather_box<1, 1, R>(offsets, dy, p, scalars.divisor, lanes, at);
    } else if (p.w.kernel <= 2 * p.w.stride) {
      sums = gather_box<2, 2, R>(offsets, dy, p, scalars.divisor, lanes, at);
    } else {
      sums = gather_box<1, 3, R>(offsets, dy, p, scalars.divisor, lanes, at);
    }
    lanes.write(dx, p.input_cells(), p.input_cell(at.d, at.h, at.w),
                rounded<R, T>(sums, scalars.divisor));
  }
}

// Calls add(cell, holder, tap) for each cell of a pack of V and each window that holds it.
template <int S, int V, class Add> DEVICE void spread(const Axis<int>& w, Add add) {
#pragma unroll
  for (int shift = -1; shift <= S; ++shift) {
    if (shift < 0 ? !w.start : shift > 0 && shift >= w.kernel - w.start) continue;
#pragma unroll
    for (int l = -1; l <= V / S; ++l) {
      if (l * S + shift >= 0 && l * S + shift < V) add(l * S + shift, l + 1, shift + w.start);
    }
  }
}

// The gradient of one 128-bit pack of a row. In each row of outputs, its holders are the windows
// that start in it and one more to either side.
template <int S, Reduce R, class T>
DEVICE Pack<float, Pack<T>::size> gather_pack(const Byte* offsets, const T* dy, const Pool<int>& p,
                                              float divisor, const Site<int>& at) {
  constexpr int V = Pack<T>::size, L = V / S;
  constexpr Byte kNone = 255;
  const T zero = cast<T>(0.0f);
  const int first = at.w * L, reach = p.w.kernel - p.w.start, cells = p.output_cells();
  const Columns<L> lanes(p, at.outer, first);
  const bool has_left = reach > S && inside(first - 1, p.w.output);
  const bool has_right = p.w.start && first + L < p.w.output;
  const Span<int> d = p.d.holders(at.d), h = p.h.holders(at.h);
  Pack<float, V> sums = filled<V>(0.0f);
  float shares[L + 2] = {};

#pragma unroll 1
  for (int od = d.first; od < d.first + d.count; ++od) {
#pragma unroll 1
    for (int oh = h.first; oh < h.first + h.count; ++oh) {
      const int cell = p.output_cell(od, oh, first), from = at.outer * cells + cell;
      const Pack<T, L> middle = lanes.read(dy, cells, cell, zero);
      float grads[L + 2];
      grads[0] = widen(has_left ? dy[from - 1] : zero);
      grads[L + 1] = widen(has_right ? dy[from + L] : zero);
#pragma unroll
      for (int l = 0; l < L; ++l) grads[l + 1] = widen(middle[l]);
      if constexpr (R == Reduce::max) {
        const Pack<Byte, L> its_middle = lanes.read(offsets, cells, cell, kNone);
        int winners[L + 2];
        winners[0] = has_left ? offsets[from - 1] : kNone;
        winners[L + 1] = has_right ? offsets[from + L] : kNone;
#pragma unroll
        for (int l = 0; l < L; ++l) winners[l + 1] = its_middle[l];
        const int row = p.code(p.d.tap_on<false>(at.d, od), p.h.tap_on<false>(at.h, oh), 0);
        spread<S, V>(p.w, [&](int i, int holder, int tap) {
          if (winners[holder] == row + tap) sums[i] += grads[holder];
        });
      } else {
        const float weight = share(p, p.d, od, divisor) * share(p, p.h, oh, divisor);
#pragma unroll
        for (int l = 0; l < L + 2; ++l) shares[l] += grads[l] * weight;
      }
    }
  }
  if constexpr (R == Reduce::mean) {
#pragma unroll
    for (int l = 0; l < L + 2; ++l) {
      shares[l] *= share(p, p.w, min(max(first + l - 1, 0), p.w.output - 1), divisor);
    }
    spread<S, V>(p.w, [&](int i, int holder, int) { sums[i] += shares[holder]; });
  }
  return sums;
}

// The gradient of pool_rows, for the same geometries.
template <Reduce R, class T>
__global__ void __launch_bounds__(kPoolThreads, 3)
pool_grad_rows(const Byte* __restrict__ offsets, const T* __restrict__ dy, T* __restrict__ dx,
               const Pool<int> p, const PoolScalars<float> scalars, const Grid<int> grid) {
  for (int item = grid_start<int>(); item < grid.size; item += grid_step<int>()) {
    const Site<int> at = grid.locate(item);
    const auto sums = p.w.stride == 1 ? gather_pack<1, R>(offsets, dy, p, scalars.divisor, at)
                                      : gather_pack<2, R>(offsets, dy, p, scalars.divisor, at);
    store(dx + item * Pack<T>::size, rounded<R, T>(sums, scalars.divisor));
  }
}

// The second derivative of max pooling: each window's winning cell of ddx, or 0.
// `box` numbers the taps of a window.
template <int N>
__global__ void __launch_bounds__(kPoolThreads)
pool_pick(const void* __restrict__ offsets, const Bytes<N>* __restrict__ ddx,
          Bytes<N>* __restrict__ ddy, const Pool<int64> p, const Grid<int64> grid,
          const Grid<int64> box) {
  for (int64 item = grid_start(); item < grid.size; item += grid_step()) {
    const int64 offset = offset_at(offsets, p, item);
    Bytes<N> picked{};
    if (inside(offset, box.size)) {
      const Site<int64> at = grid.locate(item), tap = box.locate(offset);
      const int64 id = p.d.cell(at.d, tap.d);
      const int64 ih = p.h.cell(at.h, tap.h);
      const int64 iw = p.w.cell(at.w, tap.w);
      if (inside(id, p.d.input) && inside(ih, p.h.input) && inside(iw, p.w.input)) {
        picked = ddx[(at.outer * p.input_cells() + p.input_cell(id, ih, iw)) * p.inner + at.inner];
      }
    }
    ddy[item] = picked;
  }
}

// Turns indices into offsets, and reports the first that lies outside its own window.
// `cells` numbers what an index counts: the cells of a plane, or the elements of a sample.
template <class Index>
__global__ void __launch_bounds__(kPoolThreads)
pool_offsets(const Index* __restrict__ indices, void* __restrict__ offsets, FirstError* error,
             const Pool<int64> p, const Grid<int64> grid, const Grid<int64> cells) {
  for (int64 item = grid_start(); item < grid.size; item += grid_step()) {
    const int64 index = indices[item];
    const Site<int64> at = grid.locate(item), cell = cells.locate(max(index, 0ll));
    const auto tap = [](const Axis<int64>& axis, int64 i, int64 o) {
      const int64 found = i < axis.origin(o) ? -1 : axis.tap_on<true>(i, o);
      return found < axis.kernel ? found : -1;
    };
    const int64 td = tap(p.d, cell.d, at.d), th = tap(p.h, cell.h, at.h), tw = tap(p.w, cell.w, at.w);
    const bool valid = min(td, min(th, tw)) >= 0 &&
                       index == p.index(at.outer, p.input_cell(cell.d, cell.h, cell.w), at.inner);
    if (!valid) error->report(item);
    const int64 offset = valid ? (td * p.h.kernel + th) * p.w.kernel + tw : -1;
    if (p.winner_bytes == 1) static_cast<Byte*>(offsets)[item] = Byte(offset);
    else static_cast<int*>(offsets)[item] = int(offset);
  }
}
