// Layer and RMS normalization, as infer/normalization.py defines them. A set is one row.
//
// A few rows are summed before any of them is written, so that their roots and divisions overlap.
#include "output.h"

namespace {

struct Params {
  int64_t rows, length;
  int64_t rows_per_task;
  bool is_centred;
  const int64_t* probes;
  ChainCall chain;
  double epsilon;
  int64_t outputs;

  int64_t tasks() const { return ceil_div(rows, rows_per_task); }
  int64_t width() const { return round_up(length, kStep); }
};

constexpr int64_t kMostTogether = 8;

// As many as stay in the first cache.
int64_t rows_together(const Params& p, int arrays) {
  return max(min(8192 / (p.length * arrays * int64_t{sizeof(T)}), kMostTogether), int64_t{1});
}

template <bool Centred>
MSOPS_INLINE Moments row_moments(const T* row, const T* result, int64_t length, double share,
                                 const int64_t* probes) {
  if constexpr (!Centred) {
    double square = 0;
    sum_run<1>(0, length, &square, 1, [=](auto at, auto, Values* terms) MSOPS_INLINE_LAMBDA {
      fetch_early(result, at.offset);
      terms[0] = at.get(row) * at.get(row);
    });
    return {0, 0, square * share, false};
  }
  A pivot = choose_pivot(row, probes);
  for (int round = 0;; ++round) {
    double totals[2] = {};
    sum_run<2>(0, length, totals, 1, [=](auto at, auto, Values* terms) MSOPS_INLINE_LAMBDA {
      fetch_early(result, at.offset);
      terms[0] = at.get(row) - pivot;
      terms[1] = terms[0] * terms[0];
    });
    const Moments moments = Moments::around(pivot, totals[0] * share, totals[1] * share);
    if (__builtin_expect(!moments.is_doubtful, true) || round) return moments;
    pivot = moments.centre;
  }
}

template <bool Centred>
void normalize(const Params& p, const Buffers& buffers, int64_t begin, int64_t end) {
  const T *x = buffers.input<T>(0), *y = buffers.output<T>(0);
  const W *scale = buffers.input<W>(1), *bias = Centred ? buffers.input<W>(2) : nullptr;
  const int64_t length = p.length, together = rows_together(p, 1);
  const double share = 1.0 / length;
  Output output(p.chain, buffers);
  for (int64_t first = begin; first < end; first += together) {
    const int64_t count = min(together, end - first);
    A centres[kMostTogether], inverses[kMostTogether], shifts[kMostTogether];
    for (int64_t i = 0; i < count; ++i) {
      const Moments moments = row_moments<Centred>(
          x + (first + i) * length, y + (first + i) * length, length, share, p.probes);
      const double inverse = inverse_deviation(moments.variance, p.epsilon);
      centres[i] = moments.centre;
      inverses[i] = inverse;
      shifts[i] = -moments.remainder * inverse;
      if (p.outputs == 1) continue;
      buffers.output<A>(1)[first + i] = moments.centre;
      buffers.output<A>(2)[first + i] = moments.variance;
    }
    for (int64_t i = 0; i < count; ++i) {
      const Values centre = splat<Values>(centres[i]), inverse = splat<Values>(inverses[i]);
      const Values shift = splat<Values>(shifts[i]);
      output.write((first + i) * length, 0, length, [=](auto at, auto own) MSOPS_INLINE_LAMBDA {
        fetch_early(x, at.offset + together * length);
        if constexpr (!Centred) return at.get(x) * inverse * own.get(scale);
        return fma(fma(at.get(x) - centre, inverse, shift), own.get(scale), own.get(bias));
      });
    }
  }
}

// The workspace holds, for each task, dscale and dbias in double, then their latest terms in A.
double* task_sums(const Params& p, const Buffers& buffers, int64_t task) {
  return buffers.workspace<double>(task * 2 * p.width() * (sizeof(double) + sizeof(A)));
}

// With xhat = (x - mean) * inverse + shift, dx = (dy * scale - offset - xhat * slope) * inverse.
struct RowGradient {
  A mean, inverse, shift, offset, slope;
};

template <bool Centred>
MSOPS_INLINE RowGradient sum_gradient(const Params& p, const Buffers& buffers, int64_t row,
                                      double share) {
  const T *dy = buffers.input<T>(0), *x = buffers.input<T>(1);
  const W* scale = buffers.input<W>(2);
  const T* dx = buffers.output<T>(0);
  const A mean = buffers.input<A>(3)[row];
  const double inverse = inverse_deviation(buffers.input<A>(4)[row], p.epsilon);
  double totals[3] = {};
  sum_run<Centred ? 3 : 1>(row * p.length, p.length, totals, 1,
                           [=](auto at, auto own, Values* terms) MSOPS_INLINE_LAMBDA {
                             fetch_early(dx, at.offset);
                             const Values seed = at.get(dy) * own.get(scale);
                             const Values distance = at.get(x) - mean;
                             terms[0] = seed * distance;
                             if constexpr (Centred) {
                               terms[1] = seed;
                               terms[2] = distance;
                             }
                           });
  const double remainder = rounding_of(mean, totals[2] * share);
  const double slope = (totals[0] - remainder * totals[1]) * inverse * share;
  return {mean, A(inverse), A(-remainder * inverse), A(totals[1] * share), A(slope)};
}

template <bool Centred>
void differentiate(const Params& p, const Buffers& buffers, int64_t begin, int64_t end) {
  constexpr int64_t kMostPending = 32;  // Rows that are added before the sums move to double.
  const T *dy = buffers.input<T>(0), *x = buffers.input<T>(1);
  const W* scale = buffers.input<W>(2);
  T* dx = buffers.output<T>(0);
  const int64_t length = p.length, width = p.width(), together = rows_together(p, 2);
  const double share = 1.0 / length;
  double* totals = task_sums(p, buffers, begin / p.rows_per_task);
  A *dscale = reinterpret_cast<A*>(totals + 2 * width), *dbias = dscale + width;
  __builtin_memset(totals, 0, 2 * width * (sizeof(double) + sizeof(A)));
  int64_t pending = 0;
  for (int64_t first = begin; first < end; first += together) {
    const int64_t count = min(together, end - first);
    RowGradient found[kMostTogether];
    for (int64_t i = 0; i < count; ++i) {
      found[i] = sum_gradient<Centred>(p, buffers, first + i, share);
    }
    for (int64_t i = 0; i < count; ++i) {
      const RowGradient row = found[i];
      const Values inverse = splat<Values>(row.inverse), shift = splat<Values>(row.shift);
      map::run<T, false, false>(
          (first + i) * length, 0, 0, length, [=](auto at, auto own, auto) MSOPS_INLINE_LAMBDA {
            fetch_early(x, at.offset + together * length);
            fetch_early(dy, at.offset + together * length);
            const Values seed = at.get(dy), xhat = fma(at.get(x) - row.mean, inverse, shift);
            const Values centred = seed * own.get(scale) - row.offset;
            at.put(dx, fma(xhat, splat<Values>(-row.slope), centred) * inverse);
            store(dscale + own.offset, fma(seed, xhat, load(dscale + own.offset)));
            store(dbias + own.offset, seed + load(dbias + own.offset));
          });
    }
    pending += count;
    if (pending < kMostPending && first + count < end) continue;
    for (int64_t i = 0; i < 2 * width; i += kStep) {
      reinterpret_cast<sums::Total<T>*>(totals + i)->add(load(dscale + i));
      store(dscale + i, Values{});
    }
    pending = 0;
  }
}

}  // namespace

MSOPS_KERNEL(rows_forward, const Params& p, const Buffers& buffers) {
  const auto run = p.is_centred ? normalize<true> : normalize<false>;
  parallel_ranges(p.rows, p.rows_per_task,
                  [&](int64_t begin, int64_t end, int) { run(p, buffers, begin, end); });
  return 0;
}

MSOPS_KERNEL(rows_grad, const Params& p, const Buffers& buffers) {
  const auto run = p.is_centred ? differentiate<true> : differentiate<false>;
  parallel_ranges(p.rows, p.rows_per_task,
                  [&](int64_t begin, int64_t end, int) { run(p, buffers, begin, end); });
  const int64_t tasks = p.tasks(), grain = round_up(ceil_div(1 << 14, tasks), kStep);
  parallel_ranges(p.length, grain, [&](int64_t begin, int64_t end, int) {
    for (int which = 0; which < 2; ++which) {
      const int64_t start = which * p.width() + begin;
      double* totals = task_sums(p, buffers, 0) + start;
      for (int64_t task = 1; task < tasks; ++task) {
        add_totals(totals, task_sums(p, buffers, task) + start, end - begin);
      }
      W* gradient = buffers.output<W>(1 + which) + begin;
      for (int64_t i = 0; i < end - begin; ++i) gradient[i] = round_to<W>(totals[i]);
    }
  });
  return 0;
}
