// The gradient of average pooling: each cell of dx sums the shares of the windows that hold it.
// One of METHOD_rows, METHOD_blocks and METHOD_cells is defined.
#include "fold.h"

namespace pooling {
namespace {

constexpr int kMostRows = MOST_TILE_ROWS;

constexpr Spacing kSpacing = SPACING;

// Divides a row of dy, and sets each share at its window's origin in a row of zeros.
class Spacer {
 public:
  Spacer(const Plan& p, Range windows, const Lane* counts)
      : s_(windows.size(), p.channels, p.w.stride), counts_(counts) {
    const Flags dense = s_.dense_lanes(p.channels);
    for (int i = 0; kSpacing == kShuffle && i < s_.packed; ++i) {
      from_[dense[i]] = i, used_[dense[i]] = -1;
    }
  }

  // `row` has `size` lanes, and the first window's origin is at `lead`.
  MSOPS_INLINE void space(const T* dy, Lane row_count, Lane* row, int64_t lead,
                          int64_t size) const {
    const Stepping s = s_;
    const bool has_gaps = kSpacing == kByPixel || s.dense > V;
    fill_past(row, row + (has_gaps ? size : lead), Lane{0});
    Lane* to = row + lead;
    const Lane* counts = counts_;
    const auto put = [&](Values shares) MSOPS_INLINE_LAMBDA {
      if constexpr (kSpacing == kZip) {
        store(to, zip_low(shares, Values{}));
        store(to + V, zip_high(shares, Values{}));
      } else {
        store(to, kSpacing == kShuffle ? (Values)((Flags)permute(shares, from_) & used_) : shares);
      }
      to += kSpacing == kZip ? 2 * V : s.dense;
    };
    const int64_t advance = kSpacing == kShuffle ? s.packed : V, length = s.run_length;
    for (int64_t run = 0; run < (kSpacing == kByPixel ? s.runs : 1); ++run) {
      to = row + lead + run * s.run_pitch;
      int64_t i = 0;
      for (; i + V <= length; i += advance) put(read(dy + i) / (read(counts + i) * row_count));
      for (; i < length; i += advance) {
        const Values shares = read_first(dy + i, length - i) / (read(counts + i) * row_count);
        put(first_lanes<Values>(length - i) ? shares : 0);
      }
      dy += length, counts += length;
    }
    if (!has_gaps) fill_past(to, row + size, Lane{0});
  }

 private:
  const Stepping s_;
  const Lane* counts_;
  Flags from_{}, used_{};
};

// A sum reads only at and after its own place, so it can replace the shares.
MSOPS_NOINLINE void sum_along_width(const Plan& p, Lane* row, int64_t rows, int64_t length) {
  const int64_t width = p.w.kernel, step = p.w.dilation * p.channels, pitch = p.pitch;
  const int64_t vectors = ceil_div(length, V);
  for (; rows > 0; --rows, row += pitch) {
    in_blocks<kWidth == 0>(vectors, [&](auto block, int64_t i) MSOPS_INLINE_LAMBDA {
      Values sums[block.value];
      sum_taps(sums, width, [&](int u, int64_t tap) MSOPS_INLINE_LAMBDA {
        return read(row + tap * step + (i + u) * V);
      });
      MSOPS_UNROLL
      for (int u = 0; u < block.value; ++u) store(row + (i + u) * V, sums[u]);
    });
  }
}

MSOPS_NOINLINE void spread_rows(const Plan& p, const T* dy, const Tile& windows, Lane* row,
                                int64_t lead, int64_t size, const Spacer& shared) {
  const Spacer spacer = shared;
  const int64_t pitch = p.pitch, line = p.w.output * p.channels;
  for (int64_t z = windows.depth.begin; z < windows.depth.end; ++z) {
    for (int64_t i = windows.rows.begin, end; i < windows.rows.end; i = end) {
      end = p.h.end_of_alike(i, windows.rows.end);
      const Lane count = p.counted(p.d, z) * p.counted(p.h, i);
      const T* from = dy + p.output_at(0, z, i, windows.columns.begin);
      for (; i < end; ++i, from += line, row += pitch) spacer.space(from, count, row, lead, size);
    }
  }
}

// The rows of the scratch are long enough for a whole vector.
MSOPS_NOINLINE void sum_any_rows(const Lane* from, const Box& box, T* to, int64_t length) {
  Sum sum;
  fold<false>(sum, from, box, max(length, V),
              [&](int64_t at, Values v) MSOPS_INLINE_LAMBDA { write(to + at, v, length); });
}

// Writes one slice of a tile. `holders` says where in the scratch each row's windows begin.
MSOPS_NOINLINE void sum_rows(const Lane* spread, Box box, const Holders* holders, int64_t rows,
                             T* to, int64_t line, int64_t length) {
  int64_t shifts[kDepth * kHeight + 1];
  for (int64_t j = 0, n = 0; box.count[0] <= kDepth && j < kHeight; ++j) {
    for (int64_t i = 0; i < box.count[0]; ++i) shifts[n++] = i * box.step[0] + j * box.step[1];
  }
  const int64_t slices = box.count[0], last = max(length - V, 0);
  // Where rows follow each other, a short one may spill into the next.
  int64_t room = length == line ? rows * line : length;
  const int64_t used = length == line ? line : 0;
  for (; rows > 0; --rows, ++holders, to += line, room -= used) {
    const Lane* from = spread + holders->first;
    const auto sum_few = [&](auto count) MSOPS_INLINE_LAMBDA {
      const auto sum_at = [&](int64_t at) MSOPS_INLINE_LAMBDA {
        if (!kStreams) prefetch(to + at, 4096);
        Values sum = read(from + at);
        MSOPS_UNROLL
        for (int i = 1; i < count.value; ++i) sum += read(from + shifts[i] + at);
        return sum;
      };
      for (int64_t at = 0; at < last; at += V) write_dx(to + at, sum_at(at));
      write_dx(to + last, sum_at(last), room);
    };
    if (with_constant_rows(slices * holders->count, sum_few)) continue;
    box.count[1] = holders->count;
    sum_any_rows(from, box, to, length);
  }
}

// Spreads the rows of dy that meet the tile along the width, then sums them over depth and height.
void sum_tile(const Plan& p, const T* dy, T* dx, const Tile& tile, Lane* scratch) {
  const Tile windows{{}, p.d.meeting(tile.depth), p.h.meeting(tile.rows),
                     p.w.meeting(tile.columns), {}};
  const int64_t length = tile.columns.size() * p.channels, overhang = p.w.extent() - 1;
  const int64_t origin = min(p.w.origin(windows.columns.begin), tile.columns.end);
  const int64_t lead = max(origin - tile.columns.begin + overhang, 0) * p.channels;
  const int64_t slice = windows.rows.size() * p.pitch;
  Lane* const spread = scratch + p.pitch;
  if (!tile.follows) count_columns(p, windows.columns, p.channels, scratch);
  const Spacer spacer(p, windows.columns, scratch);
  Holders holders[kMostRows];
  for (int64_t i = 0; i < tile.rows.size(); ++i) {
    const auto [first, count] = p.h.holders(tile.rows.begin + i);
    holders[i] = {count ? (first - windows.rows.begin) * p.pitch : 0, count};
  }
  Box box{{1, 1, 1}, {p.d.holder_step() * slice, p.h.holder_step() * p.pitch, 0}};

  for (int64_t image = tile.images.begin; image < tile.images.end; ++image) {
    spread_rows(p, dy + p.output_at(image, 0, 0, 0), windows, spread, lead,
                length + overhang * p.channels, spacer);
    if (overhang) sum_along_width(p, spread, windows.depth.size() * windows.rows.size(), length);
    for (int64_t z = tile.depth.begin; z < tile.depth.end; ++z) {
      const auto [first, count] = p.d.holders(z);
      box.count[0] = count;
      sum_rows(spread + (count ? first - windows.depth.begin : 0) * slice, box, holders,
               tile.rows.size(), dx + p.input_at(image, z, tile.rows.begin, tile.columns.begin),
               p.w.input * p.channels, length);
    }
  }
}

// Writes `count` copies of a pixel of `channels` elements, each `pitch` after the last.
MSOPS_INLINE void repeat(T* to, const T* pixel, int64_t channels, int64_t pitch, int64_t count) {
  if (pitch == 1) {
    using Bits = typename detail::Signed<sizeof(T)>::Type;
    constexpr int N = lanes_of<Vec<Bits>>;
    const Vec<Bits> v = splat<Vec<Bits>>(bit_cast<Bits>(*pixel));
    Bits* const p = reinterpret_cast<Bits*>(to);
    if (count < N) return store_first(p, v, count);
    for (int64_t i = 0; i < count - N; i += N) store(p + i, v);
    return store(p + count - N, v);
  }
  for (; count > 0; --count, to += pitch) __builtin_memcpy(to, pixel, channels * sizeof(T));
}

}  // namespace

#if defined(METHOD_rows)
MSOPS_KERNEL(avg_pool_grad, const Plan& p, const Buffers& buffers) {
  for_each_tile<Over::kInput>(p, buffers, [&](const Tile& tile, void* scratch) {
    sum_tile(p, buffers.input<T>(0), buffers.output<T>(0), tile, static_cast<Lane*>(scratch));
    finish_dx();
  });
  return 0;
}

#elif defined(METHOD_blocks)
// The windows lie end to end in one row, as those of global pooling do.
MSOPS_KERNEL(avg_pool_grad, const Plan& p, const Buffers& buffers) {
  for_each_tile<Over::kInput>(p, buffers, [&](const Tile& tile, void* scratch) {
    const Range windows = p.w.meeting(tile.columns);
    const int64_t channels = p.channels, size = windows.size() * channels, cells = p.w.kernel;
    const T* dy = buffers.input<T>(0) + windows.begin * channels;
    T* dx = buffers.output<T>(0);
    T* share = static_cast<T*>(scratch);
    const Lane divisor = p.counted_columns(0);
    for (int64_t i = 0; i < size; i += V) {
      write(share + i, (size - i >= V ? read(dy + i) : read_first(dy + i, size - i)) / divisor);
    }
    for (int64_t i = windows.begin; i < windows.end; ++i, share += channels) {
      const int64_t begin = max(i * cells, tile.columns.begin);
      const int64_t end = min((i + 1) * cells, tile.columns.end);
      repeat(dx + begin * channels, share, channels, channels, end - begin);
    }
  });
  return 0;
}

#else
// For windows too large for any buffer. Neighbours that the same windows hold share one sum.
MSOPS_KERNEL(avg_pool_grad, const Plan& p, const Buffers& buffers) {
  for_each_tile<Over::kInput>(p, buffers, [&](const Tile& tile, void* scratch) {
    const int64_t channels = tile.channels.size();
    const int64_t steps[] = {p.d.holder_step(), p.h.holder_step(), p.w.holder_step()};
    const T* dy = buffers.input<T>(0) + tile.channels.begin;
    double* const sums = static_cast<double*>(scratch);
    double* const line = sums + channels;
    T* const pixel = reinterpret_cast<T*>(line + channels);
    for_each_row(tile, [&](int64_t image, int64_t z, int64_t row) {
      const Holders slices = p.d.holders(z), rows = p.h.holders(row);
      for (int64_t column = tile.columns.begin, next; column < tile.columns.end; column = next) {
        const Holders columns = p.w.holders(column);
        for (int64_t c = 0; c < channels; ++c) sums[c] = 0;
        for (int64_t i = 0; i < slices.count * rows.count; ++i) {
          const int64_t oz = slices.first + i / rows.count * steps[0];
          const int64_t oy = rows.first + i % rows.count * steps[1];
          const double row_count = p.counted(p.d, oz) * p.counted(p.h, oy);
          for (int64_t c = 0; c < channels; ++c) line[c] = 0;
          for (int64_t j = 0, ox = columns.first; j < columns.count; ++j, ox += steps[2]) {
            const T* terms = dy + p.output_at(image, oz, oy, ox);
            const Lane divisor = row_count * p.counted_columns(ox);
            for (int64_t c = 0; c < channels; ++c) line[c] += Lane(terms[c]) / divisor;
          }
          for (int64_t c = 0; c < channels; ++c) sums[c] += line[c];
        }
        for (int64_t c = 0; c < channels; ++c) pixel[c] = Lane(sums[c]);
        const int64_t change = min(p.w.origin(columns.first) + p.w.extent(),
                                   p.w.origin(columns.first + columns.count));
        next = p.w.dilation > 1 ? column + 1 : min(max(change, column + 1), tile.columns.end);
        T* dx = buffers.output<T>(0) + p.input_at(image, z, row, column) + tile.channels.begin;
        repeat(dx, pixel, channels, p.channels, next - column);
      }
    });
  });
  return 0;
}
#endif

}  // namespace pooling
