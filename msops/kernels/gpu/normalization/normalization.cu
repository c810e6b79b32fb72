// Batch, group, instance, layer and RMS normalization, as infer/normalization.py defines them.
#include "../elementwise/epilogue.cuh"
#include "lines.cuh"

using namespace msops;

struct Settings {
  Divider<int64> plane, rows, group_size;
  int64 groups;
  double epsilon, momentum;
  bool is_centred;
  bool is_frozen;  // The statistics are constants.
  bool is_batch;   // Each set is a whole channel.
};

// Sums distances from one of its own elements, then moves them to the line's `origin` in double.
// No mean, however large, then costs the variance any digits.
template <class T>
struct MomentBatch {
  using Number = Accumulator<T>;
  const T* x;
  Number origin, pivot;
  Number distance = 0, square = 0, count = 0;

  __device__ __forceinline__ void add(const Place& place) {
    const Number own = widen(x[place.offset]) - pivot;
    distance += own;
    square += own * own;
    count += 1;
  }
  __device__ __forceinline__ Sums sums() const {
    const double shift = double(pivot) - origin, moved = distance + count * shift;
    return {{moved, square + shift * (distance + moved), 0}};
  }
};

template <class Number>
__device__ __forceinline__ Number finite_or_zero(Number x) {
  return x - x == 0 ? x : 0;
}

// The outputs that the operator lacks are null, and so is `bias` for RMS normalization.
template <class T, class W>
__global__ void __launch_bounds__(MOST_THREADS)
    normalize(const T* __restrict__ x, const W* __restrict__ scale, const W* __restrict__ bias,
              const W* stored_mean, const W* stored_variance, T* __restrict__ y,
              Accumulator<T>* means, Accumulator<T>* variances, W* moved_mean, W* moved_variance,
              double* part_sums, const Lines lines, const Settings settings,
              int stage CHAIN_PARAMETERS) {
  using Number = Accumulator<T>;
  const Share share(lines);
  Number mean, remainder = 0;
  double variance;
  if (settings.is_frozen) {
    mean = widen(stored_mean[share.line]);
    variance = widen(stored_variance[share.line]);
  } else {
    const auto pivot_at = [&](int64 offset) {
      return settings.is_centred ? finite_or_zero(widen(x[offset])) : Number{};
    };
    const Number origin = pivot_at(share.start());
    const Sums sums = share.sum(stage, part_sums, [&](const Place& first) {
      return MomentBatch<T>{x, origin, pivot_at(first.offset)};
    });
    if (stage == kLeaveSums) return;
    const double distance = settings.is_centred ? sums.terms[0] / lines.length : 0;
    mean = Number(origin + distance);
    remainder = Number((double(origin) - mean) + distance);
    variance = sums.terms[1] / lines.length - distance * distance;
    if (variance < 0) variance = 0;
  }
  if (share.leads() && means) {
    means[share.line] = mean;
    variances[share.line] = Number(variance);
  }
  if (share.leads() && moved_mean) {
    const auto move = [&](const W* old, double seen) {
      return cast<W>((1 - settings.momentum) * widen(old[share.line]) + settings.momentum * seen);
    };
    const double count = lines.length;
    moved_mean[share.line] = move(stored_mean, mean);
    moved_variance[share.line] = move(stored_variance, variance * count / fmax(count - 1, 1.0));
  }
  const Number inverse = Number(1 / sqrt(variance + settings.epsilon));
  const int64 first_channel = share.group * settings.group_size.divisor;
  const Chained chained{CHAIN_ARGUMENTS};
  share.for_each([&](const Place& place) {
    const int64 channel = first_channel + settings.plane.divide(place.in_run);
    const Number xhat = (widen(x[place.offset]) - mean - remainder) * inverse;
    const Number scaled = xhat * widen(scale[channel]);
    const Pack<Number, 1> result{{bias ? scaled + widen(bias[channel]) : scaled}};
    y[place.offset] = cast<T>(chained.apply(place.offset, result)[0]);
  });
}

// For a batch it also gives dscale and dbias. Otherwise it leaves each set's remainder and inverse
// deviation in `found`, for `weight_gradients`.
template <class T, class W>
__global__ void __launch_bounds__(MOST_THREADS)
    input_gradient(const T* __restrict__ dy, const T* __restrict__ x, const W* __restrict__ scale,
                   const Accumulator<T>* means, const Accumulator<T>* variances, T* __restrict__ dx,
                   W* dscale, W* dbias, Accumulator<T>* found, double* part_sums, const Lines lines,
                   const Settings settings, int stage) {
  using Number = Accumulator<T>;
  const Share share(lines);
  const Number mean = means[share.line];
  const int64 first_channel = share.group * settings.group_size.divisor;
  const auto seed_at = [&](const Place& place) {
    const Number seed = widen(dy[place.offset]);
    if (settings.is_batch) return seed;  // Its one scale is applied last.
    return Number(seed * widen(scale[first_channel + settings.plane.divide(place.in_run)]));
  };
  const auto term = [&](const Place& place, Number* terms) {
    const Number seed = seed_at(place), distance = widen(x[place.offset]) - mean;
    terms[0] += seed;
    terms[1] += seed * distance;
    terms[2] += distance;
  };
  const Sums sums = share.sum(
      stage, part_sums, [&](const Place&) { return PlainBatch<Number, decltype(term)>{term, {}}; });
  if (stage == kLeaveSums) return;

  constexpr double kEpsilon = sizeof(Number) == 4 ? 0x1p-23 : 0x1p-52;
  const double distance = sums.terms[2] / lines.length;
  const bool is_rounding = !settings.is_frozen && fabs(distance) <= fabs(double(mean)) * kEpsilon;
  const Number remainder = is_rounding ? Number(distance) : Number{};
  const double wide_inverse = 1 / sqrt(variances[share.line] + settings.epsilon);
  const double product =
      (sums.terms[1] - (is_rounding ? distance * sums.terms[0] : 0)) * wide_inverse;
  const Number inverse = Number(wide_inverse), slope = Number(product / lines.length);
  const Number offset = settings.is_centred ? Number(sums.terms[0] / lines.length) : Number{};
  if (share.leads() && settings.is_batch) {
    dscale[share.line] = cast<W>(product);
    dbias[share.line] = cast<W>(sums.terms[0]);
  } else if (share.leads()) {
    found[2 * share.line] = remainder;
    found[2 * share.line + 1] = inverse;
  }
  const Number gain = settings.is_batch ? Number(inverse * widen(scale[share.line])) : inverse;
  share.for_each([&](const Place& place) {
    Number seed = seed_at(place);
    if (!settings.is_frozen) {
      seed = seed - offset - (widen(x[place.offset]) - mean - remainder) * inverse * slope;
    }
    dx[place.offset] = cast<T>(seed * gain);
  });
}

// Here a line is a channel, and its rows are those of all the samples.
template <class T, class W>
__global__ void __launch_bounds__(MOST_THREADS)
    weight_gradients(const T* __restrict__ dy, const T* __restrict__ x,
                     const Accumulator<T>* __restrict__ means,
                     const Accumulator<T>* __restrict__ found, W* dscale, W* dbias,
                     double* part_sums, const Lines lines, const Settings settings, int stage) {
  using Number = Accumulator<T>;
  const Share share(lines);
  const int64 group = settings.group_size.divide(share.line);
  const auto term = [&](const Place& place, Number* terms) {
    const int64 set = settings.rows.divide(place.row) * settings.groups + group;
    const Number seed = widen(dy[place.offset]);
    terms[0] += seed;
    terms[1] +=
        seed * ((widen(x[place.offset]) - means[set] - found[2 * set]) * found[2 * set + 1]);
  };
  const Sums sums = share.sum(
      stage, part_sums, [&](const Place&) { return PlainBatch<Number, decltype(term)>{term, {}}; });
  if (stage == kLeaveSums || !share.leads()) return;
  dscale[share.line] = cast<W>(sums.terms[1]);
  dbias[share.line] = cast<W>(sums.terms[0]);
}
