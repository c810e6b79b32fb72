// Kernels with one bug each. The tests find the guilty line by the comment that ends it.
#include "msops.cuh"

__global__ void reads_past_the_end(const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i + 1];  // reads_past_the_end
}

__global__ void writes_past_the_end(const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i <= n) y[i] = 0;  // writes_past_the_end
}

__global__ void misaligned_vector(const float* x, float* y, int n) {
  if (threadIdx.x == 3) {
    const float4 four = *reinterpret_cast<const float4*>(x + 1);  // misaligned_vector
    y[0] = four.x + four.w;
  }
}

__global__ void misaligned_pack(const float* x, float* y, int n) {
  if (threadIdx.x == 3) msops::store(y, msops::load<4>(x + 2));  // misaligned_pack
}

__global__ void overruns_static_shared(const float* x, float* y, int n) {
  __shared__ float tile[32], neighbour[32];
  float* cell = tile + (threadIdx.x + n) % 64;
  neighbour[threadIdx.x] = 0;
  *cell = x[threadIdx.x];  // overruns_static_shared
  __syncthreads();
  y[threadIdx.x] = tile[0] + neighbour[0];
}

__global__ void overruns_a_row(const float* x, float* y, int n) {
  __shared__ float tile[4][16];
  tile[0][threadIdx.x] = x[threadIdx.x];  // overruns_a_row
  __syncthreads();
  y[threadIdx.x] = tile[0][0];
}

template <class T> __global__ void overruns_dynamic_shared(const T* x, T* y, int n) {
  extern __shared__ __align__(16) unsigned char bytes[];
  T* tile = reinterpret_cast<T*>(bytes);
  tile[threadIdx.x] = x[threadIdx.x];  // overruns_dynamic_shared
}

__global__ void returns_before_the_barrier(const float* x, float* y, int n) {
  if (threadIdx.x >= 20) return;
  __syncthreads();
  y[threadIdx.x] = x[threadIdx.x];
}

__global__ void splits_the_barrier(const float* x, float* y, int n) {
  if (threadIdx.x < 16) {
    __syncthreads();
  } else {
    __syncthreads();  // splits_the_barrier
  }
}

__global__ void splits_the_warp(const float* x, float* y, int n) {
  if (threadIdx.x < 16) y[threadIdx.x] = __shfl_down_sync(~0u, x[0], 1);  // splits_the_warp
  __syncthreads();
}

__global__ void skips_the_tail(const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n / 32 * 32) y[i] = x[i];  // skips_the_tail
}

__global__ void forgets_the_barrier(const float* x, float* y, int n) {
  __shared__ float tile[32];
  tile[threadIdx.x] = x[threadIdx.x];
  // In the simulator's order of threads this reads the right value, so only a race check sees it.
  y[threadIdx.x] = tile[threadIdx.x / 2];  // forgets_the_barrier
}

__global__ void forgets_the_second_barrier(const float* x, float* y, int n) {
  __shared__ float tile[32];
  float sum = 0;
  for (int round = 0; round < n; ++round) {
    tile[threadIdx.x] = x[round];
    __syncthreads();
    sum += tile[0];  // forgets_the_second_barrier
  }
  y[threadIdx.x] = sum;
}

__global__ void writes_its_input(float* x, float* y, int n) {
  x[threadIdx.x] = 0;  // writes_its_input
}

__global__ void wild_pointer(const float* x, float* y, int n) {
  *reinterpret_cast<float*>(n * 64ull) = 1;  // wild_pointer
}

__global__ void divides_by_zero(const float* x, float* y, int n) {
  y[threadIdx.x] = n / (5 - int(threadIdx.x));  // divides_by_zero
}

__global__ void never_ends(const float* x, float* y, int n) {
  if (threadIdx.x == 2) for (unsigned i = 0; i != 1; i += 2) {}  // never_ends
}

__device__ __noinline__ float descend(int depth) {
  volatile float kept = depth;
  return depth ? descend(depth + 1) + kept : 0;
}

__global__ void recurses(const float* x, float* y, int n) { y[0] = descend(n); }

__global__ void __launch_bounds__(16, 2)
exceeds_its_bounds(float* x, float* y, int n) {  // exceeds_its_bounds
  y[threadIdx.x] = 0;
}

__global__ void asserts(const float* x, float* y, int n) {
  assert(threadIdx.x != 7);  // asserts
}

__global__ void reads_stale_shared(const float* x, float* y, int n) {
  __shared__ float kept[32];
  if (blockIdx.x == 0) kept[threadIdx.x] = 1;
  y[blockIdx.x * 32 + threadIdx.x] = kept[threadIdx.x];  // reads_stale_shared
}

template <int Floats> __global__ void hoards_shared(const float* x, float* y, int n) {
  __shared__ float tile[Floats];
  tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  y[threadIdx.x] = tile[n % 32];
}
