// Convolution by its definition, for the geometries that no fast algorithm takes.
#include "plain.h"

MSOPS_KERNEL(plain, const Problem& problem, const Buffers& buffers) {
  if (problem.which == kFilterGrad) {
    sum_filter_cells(problem, buffers, false);
    return 0;
  }
  const Index size = problem.target_size();
  const Index stride = strides_of(size, problem.channels_last);
  parallel_items(size.pixels() * size[kC], 200, [&](int64_t offset, int) {
    write_plainly(problem, buffers, position_of(offset, size, stride));
  });
  return 0;
}
