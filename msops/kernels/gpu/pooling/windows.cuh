// The windows of a thread's lanes, which take their cells a pack at a time.
#pragma once

#include "pooling.cuh"

namespace msops {

template <Reduce R, class T, class I, bool Full, int L>
struct EachLane {
  using Window = Reduction<R, T, I, Full>;
  static constexpr bool idempotent = Window::idempotent;
  Window lanes[L];

  DEVICE static T neutral() { return Window::neutral(); }

  // The codes of the cells that win by default: in lane 0, and in the others.
  DEVICE void start(I first, I others) {
#pragma unroll
    for (int l = 0; l < L; ++l) lanes[l].start(l ? others : first);
  }

  DEVICE void start_with(const Pack<T, L>& cells) {
#pragma unroll
    for (int l = 0; l < L; ++l) lanes[l].start_with(widen(cells[l]), 0);
  }

  DEVICE void add(const Pack<T, L>& cells, I code) {
#pragma unroll
    for (int l = 0; l < L; ++l) lanes[l].add(widen(cells[l]), code);
  }

  // A later row, whose codes count from `first`.
  DEVICE void add(const EachLane& row, I first) {
#pragma unroll
    for (int l = 0; l < L; ++l) lanes[l].add(row.lanes[l].value(), first + row.lanes[l].code);
  }

  template <bool Dilated, class... Arguments>
  DEVICE void finish(const Arguments&... arguments) const {
    Window::template finish<Dilated>(lanes, arguments...);
  }
};

// Maxima of a half type, two to a register, and likewise their codes, which must fit in 16 bits.
template <class T, bool Tracks, int L>
struct PackedMaxima {
  using Pair = Either<is_same<T, __half>, __half2, __nv_bfloat162>;
  using Words = Pack<unsigned, L / 2>;
  static constexpr bool idempotent = true;
  static constexpr unsigned kBoth = 0x10001;
  Words best, codes;

  DEVICE static T neutral() { return Max<T, int, Tracks>::neutral(); }

  DEVICE void start(int first, int others) {
    best = same_bits<Words>(filled<L>(neutral()));
    codes = filled<L / 2>(others * kBoth);
    codes[0] += first - others;
  }

  DEVICE void start_with(const Pack<T, L>& cells) {
    best = same_bits<Words>(cells);
    codes = filled<L / 2>(0u);
  }

  DEVICE void add(const Pack<T, L>& cells, int code) {
    const Words words = same_bits<Words>(cells);
#pragma unroll
    for (int i = 0; i < L / 2; ++i) add_pair(i, words[i], code * kBoth);
  }

  DEVICE void add(const PackedMaxima& row, int first) {
#pragma unroll
    for (int i = 0; i < L / 2; ++i) add_pair(i, row.best[i], first * kBoth + row.codes[i]);
  }

  template <bool Dilated, class... Arguments>
  DEVICE void finish(const Arguments&... arguments) const {
    const Pack<T, L> maxima = same_bits<Pack<T, L>>(best);
    Max<T, int, Tracks> lanes[L];
#pragma unroll
    for (int l = 0; l < L; ++l) {
      lanes[l].start_with(widen(maxima[l]), codes[l / 2] >> l % 2 * 16 & 0xffff);
    }
    Max<T, int, Tracks>::template finish<Dilated>(lanes, arguments...);
  }

 private:
  // The hardware's maximum prefers +0 to -0, but of equals the first must stay. So must a NaN.
  DEVICE void add_pair(int i, unsigned cells, unsigned their_codes) {
    const Pair old = same_bits<Pair>(best[i]);
    const Pair greater = __hmax2_nan(old, same_bits<Pair>(cells));
    const unsigned stays = __heq2_mask(greater, old);
    best[i] = (best[i] & stays) | (same_bits<unsigned>(greater) & ~stays);
    if constexpr (Tracks) {
      const unsigned wins = __heq2_mask(old, old) & ~stays;
      codes[i] = (their_codes & wins) | (codes[i] & ~wins);
    }
  }
};

// `CodeBits` is 0 if no winners are wanted, and otherwise the bits that their codes need.
template <Reduce R, class T, class I, int CodeBits, int L>
using Windows = Either<R == Reduce::max && is_half<T> && L % 2 == 0 && CodeBits <= 16,
                       PackedMaxima<T, CodeBits != 0, L>, EachLane<R, T, I, CodeBits != 0, L>>;

}  // namespace msops
