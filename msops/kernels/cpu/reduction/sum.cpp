// Sums and means over any axes.
#include "../loops/sums.h"

using namespace msops;
using T = DTYPE;

struct Params {
  sums::Plan plan;
  double divisor;
};

MSOPS_KERNEL(sum, const Params& p, const Buffers& buffers) {
  const T* x = buffers.input<T>(0);
  T* y = buffers.output<T>(0);
  sums::sum<T, 1>(
      p.plan, buffers.workspace<double>(),
      [=](auto at, auto, auto* terms) { terms[0] = at.get(x); },
      [&](int64_t i, const double* totals) { y[i] = round_to<T>(totals[0] / p.divisor); });
  return 0;
}
