// Exposes each function of <msops/math.h>, for test_math.py.
#include <math.h>  // Its names must not clash with ours.

#include <msops/math.h>

using namespace msops;

struct Params {
  int64_t size;
};

template <int Lanes, class T, class Function>
void map(const Params& p, const Buffers& buffers, int output, Function function) {
  const T *x = buffers.input<T>(0), *y = buffers.input<T>(1);
  for (int64_t i = 0; i < p.size; i += Lanes) {
    store(buffers.output<T>(output) + i, function(load<Lanes>(x + i), load<Lanes>(y + i)));
  }
}

// The first output comes from whole vectors, and the second from pairs.
#define PROBE_AS(name, T, call)                                            \
  MSOPS_KERNEL(name, const Params& p, const Buffers& buffers) {            \
    map<kLanes<T>, T>(p, buffers, 0, [](auto x, auto y) { return call; }); \
    map<2, T>(p, buffers, 1, [](auto x, auto y) { return call; });         \
    return 0;                                                              \
  }
#define PROBE(name, ...)                                   \
  PROBE_AS(name##_float32, float, math::name(__VA_ARGS__)) \
  PROBE_AS(name##_float64, double, math::name(__VA_ARGS__))

PROBE(exp, x)
PROBE(expm1, x)
PROBE(log, x)
PROBE(log1p, x)
PROBE(tanh, x)
PROBE(erf, x)
PROBE(sin, x)
PROBE(cos, x)
PROBE(pow, x, y)
PROBE(abs, x)
PROBE(copysign, x, y)
PROBE(floor, x)
PROBE(ceil, x)
PROBE(trunc, x)
PROBE(rint, x)
