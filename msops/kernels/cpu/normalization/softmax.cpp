// Softmax and LogSoftmax along the middle axis of (outer, length, inner), in three passes: the
// greatest element, the sum of the powers, and the results.
//
// The first pass may miss a NaN. The sum cannot, and it takes the NaN to every result.
#include <msops/math.h>

#include "../loops/sums.h"

using namespace msops;
using T = DTYPE;
using Number = Acc<T>;
using Numbers = Vec<Number>;

struct Params {
  int64_t outer, length, inner;
};

constexpr int kWidth = kLanes<T>;
constexpr int64_t kChunk = 1 << 13;  // Elements.
constexpr int64_t kBlock = 8;        // So many powers are added before the sum moves to double.

// Whether the output holds the powers until they are divided. Reading back a partial vector would
// wait for the stores that it overlaps, which takes longer than computing it again.
template <bool Log, class At>
constexpr bool kKeepsPowers = !Log && !is_half<T> && is_same<At, map::Cursor<map::kWhole>>;

// The second pass, for one vector.
template <bool Log, class At>
static MSOPS_INLINE Numbers power_at(At at, const T* x, T* y, Numbers greatest) {
  const Numbers power = math::exp(at.get(x) - greatest);
  if constexpr (kKeepsPowers<Log, At>) at.put(y, power);
  return power;
}

// What the third pass needs of a sum.
template <bool Log, class V>
static MSOPS_INLINE V normalizer_of(V sum) {
  return Log ? math::log(sum) : 1 / sum;
}

// The third pass, for one vector.
template <bool Log, class At>
static MSOPS_INLINE void finish_at(At at, const T* x, T* y, Numbers greatest, Numbers normalizer) {
  if constexpr (Log) {
    at.put(y, (at.get(x) - greatest) - normalizer);
  } else {
    at.put(y, (kKeepsPowers<Log, At> ? at.get(y) : math::exp(at.get(x) - greatest)) * normalizer);
  }
}

// A row is whole vectors and then a tail of 1 to kWidth elements, which stays in a register.
template <bool Log>
static MSOPS_INLINE void normalize_row(const T* x, T* y, int64_t length) {
  using At = map::Cursor<map::kWhole>;
  const int64_t whole = (length - 1) / kWidth * kWidth, rest = length - whole;
  const Numbers tail = load_first(x + whole, rest, x[0]);

  Numbers greatest = tail;
  int64_t i = 0;
  for (; i + 4 * kWidth <= whole; i += 4 * kWidth) {
    const Numbers first = max(load(x + i), load(x + i + kWidth));
    const Numbers second = max(load(x + i + 2 * kWidth), load(x + i + 3 * kWidth));
    greatest = max(greatest, max(first, second));
  }
  for (; i < whole; i += kWidth) greatest = max(greatest, load(x + i));
  greatest = splat<Numbers>(reduce_max(greatest));

  const Numbers tail_powers = math::exp(tail - greatest);
  Numbers block = first_lanes<Numbers>(rest) ? tail_powers : Numbers{};
  for (i = 0; i < whole % (kBlock * kWidth); i += kWidth) {
    block += power_at<Log>(At{i, 0}, x, y, greatest);
  }
  Number sum = reduce_add(block);
  if (i < whole) {
    sums::Total<T> total = {};
    while (i < whole) {
      block = Numbers{};
      for (int k = 0; k < kBlock; ++k, i += kWidth) {
        block += power_at<Log>(At{i, 0}, x, y, greatest);
      }
      total.add(block);
    }
    sum = Number(sum + total.sum());
  }

  using Few = Vec<Number, 16 / sizeof(Number)>;  // A narrow vector divides sooner.
  const Numbers normalizer = splat<Numbers>(normalizer_of<Log>(splat<Few>(sum))[0]);
  for (i = 0; i < whole; i += kWidth) finish_at<Log>(At{i, 0}, x, y, greatest, normalizer);
  store_first(y + whole, Log ? (tail - greatest) - normalizer : tail_powers * normalizer, rest);
}

constexpr int64_t kMostColumns = 512;

// Normalizes `width` neighbouring columns. Each pass takes kBlock rows at a time, from left to
// right, so that it reads along rows although it adds along columns:
//
//   row 0        | 1 | 2 | 3 |
//   row kBlock   | 4 | 5 | 6 |
template <bool Log>
static void normalize_columns(const T* x, T* y, int64_t length, int64_t stride, int64_t width) {
  // Calls body(vector, at, rows): `at` is the top of a block that is one vector wide.
  const auto for_each_block = [=](auto body) MSOPS_INLINE_LAMBDA {
    for (int64_t row = 0; row < length; row += kBlock) {
      const int64_t rows = min(kBlock, length - row), start = row * stride;
      int64_t column = 0;
      for (; column + kWidth <= width; column += kWidth) {
        body(column / kWidth, map::Cursor<map::kWhole>{start + column, 0}, rows);
      }
      if (column < width) {
        body(column / kWidth, map::Cursor<map::kPartial>{start + column, width - column}, rows);
      }
    }
  };
  const int64_t vectors = ceil_div(width, kWidth);
  Numbers greatest[kMostColumns / kWidth], normalizers[kMostColumns / kWidth];
  sums::Total<T> totals[kMostColumns / kWidth];
  for (int64_t vector = 0; vector < vectors; ++vector) {
    greatest[vector] = splat<Numbers>(-__builtin_inf());
    totals[vector] = {};
  }

  for_each_block([&](int64_t vector, auto at, int64_t rows) MSOPS_INLINE_LAMBDA {
    Numbers block = greatest[vector];
    for (; rows > 0; --rows, at.offset += stride) block = max(block, at.get(x));
    greatest[vector] = block;
  });
  for_each_block([&](int64_t vector, auto at, int64_t rows) MSOPS_INLINE_LAMBDA {
    const Numbers shift = greatest[vector];
    Numbers block{};
    for (; rows > 0; --rows, at.offset += stride) block += power_at<Log>(at, x, y, shift);
    totals[vector].add(block);
  });
  for (int64_t vector = 0; vector < vectors; ++vector) {
    normalizers[vector] = normalizer_of<Log>(totals[vector].rounded());
  }
  for_each_block([&](int64_t vector, auto at, int64_t rows) MSOPS_INLINE_LAMBDA {
    const Numbers shift = greatest[vector], normalizer = normalizers[vector];
    for (; rows > 0; --rows, at.offset += stride) finish_at<Log>(at, x, y, shift, normalizer);
  });
}

template <bool Log>
static int normalize(const Params& p, const Buffers& buffers) {
  const T* x = buffers.input<T>(0);
  T* y = buffers.output<T>(0);
  const int64_t length = p.length, inner = p.inner;
  if (inner == 1) {
    parallel_ranges(p.outer, kChunk / max(length, 32), [=](int64_t row, int64_t end, int) {
      for (; row < end; ++row) normalize_row<Log>(x + row * length, y + row * length, length);
    });
    return 0;
  }
  // A tile should stay in the cache between the passes, but still be several cache lines wide.
  const int64_t fitting = min(max(round_up((1 << 15) / length, 64), 64), kMostColumns);
  const int64_t width = min(fitting, inner), across = ceil_div(inner, width);
  const int64_t grain = kChunk / (length * max(width, kWidth));
  parallel_ranges(p.outer * across, grain, [=](int64_t tile, int64_t end, int) {
    for (; tile < end; ++tile) {
      const int64_t column = tile % across * width, start = tile / across * length * inner + column;
      normalize_columns<Log>(x + start, y + start, length, inner, min(width, inner - column));
    }
  });
  return 0;
}

MSOPS_KERNEL(softmax, const Params& p, const Buffers& buffers) {
  return normalize<false>(p, buffers);
}

MSOPS_KERNEL(log_softmax, const Params& p, const Buffers& buffers) {
  return normalize<true>(p, buffers);
}
