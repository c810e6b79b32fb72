// nvcuda::wmma. CUDA leaves open which lane holds which element. These layouts make the accesses
// that a device makes, so that a profile counts them rightly.
#pragma once

#include "cuda_bf16.h"

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };

namespace precision {
struct tf32;
}

inline float __float_to_tf32(float x) {
  return isfinite(x) ? __uint_as_float((__float_as_uint(x) + 0x1000) & 0xffffe000) : x;
}

}  // namespace nvcuda::wmma

namespace msops_sim {

template <class T>
struct Stored {
  using type = T;
  static double value(T x) { return x; }
};
template <>
struct Stored<nvcuda::wmma::precision::tf32> {
  using type = float;
  static double value(float x) { return __uint_as_float(__float_as_uint(x) & 0xffffe000); }
};

template <class Layout>
constexpr bool kByRows = false;
template <>
constexpr bool kByRows<nvcuda::wmma::row_major> = true;

template <int Rows, int Columns, class T>
struct Tile {
  using element_type = T;
  using storage_element_type = typename Stored<T>::type;
  static constexpr int num_elements = Rows * Columns / warpSize,
                       num_storage_elements = num_elements;

  alignas(16) storage_element_type x[num_elements];

  static void check(const void* memory, unsigned stride) {
    if (reinterpret_cast<size_t>(memory) % 32 || stride * sizeof x[0] % 16) {
      msops_sim_fail("misaligned wmma tile: it needs 32 bytes, and 16 for its stride");
    }
  }

  template <int N>
  static void move(storage_element_type* to, const storage_element_type* from) {
    struct alignas(N * sizeof *to) Run {
      storage_element_type items[N];
    };
    *reinterpret_cast<Run*>(to) = *reinterpret_cast<const Run*>(from);
  }
};

// A factor is loaded in runs of up to 16 bytes, and neighbouring lanes take neighbouring lines.
template <int Rows, int Columns, class T, class Layout>
struct Factor : Tile<Rows, Columns, T> {
  using Item = typename Stored<T>::type;
  static constexpr int kCount = Rows * Columns / warpSize,
                       kLines = kByRows<Layout> ? Rows : Columns;
  static constexpr int kLength = Rows * Columns / kLines, kWidest = 16 / sizeof(Item);
  static constexpr int kShort = kCount < kLength ? kCount : kLength;
  static constexpr int kRun = kShort < kWidest ? kShort : kWidest;

  static unsigned offset(unsigned lane, unsigned i, unsigned line_stride, unsigned item_stride) {
    const unsigned run = lane + i / kRun * warpSize;
    return run % kLines * line_stride + (run / kLines * kRun + i % kRun) * item_stride;
  }

  static int place(int lane, int i) {
    return kByRows<Layout> ? offset(lane, i, Columns, 1) : offset(lane, i, 1, Columns);
  }
};

// Sums lie in blocks of 8 x 8, in each of which a lane has two neighbours in one row.
template <int Rows, int Columns, class T>
struct Sums : Tile<Rows, Columns, T> {
  static unsigned offset(unsigned lane, unsigned i, unsigned row_stride, unsigned column_stride) {
    const unsigned down = i / 2 % (Rows / 8), across = i / 2 / (Rows / 8);
    return (8 * down + lane / 4) * row_stride + (8 * across + lane % 4 * 2 + i % 2) * column_stride;
  }

  static int place(int lane, int i) { return offset(lane, i, Columns, 1); }
};

template <class Fragment>
__attribute__((no_sanitize("thread", "alignment", "bounds"))) void hold(const Fragment& fragment,
                                                                        int lane, Held* held) {
  for (int i = 0; i < Fragment::num_elements; ++i) {
    held[i].value = Stored<typename Fragment::element_type>::value(fragment.x[i]);
    held[i].at = Fragment::place(lane, i);
  }
}

}  // namespace msops_sim

namespace nvcuda::wmma {

template <class Use, int M, int N, int K, class T, class Layout = void>
struct fragment;
template <int M, int N, int K, class T, class Layout>
struct fragment<matrix_a, M, N, K, T, Layout> : msops_sim::Factor<M, K, T, Layout> {};
template <int M, int N, int K, class T, class Layout>
struct fragment<matrix_b, M, N, K, T, Layout> : msops_sim::Factor<K, N, T, Layout> {};
template <int M, int N, int K, class T>
struct fragment<accumulator, M, N, K, T> : msops_sim::Sums<M, N, T> {
  static_assert((K == 16 && M * N == 256 && M >= 8 && N >= 8) ||
                    (M == N && M == 2 * K && (K == 4 || K == 8)),
                "wmma has no tile of this shape");
};

template <int Rows, int Columns, class T>
inline void fill_fragment(msops_sim::Tile<Rows, Columns, T>& tile,
                          typename msops_sim::Stored<T>::type value) {
  for (auto& element : tile.x) element = value;
}

template <int Rows, int Columns, class T, class Layout>
inline void load_matrix_sync(msops_sim::Factor<Rows, Columns, T, Layout>& tile,
                             const typename msops_sim::Stored<T>::type* from, unsigned ldm) {
  constexpr int kRun = msops_sim::Factor<Rows, Columns, T, Layout>::kRun;
  tile.check(from, ldm);
  for (int i = 0; i < tile.num_elements; i += kRun) {
    tile.template move<kRun>(tile.x + i, from + tile.offset(msops_sim::lane(), i, ldm, 1));
  }
}

template <int M, int N, class T>
inline void load_matrix_sync(msops_sim::Sums<M, N, T>& tile, const T* from, unsigned ldm,
                             layout_t layout) {
  tile.check(from, ldm);
  for (int i = 0; i < tile.num_elements; ++i) {
    if (layout == mem_col_major) {
      tile.x[i] = from[tile.offset(msops_sim::lane(), i, 1, ldm)];
    } else if (i % 2 == 0) {
      tile.template move<2>(tile.x + i, from + tile.offset(msops_sim::lane(), i, ldm, 1));
    }
  }
}

template <int M, int N, class T>
inline void store_matrix_sync(T* to, const msops_sim::Sums<M, N, T>& tile, unsigned ldm,
                              layout_t layout) {
  tile.check(to, ldm);
  for (int i = 0; i < tile.num_elements; ++i) {
    if (layout == mem_col_major) {
      to[tile.offset(msops_sim::lane(), i, 1, ldm)] = tile.x[i];
    } else if (i % 2 == 0) {
      tile.template move<2>(to + tile.offset(msops_sim::lane(), i, ldm, 1), tile.x + i);
    }
  }
}

template <int M, int N, int K, class T, class A, class B, class C, class D>
__attribute__((no_sanitize("thread", "alignment", "bounds"))) void mma_sync(
    fragment<accumulator, M, N, K, D>& d, const fragment<matrix_a, M, N, K, T, A>& a,
    const fragment<matrix_b, M, N, K, T, B>& b, const fragment<accumulator, M, N, K, C>& c,
    bool saturates = false) {
  msops_sim::Held left[M * K / warpSize], right[K * N / warpSize], sums[M * N / warpSize];
  const int lane = msops_sim::lane();
  msops_sim::hold(a, lane, left);
  msops_sim::hold(b, lane, right);
  msops_sim::hold(c, lane, sums);
  msops_sim_wmma(M, N, K, left, right, sums);
  for (int i = 0; i < d.num_elements; ++i) {
    // An int saturates as it is converted, so it wraps only by way of a wider one.
    const bool wraps = sizeof(a.x[0]) == 1 && !saturates;
    d.x[i] = wraps ? D(static_cast<long long>(sums[i].value)) : D(sums[i].value);
  }
}

}  // namespace nvcuda::wmma
