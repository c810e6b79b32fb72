// Softmax cross-entropy, with dense and with sparse labels.
#include "../loops/map.h"

using namespace msops;
using T = DTYPE;
using A = Acc<T>;
using V = Vec<A>;

constexpr A kInfinity = __builtin_inff();

struct Params {
  int64_t rows, classes, wide_labels;
};

// exp(x) for x <= 0 or NaN, to about one unit in the last place.
template <class F>
static F exp_nonpositive(F x) {
  if constexpr (is_same<Element<F>, double>) {
    for (int i = 0; i < lanes_of<F>; ++i) x[i] = __builtin_exp(x[i]);
    return x;
  } else {
    x = max(splat<F>(-104), x);  // Below this the result rounds to 0.
    const F shifted = x * 1.44269504f + 0x1.8p23f;  // Its low bits are round(x / ln 2).
    const F n = shifted - 0x1.8p23f;
    const F r = x - n * 0.693359375f + n * 2.12194440e-4f;  // ln 2 in two parts.
    constexpr float kFactorials[] = {720, 120, 24, 6, 2, 1, 1};
    F series = splat<F>(1.0f / 5040);
    MSOPS_UNROLL
    for (int i = 0; i < 7; ++i) series = fma(series, r, splat<F>(1 / kFactorials[i]));
    // 2^(n + 64) is a normal number, and the last factor rounds into the subnormals.
    using Bits = Vec<uint32_t, lanes_of<F>>;
    return series * (F)(((Bits)shifted + 127 + 64) << 23) * 0x1p-64f;
  }
}

// Calls body(cursor) across one row.
template <class Body>
MSOPS_INLINE void across(int64_t row, int64_t classes, Body body) {
  map::run<T, false, false>(0, 0, row * classes, classes, [&](auto, auto, auto at) { body(at); });
}

template <map::Access How>
MSOPS_INLINE V get_or(map::Cursor<How> at, const T* array, A fill) {
  if constexpr (How == map::kWhole) return at.get(array);
  return load_first(array + at.offset, at.count, fill);
}

struct Softmax {
  A greatest, sum;

  Softmax(const T* logits, int64_t row, int64_t classes) {
    V best = splat<V>(-kInfinity);  // A NaN may be missed here, but it reaches the sum.
    across(row, classes, [&](auto at) { best = max(get_or(at, logits, -kInfinity), best); });
    greatest = reduce_max(best);
    Vec<double, lanes_of<V>> total{};
    across(row, classes, [&](auto at) {
      total += convert<double>(exp_nonpositive(get_or(at, logits, -kInfinity) - greatest));
    });
    sum = reduce_add(total);
  }

  V probability(V logit) const { return exp_nonpositive(min(V{}, logit - greatest)) / sum; }
  A log_sum() const { return __builtin_log(sum); }
};

static int64_t rows_per_chunk(const Params& p) { return ceil_div(8192, p.classes + 32); }

MSOPS_KERNEL(cross_entropy, const Params& p, const Buffers& buffers) {
  const T *logits = buffers.input<T>(0), *labels = buffers.input<T>(1);
  parallel_ranges(p.rows, rows_per_chunk(p), [&](int64_t row, int64_t end, int) {
    for (; row < end; ++row) {
      const Softmax softmax(logits, row, p.classes);
      const A log_sum = softmax.log_sum();
      Vec<double, lanes_of<V>> loss{};
      across(row, p.classes, [&](auto at) {
        const V logit = at.get(logits), label = at.get(labels);
        loss += convert<double>(label != 0 ? label * (log_sum - (logit - softmax.greatest)) : V{});
        at.put(buffers.output<T>(1), softmax.probability(logit) - label);
      });
      buffers.output<T>(0)[row] = round_to<T>(reduce_add(loss));
    }
  });
  return 0;
}

static int64_t label_at(const Params& p, const Buffers& buffers, int64_t row) {
  return p.wide_labels ? buffers.input<int64_t>(1)[row] : buffers.input<int32_t>(1)[row];
}

static bool labels_in_range(const Params& p, const Buffers& buffers) {
  for (int64_t row = 0; row < p.rows; ++row) {
    if (uint64_t(label_at(p, buffers, row)) >= uint64_t(p.classes)) return false;
  }
  return true;
}

// The workspace holds a double for each row.
MSOPS_KERNEL(sparse_cross_entropy, const Params& p, const Buffers& buffers) {
  if (!labels_in_range(p, buffers)) return 1;
  const T* logits = buffers.input<T>(0);
  double* losses = buffers.workspace<double>();
  parallel_ranges(p.rows, rows_per_chunk(p), [&](int64_t row, int64_t end, int) {
    for (; row < end; ++row) {
      const Softmax softmax(logits, row, p.classes);
      const A logit = logits[row * p.classes + label_at(p, buffers, row)];
      losses[row] = softmax.log_sum() - (logit - softmax.greatest);
    }
  });
  double total = 0;
  for (int64_t row = 0; row < p.rows; ++row) total += losses[row];
  *buffers.output<T>(0) = round_to<T>(total / p.rows);
  return 0;
}

MSOPS_KERNEL(sparse_cross_entropy_grad, const Params& p, const Buffers& buffers) {
  if (!labels_in_range(p, buffers)) return 1;
  const T* logits = buffers.input<T>(0);
  parallel_ranges(p.rows, rows_per_chunk(p), [&](int64_t row, int64_t end, int) {
    for (; row < end; ++row) {
      const Softmax softmax(logits, row, p.classes);
      const int64_t target = row * p.classes + label_at(p, buffers, row);
      across(row, p.classes, [&](auto at) {
        const V probability = softmax.probability(at.get(logits));
        const auto is_target = iota<V>() == A(target - at.offset);
        at.put(buffers.output<T>(0), (is_target ? probability - 1 : probability) / A(p.rows));
      });
    }
  });
  return 0;
}
