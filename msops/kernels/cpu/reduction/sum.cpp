// Sums and means over any axes.
#include "../loops/sums.h"

using namespace msops;
using T = DTYPE;

struct Params {
  sums::Plan plan;
  double divisor;
};

// Up to four vectors are added before they are widened, as in sums::add_four.
static MSOPS_INLINE double sum_of(const T* row, int64_t count) {
  constexpr int kWidth = kLanes<T>;
  const int64_t whole = count / kWidth * kWidth;
  auto rest = load_first(row + whole, count - whole);
  int64_t i = 0;
  for (; i < whole % (4 * kWidth); i += kWidth) rest += load(row + i);
  sums::Total<T> total = {};
  total.add(rest);
  for (; i < whole; i += 4 * kWidth) {
    const auto first = load(row + i) + load(row + i + kWidth);
    total.add(first + (load(row + i + 2 * kWidth) + load(row + i + 3 * kWidth)));
  }
  return total.sum();
}

MSOPS_KERNEL(sum, const Params& p, const Buffers& buffers) {
  const T* x = buffers.input<T>(0);
  T* y = buffers.output<T>(0);
  const double divisor = p.divisor;
  const auto sum_row = [=](int64_t output, int64_t start, int64_t count) MSOPS_INLINE_LAMBDA {
    y[output] = round_to<T>(sum_of(x + start, count) / divisor);
  };
  if (sums::for_each_plain_row(p.plan, sum_row)) return 0;
  sums::sum<T, 1>(
      p.plan, buffers.workspace<double>(),
      [=](auto at, auto, auto* terms) { terms[0] = at.get(x); },
      [=](int64_t i, const double* totals) { y[i] = round_to<T>(totals[0] / divisor); });
  return 0;
}
