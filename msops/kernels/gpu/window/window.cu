// The window functions, computed in float64 and rounded once.
#include "msops.cuh"

using namespace msops;

struct WindowShape {
  double span;
  double a, b, c;  // Of a - b cos 2πt + c cos 4πt.
  double beta;
  bool triangular, is_kaiser;
};

// I0(x) / exp(x) for x >= 0, which cannot overflow: by its power series, or that in 1 / x.
__device__ double scaled_i0(double x) {
  const bool is_small = x < 25;
  double sum = 1, term = 1;
  for (int k = 1; term > 1e-17 * sum; ++k) {
    term *= is_small ? x * x / (4.0 * k * k) : (2.0 * k - 1) * (2 * k - 1) / (8 * k) / x;
    sum += term;
  }
  return is_small ? sum * exp(-x) : sum / sqrt(x) / sqrt(2 * 3.14159265358979323846);
}

__device__ double kaiser(double t, double beta) {
  const double x = beta * (2 * sqrt(t * (1 - t)));
  return scaled_i0(x) / scaled_i0(beta) * exp(x - beta);
}

template <class T> __global__ void window(T* y, int64 length, WindowShape shape) {
  for (int64 n = grid_start(); n < length; n += grid_step()) {
    const double t = n / shape.span;
    const double value = shape.triangular  ? 1 - fabs(2 * t - 1)
                         : shape.is_kaiser ? kaiser(t, shape.beta)
                             : shape.a - shape.b * cospi(2 * t) + shape.c * cospi(4 * t);
    y[n] = cast<T>(length == 1 ? 1.0 : value);
  }
}
