// Elementary functions of any Vec<float, N> or Vec<double, N>, such as `math::exp(v)`.
//
// The greatest errors, in units in the last place, with or without a fused multiply-add:
//
//   exp 1.5   log 1   log1p 1.5   expm1 2.5   tanh 3   erf 1.5   sin, cos 2   pow 1.5
//
// They hold for every input, subnormal inputs and results included. NaN, infinities and signed
// zeros are as in C. A lane's result depends neither on the other lanes nor on their number.
#pragma once

#include <msops/vec.h>
#include <msops/detail/floats.h>
#include <msops/detail/fits.h>

namespace msops::math {

template <class V>
MSOPS_INLINE V abs(V x) {
  return (V)((detail::Bits<V>)x & ~detail::Format<V>::kSign);
}

template <class V>
MSOPS_INLINE V copysign(V magnitude, V sign) {
  using Bits = detail::Bits<V>;
  return (V)((Bits)math::abs(magnitude) | ((Bits)sign & detail::Format<V>::kSign));
}

// The nearest integer, and the even one at a tie.
template <class V>
MSOPS_INLINE V rint(V x) {
  const V whole = splat<V>(detail::Format<V>::kWholeFrom), size = math::abs(x);
  return math::copysign(size < whole ? (size + whole) - whole : size, x);
}

template <class V>
MSOPS_INLINE V floor(V x) {
  const V nearest = math::rint(x);
  return nearest > x ? nearest - 1 : nearest;
}

template <class V>
MSOPS_INLINE V ceil(V x) {
  return -math::floor(-x);
}

template <class V>
MSOPS_INLINE V trunc(V x) {
  return math::copysign(math::floor(math::abs(x)), x);
}

}  // namespace msops::math

namespace msops::detail {

template <class V>
using FitsOf = Fits<Element<V>>;

inline constexpr double kPerLog2 = 1.4426950408889634;

// x = multiple * log(2) + rest, where the rest is at most log(2) / 2 in size.
template <class V>
struct Exponential {
  Rounded<V> multiple;
  V rest;

  MSOPS_INLINE explicit Exponential(V x) : multiple(x, kPerLog2) {
    rest = fma(multiple.value, splat<V>(-FitsOf<V>::kLog2[0]), x);
    rest = fma(multiple.value, splat<V>(-FitsOf<V>::kLog2[1]), rest);
  }

  // exp(rest)
  MSOPS_INLINE V fraction() const {
    const V one = splat<V>(1);
    return fma(fma(polynomial(rest, FitsOf<V>::kExp), rest, one), rest, one);
  }
};

// expm1(x), for an x that is at most log(2) / 2 in size.
template <class V>
MSOPS_INLINE V small_expm1(V x) {
  return fma(x * x, polynomial(x, FitsOf<V>::kExpm1), x);
}

// log(x) + small, where `small` is below x's relative precision.
template <class V>
MSOPS_INLINE V log_plus(V x, V small) {
  using F = Format<V>;
  const auto subnormal = x < F::kLeastNormal;
  const V normal = subnormal ? x * F::kWholeFrom : x;

  // normal = 2^exponent * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  const Bits<V> root_half = (Bits<V>)splat<V>(0.7071067811865476);
  const Bits<V> shifted = (Bits<V>)normal + ((Bits<V>)splat<V>(1) - root_half);
  const V f = (V)((shifted & F::kFractionMask) + root_half) - 1;
  const V biased = (V)((shifted >> F::kFractionBits) | (Bits<V>)splat<V>(F::kWholeFrom));
  const V offset = splat<V>(F::kWholeFrom + F::kBias);
  const V exponent = biased - (subnormal ? offset + F::kFractionBits : offset);

  // log(1 + f) = 2 atanh(s) for s = f / (2 + f). Written as f - f^2 / 2 + ..., the rounding of s
  // reaches only the terms from the third power on.
  const V s = f / (2 + f), square = s * s, second = f * f / 2;
  const V least = fma(exponent, splat<V>(FitsOf<V>::kLog2[1]), small);
  const V higher = fma(s, fma(square, polynomial(square, FitsOf<V>::kLog), second), least);
  V result = fma(exponent, splat<V>(FitsOf<V>::kLog2[0]), f - (second - higher));

  result = x < F::kInfinity ? result : x;
  result = x == 0 ? splat<V>(-F::kInfinity) : result;
  return x < 0 ? splat<V>(F::kNan) : result;
}

// x - quarters * pi / 2, for fewer than 2^19 quarters.
template <class V>
MSOPS_INLINE V rest_of_turn(V x, V quarters) {
  static constexpr auto& kHalfPi = Fits<double>::kHalfPi;
  if constexpr (Format<V>::kSingle) {
    return in_double(x, quarters, [](auto angle, auto count) MSOPS_INLINE_LAMBDA {
      return (angle - count * kHalfPi[0]) - count * (kHalfPi[1] + kHalfPi[2]);
    });
  } else {
    const V first = x - quarters * kHalfPi[0], step = quarters * kHalfPi[1], second = first - step;
    const V rounded_off = (first - second) - step;
    return second + (rounded_off - quarters * kHalfPi[2]);
  }
}

// `result`, with the C library's sine or cosine of x in the chosen lanes.
template <bool Cosine, class V>
MSOPS_NOINLINE V sine_by_lane(V x, Mask<V> chosen, V result) {
  for (int lane = 0; lane < lanes_of<V>; ++lane) {
    if (chosen[lane]) result[lane] = Cosine ? __builtin_cos(x[lane]) : __builtin_sin(x[lane]);
  }
  return result;
}

template <bool Cosine, class V>
MSOPS_INLINE V sine(V x) {
  const V size = math::abs(x);
  const Rounded<V> quarters(size, 0.6366197723675814);
  const V rest = rest_of_turn(size, quarters.value), square = rest * rest;
  const V sin_rest = fma(rest * square, polynomial(square, FitsOf<V>::kSin), rest);
  const V cos_tail = fma(square, polynomial(square, FitsOf<V>::kCos), splat<V>(-0.5));
  const V cos_rest = fma(square, cos_tail, splat<V>(1));

  // The cosine is the sine a quarter turn later. Its four quarters are sin, cos, -sin and -cos.
  const Bits<V> quadrant = quarters.low_bits + int{Cosine};
  Bits<V> sign = quadrant << (8 * sizeof(Element<V>) - 2);
  if constexpr (!Cosine) sign ^= (Bits<V>)x;
  const V magnitude = (quadrant & 1) == 0 ? sin_rest : cos_rest;
  const V result = (V)((Bits<V>)magnitude ^ (sign & Format<V>::kSign));

  // The pieces of pi run out for a huge angle, and for a double very near a multiple of pi / 2.
  Mask<V> hard = (Mask<V>)(size > Element<V>(1 << 19));
  if constexpr (!Format<V>::kSingle) hard |= (Mask<V>)(math::abs(rest) < quarters.value * 0x1p-60);
  return __builtin_expect(any(hard), false) ? sine_by_lane<Cosine>(x, hard, result) : result;
}

}  // namespace msops::detail

namespace msops::math {

template <class V>
MSOPS_INLINE V exp(V x) {
  constexpr bool kSingle = detail::Format<V>::kSingle;
  const V low = splat<V>(kSingle ? -104 : -746), high = splat<V>(kSingle ? 89 : 710);
  V bounded = detail::at_most(x, high);
  if constexpr (!detail::Rounded<V>::kScalesAtOnce) bounded = detail::at_least(bounded, low);
  const detail::Exponential<V> parts(bounded);
  // A product that underflows to 0 takes some processors ten times as long as one that is 0.
  return parts.multiple.scale(x < low ? V{} : parts.fraction());
}

template <class V>
MSOPS_INLINE V expm1(V x) {
  using F = detail::Format<V>;
  const V low = splat<V>(-40), high = splat<V>(F::kSingle ? 89 : 710);
  const detail::Exponential<V> parts(detail::at_most(detail::at_least(x, low), high));
  // Half the result is computed, since 2^multiple may overflow where the result does not.
  const V half_power = parts.multiple.power_of_two(0.5);
  const V half = fma(half_power, detail::small_expm1(parts.rest), half_power - Element<V>(0.5));
  return math::abs(x) < Element<V>(0x1p-60) ? x : half + half;
}

template <class V>
MSOPS_INLINE V log(V x) {
  return detail::log_plus(x, V{});
}

template <class V>
MSOPS_INLINE V log1p(V x) {
  const V sum = 1 + x, rounded_off = x - (sum - 1);
  return x == 0 ? x : detail::log_plus(sum, rounded_off / sum);
}

template <class V>
MSOPS_INLINE V tanh(V x) {
  const V size = detail::at_most(math::abs(x), splat<V>(20));
  const V twice = size + size;
  // One piece of log(2) is enough: the larger the multiple, the less the result depends on it.
  const detail::Rounded<V> multiple(twice, detail::kPerLog2);
  const V rest = fma(multiple.value, splat<V>(-0.6931471805599453), twice);
  const V power = multiple.power_of_two(), grown = fma(power, detail::small_expm1(rest), power - 1);
  return detail::with_sign_of(grown / (grown + 2), x);
}

template <class V>
MSOPS_INLINE V erf(V x) {
  using Fits = detail::FitsOf<V>;
  const V size = detail::at_most(math::abs(x), splat<V>(detail::Format<V>::kSingle ? 4 : 6));
  const V near = fma(size, detail::polynomial(size * size, Fits::kErfNear), size);
  const detail::Exponential<V> complement(detail::polynomial(size - 1, Fits::kErfFar));
  const V far = 1 - complement.multiple.power_of_two() * complement.fraction();
  return detail::with_sign_of(size < 1 ? near : far, x);
}

template <class V>
MSOPS_INLINE V sin(V x) {
  return detail::sine<false>(x);
}

template <class V>
MSOPS_INLINE V cos(V x) {
  return detail::sine<true>(x);
}

}  // namespace msops::math

namespace msops::detail {

// pow(x, 0.5), which differs from the square root at -0 and at minus infinity.
template <class V>
MSOPS_INLINE V half_power(V x) {
  return x == -Format<V>::kInfinity ? -x : sqrt(x) + 0;
}

template <class V>
MSOPS_INLINE V float_power(V x, V y) {
  const V size = math::abs(x);
  V result = in_double(size, y, [](auto base, auto exponent) MSOPS_INLINE_LAMBDA {
    return math::exp(exponent * math::log(base));
  });
  result = size == 1 ? splat<V>(1) : result;
  const V whole = math::rint(y), half = y / 2;
  const V if_whole = math::rint(half) == half ? result : math::copysign(result, x);
  const V if_negative = x == -Format<V>::kInfinity ? result : splat<V>(Format<V>::kNan);
  return whole == y ? if_whole : x < 0 ? if_negative : result;
}

// Any mix of exponents. Those that `pow` has a short way for are computed in that way here too.
template <class V>
MSOPS_NOINLINE V any_power(V x, V y) {
  V result{};
  if constexpr (Format<V>::kSingle) {
    result = float_power(x, y);
  } else {
    for (int lane = 0; lane < lanes_of<V>; ++lane) result[lane] = __builtin_pow(x[lane], y[lane]);
  }
  const V root = half_power(x);
  result = y == 0 ? splat<V>(1) : result;
  result = y == 2 ? x * x : result;
  result = y == 3 ? x * x * x : result;
  result = y == 1 ? x : result;
  result = y == Element<V>(0.5) ? root : result;
  result = y == Element<V>(-0.5) ? 1 / root : result;
  return y == -1 ? 1 / x : result;
}

}  // namespace msops::detail

namespace msops::math {

// A result that the type can hold is exact. The exponents 2, 3, 1, 0.5, -0.5 and -1 are quick.
template <class V>
MSOPS_INLINE V pow(V x, V y) {
  // With the call marked as rare, a caller's loop keeps its constants in registers.
  if (__builtin_expect(!any(y != y[0]), true)) {
    if (y[0] == 2) return x * x;
    if (y[0] == 3) return x * x * x;
    if (y[0] == 1) return x;
    if (y[0] == 0.5f) return detail::half_power(x);
    if (y[0] == -0.5f) return 1 / detail::half_power(x);
    if (__builtin_expect(y[0] == -1, true)) return 1 / x;
  }
  return detail::any_power(x, y);
}

}  // namespace msops::math
