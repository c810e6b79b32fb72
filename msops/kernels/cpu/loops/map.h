// Elementwise loops, with broadcasting. The body is written once, for one vector:
//
//   map::broadcast<T>(plan, [=](auto first, auto second, auto out) {
//     out.put(z, first.get(x) + second.get(y));
//   });
#pragma once

#include <msops/vec.h>

#include "axes.h"

namespace map {

using namespace msops;

enum Access { kWhole, kPartial, kRepeated };

// One vector's place in every array of the same layout.
template <Access How>
struct Cursor {
  int64_t offset, count;

  template <class T>
  MSOPS_INLINE Vec<Acc<T>> get(const T* array) const {
    if constexpr (How == kWhole) return load(array + offset);
    if constexpr (How == kPartial) return load_first(array + offset, count);
    return splat<Vec<Acc<T>>>(array[offset]);
  }

  template <class T>
  MSOPS_INLINE void put(T* array, Vec<Acc<T>> value) const {
    if constexpr (How == kWhole) store(array + offset, value);
    else store_first(array + offset, value, count);
  }
};

// The output's shape, and the strides of two operands. Each last stride is 0 or 1.
struct Broadcast {
  axes::Shape shape;
  const int64_t *first, *second;
};

template <bool Repeats, Access How>
MSOPS_INLINE auto operand(int64_t start, int64_t i, int64_t count) {
  if constexpr (Repeats) return Cursor<kRepeated>{start, count};
  else return Cursor<How>{start + i, count};
}

// Calls body(first, second, out) for each vector of one run, which starts at those offsets.
template <class T, bool FirstRepeats, bool SecondRepeats, class Body>
MSOPS_INLINE void run(int64_t first, int64_t second, int64_t out, int64_t count, Body body) {
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) {
    body(operand<FirstRepeats, kWhole>(first, i, 0), operand<SecondRepeats, kWhole>(second, i, 0),
         Cursor<kWhole>{out + i, 0});
  }
  if (const int64_t rest = count - i) {
    body(operand<FirstRepeats, kPartial>(first, i, rest),
         operand<SecondRepeats, kPartial>(second, i, rest), Cursor<kPartial>{out + i, rest});
  }
}

// The same for a whole output, on the thread pool.
template <class T, class Body>
void broadcast(const Broadcast& plan, Body body) {
  const int64_t last = plan.shape.rank - 1;
  const bool first_repeats = plan.first[last] == 0, second_repeats = plan.second[last] == 0;
  axes::parallel_runs(plan.shape, sizeof(T), [&](auto& position, int64_t out, int64_t count) {
    const int64_t first = position.offset(plan.first), second = position.offset(plan.second);
    if (first_repeats) run<T, true, false>(first, second, out, count, body);
    else if (second_repeats) run<T, false, true>(first, second, out, count, body);
    else run<T, false, false>(first, second, out, count, body);
  });
}

// Calls body(cursor) for arrays that all have `size` elements.
template <class T, class Body>
void flat(int64_t size, Body body, int64_t chunk_bytes = axes::kChunkBytes) {
  parallel_ranges(size, chunk_bytes / sizeof(T), [&](int64_t begin, int64_t end, int) {
    run<T, false, false>(0, 0, begin, end - begin, [body](auto, auto, auto at) { body(at); });
  });
}

}  // namespace map
