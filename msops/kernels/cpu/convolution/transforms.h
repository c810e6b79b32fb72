// Winograd's F(4, 3) on the points 0, 1, -1, 1/2, -2 and infinity. Along one axis,
//
//   y = A' (G g * B' x)   and   dg = G' (A dy * B' x)
//
// and a tile applies the same step to its columns, then to its rows.
#pragma once

#include "view.h"

namespace {

MSOPS_INLINE V add_scaled(V base, double factor, V v) { return fma(splat<V>(A(factor)), v, base); }

struct InputStep {  // B'
  static constexpr int kFrom = 6, kTo = 6;
  static MSOPS_INLINE void apply(const V* x, V* t) {
    const V odd = x[3] - x[1], even = x[4] - x[2];
    t[0] = add_scaled(x[0] - x[2] + even, 1.5, odd);
    t[1] = add_scaled(even + odd, 1.5, x[3] + x[2]);
    t[2] = add_scaled(even - odd, 1.5, x[3] - x[2]);
    t[3] = add_scaled(even, 2, odd);
    t[4] = add_scaled(even, -0.5, odd);
    t[5] = add_scaled(x[5] - x[3] - odd, 1.5, even);
  }
};

struct OutputStep {  // A'
  static constexpr int kFrom = 6, kTo = 4;
  static MSOPS_INLINE void apply(const V* t, V* y) {
    const V even = t[1] + t[2], odd = t[1] - t[2];
    y[0] = (t[0] + even) + (t[3] + t[4]);
    y[1] = add_scaled(add_scaled(odd, 0.5, t[3]), -2, t[4]);
    y[2] = add_scaled(add_scaled(even, 0.25, t[3]), 4, t[4]);
    y[3] = add_scaled(add_scaled(odd, 0.125, t[3]), -8, t[4]) + t[5];
  }
};

struct ErrorStep {  // A
  static constexpr int kFrom = 4, kTo = 6;
  static MSOPS_INLINE void apply(const V* y, V* t) {
    const V even = y[0] + y[2], odd = y[1] + y[3];
    t[0] = y[0];
    t[1] = even + odd;
    t[2] = even - odd;
    t[3] = add_scaled(add_scaled(y[0], 0.25, y[2]), 0.5, add_scaled(y[1], 0.25, y[3]));
    t[4] = add_scaled(add_scaled(y[0], 4, y[2]), -2, add_scaled(y[1], 4, y[3]));
    t[5] = y[3];
  }
};

struct FilterStep {  // G
  static constexpr int kFrom = 3, kTo = 6;
  static MSOPS_INLINE void apply(const V* g, V* t) {
    const V even = g[0] + g[2];
    t[0] = g[0];
    t[1] = (g[1] + even) * A(1.0 / 3);
    t[2] = (g[1] - even) * A(1.0 / 3);
    t[3] = add_scaled(add_scaled(g[0], 0.25, g[2]), 0.5, g[1]) * A(-16.0 / 15);
    t[4] = add_scaled(add_scaled(g[0], 4, g[2]), -2, g[1]) * A(1.0 / 15);
    t[5] = g[2];
  }
};

struct FilterGradStep {  // G'
  static constexpr int kFrom = 6, kTo = 3;
  static MSOPS_INLINE void apply(const V* t, V* g) {
    const V even = (t[1] - t[2]) * A(1.0 / 3), odd = (t[1] + t[2]) * A(1.0 / 3);
    const V half = t[3] * A(-16.0 / 15), two = t[4] * A(1.0 / 15);
    g[0] = (t[0] + even) + (half + two);
    g[1] = add_scaled(add_scaled(odd, 0.5, half), -2, two);
    g[2] = add_scaled(add_scaled(even, 0.25, half), 4, two) + t[5];
  }
};

// Transforms one tile of vectors, given by read(row, column) and taken by write(row, column, v).
template <class Step, class Read, class Write>
MSOPS_INLINE void transform(Read read, Write write) {
  V halfway[Step::kFrom][Step::kTo], from[Step::kFrom], to[Step::kTo];
  for (int column = 0; column < Step::kFrom; ++column) {
    MSOPS_UNROLL
    for (int row = 0; row < Step::kFrom; ++row) from[row] = read(row, column);
    Step::apply(from, halfway[column]);
  }
  for (int row = 0; row < Step::kTo; ++row) {
    MSOPS_UNROLL
    for (int column = 0; column < Step::kFrom; ++column) from[column] = halfway[column][row];
    Step::apply(from, to);
    MSOPS_UNROLL
    for (int column = 0; column < Step::kTo; ++column) write(row, column, to[column]);
  }
}

}  // namespace
