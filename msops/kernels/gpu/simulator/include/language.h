// The CUDA language, for a host compiler. It includes nothing, so that a kernel compiles fast.
#pragma once

#define MSOPS_SIMULATOR 1
#define __CUDA_ARCH__ 900

#define __global__ inline
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
// Thread-local storage only marks the variable in the symbol table. The alignment leaves a gap
// after each one, so that an overrun never lands in its neighbour.
#define __shared__ __attribute__((aligned(65536))) thread_local

using size_t = decltype(sizeof 0);
using ptrdiff_t = long;
#define NULL nullptr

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
using dim3 = uint3;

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
[[noreturn]] void msops_sim_fail(const char* message);
}
#pragma GCC visibility pop

#define printf msops_sim_printf
#define assert(condition) ((condition) ? void() : msops_sim_fail("assert(" #condition ") failed"))
#define __trap() msops_sim_fail("__trap() was called")
#define __builtin_assume(condition) assert(condition)

inline void* memcpy(void* to, const void* from, size_t n) { return msops_sim_copy(to, from, n); }
inline void* memset(void* to, int value, size_t n) { return msops_sim_fill(to, value, n); }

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

#include "sync.h"

// Memory.

template <class T> inline T __ldg(const T* from) { return *from; }
template <class T> inline T __ldca(const T* from) { return *from; }
template <class T> inline T __ldcg(const T* from) { return *from; }
template <class T> inline T __ldcs(const T* from) { return *from; }
template <class T> inline void __stcg(T* to, msops_sim::Same<T> value) { *to = value; }
template <class T> inline void __stcs(T* to, msops_sim::Same<T> value) { *to = value; }

#define MSOPS_SIM_ATOMIC(name, result)                                    \
  template <class T> inline T name(T* address, msops_sim::Same<T> value) { \
    return msops_sim::atomic(address, [=](T old) -> T { return result; }); \
  }
MSOPS_SIM_ATOMIC(atomicAdd, old + value)
MSOPS_SIM_ATOMIC(atomicSub, old - value)
MSOPS_SIM_ATOMIC(atomicMin, value < old ? value : old)
MSOPS_SIM_ATOMIC(atomicMax, value > old ? value : old)
MSOPS_SIM_ATOMIC(atomicAnd, old & value)
MSOPS_SIM_ATOMIC(atomicOr, old | value)
MSOPS_SIM_ATOMIC(atomicXor, old ^ value)
MSOPS_SIM_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
MSOPS_SIM_ATOMIC(atomicExch, value)

template <class T>
inline T atomicCAS(T* address, msops_sim::Same<T> expected, msops_sim::Same<T> value) {
  return msops_sim::atomic(address, [=](T old) { return old == expected ? value : old; });
}

#include <math_functions.h>
