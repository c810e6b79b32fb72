// Kernels whose counts can be worked out by hand. The tests find a line by the comment that ends
// it.
#include "msops.cuh"

template <int Pad>
__global__ void transpose(const float* x, float* y, int n) {
  __shared__ float tile[32][32 + Pad];
  const int left = blockIdx.x * 32, top = blockIdx.y * 32;
  for (int row = threadIdx.y; row < 32; row += blockDim.y) {
    tile[row][threadIdx.x] = x[(top + row) * n + left + threadIdx.x];  // by rows
  }
  __syncthreads();
  for (int row = threadIdx.y; row < 32; row += blockDim.y) {
    y[(left + row) * n + top + threadIdx.x] = tile[threadIdx.x][row];  // by columns
  }
}

template <class Item>
__global__ void gather(const unsigned char* x, unsigned char* y, int first, int step) {
  const Item item = reinterpret_cast<const Item*>(x)[first + threadIdx.x * step];
  reinterpret_cast<Item*>(y)[threadIdx.x] = item;
}

template <class Item>
__global__ void banks(const int* where, int* y) {
  __shared__ Item items[1024];
  for (int i = threadIdx.x; i < 1024; i += 32) items[i] = Item{};
  __syncthreads();
  const Item item = items[where[threadIdx.x]];  // lookup
  y[threadIdx.x] = item.x;
}

struct Word {
  int x;
};

struct Short {
  short x;
};

__global__ void sums_a_vector(const float* x, float* y) {
  const float4 four = reinterpret_cast<const float4*>(x)[threadIdx.x];
  const auto pack = msops::load<4>(x + 128 + 4 * threadIdx.x);
  y[threadIdx.x] = four.x + four.y + four.z + four.w + pack[0] + pack[3];
}

__global__ void histogram(const int* x, int* y) {
  __shared__ int bins[32];
  bins[threadIdx.x] = 0;
  __syncthreads();
  atomicAdd(&bins[x[threadIdx.x]], 1);  // counts
  __syncthreads();
  y[threadIdx.x] = bins[threadIdx.x];
}

__device__ __noinline__ float fetch(const float* from) { return *from; }

// In each round, another quarter of the lanes has work.
__global__ void takes_turns(const float* x, float* y, int rounds) {
  float sum = 0;
  for (int round = 0; round < rounds; ++round) {
    if (threadIdx.x / 8 == round % 4) {            // whose turn
      sum += fetch(x + 32 * round + threadIdx.x);  // own turn
    }
    sum += fetch(x + 32 * round + threadIdx.x);  // every turn
  }
  y[threadIdx.x] = sum;  // after the turns
}

__global__ void ragged(const float* x, float* y, int rounds) {
  float sum = 0;
  for (int round = 0; round < rounds; ++round) {
    for (int i = 0; i <= threadIdx.x / 16; ++i) sum += x[32 * i + threadIdx.x];  // inner
    sum += x[64 + 32 * round + threadIdx.x];                                     // outer
  }
  if (threadIdx.x >= 16) {
    if (threadIdx.x >= 24) return;
    sum += x[0];
  }
  y[threadIdx.x] = sum;  // survivors
}
