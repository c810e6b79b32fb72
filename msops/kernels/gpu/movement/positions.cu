// Ranges, and the arithmetic on indices that comes before a Gather. A bad index counts as 0.
#include "strided.cuh"

using namespace msops;

// Number is int64 or double.
template <class T, class Number>
__global__ void __launch_bounds__(256) range(T* y, int64 size, Number start, Number step) {
  for (int64 i = grid_start(); i < size; i += grid_step()) {
    if constexpr (is_same<Number, double>) {
      y[i] = cast<T>(__dadd_rn(start, __dmul_rn(step, double(i))));
    } else {
      y[i] = cast<T>(int64(uint64(start) + uint64(step) * i));
    }
  }
}

// Takes one more axis, of `size`, into the flat positions. `layout` broadcasts its indices.
template <class Pick>
__global__ void __launch_bounds__(256)
    ravel_axis(const Pick* __restrict__ indices, int64* __restrict__ positions,
               const StridedLayout<int64> layout, int64 size, bool is_first, FirstError* error) {
  for (int64 flat = grid_start(); flat < layout.count; flat += grid_step()) {
    const int64 place = place_of(flat, layout), index = indices[place];
    const bool is_valid = index >= (is_same<Pick, uint64> ? 0 : -size) && index < size;
    if (!is_valid) error->report(place);
    const int64 wrapped = !is_valid ? 0 : index < 0 ? index + size : index;
    positions[flat] = (is_first ? 0 : positions[flat] * size) + wrapped;
  }
}

// The pooled array is (planes, places, inner), and the unpooled one (planes, cells, inner).
struct Unpooling {
  int64 count, cells;
  Divider<int64> inner, places;
};

template <class Pick>
__global__ void __launch_bounds__(256)
    unpool_positions(const Pick* __restrict__ argmax, int64* __restrict__ positions,
                     const Unpooling shape, FirstError* error) {
  for (int64 flat = grid_start(); flat < shape.count; flat += grid_step()) {
    const int64 index = argmax[flat];
    const bool is_valid = index >= 0 && index < shape.cells;
    if (!is_valid) error->report(flat);
    int64 row = flat;
    const int64 channel = shape.inner.peel(row), plane = shape.places.divide(row);
    positions[flat] =
        (plane * shape.cells + (is_valid ? index : 0)) * shape.inner.divisor + channel;
  }
}

// The last entry to name a place wins it, in whatever order the threads come.
template <class Pick>
__global__ void __launch_bounds__(256)
    claim_sources(const Pick* __restrict__ positions, int64* sources, int64 count, int64 size) {
  for (int64 i = grid_start(); i < count; i += grid_step()) {
    const int64 position = positions[i];
    if (position >= 0 && position < size) atomicMax(sources + position, size + i);
  }
}
