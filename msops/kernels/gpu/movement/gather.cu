// Gather, GatherD and their gradients.
//
// A gradient sorts the indices by the row they name, keeping equal ones in order. Each element of
// the result then adds its own terms: no zeroing, no atomics, and the same bits every time.
#include "msops.cuh"

using namespace msops;

constexpr int kMostAxes = MOST_AXES, kSortTile = SORT_TILE;

template <class Index> struct Extents {
  Divider<Index> inner, rows, outer;  // Of the array that is written.
  Index other_rows;                   // Of the array that is read.
  Index count;
};

template <class Index> struct PlacementAxis {
  Divider<Index> size;
  Index stride;
};

// Maps an index and its position to the place that it names. Axes are innermost first.
template <class Index> struct Placement {
  Index count, limit, stride, rank;
  PlacementAxis<Index> axes[kMostAxes];
};

// A negative index wraps once. One out of range is reported, and gives -1.
template <class Index, class Pick>
__device__ __forceinline__ Index checked(const Pick* indices, Index position, Index limit,
                                         FirstError* error) {
  const int64 index = indices[position];
  if (index >= -int64(limit) && index < limit) return Index(index < 0 ? index + limit : index);
  error->report(position);
  return -1;
}

template <class Index, class Pick>
__device__ __forceinline__ Index place_of(const Pick* indices, Index position,
                                          const Placement<Index>& placement, FirstError* error) {
  const Index index = checked(indices, position, placement.limit, error);
  if (index < 0) return -1;
  Index place = index * placement.stride;
  for (int axis = 0; axis < placement.rank; ++axis) {
    place += placement.axes[axis].size.peel(position) * placement.axes[axis].stride;
  }
  return place;
}

// y[b, o, j, i] = x[b, o, indices[b, j], i]
template <class Unit, class Pick, class Index>
__global__ void __launch_bounds__(256)
gather(const Unit* __restrict__ x, const Pick* __restrict__ indices, Unit* __restrict__ y,
       const Extents<Index> extents, FirstError* error) {
  for (Index at = grid_start<Index>(); at < extents.count; at += grid_step<Index>()) {
    Index plane = at;
    const Index i = extents.inner.peel(plane), j = extents.rows.peel(plane);
    const Index position = extents.outer.divide(plane) * extents.rows.divisor + j;
    const Index row = checked(indices, position, extents.other_rows, error);
    y[at] = row < 0 ? Unit{} : x[(plane * extents.other_rows + row) * extents.inner.divisor + i];
  }
}

template <class Unit, class Pick, class Index>
__global__ void __launch_bounds__(256)
gather_elements(const Unit* __restrict__ x, const Pick* __restrict__ indices, Unit* __restrict__ y,
                const Placement<Index> placement, FirstError* error) {
  for (Index at = grid_start<Index>(); at < placement.count; at += grid_step<Index>()) {
    const Index place = place_of(indices, at, placement, error);
    y[at] = place < 0 ? Unit{} : x[place];
  }
}

template <class Index> struct alignas(2 * sizeof(Index)) Entry { Index place, position; };

// The first of the sorted entries in [low, high) whose place is not below `place`.
template <class Index>
__device__ __forceinline__ Index lower_bound(const Entry<Index>* entries, Index low, Index high,
                                             Index place) {
  while (low < high) {
    const Index middle = low + (high - low) / 2;
    if (entries[middle].place < place) low = middle + 1;
    else high = middle;
  }
  return low;
}

// Where entry `at` goes when its sorted run of `width`, a power of two, merges with its partner.
template <class Index>
__device__ __forceinline__ Index merged_position(const Entry<Index>* entries, Index at, Index width,
                                                 Index count) {
  const Index own = at & -width, partner = own ^ width;
  if (partner >= count) return at;
  const Index end = count - partner < width ? count : partner + width;
  const Index place = entries[at].place + (partner < own);  // Equal places keep their order.
  return (own & partner) + (at - own) + (lower_bound(entries, partner, end, place) - partner);
}

template <class Pick, class Index>
__global__ void __launch_bounds__(kSortTile)
sort_tiles(const Pick* indices, Entry<Index>* sorted, const Placement<Index> placement,
           FirstError* error) {
  __shared__ Entry<Index> tiles[2][kSortTile];
  const Index me = threadIdx.x, first = Index(blockIdx.x) * kSortTile;
  const Index count = min(placement.count - first, Index(kSortTile));
  int side = 0;
  if (me < count) tiles[0][me] = {place_of(indices, first + me, placement, error), first + me};
  __syncthreads();
  for (Index width = 1; width < count; width *= 2, side ^= 1) {
    const Entry<Index>* runs = tiles[side];
    if (me < count) tiles[side ^ 1][merged_position(runs, me, width, count)] = runs[me];
    __syncthreads();
  }
  if (me < count) sorted[first + me] = tiles[side][me];
}

template <class Index>
__global__ void merge_runs(const Entry<Index>* runs, Entry<Index>* merged, Index width,
                           Index count) {
  for (Index at = grid_start<Index>(); at < count; at += grid_step<Index>()) {
    merged[merged_position(runs, at, width, count)] = runs[at];
  }
}

template <class Index>
__global__ void find_starts(const Entry<Index>* sorted, Index* starts, Index places, Index count) {
  for (Index place = grid_start<Index>(); place <= places; place += grid_step<Index>()) {
    starts[place] = lower_bound(sorted, Index(0), count, place);
  }
}

// One row may collect any number of terms, so floats are added in float64.
template <class T> struct TotalOf { using type = T; };
template <> struct TotalOf<__half> { using type = double; };
template <> struct TotalOf<__nv_bfloat16> { using type = double; };
template <> struct TotalOf<float> { using type = double; };

// dx[b, o, r, i] is the sum of dy[b, o, j, i] over the j whose index names r.
template <class T, class Index>
__global__ void __launch_bounds__(256)
add_picks(const T* __restrict__ dy, const Entry<Index>* __restrict__ sorted,
          const Index* __restrict__ starts, T* __restrict__ dx, const Extents<Index> extents) {
  using Total = typename TotalOf<T>::type;
  for (Index at = grid_start<Index>(); at < extents.count; at += grid_step<Index>()) {
    Index plane = at;
    const Index i = extents.inner.peel(plane), row = extents.rows.peel(plane);
    const Index batch = extents.outer.divide(plane), place = batch * extents.rows.divisor + row;
    const Index skipped = (plane - batch) * extents.other_rows;  // A position counts its batch.
    Total total = 0;
    for (Index k = starts[place], end = starts[place + 1]; k < end; ++k) {
      total += cast<Total>(dy[(skipped + sorted[k].position) * extents.inner.divisor + i]);
    }
    dx[at] = cast<T>(total);
  }
}
