// The 16-bit floating types, which differ only in how many bits the exponent has.
#pragma once

#pragma GCC visibility push(default)
extern "C" {
__attribute__((const)) float msops_sim_widen(unsigned short bits, int exponent_bits);
__attribute__((const)) unsigned short msops_sim_narrow(double value, int exponent_bits);
}
#pragma GCC visibility pop

namespace msops_sim {

// The canonical NaN, as a device gives it.
template <class T> inline T narrow_nan() { return bits<T>(static_cast<unsigned short>(0x7fff)); }

// As on a device, +0 is greater than -0.
template <class T> inline T narrow_max(T a, T b) {
  return a < b || a != a || (a == b && signbit(float(a))) ? b : a;
}

template <class T> inline T narrow_min(T a, T b) {
  return b < a || a != a || (a == b && signbit(float(b))) ? b : a;
}

}  // namespace msops_sim

#define MSOPS_SIM_NARROW_ARITHMETIC(T, T2, op, name)                        \
  inline T operator op(T a, T b) { return double(float(a)) op float(b); }   \
  inline T& operator op##=(T& a, T b) { return a = a op b; }                \
  inline T2 operator op(T2 a, T2 b) { return {a.x op b.x, a.y op b.y}; }    \
  inline T __h##name(T a, T b) { return a op b; }                           \
  inline T2 __h##name##2(T2 a, T2 b) { return a op b; }

#define MSOPS_SIM_NARROW_MASK(T2, name)                                                    \
  inline unsigned __h##name##2_mask(T2 a, T2 b) {                                          \
    return (__h##name(a.x, b.x) ? 0xffffu : 0) | (__h##name(a.y, b.y) ? 0xffff0000u : 0);  \
  }

#define MSOPS_SIM_NARROW_COMPARISON(T, T2, op, name)                                     \
  inline bool operator op(T a, T b) { return float(a) op float(b); }                     \
  inline bool __h##name##u(T a, T b) { return isnan(float(a)) || isnan(float(b)) || a op b; } \
  inline bool __h##name(T a, T b) { return !isnan(float(a)) && !isnan(float(b)) && a op b; }  \
  MSOPS_SIM_NARROW_MASK(T2, name)                                                        \
  MSOPS_SIM_NARROW_MASK(T2, name##u)

#define MSOPS_SIM_NARROW_CHOICE(T, T2, name)                                                  \
  inline T __h##name(T a, T b) { return msops_sim::narrow_##name(a, b); }                     \
  inline T __h##name##_nan(T a, T b) {                                                        \
    return a != a || b != b ? msops_sim::narrow_nan<T>() : __h##name(a, b);                   \
  }                                                                                           \
  inline T2 __h##name##2(T2 a, T2 b) { return {__h##name(a.x, b.x), __h##name(a.y, b.y)}; }   \
  inline T2 __h##name##2_nan(T2 a, T2 b) {                                                    \
    return {__h##name##_nan(a.x, b.x), __h##name##_nan(a.y, b.y)};                            \
  }

// `word` is the type's part in the names of CUDA's conversions.
#define MSOPS_SIM_NARROW_FLOAT(T, T2, word, exponent_bits)                                    \
  struct T {                                                                                  \
    unsigned short msops_sim_bits;                                                            \
    T() = default;                                                                            \
    T(double value) : msops_sim_bits(msops_sim_narrow(value, exponent_bits)) {}               \
    operator float() const { return msops_sim_widen(msops_sim_bits, exponent_bits); }         \
  };                                                                                          \
  struct alignas(4) T2 { T x, y; };                                                           \
  MSOPS_SIM_NARROW_ARITHMETIC(T, T2, +, add)                                                  \
  MSOPS_SIM_NARROW_ARITHMETIC(T, T2, -, sub)                                                  \
  MSOPS_SIM_NARROW_ARITHMETIC(T, T2, *, mul)                                                  \
  MSOPS_SIM_NARROW_ARITHMETIC(T, T2, /, div)                                                  \
  MSOPS_SIM_NARROW_COMPARISON(T, T2, ==, eq)                                                  \
  MSOPS_SIM_NARROW_COMPARISON(T, T2, !=, ne)                                                  \
  MSOPS_SIM_NARROW_COMPARISON(T, T2, <, lt)                                                   \
  MSOPS_SIM_NARROW_COMPARISON(T, T2, <=, le)                                                  \
  MSOPS_SIM_NARROW_COMPARISON(T, T2, >, gt)                                                   \
  MSOPS_SIM_NARROW_COMPARISON(T, T2, >=, ge)                                                  \
  MSOPS_SIM_NARROW_CHOICE(T, T2, max)                                                         \
  MSOPS_SIM_NARROW_CHOICE(T, T2, min)                                                         \
  inline T operator-(T a) { return -float(a); }                                               \
  inline T __hneg(T a) { return -a; }                                                         \
  inline T __habs(T a) { return fabs(float(a)); }                                             \
  inline bool __hisnan(T a) { return isnan(float(a)); }                                       \
  inline T __hfma(T a, T b, T c) { return double(float(a)) * float(b) + float(c); }           \
  inline T2 __hfma2(T2 a, T2 b, T2 c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; } \
  inline float __##word##2float(T a) { return a; }                                            \
  inline T __float2##word(float a) { return a; }                                              \
  inline T __float2##word##_rn(float a) { return a; }                                         \
  inline T __double2##word(double a) { return a; }                                            \
  inline T __int2##word##_rn(int a) { return a; }                                             \
  inline unsigned short __##word##_as_ushort(T a) { return a.msops_sim_bits; }                \
  inline T __ushort_as_##word(unsigned short a) { return msops_sim::bits<T>(a); }             \
  inline float2 __##word##22float2(T2 a) { return {a.x, a.y}; }                               \
  inline T2 __float22##word##2_rn(float2 a) { return {a.x, a.y}; }                            \
  inline T2 __floats2##word##2_rn(float a, float b) { return {a, b}; }                        \
  inline T2 __float2##word##2_rn(float a) { return {a, a}; }                                  \
  inline T2 __halves2##word##2(T a, T b) { return {a, b}; }                                   \
  inline T2 __##word##2##word##2(T a) { return {a, a}; }                                      \
  inline T __low2##word(T2 a) { return a.x; }                                                 \
  inline T __high2##word(T2 a) { return a.y; }                                                \
  inline float __low2float(T2 a) { return a.x; }                                              \
  inline float __high2float(T2 a) { return a.y; }
