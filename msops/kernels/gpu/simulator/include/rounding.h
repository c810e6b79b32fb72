// The intrinsics whose names end in a rounding mode. math_functions.h has the commonest.
#pragma once

namespace msops_sim {

template <class Integer, class Float>
inline Integer to_integer(Float x, Rounding rounding) {
  const bool is_signed = Integer(-1) < 0;
  return msops_sim_round_to_integer(x, 8 * sizeof x, 8 * sizeof(Integer), is_signed, rounding);
}

}  // namespace msops_sim

#define MSOPS_SIM_CONVERSIONS(mode, rounding, Float, Integer, word)         \
  inline Integer __##Float##2##word##mode(Float x) {                        \
    return msops_sim::to_integer<Integer>(x, rounding);                     \
  }                                                                         \
  inline Float __##word##2##Float##mode(Integer x) {                        \
    return Float(msops_sim_round_to_float(x, 8 * sizeof(Float), rounding)); \
  }

#define MSOPS_SIM_ROUNDED_CONVERSIONS(mode, rounding)                    \
  MSOPS_SIM_CONVERSIONS(mode, rounding, float, int, int)                 \
  MSOPS_SIM_CONVERSIONS(mode, rounding, float, unsigned, uint)           \
  MSOPS_SIM_CONVERSIONS(mode, rounding, float, long long, ll)            \
  MSOPS_SIM_CONVERSIONS(mode, rounding, float, unsigned long long, ull)  \
  MSOPS_SIM_CONVERSIONS(mode, rounding, double, int, int)                \
  MSOPS_SIM_CONVERSIONS(mode, rounding, double, unsigned, uint)          \
  MSOPS_SIM_CONVERSIONS(mode, rounding, double, long long, ll)           \
  MSOPS_SIM_CONVERSIONS(mode, rounding, double, unsigned long long, ull) \
  inline float __double2float##mode(double x) {                          \
    return float(msops_sim_round_to_float(x, 32, rounding));             \
  }

#define MSOPS_SIM_COMPUTE(T, operation, rounding, ...) \
  T(msops_sim_compute(msops_sim::operation, 8 * sizeof(T), rounding, __VA_ARGS__))

#define MSOPS_SIM_ARITHMETIC(mode, rounding, T, letter, fused)                                    \
  inline T __##letter##add##mode(T x, T y) { return MSOPS_SIM_COMPUTE(T, kAdd, rounding, x, y); } \
  inline T __##letter##sub##mode(T x, T y) { return __##letter##add##mode(x, -y); }               \
  inline T __##letter##mul##mode(T x, T y) {                                                      \
    return MSOPS_SIM_COMPUTE(T, kMultiply, rounding, x, y);                                       \
  }                                                                                               \
  inline T __##letter##div##mode(T x, T y) {                                                      \
    return MSOPS_SIM_COMPUTE(T, kDivide, rounding, x, y);                                         \
  }                                                                                               \
  inline T __##letter##rcp##mode(T x) { return __##letter##div##mode(1, x); }                     \
  inline T __##letter##sqrt##mode(T x) { return MSOPS_SIM_COMPUTE(T, kSqrt, rounding, x); }       \
  inline T __##fused##mode(T x, T y, T z) { return MSOPS_SIM_COMPUTE(T, kFma, rounding, x, y, z); }

#define MSOPS_SIM_DIRECTED(mode, rounding)             \
  MSOPS_SIM_ROUNDED_CONVERSIONS(mode, rounding)        \
  MSOPS_SIM_ARITHMETIC(mode, rounding, float, f, fmaf) \
  MSOPS_SIM_ARITHMETIC(mode, rounding, double, d, fma) \
  inline float __fmaf_ieee##mode(float x, float y, float z) { return __fmaf##mode(x, y, z); }

MSOPS_SIM_ROUNDED_CONVERSIONS(_rn, msops_sim::kNearest)
MSOPS_SIM_DIRECTED(_rz, msops_sim::kTowardZero)
MSOPS_SIM_DIRECTED(_rd, msops_sim::kDown)
MSOPS_SIM_DIRECTED(_ru, msops_sim::kUp)

inline float __fmaf_ieee_rn(float x, float y, float z) { return fma(x, y, z); }
inline float __frsqrt_rn(float x) { return float(1 / sqrt(double(x))); }
inline double __drcp_rn(double x) { return 1 / x; }
inline double __dsqrt_rn(double x) { return sqrt(x); }
