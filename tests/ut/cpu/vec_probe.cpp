// Exposes each function of the vector header, for test_vec.py to compare with NumPy.
#include <msops/vec.h>

using namespace msops;

struct Params { int64_t size; };

// Copies runs of every length from 0 to a whole vector, then whole vectors, then scalars.
template <class From, class To>
int copy(int64_t size, const Buffers& buffers) {
  const From* x = buffers.input<From>(0);
  To *partial = buffers.output<To>(0), *whole = buffers.output<To>(1);
  for (int64_t i = 0, turn = 0; i < size; ++turn) {
    const int64_t count = min(turn % (kLanes<From> + 1), size - i);
    const auto v = load_first(x + i, count);
    if (any((v != 0) & ~first_lanes<decltype(+v)>(count))) return 1;
    if (size - i > count) partial[i + count] = To(7);
    store_first(partial + i, v, count);
    if (size - i > count && partial[i + count] != 7) return 2;
    i += count;
  }
  int64_t i = 0;
  for (; i + kLanes<From> <= size; i += kLanes<From>) store(whole + i, load(x + i));
  for (i = 0; i < size; ++i) buffers.output<To>(2)[i] = To(Acc<From>(x[i]));
  return 0;
}

#define COPY(name, From, To) \
  MSOPS_KERNEL(name, const Params& p, const Buffers& b) { return copy<From, To>(p.size, b); }
COPY(float16_to_float32, float16, float)
COPY(bfloat16_to_float32, bfloat16, float)
COPY(float32_to_float16, float, float16)
COPY(float32_to_bfloat16, float, bfloat16)
COPY(float64_to_float64, double, double)
COPY(int8_to_int8, int8_t, int8_t)

// The input is a square of vectors. The first output is its transpose.
template <class T>
int move_lanes(const Buffers& buffers) {
  using V = Vec<T>;
  constexpr int N = kLanes<T>;
  const T* x = buffers.input<T>(0);
  V rows[N];
  for (int i = 0; i < N; ++i) rows[i] = load(x + i * N);
  const V a = rows[0], b = rows[1];
  const V results[] = {
      slice<1, 2>(a, b),       slice<1>(a, b),          zip_low(a, b),
      zip_high(a, b),          fma(a, b, a),            sqrt(a),
      splat<V>(reduce_add(b)), splat<V>(reduce_max(b)), load_first(x, 1, T(-5)),
  };
  T* y = buffers.output<T>(1);
  for (const V& result : results) store(y, result), y += N;
  transpose(rows);
  for (int i = 0; i < N; ++i) store(buffers.output<T>(0) + i * N, rows[i]);
  for (int i = 0; i <= N; ++i) {
    if (any(iota<V>() == T(i)) != (i < N)) return 1;
  }
  return 0;
}

MSOPS_KERNEL(lanes_float32, const Params&, const Buffers& b) { return move_lanes<float>(b); }
MSOPS_KERNEL(lanes_float64, const Params&, const Buffers& b) { return move_lanes<double>(b); }
