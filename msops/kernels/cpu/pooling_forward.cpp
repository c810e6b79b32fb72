// Max and average pooling for any window, in two stages that meet in a small buffer.
//
// The first stage reads x in one of three ways, chosen by METHOD:
//   kRows    reduces whole rows over depth and height, and leaves the width to the second stage;
//   kPixels  reduces each window whole, a vector of channels at a time;
//   kRuns    reduces each window whole, with vectors along its rows. It takes one channel.
// The second stage reduces along the width, then divides or clamps, and writes y.
//
// AVERAGE is 0 or 1. OFFSET is the type of the winners, or void.
#include "pooling_fold.h"

namespace pooling {
namespace {

enum Method { kRows, kPixels, kRuns };
constexpr Method kMethod = METHOD;

// The quick maximum passes over NaN and, since it takes columns first, may prefer a later zero of
// the other sign. It watches for both, and a tile that has either is done again exactly.
template <bool Exact>
struct Maximum {
  using Cell = Best;
  static constexpr bool kUnrolled = !Exact, kCodes = kWinners || Exact;
  static constexpr Lane kIdentity = lowest();
  NanWatch watch;

  MSOPS_INLINE Cell start(Code code) const { return {splat<Values>(lowest()), splat<Codes>(code)}; }
  MSOPS_INLINE void merge(Cell& cell, Cell later) const {
    cell.challenge<Exact>(later.value, later.code);
  }
  template <int U>
  MSOPS_INLINE void add(Cell (&cells)[U], const Values (&values)[U], Code code) {
    MSOPS_UNROLL
    for (int u = 0; u < U; ++u) {
      merge(cells[u], {values[u], splat<Codes>(code)});
      if (!Exact && u % 2 == 0) watch.see(values[u], values[min(u + 1, U - 1)]);
    }
  }
};

template <class Op> constexpr bool kHasCodes = Op::kCodes;
template <> constexpr bool kHasCodes<Sum> = false;

// The sum of a window whose rows are contiguous.
template <class S>
MSOPS_NOINLINE Values sum_runs(const S* x, Box box) {
  if (box.count[0] * box.count[1] * ((box.count[2] + V - 1) / V) > kMostTerms) {
    int64_t shift;
    const Box rest = box.split(&shift);
    return sum_runs(x, box) + sum_runs(x + shift, rest);
  }
  Values even{}, odd{};
  for_each_in<false>(box, [&](int64_t shift, Code) MSOPS_INLINE_LAMBDA {
    const S* p = x + shift;
    int64_t left = box.count[2];
    for (; left >= 2 * V; left -= 2 * V, p += 2 * V) even += read(p), odd += read(p + V);
    if (left >= V) even += read(p), left -= V, p += V;
    if (left) odd += read_first(p, left);
  });
  return even + odd;
}

// Calls visit(values, code) for vectors that cover such a window, in order, while it returns true.
template <class Visit>
MSOPS_INLINE void scan_runs(const T* x, const Box& box, Visit visit) {
  const int64_t length = box.count[2];
  bool more = true;
  for_each_in<false>(box, [&](int64_t shift, Code code) MSOPS_INLINE_LAMBDA {
    if (length < V) {
      const Values values = read_first(x + shift, length);
      more = more && visit(first_lanes<Values>(length) ? values : splat<Values>(lowest()), code);
      return;
    }
    for (int64_t i = 0; more && i < length - V; i += V) more = visit(read(x + shift + i), code + i);
    more = more && visit(read(x + shift + length - V), code + length - V);
  });
}

// The maximum of such a window. Its winner is looked for afterwards, and only if that matters.
MSOPS_INLINE Lane max_of_runs(const T* x, const Box& box, Code* winner) {
  Values best = splat<Values>(lowest());
  NanWatch watch;
  scan_runs(x, box, [&](Values values, Code) MSOPS_INLINE_LAMBDA {
    best = max(values, best);
    watch.see(values, values);
    return true;
  });
  Lane result = reduce_max(best);
  const bool has_nan = watch.raised();
  *winner = 0;
  if (!kWinners && !has_nan && !(kFloating && result == 0)) return result;
  scan_runs(x, box, [&](Values values, Code code) MSOPS_INLINE_LAMBDA {
    const Flags found = has_nan ? values != values : values == splat<Values>(result);
    if (!any(found)) return true;
    const int lane = V - reduce_max(found & (V - iota<Flags>()));
    result = values[lane], *winner = code + lane;
    return false;
  });
  return result;
}

template <class Op>
class TilePass {
 public:
  MSOPS_INLINE TilePass(const Plan& plan, const Buffers& buffers, const Tile& tile, void* scratch)
      : p(plan), tile_(tile), x_(buffers.input<T>(0)), y_(buffers.output<T>(0)),
        output_(plan, buffers), channels_(tile.channels.size()),
        stepping_(tile.columns.size(), channels_, kMethod == kRows ? p.w.stride : 1),
        kept_lanes_(stepping_.dense_lanes(channels_)) {
    at_ = p.output_at(tile.images.begin, tile.depth.begin, tile.rows.begin, tile.columns.begin) +
          tile.channels.begin;
    end_ = at_ + tile.images.size() * tile.depth.size() * tile.rows.size() * tile.columns.size() *
                     channels_;
    values_ = static_cast<Lane*>(scratch);
    codes_ = reinterpret_cast<Code*>(values_ + p.band * p.pitch);
    column_counts_ = values_ + p.band * p.pitch;
    row_counts_ = column_counts_ + p.pitch;
    if constexpr (AVERAGE) count_columns(p, tile.columns, channels_, column_counts_);
    if constexpr (kMethod == kRows) pad_rows();
  }

  // Returns whether the result stands.
  MSOPS_INLINE bool run() {
    int64_t filled = 0;
    const Tile& tile = tile_;
    for_each_row(tile, [&](int64_t image, int64_t z, int64_t row) MSOPS_INLINE_LAMBDA {
      read_row(image, p.d.span(z), p.h.span(row), filled * p.pitch + lead_);
      if constexpr (AVERAGE) row_counts_[filled] = p.counted(p.d, z) * p.counted(p.h, row);
      const int64_t row_length = tile.columns.size() * channels_;
      if (++filled < p.band && at_ + filled * row_length < end_) return;
      for (int64_t i = 0; i < filled; ++i) write_row(i);
      filled = 0;
    });
    if constexpr (AVERAGE) return true;
    else return !op_.watch.raised();
  }

 private:
  // Surrounds the place of each row with padding that never wins, and aligns it.
  MSOPS_INLINE void pad_rows() {
    const Range reach = p.w.reach(tile_.columns);
    first_column_ = min(max(reach.begin, 0), p.w.input);
    length_ = max(min(reach.end, p.w.input) - first_column_, 0) * channels_;
    const int64_t before = min(max(-reach.begin, 0), reach.size()) * channels_;
    lead_ = round_up(before, V), origin_ = lead_ - before;
    const int64_t rows = tile_.images.size() * tile_.depth.size() * tile_.rows.size();
    const int64_t stop = origin_ + reach.size() * channels_ + V;
    for (int64_t row = 0; row < min(rows, p.band) * p.pitch; row += p.pitch) {
      fill_past(values_ + row, values_ + row + lead_, Op::kIdentity);
      fill_past(values_ + row + lead_ + length_, values_ + row + stop, Op::kIdentity);
      if constexpr (!kHasCodes<Op>) continue;
      fill_past(codes_ + row, codes_ + row + lead_, kTopBit);
      fill_past(codes_ + row + lead_ + length_, codes_ + row + stop, kTopBit);
    }
  }

  template <class Cell>
  MSOPS_INLINE void keep(int64_t place, Cell cell) {
    if constexpr (is_same<Cell, Values>) {
      store(values_ + place, cell);
    } else {
      store(values_ + place, cell.value);
      if constexpr (kHasCodes<Op>) store(codes_ + place, cell.code);
      if constexpr (kFloating && Op::kUnrolled && kMethod == kRows) {
        op_.watch.raise((Codes)cell.value == kTopBit);
      }
    }
  }

  MSOPS_INLINE void read_row(int64_t image, Span z, Span row, int64_t place) {
    const int64_t line = p.w.input * p.channels, area = p.h.kernel * p.w.kernel;
    Box box{{z.count, row.count, 1},
            {p.d.dilation * p.h.input * line, p.h.dilation * line, p.w.dilation * p.channels},
            z.tap * area + row.tap * p.w.kernel,
            {area, p.w.kernel}};
    const T* x = x_ + p.input_at(image, z.first, row.first, first_column_) + tile_.channels.begin;
    const auto sink = [&](int64_t at, auto cell) MSOPS_INLINE_LAMBDA { keep(place + at, cell); };
    if constexpr (kMethod == kRows) {
      fold<false>(op_, x, box, length_, sink);
      if (kHasCodes<Op> && length_ < V) store(codes_ + place + length_, splat<Codes>(kTopBit));
      return;
    }
    const int64_t code = box.code;
    for (int64_t i = tile_.columns.begin; i < tile_.columns.end; ++i, place += channels_) {
      const Span span = p.w.span(i);
      box.count[2] = span.count, box.code = code + span.tap;
      const T* window = x + span.first * p.channels;
      if constexpr (kMethod == kPixels) fold<true>(op_, window, box, channels_, sink);
      else if constexpr (kMethod == kRows) continue;
      else if constexpr (AVERAGE) values_[place] = reduce_add(sum_runs(window, box));
      else values_[place] = max_of_runs(window, box, codes_ + place);
    }
  }

  // A tile of y is contiguous and is written in order, so a vector may spill over its share.
  MSOPS_INLINE void write_row(int64_t row) {
    const Stepping& s = stepping_;
    for (int64_t run = 0; run < s.runs; ++run, at_ += s.run_length) {
      in_blocks<Op::kUnrolled>(s.steps, [&](auto block, int64_t step) MSOPS_INLINE_LAMBDA {
        const int64_t place = row * p.pitch + origin_ + run * s.run_pitch + step * s.dense;
        if constexpr (AVERAGE) {
          const Lane* counts = column_counts_ + run * s.run_length + step * s.packed;
          write_means<block.value>(place, at_ + step * s.packed, counts, row_counts_[row]);
        } else {
          write_maxima<block.value>(place, at_ + step * s.packed);
        }
      });
    }
  }

  int64_t taps() const { return kMethod == kRows ? p.w.kernel : 1; }
  int64_t tap_step() const { return p.w.dilation * channels_; }

  template <class Vector>
  MSOPS_INLINE Vector pack(Vector v) const {
    return kMethod == kRows && stepping_.shuffles ? permute(v, kept_lanes_) : v;
  }

  template <int U>
  MSOPS_INLINE void write_means(int64_t place, int64_t at, const Lane* counts, Lane row_count) {
    Values sums[U];
    sum_taps(sums, values_ + place, stepping_.dense, taps(), tap_step());
    MSOPS_UNROLL
    for (int u = 0; u < U; ++u, at += stepping_.packed, counts += stepping_.packed) {
      write(y_ + at, pack(sums[u]) / (read(counts) * row_count), end_ - at);
    }
  }

  // The greatest of the columns, then the least code among those that equal it.
  template <int U>
  MSOPS_INLINE void write_maxima(int64_t place, int64_t at) {
    constexpr bool kExact = !Op::kUnrolled;
    const int64_t dense = stepping_.dense;
    Best best[U];
    MSOPS_UNROLL
    for (int u = 0; u < U; ++u) best[u] = {read(values_ + place + u * dense), ~Codes{}};
    for (int64_t tap = 1, i = place + tap_step(); tap < taps(); ++tap, i += tap_step()) {
      MSOPS_UNROLL
      for (int u = 0; u < U; ++u) {
        best[u].template challenge<kExact>(read(values_ + i + u * dense), best[u].code);
      }
    }
    const Values greatest = best[0].value;
    for (int64_t tap = 0, i = place; kHasCodes<Op> && tap < taps(); ++tap, i += tap_step()) {
      MSOPS_UNROLL
      for (int u = 0; u < U; ++u) {
        const Values values = read(values_ + i + u * dense);
        const Codes codes = load(codes_ + i + u * dense) + Code(tap);
        if constexpr (kMethod != kRows) {
          best[u].code = codes;
        } else if constexpr (kExact) {
          const Flags wins = ((values == greatest) | (values != values)) & (codes < best[u].code);
          best[u] = {wins ? values : best[u].value, wins ? codes : best[u].code};
        } else {
          best[u].code = min(best[u].code, codes | (Codes)(values != best[u].value));
        }
      }
    }
    MSOPS_UNROLL
    for (int u = 0; u < U; ++u, at += stepping_.packed) {
      output_.put(at, {pack(best[u].value), pack(best[u].code)}, end_ - at);
    }
  }

  const Plan p;
  const Tile tile_;
  const T* const x_;
  T* const y_;
  const MaxOutput output_;
  const int64_t channels_;
  const Stepping stepping_;
  const Flags kept_lanes_;
  Op op_;
  int64_t at_, end_;  // What is left to write of y.
  // A row of the buffer holds `length_` elements from `lead_`. Its first window is at `origin_`.
  int64_t first_column_ = 0, length_ = 0, lead_ = 0, origin_ = 0;
  Lane *values_, *column_counts_, *row_counts_;
  Code* codes_;
};

template <class Op>
MSOPS_NOINLINE bool pool_tile(const Plan& p, const Buffers& buffers, const Tile& tile, void* room) {
  return TilePass<Op>(p, buffers, tile, room).run();
}

}  // namespace

MSOPS_KERNEL(pool, const Plan& p, const Buffers& buffers) {
  for_each_tile<Over::kOutput>(p, buffers, [&](const Tile& tile, void* scratch) {
#if AVERAGE
    pool_tile<Sum>(p, buffers, tile, scratch);
#else
    const bool stands = pool_tile<Maximum<false>>(p, buffers, tile, scratch);
    if (kFloating && kMethod != kRuns && !stands) {
      pool_tile<Maximum<true>>(p, buffers, tile, scratch);
    }
#endif
  });
  return 0;
}

}  // namespace pooling
