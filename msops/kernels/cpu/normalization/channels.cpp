// Batch, group and instance normalization, as infer/normalization.py defines them.
#include "unit.h"

namespace {

struct Params {
  Layout layout;
  const int64_t* probes;
  ChainCall chain;
  double epsilon, momentum;
  int64_t outputs;
  int64_t sample_sums;  // The workspace's byte at which each sample's dscale and dbias lie.
};

// A job takes a unit through these steps:
//   prepare  sets the coefficients that the sums need
//   sum      adds up one part
//   finish   sets the result's coefficients, and says whether the sums can be trusted
//   write    makes one part of the result
// The coefficients also suit a second round of sums, which is the last.
template <class Job>
void run(const Params& p, const Buffers& buffers, const Job& job) {
  const Layout& layout = p.layout;
  const int64_t units = layout.units(), parts = layout.parts;
  if (parts == 1) {  // A unit is still in the cache when it is written.
    parallel_ranges(units, layout.units_per_task, [&](int64_t begin, int64_t end, int worker) {
      Output output(p.chain, buffers);
      for (int64_t number = begin; number < end; ++number) {
        const Unit unit(layout, number, buffers, worker);
        job.prepare(unit);
        for (int round = 0; round < 2; ++round) {
          job.sum(unit, 0);
          if (job.finish(unit)) break;
        }
        job.write(unit, 0, output);
      }
    });
    return;
  }
  const auto unit_at = [&](int64_t number) { return Unit(layout, number, buffers, number); };
  for (int64_t number = 0; number < units; ++number) job.prepare(unit_at(number));
  bool is_trusted = !Job::kHasSums;
  for (int round = 0; round < 2 && !is_trusted; ++round) {
    parallel_for(units * parts,
                 [&](int64_t task, int) { job.sum(unit_at(task / parts), task % parts); });
    is_trusted = true;
    for (int64_t number = 0; number < units; ++number) is_trusted &= job.finish(unit_at(number));
  }
  parallel_for(units * parts, [&](int64_t task, int) {
    Output output(p.chain, buffers);
    job.write(unit_at(task / parts), task % parts, output);
  });
}

// y = (x - centre) * gain + shift.
enum ForwardCoefficient { kCentre, kGain, kShift, kForwardKinds };

MSOPS_NOINLINE void write_result(const Buffers& buffers, const Unit& unit, int64_t part,
                                 Output& output) {
  const T *x = buffers.input<T>(0), *y = buffers.output<T>(0);
  unit.write<kForwardKinds>(part, output, [=](auto at, const Values* own) MSOPS_INLINE_LAMBDA {
    fetch_early(x, at.offset + kSoon);
    fetch_early(y, at.offset + kSoon);
    return fma(at.get(x) - own[kCentre], own[kGain], own[kShift]);
  });
}

struct WithGivenStatistics {
  static constexpr bool kHasSums = false;
  const Params& p;
  const Buffers& buffers;

  void prepare(const Unit& unit) const {
    const W *scale = buffers.input<W>(1), *bias = buffers.input<W>(2);
    const W *mean = buffers.input<W>(3), *variance = buffers.input<W>(4);
    A *centre = unit.coefficients(kCentre), *gain = unit.coefficients(kGain);
    A* shift = unit.coefficients(kShift);
    unit.for_each_set([=, epsilon = p.epsilon](int64_t set, int64_t channel) {
      centre[channel] = mean[set];
      gain[channel] = A(scale[set]) * inverse_deviation(A(variance[set]), epsilon);
      shift[channel] = bias[set];
    });
    unit.spread(kForwardKinds);
  }
  void sum(const Unit&, int64_t) const {}
  bool finish(const Unit&) const { return true; }
  void write(const Unit& unit, int64_t part, Output& output) const {
    write_result(buffers, unit, part, output);
  }
};

struct WithOwnStatistics {
  static constexpr bool kHasSums = true;
  static constexpr int kPivot = kForwardKinds;  // The centres, as they were before `spread`.
  const Params& p;
  const Buffers& buffers;

  void prepare(const Unit& unit) const {
    const T* x = buffers.input<T>(0) + unit.start;
    A *centre = unit.coefficients(kCentre), *pivot = unit.coefficients(kPivot);
    unit.for_each_set([=, p = p](int64_t, int64_t channel) {
      pivot[channel] = choose_pivot(x + channel * p.layout.plane, p.probes);
      axes::fill(centre + channel, pivot[channel], p.layout.group_size);
    });
    unit.spread(1);
  }

  MSOPS_NOINLINE void sum(const Unit& unit, int64_t part) const {
    const T* x = buffers.input<T>(0);
    const T* soon = p.layout.fetches_result ? buffers.output<T>(0) : x;
    const A* centre = unit.coefficients(kCentre);
    const int64_t ahead = p.layout.lookahead;
    unit.sum<2>(part, p.layout.group_size,
                [=](auto at, auto own, Values* terms) MSOPS_INLINE_LAMBDA {
                  fetch_early(x, at.offset + ahead);
                  fetch_early(soon, at.offset);
                  terms[0] = at.get(x) - own.get(centre);
                  terms[1] = terms[0] * terms[0];
                });
  }

  MSOPS_NOINLINE bool finish(const Unit& unit) const {
    unit.gather(2);
    const W* scale = buffers.input<W>(1) + unit.first_channel;
    const W* bias = buffers.input<W>(2) + unit.first_channel;
    A *centre = unit.coefficients(kCentre), *gain = unit.coefficients(kGain);
    A *shift = unit.coefficients(kShift), *pivot = unit.coefficients(kPivot);
    const double *distances = unit.sums(0), *squares = unit.sums(1);
    const double share = 1.0 / p.layout.set_size(), epsilon = p.epsilon;
    const int64_t group_size = p.layout.group_size, summed = p.layout.span ? group_size : 1;
    bool is_trusted = true;
    unit.for_each_set([&](int64_t set, int64_t first) MSOPS_INLINE_LAMBDA {
      double distance = 0, square = 0;
      for (int64_t channel = first; channel < first + summed; ++channel) {
        distance += distances[channel];
        square += squares[channel];
      }
      const Moments moments = Moments::around(pivot[first], distance * share, square * share);
      is_trusted &= !moments.is_doubtful;
      pivot[first] = __builtin_isfinite(moments.centre) ? moments.centre : 0;
      const double inverse = inverse_deviation(moments.variance, epsilon);
      for (int64_t channel = first; channel < first + group_size; ++channel) {
        const double factor = A(scale[channel]) * inverse;
        centre[channel] = pivot[first];
        gain[channel] = factor;
        shift[channel] = A(bias[channel]) - moments.remainder * factor;
      }
      if (p.outputs > 1) report(set, moments);
    });
    unit.spread(kForwardKinds);
    return is_trusted;
  }

  MSOPS_INLINE void report(int64_t set, const Moments& moments) const {
    buffers.output<A>(1)[set] = moments.centre;
    buffers.output<A>(2)[set] = moments.variance;
    if (p.outputs == 3) return;
    const double count = p.layout.set_size();
    const double seen[] = {moments.centre, moments.variance * (count / max(count - 1, 1.0))};
    for (int i = 0; i < 2; ++i) {
      const A old = buffers.input<W>(3 + i)[set];
      buffers.output<W>(3 + i)[set] = round_to<W>((1 - p.momentum) * old + p.momentum * seen[i]);
    }
  }

  void write(const Unit& unit, int64_t part, Output& output) const {
    write_result(buffers, unit, part, output);
  }
};

// dx = (dy * scale - offset - (x - mean) * slope) * inverse.
struct Gradient {
  static constexpr bool kHasSums = true;
  enum Coefficient { kMean, kScale, kOffset, kSlope, kInverse, kKinds };
  enum Term { kSeed, kProduct, kDistance, kTerms };  // dy, dy * (x - mean) and x - mean.
  static_assert(kKinds <= MOST_COEFFICIENTS && kTerms <= kMostTerms);
  const Params& p;
  const Buffers& buffers;

  void prepare(const Unit& unit) const {
    const A* given = buffers.input<A>(3);
    A* mean = unit.coefficients(kMean);
    unit.for_each_set([=, group_size = p.layout.group_size](int64_t set, int64_t channel) {
      axes::fill(mean + channel, given[set], group_size);
    });
    unit.spread(1);
  }

  MSOPS_NOINLINE void sum(const Unit& unit, int64_t part) const {
    const T *dy = buffers.input<T>(0), *x = buffers.input<T>(1);
    const T* soon = p.layout.fetches_result ? buffers.output<T>(0) : x;
    const A* mean = unit.coefficients(kMean);
    const int64_t ahead = p.layout.lookahead;
    unit.sum<kTerms>(part, 1, [=](auto at, auto own, Values* terms) MSOPS_INLINE_LAMBDA {
      fetch_early(x, at.offset + ahead);
      fetch_early(dy, at.offset + ahead);
      fetch_early(soon, at.offset);
      terms[kSeed] = at.get(dy);
      terms[kDistance] = at.get(x) - own.get(mean);
      terms[kProduct] = terms[kSeed] * terms[kDistance];
    });
  }

  MSOPS_NOINLINE bool finish(const Unit& unit) const {
    unit.gather(kTerms);
    const W* scale = buffers.input<W>(2) + unit.first_channel;
    const A *means = buffers.input<A>(3), *variances = buffers.input<A>(4);
    const double *seeds = unit.sums(kSeed), *products = unit.sums(kProduct);
    const double* distances = unit.sums(kDistance);
    const int64_t group_size = p.layout.group_size, width = p.layout.width;
    double* dscale = sample_sums(unit.sample) + unit.first_channel;
    double* dbias = dscale + p.layout.channels;
    A* table = unit.coefficients(0);
    const double share = 1.0 / p.layout.set_size(), epsilon = p.epsilon;
    unit.for_each_set([=](int64_t set, int64_t first) MSOPS_INLINE_LAMBDA {
      const int64_t end = first + group_size;
      double distance = 0, seed = 0, product = 0;
      for (int64_t channel = first; channel < end; ++channel) distance += distances[channel];
      const double remainder = rounding_of(means[set], distance * share);
      const double inverse = inverse_deviation(variances[set], epsilon);
      for (int64_t channel = first; channel < end; ++channel) {
        const double own = (products[channel] - remainder * seeds[channel]) * inverse;
        dscale[channel] = own;
        dbias[channel] = seeds[channel];
        seed += A(scale[channel]) * seeds[channel];
        product += A(scale[channel]) * own;
      }
      const double slope = product * share * inverse;
      const A mean = means[set], offset = seed * share - remainder * slope;
      for (int64_t channel = first; channel < end; ++channel) {
        table[kMean * width + channel] = mean;
        table[kScale * width + channel] = scale[channel];
        table[kOffset * width + channel] = offset;
        table[kSlope * width + channel] = slope;
        table[kInverse * width + channel] = inverse;
      }
    });
    unit.spread(kKinds);
    return true;
  }

  MSOPS_NOINLINE void write(const Unit& unit, int64_t part, Output& output) const {
    const T *dy = buffers.input<T>(0), *x = buffers.input<T>(1), *dx = buffers.output<T>(0);
    unit.write<kKinds>(part, output, [=](auto at, const Values* own) MSOPS_INLINE_LAMBDA {
      fetch_early(x, at.offset + kSoon);
      fetch_early(dy, at.offset + kSoon);
      fetch_early(dx, at.offset + kSoon);
      const Values seed = at.get(dy) * own[kScale] - own[kOffset];
      return fma(own[kMean] - at.get(x), own[kSlope], seed) * own[kInverse];
    });
  }

  double* sample_sums(int64_t sample) const {
    return buffers.workspace<double>(p.sample_sums) + sample * 2 * p.layout.channels;
  }

  void add_samples() const {
    const int64_t channels = p.layout.channels;
    double* totals = sample_sums(0);
    for (int64_t sample = 1; sample < p.layout.samples; ++sample) {
      add_totals(totals, sample_sums(sample), 2 * channels);
    }
    for (int64_t channel = 0; channel < channels; ++channel) {
      buffers.output<W>(1)[channel] = round_to<W>(totals[channel]);
      buffers.output<W>(2)[channel] = round_to<W>(totals[channels + channel]);
    }
  }
};

// With constant statistics dx = dy * gain needs no sum, so it is written while they are made.
struct GradientWithGivenStatistics {
  static constexpr bool kHasSums = true;
  enum Coefficient { kMean, kGain, kKinds };
  const Params& p;
  const Buffers& buffers;

  double inverse(int64_t set) const {
    return inverse_deviation(buffers.input<A>(4)[set], p.epsilon);
  }

  void prepare(const Unit& unit) const {
    unit.for_each_set([&](int64_t set, int64_t channel) {
      unit.coefficients(kMean)[channel] = buffers.input<A>(3)[set];
      unit.coefficients(kGain)[channel] = A(buffers.input<W>(2)[set]) * inverse(set);
    });
    unit.spread(kKinds);
  }

  MSOPS_NOINLINE void sum(const Unit& unit, int64_t part) const {
    const T *dy = buffers.input<T>(0), *x = buffers.input<T>(1);
    T* dx = buffers.output<T>(0);
    const A *mean = unit.coefficients(kMean), *gain = unit.coefficients(kGain);
    const int64_t ahead = p.layout.lookahead;
    unit.sum<2>(part, 1, [=](auto at, auto own, Values* terms) MSOPS_INLINE_LAMBDA {
      fetch_early(x, at.offset + ahead);
      fetch_early(dy, at.offset + ahead);
      fetch_early(dx, at.offset + ahead);
      terms[0] = at.get(dy);
      terms[1] = terms[0] * (at.get(x) - own.get(mean));
      at.put(dx, terms[0] * own.get(gain));
    });
  }

  bool finish(const Unit& unit) const {
    unit.gather(2);
    unit.for_each_set([&](int64_t set, int64_t channel) {
      buffers.output<W>(1)[set] = round_to<W>(unit.sums(1)[channel] * inverse(set));
      buffers.output<W>(2)[set] = round_to<W>(unit.sums(0)[channel]);
    });
    return true;
  }

  void write(const Unit&, int64_t, Output&) const {}
};

}  // namespace

MSOPS_KERNEL(channels_infer_grad, const Params& p, const Buffers& buffers) {
  run(p, buffers, GradientWithGivenStatistics{p, buffers});
  return 0;
}

MSOPS_KERNEL(channels_infer, const Params& p, const Buffers& buffers) {
  run(p, buffers, WithGivenStatistics{p, buffers});
  return 0;
}

MSOPS_KERNEL(channels_forward, const Params& p, const Buffers& buffers) {
  run(p, buffers, WithOwnStatistics{p, buffers});
  return 0;
}

MSOPS_KERNEL(channels_grad, const Params& p, const Buffers& buffers) {
  const Gradient job{p, buffers};
  run(p, buffers, job);
  job.add_samples();
  return 0;
}
