// The product of implicit.cuh, with its packs passing through registers.
#include "implicit.cuh"
#include "tiles.cuh"

using namespace msops;

// Shares out the packs of an operand's tile. In every step a thread loads from one term and the
// same few rows, so it works out each row once for the tile and only one term for each step.
template <int V, int Rows, int BK, int THREADS, bool AlongK> struct Loader {
  static constexpr int kLanes = AlongK ? BK / V : THREADS / BK;
  static constexpr int kApart = AlongK ? THREADS / kLanes : kLanes * V;
  static constexpr int count = (Rows + kApart - 1) / kApart;

  DEVICE static int term() { return AlongK ? threadIdx.x % kLanes * V : threadIdx.x / kLanes; }
  DEVICE static int row(int i) {
    return i * kApart + (AlongK ? threadIdx.x / kLanes : threadIdx.x % kLanes * V);
  }
  DEVICE static bool has(int i) { return Rows % kApart == 0 || row(i) < Rows; }
};

// The threads that must fit on one multiprocessor, which allows each 255 registers, 168 or 128.
template <class T, int Sums>
constexpr int resident_threads =
    sizeof(T) == 8 ? 256 : Sums * sizeof(Accumulator<T>) > 128 ? 384 : 512;

// `a` and `b` are the operator's own inputs, and `image` and `matrix` the operands A and B.
// With `partials`, each split of the terms writes its own array there for conv_add_splits.
template <Pass P, class T, int BM, int BN, int BK, int THREADS, bool Planar>
__global__ void __launch_bounds__(THREADS, (resident_threads<T, BM * BN / THREADS>) / THREADS)
conv_gemm(const T* __restrict__ a, const T* __restrict__ b, const T* __restrict__ image,
          const T* __restrict__ matrix, const T* __restrict__ bias, const T* __restrict__ residual,
          T* __restrict__ result, Accumulator<T>* __restrict__ partials, const Conv<int> c,
          const Gemm g CHAIN_PARAMETERS) {
  using A = Accumulator<T>;
  constexpr int V = Pack<T>::size;
  constexpr bool kAAlongK = Problem<P, Planar>::kAAlongK, kBAlongK = Problem<P, Planar>::kBAlongK;
  using Math = Tiles<T, BM, BN, BK, THREADS, kAAlongK, kBAlongK>;
  using LoadA = Loader<V, BM, BK, THREADS, kAAlongK>;
  using LoadB = Loader<V, BN, BK, THREADS, kBAlongK>;
  // With room for two sets of operands, a step needs one barrier and not two.
  constexpr int kSets = 2 * sizeof(typename Math::Operands) < 46 * 1024 ? 2 : 1;
  union Shared {
    typename Math::Operands operands[kSets];
    A stage[BM * BN + (BM > BN ? BM : BN) * kStagePad];
  };
  __shared__ __align__(32) unsigned char bytes[sizeof(Shared)];
  __shared__ int result_rows[BM];
  Shared& shared = *reinterpret_cast<Shared*>(bytes);

  for (int item = blockIdx.x; item < g.tiles.size; item += gridDim.x) {
    const Site<int> tile = g.tiles.locate(item);
    const Problem<P, Planar> problem(c, g, tile);
    const int first_m = tile.w * BM, first_n = tile.inner * BN;
    const int first_k = tile.outer * g.split_length;
    const int end_k = min(first_k + g.split_length, problem.terms());

    Reach a_rows[LoadA::count];
    int b_rows[LoadB::count];
#pragma unroll
    for (int i = 0; i < LoadA::count; ++i) a_rows[i] = problem.a_row(first_m + LoadA::row(i));
#pragma unroll
    for (int i = 0; i < LoadB::count; ++i) b_rows[i] = problem.b_row(first_n + LoadB::row(i));

    // The next step's packs travel to registers while this step's are multiplied.
    uint4 a_packs[LoadA::count], b_packs[LoadB::count];
    const auto fetch = [&](int k) {
      const Reach a_term = problem.a_term(k + LoadA::term());
      const int b_term = problem.b_term(k + LoadB::term());
#pragma unroll
      for (int i = 0; i < LoadA::count; ++i) {
        a_packs[i] = load_or_zero(image, a_rows[i].offset + a_term.offset,
                                  LoadA::has(i) && problem.meet(a_rows[i], a_term));
      }
#pragma unroll
      for (int i = 0; i < LoadB::count; ++i) {
        const int offset = b_rows[i] + b_term;
        b_packs[i] = load_or_zero(matrix, offset, LoadB::has(i) && offset >= 0);
      }
    };

    Math math;
    fetch(first_k);
    for (int m = threadIdx.x; m < BM; m += THREADS) {
      result_rows[m] = problem.result_row(first_m + m);
    }
#pragma unroll 1
    for (int k = first_k, set = 0; k < end_k; k += BK, set ^= kSets - 1) {
      typename Math::Operands& tiles = shared.operands[set];
#pragma unroll
      for (int i = 0; i < LoadA::count; ++i) {
        if (!LoadA::has(i)) continue;
        Math::template put<kAAlongK>(tiles.a, LoadA::row(i), LoadA::term(), a_packs[i]);
      }
#pragma unroll
      for (int i = 0; i < LoadB::count; ++i) {
        if (!LoadB::has(i)) continue;
        Math::template put<kBAlongK>(tiles.b, LoadB::row(i), LoadB::term(), b_packs[i]);
      }
      __syncthreads();
      if (k + BK < end_k) fetch(k + BK);
      math.multiply(tiles);
      if (kSets == 1) __syncthreads();
    }
    if (kSets == 2) __syncthreads();
    math.unload(shared.stage, g.by_columns);
    __syncthreads();

    const Epilogue<T> epilogue{bias, residual, result, c.relu != 0, {CHAIN_ARGUMENTS}};
    finish_tile<BM, BN, THREADS>(problem, tile, shared.stage, kStagePad, result_rows, a, b,
                                 epilogue, partials);
    __syncthreads();
  }
}
