// Concat. The output is a matrix of units, and each input is a band of its columns.
#include "msops.cuh"

using namespace msops;

// The neighbouring bands that one launch fills. Those that it does not need start at its end.
template <class Index>
struct Bands {
  Divider<Index> width;                // Of them all.
  Index count, first_column, columns;  // The last two are of the output.
  Index starts[INPUTS_AT_ONCE + 1];    // They count from the first band.
};

// Neighbouring threads write neighbouring units, however narrow the bands are.
template <class Unit, class Index>
__global__ void __launch_bounds__(256)
    concat(const Unit* x0, const Unit* x1, const Unit* x2, const Unit* x3, const Unit* x4,
           const Unit* x5, const Unit* x6, const Unit* x7, Unit* __restrict__ y,
           const Bands<Index> bands) {
  const Unit* const inputs[] = {x0, x1, x2, x3, x4, x5, x6, x7};
  static_assert(sizeof inputs == INPUTS_AT_ONCE * sizeof x0);
  for (Index flat = grid_start<Index>(); flat < bands.count; flat += grid_step<Index>()) {
    Index row = flat;
    const Index column = bands.width.peel(row);
    const Unit* x = x0;
    Index start = 0, end = bands.starts[1];
#pragma unroll
    for (int band = 1; band < INPUTS_AT_ONCE; ++band) {
      if (column >= bands.starts[band]) {
        x = inputs[band];
        start = bands.starts[band];
        end = bands.starts[band + 1];
      }
    }
    y[row * bands.columns + bands.first_column + column] =
        x[row * (end - start) + (column - start)];
  }
}
