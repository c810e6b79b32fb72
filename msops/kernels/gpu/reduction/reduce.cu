// Reductions over any axes, with no atomics and in an order that depends on the shape alone.
//
// A team reduces one part of one output's elements, and blockIdx.y counts the parts. If there are
// several, their results go to the workspace, and a second launch reduces those.
#include "team.cuh"

using namespace msops;

struct Axis {
  Divider<int64> size;
  int64 stride;
};

// Innermost first.
struct Axes {
  int64 count, rank;
  Axis axes[MOST_AXES];

  __device__ __forceinline__ int64 place_of(int64 flat) const {
    int64 place = 0;
#pragma unroll 1
    for (int axis = 0; axis < rank - 1; ++axis) {
      place += axes[axis].size.peel(flat) * axes[axis].stride;
    }
    return place + flat * axes[rank - 1].stride;
  }
};

struct Reduction {
  Axes kept, reduced;
  int64 part_size;
  bool along_rows;
  bool packed;  // Whether rows and parts are whole packs of 16 bytes. Only floats are read so.
};

constexpr int kBatch = 4;  // Elements that a thread loads before it needs the first.

template <class T>
constexpr bool is_floating = is_half<T> || is_same<T, float> || is_same<T, double>;

// A Rule has a `Result`, which is `none()` for no elements, and a `Batch`, which is the result of a
// few elements that come in their order. Each team calls finish(output, result) once.
template <class T, class Rule, class Finish>
__device__ __forceinline__ void reduce(const T* x, const typename Rule::Result* parts_in,
                                       typename Rule::Result* parts_out, const Reduction& reduction,
                                       Rule rule, Finish finish) {
  using Result = typename Rule::Result;
  __shared__ Result slots[MOST_THREADS];
  const Team team(reduction.along_rows);
  const Axes& reduced = reduction.reduced;
  const int64 output = team.number(), begin = blockIdx.y * reduction.part_size;
  const bool has_output = output < reduction.kept.count;
  const int64 end = has_output ? min(begin + reduction.part_size, reduced.count) : 0;
  const int64 base = has_output ? reduction.kept.place_of(output) : 0;

  Result result = rule.none();
  if (parts_in) {
#pragma unroll 1
    for (int64 i = begin + team.member(); i < end; i += team.size()) {
      result = rule.join(result, parts_in[base + i]);
    }
  } else if (is_floating<T> && reduction.packed) {
    constexpr int kPack = Pack<T>::size;
#pragma unroll 1
    for (int64 first = begin + kPack * team.member(); first < end; first += kPack * team.size()) {
      const Pack<T> pack = load<kPack>(x + base + reduced.place_of(first));
      auto batch = rule.start(pack[0], first);
#pragma unroll
      for (int k = 1; k < kPack; ++k) rule.add(batch, pack[k], first + k);
      result = rule.join(result, batch);
    }
  } else {
    const int step = team.size();
#pragma unroll 1
    for (int64 first = begin + team.member(); first < end; first += kBatch * step) {
      T items[kBatch];
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        if (first + k * step < end) items[k] = x[base + reduced.place_of(first + k * step)];
      }
      auto batch = rule.start(items[0], first);
#pragma unroll
      for (int k = 1; k < kBatch; ++k) {
        if (first + k * step < end) rule.add(batch, items[k], first + k * step);
      }
      result = rule.join(result, batch);
    }
  }

  result = team.join(result, slots, [=](Result a, Result b) { return rule.join(a, b); });
  if (!has_output || team.member() != 0) return;
  if (parts_out) {
    parts_out[output * gridDim.y + blockIdx.y] = result;
  } else {
    finish(output, result);
  }
}

// A batch is added in the element's precision, and batches of floats in double. Integers are
// unsigned, so that they wrap.
template <class T>
struct Sum {
  static __device__ __forceinline__ auto none() {
    if constexpr (is_floating<T>) {
      return 0.0;
    } else {
      return uint64{0};
    }
  }
  using Result = decltype(none());
  using Batch = Accumulator<T>;

  __device__ __forceinline__ Batch start(T x, int64) const { return widen(x); }
  __device__ __forceinline__ void add(Batch& batch, T x, int64) const { batch += widen(x); }
  __device__ __forceinline__ Result join(Result a, Result b) const { return a + b; }
};

template <class T>
__global__ void __launch_bounds__(MOST_THREADS)
    sum(const T* __restrict__ x, const typename Sum<T>::Result* parts_in,
        typename Sum<T>::Result* parts_out, const Reduction reduction, T* y, double divisor) {
  using Result = typename Sum<T>::Result;
  reduce(x, parts_in, parts_out, reduction, Sum<T>{}, [=](int64 output, Result total) {
    if constexpr (is_floating<T>) total /= divisor;
    y[output] = cast<T>(total);
  });
}

// The first greatest or least element. A NaN beats every number.
template <class T>
struct Extreme {
  using Value = Accumulator<T>;
  struct Result {
    Value value;
    int64 position;  // Negative if there is no element.
  };
  using Batch = Result;

  bool wants_least;

  static __device__ __forceinline__ Result none() { return {Value{}, -1}; }

  __device__ __forceinline__ bool beats(Value a, Value b) const {
    return b == b && !(wants_least ? a >= b : a <= b);
  }
  __device__ __forceinline__ Batch start(T x, int64 position) const { return {widen(x), position}; }
  __device__ __forceinline__ void add(Batch& batch, T x, int64 position) const {
    if (beats(widen(x), batch.value)) batch = start(x, position);
  }
  __device__ __forceinline__ Result join(Result a, Result b) const {
    if (a.position < 0 || b.position < 0) return a.position < 0 ? b : a;
    const bool b_wins =
        b.position < a.position ? !beats(a.value, b.value) : beats(b.value, a.value);
    return b_wins ? b : a;
  }
};

// It writes whichever of the last three arrays is not null.
template <class T>
__global__ void __launch_bounds__(MOST_THREADS)
    extreme(const T* __restrict__ x, const typename Extreme<T>::Result* parts_in,
            typename Extreme<T>::Result* parts_out, const Reduction reduction, bool wants_least,
            T* values, int* narrow_positions, int64* wide_positions) {
  using Result = typename Extreme<T>::Result;
  reduce(x, parts_in, parts_out, reduction, Extreme<T>{wants_least},
         [=](int64 output, Result best) {
           if (values) values[output] = cast<T>(best.value);
           if (narrow_positions) narrow_positions[output] = int(best.position);
           if (wide_positions) wide_positions[output] = best.position;
         });
}
