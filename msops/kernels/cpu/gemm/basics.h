// The types and small helpers that matrix products and convolutions share.
#pragma once

#include <msops/vec.h>

namespace {

using namespace msops;

using T = DTYPE;   // What tensors hold.
using A = Acc<T>;  // What scratch holds, and sums are kept in.
using V = Vec<A>;
constexpr int L = kLanes<T>;
constexpr int64_t kLine = 64 / sizeof(A);

// Some consecutive items.
struct Span {
  int64_t first, count;
  int64_t end() const { return first + count; }
};

inline Span block_of(int64_t index, int64_t block, int64_t total) {
  return {index * block, min(block, total - index * block)};
}

// Removes the fastest digit, of this base, from a flat index.
inline int64_t take_digit(int64_t& index, int64_t base) {
  const int64_t digit = index % base;
  index /= base;
  return digit;
}

}  // namespace
