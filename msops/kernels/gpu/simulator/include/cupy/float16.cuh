// CuPy's float16: a half that computes as a float. carray.cuh stands for this header too.
#pragma once

#include "../cuda_fp16.h"

#define CUPY_FOR(i, n)                                                          \
  for (ptrdiff_t i = ptrdiff_t(blockIdx.x) * blockDim.x + threadIdx.x; i < (n); \
       i += ptrdiff_t(blockDim.x) * gridDim.x)

class float16 {
 public:
  float16() = default;
  float16(float x) : value_(x) {}
  explicit float16(__half_raw raw) : value_(raw) {}
  template <class T, class = decltype(double(T()))>
  explicit float16(T x) : value_(double(x)) {}
  operator float() const { return value_; }

  template <class T>
  float16& operator=(const T& x) {
    return *this = float16(x);
  }
  template <class T>
  float16& operator+=(const T& x) {
    return *this = *this + x;
  }
  template <class T>
  float16& operator-=(const T& x) {
    return *this = *this - x;
  }
  template <class T>
  float16& operator*=(const T& x) {
    return *this = *this * x;
  }
  template <class T>
  float16& operator/=(const T& x) {
    return *this = *this / x;
  }

  unsigned short to_bits() const { return __half_as_ushort(value_); }
  static float16 from_bits(unsigned short bits) { return float16(__half_raw{bits}); }
  int iszero() const { return float(value_) == 0; }
  int isnan() const { return ::isnan(float(value_)); }
  int isinf() const { return ::isinf(float(value_)); }
  int isfinite() const { return ::isfinite(float(value_)); }
  int signbit() const { return to_bits() >> 15; }

 private:
  __half value_;
};

inline int iszero(float16 x) { return x.iszero(); }
inline float16 min(float16 x, float16 y) { return fminf(x, y); }
inline float16 max(float16 x, float16 y) { return fmaxf(x, y); }
inline float16 fmin(float16 x, float16 y) { return fminf(x, y); }
inline float16 fmax(float16 x, float16 y) { return fmaxf(x, y); }
inline float16 copysign(float16 x, float16 y) { return copysignf(x, y); }

inline float16 nextafter(float16 x, float16 y) {
  if (x.isnan() || y.isnan()) return x + y;
  if (x == y) return y;
  if (x.iszero()) return float16::from_bits(y.signbit() << 15 | 1);
  return float16::from_bits(x.to_bits() + ((x < y) == (x > 0) ? 1 : -1));
}
