// The window functions, computed in float64 and rounded once.
#include "msops.cuh"

using namespace msops;

struct WindowShape {
  double span;
  double a, b, c;  // Of a - b cos 2πt + c cos 4πt.
  bool triangular;
};

template <class T> __global__ void window(T* y, int64 length, WindowShape shape) {
  for (int64 n = grid_start(); n < length; n += grid_step()) {
    const double t = n / shape.span;
    const double value = shape.triangular
                             ? 1 - fabs(2 * t - 1)
                             : shape.a - shape.b * cospi(2 * t) + shape.c * cospi(4 * t);
    y[n] = cast<T>(length == 1 ? 1.0 : value);
  }
}
