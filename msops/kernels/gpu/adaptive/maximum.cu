// Adaptive max pooling. A team searches one window of one channel.
#include "../reduction/team.cuh"

using namespace msops;

struct WindowAxis {
  Divider<int64> outputs;
  int64 inputs;
};

// The input is (planes, d, h, w, channels).
struct Windows {
  int64 count;
  Divider<int64> channels;
  WindowAxis d, h, w;
};

struct Span {
  int64 begin, size;

  // That of the output that it peels off `rest`.
  __device__ __forceinline__ Span(const WindowAxis& axis, int64& rest) {
    const int64 edge = axis.outputs.peel(rest) * axis.inputs;
    begin = axis.outputs.divide(edge);
    size = axis.outputs.divide(edge + axis.inputs + axis.outputs.divisor - 1) - begin;
  }
};

template <class Number>
struct Winner {
  Number value;
  int64 place;
};

// NaN wins. Among equals, and among NaNs, the first does.
template <class Number>
__device__ __forceinline__ Winner<Number> better(Winner<Number> a, Winner<Number> b) {
  const bool a_is_nan = a.value != a.value, b_is_nan = b.value != b.value;
  if (a.value == b.value || (a_is_nan && b_is_nan)) return a.place < b.place ? a : b;
  return a_is_nan || a.value > b.value ? a : b;
}

// `indices` may be null.
template <class T, class Index>
__global__ void __launch_bounds__(MOST_THREADS)
    adaptive_max(const T* __restrict__ x, T* __restrict__ y, Index* __restrict__ indices,
                 const Windows p) {
  using Best = Winner<Accumulator<T>>;
  __shared__ Best winners[MOST_THREADS];
  const int64 channels = p.channels.divisor;
  const Team team(channels == 1);
  const bool is_spare = team.number() >= p.count;
  int64 plane = is_spare ? 0 : team.number();
  const int64 channel = p.channels.peel(plane);
  const Span w(p.w, plane), h(p.h, plane), d(p.d, plane);
  const T* image = x + plane * p.d.inputs * p.h.inputs * p.w.inputs * channels + channel;

  const int64 first = (d.begin * p.h.inputs + h.begin) * p.w.inputs + w.begin;
  Best best = {widen(image[first * channels]), first};
  // Members take the cells in turn. Carrying from axis to axis spares a division for each.
  int64 i = 0, j = 0;
  for (int64 k = team.member();; k += team.size()) {
    for (; k >= w.size; k -= w.size) ++j;
    for (; j >= h.size; j -= h.size) ++i;
    if (i >= d.size) break;
    const int64 place = first + (i * p.h.inputs + j) * p.w.inputs + k;
    best = better(best, Best{widen(image[place * channels]), place});
  }
  best = team.join(best, winners, [](Best a, Best b) { return better(a, b); });
  if (is_spare || team.member() > 0) return;
  y[team.number()] = cast<T>(best.value);
  if (indices) indices[team.number()] = Index(best.place);
}
