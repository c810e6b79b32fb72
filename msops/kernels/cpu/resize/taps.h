// A table of taps, as kernels/taps.py defines it, and weighted sums of whole runs of memory.
#pragma once

#include <msops/vec.h>

namespace resize {

using namespace msops;
using Item = DTYPE;
using Number = Acc<Item>;
using Vector = Vec<Number>;
constexpr int kWidth = kLanes<Item>;

struct Taps {
  int64_t inputs, outputs;
  const int64_t *starts, *cells;
  const Number *weights, *divisors;
};

template <class Out>
MSOPS_INLINE void store_some(Out* to, Vector values, int64_t count) {
  if (count == kWidth) {
    store(to, values);
  } else {
    store_first(to, values, count);
  }
}

// Adds up any number of weighted runs, all of one length of at most STRIP elements. A batch of
// runs is summed in registers, several batches in `partial_`, and those in `totals_`, as doubles.
template <class In>
class Mixer {
 public:
  MSOPS_INLINE void begin(int64_t length) {
    length_ = length;
    count_ = batches_ = 0;
  }

  MSOPS_INLINE void add(const In* run, Number weight) {
    if (count_ == kBatch) set_aside();
    runs_[count_] = run;
    weights_[count_] = weight;
    ++count_;
  }

  template <class Out>
  MSOPS_INLINE void finish(Out* y, Number divisor) {
    if (batches_ > 0 || count_ == 0 || divisor != 1) return finish_slowly(y, divisor);
    sweep([y](int64_t at, Vector sum, int64_t lanes)
              MSOPS_INLINE_LAMBDA { store_some(y + at, sum, lanes); });
  }

 private:
  static constexpr int kBatch = 16, kBatchesInPartial = 8, kUnroll = 4;

  // Calls put(at, sum, lanes) along the sum of the batch, which is not empty.
  template <class Put>
  MSOPS_INLINE void sweep(Put put) const {
    const int64_t length = length_, count = count_;
    int64_t at = 0;
    for (; at + kUnroll * kWidth <= length; at += kUnroll * kWidth) {
      Vector sums[kUnroll];
      MSOPS_UNROLL
      for (int k = 0; k < kUnroll; ++k) sums[k] = load(runs_[0] + at + k * kWidth) * weights_[0];
      for (int64_t tap = 1; tap < count; ++tap) {
        const Vector weight = splat<Vector>(weights_[tap]);
        const In* run = runs_[tap] + at;
        MSOPS_UNROLL
        for (int k = 0; k < kUnroll; ++k) sums[k] = fma(load(run + k * kWidth), weight, sums[k]);
      }
      MSOPS_UNROLL
      for (int k = 0; k < kUnroll; ++k) put(at + k * kWidth, sums[k], kWidth);
    }
    for (; at < length; at += kWidth) {
      const int64_t lanes = min(length - at, int64_t{kWidth});
      Vector sum = load_first(runs_[0] + at, lanes) * weights_[0];
      for (int64_t tap = 1; tap < count; ++tap) {
        sum = fma(load_first(runs_[tap] + at, lanes), splat<Vector>(weights_[tap]), sum);
      }
      put(at, sum, lanes);
    }
  }

  MSOPS_NOINLINE void set_aside() {
    const bool is_first = batches_ % kBatchesInPartial == 0;
    for (int64_t at = 0; is_first && batches_ > 0 && at < length_; at += kWidth) {
      Totals& total = totals_[at / kWidth];
      const Totals more = convert<double>(load(partial_ + at));
      total = batches_ == kBatchesInPartial ? more : total + more;
    }
    sweep([this, is_first](int64_t at, Vector sum, int64_t) MSOPS_INLINE_LAMBDA {
      store(partial_ + at, is_first ? sum : sum + load(partial_ + at));
    });
    ++batches_;
    count_ = 0;
  }

  template <class Out>
  MSOPS_NOINLINE void finish_slowly(Out* y, Number divisor) {
    if (count_ > 0) set_aside();
    for (int64_t at = 0; at < length_; at += kWidth) {
      Vector sum = batches_ > 0 ? load(partial_ + at) : Vector{};
      if (batches_ > kBatchesInPartial) {
        sum = convert<Number>((convert<double>(sum) + totals_[at / kWidth]) / double{divisor});
      } else if (divisor != 1) {
        sum /= divisor;
      }
      store_some(y + at, sum, min(length_ - at, int64_t{kWidth}));
    }
  }

  using Totals = Vec<double, kWidth>;
  int64_t length_, count_, batches_;
  const In* runs_[kBatch];
  Number weights_[kBatch];
  alignas(64) Number partial_[STRIP];
  Totals totals_[STRIP / kWidth];
};

}  // namespace resize
