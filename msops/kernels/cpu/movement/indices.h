// What Gather, GatherD and their gradients share: the indices and the geometry.
#pragma once

#include "../loops/axes.h"

namespace gather {

using namespace msops;

struct Indices {
  int64_t count, is_wide, axis_size;

  // Calls body(at), where at(i) is the i-th index. A negative one wraps once.
  template <class Body>
  MSOPS_INLINE void read(const Buffers& buffers, Body body) const {
    const auto from = [size = axis_size](const auto* indices) {
      return [=](int64_t i) { return indices[i] + (size & int64_t{indices[i]} >> 63); };
    };
    if (is_wide) body(from(buffers.input<int64_t>(1)));
    else body(from(buffers.input<int32_t>(1)));
  }

  // Asked before anything is written.
  bool in_range(const Buffers& buffers) const {
    bool all_valid = true;
    parallel_ranges(count, 1 << 15, [&](int64_t begin, int64_t end, int) {
      read(buffers, [&, size = uint64_t(axis_size)](auto at) {
        bool valid = true;
        for (int64_t i = begin; i < end; ++i) valid &= uint64_t(at(i)) < size;
        if (!valid) __atomic_store_n(&all_valid, false, __ATOMIC_RELAXED);
      });
    });
    return all_valid;
  }
};

// Gather: the source is (batch, outer, axis_size, inner), and the indices are (batch, picks).
struct Slices {
  Indices indices;
  axes::Shape picked;  // (batch, outer, picks)
  int64_t inner, item_size;
};

// GatherD. The strides are the source's, with 0 for the indexed axis.
struct Elements {
  Indices indices;
  axes::Shape picked;
  const int64_t* strides;
  int64_t axis_stride;
  int64_t slab;  // Runs of so many indices never point at one another's elements.
  int64_t source_size, item_size;

  // Calls move(picked, source) for the elements [begin, end) of the indices.
  template <class Move>
  void for_each(const Buffers& buffers, int64_t begin, int64_t end, Move move) const {
    const int64_t step = strides[picked.rank - 1], jump = axis_stride;
    axes::for_each_run(picked, begin, end, [&](auto& position, int64_t flat, int64_t count) {
      const int64_t start = position.offset(strides);
      indices.read(buffers, [=](auto at) {
        for (int64_t i = 0; i < count; ++i) move(flat + i, start + i * step + at(flat + i) * jump);
      });
    });
  }
};

}  // namespace gather
