// Winograd mixes the 6 x 6 cells of a tile, so each of its 4 x 4 outputs gets rounding errors from
// cells outside its window. This finds the outputs that are too small to bear them.
//
//     +-------------+
//     | w w w r r . |    A pixel's peak is its greatest magnitude over the channels.
//     | w w w r r . |    The first output has the window w, and is also reached by the cells r:
//     | w w w r r . |    the outer rows and columns reach only the outputs beside them. It is
//     | r r r r r . |      empty   if the window's peaks are 0 and some other is not, and
//     | r r r r r . |      faint   if another is over kMostContrast times the window's greatest.
//     | . . . . . . |
//     +-------------+
#pragma once

#include "problem.h"

namespace {

constexpr int kMostContrast = MOST_CONTRAST;

// A tile's peaks lie as [column][row], with two unused rows.
constexpr int kPeakColumn = 8, kTilePeaks = TILE_PEAKS;
static_assert(kTilePeaks == 6 * kPeakColumn);

// Sets of a tile's outputs, in which each is bit 4 * column + row.
struct Verdict {
  uint16_t empty, faint;
  uint32_t rejected;  // They must be summed directly.

  // Workers with different channels of one tile may call it at once.
  void reject(uint32_t outputs) { __atomic_fetch_or(&rejected, outputs, __ATOMIC_RELAXED); }
};

static_assert(sizeof(Verdict) == sizeof(int64_t));

// The peaks and verdicts of a batch of tiles. Each block of source channels has peaks of its own,
// until `judge` joins them in the first block's.
struct Guard {
  A* peaks;  // Null if nothing is measured.
  Verdict* verdicts;
  int64_t first_tile, block_pitch;

  A* peaks_of(int64_t tile, int64_t block = 0) const {
    return peaks + block * block_pitch + (tile - first_tile) * kTilePeaks;
  }
  Verdict& verdict_of(int64_t tile) const { return verdicts[tile - first_tile]; }
};

// Whether some tap is zero in all of a group's filters, as in a causal mask. Winograd would let
// the cells under it through.
inline bool has_dead_tap(const Problem& p, const Buffers& buffers, int64_t group) {
  const View<const T> filters = p.filters(buffers.input<T>(1), group);
  const auto is_alive = [&](int64_t tap) {
    for (int64_t k = 0; k < p.target_channels(); ++k) {
      for (int64_t c = 0; c < p.source_channels(); ++c) {
        if (A(*filters.from({c, 0, 0, tap, k}).data) != 0) return true;
      }
    }
    return false;
  };
  for (int64_t tap = 0; tap < p.taps(); ++tap) {
    if (!is_alive(tap)) return true;
  }
  return false;
}

// It may miss a NaN.
MSOPS_INLINE V greater_magnitude(V a, V b) {
#ifdef MSOPS_AVX512
  if constexpr (sizeof(V) <= detail::kHardwareBytes) {
    V greater;
    if constexpr (is_same<A, float>) {
      asm("vrangeps $11, %2, %1, %0" : "=v"(greater) : "v"(a), "v"(b));
    } else {
      asm("vrangepd $11, %2, %1, %0" : "=v"(greater) : "v"(a), "v"(b));
    }
    return greater;
  }
#endif
  const Mask<V> unsigned_bits = ~Mask<V>(splat<V>(A(-0.0)));
  return max(V(Mask<V>(a) & unsigned_bits), V(Mask<V>(b) & unsigned_bits));
}

// Reduces `Count` pixels together. When that is L, lane i is the greatest lane of pixel First + i.
template <int First, int Count, class Read>
MSOPS_INLINE V fold_pixels(Read read) {
  if constexpr (First % kPeakColumn >= 6) {
    return V{};
  } else if constexpr (Count == 1) {
    return read(First % kPeakColumn, First / kPeakColumn);
  } else {
    const V low = fold_pixels<First, Count / 2>(read);
    const V high = fold_pixels<First + Count / 2, Count / 2>(read);
    return max(slice<0, 2>(low, high), slice<1, 2>(low, high));
  }
}

// Raises the peaks of two columns to those of read(row, column), which gives magnitudes.
template <int First = 0, class Read>
MSOPS_INLINE void measure_two_columns(Read read, A* peaks, bool fresh) {
  const V found = fold_pixels<First, L>(read);
  store(peaks + First, fresh ? found : max(load(peaks + First), found));
  if constexpr (First + L < 2 * kPeakColumn) measure_two_columns<First + L>(read, peaks, fresh);
}

inline void judge(const Guard& guard, int64_t tile, int64_t blocks) {
  A* const peaks = guard.peaks_of(tile);
  for (int i = 0; i < kTilePeaks && blocks > 1; i += L) {
    V joined = load(peaks + i);
    for (int64_t block = 1; block < blocks; ++block) {
      joined = max(joined, load(guard.peaks_of(tile, block) + i));
    }
    store(peaks + i, joined);
  }
  using Rows = Vec<A, 4>;  // One lane for each row of outputs.
  Rows columns[6];
  MSOPS_UNROLL
  for (int column = 0; column < 6; ++column) {
    const A* const top = peaks + column * kPeakColumn;
    columns[column] = max(max(load<4>(top), load<4>(top + 1)), load<4>(top + 2));
  }
  const Rows middle = max(max(columns[1], columns[2]), max(columns[3], columns[4]));
  Mask<Rows> small{}, zero{};
  MSOPS_UNROLL
  for (int column = 0; column < 4; ++column) {
    const Rows window = max(max(columns[column], columns[column + 1]), columns[column + 2]);
    const Rows wide = max(middle, window);
    const Rows reach =
        max(wide, max(shuffle<1, 2, 1, 2>(wide, wide), shuffle<2, 1, 2, 1>(wide, wide)));
    const Mask<Rows> bits = Mask<Rows>{1, 2, 4, 8} << 4 * column;
    small |= Mask<Rows>(window * A(kMostContrast) < reach) & bits;
    zero |= Mask<Rows>(window == A(0)) & bits;
  }
  guard.verdict_of(tile) = {static_cast<uint16_t>(reduce_add(small & zero)),
                            static_cast<uint16_t>(reduce_add(small & ~zero)), 0};
}

}  // namespace
