// What the code of build/expression.py calls, on vectors, and the loop that runs it over rows.
#pragma once

#include <msops/vec.h>
#include <msops/math.h>

#include "chain.h"

#define CHAIN_INLINE MSOPS_INLINE

namespace chain {

using msops::Acc, msops::Element, msops::Mask, msops::Vec;
using msops::fma, msops::sqrt;
using msops::math::abs, msops::math::ceil, msops::math::copysign, msops::math::cos;
using msops::math::erf, msops::math::exp, msops::math::expm1, msops::math::floor;
using msops::math::log, msops::math::log1p, msops::math::pow, msops::math::rint;
using msops::math::sin, msops::math::tanh, msops::math::trunc;

template <class T>
constexpr bool kIsFloat = msops::is_same<T, float> || msops::is_same<T, double>;

// One vector's place in every operand. Only a place that is not `Whole` can be shorter.
template <int Lanes, bool Whole>
struct Place {
  static constexpr int kLanes = Lanes;
  static constexpr bool kWhole = Whole;
  char* const* rows;
  uint32_t repeating;  // A bit for each operand.
  int64_t column, count;
  static constexpr int kFollowers = 0;
};

// The first of several whole vectors of a chain with one output. Each runs the next before it
// stores, so that all the loads come first and the processor can overlap the arithmetic.
template <class Chain, int Lanes, int Followers>
struct Leader : Place<Lanes, true> {
  static constexpr int kFollowers = Followers;

  MSOPS_INLINE void run_follower() const {
    const Leader<Chain, Lanes, Followers - 1> next{{this->rows, 0, this->column + Lanes, Lanes}};
    Chain::apply(next);
  }
};

template <class T, class At, class Literal>
MSOPS_INLINE auto number(const At&, Literal value) {
  return msops::splat<Vec<T, At::kLanes>>(static_cast<T>(value));
}

MSOPS_INLINE double from_bits(uint64_t bits) { return msops::bit_cast<double>(bits); }

// A long chain fills the processor's window with one or two vectors' work, so the next loads would
// start too late. A prefetch past the end of an array touches nothing.
MSOPS_INLINE void prefetch(const void* place) {
  constexpr uintptr_t kBytesAhead = 2048;
  __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(place) + kBytesAhead));
}

template <class T, int Index, class At>
MSOPS_INLINE auto read(const At& at) {
  if constexpr (msops::is_same<T, bool>) {
    return read<uint8_t, Index>(at) != 0;
  } else {
    const T* const row = reinterpret_cast<const T*>(at.rows[Index]);
    if (at.repeating >> Index & 1) return number<Acc<T>>(at, *row);
    if constexpr (At::kWhole) {
      prefetch(row + at.column);
      return msops::load<At::kLanes>(row + at.column);
    } else {
      return msops::load_first<At::kLanes>(row + at.column, at.count);
    }
  }
}

template <class T, int Index, class At, class Values>
MSOPS_INLINE void write(const At& at, Values values) {
  T* const target = reinterpret_cast<T*>(at.rows[Index]) + at.column;
  if constexpr (msops::is_same<T, bool>) {
    write<uint8_t, Index>(at, msops::convert<uint8_t>(values & 1));
  } else if constexpr (At::kWhole) {
    if constexpr (At::kFollowers > 0) at.run_follower();
    prefetch(target);
    msops::store(target, values);
  } else {
    msops::store_first(target, values, at.count);
  }
}

// A truth is a mask, whose lanes are as wide as those that were compared.
template <class Values, class Truth>
MSOPS_INLINE Mask<Values> mask_for(Truth truth) {
  return __builtin_convertvector(truth, Mask<Values>);
}

template <class Truth, class Values>
MSOPS_INLINE Values choose(Truth truth, Values if_true, Values if_false) {
  return mask_for<Values>(truth) ? if_true : if_false;
}

template <class First, class Second>
MSOPS_INLINE auto both(First first, Second second) {
  return mask_for<First>(first) & mask_for<First>(second);
}

template <class First, class Second>
MSOPS_INLINE auto either(First first, Second second) {
  return mask_for<First>(first) | mask_for<First>(second);
}

// Signed integers are added and multiplied as unsigned ones, which wrap.
template <class Values>
MSOPS_INLINE auto wrapping(Values values) {
  using T = Element<Values>;
  if constexpr (kIsFloat<T>) {
    return values;
  } else if constexpr (sizeof(T) == 1) {
    return msops::convert<uint8_t>(values);
  } else if constexpr (sizeof(T) == 2) {
    return msops::convert<uint16_t>(values);
  } else if constexpr (sizeof(T) == 4) {
    return msops::convert<uint32_t>(values);
  } else {
    return msops::convert<uint64_t>(values);
  }
}

#define CHAIN_ARITHMETIC(name, operator)               \
  template <class Values>                              \
  MSOPS_INLINE Values name(Values a, Values b) {       \
    return (Values)(wrapping(a) operator wrapping(b)); \
  }
CHAIN_ARITHMETIC(add, +)
CHAIN_ARITHMETIC(subtract, -)
CHAIN_ARITHMETIC(multiply, *)

template <class Values>
MSOPS_INLINE Values negate(Values a) {
  return (Values)(-wrapping(a));
}

template <class Values>
MSOPS_INLINE Values divide(Values a, Values b) {
  return a / b;
}

// For integers. The divisor is neither 0 nor -1.
template <class Values>
MSOPS_INLINE Values quotient(Values a, Values b) {
  return a / b;
}

// For integers. The exponent is not negative.
template <class Values>
MSOPS_INLINE Values power(Values base, Values exponent) {
  Values result = msops::splat<Values>(1);
  for (; msops::any(exponent != 0); exponent >>= 1) {
    result = choose((exponent & 1) != 0, multiply(result, base), result);
    base = multiply(base, base);
  }
  return result;
}

// A float becomes an integer by way of a signed one, so that a negative one wraps as in NumPy.
template <class To, class Values>
MSOPS_INLINE auto converted(Values values) {
  using msops::convert;
  if constexpr (!kIsFloat<Element<Values>> || kIsFloat<To>) {
    return convert<To>(values);
  } else if constexpr (msops::is_same<To, uint64_t>) {
    return choose(values < 0, convert<To>(convert<int64_t>(values)), convert<To>(values));
  } else if constexpr (sizeof(To) == 8 || msops::is_same<To, uint32_t>) {
    return convert<To>(convert<int64_t>(values));
  } else {
    return convert<To>(convert<int32_t>(values));
  }
}

// Floats that the half type holds exactly.
template <class Half, class Values>
MSOPS_INLINE auto rounded(Values values) {
  auto floats = msops::convert<float>(values);
  if constexpr (msops::is_same<Element<Values>, double>) {
    for (int lane = 0; lane < msops::lanes_of<Values>; ++lane) {
      floats[lane] = msops::round_to<Half>(values[lane]);
    }
    return floats;
  } else {
    return msops::detail::decode<Half>(msops::detail::encode<Half>(floats));
  }
}

// The rarer functions come from the C library, lane by lane.
#define CHAIN_BY_LANE(name)                                                   \
  template <class Values, class... Others>                                    \
  Values name(Values values, Others... others) {                              \
    for (int lane = 0; lane < msops::lanes_of<Values>; ++lane) {              \
      values[lane] = __builtin_##name(double{values[lane]}, others[lane]...); \
    }                                                                         \
    return values;                                                            \
  }
CHAIN_BY_LANE(acos)
CHAIN_BY_LANE(acosh)
CHAIN_BY_LANE(asin)
CHAIN_BY_LANE(asinh)
CHAIN_BY_LANE(atan)
CHAIN_BY_LANE(atan2)
CHAIN_BY_LANE(atanh)
CHAIN_BY_LANE(cbrt)
CHAIN_BY_LANE(cosh)
CHAIN_BY_LANE(exp2)
CHAIN_BY_LANE(fmod)
CHAIN_BY_LANE(hypot)
CHAIN_BY_LANE(lgamma)
CHAIN_BY_LANE(log10)
CHAIN_BY_LANE(log2)
CHAIN_BY_LANE(round)
CHAIN_BY_LANE(sinh)
CHAIN_BY_LANE(tan)
CHAIN_BY_LANE(tgamma)

// GELU needs this one on whole vectors. For z >= 0 it is exp(-z^2) t P(2t - 1) with
// t = 2 / (z + 2), where P is a least-squares fit of the relative error up to z = 10.2.
template <class Values>
MSOPS_INLINE Values erfc(Values x) {
  if constexpr (msops::is_same<Element<Values>, double>) {
    for (int lane = 0; lane < msops::lanes_of<Values>; ++lane) x[lane] = __builtin_erfc(x[lane]);
    return x;
  } else {
    constexpr float kTerms[] = {2.52569298e-05f, -0.000266418007f, 0.000360949227f, 0.00152350101f,
                                -0.00321663287f, -0.0107521052f,   0.0182177704f,   0.139735833f,
                                0.343580484f,    0.510791361f};
    const Values z = abs(x) > 11 ? msops::splat<Values>(11) : abs(x);  // The result is 0 by then.
    const Values t = 2 / (z + 2), centred = t + t - 1;
    Values sum = msops::splat<Values>(kTerms[0]);
    MSOPS_UNROLL
    for (int term = 1; term < 10; ++term) {
      sum = fma(sum, centred, msops::splat<Values>(kTerms[term]));
    }
    const Values square = z * z, lost = fma(z, z, -square), scale = sum * t;
    const Values tail = fma(-lost, scale, scale) * exp(-square);
    return x < 0 ? 2 - tail : tail;
  }
}

// A chain::Function. Which operands repeat is decided at run time, so that one compile serves
// every way of broadcasting: the branches always go the same way.
template <class Chain>
void run_rows(const Operand* operands, int64_t rows, int64_t count) {
  constexpr int kOperands = Chain::kInputs + Chain::kOutputs;
  constexpr int kLanes = msops::kVectorBytes / Chain::kWidestItem;
  static_assert(kOperands <= kMostOperands);
  char* starts[kOperands];
  uint32_t repeating = 0;
  MSOPS_UNROLL
  for (int index = 0; index < kOperands; ++index) {
    repeating |= uint32_t{operands[index].repeats} << index;
  }
  for (int64_t row = 0; row < rows; ++row) {
    MSOPS_UNROLL
    for (int index = 0; index < kOperands; ++index) {
      starts[index] = static_cast<char*>(operands[index].data) + row * operands[index].row_bytes;
    }
    int64_t column = 0;
    if constexpr (kOperands == 2) {  // Longer chains would take too long to compile four times.
      for (; !repeating && column + 4 * kLanes <= count; column += 4 * kLanes) {
        const Leader<Chain, kLanes, 3> first{{starts, 0, column, kLanes}};
        Chain::apply(first);
      }
    }
    for (; column + kLanes <= count; column += kLanes) {
      const Place<kLanes, true> whole{starts, repeating, column, kLanes};
      Chain::apply(whole);
    }
    if (column < count) {
      const Place<kLanes, false> rest{starts, repeating, column, count - column};
      Chain::apply(rest);
    }
  }
}

}  // namespace chain
