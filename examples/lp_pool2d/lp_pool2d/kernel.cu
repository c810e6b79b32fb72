// A thread for each output element. The gradient gathers, so it repeats to the bit.
#include "msops.cuh"

using namespace msops;

struct Params {
  int64 planes, height, width, out_height, out_width, kernel_h, kernel_w, stride_h, stride_w;
  double p;
};

template <class A> __device__ A power(A value, double p) {
  if (p == 1) return value;
  if (p == 2) return value * value;
  return p == 0.5 ? sqrt(value) : pow(value, A(p));
}

template <class T, class Use>
__device__ void for_each_cell(const T* window, const Params& p, Use use) {
  for (int64 u = 0; u < p.kernel_h; ++u) {
    for (int64 v = 0; v < p.kernel_w; ++v) use(fabs(widen(window[u * p.width + v])));
  }
}

template <class T> __global__ void forward(const T* x, T* y, Params p) {
  using A = Accumulator<T>;
  for (int64 at = grid_start(); at < p.planes * p.out_height * p.out_width; at += grid_step()) {
    const int64 row = at / p.out_width, plane = row / p.out_height;
    const int64 i = row % p.out_height, j = at % p.out_width;
    const T* window = x + (plane * p.height + i * p.stride_h) * p.width + j * p.stride_w;
    A greatest = 0, sum = 0;
    for_each_cell(window, p, [&](A cell) { greatest = fmax(greatest, cell); });
    const A scale = greatest > 0 && isfinite(greatest) ? greatest : 1;
    for_each_cell(window, p, [&](A cell) { sum += power(cell / scale, p.p); });
    y[at] = cast<T>(scale * power(sum, 1 / p.p));
  }
}

// The first window along an axis that holds this position.
__device__ inline int64 first_window(int64 position, int64 kernel, int64 stride) {
  return position < kernel ? 0 : (position - kernel) / stride + 1;
}

template <class T> __global__ void backward(const T* x, const T* y, const T* dy, T* dx, Params p) {
  using A = Accumulator<T>;
  for (int64 at = grid_start(); at < p.planes * p.height * p.width; at += grid_step()) {
    const int64 row = at / p.width, plane = row / p.height, h = row % p.height, w = at % p.width;
    const int64 last_i = min(h / p.stride_h, p.out_height - 1);
    const int64 last_j = min(w / p.stride_w, p.out_width - 1);
    const A cell = widen(x[at]);
    A sum = 0;
    for (int64 i = first_window(h, p.kernel_h, p.stride_h); i <= last_i; ++i) {
      for (int64 j = first_window(w, p.kernel_w, p.stride_w); j <= last_j; ++j) {
        const int64 window = (plane * p.out_height + i) * p.out_width + j;
        sum += widen(dy[window]) * power(fabs(cell) / widen(y[window]), p.p - 1);
      }
    }
    dx[at] = cast<T>(cell == 0 ? 0 : cell < 0 ? -sum : sum);
  }
}
