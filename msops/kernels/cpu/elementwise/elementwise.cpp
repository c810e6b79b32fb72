// Broadcast arithmetic, and ReLU with its gradient.
#include "../loops/map.h"

using namespace msops;
using T = DTYPE;
using V = Vec<Acc<T>>;

template <class Operation>
int binary(const map::Broadcast& plan, const Buffers& buffers, Operation operation) {
  const T *x = buffers.input<T>(0), *y = buffers.input<T>(1);
  T* z = buffers.output<T>(0);
  map::broadcast<T>(plan, [=](auto first, auto second, auto out) {
    out.put(z, operation(first.get(x), second.get(y)));
  });
  return 0;
}

MSOPS_KERNEL(add, const map::Broadcast& plan, const Buffers& buffers) {
  return binary(plan, buffers, [](V x, V y) { return x + y; });
}

MSOPS_KERNEL(subtract, const map::Broadcast& plan, const Buffers& buffers) {
  return binary(plan, buffers, [](V x, V y) { return x - y; });
}

MSOPS_KERNEL(multiply, const map::Broadcast& plan, const Buffers& buffers) {
  return binary(plan, buffers, [](V x, V y) { return x * y; });
}

MSOPS_KERNEL(divide, const map::Broadcast& plan, const Buffers& buffers) {
  return binary(plan, buffers, [](V x, V y) { return x / y; });
}

MSOPS_KERNEL(relu, const int64_t& size, const Buffers& buffers) {
  const T* x = buffers.input<T>(0);
  T* y = buffers.output<T>(0);
  map::flat<T>(size, [=](auto at) {
    const V value = at.get(x);
    at.put(y, value <= 0 ? V{} : value);  // NaN stays NaN.
  });
  return 0;
}

MSOPS_KERNEL(relu_grad, const int64_t& size, const Buffers& buffers) {
  const T *dy = buffers.input<T>(0), *y = buffers.input<T>(1);
  T* dx = buffers.output<T>(0);
  map::flat<T>(size, [=](auto at) { at.put(dx, at.get(y) > 0 ? at.get(dy) : V{}); });
  return 0;
}
