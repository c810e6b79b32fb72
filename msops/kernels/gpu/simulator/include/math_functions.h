// The mathematical functions and intrinsics that most kernels use, on the host's own library.
// special_functions.h, rounding.h and intrinsics.h have the others.
#pragma once

namespace msops_sim {
// As in <cmath>, integers and mixed types compute in double. Other types find their own overloads.
template <class T> using IfInteger = decltype(int(T() % 2));
template <class A, class B> using IfNumbers = decltype(int(A() * B()));
}  // namespace msops_sim

#define MSOPS_SIM_UNARY(name)                                    \
  inline float name##f(float x) { return __builtin_##name##f(x); } \
  inline float name(float x) { return __builtin_##name##f(x); }    \
  inline double name(double x) { return __builtin_##name(x); }   \
  template <class T, msops_sim::IfInteger<T> = 0>                \
  inline double name(T x) { return __builtin_##name(x); }
#define MSOPS_SIM_BINARY(name)                                                 \
  inline float name##f(float x, float y) { return __builtin_##name##f(x, y); }   \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); }      \
  inline double name(double x, double y) { return __builtin_##name(x, y); }      \
  template <class A, class B, msops_sim::IfNumbers<A, B> = 0>                    \
  inline double name(A x, B y) { return __builtin_##name(x, y); }
MSOPS_SIM_UNARY(fabs) MSOPS_SIM_UNARY(sqrt) MSOPS_SIM_UNARY(cbrt)
MSOPS_SIM_UNARY(exp) MSOPS_SIM_UNARY(exp2) MSOPS_SIM_UNARY(expm1)
MSOPS_SIM_UNARY(log) MSOPS_SIM_UNARY(log2) MSOPS_SIM_UNARY(log10) MSOPS_SIM_UNARY(log1p)
MSOPS_SIM_UNARY(sin) MSOPS_SIM_UNARY(cos) MSOPS_SIM_UNARY(tan)
MSOPS_SIM_UNARY(asin) MSOPS_SIM_UNARY(acos) MSOPS_SIM_UNARY(atan)
MSOPS_SIM_UNARY(sinh) MSOPS_SIM_UNARY(cosh) MSOPS_SIM_UNARY(tanh)
MSOPS_SIM_UNARY(asinh) MSOPS_SIM_UNARY(acosh) MSOPS_SIM_UNARY(atanh)
MSOPS_SIM_UNARY(erf) MSOPS_SIM_UNARY(erfc) MSOPS_SIM_UNARY(lgamma) MSOPS_SIM_UNARY(tgamma)
MSOPS_SIM_UNARY(floor) MSOPS_SIM_UNARY(ceil) MSOPS_SIM_UNARY(trunc)
MSOPS_SIM_UNARY(round) MSOPS_SIM_UNARY(rint) MSOPS_SIM_UNARY(nearbyint)
MSOPS_SIM_BINARY(pow) MSOPS_SIM_BINARY(atan2) MSOPS_SIM_BINARY(hypot) MSOPS_SIM_BINARY(fmod)
MSOPS_SIM_BINARY(copysign) MSOPS_SIM_BINARY(remainder) MSOPS_SIM_BINARY(nextafter)

// Unlike the host's, a device's put -0 below +0, and pass over a signalling NaN too.
#define MSOPS_SIM_EXTREME(name, beats, wins_tie)                                              \
  template <class T> inline T msops_sim_##name(T x, T y) {                                    \
    return x beats y || y != y || (x == y && bool(__builtin_signbit(x)) == wins_tie) ? x : y; \
  }                                                                                           \
  inline float name##f(float x, float y) { return msops_sim_##name(x, y); }                   \
  inline float name(float x, float y) { return msops_sim_##name(x, y); }                      \
  inline double name(double x, double y) { return msops_sim_##name(x, y); }                   \
  template <class A, class B, msops_sim::IfNumbers<A, B> = 0>                                 \
  inline double name(A x, B y) { return msops_sim_##name<double>(x, y); }
MSOPS_SIM_EXTREME(fmin, <, true)
MSOPS_SIM_EXTREME(fmax, >, false)

inline float pow(float x, int n) { return __builtin_powf(x, n); }

inline float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
inline float rsqrtf(float x) { return 1 / sqrt(x); }
inline float rsqrt(float x) { return 1 / sqrt(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float nanf(const char*) { return __builtin_nanf(""); }
inline double nan(const char*) { return __builtin_nan(""); }

#define MSOPS_SIM_FLOATING(T)                             \
  inline bool isnan(T x) { return __builtin_isnan(x); }       \
  inline bool isinf(T x) { return __builtin_isinf(x); }       \
  inline bool isfinite(T x) { return __builtin_isfinite(x); } \
  inline bool signbit(T x) { return __builtin_signbit(x); }   \
  inline T abs(T x) { return fabs(x); }                       \
  inline T min(T x, T y) { return fmin(x, y); }               \
  inline T max(T x, T y) { return fmax(x, y); }
MSOPS_SIM_FLOATING(float)
MSOPS_SIM_FLOATING(double)
inline double min(float x, double y) { return fmin(x, y); }
inline double min(double x, float y) { return fmin(x, y); }
inline double max(float x, double y) { return fmax(x, y); }
inline double max(double x, float y) { return fmax(x, y); }

// Only the pairs that CUDA has: min(int, long long) is as ambiguous here as it is there.
#define MSOPS_SIM_ORDER(Result, A, B)                                         \
  inline Result min(A x, B y) { return (Result)x < (Result)y ? x : y; }       \
  inline Result max(A x, B y) { return (Result)x > (Result)y ? x : y; }
#define MSOPS_SIM_INTEGER(T)                            \
  inline T abs(T x) { return x < 0 ? -x : x; }          \
  MSOPS_SIM_ORDER(T, T, T)                              \
  MSOPS_SIM_ORDER(unsigned T, unsigned T, unsigned T)   \
  MSOPS_SIM_ORDER(unsigned T, unsigned T, T)            \
  MSOPS_SIM_ORDER(unsigned T, T, unsigned T)
MSOPS_SIM_INTEGER(int)
MSOPS_SIM_INTEGER(long)
MSOPS_SIM_INTEGER(long long)

inline float __expf(float x) { return exp(x); }
inline float __logf(float x) { return log(x); }
inline float __sinf(float x) { return sin(x); }
inline float __cosf(float x) { return cos(x); }
inline float __powf(float x, float y) { return pow(x, y); }
inline float __fdividef(float x, float y) {
  return fabs(y) > 0x1p126f ? x * copysign(0.0f, y) : x / y;
}
inline float __saturatef(float x) { return fmin(fmax(x, 0.0f), 1.0f); }
inline float __fadd_rn(float x, float y) { return x + y; }
inline float __fsub_rn(float x, float y) { return x - y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline float __fdiv_rn(float x, float y) { return x / y; }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fsqrt_rn(float x) { return sqrt(x); }
inline float __fmaf_rn(float x, float y, float z) { return fma(x, y, z); }
inline double __dadd_rn(double x, double y) { return x + y; }
inline double __dsub_rn(double x, double y) { return x - y; }
inline double __dmul_rn(double x, double y) { return x * y; }
inline double __ddiv_rn(double x, double y) { return x / y; }
inline double __fma_rn(double x, double y, double z) { return fma(x, y, z); }

inline float __int_as_float(int x) { return msops_sim::bits<float>(x); }
inline float __uint_as_float(unsigned x) { return msops_sim::bits<float>(x); }
inline int __float_as_int(float x) { return msops_sim::bits<int>(x); }
inline unsigned __float_as_uint(float x) { return msops_sim::bits<unsigned>(x); }
inline double __longlong_as_double(long long x) { return msops_sim::bits<double>(x); }
inline long long __double_as_longlong(double x) { return msops_sim::bits<long long>(x); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __umulhi(unsigned x, unsigned y) { return 1ull * x * y >> 32; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) {
  return static_cast<unsigned __int128>(x) * y >> 64;
}
