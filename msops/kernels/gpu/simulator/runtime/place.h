// Where the running thread is: in the grid, and in the kernel's code.
#pragma once

#include "support.h"

#define CALLER reinterpret_cast<uintptr_t>(__builtin_return_address(0))

struct Dim3 {
  unsigned x, y, z;
};

#pragma GCC visibility push(default)
extern "C" {
Dim3 threadIdx, blockIdx, blockDim, gridDim;
}
#pragma GCC visibility pop

namespace {

Span module;      // The kernel's code and constants.
Span stack;       // The running thread's.
unsigned thread;  // Its number within the block.

template <class Number>
Dim3 coordinates(Number number, const Dim3& sizes) {
  return {unsigned(number % sizes.x), unsigned(number / sizes.x % sizes.y),
          unsigned(number / sizes.x / sizes.y)};
}

struct Name {
  char text[48];
  Name(const char* what, const Dim3& at) {
    snprintf(text, sizeof text, "%s (%u, %u, %u)", what, at.x, at.y, at.z);
  }
};

Name thread_name(unsigned number) { return {"thread", coordinates(number, blockDim)}; }

// A return address follows its call, so the call is one byte back.
uint32_t code_offset(uintptr_t after) { return module.holds(after) ? after - module.begin - 1 : 0; }

// Offsets into the module, innermost first and ending in zeros.
struct Calls {
  uint32_t offsets[FRAMES];

  uint64_t hash() const {
    uint64_t sum = 1;
    for (int i = 0; i < FRAMES && offsets[i]; ++i) sum = (sum + offsets[i]) * 0x9e3779b97f4a7c15;
    return sum;
  }
};

struct Frame {
  const Frame* outer;
  uintptr_t return_address;
};

// Where a signal stopped the thread, since its handler runs on another stack.
uintptr_t interrupted_code;
const Frame* interrupted_frame;

__attribute__((noinline)) Calls current_calls() {
  Calls calls{};
  int count = 0;
  auto add = [&](uintptr_t after) {
    if (const uint32_t offset = code_offset(after)) calls.offsets[count++] = offset;
  };
  auto frame = static_cast<const Frame*>(__builtin_frame_address(0));
  if (interrupted_code) {
    frame = interrupted_frame;
    add(interrupted_code + 1);
  }
  for (; count < FRAMES && stack.holds(uintptr_t(frame), sizeof *frame); frame = frame->outer) {
    add(frame->return_address);
  }
  return calls;
}

struct Place {
  Dim3 block, thread;
  Calls calls;
};

Place here() { return {blockIdx, threadIdx, current_calls()}; }

// Numbers the distinct values that it is shown, which it tells apart by a hash.
template <class T>
class Catalogue {
 public:
  static constexpr uint32_t kCapacity = 1 << 16;
  List<T> values;

  void clear() {
    if (values.size()) memset(slots_, 0, sizeof slots_);
    values.resize(0);
    hashes_.resize(0);
  }

  // Once it is full, new values share the last number.
  uint32_t number(const T& value, uint64_t hash) {
    uint32_t at = (hash >> 32) % kSlots;
    for (; slots_[at]; at = (at + 1) % kSlots) {
      if (hashes_[slots_[at] - 1] == hash) return slots_[at] - 1;
    }
    if (values.size() < kCapacity) {
      values.add(value);
      hashes_.add(hash);
      slots_[at] = values.size();
    }
    return values.size() - 1;
  }

 private:
  static constexpr uint32_t kSlots = 2 * kCapacity;
  uint32_t slots_[kSlots] = {};
  List<uint64_t> hashes_;
};

// A site names the code that made an access, in few enough bits to keep one for each word of
// memory. It is the number of a call stack, or above those a quarter of an offset.
using Site = uint32_t;
constexpr int kSiteBits = 19;
constexpr Site kFirstOffsetSite = Catalogue<Calls>::kCapacity;
Catalogue<Calls> call_stacks;

// For a load or store in the kernel's own code. A call instruction has at least four bytes.
HOT Site site_at(uintptr_t after) {
  return smaller<uintptr_t>(kFirstOffsetSite + (after - module.begin - 1) / 4,
                            (1 << kSiteBits) - 1);
}

// For an access that one of CUDA's functions makes, whose caller has the line that matters.
Site site_of_call() {
  const Calls calls = current_calls();
  return call_stacks.number(calls, calls.hash());
}

Calls calls_of(Site site) {
  if (site < kFirstOffsetSite) return call_stacks.values[site];
  return site + 1 < 1 << kSiteBits ? Calls{{(site - kFirstOffsetSite) * 4}} : Calls{};
}

}  // namespace
