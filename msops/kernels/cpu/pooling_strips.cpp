// Max pooling in strips. Each row is reduced along the width first, so ties fall row-major.
#include "pooling_strips.h"

namespace pooling {
namespace {

// AVX2 shuffles fastest within 16 bytes, so unzipped lanes stay out of order until the end.
constexpr bool kScrambled = kPairs && kVectorBytes == 32;

template <int Parity, class Vector>
MSOPS_INLINE Vector unzip(Vector a, Vector b) {
  constexpr int P = Parity;
  if constexpr (!kScrambled) return slice<P, 2>(a, b);
  else if constexpr (V == 4) return shuffle<P, 4 + P, 2 + P, 6 + P>(a, b);
  else return shuffle<P, 2 + P, 8 + P, 10 + P, 4 + P, 6 + P, 12 + P, 14 + P>(a, b);
}

template <class Vector>
MSOPS_INLINE Vector in_order(Vector v) {
  if constexpr (!kScrambled) return v;
  else return (Vector)shuffle<0, 2, 1, 3>((Vec<double>)v, (Vec<double>)v);
}

struct Strip {
  const T* x;
  int64_t size, line, channels, height;  // Of x.
  int64_t first_row, rows, output_line;  // The first window's origin, and the rows of y.
  int64_t lanes;
  Flags padding[K];  // For each tap, the lanes that it has outside the row.
  Codes first_tap;   // In each lane, the first that it has inside.
};

template <Care Level>
MSOPS_INLINE void read_taps(const Strip& s, int64_t at, Values (&taps)[K]) {
  const auto fetch = [&](int64_t i) MSOPS_INLINE_LAMBDA {
    if constexpr (Level == kGuarded) return read_guarded<Lane>(s.x, s.size, at + i);
    else return read(s.x + at + i);
  };
  MSOPS_UNROLL
  for (int t = 0; t < K; ++t) {
    if constexpr (kPairs) {
      const int pair = min(t & ~1, K - 2);
      const Values a = fetch(pair), b = fetch(pair + V);
      taps[t] = t == pair ? unzip<0>(a, b) : unzip<1>(a, b);
    } else {
      taps[t] = fetch(t * s.channels);
    }
  }
}

// The best of each window's cells in one row. A guarded strip is also exact about NaN.
template <Care Level>
MSOPS_INLINE Best best_of_row(const Strip& s, int64_t top, int64_t step, NanWatch& watch) {
  // A row of padding is replaced with the nearest real one, which cannot beat itself.
  const int64_t row = min(max(s.first_row + step, 0), s.height - 1);
  Values taps[K];
  read_taps<Level>(s, top + row * s.line, taps);
  // At stride 1 the other taps are the first or last of some other window. A sum keeps NaN.
  Values others = taps[0];
  MSOPS_UNROLL
  for (int t = 1; S > 1 && t < K - 1; ++t) others += taps[t];
  watch.see(others, taps[K - 1]);
  Best best{taps[0], Codes{}};
  if constexpr (Level != kInner) {
    best = {s.padding[0] ? splat<Values>(lowest()) : taps[0], s.first_tap};
  }
  MSOPS_UNROLL
  for (int t = 1; t < K; ++t) {
    if (Level == kEdge) taps[t] = (Values)((Flags)taps[t] | s.padding[t]);  // NaN is passed over.
    if (Level == kGuarded) taps[t] = s.padding[t] ? splat<Values>(lowest()) : taps[t];
    best.challenge<Level == kGuarded>(taps[t], splat<Codes>(t));
  }
  best.code += Code(row - s.first_row) * K;
  return best;
}

// `top` is the strip's place in row 0 of x, and `at` its place in y.
template <Care Level>
MSOPS_INLINE void walk(const Strip& s, int64_t top, int64_t at, const MaxOutput& output,
                       NanWatch& watch, Lookahead& ahead) {
  Best rows[K];
  MSOPS_UNROLL
  for (int r = 0; r < K - S; ++r) rows[r] = best_of_row<Level>(s, top, r, watch);
  for (int64_t step = 0; step < s.rows * S; step += S, at += s.output_line) {
    ahead.advance<S * S * V * sizeof(T)>();
    MSOPS_UNROLL
    for (int r = K - S; r < K; ++r) rows[r] = best_of_row<Level>(s, top, step + r, watch);
    Best best = rows[0];
    MSOPS_UNROLL
    for (int r = 1; r < K; ++r) best.challenge<Level == kGuarded>(rows[r].value, rows[r].code);
    const Codes offsets = best.code - Code(step) * K;
    output.put(at, {in_order(best.value), in_order(offsets)}, Level == kInner ? V : s.lanes);
    MSOPS_UNROLL
    for (int r = 0; r < K - S; ++r) rows[r] = rows[r + S];
  }
}

// Returns whether it saw a NaN, which the strips beside it may have passed over.
MSOPS_NOINLINE bool walk_guarded(const Strip s, int64_t top, int64_t at, const MaxOutput output) {
  NanWatch watch;
  Lookahead ahead(s.x);
  walk<kGuarded>(s, top, at, output, watch, ahead);
  return watch.raised();
}

// Returns whether the result stands: unless `exact`, it does not if the tile holds a NaN.
MSOPS_NOINLINE bool pool_tile(const Plan& p, const Buffers& buffers, const Tile tile, bool exact) {
  const MaxOutput output(p, buffers);
  const int64_t channels = kPairs ? 1 : p.channels, line = p.w.input * channels;
  const int64_t output_line = p.w.output * channels, start = p.w.start;
  const int64_t area = p.h.input * line, output_area = p.h.output * output_line;
  const int64_t reach = kPairs ? K - 2 + 2 * V : (K - 1) * channels + V;
  const Range rows = p.h.reach(tile.rows);
  const int64_t first_line = min(max(rows.begin, 0), p.h.input - 1) * line;
  const int64_t last_line = max(min(rows.end, p.h.input) - 1, 0) * line;
  const Flags places = kPairs ? unzip<0>(iota<Flags>(), iota<Flags>() + V) : iota<Flags>();
  Strip s{buffers.input<T>(0), p.images * area, line, channels, p.h.input,
          rows.begin, tile.rows.size(), output_line, V, {}, {}};
  NanWatch watch;
  Lookahead ahead(s.x + (tile.images.end - 1) * area + last_line + line);

  for_each_strip(tile.columns, channels, [&](int64_t pixel, int64_t element, int64_t lanes)
                                             MSOPS_INLINE_LAMBDA {
    const int64_t first = (pixel * S - start) * channels + element * (kPairs ? 2 : 1);
    int64_t top = tile.images.begin * area + first;
    int64_t at = tile.images.begin * output_area + tile.rows.begin * output_line +
                 pixel * channels + element;
    if (!exact && first >= 0 && first + reach <= line && lanes == V) {
      for (int64_t i = tile.images.size(); i > 0; --i, top += area, at += output_area) {
        walk<kInner>(s, top, at, output, watch, ahead);
      }
      return;
    }
    s.lanes = lanes, s.first_tap = Codes{};
    MSOPS_UNROLL
    for (int t = K - 1; t >= 0; --t) {
      s.padding[t] = outside(places, first + t * channels, line);
      s.first_tap = s.padding[t] ? s.first_tap : splat<Codes>(t);
    }
    for (int64_t i = tile.images.size(); i > 0; --i, top += area, at += output_area) {
      if (exact || top + first_line < 0 || top + last_line + reach > s.size) {
        if (walk_guarded(s, top, at, output)) watch.raise(~Flags{});
      } else {
        walk<kEdge>(s, top, at, output, watch, ahead);
      }
    }
  });
  return !watch.raised();
}

}  // namespace

MSOPS_KERNEL(pool, const Plan& p, const Buffers& buffers) {
  for_each_tile<Over::kOutput>(p, buffers, [&](const Tile& tile, void*) {
    if (!pool_tile(p, buffers, tile, false)) pool_tile(p, buffers, tile, true);
  });
  return 0;
}

}  // namespace pooling
