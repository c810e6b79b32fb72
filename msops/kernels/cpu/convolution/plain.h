// Convolution by its definition, one output at a time.
//
// The fast algorithms multiply by zeros and cancel terms, which can turn an inf or NaN into a NaN
// where none belongs, but never into a finite number. They have those outputs recomputed here.
#pragma once

#include "output.h"

namespace {

// The input pixel under a tap of an output, or the output that has an input pixel under that tap.
// Negative if there is none.
inline int64_t partner(const Axis& axis, int64_t position, int64_t tap, bool backward) {
  const int64_t shift = tap * axis.dilation - axis.start;
  if (!backward) {
    const int64_t input = position * axis.stride + shift;
    return input < axis.input ? input : -1;
  }
  const int64_t output = (position - shift) / axis.stride;
  return output * axis.stride == position - shift && output < axis.output ? output : -1;
}

// The part of a target cell's sum that the taps along this axis, and along the later ones, give.
inline double sum_window(const Problem& p, const Index& at, int axis, const View<const T>& source,
                         const View<const T>& filter) {
  const int64_t count = axis == kC ? p.source_channels() : p.axis(axis).kernel;
  double sum = 0;
  for (int64_t i = 0; i < count && sum == sum; ++i) {
    if (axis == kC) {
      sum += double(A(source.data[i * source.stride[kC]])) * A(filter.data[i * filter.stride[kN]]);
    } else if (const int64_t cell = partner(p.axis(axis), at[axis], i, p.backward()); cell >= 0) {
      sum += sum_window(p, at, axis + 1, {source.data + cell * source.stride[axis], source.stride},
                        {filter.data + i * filter.stride[axis], filter.stride});
    }
  }
  return sum;
}

inline double plain_window(const Problem& p, const Buffers& buffers, const Index& at) {
  const int64_t group = at[kC] / p.target_channels(), channel = at[kC] % p.target_channels();
  return sum_window(p, at, kD,
                    p.source(buffers).from({at[kN], 0, 0, 0, group * p.source_channels()}),
                    p.filters(buffers.input<T>(1), group).from({0, 0, 0, 0, channel}));
}

inline double plain_filter_cell(const Problem& p, const Buffers& buffers, const Index& at) {
  Index size{p.batch}, error{0, 0, 0, 0, at[kN]}, step{1};
  Index pixel{0, 0, 0, 0, at[kN] / p.outputs * p.inputs + at[kC]};
  for (int axis = kD; axis <= kW; ++axis) {
    const Axis& a = p.axis(axis);
    const int64_t shift = at[axis] * a.dilation - a.start;
    const Span real = inside(shift, a.stride, a.output, a.input);
    if (real.count == 0) return 0;
    size[axis] = real.count, error[axis] = real.first, step[axis] = a.stride;
    pixel[axis] = real.first * a.stride + shift;
  }
  const auto x = p.source(buffers).from(pixel), dy = p.errors(buffers).from(error);
  double sum = 0;
  for (int64_t row = 0; row < size[kN] * size[kD] * size[kH] && sum == sum; ++row) {
    int64_t rest = row;
    const int64_t h = take_digit(rest, size[kH]), d = take_digit(rest, size[kD]);
    const T* inputs = x.from({rest, d * step[kD], h * step[kH]}).data;
    const T* errors = dy.from({rest, d, h}).data;
    for (int64_t w = 0; w < size[kW]; ++w) {
      sum += double(A(inputs[w * step[kW] * x.stride[kW]])) * A(errors[w * dy.stride[kW]]);
    }
  }
  return sum;
}

inline Index position_of(int64_t offset, const Index& size, const Index& stride) {
  Index at;
  for (int axis = kN; axis <= kC; ++axis) at[axis] = offset / stride[axis] % size[axis];
  return at;
}

// Computes a filter gradient, or only the NaNs in one.
MSOPS_NOINLINE inline void sum_filter_cells(const Problem& p, const Buffers& buffers,
                                            bool only_nans) {
  const Index size = p.filter_size(), stride = strides_of(size, p.channels_last);
  T* const result = buffers.output<T>(0);
  parallel_items(size.pixels() * size[kC], 100, [&](int64_t offset, int) {
    if (only_nans && A(result[offset]) == A(result[offset])) return;
    result[offset] = T(A(plain_filter_cell(p, buffers, position_of(offset, size, stride))));
  });
}

inline void write_plainly(const Problem& p, const Buffers& buffers, const Index& at) {
  A sum = plain_window(p, buffers, at);
  if (p.chain.function) return write_sums(p, buffers, {at, kEveryCell}, {&sum, {}});
  const View<T> target = p.target(buffers);
  const int64_t offset = dot(at, target.stride);
  target.data[offset] = T(p.epilogue(buffers).apply(sum, offset, at[kC]));
}

// Whether some tap of a target cell falls outside the source.
inline bool meets_padding(const Axis& axis, int64_t position, bool backward) {
  const int64_t reach = (axis.kernel - 1) * axis.dilation;
  if (backward) {
    const int64_t last = position + axis.start;
    return last - reach < 0 || last > (axis.output - 1) * axis.stride;
  }
  const int64_t first = position * axis.stride - axis.start;
  return first < 0 || first + reach >= axis.input;
}

inline bool filter_is_finite(const Problem& p, const Buffers& buffers, int64_t channel) {
  const View<const T> filter = p.filters(buffers.input<T>(1), channel / p.target_channels())
                                   .from({0, 0, 0, 0, channel % p.target_channels()});
  for (int64_t c = 0; c < p.source_channels(); ++c) {
    for (int64_t tap = 0; tap < p.taps(); ++tap) {
      if (!__builtin_isfinite(A(*filter.from({c, 0, 0, tap}).data))) return false;
    }
  }
  return true;
}

// Recomputes the outputs where an inf or NaN weight may have met the zeros of the padding. They are
// found by their place, since a chain can hide such a NaN.
MSOPS_NOINLINE inline void recompute_at_padding(const Problem& p, const Buffers& buffers,
                                                Span channels) {
  const Index size = p.target_size();
  for (int64_t channel = channels.first; channel < channels.end(); ++channel) {
    if (filter_is_finite(p, buffers, channel)) continue;
    for (int64_t row = 0; row < size[kN] * size[kD] * size[kH]; ++row) {
      int64_t image = row;
      const int64_t h = take_digit(image, size[kH]), d = take_digit(image, size[kD]);
      const bool whole_row = meets_padding(p.axis(kD), d, p.backward()) ||
                             meets_padding(p.axis(kH), h, p.backward());
      for (int64_t w = 0; w < size[kW]; ++w) {
        if (whole_row || meets_padding(p.axis(kW), w, p.backward())) {
          write_plainly(p, buffers, {image, d, h, w, channel});
        }
      }
    }
  }
}

}  // namespace
