// Convolution by its definition, one output at a time.
//
// The fast algorithms multiply by zeros and cancel terms, which can turn an inf or NaN into a NaN
// where none belongs, but never into a finite number. So recomputing their NaNs makes them exact.
#pragma once

#include "problem.h"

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

MSOPS_NOINLINE void compute_plainly(const Problem& p, const Buffers& buffers, bool only_nans) {
  const Index size = p.pass == kFilterGrad ? p.filter_size() : p.target_size();
  const Index stride = strides_of(size, p.channels_last);
  const Epilogue epilogue = p.epilogue(buffers);
  T* const result = buffers.output<T>(0);
  parallel_items(size.pixels() * size[kC], 100, [&](int64_t offset, int) {
    if (only_nans && A(result[offset]) == A(result[offset])) return;
    Index at;
    for (int axis = kN; axis <= kC; ++axis) at[axis] = offset / stride[axis] % size[axis];
    const double sum = (p.pass == kFilterGrad ? plain_filter_cell : plain_window)(p, buffers, at);
    result[offset] = T(epilogue.apply(A(sum), offset, at[kC]));
  });
}

inline void recompute_nans(const Problem& p, const Buffers& buffers) {
  compute_plainly(p, buffers, true);
}

}  // namespace
