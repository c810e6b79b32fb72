// Max pooling in strips. Each row is reduced along the width first, so ties fall row-major.
#include "strips.h"

namespace pooling {
namespace {

constexpr int kZip = kPairs ? 2 : 1;
constexpr int kKept = max(KH - SH, 0);  // The rows that a window shares with the next.

// A row of padding is replaced with the nearest real one, which cannot beat itself.
struct Strip {
  const T* x;
  int64_t size, line, channels, last_line;  // Of x.
  int64_t first_lines[KH];                  // The rows of the first window,
  Code first_codes[KH];                     // and their codes.
  int64_t rows, output_line;                // Of y.
  int64_t lanes, spill_end;  // The lanes to write, unless all of y up to here may be written.
  Flags padding[KW];         // For each tap, the lanes that it has outside the row.
  Codes first_tap;           // In each lane, the first that it has inside.
};

// The best of each window's cells in one row. A guarded strip is also exact about NaN.
template <Care Level>
MSOPS_INLINE Best best_of_row(const Strip& s, int64_t at, Code code, NanWatch& watch) {
  Values taps[KW];
  MSOPS_UNROLL
  for (int t = 0; t < KW; ++t) {
    const int64_t first = at + (kPairs ? max(min(t & ~1, KW - 2), 0) : t * s.channels);
    const bool odd = KW > 1 && (t % 2 || t == KW - 1);
    taps[t] = unzip<kZip>(odd, [&](int i) MSOPS_INLINE_LAMBDA {
      if constexpr (Level == kGuarded) return read_guarded<Lane>(s.x, s.size, first + i);
      if (t >= KW - SW) Lookahead::in_row(s.x + first);
      return read(s.x + first + i);
    });
  }
  // At stride 1 the other taps are the first or last of some other window. A sum keeps NaN.
  Values others = taps[0];
  MSOPS_UNROLL
  for (int t = 1; SW > 1 && t < KW - 1; ++t) others += taps[t];
  watch.see(others, taps[KW - 1]);

  Best best{taps[0], splat<Codes>(code)};
  if (Level != kInner) best = {s.padding[0] ? lowest() : taps[0], s.first_tap + code};
  MSOPS_UNROLL
  for (int t = 1; t < KW; ++t) {
    if (Level == kEdge) taps[t] = (Values)((Flags)taps[t] | s.padding[t]);  // NaN is passed over.
    if (Level == kGuarded) taps[t] = s.padding[t] ? lowest() : taps[t];
    best.challenge<Level == kGuarded>(taps[t], splat<Codes>(code + t));
  }
  return best;
}

// `top` is the strip's place in row 0 of x, and `at` its place in y.
template <Care Level>
MSOPS_INLINE void walk(const Strip& s, int64_t top, int64_t at, const MaxOutput& output,
                       NanWatch& watch, Lookahead& ahead) {
  Best rows[KH];
  MSOPS_UNROLL
  for (int r = 0; r < KH; ++r) {
    rows[r] = best_of_row<Level>(s, top + s.first_lines[r], 0, watch);
    rows[r].code += s.first_codes[r];
  }
  const int64_t bottom = top + s.last_line;
  int64_t row = top + s.first_lines[KH - 1];
  for (int64_t left = s.rows;; at += s.output_line) {
    ahead.step();
    Best best = rows[0];
    MSOPS_UNROLL
    for (int r = 1; r < KH; ++r) best.challenge<Level == kGuarded>(rows[r].value, rows[r].code);
    output.put(at, {in_order<kZip>(best.value), in_order<kZip>(best.code)},
               kShort ? max(s.lanes, s.spill_end - at) : V);
    if (--left == 0) return;
    MSOPS_UNROLL
    for (int r = 0; r < KH; ++r) {
      if (r < kKept) {
        rows[r] = {rows[(r + SH) % KH].value, rows[(r + SH) % KH].code - SH * KW};
        continue;
      }
      row = min(row + s.line * (r ? 1 : SH - KH + 1), bottom);
      rows[r] = best_of_row<Level>(s, row, r * KW, watch);
    }
  }
}

// Returns whether it saw a NaN, which it or the strips beside it may have passed over.
template <Care Level>
MSOPS_NOINLINE bool walk_all(const Strip& shared, int64_t top, int64_t at, Repeat repeat,
                             const MaxOutput& shared_output, Lookahead& shared_ahead) {
  const Strip s = shared;  // Copies can live in registers.
  const MaxOutput output = shared_output;
  Lookahead ahead = shared_ahead;
  NanWatch watch;
  for (; repeat.count > 0; --repeat.count, top += repeat.from_step, at += repeat.to_step) {
    walk<Level>(s, top, at, output, watch, ahead);
  }
  shared_ahead = ahead;
  return watch.raised();
}

// Returns whether the result stands: unless `exact`, it does not if the tile holds a NaN.
MSOPS_NOINLINE bool pool_tile(const Plan& p, const Buffers& buffers, const Tile& tile, bool exact) {
  const MaxOutput output(p, buffers);
  const int64_t channels = p.channels, line = p.w.input * channels;
  const Repeat images{tile.images.size(), p.input_at(1, 0, 0, 0), p.output_at(1, 0, 0, 0)};
  const int64_t reach = kPairs ? max(KW - 2, 0) + 2 * V : (KW - 1) * channels + V;
  const Range rows = p.h.reach(tile.rows);
  const auto nearest = [&](int64_t row) { return min(max(row, 0), p.h.input - 1); };
  Strip s;
  s.x = buffers.input<T>(0), s.size = p.input_size(), s.line = line, s.channels = channels;
  s.last_line = nearest(rows.end - 1) * line;
  s.rows = tile.rows.size(), s.output_line = p.w.output * channels;
  for (int r = 0; r < KH; ++r) {
    s.first_lines[r] = nearest(rows.begin + r) * line;
    s.first_codes[r] = (nearest(rows.begin + r) - rows.begin) * KW;
  }
  s.spill_end = kFlat ? p.output_at(tile.images.end - 1, 0, tile.rows.end, 0) : 0;
  const Flags places = kPairs ? unzip(iota<Flags>(), iota<Flags>() + V, false) : iota<Flags>();
  Lookahead ahead(s.x + (tile.images.end - 1) * images.from_step + s.last_line + line);
  bool saw_nan = false;

  for_each_strip(tile.columns, channels, [&](int64_t pixel, int64_t element, int64_t lanes,
                                             int64_t following) MSOPS_INLINE_LAMBDA {
    const int64_t first = (pixel * SW - p.w.start) * channels + element * kZip;
    const int64_t top = tile.images.begin * images.from_step + first;
    const int64_t at = p.output_at(tile.images.begin, 0, tile.rows.begin, pixel) + element;
    s.lanes = kFlat ? lanes : (tile.columns.end - pixel) * channels;  // Later pixels come later.
    if (!exact && first >= 0 && first + reach <= line) {
      following = images.count > 1 ? 0 : min(following, (line - reach - first) / (kZip * V));
      const Repeat repeat = following ? Repeat{1 + following, kZip * V, V} : images;
      saw_nan |= walk_all<kInner>(s, top, at, repeat, output, ahead);
      return following;
    }
    s.first_tap = Codes{};
    MSOPS_UNROLL
    for (int t = KW - 1; t >= 0; --t) {
      s.padding[t] = outside(places, first + t * channels, line);
      s.first_tap = s.padding[t] ? s.first_tap : t;
    }
    // Within a pixel, all strips have the same padding.
    following = kFlat || images.count > 1 ? 0 : following;
    const Repeat repeat = following ? Repeat{1 + following, V, V} : images;
    split_by_care(repeat, top + s.first_lines[0], top + s.last_line + reach, exact ? 0 : s.size,
                  [&](auto level, int64_t from, int64_t to, Repeat part) {
      saw_nan |= walk_all<Care(level.value)>(s, top + from, at + to, part, output, ahead);
    });
    return following;
  });
  return !saw_nan;
}

}  // namespace

MSOPS_KERNEL(pool, const Plan& p, const Buffers& buffers) {
  for_each_tile<Over::kOutput>(p, buffers, [&](const Tile& tile, void*) {
    if (!pool_tile(p, buffers, tile, false)) pool_tile(p, buffers, tile, true);
  });
  return 0;
}

}  // namespace pooling
