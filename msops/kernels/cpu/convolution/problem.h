// What every algorithm is told: the geometry, the pass, and where its memory lies.
#pragma once

#include "../gemm/epilogue.h"
#include "view.h"

namespace {

enum Pass : int64_t { kForward, kInputGrad, kFilterGrad };

struct Axis { int64_t input, output, kernel, stride, dilation, start, end; };

struct Problem {
  Pass which;
  int64_t channels_last, batch, groups;
  int64_t inputs, outputs;  // The channels of one group, in x and in y.
  Axis axes[3];
  int64_t bias, residual, relu;
  ChainCall chain;

  const Axis& axis(int dimension) const { return axes[dimension - kD]; }
  int64_t taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }

  Index x_size() const {
    return {batch, axes[0].input, axes[1].input, axes[2].input, groups * inputs};
  }
  Index y_size() const {
    return {batch, axes[0].output, axes[1].output, axes[2].output, groups * outputs};
  }
  Index filter_size() const {
    return {groups * outputs, axes[0].kernel, axes[1].kernel, axes[2].kernel, inputs};
  }

  // Windows slide over the source, and each position belongs to a pixel of the target.
  // Those are x and y, except in the input gradient, where they are dy and dx.
  bool backward() const { return which == kInputGrad; }
  Index source_size() const { return backward() ? y_size() : x_size(); }
  Index target_size() const { return backward() ? x_size() : y_size(); }
  int64_t source_channels() const { return backward() ? outputs : inputs; }
  int64_t target_channels() const { return backward() ? inputs : outputs; }

  template <class E>
  View<E> view(E* data, const Index& size) const { return {data, strides_of(size, channels_last)}; }

  View<const T> source(const Buffers& buffers) const {
    return view(buffers.input<T>(which == kFilterGrad), source_size());
  }
  View<T> target(const Buffers& buffers) const { return view(buffers.output<T>(0), target_size()); }
  View<const T> errors(const Buffers& buffers) const { return view(buffers.input<T>(0), y_size()); }

  // The weights, with source channels along kN and target channels along kC.
  template <class E>
  View<E> filters(E* data, int64_t group) const {
    Index stride = strides_of(filter_size(), channels_last);
    data += group * outputs * stride[kN];
    if (backward()) return {data, stride};
    return {data, {stride[kC], stride[kD], stride[kH], stride[kW], stride[kN]}};
  }

  Epilogue epilogue(const Buffers& buffers) const {
    return {bias ? buffers.input<T>(2) : nullptr, residual ? buffers.input<T>(2 + bias) : nullptr,
            relu != 0};
  }
};

// The workspace holds each worker's scratch, then what they share, then the packed weights.
// Sizes count elements of A, and are whole cache lines.
struct Memory {
  int64_t workers, scratch_size, shared_size;
  A* frozen;          // Weights packed ahead of time, or null.
  int64_t pack_only;  // This launch fills `frozen` and does nothing else.

  A* scratch(const Buffers& buffers, int64_t worker) const {
    return buffers.workspace<A>() + worker * scratch_size;
  }
  A* shared(const Buffers& buffers) const { return scratch(buffers, workers); }
  A* packed(const Buffers& buffers) const {
    return frozen ? frozen : shared(buffers) + shared_size;
  }
  bool must_pack() const { return !frozen || pack_only; }
};

// The terms that a filter gradient adds in a row. More are summed in rounds, for accuracy.
constexpr int64_t kInARound = IN_A_ROUND;

// Raised by any thread that meets a value that is not finite.
class Alarm {
 public:
  void raise() { __atomic_store_n(&raised_, true, __ATOMIC_RELAXED); }
  bool raised() const { return __atomic_load_n(&raised_, __ATOMIC_RELAXED); }

 private:
  bool raised_ = false;
};

// Calls body(item, worker) for each item. A chunk holds about 5 us of work, at `cycles` an item.
template <class Body>
void parallel_items(int64_t items, int64_t cycles, Body body) {
  parallel_ranges(items, 16000 / max(cycles, 1), [&](int64_t begin, int64_t end, int worker) {
    for (int64_t item = begin; item < end; ++item) body(item, worker);
  });
}

// The i below `count` for which first + i * step lies in [0, size). The step is positive.
inline Span inside(int64_t first, int64_t step, int64_t count, int64_t size) {
  const int64_t begin = first < 0 ? min(ceil_div(-first, step), count) : 0;
  const int64_t end = first < size ? min(ceil_div(size - first, step), count) : 0;
  return {begin, max(end - begin, 0)};
}

}  // namespace
