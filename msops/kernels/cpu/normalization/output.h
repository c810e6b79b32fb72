// Writes a normalization's result, through the fused elementwise chain if one follows.
#pragma once

#include "../gemm/epilogue.h"
#include "moments.h"

namespace {

// Results wait unrounded in a small buffer, so that the chain is called on long stretches. Each of
// its other inputs has the result's shape, or one element.
class Output {
 public:
  Output(const ChainCall& call, const Buffers& buffers)
      : call_(call), buffers_(buffers), y_(buffers.output<T>(0)) {}
  ~Output() { flush(); }

  // value(at, own) gives one vector; `at` counts from `start`, and `own` from `own_start`.
  template <class Value>
  MSOPS_INLINE void write(int64_t start, int64_t own_start, int64_t count, Value value) {
    if (!call_.function) return fill(y_, start, start, own_start, count, value);
    for (int64_t done = 0; done < count; done += kRoom) {
      const int64_t piece = min(count - done, kRoom);
      if (start + done != first_ + waiting_ || waiting_ + piece > kRoom) {
        flush();
        first_ = start + done;
      }
      fill(room_, waiting_, start + done, own_start + done, piece, value);
      waiting_ += piece;
    }
  }

 private:
  static constexpr int64_t kRoom = 4096 / sizeof(A);

  template <class To, class Value>
  static MSOPS_INLINE void fill(To* to, int64_t place, int64_t start, int64_t own_start,
                                int64_t count, Value value) {
    map::run<T, false, false>(start, own_start, place, count,
                              [=](auto at, auto own, auto out)
                                  MSOPS_INLINE_LAMBDA { out.put(to, value(at, own)); });
  }

  MSOPS_NOINLINE void flush() {
    if (!waiting_) return;
    chain::Operand operands[chain::kMostOperands];
    operands[0] = {room_, 0, false};
    for (int64_t extra = 0; extra < call_.extras; ++extra) {
      const int64_t stride = *call_.strides_of(extra);
      const char* data = call_.element(buffers_, extra, first_ * stride);
      operands[1 + extra] = {const_cast<char*>(data), 0, stride == 0};
    }
    operands[1 + call_.extras] = {y_ + first_, 0, false};
    reinterpret_cast<chain::Function>(call_.function)(operands, 1, waiting_);
    waiting_ = 0;
  }

  const ChainCall& call_;
  const Buffers& buffers_;
  T* const y_;
  int64_t first_ = 0, waiting_ = 0;
  alignas(64) A room_[kRoom];
};

}  // namespace
