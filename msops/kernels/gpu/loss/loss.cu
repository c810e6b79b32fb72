// Softmax cross-entropy, as infer/loss.py defines it. A team takes one row of logits.
#include "../normalization/softmax.cuh"

using namespace msops;

// The row of a team that the last block has to spare is empty.
template <class T>
__device__ __forceinline__ SoftmaxLine<T> row_of(const Team& team, const T* logits, int64 rows,
                                                 int64 classes) {
  const bool exists = team.number() < rows;
  return {team, logits + (exists ? team.number() * classes : 0), exists ? classes : 0, 1};
}

template <class T>
__global__ void __launch_bounds__(MOST_THREADS, 2)
    dense_cross_entropy(const T* __restrict__ logits, const T* __restrict__ labels,
                        T* __restrict__ losses, T* __restrict__ backprop, int64 rows,
                        int64 classes) {
  using Number = Accumulator<T>;
  __shared__ double losses_so_far[MOST_THREADS];
  const Team team(true);
  const SoftmaxLine<T> row = row_of(team, logits, rows, classes);
  const Number logarithm = log(row.sum);
  double loss = 0;
  for (int64 i = team.member(); i < row.length; i += team.size()) {
    const int64 at = team.number() * classes + i;
    const Number shifted = row.shifted(i), label = widen(labels[at]);
    if (label != 0) loss += label * (logarithm - shifted);
    backprop[at] = cast<T>(exp(shifted) / row.sum - label);
  }
  loss = team.join(loss, losses_so_far, [](double a, double b) { return a + b; });
  if (row.length && team.member() == 0) losses[team.number()] = cast<T>(loss);
}

// It writes the gradient of the mean loss, or else each row's loss. A bad label gives NaN.
template <class T, class Label>
__global__ void __launch_bounds__(MOST_THREADS, 2)
    sparse_cross_entropy(const T* __restrict__ logits, const Label* __restrict__ labels,
                         T* __restrict__ gradient, double* __restrict__ losses, FirstError* error,
                         int64 rows, int64 classes) {
  using Number = Accumulator<T>;
  const Team team(true);
  const SoftmaxLine<T> row = row_of(team, logits, rows, classes);
  if (!row.length) return;
  const int64 label = labels[team.number()];
  const bool is_valid = label >= 0 && label < classes;
  const Number nan = __uint_as_float(0x7fc00000u);
  if (team.member() == 0) {
    if (!is_valid) error->report(team.number());
    if (losses) losses[team.number()] = is_valid ? log(row.sum) - row.shifted(label) : nan;
  }
  for (int64 i = team.member(); gradient && i < classes; i += team.size()) {
    const Number slope = (exp(row.shifted(i)) / row.sum - Number(i == label)) / Number(rows);
    gradient[team.number() * classes + i] = cast<T>(is_valid ? slope : nan);
  }
}

// One block.
template <class T>
__global__ void __launch_bounds__(MOST_THREADS, 2)
    mean_loss(const double* __restrict__ losses, T* __restrict__ mean, int64 rows) {
  __shared__ double totals[MOST_THREADS];
  const Team team(true);
  double total = 0;
  for (int64 i = team.member(); i < rows; i += team.size()) total += losses[i];
  total = team.join(total, totals, [](double a, double b) { return a + b; });
  if (team.member() == 0) *mean = cast<T>(total / rows);
}
