// Tensor-core fragments of float16 and bfloat16. CUDA leaves open which lane holds which element,
// and so this layout is not a device's: a kernel that relies on one fails here.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#pragma GCC visibility push(default)
extern "C" void msops_sim_mma(const float* a, const float* b, float* c, int m, int n, int k);
#pragma GCC visibility pop

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major { static constexpr bool by_rows = true; };
struct col_major { static constexpr bool by_rows = false; };
enum layout_t { mem_row_major, mem_col_major };

// Lane i holds the i-th run of the tile's elements, counted by rows.
template <int Rows, int Columns, class T> struct Tile {
  static constexpr int num_elements = Rows * Columns / warpSize;
  using element_type = T;
  T x[num_elements];

  static unsigned offset(int i, unsigned stride, bool by_rows) {
    const unsigned at = msops_sim::lane() * num_elements + i;
    return by_rows ? at / Columns * stride + at % Columns : at % Columns * stride + at / Columns;
  }

  static void check(const T* memory, unsigned stride) {
    if (reinterpret_cast<size_t>(memory) % 32 || stride * sizeof(T) % 16) {
      msops_sim_fail("misaligned wmma tile: it needs 32 bytes, and 16 for its stride");
    }
  }

  void load(const T* from, unsigned stride, bool by_rows) {
    check(from, stride);
    for (int i = 0; i < num_elements; ++i) x[i] = from[offset(i, stride, by_rows)];
  }
};

template <class Use, int M, int N, int K, class T, class Layout = void> struct fragment;
template <int M, int N, int K, class T, class Layout>
struct fragment<matrix_a, M, N, K, T, Layout> : Tile<M, K, T> {};
template <int M, int N, int K, class T, class Layout>
struct fragment<matrix_b, M, N, K, T, Layout> : Tile<K, N, T> {};
template <int M, int N, int K, class T>
struct fragment<accumulator, M, N, K, T> : Tile<M, N, T> {
  static_assert(K == 16 && M * N == 256 && M >= 8 && N >= 8, "wmma has no tile of this shape");
};

template <int Rows, int Columns, class T>
inline void fill_fragment(Tile<Rows, Columns, T>& tile, msops_sim::Same<T> value) {
  for (T& element : tile.x) element = value;
}

template <class Use, int M, int N, int K, class T, class Layout>
inline void load_matrix_sync(fragment<Use, M, N, K, T, Layout>& tile, const T* from, unsigned ldm) {
  tile.load(from, ldm, Layout::by_rows);
}

template <int M, int N, int K, class T>
inline void load_matrix_sync(fragment<accumulator, M, N, K, T>& tile, const T* from, unsigned ldm,
                             layout_t layout) {
  tile.load(from, ldm, layout == mem_row_major);
}

template <int M, int N, int K, class T>
inline void store_matrix_sync(T* to, const fragment<accumulator, M, N, K, T>& tile, unsigned ldm,
                              layout_t layout) {
  tile.check(to, ldm);
  for (int i = 0; i < tile.num_elements; ++i) {
    to[tile.offset(i, ldm, layout == mem_row_major)] = tile.x[i];
  }
}

template <int M, int N, int K, class T, class A, class B, class C, class D>
__attribute__((no_sanitize("thread", "alignment", "bounds"))) void mma_sync(
    fragment<accumulator, M, N, K, D>& d, const fragment<matrix_a, M, N, K, T, A>& a,
    const fragment<matrix_b, M, N, K, T, B>& b, const fragment<accumulator, M, N, K, C>& c) {
  static_assert(sizeof(T) == 2, "the simulator multiplies only float16 and bfloat16 tiles");
  float left[M * K / warpSize], right[K * N / warpSize], sum[M * N / warpSize];
  for (int i = 0; i < M * K / warpSize; ++i) left[i] = a.x[i];
  for (int i = 0; i < K * N / warpSize; ++i) right[i] = b.x[i];
  for (int i = 0; i < M * N / warpSize; ++i) sum[i] = c.x[i];
  msops_sim_mma(left, right, sum, M, N, K);
  for (int i = 0; i < M * N / warpSize; ++i) d.x[i] = sum[i];
}

}  // namespace nvcuda::wmma
