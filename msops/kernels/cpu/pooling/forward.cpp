// Max and average pooling for any window, in two stages that meet in a small buffer.
//
// The first stage reads x in one of three ways, chosen by METHOD:
//   kRows    reduces whole rows over depth and height, and leaves the width to the second stage;
//   kPixels  reduces each window whole, a vector of channels at a time;
//   kRuns    reduces each window whole, with vectors along its rows. It takes one channel.
// The second stage reduces along the width, then divides or clamps, and writes y.
//
// AVERAGE is 0 or 1. OFFSET is the type of the winners, or void. SPACING says how the second stage
// packs its results, and ZIP_STRIDE is the stride for kZip and otherwise 1.
#include "runs.h"

namespace pooling {
namespace {

enum Method { kRows, kPixels, kRuns };
constexpr Method kMethod = METHOD;
constexpr Spacing kSpacing = SPACING;
constexpr int kZipStride = ZIP_STRIDE;

// The quick maximum passes over NaN and, since it takes columns first, may prefer a later zero of
// the other sign. It watches for both, and a tile that has either is done again exactly.
template <bool Exact>
struct Maximum {
  using Cell = Best;
  static constexpr bool kQuick = !Exact, kCodes = kWinners || Exact;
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

  template <int N>
  MSOPS_INLINE Cell reduce(const Values (&values)[N], const Codes (&codes)[N]) {
    Cell best{values[0], codes[0]};
    MSOPS_UNROLL
    for (int i = 1; i < N; ++i) {
      merge(best, {values[i], codes[i]});
      if (i % 2) watch.see(values[i - 1], values[i]);
    }
    if (N % 2) watch.see(values[N - 1], values[N - 1]);
    return best;
  }
};

// The buffer between the stages. It has a row for each row of the tile.
template <class Op>
struct Sheet {
  Lane* values;
  Code* codes;
  Lane *column_counts, *row_counts;  // An average has these in place of codes.
  // A row holds `length` elements of x from `lead` on. Its first window begins at `origin`.
  int64_t pitch, first_column = 0, length = 0, lead = 0, origin = 0;

  Sheet(const Plan& p, const Tile& tile, void* scratch)
      : values(static_cast<Lane*>(scratch)), pitch(p.pitch) {
    column_counts = values + p.band * pitch, row_counts = column_counts + pitch;
    codes = reinterpret_cast<Code*>(column_counts);
    const bool is_ready = tile.follows && Op::kQuick;
    if (AVERAGE && !is_ready) count_columns(p, tile.columns, tile.channels.size(), column_counts);
    if (kMethod != kRows) return;
    const Range reach = p.w.reach(tile.columns);
    first_column = min(max(reach.begin, 0), p.w.input);
    length = max(min(reach.end, p.w.input) - first_column, 0) * p.channels;
    const int64_t before = min(max(-reach.begin, 0), reach.size()) * p.channels;
    lead = round_up(before, V), origin = lead - before;
    const int64_t stop = origin + reach.size() * p.channels;
    for (int64_t row = 0; !is_ready && row < p.band * pitch; row += pitch) {
      pad(row, row + lead);
      pad(row + lead + length, row + stop);
    }
  }

  // Padding never wins, even against its equal.
  MSOPS_INLINE void pad(int64_t begin, int64_t end) const {
    fill_past(values + begin, values + end, Op::kIdentity);
    if constexpr (Op::kCodes) fill_past(codes + begin, codes + end, kTopBit);
  }

  MSOPS_INLINE void keep(int64_t place, typename Op::Cell cell, Op& op) const {
    if constexpr (is_same<Op, Sum>) {
      store(values + place, cell);
    } else {
      store(values + place, cell.value);
      if constexpr (Op::kCodes) store(codes + place, cell.code);
      if constexpr (kFloating && kMethod == kRows && kDepth * kHeight != 1) {
        op.watch.raise((Codes)cell.value == kTopBit);
      }
    }
  }
};

// Places in x and in the sheet, repeated so many times.
struct Repeat { int64_t count, x_step, sheet_step; };

// The first stage, for a box of any size.
template <class Op>
MSOPS_NOINLINE void read_boxes(Op& shared, const Sheet<Op> sheet, const T* x, const Box box,
                               int64_t place, int64_t length, Repeat repeat) {
  Op op = shared;  // A copy can live in registers.
  for (; repeat.count > 0; --repeat.count, x += repeat.x_step, place += repeat.sheet_step) {
    fold<kMethod == kPixels>(op, x, box, length, [&](int64_t at, auto cell) MSOPS_INLINE_LAMBDA {
      sheet.keep(place + at, cell, op);
    });
    if (kMethod == kRows && length < V) sheet.pad(place + length, place + V);
  }
  shared = op;
}

// The same for a box of N rows. A row shorter than a vector is read past its end.
template <int N, class Op>
MSOPS_NOINLINE void read_few_rows(Op& shared, const Sheet<Op> sheet, const T* x, const Box& box,
                                  int64_t place, Repeat images, Repeat rows) {
  int64_t shifts[N];
  Codes codes[N];
  MSOPS_UNROLL
  for (int64_t n = 0, i = 0, j = 0; n < N; ++n) {
    shifts[n] = i * box.step[0] + j * box.step[1];
    codes[n] = splat<Codes>(box.code + i * box.code_step[0] + j * box.code_step[1]);
    if (++j == box.count[1]) j = 0, ++i;
  }
  Op op = shared;
  const auto reduce_at = [&](const T* p) MSOPS_INLINE_LAMBDA {
    Values values[N];
    MSOPS_UNROLL
    for (int n = 0; n < N; ++n) values[n] = read(p + (n ? shifts[n] : 0));
    // This keeps memory busy during the second stage.
    MSOPS_UNROLL
    for (int n = N <= 4 ? 0 : N - 1; n < N; ++n) prefetch(p + shifts[n], 4096);
    return op.reduce(values, codes);
  };
  const int64_t last = max(sheet.length - V, 0);
  const Flags inside = first_lanes<Values>(min(sheet.length, V));
  for (; images.count > 0; --images.count, x += images.x_step, place += images.sheet_step) {
    const T* row = x;
    int64_t to = place;
    for (int64_t left = rows.count; left > 0; --left, row += rows.x_step, to += rows.sheet_step) {
      for (int64_t i = 0; i < last; i += V) sheet.keep(to + i, reduce_at(row + i), op);
      auto cell = reduce_at(row + last);
      if constexpr (is_same<Op, Sum>) cell = inside ? cell : 0;
      else cell = {inside ? cell.value : lowest(), inside ? cell.code : kTopBit};
      sheet.keep(to + last, cell, op);
    }
  }
  shared = op;
}

// The first stage for rows of y whose windows lie alike. `x` is at the first one's first row.
template <class Op>
MSOPS_INLINE void read_rows(const Plan& p, const Tile& tile, Op& op, const Sheet<Op>& sheet,
                            const T* x, const T* end, Box box, int64_t place, Repeat images,
                            Repeat rows) {
  if constexpr (kMethod == kRows && Op::kQuick) {
    const int64_t reach = (images.count - 1) * images.x_step + (rows.count - 1) * rows.x_step +
                          (box.count[0] - 1) * box.step[0] + (box.count[1] - 1) * box.step[1] + V;
    const auto read_few = [&](auto count) {
      read_few_rows<count.value>(op, sheet, x, box, place, images, rows);
    };
    if (reach <= end - x && with_constant_rows(box.cells(), read_few)) return;
  }
  const int64_t code = box.code, channels = tile.channels.size();
  for (; images.count > 0; --images.count, x += images.x_step, place += images.sheet_step) {
    if constexpr (kMethod == kRows) read_boxes(op, sheet, x, box, place, sheet.length, rows);
    for (int64_t row = 0; kMethod != kRows && row < rows.count; ++row) {
      for (int64_t i = tile.columns.begin, next; i < tile.columns.end; i = next) {
        next = p.w.end_of_alike(i, tile.columns.end);
        const Span span = p.w.span(i);
        box.count[2] = span.count, box.code = code + span.tap;
        const T* from = x + row * rows.x_step + span.first * p.channels;
        const int64_t to = place + row * rows.sheet_step + (i - tile.columns.begin) * channels;
        const Repeat windows{next - i, p.w.stride * p.channels, channels};
        if constexpr (kMethod == kPixels) read_boxes(op, sheet, from, box, to, channels, windows);
        if constexpr (kMethod == kRuns) {
          reduce_runs<AVERAGE>(from, end, box, p.w.stride, windows.count, sheet.values + to,
                               sheet.codes + to);
        }
      }
    }
  }
}

template <class Op>
MSOPS_INLINE void read_tile(const Plan& p, const T* x, const Tile& tile, Op& op,
                            const Sheet<Op>& sheet) {
  const int64_t line = p.w.input * p.channels, area = p.h.kernel * p.w.kernel;
  const int64_t image_rows = tile.depth.size() * tile.rows.size();
  const Repeat images{tile.images.size(), p.input_at(1, 0, 0, 0), image_rows * sheet.pitch};
  const int64_t slice = p.h.input * line;
  int64_t filled = 0;
  for (int64_t z = tile.depth.begin; z < tile.depth.end; ++z) {
    const Span slices = p.d.span(z);
    for (int64_t i = tile.rows.begin, next; i < tile.rows.end; filled += next - i, i = next) {
      next = p.h.end_of_alike(i, tile.rows.end);
      const Span rows = p.h.span(i);
      const Box box{{slices.count, rows.count, 1},
                    {p.d.dilation * slice, p.h.dilation * line, p.w.dilation * p.channels},
                    slices.tap * area + rows.tap * p.w.kernel,
                    {area, p.w.kernel}};
      const int64_t first = p.input_at(tile.images.begin, slices.first, rows.first,
                                       sheet.first_column);
      read_rows(p, tile, op, sheet, x + first + tile.channels.begin, x + p.input_size(), box,
                filled * sheet.pitch + sheet.lead, images,
                {next - i, p.h.stride * line, sheet.pitch});
      if constexpr (AVERAGE) {
        Lane* counts = sheet.row_counts + filled;
        fill_past(counts, counts + (next - i), Lane(p.counted(p.d, z) * p.counted(p.h, i)));
      }
    }
  }
}

// The greatest of a window's columns, then the least code among those that equal it.
template <class Op, int U, class Fetch>
MSOPS_INLINE void best_of_columns(Best (&best)[U], const Sheet<Op>& sheet, int64_t width,
                                  Fetch fetch) {
  constexpr bool kExact = !Op::kQuick;
  MSOPS_UNROLL
  for (int u = 0; u < U; ++u) best[u] = {fetch(sheet.values, u, 0), ~Codes{}};
  for_each_tap(1, width, [&](int64_t tap) MSOPS_INLINE_LAMBDA {
    MSOPS_UNROLL
    for (int u = 0; u < U; ++u) {
      best[u].template challenge<kExact>(fetch(sheet.values, u, tap), best[u].code);
    }
  });
  if constexpr (!Op::kCodes) return;
  const Values greatest = best[0].value;
  for_each_tap(0, width, [&](int64_t tap) MSOPS_INLINE_LAMBDA {
    MSOPS_UNROLL
    for (int u = 0; u < U; ++u) {
      const Values values = fetch(sheet.values, u, tap);
      const Codes codes = fetch(sheet.codes, u, tap) + Code(tap);
      if constexpr (kMethod != kRows) {
        best[u].code = codes;
      } else if constexpr (kExact) {
        const Flags wins = ((values == greatest) | (values != values)) & (codes < best[u].code);
        best[u] = {wins ? values : best[u].value, wins ? codes : best[u].code};
      } else {
        best[u].code = min(best[u].code, codes | (Codes)opaque(values != best[u].value));
      }
    }
  });
}

// The second stage. A tile of y is contiguous and is written in order, so a vector may spill over
// its share.
template <class Op>
MSOPS_NOINLINE void write_tile(const Plan& p, const Buffers& buffers, const Tile& tile,
                               const Sheet<Op> sheet) {
  const int64_t channels = tile.channels.size(), width = kMethod == kRows ? p.w.kernel : 1;
  const Stepping s(tile.columns.size(), channels, kMethod == kRows ? p.w.stride : 1);
  const int64_t dense = kSpacing == kShuffle ? s.dense : kZipStride * V;
  const int64_t packed = kSpacing == kShuffle ? s.packed : V;
  const int64_t steps = ceil_div(s.run_length, packed);
  const int64_t runs = kSpacing == kByPixel ? s.runs : 1, tap_step = p.w.dilation * channels;
  const Flags kept_lanes = s.dense_lanes(channels);
  const auto pack = [&](auto v) MSOPS_INLINE_LAMBDA {
    return kSpacing == kShuffle ? permute(v, kept_lanes) : in_order<kZipStride>(v);
  };
  const MaxOutput output(p, buffers);
  T* const y = buffers.output<T>(0);
  const int64_t image_rows = tile.depth.size() * tile.rows.size();
  const int64_t rows = tile.images.size() * image_rows;
  int64_t at = tile.channels.begin + p.output_at(tile.images.begin, tile.depth.begin,
                                                 tile.rows.begin, tile.columns.begin);
  const int64_t end = at + rows * tile.columns.size() * channels;

  for (int64_t row = 0, in_image = 0; row < rows; ++row) {
    const Lane row_count = AVERAGE ? sheet.row_counts[in_image] : 0;
    if (++in_image == image_rows) in_image = 0;
    for (int64_t run = 0; run < runs; ++run, at += s.run_length) {
      const int64_t first = row * sheet.pitch + sheet.origin + run * s.run_pitch;
      in_blocks<Op::kQuick && kWidth == 0>(steps, [&](auto block, int64_t step)
                                                         MSOPS_INLINE_LAMBDA {
        const auto fetch = [&](auto* lanes, int u, int64_t tap) MSOPS_INLINE_LAMBDA {
          lanes += first + (step + u) * dense;
          lanes += kSpacing == kZip ? tap - tap % kZipStride : tap * tap_step;
          return unzip<kZipStride>(tap, [&](int i) MSOPS_INLINE_LAMBDA { return load(lanes + i); });
        };
        typename Op::Cell cells[block.value];
        if constexpr (is_same<Op, Sum>) {
          sum_taps(cells, width, [&](int u, int64_t tap) MSOPS_INLINE_LAMBDA {
            return fetch(sheet.values, u, tap);
          });
        } else {
          best_of_columns(cells, sheet, width, fetch);
        }
        MSOPS_UNROLL
        for (int u = 0; u < block.value; ++u) {
          const int64_t i = (step + u) * packed, room = end - at - i;
          if constexpr (is_same<Op, Sum>) {
            const Values divisors = read(sheet.column_counts + run * s.run_length + i) * row_count;
            write(y + at + i, pack(cells[u]) / divisors, room);
          } else {
            output.put(at + i, {pack(cells[u].value), pack(cells[u].code)}, room);
          }
        }
      });
    }
  }
}

// Returns whether the result stands.
template <class Op>
MSOPS_NOINLINE bool pool_tile(const Plan& p, const Buffers& buffers, const Tile& tile, void* room) {
  const Sheet<Op> sheet(p, tile, room);
  Op op;
  read_tile(p, buffers.input<T>(0), tile, op, sheet);
  if constexpr (!is_same<Op, Sum>) {
    if (Op::kQuick && op.watch.raised()) return false;
  }
  write_tile(p, buffers, tile, sheet);
  return true;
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
