// Optimizer updates, as infer/optimizer.py defines them, for several weights in one launch.
#include "../sliding/sliding.cuh"

using namespace msops;

constexpr int kRun = 4;

enum Rule { kSgd, kMomentum, kAdam };

// Weight i has `sizes[i]` elements, and the blocks from `starts[i]` on.
struct Update {
  int64 sizes[MOST_WEIGHTS], starts[MOST_WEIGHTS];
  double gradient_scale, weight_decay, dampening, beta1, beta2, epsilon;
  bool nesterov;
};

// A rule that keeps less state has nulls for the rest.
template <class T, class A = Accumulator<T>>
struct Tensors {
  const T *weight, *gradient;
  const A *first, *second;
  T* new_weight;
  A *new_first, *new_second;
};

template <class A>
struct Factors {
  A rate, scale, decay, keep_first, add_first, keep_second, add_second, epsilon;
  bool nesterov;
};

template <Rule R, class A>
__device__ __forceinline__ Factors<A> factors_of(const Update& update, const float* lr,
                                                 const float* momentum, const int* step) {
  double rate = *lr, keep = update.beta1, add = 1 - update.beta1;
  if constexpr (R == kMomentum) {
    keep = *momentum;
    add = *step == 0 ? 1 : 1 - update.dampening;
  } else if constexpr (R == kAdam) {
    const double t = *step + 1.0;
    rate = rate * sqrt(1 - pow(update.beta2, t)) / (1 - pow(update.beta1, t));
  }
  return {A(rate),         A(update.gradient_scale), A(update.weight_decay), A(keep),        A(add),
          A(update.beta2), A(1 - update.beta2),      A(update.epsilon),      update.nesterov};
}

// As whole words, or the compiler splits a store through one of many pointers.
template <class T, int N>
__device__ __forceinline__ void put(T* to, const Pack<T, N>& run) {
  if constexpr (sizeof run == 16) {
    __stwb(reinterpret_cast<uint4*>(to), same_bits<uint4>(run));
  } else if constexpr (sizeof run == 8) {
    __stwb(reinterpret_cast<uint2*>(to), same_bits<uint2>(run));
  } else {
    store(to, run);
  }
}

template <Rule R, int N, class T, class A>
__device__ __forceinline__ void update_run(const Tensors<T>& at, int64 index, const Factors<A>& f) {
  Pack<T, N> weights = load<N>(at.weight + index);
  const Pack<T, N> gradients = load<N>(at.gradient + index);
  Pack<A, N> first, second;
  if constexpr (R != kSgd) first = load<N>(at.first + index);
  if constexpr (R == kAdam) second = load<N>(at.second + index);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const A weight = widen(weights[i]);
    A g = widen(gradients[i]) * f.scale;
    if (f.decay != 0) g += weight * f.decay;
    A direction = g;
    if constexpr (R != kSgd) direction = first[i] = f.keep_first * first[i] + f.add_first * g;
    if constexpr (R == kMomentum) {
      if (f.nesterov) direction = g + f.keep_first * first[i];
    } else if constexpr (R == kAdam) {
      if (f.nesterov) direction = f.keep_first * first[i] + f.add_first * g;
      second[i] = f.keep_second * second[i] + f.add_second * g * g;
      direction /= sqrt(second[i]) + f.epsilon;
    }
    weights[i] = cast<T>(weight - f.rate * direction);
  }
  put(at.new_weight + index, weights);
  if constexpr (R != kSgd) put(at.new_first + index, first);
  if constexpr (R == kAdam) put(at.new_second + index, second);
}

#define FOR_ALL(each) each(0) each(1) each(2) each(3) each(4) each(5) each(6) each(7)
#define PARAMETERS(n) \
  , const T *w##n, const T *g##n, const A *a##n, const A *b##n, T *y##n, A *c##n, A *d##n
#define TENSORS(n) {w##n, g##n, a##n, b##n, y##n, c##n, d##n},

template <Rule R, class T, class A = Accumulator<T>>
__global__ void __launch_bounds__(THREADS)
    update_weights(const Update update, const float* lr, const float* momentum,
                   const int* step FOR_ALL(PARAMETERS)) {
  __shared__ Factors<A> shared_factors;  // Adam's take two powers in float64.
  if (threadIdx.x == 0) shared_factors = factors_of<R, A>(update, lr, momentum, step);
  const Tensors<T> all[] = {FOR_ALL(TENSORS)};
  static_assert(sizeof all == MOST_WEIGHTS * sizeof(Tensors<T>));
  Tensors<T> own = all[0];
  int64 size = update.sizes[0], start = 0;
#pragma unroll
  for (int i = 1; i < MOST_WEIGHTS; ++i) {
    if (blockIdx.x < update.starts[i]) continue;
    own = all[i];
    size = update.sizes[i];
    start = update.starts[i];
  }
  __syncthreads();
  const Factors<A> factors = shared_factors;
  const int64 first = (blockIdx.x - start) * BLOCK_ELEMENTS;
  const int length = size - first < BLOCK_ELEMENTS ? size - first : BLOCK_ELEMENTS;
  const int packed = length / kRun * kRun;
  for (int i = threadIdx.x * kRun; i < packed; i += THREADS * kRun) {
    update_run<R, kRun>(own, first + i, factors);
  }
  if (const int i = packed + threadIdx.x; i < length) update_run<R, 1>(own, first + i, factors);
}
