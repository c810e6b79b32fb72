// The gradient of average pooling: each cell of dx sums the shares of the windows that hold it.
#include "pooling_fold.h"

namespace pooling {
namespace {

constexpr int kMostRows = 256;  // MOST_TILE_ROWS in pooling_plan.py.

// Divides a row of dy, and sets each share at its window's origin in a row of zeros.
class Spacer {
 public:
  Spacer(const Plan& p, Range windows, Lane* counts)
      : s_(windows.size(), p.channels, p.w.stride), counts_(counts) {
    count_columns(p, windows, p.channels, counts);
    const Flags dense = s_.dense_lanes(p.channels);
    for (int i = 0; s_.shuffles && i < s_.packed; ++i) from_[dense[i]] = i, used_[dense[i]] = -1;
  }

  MSOPS_INLINE void space(const T* dy, Lane row_count, Lane* row) const {
    for (int64_t run = 0; run < s_.runs; ++run) {
      Lane* to = row + run * s_.run_pitch;
      const int64_t end = (run + 1) * s_.run_length;
      for (int64_t i = run * s_.run_length; i < end; i += s_.packed, to += s_.dense) {
        const Values divisors = read(counts_ + i) * row_count;
        Values shares;
        if (end - i >= V) shares = read(dy + i) / divisors;
        else shares = first_lanes<Values>(end - i) ? read_first(dy + i, end - i) / divisors : 0;
        store(to, s_.shuffles ? (Values)((Flags)permute(shares, from_) & used_) : shares);
      }
    }
  }

 private:
  const Stepping s_;
  const Lane* counts_;
  Flags from_{}, used_{};
};

// Spreads the rows of dy that meet the tile along the width, then sums them over depth and height.
MSOPS_NOINLINE void spread_rows(const Plan p, const T* dy, T* dx, const Tile tile, Lane* scratch) {
  const Range depth = p.d.meeting(tile.depth), rows = p.h.meeting(tile.rows);
  const Range windows = p.w.meeting(tile.columns);
  const int64_t length = tile.columns.size() * p.channels, overhang = p.w.extent() - 1;
  const int64_t lead = (p.w.origin(windows.begin) - tile.columns.begin + overhang) * p.channels;
  const int64_t slice = rows.size() * p.pitch;
  Lane* const spread = scratch + p.pitch;
  const Spacer spacer(p, windows, scratch);
  Holders holders[kMostRows];
  for (int64_t i = 0; i < tile.rows.size(); ++i) holders[i] = p.h.holders(tile.rows.begin + i);
  Box box{{1, 1, 1}, {p.d.holder_step() * slice, p.h.holder_step() * p.pitch, 0}};
  Sum sum;

  for (int64_t image = tile.images.begin; image < tile.images.end; ++image) {
    Lane* row = spread;
    for (int64_t z = depth.begin; z < depth.end; ++z) {
      Lane* const first = row;
      for (int64_t i = rows.begin; i < rows.end; ++i, row += p.pitch) {
        fill_past(row, row + length + overhang * p.channels + V, Lane{0});
        if (windows.size() == 0) continue;
        const Lane row_count = p.counted(p.d, z) * p.counted(p.h, i);
        spacer.space(dy + p.output_at(image, z, i, windows.begin), row_count, row + lead);
      }
      // A sum reads only at and after its own place, so it can replace the shares.
      for (Lane* shares = first; overhang && shares < row; shares += p.pitch) {
        in_blocks((length + V - 1) / V, [&](auto block, int64_t i) MSOPS_INLINE_LAMBDA {
          Values sums[block.value];
          sum_taps(sums, shares + i * V, V, p.w.kernel, p.w.dilation * p.channels);
          MSOPS_UNROLL
          for (int u = 0; u < block.value; ++u) store(shares + (i + u) * V, sums[u]);
        });
      }
    }
    for (int64_t z = tile.depth.begin; z < tile.depth.end; ++z) {
      const Holders slices = p.d.holders(z);
      T* to = dx + p.input_at(image, z, tile.rows.begin, tile.columns.begin);
      for (int64_t i = 0; i < tile.rows.size(); ++i, to += p.w.input * p.channels) {
        box.count[0] = slices.count, box.count[1] = holders[i].count;
        const int64_t first = (slices.first - depth.begin) * slice +
                              (holders[i].first - rows.begin) * p.pitch;
        // The rows of the scratch are long enough for a whole vector.
        fold<false>(sum, spread + (box.cells() ? first : 0), box, max(length, V),
                    [&](int64_t at, Values v) MSOPS_INLINE_LAMBDA { write(to + at, v, length); });
      }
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
    spread_rows(p, buffers.input<T>(0), buffers.output<T>(0), tile, static_cast<Lane*>(scratch));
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
