// For kernels in which neighbouring threads own neighbouring packs of a row.
#pragma once

#include "pooling.cuh"

namespace msops {

// Calls visit(site, exists) for each site of the grid. A warp's lanes stay together, so that they
// can shuffle: those past the end get the last site again.
template <class Visit>
DEVICE void for_each_site_by_warps(const Grid<int>& grid, Visit visit) {
  const int lane = threadIdx.x % 32;
  for (int first = grid_start<int>() - lane; first < grid.size; first += grid_step<int>()) {
    visit(grid.locate(min(first + lane, grid.size - 1)), first + lane < grid.size);
  }
}

// Which cells beside its pack a thread needs. Most are in the packs of the next lanes.
struct Sides {
  bool has_left, has_right;
  bool loads_left, loads_right;

  DEVICE Sides(bool has_left, bool has_right, bool is_last_of_row)
      : has_left(has_left),
        has_right(has_right),
        loads_left(has_left && threadIdx.x % 32 == 0),
        loads_right(has_right && (threadIdx.x % 32 == 31 || is_last_of_row)) {}
};

// A pack, and one more cell to either side. Those that are not there are `absent`.
template <class T, int N>
struct Neighbours {
  T left, right;
  Pack<T, N> middle;

  DEVICE void load_sides(const T* first, const Sides& sides, bool exists, T absent) {
    left = sides.loads_left && exists ? first[-1] : absent;
    right = sides.loads_right && exists ? first[N] : absent;
  }

  // Every lane of the warp must call it, with the same `lefts` and `rights`.
  DEVICE void pass_sides(const Sides& sides, bool lefts, bool rights) {
    using Bits = typename BitsOf<sizeof(T)>::type;
    if (lefts) {
      const Bits passed = __shfl_up_sync(~0u, unsigned(same_bits<Bits>(middle[N - 1])), 1);
      if (sides.has_left && !sides.loads_left) left = same_bits<T>(passed);
    }
    if (rights) {
      const Bits passed = __shfl_down_sync(~0u, unsigned(same_bits<Bits>(middle[0])), 1);
      if (sides.has_right && !sides.loads_right) right = same_bits<T>(passed);
    }
  }

  // From -1 to N.
  DEVICE T operator[](int i) const { return i < 0 ? left : i < N ? middle[i] : right; }
};

}  // namespace msops
