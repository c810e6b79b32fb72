// CuPy's complex numbers. The functions are the host's, so last bits may differ.
#pragma once

namespace thrust {

// The functions below would hide those of real numbers.
using ::abs, ::acos, ::acosh, ::asin, ::asinh, ::atan, ::atanh, ::cos, ::cosh, ::exp, ::log,
    ::log10, ::pow, ::sin, ::sinh, ::sqrt, ::tan, ::tanh;

template <class T>
struct alignas(2 * sizeof(T)) complex {
  using value_type = T;

  complex() = default;
  constexpr complex(const T& re, const T& im = T()) : re_(re), im_(im) {}
  template <class U>
  complex(const complex<U>& z) : re_(z.real()), im_(z.imag()) {}

  complex& operator=(const T& re) { return *this = complex(re); }
  complex& operator+=(complex z) { return *this = *this + z; }
  complex& operator-=(complex z) { return *this = *this - z; }
  complex& operator*=(complex z) { return *this = *this * z; }
  complex& operator/=(complex z) { return *this = *this / z; }

  T real() const { return re_; }
  T imag() const { return im_; }
  T real() const volatile { return re_; }
  T imag() const volatile { return im_; }
  void real(T re) { re_ = re; }
  void imag(T im) { im_ = im; }

 private:
  T re_, im_;
};

template <class T>
inline T real(const complex<T>& z) {
  return z.real();
}
template <class T>
inline T imag(const complex<T>& z) {
  return z.imag();
}
template <class T>
inline T abs(const complex<T>& z) {
  return hypot(z.real(), z.imag());
}
template <class T>
inline T arg(const complex<T>& z) {
  return atan2(z.imag(), z.real());
}
template <class T>
inline T norm(const complex<T>& z) {
  return z.real() * z.real() + z.imag() * z.imag();
}
template <class T>
inline complex<T> conj(const complex<T>& z) {
  return {z.real(), -z.imag()};
}
template <class T>
inline complex<T> polar(const T& length, const T& angle = 0) {
  return {length * cos(angle), length * sin(angle)};
}

template <class T>
inline complex<T> operator+(const complex<T>& z) {
  return z;
}
template <class T>
inline complex<T> operator-(const complex<T>& z) {
  return {-z.real(), -z.imag()};
}
template <class T>
inline complex<T> operator+(const complex<T>& a, const complex<T>& b) {
  return {a.real() + b.real(), a.imag() + b.imag()};
}
template <class T>
inline complex<T> operator-(const complex<T>& a, const complex<T>& b) {
  return a + -b;
}
template <class T>
inline complex<T> operator*(const complex<T>& a, const complex<T>& b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}
template <class T>
inline complex<T> operator*(const complex<T>& a, const T& b) {
  return {a.real() * b, a.imag() * b};
}
template <class T>
inline complex<T> operator/(const complex<T>& a, const T& b) {
  return {a.real() / b, a.imag() / b};
}
template <class T>
inline complex<T> operator/(const complex<T>& a, const complex<T>& b) {
  const T scale = abs(b.real()) + abs(b.imag());  // Keeps the norm in range.
  return a / scale * conj(b / scale) / norm(b / scale);
}
template <class T>
inline complex<T> operator+(const complex<T>& a, const T& b) {
  return {a.real() + b, a.imag()};
}
template <class T>
inline complex<T> operator-(const complex<T>& a, const T& b) {
  return a + -b;
}
template <class T>
inline complex<T> operator+(const T& a, const complex<T>& b) {
  return b + a;
}
template <class T>
inline complex<T> operator-(const T& a, const complex<T>& b) {
  return -b + a;
}
template <class T>
inline complex<T> operator*(const T& a, const complex<T>& b) {
  return b * a;
}
template <class T>
inline complex<T> operator/(const T& a, const complex<T>& b) {
  return complex<T>(a) / b;
}

// They order as in NumPy: by the real part, and then by the imaginary one.
#define MSOPS_SIM_COMPLEX_RELATION(op)                                        \
  template <class T>                                                          \
  inline bool operator op(const complex<T>& a, const complex<T>& b) {         \
    const bool by_imaginary =                                                 \
        a.real() == b.real() || a.imag() != a.imag() || b.imag() != b.imag(); \
    return by_imaginary ? a.imag() op b.imag() : a.real() op b.real();        \
  }                                                                           \
  template <class T>                                                          \
  inline bool operator op(const complex<T>& a, const T& b) {                  \
    return a op complex<T>(b);                                                \
  }                                                                           \
  template <class T>                                                          \
  inline bool operator op(const T& a, const complex<T>& b) {                  \
    return complex<T>(a) op b;                                                \
  }
MSOPS_SIM_COMPLEX_RELATION(==)
MSOPS_SIM_COMPLEX_RELATION(!=)
MSOPS_SIM_COMPLEX_RELATION(<)
MSOPS_SIM_COMPLEX_RELATION(<=)
MSOPS_SIM_COMPLEX_RELATION(>)
MSOPS_SIM_COMPLEX_RELATION(>=)

#define MSOPS_SIM_COMPLEX_FUNCTION(name)                        \
  template <class T>                                            \
  inline complex<T> name(const complex<T>& z) {                 \
    const __complex__ double given = {z.real(), z.imag()};      \
    const __complex__ double result = __builtin_c##name(given); \
    return {T(__real__ result), T(__imag__ result)};            \
  }
MSOPS_SIM_COMPLEX_FUNCTION(exp)
MSOPS_SIM_COMPLEX_FUNCTION(log)
MSOPS_SIM_COMPLEX_FUNCTION(sqrt)
MSOPS_SIM_COMPLEX_FUNCTION(proj)
MSOPS_SIM_COMPLEX_FUNCTION(sin)
MSOPS_SIM_COMPLEX_FUNCTION(cos)
MSOPS_SIM_COMPLEX_FUNCTION(tan)
MSOPS_SIM_COMPLEX_FUNCTION(sinh)
MSOPS_SIM_COMPLEX_FUNCTION(cosh)
MSOPS_SIM_COMPLEX_FUNCTION(tanh)
MSOPS_SIM_COMPLEX_FUNCTION(asin)
MSOPS_SIM_COMPLEX_FUNCTION(acos)
MSOPS_SIM_COMPLEX_FUNCTION(atan)
MSOPS_SIM_COMPLEX_FUNCTION(asinh)
MSOPS_SIM_COMPLEX_FUNCTION(acosh)
MSOPS_SIM_COMPLEX_FUNCTION(atanh)

template <class T>
inline complex<T> log10(const complex<T>& z) {
  return log(z) / log(T(10));
}

template <class T, class U>
inline auto pow(const complex<T>& base, const complex<U>& exponent) {
  using Result = complex<decltype(T() * U())>;
  if (base == T(0)) return Result(exponent == U(0));
  return exp(log(Result(base)) * Result(exponent));
}
template <class T, class U>
inline auto pow(const complex<T>& base, const U& exponent) {
  return pow(base, complex<decltype(T() * U())>(exponent));
}
template <class T, class U>
inline auto pow(const T& base, const complex<U>& exponent) {
  return pow(complex<decltype(T() * U())>(base), exponent);
}

}  // namespace thrust

using thrust::arg, thrust::complex, thrust::conj, thrust::imag, thrust::real;

template <class T>
inline bool isnan(complex<T> z) {
  return isnan(z.real()) || isnan(z.imag());
}
template <class T>
inline bool isinf(complex<T> z) {
  return isinf(z.real()) || isinf(z.imag());
}
template <class T>
inline bool isfinite(complex<T> z) {
  return !isnan(z) && !isinf(z);
}
template <class T>
inline complex<T> log1p(complex<T> z) {
  return log(z + T(1));
}
template <class T>
inline complex<T> log2(complex<T> z) {
  return log(z) / log(T(2));
}
template <class T>
inline complex<T> expm1(complex<T> z) {
  return exp(z) - T(1);
}
template <class T>
inline complex<T> rint(complex<T> z) {
  return {rint(z.real()), rint(z.imag())};
}
template <class T>
inline complex<T> min(complex<T> a, complex<T> b) {
  return isnan(a) || b < a ? b : a;
}
template <class T>
inline complex<T> max(complex<T> a, complex<T> b) {
  return isnan(a) || b > a ? b : a;
}
