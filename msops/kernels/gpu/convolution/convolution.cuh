// What the convolution kernels share: the problem, its definition, and the epilogue.
// Each takes its operator's inputs as `a` and `b`: (x, weight), (dy, weight) or (dy, x).
#pragma once

#include "../elementwise/epilogue.cuh"
#include "../sliding/sliding.cuh"

namespace msops {

enum Pass { kForward = PASS_FORWARD, kInputGrad = PASS_INPUT_GRAD, kFilterGrad = PASS_FILTER_GRAD };

// The strides of an array. `outer` counts samples or, in a weight, output channels.
template <class I> struct Layout {
  I outer, cell, channel;

  DEVICE I at(I its_outer, I its_cell, I its_channel) const {
    return its_outer * outer + its_cell * cell + its_channel * channel;
  }
};

template <class I> struct Conv {
  Axis<I> d, h, w;
  I batch, relu;
  Divider<I> in_channels, out_channels;  // Of one group.
  Layout<I> x, y, weight;
  Grid<I> result;               // Numbers the elements that the operator writes.
  Divider<I> leading_channels;  // The result's channels if they come first, and otherwise 1.

  DEVICE I input_cell(I id, I ih, I iw) const { return (id * h.input + ih) * w.input + iw; }
  DEVICE I output_cell(I od, I oh, I ow) const { return (od * h.output + oh) * w.output + ow; }
  DEVICE I tap(I td, I th, I tw) const { return (td * h.kernel + th) * w.kernel + tw; }

  // Whatever the layout, `outer` is then the first axis and `inner` the channel.
  DEVICE Site<I> locate(I index) const {
    Site<I> site = result.locate(index);
    site.inner += leading_channels.peel(site.outer);
    return site;
  }

  // The windows whose tap t lies on the input.
  DEVICE static Span<I> readers(const Axis<I>& axis, I t) {
    const auto before = [&](I i) {
      const I distance = max(i + axis.start - t * axis.dilation, I(0));
      return min(axis.by_stride.divide(distance + axis.stride - 1), axis.output);
    };
    return {before(0), before(axis.input) - before(0)};
  }
};

#define FOR_SPAN(i, span) \
  _Pragma("unroll 1") for (I i = span.first; i < span.first + span.count; ++i)

// One element of the result, by the definition. It never multiplies by padding, so an inf or a
// NaN reaches it only from a cell that it really holds.
template <Pass P, class T, class I>
DEVICE Accumulator<T> plain_sum(const T* a, const T* b, const Conv<I>& c, I index) {
  const Site<I> at = c.locate(index);
  const I ins = c.in_channels.divisor, outs = c.out_channels.divisor;
  LongSum<Accumulator<T>> sum;
  const auto add = [&](I count, I from_a, I step_a, I from_b, I step_b) {
#pragma unroll 1
    for (I i = 0; i < count; ++i) {
      sum.add(widen(a[from_a + i * step_a]) * widen(b[from_b + i * step_b]));
    }
  };
  if constexpr (P == kForward) {
    const I first = c.out_channels.divide(at.inner) * ins;
    const Span<I> d = c.d.template taps<true>(at.d), h = c.h.template taps<true>(at.h),
                  w = c.w.template taps<true>(at.w);
    FOR_SPAN(td, d) FOR_SPAN(th, h) FOR_SPAN(tw, w) {
      const I cell = c.input_cell(c.d.cell(at.d, td), c.h.cell(at.h, th), c.w.cell(at.w, tw));
      add(ins, c.x.at(at.outer, cell, first), c.x.channel,
          c.weight.at(at.inner, c.tap(td, th, tw), 0), c.weight.channel);
    }
  } else if constexpr (P == kInputGrad) {
    I group = at.inner;
    const I channel = c.in_channels.peel(group);
    const Span<I> d = c.d.holders(at.d), h = c.h.holders(at.h), w = c.w.holders(at.w);
    FOR_SPAN(od, d) FOR_SPAN(oh, h) FOR_SPAN(ow, w) {
      const I td = c.d.template tap_on<true>(at.d, od), th = c.h.template tap_on<true>(at.h, oh),
              tw = c.w.template tap_on<true>(at.w, ow);
      if (td < 0 || th < 0 || tw < 0) continue;
      add(outs, c.y.at(at.outer, c.output_cell(od, oh, ow), group * outs), c.y.channel,
          c.weight.at(group * outs, c.tap(td, th, tw), channel), c.weight.outer);
    }
  } else {
    const I channel = c.out_channels.divide(at.outer) * ins + at.inner;
    const Span<I> d = c.readers(c.d, at.d), h = c.readers(c.h, at.h), w = c.readers(c.w, at.w);
    FOR_SPAN(od, d) FOR_SPAN(oh, h) FOR_SPAN(ow, w) {
      const I cell = c.input_cell(c.d.cell(od, at.d), c.h.cell(oh, at.h), c.w.cell(ow, at.w));
      add(c.batch, c.y.at(0, c.output_cell(od, oh, ow), at.outer), c.y.outer,
          c.x.at(0, cell, channel), c.x.outer);
    }
  }
  return sum.value();
}

// The steps after the sum, each of which may be absent, and the one rounding.
template <class T> struct Epilogue {
  const T *bias, *residual;
  T* result;
  bool relu;
  Chained chained;

  // The N elements from `index` on have the channels `channel`, `channel + step` and so on.
  template <int N, class I>
  DEVICE void write(I index, I channel, I step, Pack<Accumulator<T>, N> sums) const {
    if (bias) {
#pragma unroll
      for (int i = 0; i < N; ++i) sums[i] += widen(bias[channel + i * step]);
    }
    if (residual) {
      const Pack<T, N> terms = load<N>(residual + index);
#pragma unroll
      for (int i = 0; i < N; ++i) sums[i] += widen(terms[i]);
    }
    if (relu) {
#pragma unroll
      for (int i = 0; i < N; ++i) sums[i] = sums[i] <= 0 ? 0 : sums[i];
    }
    store(result + index, cast_pack<T>(chained.apply(index, sums)));
  }
};

}  // namespace msops
