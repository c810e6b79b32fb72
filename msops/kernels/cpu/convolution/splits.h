// A filter gradient sums over all tiles. To share that among threads and still repeat to the bit,
// the tiles are dealt to a fixed number of splits, whose partial sums are added in order.
#pragma once

#include "problem.h"

namespace {

struct Splits {
  int64_t count, size;  // The shared memory holds their sums, then the total if there are rounds.
  int64_t tile_cycles;  // What one tile costs one block.
};

// Calls body(block, tile, partial, add, worker), and returns the total of the partial sums.
// The blocks must together write every element of a partial sum.
template <class Body>
const A* sum_tiles(const Splits& splits, int64_t blocks, int64_t tiles, A* partials, Body body) {
  const int64_t round = splits.count * kInARound, size = splits.size;
  A* const total = tiles > round ? partials + splits.count * size : partials;
  for (int64_t done = 0; done < tiles; done += round) {
    const int64_t count = min(round, tiles - done), parts = min(splits.count, count);
    const int64_t cycles = splits.tile_cycles * (count / parts);
    parallel_items(parts * blocks, cycles, [&](int64_t item, int worker) {
      const int64_t part = item / blocks, first = done + count * part / parts;
      for (int64_t tile = first; tile < done + count * (part + 1) / parts; ++tile) {
        body(item % blocks, tile, partials + part * size, tile > first, worker);
      }
    });
    if (parts == 1 && total == partials) break;
    parallel_items(size / kLine, 8 * parts, [&](int64_t line, int) {
      for (int64_t i = line * kLine; i < (line + 1) * kLine; i += L) {
        V sum = load(partials + i);
        for (int64_t part = 1; part < parts; ++part) sum += load(partials + part * size + i);
        store(total + i, done ? sum + load(total + i) : sum);
      }
    });
  }
  return total;
}

}  // namespace
