// Correct kernels that between them use what the simulator offers. They also run on a real GPU.
#include <mma.h>

#include "msops.cuh"

using namespace msops;

__global__ void coordinates(int* out) {
  const int block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
  const int thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  int* row = out + 6 * (block * blockDim.x * blockDim.y * blockDim.z + thread);
  row[0] = blockIdx.z, row[1] = blockIdx.y, row[2] = blockIdx.x;
  row[3] = threadIdx.z, row[4] = threadIdx.y, row[5] = threadIdx.x;
}

template <class T> __global__ void __launch_bounds__(1024) row_sums(const T* x, T* sums, int n) {
  __shared__ T partial[32];
  T sum = 0;
  for (int i = threadIdx.x; i < n; i += blockDim.x) sum += x[blockIdx.x * n + i];
  for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  sum = threadIdx.x < blockDim.x / 32 ? partial[threadIdx.x] : 0;
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

__global__ void warp_operations(int* out) {
  __shared__ unsigned char bytes[32];
  const int me = threadIdx.x;
  out[me] = __shfl_sync(~0u, me, 3, 8);
  out[32 + me] = __shfl_up_sync(~0u, me, 2, 16);
  out[64 + me] = __shfl_down_sync(~0u, me, 3, 8);
  out[96 + me] = __ballot_sync(~0u, me % 8 == 1);
  out[128 + me] = me < 4 ? __shfl_xor_sync(0xf, me, 1) : __all_sync(~0xfu, me > 3);
  bytes[me] = me;
  __syncwarp();
  out[160 + me] = bytes[31 - me];
  out[192 + me] = __syncthreads_count(me % 3 == 0);
}

__global__ void reverse(const float* x, float* y, int n) {
  extern __shared__ float staged[];
  for (int i = threadIdx.x; i < n; i += blockDim.x) staged[i] = x[i];
  __syncthreads();
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = staged[n - 1 - i];
}

template <class From, class To> __global__ void convert(const From* x, To* y, int n) {
  for (int i = grid_start<int>(); i < n; i += grid_step<int>()) y[i] = cast<To>(x[i]);
}

__global__ void halve(const float* x, float* y) {
  Pack<float> four = load<4>(x + 4 * threadIdx.x);
  for (int i = 0; i < four.size; ++i) four[i] *= 0.5f;
  store(y + 4 * threadIdx.x, four);
}

template <class Index> struct Divisions {
  short count;
  Divider<Index> by[12];
};

template <class Index>
__global__ void divide(const Index* x, Index* quotients, Index* remainders, Divisions<Index> all) {
  for (int i = 0; i < all.count; ++i) {
    Index n = x[threadIdx.x];
    remainders[i * blockDim.x + threadIdx.x] = all.by[i].peel(n);
    quotients[i * blockDim.x + threadIdx.x] = n;
  }
}

// c = a * transpose(b), for a of M x 32 and b of N x 32.
template <class T, int M, int N> __global__ void multiply(const T* a, const T* b, float* c) {
#if __CUDA_ARCH__ >= 800
  using namespace nvcuda::wmma;
  __shared__ __align__(32) T left[M * 32], right[N * 32];
  __shared__ __align__(32) float result[M * N];
  for (int i = threadIdx.x; i < M * 32; i += 32) left[i] = a[i];
  for (int i = threadIdx.x; i < N * 32; i += 32) right[i] = b[i];
  __syncwarp();
  fragment<matrix_a, M, N, 16, T, row_major> rows;
  fragment<matrix_b, M, N, 16, T, col_major> columns;
  fragment<accumulator, M, N, 16, float> sum;
  fill_fragment(sum, 0.0f);
  for (int k = 0; k < 32; k += 16) {
    load_matrix_sync(rows, left + k, 32);
    load_matrix_sync(columns, right + k, 32);
    mma_sync(sum, rows, columns, sum);
  }
  store_matrix_sync(result, sum, N, mem_row_major);
  __syncwarp();
  for (int i = threadIdx.x; i < M * N; i += 32) c[i] = result[i];
#endif
}

__global__ void greets(const float* absent, __nv_bfloat16 value, bool loud) {
  printf("thread %d has %.1f%s\n", threadIdx.x, absent ? *absent : widen(value), loud ? "!" : "");
}
