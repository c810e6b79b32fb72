// The register-blocked matrix product behind MatMul and the dense convolutions:
//
//   c[outs[i] + lane] = sum over k of a[rows[i] + steps[k]] * b[k * b_pitch + lane]
//
// With pixels as rows and taps as steps it is a convolution that needs no im2col. With the two
// tables swapped it is the filter gradient.
#pragma once

#include "basics.h"
#include "prefetch.h"

namespace {

// Registers for sums. The others hold the operands of one step.
constexpr int kSums = SUM_REGISTERS;
constexpr int kMostVectors = PANEL_VECTORS;
constexpr int kPanel = kMostVectors * L;

// Each row needs an address register too.
constexpr int most_rows(int vectors) { return min(8, kSums / vectors); }

// A block of steps is summed from zero, which keeps long sums accurate and its part of b in L1.
constexpr int64_t kMostSteps = kPanel * sizeof(A) > 64 ? 160 : 288;

// In a plain matrix product the steps are 0, 1, 2, ..., and their table is not read.
enum class Steps { kListed, kConsecutive };

// A short step leaves no issue slots for the loop's own instructions.
constexpr int kStepsPerPrefetch = kSums < 16 ? 2 : 1;
template <Steps Kind>
constexpr int kStepsAtOnce = kSums < 16 || Kind == Steps::kConsecutive ? 2 : 1;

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
  // Applied to the finished sums, in this order. The residual lies as c does.
  const A *bias = nullptr, *residual = nullptr;
  bool relu = false;
  int64_t overlap = 0;  // The last vector of each row lies so many lanes further back in c.
};

// Keeps GCC from loading a vector again for each multiply that uses it.
MSOPS_INLINE V in_register(V v) {
#if defined(MSOPS_AVX2) && !defined(__clang__)
  if constexpr (sizeof(V) <= detail::kHardwareBytes) asm("" : "+v"(v));
#endif
  return v;
}

MSOPS_INLINE V multiply_add(V a, V b, V sum) {
#if defined(MULTIPLIES_PAIRS) && defined(__AVX512BF16__)  // Each lane holds two bfloat16s.
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
#else
  return fma(a, b, sum);
#endif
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
      sum = multiply_add(held[i], passing, sum);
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
template <Steps Kind, int Rows, int Vectors>
MSOPS_NOINLINE void multiply_tiles(const Product& p, int64_t row, int64_t tiles, Span steps,
                                   uintptr_t ahead, int64_t pace) {
  for (; tiles > 0; --tiles, row += Rows) {
    const A* const first = Kind == Steps::kListed ? p.a : p.a + steps.end();
    const A* a[Rows];
    MSOPS_UNROLL
    for (int i = 0; i < Rows; ++i) a[i] = settled(first + p.rows[row + i]);
    V sums[Rows][Vectors];
    each_sum<Rows, Vectors>([&](int i, int j) MSOPS_INLINE_LAMBDA { sums[i][j] = V{}; });
    const int64_t pitch = p.b_pitch;
    const A* b = p.b + steps.first * pitch;
    const int64_t* const table = Kind == Steps::kListed ? settled(p.steps + steps.end()) : nullptr;
    int64_t next = -steps.count;  // Both it and `table` count from the block's end.
    const auto take_step = [&]() MSOPS_INLINE_LAMBDA {
      const int64_t step = Kind == Steps::kListed ? table[next] : next;
      ++next;
      add_outer_product(
          sums, [&](int i) MSOPS_INLINE_LAMBDA { return splat<V>(a[i][step]); },
          [&](int j) MSOPS_INLINE_LAMBDA { return load(b + j * L); });
      b += pitch;
    };
    if (kStepsAtOnce<Kind> == 2 && steps.count % 2) take_step();
    while (next != 0) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
      if constexpr (kStepsAtOnce<Kind> > kStepsPerPrefetch) {
        __builtin_prefetch(reinterpret_cast<const void*>(ahead + pace), 0, 2);
      }
      ahead += kStepsAtOnce<Kind> * pace;
      take_step();
      if constexpr (kStepsAtOnce<Kind> == 2) take_step();
    }
    A* c[Rows];
    MSOPS_UNROLL
    for (int i = 0; i < Rows; ++i) c[i] = p.c + p.outs[row + i];
    const int64_t last = (Vectors - 1) * L - (Kind == Steps::kListed ? p.overlap : 0);
    const auto each = [&](auto body) MSOPS_INLINE_LAMBDA {
      each_sum<Rows, Vectors>([&](int i, int j) MSOPS_INLINE_LAMBDA {
        body(sums[i][j], c[i], j + 1 < Vectors ? j * L : last);
      });
    };
    if (p.add || steps.first > 0) {
      each([](V& sum, A* out, int64_t lane) MSOPS_INLINE_LAMBDA { sum += load(out + lane); });
    }
    if (Kind == Steps::kListed && steps.end() == p.step_count) {
      if (const A* bias = p.bias) {
        each([=](V& sum, A*, int64_t lane) MSOPS_INLINE_LAMBDA { sum += load(bias + lane); });
      }
      if (p.residual) {
        const uintptr_t distance = uintptr_t(p.residual) - uintptr_t(p.c);
        each([=](V& sum, A* out, int64_t lane) MSOPS_INLINE_LAMBDA {
          sum += load(reinterpret_cast<const A*>(uintptr_t(out + lane) + distance));
        });
      }
      if (p.relu) each([](V& sum, A*, int64_t) MSOPS_INLINE_LAMBDA { sum = max(V{}, sum); });
    }
    each([](V& sum, A* out, int64_t lane) MSOPS_INLINE_LAMBDA { store(out + lane, sum); });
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

template <Steps Kind>
auto tile_function(int64_t rows, int64_t vectors) {
  return with_constant<kMostVectors>(vectors, [=](auto width) {
    constexpr int kVectors = decltype(width)::value;
    return with_constant<most_rows(kVectors)>(rows, [](auto height) {
      return &multiply_tiles<Kind, decltype(height)::value, kVectors>;
    });
  });
}

// The steps of each of the equal blocks that make up `count`.
inline int64_t steps_per_block(int64_t count, int64_t most) {
  return count <= most ? max(count, 1) : ceil_div(count, ceil_div(count, most));
}

template <Steps Kind = Steps::kListed>
void multiply(const Product& p) {
  if (p.row_count <= 0) return;
  // Rows are dealt evenly: a last tile of one or two would wait on its own sums.
  // They are counted in 32 bits, since a wider division takes as long as a small product.
  const uint32_t vectors = ceil_div(p.lanes, L), row_count = p.row_count, most = most_rows(vectors);
  const uint32_t tiles = (row_count + most - 1) / most;
  const int64_t rows = row_count / tiles, tall_tiles = row_count % tiles;
  const auto short_tile = tile_function<Kind>(rows, vectors);
  const auto tall_tile = tile_function<Kind>(rows + 1, vectors);
  const int64_t block = steps_per_block(p.step_count, p.most_steps);
  int64_t pace = 0;
  if (p.ahead.bytes) {
    pace = min(ceil_div(p.ahead.bytes, max(tiles * p.step_count, 1)), 64 / kStepsPerPrefetch);
  }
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
