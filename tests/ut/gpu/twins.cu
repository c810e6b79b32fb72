// Kernels that are right, and that have one bug each when `bug` is set. The line that the report
// must name ends in the kernel's name, and the other line of a race in "rival of" and that name.
// `ws` starts unwritten, and the first element of `counters` as 0.
#include <cuda_fp16.h>

#define KERNEL(name) \
  __global__ void name(const float* x, float* y, float* ws, unsigned* counters, int n, bool bug)
#define THREAD threadIdx.x
#define ITEM (blockIdx.x * blockDim.x + threadIdx.x)

// Races in global memory.

KERNEL(scatter) {
  if (ITEM == 0) y[0] = 0;
  if (THREAD == 0 && bug) counters[0] += 1;  // scatter, rival of scatter
  if (THREAD == 0 && !bug) atomicAdd(counters, 1);
}

KERNEL(reads_the_next_block) {
  ws[ITEM] = x[ITEM];  // rival of reads_the_next_block
  __syncthreads();
  const unsigned source = bug && blockIdx.x ? ITEM - blockDim.x : ITEM ^ 1;
  y[ITEM] = ws[source];  // reads_the_next_block
}

KERNEL(overwrites_what_was_read) {
  ws[ITEM] = x[ITEM];
  __syncthreads();
  y[ITEM] = ws[ITEM | 32];  // rival of overwrites_what_was_read
  if (!bug) __syncthreads();
  ws[ITEM] = 0;  // overwrites_what_was_read
}

KERNEL(neighbouring_bytes) {
  unsigned char* bytes = reinterpret_cast<unsigned char*>(ws);
  bytes[ITEM] = 0xe5;                                     // rival of neighbouring_bytes
  if (bug && THREAD == 7) ws[blockIdx.x * 16 + 1] = 1.f;  // neighbouring_bytes
  y[ITEM] = bytes[ITEM] == 0xe5 ? x[ITEM] : 0;
}

KERNEL(different_values) {
  if (THREAD == 0) y[0] = bug ? blockIdx.x : 0;  // different_values, rival of different_values
}

KERNEL(block_scoped_atomic) {
  if (ITEM == 0) y[0] = 0;
  unsigned* counter = counters + (bug ? 0 : blockIdx.x);
  atomicAdd_block(counter, 1);  // block_scoped_atomic, rival of block_scoped_atomic
}

// Fences.

__device__ float sum_of(const volatile float* parts, int count) {
  float sum = 0;
  for (int i = 0; i < count; ++i) sum += parts[i];  // last_block, late_fence, block_fence
  return sum;
}

KERNEL(last_block) {
  __shared__ bool is_last;
  if (THREAD == 0) {
    ws[blockIdx.x] = x[blockIdx.x];  // rival of last_block
    if (!bug) __threadfence();
    is_last = atomicInc(counters, gridDim.x) == gridDim.x - 1;
  }
  __syncthreads();
  if (is_last && THREAD == 40) {
    y[0] = sum_of(ws, gridDim.x);
    counters[0] = 0;
  }
}

KERNEL(late_fence) {
  if (THREAD) return;
  ws[blockIdx.x] = x[blockIdx.x];  // rival of late_fence
  if (!bug) __threadfence();
  const unsigned ticket = atomicAdd(counters, 1);
  __threadfence();
  if (ticket == gridDim.x - 1) y[0] = sum_of(ws, gridDim.x);
}

KERNEL(block_fence) {
  if (THREAD) return;
  ws[blockIdx.x] = x[blockIdx.x];  // rival of block_fence
  bug ? __threadfence_block() : __threadfence();
  if (atomicAdd(counters, 1) == gridDim.x - 1) y[0] = sum_of(ws, gridDim.x);
}

// One thread's fence speaks for its block only after a barrier.
KERNEL(fence_for_the_block) {
  __shared__ unsigned ticket;
  ws[ITEM] = x[ITEM];  // rival of fence_for_the_block
  if (!bug) __syncthreads();
  if (THREAD == 0) {
    __threadfence();
    ticket = atomicAdd(counters, 1);
  }
  __syncthreads();
  if (ticket == gridDim.x - 1) {
    for (int i = THREAD; i < n; i += blockDim.x) y[i] = ws[i];  // fence_for_the_block
  }
}

KERNEL(ticket_by_shuffle) {
  if (THREAD >= 32) return;
  unsigned ticket = 0;
  if (THREAD == 0) {
    atomicAdd(counters + 1, unsigned(x[blockIdx.x]));  // rival of ticket_by_shuffle
    __threadfence();
    ticket = bug ? blockIdx.x : atomicAdd(counters, 1);
  }
  const bool is_last = __shfl_sync(~0u, ticket, 0) == gridDim.x - 1;
  if (is_last && THREAD == 5) y[0] = counters[1];  // ticket_by_shuffle
}

__device__ unsigned lock;

KERNEL(mutex) {
  if (ITEM == 0) y[0] = 0;
  if (THREAD % 32) return;
  while (atomicCAS(&lock, 0, 1)) {
  }
  counters[0] += 1;  // mutex, rival of mutex
  if (!bug) __threadfence();
  atomicExch(&lock, 0);
}

// The consumer starts first in one order, so it must give way.
KERNEL(volatile_flag) {
  __shared__ volatile int ready;
  __shared__ float message;
  if (THREAD == 0) ready = 0;
  __syncthreads();
  if (THREAD == 0) {
    while (!ready) {
    }
    if (blockIdx.x == 0) y[0] = message;  // volatile_flag
  } else if (THREAD == 32) {
    if (!bug) message = x[0];
    __threadfence_block();
    ready = 1;
    if (bug) message = x[0];  // rival of volatile_flag
  }
}

// Atomics beside plain accesses.

KERNEL(compare_and_swap) {
  if (ITEM == 0) y[0] = 0;
  unsigned old = counters[0];                       // compare_and_swap
  if (bug) ws[ITEM] = old, atomicAdd(counters, 1);  // rival of compare_and_swap
  for (unsigned seen; !bug && old < x[ITEM]; old = seen) {
    if ((seen = atomicCAS(counters, old, unsigned(x[ITEM]))) == old) break;
  }
}

KERNEL(reads_a_maximum_early) {
  __shared__ int best;
  if (THREAD == 0) best = 0;
  __syncthreads();
  atomicMax(&best, int(x[ITEM]));  // rival of reads_a_maximum_early
  if (!bug) __syncthreads();
  if (THREAD == blockDim.x - 1) y[blockIdx.x] = best;  // reads_a_maximum_early
}

// Warps.

KERNEL(warp_exchange) {
  __shared__ volatile float slots[64];
  slots[THREAD] = x[ITEM];  // rival of warp_exchange
  bug ? void(__ballot_sync(~0u, 1)) : __syncwarp();
  y[ITEM] = slots[THREAD ^ 1];  // warp_exchange
}

KERNEL(other_warp) {
  __shared__ float slots[64];
  slots[THREAD] = x[ITEM];  // rival of other_warp
  __syncwarp();
  y[ITEM] = slots[THREAD < 32 || !bug ? THREAD ^ 1 : THREAD - 32];  // other_warp
}

// The first warp produces for the second, and does not wait for it.
KERNEL(named_barrier) {
  __shared__ float slots[32];
  if (THREAD < 32) {
    if (bug) asm volatile("bar.arrive 1, 64;");
    slots[THREAD] = x[32 * blockIdx.x + THREAD];  // rival of named_barrier
    if (!bug) asm volatile("bar.arrive 1, 64;");
  } else {
    asm volatile("bar.sync 1, 64;");
    y[32 * blockIdx.x + THREAD - 32] = slots[THREAD - 32];  // named_barrier
  }
}

KERNEL(shuffles_from_the_gone) {
  const unsigned alive = 20, lane = THREAD % 32;
  if (lane >= alive) return;
  const float other = __shfl_down_sync(~0u, -x[ITEM], 4);  // shuffles_from_the_gone
  if (THREAD == 16 || THREAD == 0)
    y[2 * blockIdx.x + THREAD / 16] = bug || lane + 4 < alive ? fmaxf(other, -1) : -1;
}

KERNEL(active_lanes) {
  unsigned votes = 0;
  if (THREAD % 4 == 0) votes = __ballot_sync(bug ? ~0u : __activemask(), 1);  // active_lanes
  __syncthreads();
  if (ITEM == 0) y[0] = votes == 0x11111111;
}

// Memory that was never written.

KERNEL(unwritten_minimum) {
  __shared__ int parts[8];
  if (THREAD < (bug ? 7 : 8)) parts[THREAD] = -5;
  __syncthreads();
  int least = 0;
  for (int i = 0; i < 8; ++i) least = min(least, parts[i] / 1000000);  // unwritten_minimum
  if (ITEM == 0) y[0] = least;
}

// Of two reads of unwritten memory, only the second matters.
KERNEL(dropped_and_used) {
  __shared__ __half tile[64];
  if (THREAD < 32) tile[THREAD] = x[THREAD];
  __syncthreads();
  const float dropped = *static_cast<volatile unsigned*>(static_cast<void*>(tile + THREAD / 2 * 2));
  const float used = tile[bug ? THREAD : THREAD % 32];  // dropped_and_used
  y[ITEM] = n < 0 ? dropped : fmaxf(used, 1000);
}

KERNEL(unwritten_workspace) {
  if (!bug) ws[ITEM] = 0;
  y[ITEM] = fmaxf(ws[ITEM], x[ITEM]);  // unwritten_workspace
}

// Garbage may be copied to the workspace, but nothing that was computed from it.
KERNEL(spare_workspace) {
  __shared__ float tile[64];
  if (THREAD < 40) tile[THREAD] = x[ITEM];
  const float value = tile[THREAD];  // spare_workspace
  ws[ITEM] = bug ? value + 1 : value;
  y[ITEM] = x[ITEM];
}

KERNEL(adds_to_its_output) {
  if (!bug) y[ITEM] = 0;
  atomicAdd(y + ITEM, x[ITEM]);  // adds_to_its_output
}

KERNEL(unwritten_index) {
  __shared__ int where;
  if (THREAD == 0 && !bug) where = 0;
  __syncthreads();
  const int index = where;  // unwritten_index
  y[ITEM] = x[index + ITEM];
}

KERNEL(unwritten_best) {
  float best, unused;
  if (!bug) best = 0;
  for (int i = 0; i < n; ++i) best = fmaxf(best, x[i]);  // unwritten_best
  if (ITEM == 0) y[0] = best;
}

template <int N>
__device__ __noinline__ void clear(float (&sums)[N], int count) {
  for (int i = 0; i < count; ++i) sums[i] = 0;
}

KERNEL(unwritten_accumulators) {
  float sums[4];
  clear(sums, bug ? 3 : 4);
  for (int i = 0; i < 4; ++i) sums[i] += x[ITEM];  // unwritten_accumulators
  y[ITEM] = sums[3];
}

struct Padded {
  float value;
  long long index;
};

KERNEL(struct_padding) {
  Padded pair;
  pair.index = ITEM;
  if (!bug) pair.value = x[ITEM];
  __shared__ Padded pairs[64];
  pairs[THREAD] = pair;  // struct_padding
  __syncthreads();
  y[ITEM] = pairs[THREAD].value;
}

// Overruns and overflow.

__device__ __noinline__ void fill(float* to, int count) {
  while (count--) *to++ = 1;  // overruns_a_local
}

KERNEL(overruns_a_local) {
  float first[6] = {}, second[6] = {};
  fill(first, bug ? 7 : 6);
  y[ITEM] = x[ITEM] * first[5] + second[0];
}

KERNEL(reads_before_a_local) {
  const float weights[3] = {1, 2, 3};
  const float* last = weights + 2;
  y[ITEM] = x[ITEM] * last[bug ? -3 : -2];  // reads_before_a_local
}

__device__ float curve(__half2 pair) {
  float sum = 0;
  for (int i = 0; i < 3; ++i) sum = fmaxf(sum, float(pair.x) * i + float(pair.y) / (i + 1));
  return sum;
}

KERNEL(passes_a_struct) {
  const __half2* pairs = reinterpret_cast<const __half2*>(x);
  const float first = curve(pairs[ITEM + bug]);  // passes_a_struct
  y[ITEM] = first + curve(pairs[0]) < 0 ? 0 : x[ITEM];
}

KERNEL(overflows) {
  const int scale = n << 17, i = ITEM;
  const int index = bug ? i * scale / (scale + int(blockIdx.z)) : i;  // rival of overflows
  y[ITEM] = x[index];                                                 // overflows
}
