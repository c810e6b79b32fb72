// The arithmetic and the comparisons, whose names start with __h. See all.h.

// `result` is an expression of the doubles x, y and z.
#define MSOPS_SIM_NARROW1(name, name2, result) \
  inline Narrow name(Narrow a) {               \
    const double x = float(a);                 \
    return result;                             \
  }                                            \
  inline Narrow2 name2(Narrow2 a) { return {name(a.x), name(a.y)}; }
#define MSOPS_SIM_NARROW2(name, name2, result) \
  inline Narrow name(Narrow a, Narrow b) {     \
    const double x = float(a), y = float(b);   \
    return result;                             \
  }                                            \
  inline Narrow2 name2(Narrow2 a, Narrow2 b) { return {name(a.x, b.x), name(a.y, b.y)}; }
#define MSOPS_SIM_FMA(suffix, result)                                      \
  inline Narrow __hfma##suffix(Narrow a, Narrow b, Narrow c) {             \
    const double x = msops_sim_narrow_fma(float(a), float(b), float(c));   \
    return result;                                                         \
  }                                                                        \
  inline Narrow2 __hfma2##suffix(Narrow2 a, Narrow2 b, Narrow2 c) {        \
    return {__hfma##suffix(a.x, b.x, c.x), __hfma##suffix(a.y, b.y, c.y)}; \
  }
#define MSOPS_SIM_SATURATED(value) fmin(fmax(value, 0.0), 1.0)

#define MSOPS_SIM_OPERATION(name, op)                        \
  MSOPS_SIM_NARROW2(__h##name, __h##name##2, x op y)         \
  MSOPS_SIM_NARROW2(__h##name##_rn, __h##name##2_rn, x op y) \
  MSOPS_SIM_NARROW2(__h##name##_sat, __h##name##2_sat, MSOPS_SIM_SATURATED(x op y))
MSOPS_SIM_OPERATION(add, +)
MSOPS_SIM_OPERATION(sub, -)
MSOPS_SIM_OPERATION(mul, *)
MSOPS_SIM_NARROW2(__hdiv, __h2div, x / y)
MSOPS_SIM_NARROW1(__hneg, __hneg2, -x)
MSOPS_SIM_NARROW1(__habs, __habs2, fabs(x))
MSOPS_SIM_NARROW2(__hmax, __hmax2, fmax(x, y))
MSOPS_SIM_NARROW2(__hmin, __hmin2, fmin(x, y))
MSOPS_SIM_NARROW2(__hmax_nan, __hmax2_nan, x != x || y != y ? x + y : fmax(x, y))
MSOPS_SIM_NARROW2(__hmin_nan, __hmin2_nan, x != x || y != y ? x + y : fmin(x, y))
MSOPS_SIM_FMA(, x)
MSOPS_SIM_FMA(_sat, MSOPS_SIM_SATURATED(x))
MSOPS_SIM_FMA(_relu, x != x ? x : fmax(x, 0.0))

// a * b + c for complex numbers, with a rounding after each product.
inline Narrow2 __hcmadd(Narrow2 a, Narrow2 b, Narrow2 c) {
  return {__hfma(__hneg(a.y), b.y, __hfma(a.x, b.x, c.x)), __hfma(a.y, b.x, __hfma(a.x, b.y, c.y))};
}

inline bool __hisnan(Narrow a) { return isnan(float(a)); }
inline int __hisinf(Narrow a) { return !isinf(float(a)) ? 0 : float(a) < 0 ? -1 : 1; }
inline Narrow2 __hisnan2(Narrow2 a) { return Narrow2(__hisnan(a.x), __hisnan(a.y)); }

#define MSOPS_SIM_TEST(name, result)                                                      \
  inline bool __h##name(Narrow a, Narrow b) {                                             \
    const float x = a, y = b;                                                             \
    return result;                                                                        \
  }                                                                                       \
  inline Narrow2 __h##name##2(Narrow2 a, Narrow2 b) {                                     \
    return Narrow2(__h##name(a.x, b.x), __h##name(a.y, b.y));                             \
  }                                                                                       \
  inline unsigned __h##name##2_mask(Narrow2 a, Narrow2 b) {                               \
    return (__h##name(a.x, b.x) ? 0xffffu : 0) | (__h##name(a.y, b.y) ? 0xffff0000u : 0); \
  }                                                                                       \
  inline bool __hb##name##2(Narrow2 a, Narrow2 b) { return __h##name##2_mask(a, b) == ~0u; }
#define MSOPS_SIM_COMPARISON(name, op)             \
  MSOPS_SIM_TEST(name, x == x && y == y && x op y) \
  MSOPS_SIM_TEST(name##u, x != x || y != y || x op y)
MSOPS_SIM_COMPARISON(eq, ==)
MSOPS_SIM_COMPARISON(ne, !=)
MSOPS_SIM_COMPARISON(lt, <)
MSOPS_SIM_COMPARISON(le, <=)
MSOPS_SIM_COMPARISON(gt, >)
MSOPS_SIM_COMPARISON(ge, >=)
