// Describes a kernel's parameters as data, which Python reads from the compiled file.
#pragma once

#ifdef MSOPS_SIMULATOR
#define MSOPS_ABI_EXPORT __attribute__((visibility("default")))
#else
#define MSOPS_ABI_EXPORT
#endif

struct __half;
struct __nv_bfloat16;

namespace msops_abi {

// `kind` is NumPy's letter for the type, 'E' for bfloat16 and 'V' for anything else.
template <class T> struct Element { static constexpr unsigned kind = 'V'; };
template <class T> struct Element<const T> : Element<T> {};
template <class T> struct Element<volatile T> : Element<T> {};
template <class T> struct Element<const volatile T> : Element<T> {};

#define MSOPS_ABI_ELEMENT(Type, letter) \
  template <> struct Element<Type> { static constexpr unsigned kind = letter; };
MSOPS_ABI_ELEMENT(bool, 'b')
MSOPS_ABI_ELEMENT(signed char, 'i')
MSOPS_ABI_ELEMENT(short, 'i')
MSOPS_ABI_ELEMENT(int, 'i')
MSOPS_ABI_ELEMENT(long, 'i')
MSOPS_ABI_ELEMENT(long long, 'i')
MSOPS_ABI_ELEMENT(unsigned char, 'u')
MSOPS_ABI_ELEMENT(unsigned short, 'u')
MSOPS_ABI_ELEMENT(unsigned, 'u')
MSOPS_ABI_ELEMENT(unsigned long, 'u')
MSOPS_ABI_ELEMENT(unsigned long long, 'u')
MSOPS_ABI_ELEMENT(__half, 'f')
MSOPS_ABI_ELEMENT(float, 'f')
MSOPS_ABI_ELEMENT(double, 'f')
MSOPS_ABI_ELEMENT(__nv_bfloat16, 'E')
#undef MSOPS_ABI_ELEMENT

// One word to a parameter: whether it is a pointer, then the kind and the size of its element.
template <class T> constexpr unsigned element = Element<T>::kind << 8 | sizeof(T) << 16;
template <class T> constexpr unsigned parameter = element<T>;
template <class T> constexpr unsigned parameter<T*> = element<T> | 1;
template <> constexpr unsigned parameter<void*> = element<char> | 1;
template <> constexpr unsigned parameter<const void*> = element<char> | 1;

template <class Kernel> struct Signature;
template <class... P> struct MSOPS_ABI_EXPORT Signature<void (*)(P...)> {
  unsigned words[sizeof...(P) + 1] = {sizeof...(P), parameter<P>...};
};

}  // namespace msops_abi
