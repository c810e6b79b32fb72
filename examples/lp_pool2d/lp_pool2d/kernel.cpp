// Both passes work a row at a time, with a window in each lane of a vector.
#include <msops/kernel.h>
#include <msops/vec.h>

using T = DTYPE;
using A = msops::Acc<T>;
using V = msops::Vec<A>;
constexpr int64_t kLanes = msops::kLanes<T>;
constexpr int64_t kCellsPerChunk = 16384;
constexpr A kInfinity = __builtin_inf();

struct Params {
  int64_t planes, height, width, out_height, out_width, kernel_h, kernel_w, stride_h, stride_w;
  double p;
};

// `count` elements that lie `stride` apart.
static MSOPS_INLINE V gather(const T* x, int64_t stride, int64_t count) {
  if (stride == 1) return msops::load_first(x, count);
  if (stride == 2) {
    const int64_t extent = 2 * count - 1;
    const V low = msops::load_first(x, msops::min(extent, kLanes));
    return msops::slice<0, 2>(low, msops::load_first(x + kLanes, msops::max(extent - kLanes, 0)));
  }
  V v = {};
  for (int64_t i = 0; i < count; ++i) v[i] = x[i * stride];
  return v;
}

static MSOPS_INLINE V magnitude(V v) { return v < 0 ? -v : v; }

static MSOPS_INLINE V power(V v, double p) {
  if (p == 0) return msops::splat<V>(1);
  if (p == 1) return v;
  if (p == 2) return v * v;
  if (p == 0.5) return msops::sqrt(v);
  for (int i = 0; i < kLanes; ++i) v[i] = __builtin_pow(v[i], p);
  return v;
}

// The norms of `count` neighbouring windows, the first of which starts at `x`.
static V norms(const Params& p, const T* x, int64_t count) {
  const auto for_each_cell = [&](auto use) {
    for (int64_t u = 0; u < p.kernel_h; ++u) {
      for (int64_t v = 0; v < p.kernel_w; ++v) {
        use(magnitude(gather(x + u * p.width + v, p.stride_w, count)));
      }
    }
  };
  V greatest = {}, sum = {};
  for_each_cell([&](V cell) { greatest = msops::max(cell, greatest); });
  const V scale = (greatest > 0) & (greatest < kInfinity) ? greatest : msops::splat<V>(1);
  for_each_cell([&](V cell) { sum += power(cell / scale, p.p); });
  return scale * power(sum, 1 / p.p);
}

MSOPS_KERNEL(forward, const Params& p, const msops::Buffers& buffers) {
  const T* x = buffers.input<T>(0);
  T* y = buffers.output<T>(0);
  const int64_t grain = kCellsPerChunk / (p.out_width * p.kernel_h * p.kernel_w);
  msops::parallel_ranges(p.planes * p.out_height, grain, [=](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t plane = row / p.out_height, i = row % p.out_height;
      const T* top = x + (plane * p.height + i * p.stride_h) * p.width;
      for (int64_t j = 0; j < p.out_width; j += kLanes) {
        const int64_t count = msops::min(kLanes, p.out_width - j);
        msops::store_first(y + row * p.out_width + j, norms(p, top + j * p.stride_w, count), count);
      }
    }
  });
  return 0;
}

// Adds to `sums` what one row of windows gives to one row of x.
static void add_shares(const Params& p, const T* x, const T* y, const T* dy, A* sums) {
  for (int64_t j = 0; j < p.out_width; j += kLanes) {
    const int64_t count = msops::min(kLanes, p.out_width - j);
    const V norm = msops::load_first(y + j, count), weight = msops::load_first(dy + j, count);
    for (int64_t v = 0; v < p.kernel_w; ++v) {
      const int64_t first = j * p.stride_w + v;
      const V cell = gather(x + first, p.stride_w, count);
      V share = weight * power(magnitude(cell) / norm, p.p - 1);
      share = cell == 0 ? V{} : cell < 0 ? -share : share;
      for (int64_t i = 0; i < count; ++i) sums[first + i * p.stride_w] += share[i];
    }
  }
}

// Each row of dx belongs to one chunk, so overlapping windows add up in a fixed order.
MSOPS_KERNEL(backward, const Params& p, const msops::Buffers& buffers) {
  const T *x = buffers.input<T>(0), *y = buffers.input<T>(1), *dy = buffers.input<T>(2);
  T* dx = buffers.output<T>(0);
  const int64_t rows = p.planes * p.height, grain = kCellsPerChunk / p.width;
  msops::parallel_ranges(rows, grain, [&](int64_t begin, int64_t end, int worker) {
    A* sums = buffers.workspace<A>(worker * (p.width * 8 + 64));
    for (int64_t row = begin; row < end; ++row) {
      const int64_t plane = row / p.height, h = row % p.height;
      const int64_t first = h < p.kernel_h ? 0 : (h - p.kernel_h) / p.stride_h + 1;
      for (int64_t w = 0; w < p.width; ++w) sums[w] = 0;
      for (int64_t i = first; i <= msops::min(h / p.stride_h, p.out_height - 1); ++i) {
        const int64_t windows = (plane * p.out_height + i) * p.out_width;
        add_shares(p, x + row * p.width, y + windows, dy + windows, sums);
      }
      for (int64_t w = 0; w < p.width; w += kLanes) {
        const int64_t count = msops::min(kLanes, p.width - w);
        msops::store_first(dx + row * p.width + w, msops::load_first(sums + w, count), count);
      }
    }
  });
  return 0;
}
