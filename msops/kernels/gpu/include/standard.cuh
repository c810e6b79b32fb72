// The corner of C++'s standard library that kernels use, which NVRTC lacks. everyday.py puts it
// ahead of a file that names the namespace `std`.
#pragma once

namespace std {

using size_t = decltype(sizeof 0);
using ptrdiff_t = decltype(static_cast<char*>(nullptr) - static_cast<char*>(nullptr));
using nullptr_t = decltype(nullptr);
using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long long;
using intptr_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long long;
using uintptr_t = unsigned long long;

using ::abs, ::acos, ::acosh, ::asin, ::asinh, ::atan, ::atan2, ::atanh, ::cbrt, ::ceil, ::copysign,
    ::cos, ::cosh, ::erf, ::erfc, ::exp, ::exp2, ::expm1, ::fabs, ::fdim, ::floor, ::fma, ::fmax,
    ::fmin, ::fmod, ::frexp, ::hypot, ::ilogb, ::isfinite, ::isinf, ::isnan, ::ldexp, ::lgamma,
    ::llrint, ::llround, ::log, ::log10, ::log1p, ::log2, ::logb, ::lrint, ::lround, ::memcpy,
    ::memset, ::modf, ::nearbyint, ::nextafter, ::pow, ::remainder, ::rint, ::round, ::scalbn,
    ::signbit, ::sin, ::sinh, ::sqrt, ::tan, ::tanh, ::tgamma, ::trunc;

// <type_traits>

template <class T, T kValue>
struct integral_constant {
  using value_type = T;
  using type = integral_constant;
  static constexpr T value = kValue;
  __device__ constexpr operator T() const { return kValue; }
  __device__ constexpr T operator()() const { return kValue; }
};
template <bool kValue>
using bool_constant = integral_constant<bool, kValue>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;
template <class...>
using void_t = void;

template <class T>
struct type_identity {
  using type = T;
};
template <bool, class T = void>
struct enable_if {};
template <class T>
struct enable_if<true, T> : type_identity<T> {};
template <bool, class A, class B>
struct conditional : type_identity<A> {};
template <class A, class B>
struct conditional<false, A, B> : type_identity<B> {};
template <bool kIf, class T = void>
using enable_if_t = typename enable_if<kIf, T>::type;
template <bool kIf, class A, class B>
using conditional_t = typename conditional<kIf, A, B>::type;

#define MSOPS_REMOVE(name, pattern)           \
  template <class T>                          \
  struct name : type_identity<T> {};          \
  template <class T>                          \
  struct name<pattern> : type_identity<T> {}; \
  template <class T>                          \
  using name##_t = typename name<T>::type;
MSOPS_REMOVE(remove_const, const T)
MSOPS_REMOVE(remove_volatile, volatile T)
MSOPS_REMOVE(remove_pointer, T*)
MSOPS_REMOVE(remove_reference, T&)
#undef MSOPS_REMOVE
template <class T>
struct remove_pointer<T* const> : type_identity<T> {};
template <class T>
struct remove_reference<T&&> : type_identity<T> {};
template <class T>
struct remove_cv : remove_const<remove_volatile_t<T>> {};
template <class T>
using remove_cv_t = typename remove_cv<T>::type;
template <class T>
struct decay : remove_cv<T> {};
template <class T>
struct decay<T&> : decay<T> {};
template <class T>
struct decay<T&&> : decay<T> {};
template <class T, size_t N>
struct decay<T[N]> : type_identity<T*> {};
template <class T>
using decay_t = typename decay<T>::type;

template <class A, class B>
struct is_same : false_type {};
template <class A>
struct is_same<A, A> : true_type {};
template <class A, class B>
constexpr bool is_same_v = is_same<A, B>::value;
template <class T, class... Others>
constexpr bool msops_is_among = (is_same_v<remove_cv_t<T>, Others> || ...);

#define MSOPS_TRAIT(name, ...)                   \
  template <class T>                             \
  struct name : bool_constant<(__VA_ARGS__)> {}; \
  template <class T>                             \
  constexpr bool name##_v = name<T>::value;
MSOPS_TRAIT(is_void, msops_is_among<T, void>)
MSOPS_TRAIT(is_const, is_same_v<T, const T>)
MSOPS_TRAIT(is_pointer, !is_same_v<remove_cv_t<T>, remove_pointer_t<remove_cv_t<T>>>)
MSOPS_TRAIT(is_floating_point, msops_is_among<T, float, double>)
MSOPS_TRAIT(is_unsigned,
            msops_is_among<T, bool, uint8_t, uint16_t, unsigned, unsigned long, uint64_t> ||
                (char(-1) > 0 && msops_is_among<T, char>))
MSOPS_TRAIT(is_integral,
            is_unsigned_v<T> || msops_is_among<T, char, int8_t, short, int, long, long long>)
MSOPS_TRAIT(is_arithmetic, is_integral_v<T> || is_floating_point_v<T>)
MSOPS_TRAIT(is_signed, is_arithmetic_v<T> && !is_unsigned_v<T>)
MSOPS_TRAIT(is_trivially_copyable, __is_trivially_copyable(T))
#undef MSOPS_TRAIT

template <size_t kBytes>
struct msops_integers;
#define MSOPS_INTEGERS(T)            \
  template <>                        \
  struct msops_integers<sizeof(T)> { \
    using with_sign = signed T;      \
    using without_sign = unsigned T; \
  };
MSOPS_INTEGERS(char)
MSOPS_INTEGERS(short)
MSOPS_INTEGERS(int)
MSOPS_INTEGERS(long long)
#undef MSOPS_INTEGERS
template <class T>
using make_signed_t = conditional_t<msops_is_among<T, long, unsigned long>, long,
                                    typename msops_integers<sizeof(T)>::with_sign>;
template <class T>
using make_unsigned_t = conditional_t<msops_is_among<T, long, unsigned long>, unsigned long,
                                      typename msops_integers<sizeof(T)>::without_sign>;
template <class T>
struct make_signed : type_identity<make_signed_t<T>> {};
template <class T>
struct make_unsigned : type_identity<make_unsigned_t<T>> {};

// <functional>

#define MSOPS_FUNCTOR(name, Result, op)                                                     \
  template <class T>                                                                        \
  struct name {                                                                             \
    __device__ constexpr Result operator()(const T& a, const T& b) const { return a op b; } \
  };
MSOPS_FUNCTOR(plus, T, +)
MSOPS_FUNCTOR(minus, T, -)
MSOPS_FUNCTOR(multiplies, T, *)
MSOPS_FUNCTOR(divides, T, /)
MSOPS_FUNCTOR(modulus, T, %)
MSOPS_FUNCTOR(equal_to, bool, ==)
MSOPS_FUNCTOR(less, bool, <)
MSOPS_FUNCTOR(greater, bool, >)
#undef MSOPS_FUNCTOR

// <limits>

template <class T>
struct numeric_limits {
  static_assert(is_integral_v<T>, "this numeric_limits knows only the integers, float and double");
  static constexpr bool is_specialized = true, is_integer = true, is_signed = is_signed_v<T>;
  static constexpr bool has_infinity = false, has_quiet_NaN = false, is_iec559 = false;
  static constexpr int digits = is_same_v<T, bool> ? 1 : 8 * sizeof(T) - is_signed;
  __device__ static constexpr T max() { return T(~0ull >> (64 - digits)); }
  __device__ static constexpr T min() { return is_signed ? T(~(~0ull >> (64 - digits))) : T(0); }
  __device__ static constexpr T lowest() { return min(); }
  __device__ static constexpr T epsilon() { return 0; }
  __device__ static constexpr T infinity() { return 0; }
  __device__ static constexpr T quiet_NaN() { return 0; }
};
template <class T>
struct numeric_limits<const T> : numeric_limits<T> {};

#define MSOPS_LIMITS(T, precision, least, most, step)                                  \
  template <>                                                                          \
  struct numeric_limits<T> {                                                           \
    static constexpr bool is_specialized = true, is_integer = false, is_signed = true; \
    static constexpr bool has_infinity = true, has_quiet_NaN = true, is_iec559 = true; \
    static constexpr int digits = precision;                                           \
    __device__ static constexpr T max() { return most; }                               \
    __device__ static constexpr T min() { return least; }                              \
    __device__ static constexpr T lowest() { return -most; }                           \
    __device__ static constexpr T epsilon() { return step; }                           \
    __device__ static constexpr T denorm_min() { return least * step; }                \
    __device__ static constexpr T infinity() { return MSOPS_INFINITY; }                \
    __device__ static constexpr T quiet_NaN() { return MSOPS_NAN; }                    \
  };
MSOPS_LIMITS(float, 24, 0x1p-126f, 0x1.fffffep127f, 0x1p-23f)
MSOPS_LIMITS(double, 53, 0x1p-1022, 0x1.fffffffffffffp1023, 0x1p-52)
#undef MSOPS_LIMITS

// <algorithm>, <utility> and <array>

template <class T>
__device__ constexpr const T& min(const T& a, const T& b) {
  return b < a ? b : a;
}
template <class T>
__device__ constexpr const T& max(const T& a, const T& b) {
  return a < b ? b : a;
}
template <class T>
__device__ constexpr const T& clamp(const T& x, const T& low, const T& high) {
  return x < low ? low : high < x ? high : x;
}

template <class T>
__device__ constexpr void swap(T& a, T& b) {
  const T old = a;
  a = b;
  b = old;
}

#ifdef MSOPS_SIMULATOR  // NVRTC has these two built in.
template <class T>
constexpr remove_reference_t<T>&& move(T&& x) {
  return static_cast<remove_reference_t<T>&&>(x);
}
template <class T>
constexpr T&& forward(remove_reference_t<T>& x) {
  return static_cast<T&&>(x);
}
#endif

template <class A, class B>
struct pair {
  A first;
  B second;
};
template <class A, class B>
__device__ constexpr pair<A, B> make_pair(A a, B b) {
  return {a, b};
}

template <class T, size_t N>
struct array {
  using value_type = T;
  T items[N];

  __device__ static constexpr size_t size() { return N; }
  __device__ constexpr T& operator[](size_t i) { return items[i]; }
  __device__ constexpr const T& operator[](size_t i) const { return items[i]; }
  __device__ constexpr T* data() { return items; }
  __device__ constexpr const T* data() const { return items; }
  __device__ constexpr T* begin() { return items; }
  __device__ constexpr const T* begin() const { return items; }
  __device__ constexpr T* end() { return items + N; }
  __device__ constexpr const T* end() const { return items + N; }
  __device__ constexpr void fill(const T& value) {
    for (T& item : items) item = value;
  }
};

}  // namespace std
