// The gradients of Gather and GatherD. They return 1 if an index is out of range.
//
// No two chunks add to one element, and each adds in the order of the indices. A complex number is
// two of T, and integers are unsigned so that they wrap. Half types are summed in the workspace.
#include "indices.h"
#include "../loops/map.h"

using namespace msops;
using T = DTYPE;
using A = Acc<T>;

// Calls scatter(sums) between clearing the sums and rounding them into the output.
template <class Scatter>
static int accumulate(const Buffers& buffers, int64_t size, Scatter scatter) {
  A* sums = is_half<T> ? buffers.workspace<A>() : buffers.output<A>(0);
  map::flat<T>(size, [=](auto at) { at.put(sums, Vec<A>{}); });
  scatter(sums);
  if constexpr (is_half<T>) {
    T* dx = buffers.output<T>(0);
    map::flat<T>(size, [=](auto at) { at.put(dx, at.get(sums)); });
  }
  return 0;
}

MSOPS_KERNEL(gather_grad, const gather::Slices& p, const Buffers& buffers) {
  if (!p.indices.in_range(buffers)) return 1;
  const int64_t outer = p.picked.sizes[1], picks = p.picked.sizes[2], size = p.indices.axis_size;
  const int64_t slabs = p.picked.sizes[0] * outer, inner = p.inner * p.item_size / sizeof(T);
  const T* dy = buffers.input<T>(0);
  // A large slab is shared out by destination: each band reads all the indices and takes its own.
  const int64_t bands = max(min(min(picks * inner >> 15, inner / 16), min(size, 64)), 1);
  const int64_t band = ceil_div(size, bands), grain = ceil_div(1 << 15, max(picks * inner, 1));
  const auto scatter = [=](A* sums, int64_t slab, int64_t first, auto at) {
    const int64_t batch = slab / outer;
    for (int64_t j = 0; j < picks; ++j) {
      const int64_t index = at(batch * picks + j);
      if (index < first || index >= first + band) continue;
      const int64_t from = (slab * picks + j) * inner, to = (slab * size + index) * inner;
      if (inner == 1) {
        sums[to] += dy[from];
        continue;
      }
      map::run<T, false, false>(from, 0, to, inner, [=](auto source, auto, auto target) {
        target.put(sums, target.get(sums) + source.get(dy));
      });
    }
  };
  return accumulate(buffers, slabs * size * inner, [&](A* sums) {
    parallel_ranges(slabs * bands, grain, [&](int64_t task, int64_t end, int) {
      p.indices.read(buffers, [&](auto at) {
        for (; task < end; ++task) scatter(sums, task / bands, task % bands * band, at);
      });
    });
  });
}

MSOPS_KERNEL(gather_d_grad, const gather::Elements& p, const Buffers& buffers) {
  if (!p.indices.in_range(buffers)) return 1;
  const int64_t parts = p.item_size / sizeof(T), grain = round_up(1 << 14, max(p.slab, 1));
  const T* dy = buffers.input<T>(0);
  return accumulate(buffers, p.source_size * parts, [&](A* sums) {
    parallel_ranges(p.picked.size, grain, [&](int64_t begin, int64_t end, int) {
      p.for_each(buffers, begin, end, [=](int64_t from, int64_t to) {
        sums[to * parts] += dy[from * parts];
        if (parts == 2) sums[to * 2 + 1] += dy[from * 2 + 1];
      });
    });
  });
}
