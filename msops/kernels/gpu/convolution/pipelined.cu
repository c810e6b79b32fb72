// The product of implicit.cuh for half types, on the tensor cores of sm_80 and later.
//
// Packs go from global to shared memory by cp.async, two steps ahead of the one that is being
// multiplied, so a step needs one barrier and no thread holds a pack. Each of four warps keeps up
// to 64 x 64 sums: with less, reading the operands from shared memory would set the pace.
#include "implicit.cuh"

using namespace msops;

constexpr int kThreads = PIPELINE_THREADS, kTerms = PIPELINE_TERMS, kStages = PIPELINE_STAGES;
constexpr int kPack = 8;

DEVICE void copy_or_zero(unsigned to, const void* from, bool exists) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(exists ? 16 : 0));
}

template <int Left>
DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Left) : "memory");
  __syncthreads();
}

// One step of A or B in shared memory. Its lines run the way that its packs do: along the terms, or
// along the rows. The packs of a line are permuted, so that the same pack of eight lines, which
// ldmatrix reads at once, lies in eight different groups of banks.
template <int Rows, bool AlongK>
struct Operand {
  static constexpr int kLines = AlongK ? Rows : kTerms, kPacks = (AlongK ? kTerms : Rows) / kPack;
  static constexpr int kBytes = 16 * kLines * kPacks;

  // Up to eight neighbouring threads copy neighbouring packs. Each has a few rows and terms.
  static constexpr int kLanes = kPacks < 8 ? kPacks : 8;
  static constexpr int kOwnLines = kLines * kLanes / kThreads, kOwnPacks = kPacks / kLanes;
  static constexpr int rows = AlongK ? kOwnLines : kOwnPacks,
                       terms = AlongK ? kOwnPacks : kOwnLines;

  DEVICE static unsigned own_line(int i) { return threadIdx.x / kLanes + i * (kThreads / kLanes); }
  DEVICE static unsigned own_pack(int i) { return threadIdx.x % kLanes + i * kLanes; }
  DEVICE static int row(int i) { return AlongK ? own_line(i) : kPack * own_pack(i); }
  DEVICE static int term(int j) { return AlongK ? kPack * own_pack(j) : own_line(j); }

  DEVICE static unsigned place(unsigned line, unsigned pack) {
    return 16 * (line * kPacks + (pack ^ (line / (8 / kLanes) % kLanes)));
  }

  // Of the pack at row(i) and term(j). A thread's lines are all permuted alike.
  DEVICE static unsigned own_place(int i, int j) {
    const int line = (AlongK ? i : j) * (kThreads / kLanes), pack = (AlongK ? j : i) * kLanes;
    return place(own_line(0), own_pack(0)) + 16 * (line * kPacks + pack);
  }

  // Four matrices of 8 x 8. Each group of eight lanes names the corner of one.
  DEVICE static void read(unsigned (&r)[4], unsigned start, unsigned row, unsigned term) {
    const unsigned line = (AlongK ? row : term) + threadIdx.x % 8;
    const unsigned from = start + place(line, (AlongK ? term : row) / kPack);
    if constexpr (AlongK) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                   : "r"(from));
    } else {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                   : "r"(from));
    }
  }
};

// Adds the product of 16 x 16 and 16 x 8 to 16 x 8 sums.
template <class T>
DEVICE void multiply_add(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  if constexpr (is_same<T, __half>) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
}

template <class T, int BM, int BN, class A, class B>
struct WarpSums {
  static constexpr int kAcross = BN >= 64 ? 2 : 1, kDown = kThreads / 32 / kAcross;
  static constexpr int FM = BM / kDown / 16, FN = BN / kAcross / 16;

  float sums[FM][2 * FN][4] = {};

  DEVICE static unsigned row(int i) { return (threadIdx.x / 32 / kAcross * FM + i) * 16; }
  DEVICE static unsigned column(int j) { return (threadIdx.x / 32 % kAcross * FN + j) * 16; }

  DEVICE void multiply(unsigned a_start, unsigned b_start) {
    const unsigned odd = threadIdx.x & 8, late = (threadIdx.x & 16) / 2;
#pragma unroll
    for (int k = 0; k < kTerms; k += 16) {
      unsigned a[FM][4], b[FN][4];
#pragma unroll
      for (int i = 0; i < FM; ++i) A::read(a[i], a_start, row(i) + odd, k + late);
#pragma unroll
      for (int j = 0; j < FN; ++j) B::read(b[j], b_start, column(j) + late, k + odd);
#pragma unroll
      for (int i = 0; i < FM; ++i) {
#pragma unroll
        for (int j = 0; j < FN; ++j) {
          multiply_add<T>(sums[i][2 * j], a[i], b[j][0], b[j][1]);
          multiply_add<T>(sums[i][2 * j + 1], a[i], b[j][2], b[j][3]);
        }
      }
    }
  }

  // A lane holds two neighbouring columns of rows that are eight apart.
  DEVICE void unload(float* stage, bool by_columns, int pad) const {
#pragma unroll
    for (int f = 0; f < FM * 2 * FN * 2; ++f) {
      const int i = f / (4 * FN), j = f / 2 % (2 * FN), half = f % 2;
      const int m = row(i) + 8 * half + threadIdx.x % 32 / 4;
      const int n = column(0) + 8 * j + threadIdx.x % 4 * 2;
      const Pack<float, 2> pair{{sums[i][j][2 * half], sums[i][j][2 * half + 1]}};
      if (by_columns) {
        stage[n * (BM + pad) + m] = pair[0];
        stage[(n + 1) * (BM + pad) + m] = pair[1];
      } else {
        store(stage + m * (BN + pad) + n, pair);
      }
    }
  }
};

// Its parameters are those of conv_gemm.
template <Pass P, class T, int BM, int BN, bool Planar>
__global__ void __launch_bounds__(kThreads, BN > 64 ? 2 : 3)
    conv_pipelined(const T* __restrict__ a, const T* __restrict__ b, const T* __restrict__ image,
                   const T* __restrict__ matrix, const T* __restrict__ bias,
                   const T* __restrict__ residual, T* __restrict__ result,
                   float* __restrict__ partials, const Conv<int> c, const Gemm g CHAIN_PARAMETERS) {
  using A = Operand<BM, Problem<P, Planar>::kAAlongK>;
  using B = Operand<BN, Problem<P, Planar>::kBAlongK>;
  constexpr int kStageBytes = A::kBytes + B::kBytes;
  static_assert(4 * BM * (BN + 8) <= kStages * kStageBytes);
  extern __shared__ __align__(128) float staged[];
  __shared__ int result_rows[BM];
  const unsigned start = __cvta_generic_to_shared(staged);

  for (int item = blockIdx.x; item < g.tiles.size; item += gridDim.x) {
    const Site<int> tile = g.tiles.locate(item);
    const Problem<P, Planar> problem(c, g, tile);
    const int first_m = tile.w * BM, first_n = tile.inner * BN;
    const int first_k = tile.outer * g.split_length;
    const int end_k = min(first_k + g.split_length, problem.terms());

    Reach a_rows[A::rows];
    int b_rows[B::rows];
#pragma unroll
    for (int i = 0; i < A::rows; ++i) a_rows[i] = problem.a_row(first_m + A::row(i));
#pragma unroll
    for (int i = 0; i < B::rows; ++i) b_rows[i] = problem.b_row(first_n + B::row(i));

    const auto fetch = [&](int k, unsigned to) {
#pragma unroll
      for (int j = 0; j < A::terms; ++j) {
        const Reach term = problem.a_term(k + A::term(j));
#pragma unroll
        for (int i = 0; i < A::rows; ++i) {
          const bool exists = problem.meet(a_rows[i], term);
          copy_or_zero(to + A::own_place(i, j),
                       image + (exists ? a_rows[i].offset + term.offset : 0), exists);
        }
      }
#pragma unroll
      for (int j = 0; j < B::terms; ++j) {
        const int term = problem.b_term(k + B::term(j));
#pragma unroll
        for (int i = 0; i < B::rows; ++i) {
          const int offset = b_rows[i] + term;
          copy_or_zero(to + A::kBytes + B::own_place(i, j), matrix + max(offset, 0), offset >= 0);
        }
      }
    };

    for (int m = threadIdx.x; m < BM; m += kThreads) {
      result_rows[m] = problem.result_row(first_m + m);
    }
    WarpSums<T, BM, BN, A, B> warp;
    // The first rounds only fill the stages. A round writes the one that the last round has read.
    unsigned written = 0;
#pragma unroll 1
    for (int k = first_k - (kStages - 1) * kTerms; k < end_k; k += kTerms) {
      wait_for_copies<kStages - 2>();
      const int ahead = k + (kStages - 1) * kTerms;
      if (ahead < end_k) fetch(ahead, start + written);
      asm volatile("cp.async.commit_group;");
      written = written == (kStages - 1) * kStageBytes ? 0 : written + kStageBytes;
      if (k >= first_k) warp.multiply(start + written, start + written + A::kBytes);
    }
    wait_for_copies<0>();

    const int pad = g.by_columns ? 4 : 8;  // Either way, a warp's stores meet no bank twice.
    warp.unload(staged, g.by_columns, pad);
    __syncthreads();
    const Epilogue<T> epilogue{bias, residual, result, c.relu != 0, {CHAIN_ARGUMENTS}};
    finish_tile<BM, BN, kThreads>(problem, tile, staged, pad, result_rows, a, b, epilogue,
                                  partials);
    __syncthreads();
  }
}
