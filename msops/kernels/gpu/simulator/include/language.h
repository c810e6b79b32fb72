// The CUDA language, for a host compiler. It includes nothing of the host's, and dialect.py adds
// the larger headers only to kernels that use them, so that a kernel compiles fast.
#pragma once

#define MSOPS_SIMULATOR 1
#define __CUDA_ARCH__ 900
#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 0
#define CUDART_VERSION 13000

#define __global__ inline
#define __device__
#define __host__
#define __constant__ __attribute__((used))  // Or one that only the host writes is folded away.
#define __managed__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __maxnreg__(registers)
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_align__(n) __align__(n)
// Thread-local storage only marks the variable in the symbol table. The alignment leaves a gap
// after each one, so that an overrun never lands in its neighbour.
#define __shared__ __attribute__((aligned(65536))) thread_local

using size_t = decltype(sizeof 0);
using ptrdiff_t = long;
using clock_t = long;
#define NULL __null
#define MSOPS_OFFSETOF(type, member) __builtin_offsetof(type, member)
#define MSOPS_INFINITY __builtin_inff()
#define MSOPS_NAN __builtin_nanf("")

#define MSOPS_SIM_VECTORS(name, T)                                                   \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                 \
  struct name##3 { T x, y, z; };                                                     \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };      \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                         \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }                 \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
MSOPS_SIM_VECTORS(char, signed char)
MSOPS_SIM_VECTORS(uchar, unsigned char)
MSOPS_SIM_VECTORS(short, short)
MSOPS_SIM_VECTORS(ushort, unsigned short)
MSOPS_SIM_VECTORS(int, int)
MSOPS_SIM_VECTORS(uint, unsigned)
MSOPS_SIM_VECTORS(longlong, long long)
MSOPS_SIM_VECTORS(ulonglong, unsigned long long)
MSOPS_SIM_VECTORS(float, float)
MSOPS_SIM_VECTORS(double, double)

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};

constexpr int warpSize = 32;

#pragma GCC visibility push(default)
extern "C" {
// The runtime changes these only while a thread is suspended, so to each thread they are constant.
extern const uint3 threadIdx, blockIdx, blockDim, gridDim;
extern char msops_sim_dynamic_shared[];
void* msops_sim_copy(void* to, const void* from, size_t size);
void* msops_sim_fill(void* to, int value, size_t size);
void msops_sim_launch_bounds(int threads);
int msops_sim_printf(const char* format, ...);
void msops_sim_warn(const char* message);
[[noreturn]] void msops_sim_fail(const char* message);
}
#pragma GCC visibility pop

// Every static shared variable is at a fixed distance from this one.
static __shared__ char msops_sim_shared_anchor;

#define printf msops_sim_printf
#define assert(...) ((__VA_ARGS__) ? void() : msops_sim_fail("assert(" #__VA_ARGS__ ") failed"))
#define __trap() msops_sim_fail("__trap() was called")
#define __brkpt() msops_sim_fail("__brkpt() was called")
#define __assume(condition) __builtin_assume(condition)
// Only a warning, since published kernels break such promises and a device runs them rightly.
#define __builtin_assume(...) \
  ((__VA_ARGS__) ? void() : msops_sim_warn("__builtin_assume(" #__VA_ARGS__ ") is false"))

inline void* memcpy(void* to, const void* from, size_t n) { return msops_sim_copy(to, from, n); }
inline void* memset(void* to, int value, size_t n) { return msops_sim_fill(to, value, n); }
inline void* operator new(size_t, void* place) noexcept { return place; }

namespace msops_sim {

template <class T> struct Identity { using type = T; };
template <class T> using Same = typename Identity<T>::type;

template <class To, class From> inline To bits(From from) {
  To to{};
  __builtin_memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

inline int lane() {
  return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % warpSize;
}

inline void launch_bounds(int threads, int = 0, int = 0) { msops_sim_launch_bounds(threads); }

// A kernel whose library holds one variable of the file.
template <auto kAddress> void refer_to(const volatile void** out) { *out = kAddress; }

template <int... I> struct Indices {};
template <int N, int... I> struct Count : Count<N - 1, N - 1, I...> {};
template <int... I> struct Count<0, I...> : Indices<I...> {};

template <class... P, int... I>
__attribute__((no_sanitize("thread", "alignment"))) inline void call(
    void (*kernel)(P...), void* const* arguments, Indices<I...>) {
  kernel(*static_cast<P*>(arguments[I])...);
}

template <class... P> inline void call(void (*kernel)(P...), void* const* arguments) {
  call(kernel, arguments, Count<sizeof...(P)>{});
}

}  // namespace msops_sim

#include "casts.h"
#include "library.h"
#include "sync.h"

// Memory.

template <class T> inline T __ldg(const T* from) { return *from; }
template <class T> inline T __ldca(const T* from) { return *from; }
template <class T> inline T __ldcg(const T* from) { return *from; }
template <class T> inline T __ldcs(const T* from) { return *from; }
template <class T> inline T __ldlu(const T* from) { return *from; }
template <class T> inline T __ldcv(const T* from) { return *from; }
template <class T> inline void __stwb(T* to, msops_sim::Same<T> value) { *to = value; }
template <class T> inline void __stwt(T* to, msops_sim::Same<T> value) { *to = value; }
template <class T> inline void __stcg(T* to, msops_sim::Same<T> value) { *to = value; }
template <class T> inline void __stcs(T* to, msops_sim::Same<T> value) { *to = value; }

#include "math_functions.h"
