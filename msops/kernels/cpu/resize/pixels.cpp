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

MSOPS_KERNEL(resize_pixels, const Pixels& p, const Buffers& buffers) {
  const int64_t strips = ceil_div(p.channels, STRIP);
  const int64_t cells = p.planes * p.rows.outputs * p.columns.outputs;
  parallel_ranges(cells * strips, p.grain, [&](int64_t begin, int64_t end, int) {
    const Taps rows = p.rows, columns = p.columns;
    const int64_t channels = p.channels, pitch = columns.inputs * channels;
    const int64_t cell = begin / strips, line = cell / columns.outputs;
    int64_t channel = begin % strips * STRIP, column = cell % columns.outputs;
    int64_t row = line % rows.outputs;
    const Item* plane = buffers.input<Item>(0) + line / rows.outputs * rows.inputs * pitch;
    Item* y = buffers.output<Item>(0) + cell * channels + channel;
    Mixer<Item> mixer;
    for (int64_t strip = begin; strip < end; ++strip) {
      const int64_t length = min(channels - channel, int64_t{STRIP});
      const int64_t first = columns.starts[column], last = columns.starts[column + 1];
      mixer.begin(length);
      for (int64_t r = rows.starts[row]; r < rows.starts[row + 1]; ++r) {
        const Item* source = plane + rows.cells[r] * pitch + channel;
        const Number weight = rows.weights[r];
        for (int64_t c = first; c < last; ++c) {
          mixer.add(source + columns.cells[c] * channels, weight * columns.weights[c]);
        }
      }
      mixer.finish(y, rows.divisors[row] * columns.divisors[column]);
      y += length;
      channel += length;
      if (channel < channels) continue;
      channel = 0;
      if (++column < columns.outputs) continue;
      column = 0;
      if (++row < rows.outputs) continue;
      row = 0;
      plane += rows.inputs * pitch;
    }
  });
  return 0;
}
