// Resizing with vectors across channels: each output cell is one weighted sum of input cells.
#include "taps.h"

using namespace resize;

// The input is (planes, rows.inputs, columns.inputs, channels).
struct Pixels {
  int64_t planes;
  Taps rows, columns;
  int64_t channels;
  int64_t grain;  // The strips of cells in a chunk.
};

// Where a strip of one output cell comes from. `plane` points at the strip's first channel.
struct Cell {
  const Item* plane;
  int64_t row, column;
};

// Writes cells along a row while each has this many taps, and returns how many it wrote.
template <int kRowTaps, int kColumnTaps>
static int64_t mix_few_cells(const Pixels& p, const Cell cell, int64_t most, Item* y,
                             int64_t length) {
  const Taps columns = p.columns;
  const int64_t channels = p.channels, first = p.rows.starts[cell.row];
  const Number row_divisor = p.rows.divisors[cell.row];
  const Item* rows[kRowTaps];
  Number row_weights[kRowTaps];
  MSOPS_UNROLL
  for (int r = 0; r < kRowTaps; ++r) {
    rows[r] = cell.plane + p.rows.cells[first + r] * columns.inputs * channels;
    row_weights[r] = p.rows.weights[first + r];
  }
  int64_t column = cell.column, tap = columns.starts[column];
  for (; column < cell.column + most && columns.starts[column + 1] == tap + kColumnTaps;
       ++column, tap += kColumnTaps, y += channels) {
    const Item* runs[kRowTaps * kColumnTaps];
    Number weights[kRowTaps * kColumnTaps];
    MSOPS_UNROLL
    for (int i = 0; i < kRowTaps * kColumnTaps; ++i) {
      runs[i] = rows[i / kColumnTaps] + columns.cells[tap + i % kColumnTaps] * channels;
      weights[i] = row_weights[i / kColumnTaps] * columns.weights[tap + i % kColumnTaps];
    }
    mix_few(runs, weights, row_divisor * columns.divisors[column], y, length);
  }
  return column - cell.column;
}

// Writes one cell, with any number of taps.
static int64_t mix_cell(const Pixels& p, const Cell cell, int64_t, Item* y, int64_t length) {
  const Taps rows = p.rows, columns = p.columns;
  const int64_t first = columns.starts[cell.column], last = columns.starts[cell.column + 1];
  const int64_t channels = p.channels;
  Mixer<Item> mixer;
  mixer.begin(length);
  for (int64_t r = rows.starts[cell.row]; r < rows.starts[cell.row + 1]; ++r) {
    const Item* source = cell.plane + rows.cells[r] * columns.inputs * channels;
    const Number weight = rows.weights[r];
    for (int64_t c = first; c < last; ++c) {
      mixer.add(source + columns.cells[c] * channels, weight * columns.weights[c]);
    }
  }
  mixer.finish(y, rows.divisors[cell.row] * columns.divisors[cell.column]);
  return 1;
}

static auto mixer_for(const Pixels& p, const Cell& cell) {
  constexpr decltype(&mix_cell) kByTaps[3][3] = {
      {mix_cell, mix_cell, mix_cell},
      {mix_cell, mix_few_cells<1, 1>, mix_few_cells<1, 2>},
      {mix_cell, mix_few_cells<2, 1>, mix_few_cells<2, 2>}};
  const int64_t row_taps = p.rows.starts[cell.row + 1] - p.rows.starts[cell.row];
  const int64_t column_taps = p.columns.starts[cell.column + 1] - p.columns.starts[cell.column];
  return max(row_taps, column_taps) <= 2 ? kByTaps[row_taps][column_taps] : mix_cell;
}

MSOPS_KERNEL(resize_pixels, const Pixels& p, const Buffers& buffers) {
  const int64_t strips = ceil_div(p.channels, STRIP);
  const int64_t cells = p.planes * p.rows.outputs * p.columns.outputs;
  const int64_t plane_size = p.rows.inputs * p.columns.inputs * p.channels;
  parallel_ranges(cells * strips, p.grain, [&](int64_t strip, int64_t end, int) {
    const int64_t first = strip / strips, line = first / p.columns.outputs;
    int64_t channel = strip % strips * STRIP;
    Cell cell = {buffers.input<Item>(0) + line / p.rows.outputs * plane_size + channel,
                 line % p.rows.outputs, first % p.columns.outputs};
    Item* y = buffers.output<Item>(0) + first * p.channels + channel;
    while (strip < end) {
      const int64_t length = min(p.channels - channel, int64_t{STRIP});
      const int64_t most = strips > 1 ? 1 : min(end - strip, p.columns.outputs - cell.column);
      const int64_t written = mixer_for(p, cell)(p, cell, most, y, length);
      strip += written;
      y += written * length;
      channel += length;
      cell.plane += length;
      if (channel < p.channels) continue;
      channel = 0;
      cell.plane -= p.channels;
      cell.column += written;
      if (cell.column < p.columns.outputs) continue;
      cell.column = 0;
      if (++cell.row < p.rows.outputs) continue;
      cell.row = 0;
      cell.plane += plane_size;
    }
  });
  return 0;
}
