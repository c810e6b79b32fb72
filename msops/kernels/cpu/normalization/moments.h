// The sums from which a set's statistics and gradients follow.
//
// One pass finds the mean and the variance. It adds up the distances from a pivot, which is the
// mean of a few elements, and their squares. If the pivot turns out to lie far from the mean, then
// the variance has lost digits, and the pass is made again from the mean.
#pragma once

#include "../loops/sums.h"

namespace {

using namespace msops;
using T = DTYPE;
using A = Acc<T>;
using W = WEIGHT_TYPE;  // Of the scale, the bias and the moving statistics.
using Values = Vec<A>;

constexpr int kStep = kLanes<T>;
constexpr int64_t kSoon = 2048 / sizeof(T);  // How far ahead of a stream to fetch.
constexpr int kProbes = PROBES;

// A pass that only reads, or only writes, would leave half the way to memory idle.
MSOPS_INLINE void fetch_early(const T* array, int64_t offset) {
  __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(array) + offset * sizeof(T)), 0, 2);
}

// `probes` are offsets from the set's first element.
MSOPS_INLINE A choose_pivot(const T* set, const int64_t* probes) {
  A seen[kProbes];
  MSOPS_UNROLL
  for (int i = 0; i < kProbes; ++i) seen[i] = set[probes[i]];
  MSOPS_UNROLL
  for (int half = kProbes / 2; half > 0; half /= 2) {
    MSOPS_UNROLL
    for (int i = 0; i < half; ++i) seen[i] += seen[i + half];
  }
  return __builtin_isfinite(seen[0]) ? seen[0] / kProbes : 0;
}

struct Moments {
  A centre;          // The mean, rounded.
  double remainder;  // What that rounding left.
  double variance;
  bool is_doubtful;

  // From the averages of x - pivot and of its square.
  static MSOPS_INLINE Moments around(A pivot, double distance, double square) {
    const A centre = pivot + distance;
    const double variance = square - distance * distance;
    return {centre, (double{pivot} - centre) + distance, variance < 0 ? 0 : variance,
            distance * distance > 4 * variance};
  }
};

MSOPS_INLINE double inverse_deviation(double variance, double epsilon) {
  return 1 / __builtin_sqrt(variance + epsilon);
}

// The average of x - mean, if the rounding of that mean can account for it.
MSOPS_INLINE double rounding_of(A mean, double distance) {
  constexpr double kEpsilon = sizeof(A) == 4 ? 0x1p-23 : 0x1p-52;
  return __builtin_fabs(distance) <= __builtin_fabs(mean) * kEpsilon ? distance : 0;
}

// Adds `Terms` sums over a contiguous run to `totals`, which lie `stride` apart. term(at, own,
// terms) sets a vector of each; `at` counts from `start`, and `own` from 0.
template <int Terms, class Term>
MSOPS_INLINE void sum_run(int64_t start, int64_t count, double* totals, int64_t stride, Term term) {
  using Whole = map::Cursor<map::kWhole>;
  using Partial = map::Cursor<map::kPartial>;
  constexpr int64_t kBlock = 64 * kStep;  // So many are added before the sum moves to double.
  for (int64_t i = 0; i < count;) {
    const int64_t end = min(i + kBlock, count);
    Values block[Terms] = {}, terms[4][Terms];
    for (; i + 4 * kStep <= end; i += 4 * kStep) {
      MSOPS_UNROLL
      for (int k = 0; k < 4; ++k) {
        term(Whole{start + i + k * kStep, 0}, Whole{i + k * kStep, 0}, terms[k]);
      }
      MSOPS_UNROLL
      for (int t = 0; t < Terms; ++t) {
        block[t] += (terms[0][t] + terms[1][t]) + (terms[2][t] + terms[3][t]);
      }
    }
    for (; i + kStep <= end; i += kStep) {
      term(Whole{start + i, 0}, Whole{i, 0}, terms[0]);
      MSOPS_UNROLL
      for (int t = 0; t < Terms; ++t) block[t] += terms[0][t];
    }
    if (const int64_t rest = end - i) {
      term(Partial{start + i, rest}, Partial{i, rest}, terms[0]);
      MSOPS_UNROLL
      for (int t = 0; t < Terms; ++t) {
        block[t] += first_lanes<Values>(rest) ? terms[0][t] : Values{};
      }
    }
    MSOPS_UNROLL
    for (int t = 0; t < Terms; ++t) totals[t * stride] += reduce_add(block[t]);
    i = end;
  }
}

MSOPS_INLINE void add_totals(double* to, const double* from, int64_t count) {
  map::run<double, false, false>(0, 0, 0, count, [=](auto, auto, auto at) MSOPS_INLINE_LAMBDA {
    at.put(to, at.get(to) + at.get(from));
  });
}

}  // namespace
