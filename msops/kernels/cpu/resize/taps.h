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

// Asks for the memory so far beyond an address, which need not be part of any array. The processor
// does not foresee several streams within one page, or the step to the next page.
constexpr int64_t kAheadBytes = 4096;
MSOPS_INLINE void fetch_ahead(const void* address, int64_t bytes = kAheadBytes) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(address) + bytes));
}

// The weighted sum of a few runs, whose addresses and weights stay in registers.
template <int kCount, class In, class Out>
MSOPS_INLINE void mix_few(const In* const (&runs)[kCount], const Number (&weights)[kCount],
                          Number divisor, Out* y, int64_t length) {
  const auto sum_of = [&](auto read) MSOPS_INLINE_LAMBDA {
    Vector sum = read(runs[0]) * weights[0];
    MSOPS_UNROLL
    for (int tap = 1; tap < kCount; ++tap) {
      sum = fma(read(runs[tap]), splat<Vector>(weights[tap]), sum);
    }
    if (__builtin_expect(divisor != 1, false)) sum /= divisor;
    return sum;
  };
  int64_t at = 0;
  for (; at + kWidth <= length; at += kWidth) {
    fetch_ahead(y + at, kAheadBytes / 2);
    store(y + at, sum_of([at](const In* run) MSOPS_INLINE_LAMBDA {
            fetch_ahead(run + at);
            return load(run + at);
          }));
  }
  if (const int64_t rest = length - at) {
    const auto read = [=](const In* run) MSOPS_INLINE_LAMBDA { return load_first(run + at, rest); };
    store_first(y + at, sum_of(read), rest);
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
        for (int k = 0; k < kUnroll; ++k) {
          sums[k] = fma(load(run + k * kWidth), weight, sums[k]);
        }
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
