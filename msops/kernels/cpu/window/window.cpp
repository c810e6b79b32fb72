// Bartlett's and Kaiser's windows and the cosine windows, as infer/window.py defines them.
#include <msops/vec.h>

using namespace msops;

struct Params {
  int64_t length, span, is_bartlett, is_kaiser;
  double a, b, c, beta;
};

// I0(x) / exp(x) for x >= 0, which cannot overflow: by its power series, or that in 1 / x.
static double scaled_i0(double x) {
  const bool is_small = x < 25;
  double sum = 1, term = 1;
  for (int k = 1; term > 1e-17 * sum; ++k) {
    term *= is_small ? x * x / (4.0 * k * k) : (2.0 * k - 1) * (2 * k - 1) / (8 * k) / x;
    sum += term;
  }
  return is_small ? sum * __builtin_exp(-x)
                  : sum / __builtin_sqrt(x) / __builtin_sqrt(2 * 3.14159265358979323846);
}

static double kaiser(double t, double beta) {
  const double x = beta * (2 * __builtin_sqrt(t * (1 - t)));
  return scaled_i0(x) / scaled_i0(beta) * __builtin_exp(x - beta);
}

static double value_at(const Params& p, int64_t n) {
  constexpr double kPi = 3.14159265358979323846;
  if (p.length == 1) return 1;
  const double t = double(n) / double(p.span);
  if (p.is_bartlett) return 1 - __builtin_fabs(2 * t - 1);
  if (p.is_kaiser) return kaiser(t, p.beta);
  const double value = p.a - p.b * __builtin_cos(2 * kPi * t);
  return p.c == 0 ? value : value + p.c * __builtin_cos(4 * kPi * t);
}

template <class T>
static int window(const Params& p, T* y) {
  parallel_ranges(p.length, 2048, [&](int64_t n, int64_t end, int) {
    for (; n < end; ++n) y[n] = round_to<T>(value_at(p, n));
  });
  return 0;
}

#define WINDOW(name, T) \
  MSOPS_KERNEL(name, const Params& p, const Buffers& b) { return window(p, b.output<T>(0)); }
WINDOW(window_float16, float16)
WINDOW(window_bfloat16, bfloat16)
WINDOW(window_float32, float)
WINDOW(window_float64, double)
