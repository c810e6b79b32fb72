// Kernels that are right on small inputs in the usual order of threads. Each has a thread an item.
#define KERNEL(name) __global__ void name(const float* x, float* y, int* counter, int n)
#define ITEM int((blockIdx.x + blockIdx.y) * blockDim.x + threadIdx.x)

KERNEL(copy) {
  if (ITEM < n) y[ITEM] = x[ITEM];
}

KERNEL(truncates) {
  if (ITEM < n) y[ITEM] = int(x[ITEM]);
}

KERNEL(drops_nan) {
  if (ITEM < n) y[ITEM] = fmaxf(x[ITEM], 0);
}

KERNEL(overflows) {
  if (ITEM < n) y[ITEM] = x[ITEM * n / (n + int(blockIdx.z))];
}

KERNEL(takes_a_slot) {
  if (ITEM < n) y[atomicAdd(counter, 1)] = x[ITEM];
}

KERNEL(adds_to_its_own) {
  if (ITEM < n) atomicAdd(&y[ITEM], x[ITEM]);
}

KERNEL(sums) {
  if (ITEM < n) atomicAdd(y, fabsf(x[ITEM]));
}

KERNEL(counts) {
  if (ITEM < n && x[ITEM] > 0) atomicAdd(y, 1.0f);
}
