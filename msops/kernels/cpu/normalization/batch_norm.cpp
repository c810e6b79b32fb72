// Batch normalization, as infer/normalization.py defines it.
#include "../loops/sums.h"

using namespace msops;
using T = DTYPE;
using A = Acc<T>;
using W = WEIGHT_TYPE;  // Of the scale, the bias and the moving statistics.

struct Params {
  map::Broadcast layout;  // x, then a vector of channels.
  sums::Plan batch;
  double epsilon, momentum;

  int64_t channels() const { return batch.kept.size; }
  double inverse_deviation(A variance) const { return 1 / __builtin_sqrt(variance + epsilon); }
};

// The workspace holds three coefficients for each channel, in 8 bytes each, then partial sums.
static A* coefficients(const Params& p, const Buffers& buffers, int index) {
  return buffers.workspace<A>(8 * index * p.channels());
}

static double* partial_sums(const Params& p, const Buffers& buffers) {
  return buffers.workspace<double>(8 * 3 * p.channels());
}

template <class Statistic>
static void normalize(const Params& p, const Buffers& buffers, const Statistic* means,
                      const Statistic* variances) {
  A *mean = coefficients(p, buffers, 0), *gain = coefficients(p, buffers, 1);
  A* shift = coefficients(p, buffers, 2);
  for (int64_t c = 0; c < p.channels(); ++c) {
    mean[c] = means[c];
    gain[c] = A(buffers.input<W>(1)[c]) * p.inverse_deviation(variances[c]);
    shift[c] = buffers.input<W>(2)[c];
  }
  const T* x = buffers.input<T>(0);
  T* y = buffers.output<T>(0);
  map::broadcast<T>(p.layout, [=](auto at, auto own, auto out) {
    out.put(y, (at.get(x) - own.get(mean)) * own.get(gain) + own.get(shift));
  });
}

MSOPS_KERNEL(batch_norm_infer, const Params& p, const Buffers& buffers) {
  normalize(p, buffers, buffers.input<W>(3), buffers.input<W>(4));
  return 0;
}

MSOPS_KERNEL(batch_norm_train, const Params& p, const Buffers& buffers) {
  const T* x = buffers.input<T>(0);
  A *mean = buffers.output<A>(1), *variance = buffers.output<A>(2);
  const double count = p.batch.summed.size;
  const auto move = [&](int index, int64_t c, double seen) {
    const A old = buffers.input<W>(index)[c];
    buffers.output<W>(index)[c] = round_to<W>((1 - p.momentum) * old + p.momentum * seen);
  };
  sums::sum<T, 1>(
      p.batch, partial_sums(p, buffers), [=](auto at, auto, auto* terms) { terms[0] = at.get(x); },
      [&](int64_t c, const double* totals) {
        mean[c] = totals[0] / count;
        move(3, c, mean[c]);
      });
  sums::sum<T, 1>(
      p.batch, partial_sums(p, buffers),
      [=](auto at, auto own, auto* terms) {
        const auto centred = at.get(x) - own.get(mean);
        terms[0] = centred * centred;
      },
      [&](int64_t c, const double* totals) {
        variance[c] = totals[0] / count;
        move(4, c, totals[0] / max(count - 1, 1.0));
      });
  normalize(p, buffers, mean, variance);
  return 0;
}

MSOPS_KERNEL(batch_norm_grad, const Params& p, const Buffers& buffers) {
  const T *dy = buffers.input<T>(0), *x = buffers.input<T>(1);
  const A* mean = buffers.input<A>(3);
  A *shift = coefficients(p, buffers, 0), *slope = coefficients(p, buffers, 1);
  A* gain = coefficients(p, buffers, 2);
  const double count = p.batch.summed.size;
  sums::sum<T, 2>(
      p.batch, partial_sums(p, buffers),
      [=](auto at, auto own, auto* terms) {
        terms[0] = at.get(dy);
        terms[1] = terms[0] * (at.get(x) - own.get(mean));
      },
      [&](int64_t c, const double* totals) {
        const double inverse = p.inverse_deviation(buffers.input<A>(4)[c]);
        const double dbias = totals[0], dscale = totals[1] * inverse;
        buffers.output<W>(1)[c] = round_to<W>(dscale);
        buffers.output<W>(2)[c] = round_to<W>(dbias);
        shift[c] = dbias / count;
        slope[c] = dscale * inverse / count;
        gain[c] = A(buffers.input<W>(2)[c]) * inverse;
      });
  T* dx = buffers.output<T>(0);
  map::broadcast<T>(p.layout, [=](auto at, auto own, auto out) {
    const auto centred = at.get(x) - own.get(mean);
    out.put(dx, (at.get(dy) - own.get(shift) - centred * own.get(slope)) * own.get(gain));
  });
  return 0;
}
