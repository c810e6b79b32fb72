// Where sums go: through the bias, residual and ReLU, then through a fused chain, into the target.
#pragma once

#include "problem.h"

namespace {

constexpr Index kEveryCell{1, 1, 1, 1, 1};

// A box of the target that takes every step-th cell from `origin`.
struct Cells {
  Index origin, size, step = kEveryCell;
};

inline Index stepped(Index stride, const Index& step) {
  for (int axis = kN; axis <= kC; ++axis) stride[axis] *= step[axis];
  return stride;
}

MSOPS_NOINLINE inline void run_chain(const Problem& p, const Buffers& buffers, const Cells& cells,
                                     const View<const A>& sums, const View<T>& target) {
  const int* const order = kOrders[p.channels_last];
  const auto ordered = [order](const Index& index) {
    return Index{index[order[0]], index[order[1]], index[order[2]], index[order[3]],
                 index[order[4]]};
  };
  ChainBox box(ordered(cells.size).at);
  box.add(sums.data, sizeof(A), ordered(sums.stride).at);
  for (int64_t extra = 0; extra < p.chain.extras; ++extra) {
    const int64_t* const given = p.chain.strides_of(extra);
    const Index stride{given[kN], given[kD], given[kH], given[kW], given[kC]};
    box.add(p.chain.element(buffers, extra, dot(cells.origin, stride)), p.chain.item_bytes[extra],
            ordered(stepped(stride, cells.step)).at);
  }
  box.add(target.data, sizeof(T), ordered(target.stride).at);
  box.run(p.chain);
}

// For half types, whose sums must reach the chain unrounded. `target` gives the residual's strides.
inline void apply_in_scratch(const Epilogue& epilogue, const View<A>& sums, const Index& target,
                             const Index& size) {
  Nest nest;
  for (int axis : kOrders[sums.stride[kC] == 1]) {
    nest.push({size[axis], target[axis], sums.stride[axis], axis == kC});
  }
  const Loop row = nest.loops[4];
  const bool contiguous = row.from == 1 && (row.to == 1 || !epilogue.residual);
  nest.each_row([&](int64_t offset, int64_t from, int64_t channel) {
    for (int64_t i = 0; i < row.count; i += contiguous ? L : 1) {
      A* const sum = sums.data + from + i * row.from;
      const int64_t lanes = contiguous ? min(L, row.count - i) : 1;
      const V v = epilogue.apply(load_first(sum, lanes), offset + i * row.to,
                                 channel + i * row.channel, row.channel, lanes);
      store_first(sum, v, lanes);
    }
  });
}

// The sums may be the target's own cells, and may be overwritten.
MSOPS_NOINLINE inline void write_sums(const Problem& p, const Buffers& buffers, const Cells& cells,
                                      View<A> sums) {
  if (cells.size.pixels() <= 0) return;
  const View<T> whole = p.target(buffers);
  const int64_t offset = dot(cells.origin, whole.stride);
  const View<T> target{whole.data + offset, stepped(whole.stride, cells.step)};
  const Epilogue epilogue = p.epilogue(buffers).from(offset, cells.origin[kC]);
  if constexpr (is_half<T>) {
    if (!p.chain.function) return emit(target, {}, sums, cells.size, epilogue);
    if (!epilogue.empty()) apply_in_scratch(epilogue, sums, target.stride, cells.size);
  } else {
    const bool in_place = static_cast<void*>(sums.data) == target.data;
    const bool same_layout = sums.stride[p.channels_last ? kC : kW] == 1;
    if (!epilogue.empty() || !(in_place || (p.chain.function && same_layout))) {
      emit(target, {}, sums, cells.size, epilogue);
      sums = {reinterpret_cast<A*>(target.data), target.stride};
    }
  }
  if (p.chain.function) run_chain(p, buffers, cells, sums, target);
}

}  // namespace
