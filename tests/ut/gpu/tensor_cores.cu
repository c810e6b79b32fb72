// Tensor-core kernels in inline PTX. The fragments are indexed as NVIDIA's PTX manual draws them.
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <mma.h>

#ifndef STAGES_LEFT  // How many groups of copies may still be in flight when a stage is read.
#define STAGES_LEFT 1
#endif
#ifndef BARRIER
#define BARRIER __syncthreads()
#endif

#define LDMATRIX_X4(modifier, r, address)                                                     \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])                               \
               : "r"(address))

__device__ unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

__device__ void copy_async(void* to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;\n" ::"r"(shared_address(to)),
               "l"(from), "r"(bytes));
}

// c (32 x 16) = a (32 x k) b (k x 16), by two warps through three stages of 16 along k. A's rows
// are `stride` long, and what lies past k in them must not count.
__global__ void pipelined(const __half* a, const __half* b, float* c, int k, int stride) {
  extern __shared__ __align__(16) __half left[][32][16];
  __shared__ __align__(16) __half right[3][16][16];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, steps = (k + 15) / 16;
  const auto fetch = [&](int step) {
    const int row = threadIdx.x / 2, column = threadIdx.x % 2 * 8, first = 16 * step;
    if (step < steps) {
      copy_async(&left[step % 3][row][column], a + row * stride + first + column,
                 2 * max(0, min(8, k - first - column)));
      if (row < 16) {
        copy_async(&right[step % 3][row][column], b + (first + row) * 16 + column,
                   first + row < k ? 16 : 0);
      }
    }
    asm volatile("cp.async.commit_group;");
  };
  fetch(0);
  fetch(1);
  float sums[2][4] = {};
  for (int step = 0; step < steps; ++step) {
    asm volatile("cp.async.wait_group %0;" ::"n"(STAGES_LEFT) : "memory");
    BARRIER;
    fetch(step + 2);
    unsigned rows[4], columns[4];
    const unsigned tile = shared_address(&left[step % 3][16 * warp + lane % 16][lane / 16 * 8]);
    LDMATRIX_X4("", rows, tile);  // reads a stage
    LDMATRIX_X4(".trans", columns, shared_address(&right[step % 3][lane % 16][lane / 16 * 8]));
    for (int n = 0; n < 2; ++n) {
      asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
          "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
          : "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])
          : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "r"(columns[2 * n]),
            "r"(columns[2 * n + 1]));
    }
  }
  for (int i = 0; i < 8; ++i) {
    const int row = 16 * warp + lane / 4 + i / 2 % 2 * 8, column = i / 4 * 8 + lane % 4 * 2 + i % 2;
    c[row * 16 + column] = sums[i / 4][i % 4];
  }
}

// Four 8 x 8 matrices go in. Out come each lane's registers after several loads, and a transpose.
__global__ void matrices(const unsigned* x, unsigned* held, unsigned* transposed) {
  __shared__ __align__(16) unsigned tile[32][4];
  const int lane = threadIdx.x;
  __pipeline_memcpy_async(tile[lane], x + 4 * lane, 16);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncwarp();
  unsigned r[4], *out = held + 8 * lane;
  LDMATRIX_X4("", r, shared_address(tile[lane]));
  for (int i = 0; i < 4; ++i) out[i] = r[i];
  asm("ldmatrix.sync.aligned.x2.trans.m8n8.shared::cta.b16 {%0, %1}, [%2 + 256];"
      : "=r"(out[4]), "=r"(out[5])
      : "r"(shared_address(tile[lane % 16])));
  asm("ldmatrix.sync.aligned.m8n8.x1.b16 {%0}, [%1];" : "=r"(out[6]) : "l"(tile[7 - lane % 8]));
  asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(out[7]) : "r"(r[1]));
  __syncwarp();
#if __CUDA_ARCH__ >= 900
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                   shared_address(tile[lane])),
               "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3])
               : "memory");
#endif
  __syncwarp();
  for (int i = 0; i < 4; ++i) transposed[4 * lane + i] = tile[lane][i];
}

template <int Count, class T>
__device__ T* staged(T* to, const T* from) {
  for (int i = threadIdx.x; i < Count; i += 32) to[i] = from[i];
  __syncwarp();
  return to;
}

// d = transpose(a) b + c, for a of K x M and b of K x N, with c and d stored by columns.
template <class Use, class T, class Sum, int M, int N, int K>
__device__ void add_product(const T* a, const T* b, const Sum* c, Sum* d) {
  using namespace nvcuda::wmma;
  __shared__ __align__(32) T factors[2][256];
  __shared__ __align__(32) Sum sums[M * N];
  fragment<matrix_a, M, N, K, Use, col_major> left;
  fragment<matrix_b, M, N, K, Use, row_major> right;
  fragment<accumulator, M, N, K, Sum> sum;
  load_matrix_sync(left, staged<K * M>(factors[0], a), M);
  load_matrix_sync(right, staged<K * N>(factors[1], b), N);
  load_matrix_sync(sum, staged<M * N>(sums, c), M, mem_col_major);
  mma_sync(sum, left, right, sum);
  store_matrix_sync(sums, sum, M, mem_col_major);
  __syncwarp();
  staged<M * N>(d, sums);
}

__global__ void wmma_float32(const float* a, const float* b, const float* c, float* d) {
  add_product<nvcuda::wmma::precision::tf32, float, float, 16, 16, 8>(a, b, c, d);
}

__global__ void wmma_float64(const double* a, const double* b, const double* c, double* d) {
  add_product<double, double, double, 8, 8, 4>(a, b, c, d);
}

__global__ void wmma_int8(const signed char* a, const signed char* b, const int* c, int* d) {
  add_product<signed char, signed char, int, 16, 16, 16>(a, b, c, d);
}
