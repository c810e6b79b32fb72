// Walks the elements of an N-d shape, one run along its last axis at a time.
#pragma once

#include <msops/kernel.h>

namespace axes {

using namespace msops;

constexpr int kMostAxes = 64;  // NumPy's limit.

// Its rank is at least 1. axes.py builds it.
struct Shape {
  int64_t rank, size;
  const int64_t* sizes;

  int64_t last() const { return sizes[rank - 1]; }
};

class Position {
 public:
  Position(const Shape& shape, int64_t flat) : rank_(shape.rank), sizes_(shape.sizes) {
    for (int64_t axis = rank_ - 1; axis > 0; --axis) {
      index_[axis] = flat % sizes_[axis];
      flat /= sizes_[axis];
    }
    index_[0] = flat;
  }

  int64_t operator[](int64_t axis) const { return index_[axis]; }
  int64_t column() const { return index_[rank_ - 1]; }

  int64_t offset(const int64_t* strides) const {
    int64_t sum = 0;
    for (int64_t axis = 0; axis < rank_; ++axis) sum += index_[axis] * strides[axis];
    return sum;
  }

  void next_row() {
    index_[rank_ - 1] = 0;
    for (int64_t axis = rank_ - 2; axis >= 0 && ++index_[axis] == sizes_[axis]; --axis) {
      index_[axis] = 0;
    }
  }

 private:
  int64_t rank_;
  const int64_t* sizes_;
  int64_t index_[kMostAxes];
};

// Calls run(position, flat, count) for the pieces of rows that make up elements [begin, end).
template <class Run>
MSOPS_INLINE void for_each_run(const Shape& shape, int64_t begin, int64_t end, Run run) {
  if (begin >= end) return;
  const int64_t length = shape.last();
  for (Position position(shape, begin); begin < end; position.next_row()) {
    const int64_t count = min(length - position.column(), end - begin);
    run(position, begin, count);
    begin += count;
  }
}

// A chunk of a loop that memory bounds covers so many bytes of output.
constexpr int64_t kChunkBytes = 64 << 10;

// The same for the whole shape, on the thread pool.
template <class Run>
void parallel_runs(const Shape& shape, int64_t item_size, Run run) {
  parallel_ranges(shape.size, kChunkBytes / item_size, [&](int64_t begin, int64_t end, int) {
    for_each_run(shape, begin, end, run);
  });
}

// Aligned like complex128, which is less than its size.
struct Item16 { uint64_t low, high; };

// Calls body(Item{}) with a type that moves `item_size` bytes.
template <class Body>
int with_item(int64_t item_size, Body body) {
  typedef uint64_t Item8 __attribute__((aligned(4)));
  struct Wrapped8 { Item8 bits; };  // complex64 is aligned to only 4.
  switch (item_size) {
    case 1: body(uint8_t{}); break;
    case 2: body(uint16_t{}); break;
    case 4: body(uint32_t{}); break;
    case 8: body(Wrapped8{}); break;
    default: body(Item16{});
  }
  return 0;
}

// memcpy's call costs more than a short run does.
template <class T>
MSOPS_INLINE void copy(T* to, const T* from, int64_t count) {
  constexpr int64_t kBlock = 16 / sizeof(T);
  if (count * sizeof(T) > 256) {
    __builtin_memcpy(to, from, count * sizeof(T));
  } else if (count >= kBlock) {
    for (int64_t i = 0; i < count - kBlock; i += kBlock) __builtin_memcpy(to + i, from + i, 16);
    __builtin_memcpy(to + count - kBlock, from + count - kBlock, 16);
  } else {
    for (int64_t i = 0; i < kBlock - 1; ++i) {
      if (i < count) to[i] = from[i];
    }
  }
}

template <class T>
MSOPS_INLINE void fill(T* to, T value, int64_t count) {
  constexpr int64_t kBlock = 32 / sizeof(T);
  int64_t i = 0;
  for (; i + kBlock <= count; i += kBlock) {
    MSOPS_UNROLL
    for (int64_t j = 0; j < kBlock; ++j) to[i + j] = value;
  }
  for (; i < count; ++i) to[i] = value;
}

}  // namespace axes
