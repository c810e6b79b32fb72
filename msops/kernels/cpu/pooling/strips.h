// Small windows, whose size and strides are compiled in, are pooled in strips: one vector wide, and
// walked down the rows with all that consecutive windows share held in registers.
//
// With PAIRS there is one channel and the stride is 2, so even and odd columns are shuffled apart.
// Otherwise the lanes of a tap are contiguous: a piece of a row at stride 1, or of a pixel.
// With SHORT such a piece is less than a vector.
#pragma once

#include "lanes.h"

namespace pooling {

constexpr int KH = WINDOW_HEIGHT, KW = WINDOW_WIDTH, SH = ROW_STRIDE, SW = COLUMN_STRIDE;
constexpr bool kPairs = PAIRS, kShort = SHORT;
constexpr bool kFlat = SW == 1 || kPairs;  // A strip spans several pixels.

// Calls body(pixel, element, lanes, following) for the strips that cover these pixels. `element`
// counts from the start of `pixel`. So many whole strips are `following` this one directly, and
// `body` returns how many of them it took too. The last strip overlaps the one before it.
template <class Body>
MSOPS_INLINE void for_each_strip(Range pixels, int64_t channels, Body body) {
  const int64_t run = kFlat ? pixels.size() : 1, length = run * channels;
  const int64_t last = max(length - V, 0), lanes = kShort ? min(length, V) : V;
  for (int64_t pixel = pixels.begin; pixel < pixels.end; pixel += run) {
    for (int64_t i = 0; i < length; i += V) {
      i += V * body(pixel, min(i, last), lanes, int64_t(uint64_t(max(last - i, 0)) / V));
    }
  }
}

// Walks that differ only in where they start: in the tensor that they read, and that they write.
struct Repeat { int64_t count, from_step, to_step; };

// The lanes that lie outside a row of `size` elements, if lane i is at `first + places[i]`.
MSOPS_INLINE Flags outside(Flags places, int64_t first, int64_t size) {
  const auto near = [](int64_t i) { return splat<Flags>(min(max(i, 0), 2 * V)); };
  return opaque((places < near(-first)) | (places >= near(size - first)));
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

// Calls body(Constant<care>, from, to, part) for the parts of a repeated walk at an edge, in order.
// The first walk reads from `begin` to `end`, in a tensor of `size` elements.
template <class Body>
MSOPS_INLINE void split_by_care(Repeat all, int64_t begin, int64_t end, int64_t size, Body body) {
  int64_t first = 0, last = all.count;
  while (first < last && begin + first * all.from_step < 0) ++first;
  while (first < last && end + (last - 1) * all.from_step > size) --last;
  const auto part = [&](auto care, int64_t i, int64_t j) MSOPS_INLINE_LAMBDA {
    if (i == j) return;
    body(care, i * all.from_step, i * all.to_step, Repeat{j - i, all.from_step, all.to_step});
  };
  part(Constant<kGuarded>{}, 0, first);
  part(Constant<kEdge>{}, first, last);
  part(Constant<kGuarded>{}, last, all.count);
}

// A walk down the rows is too jumpy for the processor to foresee. Over narrow rows it asks for the
// memory that follows its tile, a little at each step. In WIDE ones it asks ahead in each row.
class Lookahead {
 public:
  explicit Lookahead(const void* start) : start_(start) {}

  MSOPS_INLINE void step() {
    constexpr int kBytes = SH * SW * V * sizeof(T);
    MSOPS_UNROLL
    for (int i = 0; !WIDE && !kStreams && i < kBytes; i += 64) prefetch(start_, done_ + i);
    done_ += kBytes;
  }

  MSOPS_INLINE static void in_row(const void* place) {
    if (WIDE && !kStreams) prefetch(place, 1024);
  }

 private:
  const void* start_;
  int64_t done_ = 0;
};

}  // namespace pooling
