// Optimizer updates, as infer/optimizer.py defines them. They may be made in place.
#include "../loops/map.h"

using namespace msops;
using T = DTYPE;
using A = Acc<T>;
using V = Vec<A>;

constexpr int64_t kChunkBytes = 32 << 10;  // Several arrays move for each one counted.

struct Params {
  int64_t size;
  double gradient_scale, weight_decay, dampening, beta1, beta2, epsilon;
  int64_t nesterov;
};

// Calls direction(at, g), and moves the weight against it by `rate`.
template <class Direction>
int update(const Params& p, const Buffers& buffers, A rate, Direction direction) {
  const T *weights = buffers.input<T>(0), *gradients = buffers.input<T>(1);
  T* new_weights = buffers.output<T>(0);
  const A scale = p.gradient_scale, decay = p.weight_decay;
  const auto step = [=](auto at) {
    const V weight = at.get(weights);
    V g = at.get(gradients) * scale;
    if (decay != 0) g += weight * decay;
    at.put(new_weights, weight - rate * direction(at, g));
  };
  map::flat<T>(p.size, step, kChunkBytes);
  return 0;
}

MSOPS_KERNEL(sgd, const Params& p, const Buffers& buffers) {
  return update(p, buffers, *buffers.input<float>(2), [](auto, V g) { return g; });
}

MSOPS_KERNEL(momentum, const Params& p, const Buffers& buffers) {
  const A* velocities = buffers.input<A>(2);
  A* new_velocities = buffers.output<A>(1);
  const A momentum = *buffers.input<float>(4);
  const A push = *buffers.input<int32_t>(5) == 0 ? 1 : 1 - p.dampening;
  const bool nesterov = p.nesterov;
  return update(p, buffers, *buffers.input<float>(3), [=](auto at, V g) {
    const V velocity = momentum * at.get(velocities) + g * push;
    at.put(new_velocities, velocity);
    return nesterov ? g + momentum * velocity : velocity;
  });
}

MSOPS_KERNEL(adam, const Params& p, const Buffers& buffers) {
  const A *means = buffers.input<A>(2), *squares = buffers.input<A>(3);
  A *new_means = buffers.output<A>(1), *new_squares = buffers.output<A>(2);
  const double t = *buffers.input<int32_t>(5) + 1.0;
  const A rate = *buffers.input<float>(4) * __builtin_sqrt(1 - __builtin_pow(p.beta2, t)) /
                 (1 - __builtin_pow(p.beta1, t));
  const A beta1 = p.beta1, rest1 = 1 - p.beta1, beta2 = p.beta2, rest2 = 1 - p.beta2;
  const A epsilon = p.epsilon;
  const bool nesterov = p.nesterov;
  return update(p, buffers, rate, [=](auto at, V g) {
    const V mean = beta1 * at.get(means) + rest1 * g;
    const V square = beta2 * at.get(squares) + rest2 * g * g;
    at.put(new_means, mean);
    at.put(new_squares, square);
    return (nesterov ? beta1 * mean + rest1 * g : mean) / (sqrt(square) + epsilon);
  });
}
