// A team is the threads of a block that share one output. team.py shapes the block so that
// neighbouring threads read neighbouring elements. With teams A and B of four threads:
//
//   along rows:  A A A A      along columns:  A B
//                B B B B                      A B
//                                             A B
//                                             A B
#pragma once

#include "msops.cuh"

class Team {
 public:
  __device__ __forceinline__ explicit Team(bool along_rows) : along_rows_(along_rows) {}

  // A power of two.
  __device__ __forceinline__ int size() const { return along_rows_ ? blockDim.x : blockDim.y; }
  __device__ __forceinline__ int member() const { return along_rows_ ? threadIdx.x : threadIdx.y; }

  // Its number in the grid. The last block may have teams to spare.
  __device__ __forceinline__ msops::int64 number() const {
    const msops::int64 block = blockIdx.x;
    return along_rows_ ? block * blockDim.y + threadIdx.y : block * blockDim.x + threadIdx.x;
  }

  // Gives every member the join of all their values, made pairwise in a fixed order. Each thread
  // of the block must call it. `slots` is shared memory with room for all of them.
  template <class Value, class Join>
  __device__ __forceinline__ Value join(Value own, Value* slots, Join join_two) const {
    if (size() == 1) return own;
    const int slot = threadIdx.y * blockDim.x + threadIdx.x, step = along_rows_ ? 1 : blockDim.x;
    slots[slot] = own;
    __syncthreads();
#pragma unroll 1
    for (int distance = size() / 2; distance > 0; distance /= 2) {
      if (member() < distance) slots[slot] = join_two(slots[slot], slots[slot + distance * step]);
      __syncthreads();
    }
    return slots[slot - member() * step];
  }

 private:
  bool along_rows_;
};
