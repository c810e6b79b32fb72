// The gradients of pooling. Each is a gather: a thread owns its cells of dx and visits the windows
// that hold them in a fixed order, so nothing is zeroed, nothing is atomic, and results repeat.
// Winners always arrive as offsets; average pooling is given none.
#include "neighbours.cuh"

using namespace msops;

using Byte = unsigned char;
constexpr Byte kNoWinner = 255;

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

// The tuned kernels give a thread N neighbouring cells along an axis. Blocks are counted from the
// start of the padding, so that at an even stride both cells of one have the same holders.
template <int N> struct Block {
  int first, first_holder, last_holder;

  DEVICE Block(const Axis<int>& axis, int number) : first(number * N - axis.start % N) {
    const Span<int> upper = axis.holders(first + N - 1);
    first_holder = axis.holders(first).first, last_holder = upper.first + upper.count - 1;
  }
};

// One axis's factor of a window's share. A product of these replaces a division for each term.
DEVICE float share(const Pool<int>& p, const Axis<int>& axis, int o, float inverse) {
  return inverse != 0 ? 1 : __fdividef(1, float(p.counted<false>(axis, o)));
}

// Adds up the holders of a block of 2 x W cells, NH by NW at a time, with their loads in flight
// together.
template <int NH, int NW, Reduce R, class Lanes, class T>
DEVICE void gather_block(const Byte* offsets, const T* dy, T* dx, const Pool<int>& p, float inverse,
                         const Site<int>& at) {
  constexpr int L = Lanes::size, W = Lanes::grad_columns;
  const Lanes lanes(p, at);
  const Span<int> d = p.d.holders(at.d);
  const Block<2> h(p.h, at.h);
  const Block<W> w(p.w, at.w);
  const int cells = p.output_cells();
  Pack<float, L> sums[2 * W] = {};
#pragma unroll 1
  for (int od = d.first; od < d.first + d.count; ++od) {
    const float depth = inverse != 0 ? inverse : share(p, p.d, od, inverse);
#pragma unroll 1
    for (int oh = h.first_holder; oh <= h.last_holder; oh += NH) {
#pragma unroll 1
      for (int ow = w.first_holder; ow <= w.last_holder; ow += NW) {
        Pack<T, L> grads[NH * NW];
        Pack<Byte, L> winners[NH * NW];
#pragma unroll
        for (int i = 0; i < NH * NW; ++i) {
          const int cell =
              p.output_cell(od, min(oh + i / NW, h.last_holder), min(ow + i % NW, w.last_holder));
          grads[i] = lanes.read(dy, cells, cell);
          if constexpr (R == Reduce::max) winners[i] = lanes.read(offsets, cells, cell);
        }
#pragma unroll
        for (int i = 0; i < NH * NW; ++i) {
          const int row = oh + i / NW, column = ow + i % NW;
          if (row > h.last_holder || column > w.last_holder) continue;
          const float weight = depth * share(p, p.h, row, inverse) * share(p, p.w, column, inverse);
#pragma unroll
          for (int c = 0; c < 2 * W; ++c) {
            const int th = p.h.tap_on<false>(h.first + c / W, row);
            const int tw = p.w.tap_on<false>(w.first + c % W, column);
            const bool holds = inside(th, p.h.kernel) && inside(tw, p.w.kernel);
            const int code = holds ? p.code(p.d.tap_on<false>(at.d, od), th, 0) + tw : -1;
#pragma unroll
            for (int l = 0; l < L; ++l) {
              if constexpr (R == Reduce::max) {
                if (winners[i][l] == code) sums[c][l] += widen(grads[i][l]);
              } else if (holds) {
                sums[c][l] += widen(grads[i][l]) * weight;
              }
            }
          }
        }
      }
    }
  }
#pragma unroll
  for (int c = 0; c < 2 * W; ++c) {
    const int ih = h.first + c / W, iw = w.first + c % W;
    if (!inside(ih, p.h.input) || !inside(iw, p.w.input)) continue;
    lanes.write(dx, p.input_cells(), p.input_cell(at.d, ih, iw), cast_pack<T>(sums[c]));
  }
}

// One thread to a small block of cells in each of its lanes.
template <Reduce R, class T, class Lanes, int NH, int NW>
__global__ void __launch_bounds__(kPoolThreads, kResidentBlocks<T>)
pool_grad_direct(const Byte* __restrict__ offsets, const T* __restrict__ dy, T* __restrict__ dx,
                 const Pool<int> p, const PoolScalars<float> scalars, const Grid<int> grid) {
  for (int item = grid_start<int>(); item < grid.size; item += grid_step<int>()) {
    gather_block<NH, NW, R, Lanes>(offsets, dy, dx, p, scalars.inverse, grid.locate(item));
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

// The gradient of one 128-bit pack in each of two rows. In a row of outputs, its holders are the
// windows that start in it and one more to either side.
template <int S, Reduce R, class T>
DEVICE void gather_packs(const Byte* offsets, const T* dy, T* dx, const Pool<int>& p, float inverse,
                         const Site<int>& at, bool is_wanted) {
  constexpr int V = Pack<T>::size, L = V / S, kBatch = 2;
  const int first = at.w * L, cells = p.output_cells();
  const Columns<L> lanes(p, at.outer, first);
  const bool lefts = p.w.kernel - p.w.start > S, rights = p.w.start;
  const Sides sides(lefts && inside(first - 1, p.w.output), rights && first + L < p.w.output,
                    (at.w + 1) * V == p.w.input);
  const Span<int> d = p.d.holders(at.d);
  const Block<2> h(p.h, at.h);
  Pack<float, V> sums[2] = {};
  float shares[2][L + 2] = {};
#pragma unroll 1
  for (int od = d.first; __any_sync(~0u, od < d.first + d.count); ++od) {
    const float depth = inverse != 0 ? inverse : share(p, p.d, od, inverse);
    const int last = od < d.first + d.count ? h.last_holder : -1;
#pragma unroll 1
    for (int oh = h.first_holder; __any_sync(~0u, oh <= last); oh += kBatch) {
      Neighbours<T, L> grads[kBatch];
      Neighbours<Byte, L> winners[kBatch];
#pragma unroll
      for (int r = 0; r < kBatch; ++r) {
        // A row that is not wanted reads the plane's first, so that the loads are unconditional.
        const int cell = first + (oh <= last ? p.output_cell(od, min(oh + r, last), 0) : 0);
        grads[r].middle = lanes.read(dy, cells, cell, cast<T>(0.0f));
        grads[r].load_sides(dy + (at.outer * cells + cell), sides, true, cast<T>(0.0f));
        if constexpr (R == Reduce::max) {
          winners[r].middle = lanes.read(offsets, cells, cell, kNoWinner);
          winners[r].load_sides(offsets + (at.outer * cells + cell), sides, true, kNoWinner);
        }
      }
#pragma unroll
      for (int r = 0; r < kBatch; ++r) {
        grads[r].pass_sides(sides, lefts, rights);
        if constexpr (R == Reduce::max) winners[r].pass_sides(sides, lefts, rights);
      }
#pragma unroll
      for (int i = 0; i < 2 * kBatch; ++i) {
        const int r = i / 2, j = i % 2, th = p.h.tap_on<false>(h.first + j, oh + r);
        if (oh + r > last || !inside(th, p.h.kernel)) continue;
        if constexpr (R == Reduce::max) {
          const int row = p.code(p.d.tap_on<false>(at.d, od), th, 0);
          spread<S, V>(p.w, [&](int cell, int holder, int tap) {
            if (winners[r][holder - 1] == row + tap) sums[j][cell] += widen(grads[r][holder - 1]);
          });
        } else {
          const float weight = depth * share(p, p.h, oh + r, inverse);
#pragma unroll
          for (int l = 0; l < L + 2; ++l) shares[j][l] += widen(grads[r][l - 1]) * weight;
        }
      }
    }
  }
  if (!is_wanted) return;
  if constexpr (R == Reduce::mean) {
    if (inverse == 0) {
#pragma unroll
      for (int l = 0; l < L + 2; ++l) {
        const float weight = share(p, p.w, min(max(first + l - 1, 0), p.w.output - 1), inverse);
        shares[0][l] *= weight, shares[1][l] *= weight;
      }
    }
    spread<S, V>(p.w, [&](int cell, int holder, int) {
      sums[0][cell] += shares[0][holder], sums[1][cell] += shares[1][holder];
    });
  }
#pragma unroll
  for (int j = 0; j < 2; ++j) {
    const int cell = at.outer * p.input_cells() + p.input_cell(at.d, h.first + j, at.w * V);
    if (inside(h.first + j, p.h.input)) store(dx + cell, cast_pack<T>(sums[j]));
  }
}

// The gradient of pool_rows, for the same geometries.
template <Reduce R, class T, int S>
__global__ void __launch_bounds__(kPoolThreads, kResidentBlocks<T>)
pool_grad_rows(const Byte* __restrict__ offsets, const T* __restrict__ dy, T* __restrict__ dx,
               const Pool<int> p, const PoolScalars<float> scalars, const Grid<int> grid) {
  for_each_site_by_warps(grid, [&](const Site<int>& at, bool exists) {
    gather_packs<S, R>(offsets, dy, dx, p, scalars.inverse, at, exists);
  });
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
    const int64 td = tap(p.d, cell.d, at.d), th = tap(p.h, cell.h, at.h),
                tw = tap(p.w, cell.w, at.w);
    const bool valid = min(td, min(th, tw)) >= 0 &&
                       index == p.index(at.outer, p.input_cell(cell.d, cell.h, cell.w), at.inner);
    if (!valid) error->report(item);
    const int64 offset = valid ? (td * p.h.kernel + th) * p.w.kernel + tw : -1;
    if (p.winner_bytes == 1) static_cast<Byte*>(offsets)[item] = Byte(offset);
    else static_cast<int*>(offsets)[item] = int(offset);
  }
}
