// The register-blocked matrix product behind the dense algorithms, in all three passes:
//
//   c[outs[i] + lane] = sum over k of a[rows[i] + steps[k]] * b[k * b_pitch + lane]
//
// With pixels as rows and taps as steps it is a convolution that needs no im2col. With the two
// tables swapped it is the filter gradient.
#pragma once

#include "prefetch.h"
#include "problem.h"

namespace {

// Registers for sums. The others hold the operands of one step.
constexpr int kSums = kVectorRegisters * 3 / 4;
constexpr int kMostVectors = kVectorRegisters / 8;
constexpr int kPanel = kMostVectors * L;

// Each row needs an address register too.
constexpr int most_rows(int vectors) { return min(8, kSums / vectors); }

// A block of steps is summed from zero, which keeps long sums accurate and its part of b in L1.
constexpr int64_t kMostSteps = kPanel * sizeof(A) > 64 ? 160 : 288;

// A short step leaves no issue slots for the loop's own instructions.
constexpr int kStepsAtOnce = kSums < 16 ? 2 : 1;

// Memory that is wanted next. It is prefetched a little at each step, to arrive during the sums.
struct Ahead {
  uintptr_t address = 0;
  int64_t bytes = 0;
};

struct Product {
  const A* a;
  const int64_t *rows, *steps;
  int64_t row_count, step_count;
  const A* b;
  int64_t b_pitch, lanes;  // At most kPanel lanes, which are rounded up to whole vectors.
  A* c;
  const int64_t* outs;
  bool add;  // To what c holds.
  Ahead ahead;
  Upcoming& upcoming;
  int64_t most_steps = kMostSteps;
};

// Keeps GCC from loading a vector again for each multiply that uses it.
MSOPS_INLINE V in_register(V v) {
#if defined(MSOPS_AVX2) && !defined(__clang__)
  if constexpr (sizeof(V) <= detail::kHardwareBytes) asm("" : "+v"(v));
#endif
  return v;
}

// sums[i][j] += scalar(i) * vector(j), with the shorter side held in registers.
template <int Rows, int Vectors, class Scalar, class Vector>
MSOPS_INLINE void add_outer_product(V (&sums)[Rows][Vectors], Scalar scalar, Vector vector) {
  constexpr bool kHoldsRows = Rows < Vectors;
  constexpr int kHeld = kHoldsRows ? Rows : Vectors;
  V held[kHeld];
  MSOPS_UNROLL
  for (int i = 0; i < kHeld; ++i) held[i] = in_register(kHoldsRows ? scalar(i) : vector(i));
  MSOPS_UNROLL
  for (int j = 0; j < Rows + Vectors - kHeld; ++j) {
    V passing = kHoldsRows ? vector(j) : scalar(j);
    if constexpr (kHeld > 1) passing = in_register(passing);
    MSOPS_UNROLL
    for (int i = 0; i < kHeld; ++i) {
      V& sum = kHoldsRows ? sums[i][j] : sums[j][i];
      sum = fma(held[i], passing, sum);
    }
  }
}

// Calls body(i, j) for each sum.
template <int Rows, int Vectors, class Body>
MSOPS_INLINE void each_sum(Body body) {
  MSOPS_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i) body(i / Vectors, i % Vectors);
}

// Keeps the compiler from working an address out again inside a loop.
template <class E>
MSOPS_INLINE E* settled(E* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

// `tiles` register tiles, one below the other, over one block of steps.
template <int Rows, int Vectors>
MSOPS_NOINLINE void multiply_tiles(const Product& p, int64_t row, int64_t tiles, Span steps,
                                   uintptr_t ahead, int64_t pace) {
  for (; tiles > 0; --tiles, row += Rows) {
    const A* a[Rows];
    MSOPS_UNROLL
    for (int i = 0; i < Rows; ++i) a[i] = settled(p.a + p.rows[row + i]);
    V sums[Rows][Vectors];
    each_sum<Rows, Vectors>([&](int i, int j) MSOPS_INLINE_LAMBDA { sums[i][j] = V{}; });
    const int64_t pitch = p.b_pitch;
    const A* b = p.b + steps.first * pitch;
    const int64_t *next = settled(p.steps + steps.first), *end = settled(next + steps.count);
    const auto take_step = [&]() MSOPS_INLINE_LAMBDA {
      const int64_t step = *next++;
      add_outer_product(
          sums, [&](int i) MSOPS_INLINE_LAMBDA { return splat<V>(a[i][step]); },
          [&](int j) MSOPS_INLINE_LAMBDA { return load(b + j * L); });
      b += pitch;
    };
    if (kStepsAtOnce == 2 && steps.count % 2) take_step();
    while (next != end) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
      ahead += kStepsAtOnce * pace;
      take_step();
      if constexpr (kStepsAtOnce == 2) take_step();
    }
    A* c[Rows];
    MSOPS_UNROLL
    for (int i = 0; i < Rows; ++i) c[i] = p.c + p.outs[row + i];
    if (p.add || steps.first > 0) {
      each_sum<Rows, Vectors>([&](int i, int j) MSOPS_INLINE_LAMBDA {
        sums[i][j] += load(c[i] + j * L);
      });
    }
    each_sum<Rows, Vectors>([&](int i, int j) MSOPS_INLINE_LAMBDA {
      store(c[i] + j * L, sums[i][j]);
    });
    p.upcoming.advance(Rows * Vectors * steps.count);
  }
}

template <int Value>
struct Constant { static constexpr int value = Value; };

// Returns body(Constant<value>), for a value from 1 to Most.
template <int Most, class Body>
MSOPS_INLINE auto with_constant(int64_t value, Body body) {
  if constexpr (Most > 1) {
    if (value < Most) return with_constant<Most - 1>(value, body);
  }
  return body(Constant<Most>{});
}

inline auto tile_function(int64_t rows, int64_t vectors) {
  return with_constant<kMostVectors>(vectors, [=](auto width) {
    constexpr int kVectors = decltype(width)::value;
    return with_constant<most_rows(kVectors)>(rows, [](auto height) {
      return &multiply_tiles<decltype(height)::value, kVectors>;
    });
  });
}

// The steps of each of the equal blocks that make up `count`.
inline int64_t steps_per_block(int64_t count, int64_t most) {
  return count <= most ? max(count, 1) : ceil_div(count, ceil_div(count, most));
}

inline void multiply(const Product& p) {
  if (p.row_count <= 0) return;
  // Rows are dealt evenly: a last tile of one or two would wait on its own sums.
  const int64_t vectors = ceil_div(p.lanes, L), tiles = ceil_div(p.row_count, most_rows(vectors));
  const int64_t rows = p.row_count / tiles, tall_tiles = p.row_count % tiles;
  const auto short_tile = tile_function(rows, vectors);
  const auto tall_tile = tile_function(rows + 1, vectors);
  const int64_t block = steps_per_block(p.step_count, p.most_steps);
  const int64_t pace =
      min(ceil_div(p.ahead.bytes, max(tiles * p.step_count, 1)), 64 / kStepsAtOnce);
  uintptr_t ahead = p.ahead.bytes ? p.ahead.address : reinterpret_cast<uintptr_t>(&p);
  int64_t first = 0;
  do {
    const Span steps{first, min(block, p.step_count - first)};
    if (tall_tiles) tall_tile(p, 0, tall_tiles, steps, ahead, pace);
    short_tile(p, tall_tiles * (rows + 1), tiles - tall_tiles, steps,
               ahead + tall_tiles * pace * steps.count, pace);
    ahead += tiles * pace * steps.count;
  } while ((first += block) < p.step_count);
}

// For packed weights, which are read in order: as many again, from one block of steps further on.
inline Ahead next_weights(const A* b, int64_t steps, int64_t pitch) {
  const int64_t step_bytes = pitch * sizeof(A);
  return {reinterpret_cast<uintptr_t>(b) + min(steps, kMostSteps) * step_bytes, steps * step_bytes};
}

}  // namespace
