// The rest of CUDA's mathematical library.
#pragma once

// A function of doubles, which `body` defines, and its two forms for floats.
#define MSOPS_SIM_IN_DOUBLE(name, body)                         \
  inline double name(double x) { return body; }                 \
  inline float name(float x) { return float(name(double(x))); } \
  inline float name##f(float x) { return float(name(double(x))); }

// The argument is reduced exactly, so the zeros are exact, as they are on a device.
inline double msops_sim_sinpi(double x) {
  double turn = remainder(x, 2.0);
  if (fabs(turn) > 0.5) turn = copysign(1.0, turn) - turn;
  if (turn == 0) return copysign(0.0, x);
  return double(__builtin_sinl(3.14159265358979323846264338327950288L * turn));
}

MSOPS_SIM_IN_DOUBLE(sinpi, msops_sim_sinpi(x))
MSOPS_SIM_IN_DOUBLE(cospi, msops_sim_sinpi(0.5 - fabs(remainder(x, 2.0))))
MSOPS_SIM_IN_DOUBLE(exp10, pow(10.0, x))
MSOPS_SIM_IN_DOUBLE(rcbrt, 1 / cbrt(x))
MSOPS_SIM_IN_DOUBLE(logb, __builtin_logb(x))
MSOPS_SIM_IN_DOUBLE(erfinv, msops_sim_erfinv(x))
MSOPS_SIM_IN_DOUBLE(erfcinv, msops_sim_erfcinv(x))
MSOPS_SIM_IN_DOUBLE(erfcx, msops_sim_erfcx(x))
MSOPS_SIM_IN_DOUBLE(normcdf, double(__builtin_erfcl(-x / __builtin_sqrtl(2)) / 2))
MSOPS_SIM_IN_DOUBLE(normcdfinv, -sqrt(2.0) * erfcinv(2 * x))
MSOPS_SIM_IN_DOUBLE(j0, msops_sim_bessel_j(0, x))
MSOPS_SIM_IN_DOUBLE(j1, msops_sim_bessel_j(1, x))
MSOPS_SIM_IN_DOUBLE(y0, msops_sim_bessel_y(0, x))
MSOPS_SIM_IN_DOUBLE(y1, msops_sim_bessel_y(1, x))
MSOPS_SIM_IN_DOUBLE(cyl_bessel_i0, msops_sim_bessel_i(0, x))
MSOPS_SIM_IN_DOUBLE(cyl_bessel_i1, msops_sim_bessel_i(1, x))
MSOPS_SIM_BINARY(fdim)

// `f` is the suffix of the names, and `builtin` that of the host's functions for T.
#define MSOPS_SIM_SPECIAL(T, f, builtin)                                                      \
  inline T jn##f(int n, T x) { return T(msops_sim_bessel_j(n, x)); }                          \
  inline T yn##f(int n, T x) { return T(msops_sim_bessel_y(n, x)); }                          \
  inline T ldexp##f(T x, int n) { return __builtin_ldexp##builtin(x, n); }                    \
  inline T scalbn##f(T x, int n) { return __builtin_scalbn##builtin(x, n); }                  \
  inline T scalbln##f(T x, long n) { return __builtin_scalbln##builtin(x, n); }               \
  inline int ilogb##f(T x) { return x != x ? -0x7fffffff - 1 : __builtin_ilogb##builtin(x); } \
  inline long lrint##f(T x) { return long(rint(x)); }                                         \
  inline long lround##f(T x) { return long(round(x)); }                                       \
  inline long long llrint##f(T x) { return long(rint(x)); }                                   \
  inline long long llround##f(T x) { return long(round(x)); }                                 \
  inline void sincos##f(T x, T* sine, T* cosine) { *sine = sin(x), *cosine = cos(x); }        \
  inline void sincospi##f(T x, T* sine, T* cosine) { *sine = sinpi(x), *cosine = cospi(x); }  \
  inline T frexp##f(T x, int* exponent) {                                                     \
    const int found = x == 0 || !isfinite(x) ? 0 : __builtin_ilogb##builtin(x) + 1;           \
    *exponent = found;                                                                        \
    return __builtin_ldexp##builtin(x, -found);                                               \
  }                                                                                           \
  inline T modf##f(T x, T* whole) {                                                           \
    *whole = trunc(x);                                                                        \
    return copysign(isinf(x) ? T(0) : x - trunc(x), x);                                       \
  }                                                                                           \
  inline T remquo##f(T x, T y, int* quotient) {                                               \
    int low_bits = 0;                                                                         \
    const T rest = __builtin_remquo##builtin(x, y, &low_bits);                                \
    *quotient = low_bits;                                                                     \
    return rest;                                                                              \
  }                                                                                           \
  inline T norm##f(int count, const T* parts) {                                               \
    long double length = 0;                                                                   \
    for (int i = 0; i < count; ++i) length = __builtin_hypotl(length, parts[i]);              \
    return T(length);                                                                         \
  }                                                                                           \
  inline T norm4d##f(T a, T b, T c, T d) {                                                    \
    return T(__builtin_hypotl(__builtin_hypotl(a, b), __builtin_hypotl(c, d)));               \
  }                                                                                           \
  inline T norm3d##f(T a, T b, T c) { return norm4d##f(a, b, c, T(0)); }                      \
  inline T rnorm##f(int count, const T* parts) { return 1 / norm##f(count, parts); }          \
  inline T rnorm4d##f(T a, T b, T c, T d) { return 1 / norm4d##f(a, b, c, d); }               \
  inline T rnorm3d##f(T a, T b, T c) { return 1 / norm3d##f(a, b, c); }                       \
  inline T rhypot##f(T a, T b) { return T(1 / __builtin_hypotl(a, b)); }                      \
  inline T fdivide##f(T x, T y) { return x / y; }

MSOPS_SIM_SPECIAL(double, , )
MSOPS_SIM_SPECIAL(float, , f)
MSOPS_SIM_SPECIAL(float, f, f)

inline float __tanf(float x) { return tan(x); }
inline float __tanhf(float x) { return tanh(x); }
inline float __exp10f(float x) { return exp10(x); }
inline float __log2f(float x) { return log2(x); }
inline float __log10f(float x) { return log10(x); }
inline void __sincosf(float x, float* sine, float* cosine) { sincos(x, sine, cosine); }

inline int __isnan(double x) { return isnan(x); }
inline int __isnanf(float x) { return isnan(x); }
inline int __isinf(double x) { return isinf(x); }
inline int __isinff(float x) { return isinf(x); }
inline int __finite(double x) { return isfinite(x); }
inline int __finitef(float x) { return isfinite(x); }
inline int __signbit(double x) { return signbit(x); }
inline int __signbitf(float x) { return signbit(x); }

inline long labs(long x) { return abs(x); }
inline long long llabs(long long x) { return abs(x); }
inline unsigned umin(unsigned x, unsigned y) { return min(x, y); }
inline unsigned umax(unsigned x, unsigned y) { return max(x, y); }
inline long long llmin(long long x, long long y) { return min(x, y); }
inline long long llmax(long long x, long long y) { return max(x, y); }
inline msops_sim::Word ullmin(msops_sim::Word x, msops_sim::Word y) { return min(x, y); }
inline msops_sim::Word ullmax(msops_sim::Word x, msops_sim::Word y) { return max(x, y); }
