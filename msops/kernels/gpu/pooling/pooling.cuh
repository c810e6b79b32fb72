// The parts of every pooling kernel: the problem, a thread's lanes, and the two reductions.
#pragma once

#include "../sliding/sliding.cuh"

namespace msops {

constexpr int kPoolThreads = POOL_THREADS;

// The blocks that must fit on one multiprocessor. A pack of a half type has twice the lanes.
template <class T> constexpr int kResidentBlocks = sizeof(T) == 4 ? 3 : 2;

enum WinnerForm { kOffsets = FORM_OFFSETS, kPlaneIndex = FORM_PLANE_INDEX };

template <class I> struct Pool {
  Axis<I> d, h, w;
  I outer, inner;
  Divider<I> by_channels;
  // A winner is tracked as its code, which is linear in its taps and grows in row-major order.
  // The code is the offset itself, or else the index less that of the window's corner.
  I code_d, code_h, code_w;
  I winner_form, winner_bytes;
  I clamps, counts_padding;

  DEVICE I code(I tap_d, I tap_h, I tap_w) const {
    return tap_d * code_d + tap_h * code_h + tap_w * code_w;
  }
  DEVICE I input_cell(I id, I ih, I iw) const { return (id * h.input + ih) * w.input + iw; }
  DEVICE I output_cell(I od, I oh, I ow) const { return (od * h.output + oh) * w.output + ow; }
  DEVICE I input_cells() const { return d.input * h.input * w.input; }
  DEVICE I output_cells() const { return d.output * h.output * w.output; }

  // The index that `winner_form` gives to a cell of the input.
  DEVICE I index(I at_outer, I cell, I at_inner) const {
    if (winner_form == kPlaneIndex) return cell;
    return (by_channels.peel(at_outer) * input_cells() + cell) * inner + at_inner;
  }

  // One axis's factor of the divisor of a mean.
  template <bool Dilated> DEVICE I counted(const Axis<I>& axis, I o) const {
    if (!counts_padding) return axis.template taps<Dilated>(o).count;
    return axis.template taps_within<Dilated>(axis.input + axis.end - axis.origin(o));
  }
};

// The clamp's bounds, and the divisor of every mean with its inverse: 0 if it varies by window.
template <class A> struct PoolScalars {
  A low, high, divisor, inverse;
};

// A thread works on several lanes at once, which share the arithmetic on coordinates.
// A policy says where the lanes lie: `plane` and `channel` are a lane's outer and inner places.

// L neighbouring channels, moved in one instruction. With L = 1 it suits any array.
template <int L, class Index> struct Channels {
  using I = Index;
  static constexpr int size = L;
  static constexpr bool general = L == 1;
  static constexpr int grad_columns = 2;
  I outer, inner, step;

  DEVICE Channels(const Pool<I>& p, const Site<I>& site)
      : outer(site.outer), inner(site.inner * L), step(p.inner) {}
  DEVICE I plane(int) const { return outer; }
  DEVICE I channel(int lane) const { return inner + lane; }
  DEVICE I column(I w, int) const { return w; }

  template <class T> DEVICE Pack<T, L> read(const T* from, I cells, I cell) const {
    return load<L>(from + ((outer * cells + cell) * step + inner));
  }
  template <class T> DEVICE void write(T* to, I cells, I cell, const Pack<T, L>& pack) const {
    store(to + ((outer * cells + cell) * step + inner), pack);
  }
};

// The same cell of four planes. Past the end a lane repeats the last plane, and so its stores.
struct Planes {
  using I = int;
  static constexpr int size = PLANE_LANES;
  static constexpr bool general = false;
  static constexpr int grad_columns = 1;  // So that a warp's stores stay neighbours.
  int planes[size], inner, step;

  DEVICE Planes(const Pool<int>& p, const Site<int>& site) : inner(site.inner), step(p.inner) {
#pragma unroll
    for (int l = 0; l < size; ++l) planes[l] = min(site.outer * size + l, p.outer - 1);
  }
  DEVICE int plane(int lane) const { return planes[lane]; }
  DEVICE int channel(int) const { return inner; }
  DEVICE int column(int w, int) const { return w; }

  template <class T> DEVICE Pack<T, size> read(const T* from, int cells, int cell) const {
    Pack<T, size> pack;
#pragma unroll
    for (int l = 0; l < size; ++l) pack[l] = from[planes[l] * cells * step + inner + cell * step];
    return pack;
  }
  template <class T>
  DEVICE void write(T* to, int cells, int cell, const Pack<T, size>& pack) const {
#pragma unroll
    for (int l = 0; l < size; ++l) to[planes[l] * cells * step + inner + cell * step] = pack[l];
  }
};

// L neighbouring outputs of a channels-first row, of which the last few may not exist.
template <int L> struct Columns {
  using I = int;
  static constexpr int size = L;
  int outer, left;
  bool whole;  // Whether rows are made of whole packs, which are then aligned.

  DEVICE Columns(const Pool<int>& p, int outer, int first)
      : outer(outer), left(p.w.output - first), whole(p.w.output % L == 0) {}
  DEVICE int plane(int) const { return outer; }
  DEVICE int channel(int) const { return 0; }
  DEVICE int column(int w, int lane) const { return w + lane; }

  template <class T> DEVICE Pack<T, L> read(const T* from, int cells, int cell, T absent) const {
    from += outer * cells + cell;
    if (whole && left > 0) return load<L>(from);
    Pack<T, L> pack;
#pragma unroll
    for (int l = 0; l < L; ++l) pack[l] = l < left ? from[l] : absent;
    return pack;
  }
  template <class T> DEVICE void write(T* to, int cells, int cell, const Pack<T, L>& pack) const {
    to += outer * cells + cell;
    if (whole) return store(to, pack);
#pragma unroll
    for (int l = 0; l < L; ++l) {
      if (l < left) to[l] = pack[l];
    }
  }
};

// The reductions. Each keeps the state of one window; `finish` writes those of a thread's lanes.

template <class A> DEVICE A lowest() {
  if constexpr (is_same<A, float> || is_same<A, double>) return A(__uint_as_float(0xff800000u));
  else if constexpr (A(-1) > 0) return 0;
  else return A(-(1ll << (8 * sizeof(A) - 2)) * 2);
}

// NaN wins, and the first among equals. Without `Tracks` no instruction is spent on codes.
template <class T, class I, bool Tracks> struct Max {
  using A = Accumulator<T>;
  static constexpr bool idempotent = true;
  A best;
  I code;

  DEVICE static T neutral() { return cast<T>(lowest<A>()); }

  // `first` is the code of the first cell, which wins if no other beats it; -1 if there is none.
  DEVICE void start(I first) { best = lowest<A>(), code = first; }
  DEVICE void start_with(A cell, I its_code) { best = cell, code = its_code; }
  DEVICE A value() const { return best; }

  // Cells must come in row-major order.
  DEVICE void add(A cell, I its_code) {
    const bool wins = !(cell <= best) && best == best;
    best = wins ? cell : best;
    if constexpr (Tracks) code = wins ? its_code : code;
  }

  // Takes in the winner of any other part of the window.
  DEVICE void merge(A other, I its_code) {
    const bool ties = other == best || (other != other && best != best);
    if (ties ? its_code < code : !(other <= best) && best == best) best = other, code = its_code;
  }

  template <bool Dilated, class Lanes, int L>
  DEVICE static void finish(const Max (&windows)[L], const Lanes& lanes, const Site<I>& at,
                            const Pool<I>& p, const PoolScalars<A>& scalars, T* y, void* winners) {
    const I cells = p.output_cells(), cell = p.output_cell(at.d, at.h, at.w);
    Pack<A, L> maxima;
    Pack<I, L> codes;
#pragma unroll
    for (int l = 0; l < L; ++l) maxima[l] = windows[l].best, codes[l] = windows[l].code;
    if (p.clamps) {
#pragma unroll
      for (int l = 0; l < L; ++l) {
        const bool under = maxima[l] < scalars.low, over = maxima[l] > scalars.high;
        maxima[l] = under ? scalars.low : over ? scalars.high : maxima[l];
        if ((under || over) && p.winner_form == kOffsets) codes[l] = -1;
      }
    }
    if (y) lanes.write(y, cells, cell, cast_pack<T>(maxima));
    if (!Tracks || !winners) return;
    if (p.winner_form != kOffsets) {
#pragma unroll
      for (int l = 0; l < L; ++l) {
        const I corner =
            p.input_cell(p.d.origin(at.d), p.h.origin(at.h), p.w.origin(lanes.column(at.w, l)));
        codes[l] = p.index(lanes.plane(l), corner + codes[l], lanes.channel(l));
      }
    }
    using Byte = unsigned char;
    if (p.winner_bytes == 1) {
      lanes.write(static_cast<Byte*>(winners), cells, cell, cast_pack<Byte>(codes));
    } else if (p.winner_bytes == 4) {
      lanes.write(static_cast<int*>(winners), cells, cell, cast_pack<int>(codes));
    } else {
      lanes.write(static_cast<int64*>(winners), cells, cell, cast_pack<int64>(codes));
    }
  }
};

template <class T, class I, bool Long> struct Mean {
  using A = Accumulator<T>;
  static constexpr bool idempotent = false;
  static constexpr I code = 0;
  Either<Long, LongSum<A>, ShortSum<A>> sum;

  DEVICE static T neutral() { return cast<T>(A(0)); }

  DEVICE void start(I) {}
  DEVICE void start_with(A cell, I) { sum = {cell}; }
  DEVICE A value() const { return sum.value(); }
  DEVICE void add(A cell, I) { sum.add(cell); }
  DEVICE void merge(A other, I) { sum.add(other); }

  template <bool Dilated, class Lanes, int L>
  DEVICE static void finish(const Mean (&windows)[L], const Lanes& lanes, const Site<I>& at,
                            const Pool<I>& p, const PoolScalars<A>& scalars, T* y, void*) {
    Pack<A, L> divisors = filled<L>(scalars.divisor);
    if (scalars.divisor == 0) {
      const I rows =
          p.template counted<Dilated>(p.d, at.d) * p.template counted<Dilated>(p.h, at.h);
#pragma unroll
      for (int l = 0; l < L; ++l) {
        divisors[l] = A(rows * p.template counted<Dilated>(p.w, lanes.column(at.w, l)));
      }
    }
    Pack<T, L> means;
#pragma unroll
    for (int l = 0; l < L; ++l) means[l] = cast<T>(windows[l].value() / divisors[l]);
    lanes.write(y, p.output_cells(), p.output_cell(at.d, at.h, at.w), means);
  }
};

enum class Reduce { max, mean };

// `Full` asks for winners from a maximum, and for a long sum from a mean.
template <Reduce R, class T, class I, bool Full>
using Reduction = Either<R == Reduce::max, Max<T, I, Full>, Mean<T, I, Full>>;

}  // namespace msops
