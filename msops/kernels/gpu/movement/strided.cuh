// Where the elements of a strided view lie.
#pragma once

#include "msops.cuh"

template <class Index>
struct StridedAxis {
  msops::Divider<Index> size;
  Index stride;
};

// `count` units of an array. Axes are innermost first.
template <class Index>
struct StridedLayout {
  Index count, offset, rank;
  StridedAxis<Index> axes[MOST_AXES];
};

template <class Index>
__device__ __forceinline__ Index place_of(Index flat, const StridedLayout<Index>& layout) {
  Index place = layout.offset;
#pragma unroll 1
  for (int axis = 0; axis < layout.rank; ++axis) {
    place += layout.axes[axis].size.peel(flat) * layout.axes[axis].stride;
  }
  return place;
}
