// Local variables, which locals.py moves off the stack so that each has known bounds:
//
//   | gap | first | gap | second | gap | ...
#pragma once

#include "unwritten.h"

namespace {

constexpr size_t kLocalBytes = 1 << 20, kLocalGap = 1024;

struct Local {
  Span span;
  const char* name;
};

// One thread's.
struct Locals {
  Span area;
  List<Local> live;

  const Local* nearest(uintptr_t address) {
    const Local* best = nullptr;
    for (const Local& local : live) {
      if (!best || local.span.distance_to(address) < best->span.distance_to(address)) best = &local;
    }
    return best;
  }
};

Locals* locals;

}  // namespace

// The new place of a variable, or null if a macro has made it something other than local.
EXPORT void* msops_sim_push_local(void* declared, size_t size, const char* name, bool has_value) {
  if (!stack.holds(uintptr_t(declared))) return nullptr;
  const Span last = locals->live.size() ? locals->live.last().span : Span{locals->area.begin, 0};
  const Span span{(last.begin + last.size + kLocalGap + 127) / 128 * 128, size};
  if (!locals->area.holds(span.begin, size + kLocalGap)) FAIL("stack overflow");
  locals->live.add({span, name});
  if (has_value) {
    *pointer_to<uint32_t>(span.begin + size / 4 * 4) = 0;
    memcpy(pointer_to(span.begin), declared, size);
  } else {
    poison(span);
  }
  return pointer_to(span.begin);
}

EXPORT void msops_sim_pop_local() { locals->live.resize(locals->live.size() - 1); }
