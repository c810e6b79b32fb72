// Conversions and arithmetic in each of CUDA's four rounding modes.
#pragma once

#include <fenv.h>
#include <stdint.h>
#include <string.h>

namespace {

template <class To, class From>
To reinterpret(From from) {
  To to{};
  memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

// The operands and the result must be volatile, or the compiler moves the work out of its scope.
class RoundingScope {
 public:
  explicit RoundingScope(Rounding rounding) {
    constexpr int kModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    fesetround(kModes[rounding]);
  }
  ~RoundingScope() { fesetround(FE_TONEAREST); }
};

// Rounds `near + error` to odd. Unlike rounding to nearest, that can safely be rounded again.
double round_to_odd(double near, long double error) {
  const uint64_t bits = reinterpret<uint64_t>(near);
  if (error == 0 || bits & 1 || !__builtin_isfinite(near)) return near;
  return reinterpret<double>((error > 0) == (near > 0) ? bits + 1 : bits - 1);
}

float fused(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
double fused(double a, double b, double c) { return __builtin_fma(a, b, c); }
float root(float a) { return __builtin_sqrtf(a); }
double root(double a) { return __builtin_sqrt(a); }

template <class T>
T compute(Arithmetic operation, Rounding rounding, volatile T a, volatile T b, volatile T c) {
  const RoundingScope scope(rounding);
  const volatile T result = operation == kAdd        ? a + b
                            : operation == kMultiply ? a * b
                            : operation == kDivide   ? a / b
                            : operation == kFma      ? fused(a, b, c)
                                                     : root(a);
  return result;
}

}  // namespace

float msops_sim_from_narrow(unsigned short bits, int format) {
  const uint32_t high = uint32_t(bits) << 16;
  if (format == kBfloat16) return reinterpret<float>(high);
  const bool finite = (bits & 0x7c00) != 0x7c00;
  const uint32_t wide = (high & 0x80000000) | (bits & 0x7fff) << 13 | (finite ? 0 : 0x7f800000);
  // The difference of the biases. It normalises subnormals too.
  return reinterpret<float>(wide) * 0x1p112f;
}

// Rounds once, to nearest and then to even.
unsigned short msops_sim_to_narrow(double value, int format) {
  if (value != value) return 0x7fff;
  const int fraction_bits = 15 - format, bias = (1 << (format - 1)) - 1;
  const uint64_t bits = reinterpret<uint64_t>(value);
  const unsigned sign = bits >> 63 << 15, infinity = (2 * bias + 1) << fraction_bits;
  const int exponent = int(bits >> 52 & 0x7ff) - 1023 + bias;
  if (exponent > 2 * bias) return sign | infinity;
  const int dropped = 52 - fraction_bits + (exponent < 1 ? 1 - exponent : 0);
  if (dropped > 53) return sign;
  const uint64_t significand = (bits & ((1ull << 52) - 1)) | 1ull << 52;
  const uint64_t rounded =
      (significand + (1ull << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
  // The leading bit, and a carry out of the rounding, both add to the exponent.
  return sign | ((exponent < 1 ? 0 : (exponent - 1) << fraction_bits) + rounded);
}

unsigned short msops_sim_round_to_narrow(long double exact, int format, Rounding rounding) {
  const double value = round_to_odd(double(exact), exact - double(exact));
  const unsigned short nearest = msops_sim_to_narrow(value, format);
  const double back = msops_sim_from_narrow(nearest, format);
  if (rounding == kNearest || back == value || value != value) return nearest;
  const bool went_outward = __builtin_fabs(back) > __builtin_fabs(value);
  const bool goes_outward = rounding == (value > 0 ? kUp : kDown);
  return nearest + goes_outward - went_outward;
}

// For operands of a 16-bit type, whose product is exact. The result is ready to be narrowed.
double msops_sim_narrow_fma(double a, double b, double c) {
  const double product = a * b, sum = product + c, from_c = sum - product;
  return round_to_odd(sum, (product - (sum - from_c)) + (c - from_c));
}

double msops_sim_round_to_float(long double value, int bits, Rounding rounding) {
  const RoundingScope scope(rounding);
  const volatile long double exact = value;
  const volatile double result = bits == 32 ? double(float(exact)) : double(exact);
  return result;
}

// PTX's cvt: it saturates, and NaN gives 0, or the top bit alone where either side has 64 bits.
Word msops_sim_round_to_integer(double value, int source_bits, int bits, bool is_signed,
                                Rounding rounding) {
  const Word top = 1ull << (bits - 1);
  if (value != value) return source_bits == 64 || bits == 64 ? (is_signed ? -top : top) : 0;
  const double whole = rounding == kNearest      ? __builtin_rint(value)
                       : rounding == kTowardZero ? __builtin_trunc(value)
                       : rounding == kDown       ? __builtin_floor(value)
                                                 : __builtin_ceil(value);
  if (!is_signed) return whole <= 0 ? 0 : whole >= 2.0 * top ? 2 * top - 1 : Word(whole);
  return whole <= -double(top) ? -top : whole >= double(top) ? top - 1 : Word(int64_t(whole));
}

double msops_sim_compute(Arithmetic operation, int bits, Rounding rounding, double a, double b,
                         double c) {
  return bits == 32 ? compute<float>(operation, rounding, a, b, c)
                    : compute<double>(operation, rounding, a, b, c);
}
