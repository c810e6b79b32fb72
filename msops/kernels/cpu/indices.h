// What Gather, GatherD and their gradients share: the indices and the geometry.
#pragma once

#include "axes.h"

namespace gather {

using namespace msops;

struct Indices {
  int64_t count, is_wide, axis_size;

  int64_t raw(const Buffers& buffers, int64_t i) const {
    return is_wide ? buffers.input<int64_t>(1)[i] : buffers.input<int32_t>(1)[i];
  }

  // A negative index wraps once.
  int64_t at(const Buffers& buffers, int64_t i) const {
    const int64_t index = raw(buffers, i);
    return index < 0 ? index + axis_size : index;
  }

  // Asked before anything is written.
  bool in_range(const Buffers& buffers) const {
    bool valid = true;
    for (int64_t i = 0; i < count; ++i) valid &= uint64_t(at(buffers, i)) < uint64_t(axis_size);
    return valid;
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
    const Indices own = indices;
    const int64_t step = strides[picked.rank - 1], jump = axis_stride;
    axes::for_each_run(picked, begin, end, [&](auto& position, int64_t flat, int64_t count) {
      const int64_t start = position.offset(strides);
      for (int64_t i = 0; i < count; ++i) {
        move(flat + i, start + i * step + own.at(buffers, flat + i) * jump);
      }
    });
  }
};

}  // namespace gather
