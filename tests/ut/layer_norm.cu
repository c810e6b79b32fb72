// A block for each row. The gains are float32 whatever the data is.
#include "msops.cuh"

using namespace msops;

template <class A>
__device__ A block_sum(A value) {
  __shared__ A parts[2];
  for (int step = 16; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
  __syncthreads();
  if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = value;
  __syncthreads();
  return parts[0] + parts[1];
}

template <class T>
__global__ void normalize(const T* x, const float* gain, T* y, float* mean, float* rstd,
                          int64 width) {
  x += blockIdx.x * width, y += blockIdx.x * width;
  float sum = 0, squares = 0;
  for (int64 i = threadIdx.x; i < width; i += blockDim.x) sum += widen(x[i]);
  const float centre = block_sum(sum) / width;
  for (int64 i = threadIdx.x; i < width; i += blockDim.x) {
    squares += (widen(x[i]) - centre) * (widen(x[i]) - centre);
  }
  const float scale = rsqrtf(block_sum(squares) / width + 1e-5f);
  for (int64 i = threadIdx.x; i < (WIDEST ? min(width, int64(WIDEST)) : width); i += blockDim.x) {
    y[i] = cast<T>((widen(x[i]) - centre) * scale * gain[i]);
  }
  if (threadIdx.x == 0) mean[blockIdx.x] = centre, rstd[blockIdx.x] = scale;
}
