// The mathematical functions. See all.h.

#define MSOPS_SIM_FUNCTION(name, result) \
  inline Narrow h##name(Narrow a) {      \
    const double x = float(a);           \
    return result;                       \
  }                                      \
  inline Narrow2 h2##name(Narrow2 a) { return {h##name(a.x), h##name(a.y)}; }
MSOPS_SIM_FUNCTION(trunc, trunc(x))
MSOPS_SIM_FUNCTION(ceil, ceil(x))
MSOPS_SIM_FUNCTION(floor, floor(x))
MSOPS_SIM_FUNCTION(rint, rint(x))
MSOPS_SIM_FUNCTION(sqrt, sqrt(x))
MSOPS_SIM_FUNCTION(rsqrt, rsqrt(x))
MSOPS_SIM_FUNCTION(rcp, 1 / x)
MSOPS_SIM_FUNCTION(log, log(x))
MSOPS_SIM_FUNCTION(log2, log2(x))
MSOPS_SIM_FUNCTION(log10, log10(x))
MSOPS_SIM_FUNCTION(exp, exp(x))
MSOPS_SIM_FUNCTION(exp2, exp2(x))
MSOPS_SIM_FUNCTION(exp10, pow(10.0, x))
MSOPS_SIM_FUNCTION(sin, sin(x))
MSOPS_SIM_FUNCTION(cos, cos(x))
MSOPS_SIM_FUNCTION(tanh, tanh(x))
MSOPS_SIM_FUNCTION(tanh_approx, tanh(x))
