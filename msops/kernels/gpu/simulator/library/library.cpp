// The parts of CUDA's device library that are too large to compile with every kernel.
// include/library.h declares them. Nothing here is instrumented.
#include "../include/library.h"

// From runtime/.
struct Dim3 {
  unsigned x, y, z;
};
extern "C" {
extern Dim3 threadIdx, blockIdx, blockDim, gridDim;
[[noreturn]] void msops_sim_fail(const char* message);
void msops_sim_meet(unsigned mask, void* mine, void (*finish)(void* const* lanes, unsigned group));
}

using namespace msops_sim;

#include "rounding.h"
#include "casts.h"
#include "special.h"
#include "warp.h"
#include "async_copy.h"

// It only ever grows, so that a loop which waits for it ends.
long long msops_sim_clock() {
  static long long cycles;
  return cycles += 64;
}

extern "C" [[gnu::visibility("default")]] void __ubsan_handle_missing_return() {
  msops_sim_fail("missing return: a function that returns a value reached its end");
}
