// The bits of floats, and the steps that elementary functions share. Include <msops/math.h>.
#pragma once

#include <msops/vec.h>

namespace msops::detail {

// Unsigned integers as wide as the lanes of V.
uint32_t word_of(float);
uint64_t word_of(double);
template <class V>
using Bits = Vec<decltype(word_of(Element<V>{})), lanes_of<V>>;

// The floating-point format of the lanes of V.
template <class V>
struct Format {
  using Number = Element<V>;
  using Word = Element<Bits<V>>;
  static constexpr bool kSingle = is_same<Number, float>;
  static constexpr int kFractionBits = kSingle ? 23 : 52;
  static constexpr int kBias = kSingle ? 127 : 1023;
  static constexpr Word kSign = Word{1} << (8 * sizeof(Word) - 1);
  static constexpr Word kFractionMask = (Word{1} << kFractionBits) - 1;
  // Every number from this one on is an integer.
  static constexpr Number kWholeFrom = Word{1} << kFractionBits;
  static constexpr Number kLeastNormal = kSingle ? 0x1p-126 : 0x1p-1022;
  static constexpr Number kInfinity = __builtin_inf();
  static constexpr Number kNan = __builtin_nan("");
};

// Whether V fills one of the registers that AVX instructions name.
template <class V>
inline constexpr bool kIsRegister = sizeof(V) >= 16 && sizeof(V) <= kHardwareBytes;

// An AVX instruction on two vectors of type V, named without the ending that gives their lanes.
#define MSOPS_FLOAT_INSTRUCTION(name, first, second)             \
  [](V a, V b) MSOPS_INLINE_LAMBDA {                             \
    V result;                                                    \
    if constexpr (Format<V>::kSingle) {                          \
      asm(name "ps %2, %1, %0" : "=v"(result) : "v"(a), "v"(b)); \
    } else {                                                     \
      asm(name "pd %2, %1, %0" : "=v"(result) : "v"(a), "v"(b)); \
    }                                                            \
    return result;                                               \
  }(first, second)

// Both keep a NaN in x. Given a constant bound, GCC would compare and blend in two instructions.
template <class V>
MSOPS_INLINE V at_most(V x, V bound) {
#ifdef MSOPS_AVX2
  if constexpr (kIsRegister<V>) return MSOPS_FLOAT_INSTRUCTION("vmin", bound, x);
#endif
  return bound < x ? bound : x;
}

template <class V>
MSOPS_INLINE V at_least(V x, V bound) {
#ifdef MSOPS_AVX2
  if constexpr (kIsRegister<V>) return MSOPS_FLOAT_INSTRUCTION("vmax", bound, x);
#endif
  return bound > x ? bound : x;
}

// For a `size` whose sign bit is clear. It saves a step of copysign.
template <class V>
MSOPS_INLINE V with_sign_of(V size, V sign) {
  return (V)((Bits<V>)size | ((Bits<V>)sign & Format<V>::kSign));
}

// By Horner's rule. The constant term comes first.
template <int From = 0, class V, int Count>
MSOPS_INLINE V polynomial(V x, const Element<V> (&coefficients)[Count]) {
  const V term = splat<V>(coefficients[From]);
  if constexpr (From == Count - 1) {
    return term;
  } else {
    return fma(polynomial<From + 1>(x, coefficients), x, term);
  }
}

// The integer nearest to x * factor, which must be well below Format::kWholeFrom in size.
template <class V>
struct Rounded {
  using F = Format<V>;
#ifdef MSOPS_AVX512
  static constexpr bool kScalesAtOnce = kIsRegister<V>;
#else
  static constexpr bool kScalesAtOnce = false;
#endif

  V value;
  Bits<V> low_bits;  // Their lower half is that of the integer.

  // Adding a number whose last place is 1 both rounds and leaves the integer in the low bits.
  MSOPS_INLINE Rounded(V x, Element<V> factor) {
    const V shift = splat<V>(F::kWholeFrom * 1.5);
    const V sum = fma(x, splat<V>(factor), shift);
    value = sum - shift;
    low_bits = (Bits<V>)sum;
  }

  // 2^value times `factor`, which is 1 or 1/2. The result must be a normal number.
  MSOPS_INLINE V power_of_two(Element<V> factor = 1) const {
    if constexpr (kScalesAtOnce) return scale(splat<V>(factor));
    return (V)((low_bits << F::kFractionBits) + (Bits<V>)splat<V>(factor));
  }

  // x * 2^value with one rounding, for an x that is 0 or near 1. The result may overflow or be
  // subnormal. Unless it kScalesAtOnce, 2^(value / 2) must be a normal number.
  MSOPS_INLINE V scale(V x) const {
#ifdef MSOPS_AVX512
    if constexpr (kScalesAtOnce) return MSOPS_FLOAT_INSTRUCTION("vscalef", x, value);
#endif
    const Bits<V> half = low_bits >> 1;
    return x * power_of(half) * power_of(low_bits - half);
  }

  static MSOPS_INLINE V power_of(Bits<V> exponent) {
    return (V)((exponent + F::kBias) << F::kFractionBits);
  }
};

// function(a, b) of floats, computed in double and rounded.
template <class V, class Function>
MSOPS_INLINE V in_double(V a, V b, Function function) {
  const auto wide_a = convert<double>(a), wide_b = convert<double>(b);
  if constexpr (2 * sizeof(V) > kVectorBytes) {
    const auto low = function(low_half(wide_a), low_half(wide_b));
    return convert<float>(concat(low, function(high_half(wide_a), high_half(wide_b))));
  } else {
    return convert<float>(function(wide_a, wide_b));
  }
}

#undef MSOPS_FLOAT_INSTRUCTION

}  // namespace msops::detail
