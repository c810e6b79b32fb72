// For a kernel that may end with a chain. A file from generate.py defines these if it has one.
#pragma once

#ifndef CHAIN_PARAMETERS
#define CHAIN_PARAMETERS
#define CHAIN_ARGUMENTS
struct Chained {
  template <class I, class Sums>
  __device__ __forceinline__ Sums apply(I, const Sums& sums) const {
    return sums;
  }
};
#endif
