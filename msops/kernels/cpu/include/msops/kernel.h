// What a C++ kernel needs: its entry point, its buffers and the thread pool.
//
//   struct Params { int64_t size; double factor; };
//
//   MSOPS_KERNEL(scale, const Params& p, const msops::Buffers& buffers) {
//     const float* x = buffers.input<float>(0);
//     float* y = buffers.output<float>(0);
//     msops::parallel_ranges(p.size, 16384, [&](int64_t begin, int64_t end, int worker) {
//       for (int64_t i = begin; i < end; ++i) y[i] = x[i] * p.factor;
//     });
//     return 0;
//   }
#pragma once

#include <stddef.h>
#include <stdint.h>

#define MSOPS_EXPORT extern "C" __attribute__((visibility("default")))
#define MSOPS_INLINE inline __attribute__((always_inline))
#define MSOPS_INLINE_LAMBDA __attribute__((always_inline))
#define MSOPS_NOINLINE __attribute__((noinline))
// Goes before a loop with a constant count, so that the arrays it indexes can live in registers.
#ifdef __clang__
#define MSOPS_UNROLL _Pragma("unroll")
#else
#define MSOPS_UNROLL _Pragma("GCC unroll 64")
#endif

namespace msops {

template <class A, class B> inline constexpr bool is_same = false;
template <class A> inline constexpr bool is_same<A, A> = true;

// For scalars and vectors. If either is NaN the result is `b`, as with the x86 instructions.
template <class A, class B>
MSOPS_INLINE constexpr auto min(A a, B b) { return a < b ? a : b; }
template <class A, class B>
MSOPS_INLINE constexpr auto max(A a, B b) { return a > b ? a : b; }

MSOPS_INLINE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
MSOPS_INLINE constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

template <class To, class From>
MSOPS_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

// The arrays of one launch. Each is C-contiguous and aligned to its item size. The workspace is
// aligned to 64 bytes, and its content is undefined.
struct Buffers {
  void* const* inputs;
  void* const* outputs;
  void* scratch;

  template <class T>
  const T* input(int index) const { return static_cast<const T*>(inputs[index]); }
  template <class T>
  T* output(int index) const { return static_cast<T*>(outputs[index]); }
  template <class T>
  T* workspace(int64_t byte_offset = 0) const {
    return reinterpret_cast<T*>(static_cast<char*>(scratch) + byte_offset);
  }
};

using KernelFunction = int (*)(const void* params, const Buffers& buffers);
using ChunkBody = void (*)(void* context, int64_t chunk, int worker);

struct Entry {
  KernelFunction function;
  int64_t params_size;
};

template <auto Function, class Params>
constexpr Entry make_entry(int (*)(const Params&, const Buffers&)) {
  static_assert(alignof(Params) <= 8, "Parameters are aligned to 8 bytes at most.");
  return {[](const void* params, const Buffers& buffers) {
            return Function(*static_cast<const Params*>(params), buffers);
          },
          sizeof(Params)};
}

}  // namespace msops

// With named parameter structs, the build defines this to export their layout.
#ifndef MSOPS_DESCRIBE
#define MSOPS_DESCRIBE(name)
#endif

// Defines the kernel `name`, which takes (const YourParams&, const msops::Buffers&) and returns 0.
// Any other status goes to CpuKernel.error, and is raised in Python.
#define MSOPS_KERNEL(name, ...)                                           \
  static int msops_body_##name(__VA_ARGS__);                              \
  MSOPS_EXPORT const msops::Entry msops_kernel_##name =                   \
      msops::make_entry<msops_body_##name>(msops_body_##name);            \
  MSOPS_DESCRIBE(name)                                                    \
  static int msops_body_##name(__VA_ARGS__)

// Set when the library is loaded.
extern "C" {
__attribute__((weak, visibility("default"))) void (*msops_pool)(int64_t, msops::ChunkBody, void*);
}

namespace msops {

// Calls body(chunk, worker) for each chunk below `chunks`, in any order, and waits for them all.
// Chunks that run at the same time have different workers, all below CpuKernel.max_workers
// and below `chunks`. A loop inside another keeps the outer one's worker.
// A single chunk runs on the caller, so cut small work (under about 10 us) into just one.
// Results repeat to the bit as long as no value depends on `worker`.
template <class Body>
void parallel_for(int64_t chunks, Body body) {
  const ChunkBody run = [](void* context, int64_t chunk, int worker) {
    (*static_cast<Body*>(context))(chunk, worker);
  };
  msops_pool(chunks, run, &body);
}

// Calls body(begin, end, worker) for the ranges of `grain` items that make up `size`.
template <class Body>
void parallel_ranges(int64_t size, int64_t grain, Body body) {
  grain = max(grain, int64_t{1});
  parallel_for(ceil_div(size, grain), [&](int64_t chunk, int worker) {
    body(chunk * grain, min(size, (chunk + 1) * grain), worker);
  });
}

}  // namespace msops
