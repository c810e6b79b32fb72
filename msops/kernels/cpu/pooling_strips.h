// Small square windows, of size WINDOW and stride STRIDE, are pooled in strips: one vector wide,
// and walked down the rows with all that consecutive windows share held in registers.
//
// With PAIRS there is one channel and the stride is 2, so even and odd columns are shuffled apart.
// Otherwise the lanes of a tap are contiguous: a piece of a row at stride 1, or of a pixel.
#pragma once

#include "pooling_lanes.h"

namespace pooling {

constexpr int K = WINDOW, S = STRIDE;
constexpr bool kPairs = PAIRS;

// Calls body(pixel, element, lanes) for the strips that cover these pixels. `element` counts from
// the start of `pixel`. The last strip of a run overlaps the one before it.
template <class Body>
MSOPS_INLINE void for_each_strip(Range pixels, int64_t channels, Body body) {
  const int64_t run = S == 1 || kPairs ? pixels.size() : 1, length = run * channels;
  for (int64_t pixel = pixels.begin; pixel < pixels.end; pixel += run) {
    const int64_t last = max(length - V, 0);
    for (int64_t i = 0; i < length; i += V) body(pixel, min(i, last), min(length, V));
  }
}

// The lanes that lie outside a row of `size` elements, if lane i is at `first + places[i]`.
MSOPS_INLINE Flags outside(Flags places, int64_t first, int64_t size) {
  const auto near = [](int64_t i) { return splat<Flags>(min(max(i, 0), 2 * V)); };
  return (places < near(-first)) | (places >= near(size - first));
}

// Reads a vector that may stick out of its tensor.
template <class To, class From>
MSOPS_NOINLINE Vec<To, V> read_guarded(const From* tensor, int64_t size, int64_t at) {
  if (at >= 0 && at + V <= size) return read<To>(tensor + at);
  From inside[V] = {};
  for (int64_t i = max(at, 0); i < min(at + V, size); ++i) inside[i - at] = tensor[i];
  return read<To>(inside);
}

// A strip at an end of its rows masks some lanes. One at an end of the tensor guards its reads too.
enum Care { kInner, kEdge, kGuarded };

// Asks for the memory that follows a tile, a little at each step. A walk down the rows is too
// jumpy for the processor to foresee.
class Lookahead {
 public:
  explicit Lookahead(const void* start) : next_(reinterpret_cast<uintptr_t>(start)) {}

  template <int Bytes, bool ToWrite = false>
  MSOPS_INLINE void advance() {
    MSOPS_UNROLL
    for (int i = 0; i < Bytes; i += 64) {
      if (PREFETCH) __builtin_prefetch(reinterpret_cast<const void*>(next_ + i), ToWrite, PREFETCH);
    }
    next_ += Bytes;
  }

 private:
  uintptr_t next_;
};

}  // namespace pooling
