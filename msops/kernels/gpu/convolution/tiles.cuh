// The two ways in which a block multiplies tiles: fused multiply-adds, and tensor cores.
//
// A step multiplies BM rows of A by BN rows of B, over BK terms. An operand arrives as 128-bit
// packs that run either along k or along its rows. `put` lays a pack into shared memory,
// `multiply` adds the step's product to the registers, and `unload` writes those out by rows or
// by columns.
#pragma once

// mma.h needs a header that PyTorch's CUDA wheels leave out.
#if defined(MSOPS_SIMULATOR) || __has_include(<crt/mma.h>)
#define HAS_WMMA
#include <mma.h>
#endif

#include "../sliding/sliding.cuh"

namespace msops {

constexpr int kStagePad = 4;

// Each thread keeps 8 rows by several columns of the result.
template <class T, int BM, int BN, int BK, int THREADS, bool AAlongK, bool BAlongK>
struct FmaTiles {
  using A = Accumulator<T>;
  static constexpr int V = Pack<T>::size;
  static constexpr int kDown = BM / 8, kAcross = THREADS / kDown;
  static constexpr int TN = BN / kAcross, kRun = TN < 4 ? TN : 4;

  struct alignas(32) Operands {
    T a[BK][BM + V], b[BK][BN + V];
  };

  A sums[8][TN] = {};

  // Terms that are eight apart would start in the same bank, so their rows swap in eights.
  template <bool AlongK> DEVICE static int swapped(int row, int k) {
    return AlongK && BK > 8 ? row ^ (k & 8) : row;
  }

  template <bool AlongK, int Pitch>
  DEVICE static void put(T (&tile)[BK][Pitch], int row, int k, const uint4& words) {
    const Pack<T> pack = same_bits<Pack<T>>(words);
    if constexpr (AlongK) {
#pragma unroll
      for (int i = 0; i < V; ++i) tile[k + i][swapped<true>(row, k)] = pack[i];
    } else {
      store(&tile[k][row], pack);
    }
  }

  // A thread's rows and columns come in runs, so that a warp's loads meet no bank twice.
  DEVICE static int row(int i) { return (i / 4 * kDown + threadIdx.x / kAcross) * 4 + i % 4; }
  DEVICE static int column(int j) {
    return (j / kRun * kAcross + threadIdx.x % kAcross) * kRun + j % kRun;
  }

  DEVICE void multiply(const Operands& tiles) {
#pragma unroll
    for (int k = 0; k < BK; ++k) {
      Pack<A, 4> a[2];
      Pack<A, kRun> b[TN / kRun];
#pragma unroll
      for (int i = 0; i < 8; i += 4) {
        a[i / 4] = cast_pack<A>(load<4>(&tiles.a[k][swapped<AAlongK>(row(i), k)]));
      }
#pragma unroll
      for (int j = 0; j < TN; j += kRun) {
        b[j / kRun] = cast_pack<A>(load<kRun>(&tiles.b[k][swapped<BAlongK>(column(j), k)]));
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
#pragma unroll
        for (int j = 0; j < TN; ++j) {
          sums[i][j] = fma(a[i / 4][i % 4], b[j / kRun][j % kRun], sums[i][j]);
        }
      }
    }
  }

  DEVICE void unload(A* stage, bool by_columns) const {
    if (by_columns) {
#pragma unroll
      for (int i = 0; i < 8; i += 4) {
#pragma unroll
        for (int j = 0; j < TN; ++j) {
          const Pack<A, 4> run{{sums[i][j], sums[i + 1][j], sums[i + 2][j], sums[i + 3][j]}};
          store(stage + column(j) * (BM + kStagePad) + row(i), run);
        }
      }
    } else {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
#pragma unroll
        for (int j = 0; j < TN; j += kRun) {
          Pack<A, kRun> run;
#pragma unroll
          for (int l = 0; l < kRun; ++l) run[l] = sums[i][j + l];
          store(stage + row(i) * (BN + kStagePad) + column(j), run);
        }
      }
    }
  }
};

#ifdef HAS_WMMA

// Each warp keeps a few 16 x 16 fragments of the result. Operands stay as they arrive.
template <class T, int BM, int BN, int BK, int THREADS, bool AAlongK, bool BAlongK>
struct WmmaTiles {
  static constexpr int V = Pack<T>::size;
  static constexpr int kAcross = BN >= 64 ? 2 : 1, kDown = THREADS / 32 / kAcross;
  static constexpr int FM = BM / kDown / 16, FN = BN / kAcross / 16;
  static constexpr int kPitchA = (AAlongK ? BK : BM) + V, kPitchB = (BAlongK ? BK : BN) + V;

  template <class Use, class Order = void, class Element = T>
  using Fragment = nvcuda::wmma::fragment<Use, 16, 16, 16, Element, Order>;
  template <bool ByRows>
  using Order = Either<ByRows, nvcuda::wmma::row_major, nvcuda::wmma::col_major>;

  struct alignas(32) Operands {
    alignas(32) T a[AAlongK ? BM : BK][kPitchA];
    alignas(32) T b[BAlongK ? BN : BK][kPitchB];
  };

  Fragment<nvcuda::wmma::accumulator, void, float> sums[FM][FN];

  DEVICE WmmaTiles() {
#pragma unroll
    for (int i = 0; i < FM * FN; ++i) nvcuda::wmma::fill_fragment(sums[i / FN][i % FN], 0.0f);
  }

  template <bool AlongK, class Tile> DEVICE static auto place(Tile& tile, int row, int k) {
    return AlongK ? &tile[row][k] : &tile[k][row];
  }

  template <bool AlongK, class Tile>
  DEVICE static void put(Tile& tile, int row, int k, const uint4& words) {
    *reinterpret_cast<uint4*>(place<AlongK>(tile, row, k)) = words;
  }

  DEVICE static int row(int i) { return (threadIdx.x / 32 / kAcross * FM + i) * 16; }
  DEVICE static int column(int j) { return (threadIdx.x / 32 % kAcross * FN + j) * 16; }

  DEVICE void multiply(const Operands& tiles) {
    using namespace nvcuda::wmma;
#pragma unroll
    for (int k = 0; k < BK; k += 16) {
      Fragment<matrix_a, Order<AAlongK>> a[FM];
      Fragment<matrix_b, Order<!BAlongK>> b[FN];
#pragma unroll
      for (int i = 0; i < FM; ++i) {
        load_matrix_sync(a[i], place<AAlongK>(tiles.a, row(i), k), kPitchA);
      }
#pragma unroll
      for (int j = 0; j < FN; ++j) {
        load_matrix_sync(b[j], place<BAlongK>(tiles.b, column(j), k), kPitchB);
      }
#pragma unroll
      for (int i = 0; i < FM; ++i) {
#pragma unroll
        for (int j = 0; j < FN; ++j) mma_sync(sums[i][j], a[i], b[j], sums[i][j]);
      }
    }
  }

  DEVICE void unload(float* stage, bool by_columns) const {
    using namespace nvcuda::wmma;
    constexpr int kRow = BN + kStagePad, kColumn = BM + kStagePad;
#pragma unroll
    for (int f = 0; f < FM * FN; ++f) {
      const int i = f / FN, j = f % FN;
      if (by_columns) {
        store_matrix_sync(stage + column(j) * kColumn + row(i), sums[i][j], kColumn, mem_col_major);
      } else {
        store_matrix_sync(stage + row(i) * kRow + column(j), sums[i][j], kRow, mem_row_major);
      }
    }
  }
};

// Tensor cores multiply bfloat16 from sm_80 on. float32 never goes through them: they would round
// its operands to TF32.
template <class T>
constexpr bool kHasTensorCores = is_same<T, __half> || (is_half<T> && __CUDA_ARCH__ >= 800);

template <class T, int BM, int BN, int BK, int THREADS, bool AAlongK, bool BAlongK>
using Tiles = Either<kHasTensorCores<T>, WmmaTiles<T, BM, BN, BK, THREADS, AAlongK, BAlongK>,
                     FmaTiles<T, BM, BN, BK, THREADS, AAlongK, BAlongK>>;

#else

template <class T, int BM, int BN, int BK, int THREADS, bool AAlongK, bool BAlongK>
using Tiles = FmaTiles<T, BM, BN, BK, THREADS, AAlongK, BAlongK>;

#endif

}  // namespace msops
