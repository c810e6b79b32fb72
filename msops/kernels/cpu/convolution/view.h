// Strided views of tensors and scratch tiles, and the one routine that copies between them.
// Layout changes, half types and the epilogue all happen there, so the arithmetic knows none.
#pragma once

#include "../gemm/prefetch.h"

namespace {

enum Dimension { kN, kD, kH, kW, kC };
constexpr int kOrders[2][5] = {{kN, kC, kD, kH, kW}, {kN, kD, kH, kW, kC}};  // Planar, interleaved.

// A position, a size or strides.
struct Index {
  int64_t at[5];
  int64_t& operator[](int dimension) { return at[dimension]; }
  int64_t operator[](int dimension) const { return at[dimension]; }
  int64_t pixels() const { return at[kN] * at[kD] * at[kH] * at[kW]; }
};

inline int64_t dot(const Index& a, const Index& b) {
  return a[kN] * b[kN] + a[kD] * b[kD] + a[kH] * b[kH] + a[kW] * b[kW] + a[kC] * b[kC];
}

// The strides of a channels-last box whose pixels lie `pitch` apart.
inline Index interleaved(const Index& size, int64_t pitch) {
  return {size[kD] * size[kH] * size[kW] * pitch, size[kH] * size[kW] * pitch, size[kW] * pitch,
          pitch, 1};
}

inline Index strides_of(const Index& size, bool channels_last) {
  if (channels_last) return interleaved(size, size[kC]);
  const int64_t plane = size[kD] * size[kH] * size[kW];
  return {size[kC] * plane, size[kH] * size[kW], size[kW], 1, plane};
}

template <class E>
struct View {
  E* data;
  Index stride;
  View from(const Index& origin) const { return {data + dot(origin, stride), stride}; }
  operator View<const E>() const { return {data, stride}; }
};

// The fixed steps that follow the sum. The residual has the strides of the output.
struct Epilogue {
  const T* bias = nullptr;
  const T* residual = nullptr;
  bool relu = false;

  bool empty() const { return !bias && !residual && !relu; }

  Epilogue from(int64_t offset, int64_t channel) const {
    return {bias ? bias + channel : nullptr, residual ? residual + offset : nullptr, relu};
  }

  // The lanes run across channels, or else all lie in `channel`.
  MSOPS_INLINE V apply(V sum, int64_t offset, int64_t channel, bool across, int64_t lanes) const {
    const auto read = [=](const T* p) MSOPS_INLINE_LAMBDA {
      return lanes == L ? load(p) : load_first(p, lanes);
    };
    if (bias) sum += across ? read(bias + channel) : splat<V>(A(bias[channel]));
    if (residual) sum += read(residual + offset);
    return relu ? max(V{}, sum) : sum;
  }

  MSOPS_INLINE A apply(A sum, int64_t offset, int64_t channel) const {
    if (bias) sum += A(bias[channel]);
    if (residual) sum += A(residual[offset]);
    return relu ? max(A{}, sum) : sum;
  }
};

struct NoEpilogue {
  bool empty() const { return true; }
  template <class Sum, class... Rest>
  MSOPS_INLINE Sum apply(Sum sum, Rest...) const { return sum; }
};

// One loop of a copy: its count, and its steps in the target, the source and the channels.
struct Loop { int64_t count = 1, to = 0, from = 0, channel = 0; };

// Nested loops, the innermost last. Those that continue each other are joined.
struct Nest {
  Loop loops[5];

  void push(const Loop& inner) {
    if (inner.count == 1) return;
    Loop& last = loops[4];
    if (last.to == inner.count * inner.to && last.from == inner.count * inner.from &&
        last.channel == inner.count * inner.channel) {
      last = {last.count * inner.count, inner.to, inner.from, inner.channel};
      return;
    }
    for (int i = 0; i < 4; ++i) loops[i] = loops[i + 1];
    last = inner;
  }

  // Calls body(to, from, channel) at the start of each run of the innermost loop.
  template <class Body>
  MSOPS_INLINE void each_row(Body body) const {
    const Loop &a = loops[0], &b = loops[1], &c = loops[2], d = loops[3];
    for (int64_t i = 0; i < a.count; ++i) {
      for (int64_t j = 0; j < b.count; ++j) {
        for (int64_t k = 0; k < c.count; ++k) {
          int64_t to = i * a.to + j * b.to + k * c.to;
          int64_t from = i * a.from + j * b.from + k * c.from;
          int64_t channel = i * a.channel + j * b.channel + k * c.channel;
          for (int64_t left = d.count; left > 0; --left) {
            body(to, from, channel);
            to += d.to, from += d.from, channel += d.channel;
          }
        }
      }
    }
  }
};

// Rows that are contiguous on both sides. The target may be the source, to apply an epilogue.
template <class To, class From, class Finish>
MSOPS_NOINLINE void copy_rows(To* target, const From* source, const Nest& nest, Finish finish) {
  const int64_t count = nest.loops[4].count;
  if (finish.empty() && count >= L) {
    return nest.each_row([=](int64_t to, int64_t from, int64_t) MSOPS_INLINE_LAMBDA {
      for (int64_t i = 0; i < count - L; i += L) store(target + to + i, load(source + from + i));
      store(target + to + count - L, load(source + from + count - L));
    });
  }
  const bool across = nest.loops[4].channel;
  nest.each_row([=](int64_t to, int64_t from, int64_t channel) MSOPS_INLINE_LAMBDA {
    int64_t i = 0;
    for (; i + L <= count; i += L) {
      const V v = load(source + from + i);
      store(target + to + i, finish.apply(v, to + i, across ? channel + i : channel, across, L));
    }
    if (const int64_t rest = count - i) {
      const V v = load_first(source + from + i, rest);
      store_first(target + to + i,
                  finish.apply(v, to + i, across ? channel + i : channel, across, rest), rest);
    }
  });
}

// Rows of at least L cells, from every second cell of the source.
template <int... Lane, class To, class From>
MSOPS_NOINLINE void copy_alternate(To* target, const From* source, const Nest& nest,
                                   detail::Indices<Lane...>) {
  const int64_t count = nest.loops[4].count;
  nest.each_row([=](int64_t to, int64_t from, int64_t) MSOPS_INLINE_LAMBDA {
    for (int64_t next = 0; next < count; next += L) {
      const int64_t i = min(next, count - L);
      const From* pair = source + from + 2 * i;  // The second load ends on the last cell wanted.
      store(target + to + i,
            shuffle<(2 * Lane + (Lane >= L / 2))...>(load(pair), load(pair + L - 1)));
    }
  });
}

template <class To, class From, class Finish>
MSOPS_NOINLINE void copy_cells(To* target, const From* source, const Nest& nest, Finish finish) {
  const Loop row = nest.loops[4];
  nest.each_row([=](int64_t to, int64_t from, int64_t channel) MSOPS_INLINE_LAMBDA {
    int64_t left = row.count;
    for (; finish.empty() && left >= 4; left -= 4) {
      MSOPS_UNROLL
      for (int i = 0; i < 4; ++i, to += row.to, from += row.from) target[to] = To(A(source[from]));
    }
    for (; left > 0; --left) {
      target[to] = To(finish.apply(A(source[from]), to, channel));
      to += row.to, from += row.from, channel += row.channel;
    }
  });
}

// Reads `height` rows of `width` cells, and writes `width` rows of `height` cells.
template <class To, class From, class Finish>
MSOPS_INLINE void copy_square(To* target, const From* source, int64_t to, int64_t channel,
                              const Loop& read, int64_t height, const Loop& written, int64_t width,
                              const Finish& finish) {
  V rows[L], spilled[L];
  if (height == L && width == L) {
    MSOPS_UNROLL
    for (int i = 0; i < L; ++i) rows[i] = load(source + i * read.from);
  } else {
    MSOPS_UNROLL
    for (int i = 0; i < L; ++i) {
      rows[i] = i < height ? load_first(source + i * read.from, width) : V{};
    }
  }
  transpose(rows);
  if (height == L && width == L && finish.empty()) {
    MSOPS_UNROLL
    for (int i = 0; i < L; ++i) store(target + to + i * written.to, rows[i]);
    return;
  }
  MSOPS_UNROLL
  for (int i = 0; i < L; ++i) spilled[i] = rows[i];
  if (finish.empty()) {
    for (int i = 0; i < width; ++i) store_first(target + to + i * written.to, spilled[i], height);
    return;
  }
  for (int i = 0; i < width; ++i, to += written.to, channel += written.channel) {
    const V v = finish.apply(spilled[i], to, channel, read.channel, height);
    height == L ? store(target + to, v) : store_first(target + to, v, height);
  }
}

// One side is contiguous along `channels`, and the other along the innermost loop of `pixels`.
template <class To, class From, class Finish>
MSOPS_NOINLINE void copy_transposed(To* target, const From* source, const Nest& pixels,
                                    const Loop channels, Finish finish) {
  const Loop row = pixels.loops[4];
  const bool to_interleaved = channels.to == 1;
  const Loop read = to_interleaved ? channels : row, written = to_interleaved ? row : channels;
  // The last square overlaps the one before it, which costs less than a partial one.
  const int64_t across = min(channels.count, L), along = min(row.count, L);
  const int64_t height = to_interleaved ? across : along, width = to_interleaved ? along : across;
  for (int64_t next_channel = 0; next_channel < channels.count; next_channel += L) {
    const int64_t c = min(next_channel, channels.count - across);
    pixels.each_row([&](int64_t to, int64_t from, int64_t) MSOPS_INLINE_LAMBDA {
      to += c * channels.to, from += c * channels.from;
      for (int64_t next = 0; next < row.count; next += L) {
        const int64_t i = min(next, row.count - along);
        copy_square(target, source + from + i * row.from, to + i * row.to, c, read, height,
                    written, width, finish);
      }
    });
  }
}

template <class To, class From, class Finish>
MSOPS_NOINLINE void copy_box(const View<To>& target, const View<const From>& source,
                             const Index& size, const Finish& finish) {
  if (size.pixels() <= 0 || size[kC] <= 0) return;
  const auto loop = [&](int axis) {
    const bool channel = axis == kC && !finish.empty();
    return Loop{size[axis], target.stride[axis], source.stride[axis], channel};
  };
  const bool to_interleaved = size[kC] > 1 && target.stride[kC] == 1;
  const bool from_interleaved = size[kC] > 1 && source.stride[kC] == 1;
  if (to_interleaved != from_interleaved && size[kC] > 3) {
    Nest pixels;
    for (int axis = kN; axis <= kW; ++axis) pixels.push(loop(axis));
    const Loop& row = pixels.loops[4];
    if (row.count > 2 && (to_interleaved ? row.from : row.to) == 1) {
      return copy_transposed(target.data, source.data, pixels, loop(kC), finish);
    }
  }
  Nest nest;
  for (int axis : kOrders[to_interleaved && (from_interleaved || size[kC] >= L)]) {
    nest.push(loop(axis));
  }
  const Loop& row = nest.loops[4];
  if (row.to == 1 && row.from == 1) return copy_rows(target.data, source.data, nest, finish);
  if constexpr (is_same<Finish, NoEpilogue>) {
    if (row.to == 1 && row.from == 2 && row.count >= L) {
      return copy_alternate(target.data, source.data, nest, detail::IndicesBelow<L>{});
    }
  }
  copy_cells(target.data, source.data, nest, finish);
}

// From a tensor into scratch.
inline void fetch(const View<A>& scratch, const View<const T>& tensor, const Index& size) {
  copy_box(scratch, tensor, size, NoEpilogue{});
}

// From scratch into the box of a tensor that starts at `origin`.
inline void emit(const View<T>& tensor, const Index& origin, const View<const A>& scratch,
                 const Index& size, const Epilogue& epilogue = {}) {
  copy_box(tensor.from(origin), scratch, size,
           epilogue.from(dot(origin, tensor.stride), origin[kC]));
}

// Notes a box of a tensor that will soon be read or written.
MSOPS_NOINLINE inline void expect(Upcoming& upcoming, const View<const T>& box, const Index& size) {
  if (size.pixels() <= 0) return;
  Nest nest;
  for (int axis : kOrders[box.stride[kC] == 1]) nest.push({size[axis], 0, box.stride[axis], 0});
  const Loop row = nest.loops[4];
  if (row.from != 1 || nest.loops[0].count > 1) return;
  Upcoming::Box rows{reinterpret_cast<uintptr_t>(box.data), row.count * int64_t{sizeof(T)}};
  for (int i = 0; i < 3; ++i) {
    rows.counts[i] = nest.loops[3 - i].count;
    rows.strides[i] = nest.loops[3 - i].from * sizeof(T);
  }
  upcoming.add(rows);
}

inline void clear(A* scratch, int64_t count) { __builtin_memset(scratch, 0, count * sizeof(A)); }

inline bool all_finite(const A* values, int64_t count) {
  V even{}, odd{};  // A product with 0 is NaN for inf and NaN alone.
  int64_t i = 0;
  for (; i + 2 * L <= count; i += 2 * L) {
    even = fma(load(values + i), V{}, even);
    odd = fma(load(values + i + L), V{}, odd);
  }
  for (; i < count; i += L) even = fma(load_first(values + i, min(count - i, L)), V{}, even);
  return !any(even != odd);
}

}  // namespace
