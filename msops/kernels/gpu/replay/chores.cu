// What a replay launches besides its operators' kernels.
#include "msops.cuh"

using namespace msops;

// The first index check to fail on a stream, by its number, which is never 0.
struct Failure {
  int64 check, value;
};

// `element` has `width` bytes, at most 16.
__global__ void __launch_bounds__(THREADS)
    fill_elements(unsigned char* y, int64 size, const Pack<unsigned char> element, int width) {
  for (int64 at = grid_start(); at < size; at += grid_step()) y[at] = element[at & (width - 1)];
}

template <class Value>
__global__ void keep_failure(const FirstError* error, const Value* values, Failure* failure,
                             int64 check) {
  if (error->position == ~0ull || failure->check) return;
  *failure = {check, int64(values[error->position])};
}

// Array i has `sizes[i]` bytes, and the blocks from `starts[i]` on.
struct Arrays {
  int64 sizes[COPIES_AT_ONCE], starts[COPIES_AT_ONCE];
};

struct Pair {
  unsigned char* to;
  const unsigned char* from;
};

template <class Unit>
__device__ __forceinline__ void copy_units(const Pair& pair, int first, int end) {
#pragma unroll 4
  for (int at = first + threadIdx.x * sizeof(Unit); at < end; at += THREADS * sizeof(Unit)) {
    *reinterpret_cast<Unit*>(pair.to + at) = *reinterpret_cast<const Unit*>(pair.from + at);
  }
}

#define FOR_EIGHT(each, tens)                                                         \
  each(tens##0) each(tens##1) each(tens##2) each(tens##3) each(tens##4) each(tens##5) \
      each(tens##6) each(tens##7)
#define FOR_ALL(each) FOR_EIGHT(each, 0) FOR_EIGHT(each, 1) FOR_EIGHT(each, 2)
#define PARAMETERS(n) , unsigned char *to##n, const unsigned char *from##n
#define PAIR(n) {to##n, from##n},

// Copies nothing once a check has failed, so that no Parameter takes a value made from bad data.
__global__ void __launch_bounds__(THREADS)
    copy_arrays(const Failure* failure, const Arrays arrays FOR_ALL(PARAMETERS)) {
  if (failure && failure->check) return;
  const Pair pairs[] = {FOR_ALL(PAIR)};
  static_assert(sizeof pairs == COPIES_AT_ONCE * sizeof(Pair));
  Pair pair = pairs[0];
  int64 size = arrays.sizes[0], start = 0;
#pragma unroll
  for (int i = 1; i < COPIES_AT_ONCE; ++i) {
    if (blockIdx.x < arrays.starts[i]) continue;
    pair = pairs[i];
    size = arrays.sizes[i];
    start = arrays.starts[i];
  }
  const int64 skipped = (blockIdx.x - start) * BLOCK_BYTES;
  const int length = size - skipped < BLOCK_BYTES ? size - skipped : BLOCK_BYTES;
  pair = {pair.to + skipped, pair.from + skipped};
  const bool is_aligned = (uint64(pair.to) | uint64(pair.from)) % 16 == 0;
  const int packed = is_aligned ? length / 16 * 16 : 0;
  copy_units<uint4>(pair, 0, packed);
  copy_units<unsigned char>(pair, packed, length);
}
