// The gradient of max pooling in strips. Each cell of dx gathers the dy whose offsets name it, so
// it is written once and nothing is scattered. PHASE is the left padding modulo the stride.
#include "strips.h"

namespace pooling {
namespace {

// A lane writes SW columns, from the windows kBack to the left to kAhead to the right.
constexpr int kBack = max(KW - 1 - PHASE, 0) / SW, kAhead = (SW - 1 + PHASE) / SW;
constexpr int kSources = kBack + 1 + kAhead;
constexpr int kRows = max(KH, SH);
constexpr int kWarmUp = (KH - 1) / SH;  // Earlier rows of dy that reach a step's rows of dx.
constexpr bool kDisjoint = KH <= SH && KW <= SW;  // No sum has more than one term.

struct Strip {
  const Offset* offsets;
  const T* dy;
  T* dx;
  int64_t size, line, channels, height;  // Of dy.
  int64_t input_line, input_height, start;
  Range steps;  // A step is a row of dy, and finishes the first SH rows of its windows.
  int64_t room[SW];
  int64_t spill_end;        // All of dx up to here may be written.
  Flags padding[kSources];  // For each source, the lanes that it has outside the row.
};

using Sums = Values[kRows][SW];

template <Care Level>
MSOPS_INLINE void gather_row(const Strip& s, int64_t top, int64_t row, Sums& sums) {
  if (!Range{0, s.height}.holds(row)) return;
  MSOPS_UNROLL
  for (int source = 0; source < kSources; ++source) {
    const int64_t at = top + row * s.line + source * (kPairs ? 1 : s.channels);
    const bool guarded = Level == kGuarded;
    Codes offsets =
        guarded ? read_guarded<Code>(s.offsets, s.size, at) : read<Code>(s.offsets + at);
    const Values dy = guarded ? read_guarded<Lane>(s.dy, s.size, at) : read(s.dy + at);
    if (Level != kInner) offsets |= (Codes)s.padding[source];
    MSOPS_UNROLL
    for (int i = 0; i < KH * SW; ++i) {
      const int r = i / SW, column = i % SW, tap = column + PHASE - SW * (source - kBack);
      if (tap < 0 || tap >= KW) continue;
      Values& sum = sums[r][column];
      if constexpr (kVectorBytes == 64) sum = offsets == r * KW + tap ? sum + dy : sum;
      else sum += (Values)((Flags)dy & opaque(offsets == r * KW + tap));
    }
  }
}

MSOPS_INLINE void move_down(Sums& sums) {
  MSOPS_UNROLL
  for (int i = 0; i < kRows * SW; ++i) {
    const int r = i / SW, column = i % SW;
    sums[r][column] = r + SH < KH ? sums[(r + SH) % kRows][column] : Values{};
  }
}

// `top` is the strip's place in row 0 of dy, and `at` that in row 0 of dx.
template <Care Level>
MSOPS_INLINE void walk(const Strip& s, int64_t top, int64_t at, Lookahead& ahead) {
  Sums sums = {};
  MSOPS_UNROLL
  for (int i = kWarmUp; i > 0; --i) {
    gather_row<Level>(s, top, s.steps.begin - i, sums);
    move_down(sums);
  }
  int64_t row = s.steps.begin * SH - s.start;
  at += row * s.input_line;
  for (int64_t step = s.steps.begin; step < s.steps.end; ++step) {
    ahead.step();
    gather_row<Level>(s, top, step, sums);
    MSOPS_UNROLL
    for (int r = 0; r < SH; ++r, ++row, at += s.input_line) {
      if (!Range{0, s.input_height}.holds(row)) continue;
      MSOPS_UNROLL
      for (int i = 0; i < SW; ++i) {
        Values v = sums[r][i];
        if (kPairs) v = i ? zip_high(sums[r][0], v) : zip_low(v, sums[r][SW - 1]);
        const int64_t place = at + i * (kPairs ? V : s.channels);
        if (Level != kInner && s.room[i] <= 0) continue;
        Lookahead::in_row(s.dx + place);
        if (kShort) write_dx<kDisjoint>(s.dx + place, v, max(s.room[i], s.spill_end - place));
        else write_dx<kDisjoint>(s.dx + place, v, Level != kInner && kPairs ? s.room[i] : V);
      }
    }
    move_down(sums);
  }
}

template <Care Level>
MSOPS_NOINLINE void walk_all(const Strip& shared, int64_t top, int64_t at, Repeat repeat,
                             Lookahead& shared_ahead) {
  const Strip s = shared;  // Copies can live in registers.
  Lookahead ahead = shared_ahead;
  for (; repeat.count > 0; --repeat.count, top += repeat.from_step, at += repeat.to_step) {
    walk<Level>(s, top, at, ahead);
  }
  shared_ahead = ahead;
}

// A tile takes the steps, and the groups of SW columns, that begin in it.
MSOPS_NOINLINE void gather_tile(const Plan& p, const Buffers& buffers, const Tile& tile) {
  const int64_t channels = p.channels, shift = p.w.start / SW - kBack;
  const Repeat images{tile.images.size(), p.output_at(1, 0, 0, 0), p.input_at(1, 0, 0, 0)};
  const int64_t reach = (kSources - 1) * channels + V, spread = kPairs ? 2 : 1;
  Strip s;
  s.offsets = buffers.input<Offset>(0), s.dy = buffers.input<T>(1), s.dx = buffers.output<T>(0);
  s.size = p.output_size(), s.line = p.w.output * channels, s.channels = channels;
  s.height = p.h.output, s.input_line = p.w.input * channels, s.input_height = p.h.input;
  s.start = p.h.start;
  s.steps = {(tile.rows.begin + s.start + (tile.rows.begin ? SH - 1 : 0)) / SH,
             ceil_div(tile.rows.end + s.start, SH)};
  const int64_t first_line = max(s.steps.begin - kWarmUp, 0) * s.line;
  const int64_t last_line = (min(s.steps.end, p.h.output) - 1) * s.line;
  const int64_t end = p.input_at(tile.images.end - 1, 0, tile.rows.end, 0);
  s.spill_end = kFlat ? end : 0;
  Lookahead ahead(s.dx + end);

  const Range groups{ceil_div(tile.columns.begin, SW), ceil_div(tile.columns.end, SW)};
  for_each_strip(groups, channels, [&](int64_t group, int64_t element, int64_t lanes,
                                       int64_t following) MSOPS_INLINE_LAMBDA {
    const int64_t first = (group + shift) * channels + element;
    const int64_t column = group * SW * channels + element * spread, left = s.input_line - column;
    const int64_t top = tile.images.begin * images.from_step + first;
    const int64_t at = tile.images.begin * images.to_step + column;
    const int64_t spare = left - (kPairs ? 2 * V : (SW - 1) * channels + lanes);
    const int64_t owned = kFlat ? lanes : (groups.end - group) * SW * channels;
    MSOPS_UNROLL
    for (int i = 0; i < SW; ++i) {
      s.room[i] = kPairs ? min(2 * lanes, left) - i * V : min(owned, left) - i * channels;
    }
    if (images.count > 1) following = 0;
    if (first >= 0 && first + reach <= s.line && spare >= 0) {
      following = min(following, min(s.line - reach - first, spare / spread) / V);
      const Repeat repeat = following ? Repeat{1 + following, V, spread * V} : images;
      walk_all<kInner>(s, top, at, repeat, ahead);
      return following;
    }
    MSOPS_UNROLL
    for (int i = 0; i < kSources; ++i) {
      s.padding[i] = outside(iota<Flags>(), first + i * channels, s.line);
    }
    if (kFlat) following = 0;  // Within a pixel, all strips have the same padding.
    split_by_care(following ? Repeat{1 + following, V, V} : images, top + first_line,
                  top + last_line + reach, s.size,
                  [&](auto level, int64_t from, int64_t to, Repeat part) {
      walk_all<Care(level.value)>(s, top + from, at + to, part, ahead);
    });
    return following;
  });
}

}  // namespace

MSOPS_KERNEL(max_pool_grad, const Plan& p, const Buffers& buffers) {
  for_each_tile<Over::kInput>(p, buffers, [&](const Tile& tile, void*) {
    gather_tile(p, buffers, tile);
    finish_dx();
  });
  return 0;
}

}  // namespace pooling
