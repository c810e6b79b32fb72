// Records each thread's path and addresses, from which profiling/ works out what its warp did.
#pragma once

#include "report.h"

namespace {

// As `Action` in trace.py.
enum Action : uint32_t {
  kControl,
  kGlobalLoad,
  kGlobalStore,
  kGlobalAtomic,
  kSharedLoad,
  kSharedStore,
  kSharedAtomic,
};

// One instruction, as reached through one chain of calls.
struct Step {
  Calls calls;
  Action action;
  uint32_t size;
};

struct Event {
  uint64_t address;
  uint32_t thread;  // Counted through the grid, with kMostThreads to a block.
  uint32_t step;
};

bool tracing;
Event* events;
size_t wanted_events;  // No further block is traced once there are this many.
Catalogue<Step> steps;

void trace_block() {
  tracing = reply.event_count < wanted_events;
  reply.traced_blocks += tracing;
}

// An access wider than any instruction, or not aligned as a whole, takes several of `width` bytes.
__attribute__((noinline)) void trace(Action action, uintptr_t address, size_t size, size_t width) {
  const Step step{current_calls(), action, uint32_t(width)};
  const uint64_t hash = step.calls.hash() + action + 8 * width;
  for (size_t at = 0; at == 0 || at < size; at += larger<size_t>(width, 1)) {
    if (reply.event_count >= 8 * wanted_events) {
      FAIL("one block does too much to profile. Use a smaller input");
    }
    events[reply.event_count++] = {address + at,
                                   uint32_t((reply.traced_blocks - 1) * kMostThreads + thread),
                                   steps.number(step, (hash + 256 * at) * 0x9e3779b97f4a7c15)};
  }
}

// The steps follow the events.
void finish_trace() {
  tracing = false;
  reply.step_count = steps.values.size();
  if (reply.step_count) {
    memcpy(events + reply.event_count, steps.values.begin(), reply.step_count * sizeof(Step));
  }
  steps.clear();
}

}  // namespace

// A profiled kernel calls the first at each basic block. The others come before a comparison, and
// so have the line of the branch that follows it.
EXPORT void __sanitizer_cov_trace_pc() {
  if (tracing) trace(kControl, 0, 0, 0);
}

#define CONTROL_HOOK(name) \
  EXPORT void __sanitizer_cov_trace_##name() __attribute__((alias("__sanitizer_cov_trace_pc")))
CONTROL_HOOK(cmp1);
CONTROL_HOOK(cmp2);
CONTROL_HOOK(cmp4);
CONTROL_HOOK(cmp8);
CONTROL_HOOK(const_cmp1);
CONTROL_HOOK(const_cmp2);
CONTROL_HOOK(const_cmp4);
CONTROL_HOOK(const_cmp8);
CONTROL_HOOK(cmpf);
CONTROL_HOOK(cmpd);
CONTROL_HOOK(switch);
