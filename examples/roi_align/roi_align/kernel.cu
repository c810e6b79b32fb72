// A thread for each bin. Boxes overlap, so the gradient scatters with atomics.
#include "msops.cuh"

using namespace msops;

struct Params {
  int64 images, channels, height, width, boxes, down, across;
  int ratio;
  double scale;
  __device__ int64 bins() const { return boxes * channels * down * across; }
};

struct Box {
  float image, left, top, right, bottom;

  __device__ bool is_good(int64 images) const {
    const bool is_finite = isfinite(left) && isfinite(top) && isfinite(right) && isfinite(bottom);
    return is_finite && image >= 0 && image < images && image == floorf(image);
  }
};

// One bin along one axis.
template <class A>
struct Side {
  A start, step;
  int64 size;

  __device__ Side(float from, float to, int64 bin, int64 bins, int64 size, const Params& p)
      : size(size) {
    const A extent = (A(to) - A(from)) * A(p.scale) / bins;
    step = extent / p.ratio;
    start = A(from) * A(p.scale) - A(0.5) + bin * extent + step / 2;
  }

  // Calls use(pixel, weight) for the two neighbours of each sample.
  template <class Use>
  __device__ void for_each_tap(int ratio, Use use) const {
    for (int sample = 0; sample < ratio; ++sample) {
      const A wanted = start + sample * step;
      if (!(wanted >= -1 && wanted <= size)) continue;
      const A at = fmin(fmax(wanted, A(0)), A(size - 1));
      const int64 low = min(int64(at), size - 1);
      use(low, (1 - (at - low)) / ratio);
      use(min(low + 1, size - 1), (at - low) / ratio);
    }
  }
};

// Calls use(offset, weight) for each element of x that this bin reads.
template <class A, class Use>
__device__ void for_each_tap(int64 bin, const Box* boxes, const Params& p, FirstError* error,
                             Use use) {
  const int64 row = bin / p.across, plane = row / p.down, k = plane / p.channels;
  const Box box = boxes[k];
  if (!box.is_good(p.images)) return error->report(k);
  const Side<A> rows(box.top, box.bottom, row % p.down, p.down, p.height, p);
  const Side<A> columns(box.left, box.right, bin % p.across, p.across, p.width, p);
  const int64 first_row = (int64(box.image) * p.channels + plane % p.channels) * p.height;
  rows.for_each_tap(p.ratio, [&](int64 h, A row_weight) {
    columns.for_each_tap(p.ratio, [&](int64 w, A column_weight) {
      use((first_row + h) * p.width + w, row_weight * column_weight);
    });
  });
}

template <class T>
__global__ void forward(const T* x, const Box* boxes, T* y, Params p, FirstError* error) {
  using A = Accumulator<T>;
  for (int64 bin = grid_start(); bin < p.bins(); bin += grid_step()) {
    A sum = 0;
    for_each_tap<A>(bin, boxes, p, error,
                    [&](int64 at, A weight) { sum += weight * widen(x[at]); });
    y[bin] = cast<T>(sum);
  }
}

template <class T, class A = Accumulator<T>>
__global__ void backward(const T* dy, const Box* boxes, A* sums, Params p, FirstError* error) {
  for (int64 bin = grid_start(); bin < p.bins(); bin += grid_step()) {
    const A slope = widen(dy[bin]);
    const auto add = [&](int64 at, A weight) { atomicAdd(&sums[at], weight * slope); };
    for_each_tap<A>(bin, boxes, p, error, add);
  }
}

template <class T>
__global__ void narrow(const Accumulator<T>* sums, T* dx, int64 size) {
  for (int64 at = grid_start(); at < size; at += grid_step()) dx[at] = cast<T>(sums[at]);
}
