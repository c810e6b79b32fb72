// The gradient of max pooling in strips. Each cell of dx gathers the dy whose offsets name it, so
// it is written once and nothing is scattered. PHASE is the left padding modulo the stride.
#include "pooling_strips.h"

namespace pooling {
namespace {

// A strip writes S columns in each lane, from the windows kBack to the left to kAhead to the right.
constexpr int kBack = (K - 1 - PHASE) / S, kAhead = (S - 1 + PHASE) / S;
constexpr int kSources = kBack + 1 + kAhead;
constexpr int kWarmUp = (K - 1) / S;  // Earlier rows of dy that reach a step's rows of dx.

struct Strip {
  const Offset* offsets;
  const T* dy;
  T* dx;
  int64_t size, line, channels, height;  // Of dy.
  int64_t input_line, input_height, start;
  Range steps;  // A step is a row of dy, and finishes the first S rows of its windows.
  int64_t room[S];
  Flags padding[kSources];  // For each source, the lanes that it has outside the row.
};

using Sums = Values[K][S];

template <Care Level>
MSOPS_INLINE void gather_row(const Strip& s, int64_t top, int64_t row, Sums& sums) {
  if (!Range{0, s.height}.holds(row)) return;
  MSOPS_UNROLL
  for (int source = 0; source < kSources; ++source) {
    const int64_t at = top + row * s.line + source * s.channels;
    Codes offsets;
    Values dy;
    if constexpr (Level == kGuarded) {
      offsets = read_guarded<Code>(s.offsets, s.size, at), dy = read_guarded<Lane>(s.dy, s.size, at);
    } else {
      offsets = read<Code>(s.offsets + at), dy = read(s.dy + at);
    }
    if (Level != kInner) offsets |= (Codes)s.padding[source];
    MSOPS_UNROLL
    for (int column = 0; column < S; ++column) {
      const int tap = column + PHASE - S * (source - kBack);
      MSOPS_UNROLL
      for (int r = 0; r < K; ++r) {
        if (tap < 0 || tap >= K) continue;
        Values& sum = sums[r][column];
        if constexpr (kVectorBytes == 64) sum = offsets == r * K + tap ? sum + dy : sum;
        else sum += (Values)((Flags)dy & (offsets == r * K + tap));
      }
    }
  }
}

MSOPS_INLINE void move_down(Sums& sums) {
  MSOPS_UNROLL
  for (int i = 0; i < K * S; ++i) {
    sums[i / S][i % S] = i / S + S < K ? sums[(i / S + S) % K][i % S] : Values{};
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
  for (int64_t step = s.steps.begin; step < s.steps.end; ++step) {
    ahead.advance<S * S * V * sizeof(T), true>();
    gather_row<Level>(s, top, step, sums);
    MSOPS_UNROLL
    for (int r = 0; r < S; ++r) {
      const int64_t row = step * S - s.start + r;
      if (!Range{0, s.input_height}.holds(row)) continue;
      MSOPS_UNROLL
      for (int i = 0; i < S; ++i) {
        Values v = sums[r][i];
        if (kPairs) v = i ? zip_high(sums[r][0], v) : zip_low(v, sums[r][S - 1]);
        const int64_t place = at + row * s.input_line + i * (kPairs ? V : s.channels);
        if (Level == kInner) write(s.dx + place, v);
        else if (s.room[i] > 0) write(s.dx + place, v, s.room[i]);
      }
    }
    move_down(sums);
  }
}

MSOPS_NOINLINE void walk_guarded(const Strip s, int64_t top, int64_t at) {
  Lookahead ahead(s.dx);
  walk<kGuarded>(s, top, at, ahead);
}

// A tile takes the steps, and the groups of S columns, that begin in it.
MSOPS_NOINLINE void gather_tile(const Plan& p, const Buffers& buffers, const Tile tile) {
  const int64_t channels = kPairs ? 1 : p.channels, line = p.w.output * channels;
  const int64_t input_line = p.w.input * channels, shift = p.w.start / S - kBack;
  const int64_t area = p.h.output * line, input_area = p.h.input * input_line;
  const int64_t reach = (kSources - 1) * channels + V;
  const Range steps{(tile.rows.begin + p.h.start + (tile.rows.begin ? S - 1 : 0)) / S,
                    ceil_div(tile.rows.end + p.h.start, S)};
  const int64_t first_line = max(steps.begin - kWarmUp, 0) * line;
  const int64_t last_line = (min(steps.end, p.h.output) - 1) * line;
  const Range groups{ceil_div(tile.columns.begin, S), ceil_div(tile.columns.end, S)};
  Strip s{buffers.input<Offset>(0), buffers.input<T>(1), buffers.output<T>(0),
          p.images * area, line, channels, p.h.output, input_line, p.h.input, p.h.start,
          steps, {}, {}};
  Lookahead ahead(s.dx + (tile.images.end - 1) * input_area + tile.rows.end * input_line);

  for_each_strip(groups, channels, [&](int64_t group, int64_t element, int64_t lanes)
                                       MSOPS_INLINE_LAMBDA {
    const int64_t first = (group + shift) * channels + element;
    const int64_t column = group * S * channels + element * (kPairs ? 2 : 1);
    const int64_t left = input_line - column;
    int64_t top = tile.images.begin * area + first, at = tile.images.begin * input_area + column;
    const bool is_whole = lanes == V && left >= (S - 1) * (kPairs ? V : channels) + V;
    if (first >= 0 && first + reach <= line && is_whole) {
      for (int64_t i = tile.images.size(); i > 0; --i, top += area, at += input_area) {
        walk<kInner>(s, top, at, ahead);
      }
      return;
    }
    MSOPS_UNROLL
    for (int i = 0; i < S; ++i) {
      s.room[i] = kPairs ? min(2 * lanes, left) - i * V : min(lanes, left - i * channels);
    }
    MSOPS_UNROLL
    for (int i = 0; i < kSources; ++i) {
      s.padding[i] = outside(iota<Flags>(), first + i * channels, line);
    }
    for (int64_t i = tile.images.size(); i > 0; --i, top += area, at += input_area) {
      if (top + first_line < 0 || top + last_line + reach > s.size) walk_guarded(s, top, at);
      else walk<kEdge>(s, top, at, ahead);
    }
  });
}

}  // namespace

MSOPS_KERNEL(max_pool_grad, const Plan& p, const Buffers& buffers) {
  for_each_tile<Over::kInput>(p, buffers, [&](const Tile& tile, void*) {
    gather_tile(p, buffers, tile);
  });
  return 0;
}

}  // namespace pooling
