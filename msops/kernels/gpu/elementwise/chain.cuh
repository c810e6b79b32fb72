// What the code of build/expression.py calls, on scalars, and how a thread runs it on a short run
// of neighbouring elements. Before this file, the generated code defines Index, kInputs and kAxes.
#pragma once

#include "msops.cuh"

#define CHAIN_INLINE __device__ __forceinline__

namespace chain {

using msops::int64;
using msops::Pack;
using msops::uint64;

template <class T>
constexpr bool kIsFloat = msops::is_same<T, float> || msops::is_same<T, double>;

template <class T, class At, class Literal>
CHAIN_INLINE T number(const At&, Literal value) {
  return static_cast<T>(value);
}

CHAIN_INLINE double from_bits(uint64 bits) { return __longlong_as_double(bits); }

template <class T>
CHAIN_INLINE T choose(bool truth, T if_true, T if_false) {
  return truth ? if_true : if_false;
}

CHAIN_INLINE bool both(bool first, bool second) { return first && second; }
CHAIN_INLINE bool either(bool first, bool second) { return first || second; }

// The intrinsics are never fused with each other, and unsigned integers wrap.
#define CHAIN_ARITHMETIC(name, operator, intrinsic)                                  \
  CHAIN_INLINE float name(float a, float b) { return __f##intrinsic##_rn(a, b); }    \
  CHAIN_INLINE double name(double a, double b) { return __d##intrinsic##_rn(a, b); } \
  template <class T>                                                                 \
  CHAIN_INLINE T name(T a, T b) {                                                    \
    return static_cast<T>(static_cast<uint64>(a) operator static_cast<uint64>(b));   \
  }
CHAIN_ARITHMETIC(add, +, add)
CHAIN_ARITHMETIC(subtract, -, sub)
CHAIN_ARITHMETIC(multiply, *, mul)

CHAIN_INLINE float divide(float a, float b) { return __fdiv_rn(a, b); }
CHAIN_INLINE double divide(double a, double b) { return __ddiv_rn(a, b); }

template <class T>
CHAIN_INLINE T negate(T a) {
  if constexpr (kIsFloat<T>) {
    return -a;
  } else {
    return subtract(T(0), a);
  }
}

template <class T>
CHAIN_INLINE T abs(T a) {
  return fabs(a);
}

// For integers. The divisor is neither 0 nor -1.
template <class T>
CHAIN_INLINE T quotient(T a, T b) {
  return a / b;
}

// For integers. The exponent is not negative.
template <class T>
CHAIN_INLINE T power(T base, T exponent) {
  T result = 1;
  for (; exponent != 0; exponent >>= 1) {
    if (exponent & 1) result = multiply(result, base);
    base = multiply(base, base);
  }
  return result;
}

// A device's own powf can miss even a result that a float holds, such as 7 cubed.
CHAIN_INLINE float pow(float base, float exponent) {
  const double wide = base;
  if (exponent == 2) return multiply(base, base);
  if (exponent == 3) return static_cast<float>(wide * wide * wide);
  return static_cast<float>(::pow(wide, static_cast<double>(exponent)));
}

CHAIN_INLINE double pow(double base, double exponent) {
  return exponent == 2 ? multiply(base, base) : ::pow(base, exponent);
}

// A float becomes an integer by way of a signed one, so that a negative one wraps as in NumPy.
template <class To, class From>
CHAIN_INLINE To converted(From value) {
  if constexpr (!kIsFloat<From> || kIsFloat<To>) {
    return static_cast<To>(value);
  } else if constexpr (msops::is_same<To, uint64>) {
    return value < 0 ? static_cast<To>(static_cast<int64>(value)) : static_cast<To>(value);
  } else if constexpr (sizeof(To) == 8 || msops::is_same<To, unsigned>) {
    return static_cast<To>(static_cast<int64>(value));
  } else {
    return static_cast<To>(static_cast<int>(value));
  }
}

// A float that the half type holds exactly.
template <class Half, class From>
CHAIN_INLINE float rounded(From value) {
  if constexpr (kIsFloat<From>) {
    return msops::widen(msops::cast<Half>(value));
  } else {
    return rounded<Half>(static_cast<float>(value));
  }
}

// How an input lies along a run of the output that starts at a multiple of its length.
enum Access { kLikeOutput, kOneElement, kContiguousRuns, kRepeatedRuns, kScattered };

struct Source {
  Access access;
  Index strides[kAxes];
};

// The output's axes, innermost first, and each input's place in them.
struct Broadcast {
  Index size;
  int rank;
  msops::Divider<Index> axes[kAxes];
  Source sources[kInputs];

  CHAIN_INLINE Index offset(const Source& source, Index flat) const {
    Index sum = 0;
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) {
      if (axis < rank) sum += axes[axis].peel(flat) * source.strides[axis];
    }
    return sum;
  }

  // An input's elements for the N of the output from `first` on, of which `count` exist.
  template <int N, class T>
  CHAIN_INLINE Pack<T, N> fetch(const T* input, const Source& source, Index first,
                                int count) const {
    const Access access = source.access;
    if (count == N && (access == kLikeOutput || access == kContiguousRuns)) {
      return msops::load<N>(input + (access == kLikeOutput ? first : offset(source, first)));
    }
    Pack<T, N> run;
    run[0] = input[access == kOneElement ? 0 : offset(source, first)];
    const bool repeats = access == kOneElement || access == kRepeatedRuns;
#pragma unroll
    for (int i = 1; i < N; ++i) {
      run[i] = repeats || i >= count ? run[0] : input[offset(source, first + i)];
    }
    return run;
  }
};

template <int Number>
struct Operand {};

// Element `lane` of each run. The generated `Runs` has a member for each operand.
template <class Runs>
struct Place {
  Runs& runs;
  int lane;
};

template <class T, int Number, class At>
CHAIN_INLINE msops::Accumulator<T> read(At& at) {
  return msops::widen(at.runs.of(Operand<Number>{})[at.lane]);
}

template <class T, int Number, class At, class Value>
CHAIN_INLINE void write(At& at, Value value) {
  at.runs.of(Operand<Number>{})[at.lane] = msops::cast<T>(value);
}

template <class Chain, int N, class Runs>
CHAIN_INLINE void apply_to_runs(Runs& runs) {
#pragma unroll
  for (int lane = 0; lane < N; ++lane) {
    Place<Runs> at{runs, lane};
    Chain::apply(at);
  }
}

template <int N, class T>
CHAIN_INLINE void put(T* output, const Pack<T, N>& run, int count) {
  if (count == N) return msops::store(output, run);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (i < count) output[i] = run[i];
  }
}

}  // namespace chain
