// The special functions that the host's library lacks, computed in long double.
#pragma once

namespace {

using Long = long double;

constexpr Long kRootPi = 1.772453850905516027298167483341145183L;
constexpr int kNewtonSteps = 8;

Long scaled_erfc(Long x) {
  if (!(x > 25)) return __builtin_expl(x * x) * __builtin_erfcl(x);
  Long term = 1, sum = 1;  // The asymptotic series.
  for (int n = 1; n < 12; ++n) sum += term *= (0.5L - n) / (x * x);
  return sum / (x * kRootPi);
}

// For |y| up to 1/2.
Long inverse_erf(Long y) {
  Long x = y;
  for (int step = 0; step < kNewtonSteps && y != 0; ++step) {
    x -= (__builtin_erfl(x) - y) * __builtin_expl(x * x) * kRootPi / 2;
  }
  return x;
}

// For y up to 1/2. log(erfc(x)) is concave, so the steps descend to the root from this bound.
Long inverse_erfc(Long y) {
  if (y == 0) return __builtin_infl();
  const Long target = __builtin_logl(y);
  Long x = __builtin_sqrtl(-target);
  for (int step = 0; step < kNewtonSteps; ++step) {
    x += (__builtin_logl(__builtin_erfcl(x)) - target) * scaled_erfc(x) * kRootPi / 2;
  }
  return x;
}

}  // namespace

double msops_sim_erfinv(double x) {
  const Long size = __builtin_fabs(x);
  return size <= 0.5 ? inverse_erf(x) : __builtin_copysignl(inverse_erfc(1 - size), x);
}

double msops_sim_erfcinv(double x) {
  return x < 0.5 ? inverse_erfc(x) : x <= 1.5 ? inverse_erf(1.0L - x) : -inverse_erfc(2.0L - x);
}

double msops_sim_erfcx(double x) { return scaled_erfc(x); }

// The power series, for order 0 or 1. Its terms have one sign, so nothing cancels.
double msops_sim_bessel_i(int order, double x) {
  if (__builtin_fabs(x) > 720) return order && x < 0 ? -__builtin_inf() : __builtin_inf();
  const Long half = x / 2.0L;
  Long term = order ? half : 1, sum = term;
  for (int n = 1; __builtin_fabsl(term) > __builtin_fabsl(sum) * 0x1p-64L; ++n) {
    sum += term *= half * half / (n * (n + order));
  }
  return x != x ? x : sum;
}

extern "C" double jn(int, double), yn(int, double);

double msops_sim_bessel_j(int order, double x) {
  return order < 0 ? __builtin_nan("") : jn(order, x);
}

double msops_sim_bessel_y(int order, double x) {
  return order < 0 ? __builtin_nan("") : yn(order, x);
}
