// Finds what each address belongs to, and makes the checks that such memory needs.
#pragma once

#include "locals.h"
#include "races.h"
#include "trace.h"

constexpr size_t kSharedGap = 65536;

// 227 KB. The gap on each side keeps an overrun from landing in other variables.
asm(".pushsection .bss\n.balign 1024\n.skip 65536\n.globl msops_sim_dynamic_shared\n"
    "msops_sim_dynamic_shared: .skip 232448 + 65536\n.popsection");
EXPORT char msops_sim_dynamic_shared[];

namespace {

// Global memory is one sparse mapping, shared with Python, in which each buffer has a slot of its
// own. A slot starts with one mark for each byte written and holds the data from its middle.
constexpr int kSlotBits = SLOT_BITS, kSlots = SLOTS;
uintptr_t arena;
uintptr_t watched;  // If it is set, a write to this byte ends the launch, to show who made it.
Span parameters;

struct Buffer : Region {
  bool writable;
  bool fresh;  // Whether parts of it may be unwritten.
} buffers[kSlots];

struct Variables {
  static constexpr size_t kMost = 256;
  Region all[kMost];
  size_t count;

  Region* begin() { return all; }
  Region* end() { return all + count; }

  void add(Span span, const char* name) {
    if (count == kMost) FAIL("the kernel has over %zu variables in one kind of memory", kMost);
    all[count++].start(span, name);
  }

  HOT Region* find(uintptr_t address, size_t size) {
    for (Region& variable : *this) {
      if (variable.span.holds(address, size)) return &variable;
    }
    return nullptr;
  }
};

Variables shared;
Variables device_variables;  // They lie in the module.
size_t copies_in_flight;

// Reads of a flag since anything changed. threads.h sees from these that a thread is waiting.
unsigned idle_polls, idle_turns;

HOT void note_progress() { idle_polls = idle_turns = 0; }

HOT bool is_read(Kind kind) { return kind == kRead || kind == kVolatileRead; }
HOT bool is_atomic(Kind kind) { return kind == kAtomic || kind == kBlockAtomic; }

[[noreturn]] void fail_bounds(const char* what, uintptr_t address, size_t size, bool write,
                              const Span& span, const char* name) {
  FAIL("%s: %s of %zu bytes at byte %td of %s, which has %zu bytes", what, write ? "write" : "read",
       size, ptrdiff_t(address - span.begin), name, size_t(span.size));
}

[[noreturn]] COLD void fail_address(uintptr_t address, size_t size, bool write) {
  const uintptr_t slot = (address - arena) >> kSlotBits;
  if (slot < kSlots && buffers[slot].name) {
    const Buffer& buffer = buffers[slot];
    if (buffer.span.holds(address, size)) FAIL("write to %s, which is an input", buffer.name);
    fail_bounds("global memory access out of bounds", address, size, write, buffer.span,
                buffer.name);
  }
  if (const Local* local = locals->area.holds(address) ? locals->nearest(address) : nullptr) {
    fail_bounds("local array overrun, out of bounds", address, size, write, local->span,
                local->name);
  }
  const Region* nearest = shared.all;
  for (const Region& variable : shared) {
    if (variable.span.distance_to(address) < nearest->span.distance_to(address)) {
      nearest = &variable;
    }
  }
  if (nearest->span.distance_to(address) < kSharedGap) {
    fail_bounds("shared memory overrun", address, size, write, nearest->span, nearest->name);
  }
  FAIL("access out of bounds: %s of %zu bytes at address %#zx, which is in no buffer",
       write ? "write" : "read", size, size_t(address));
}

// One load, store or atomic. A device moves `width` bytes of it with each instruction.
struct Operation {
  uintptr_t address;
  size_t size, width;
  Kind kind;
  Site site;

  HOT void in_region(Region& region, bool in_shared, bool fresh) const {
    if (!is_read(kind)) doubtful_store.settle();
    if (kind == kWrite) note_progress();
    if (tracing) {
      const int action = (in_shared ? kSharedLoad : kGlobalLoad) + !is_read(kind) + is_atomic(kind);
      trace(Action(action), address, size, width);
    }
    if (fresh && !is_read(kind) && !is_atomic(kind)) before_write(address, size);
    if (region.is_tracked) record(region, in_shared, address, size, kind, site);
    if (fresh && (is_read(kind) || is_atomic(kind))) {
      before_read(address, size, region.span, region.name);
    }
  }

  HOT void in_buffer(uintptr_t slot) const {
    Buffer& buffer = buffers[slot];
    if (!buffer.span.holds(address, size) || !(is_read(kind) || buffer.writable)) {
      fail_address(address, size, !is_read(kind));
    }
    if (!is_read(kind)) {
      if (watched - address < size) FAIL("watched");
      memset(pointer_to(address - (1ull << (kSlotBits - 1))), 1, size);
      reply.written |= 1ull << slot;
    }
    in_region(buffer, false, buffer.fresh);
  }

  HOT void in_locals() const {
    for (const Local* local = locals->live.end(); local != locals->live.begin();) {
      if (!(--local)->span.holds(address, size)) continue;
      if (is_read(kind)) return before_read(address, size, local->span, local->name);
      return before_write(address, size);
    }
    fail_address(address, size, !is_read(kind));
  }

  __attribute__((noinline)) void elsewhere() const {
    if (Region* variable = device_variables.find(address, size)) {
      return in_region(*variable, false, false);
    }
    if (module.holds(address, size) || (is_read(kind) && parameters.holds(address, size))) return;
    fail_address(address, size, !is_read(kind));
  }

  HOT void check() const {
    const uintptr_t slot = (address - arena) >> kSlotBits;
    if (slot < kSlots) return in_buffer(slot);
    if (stack.holds(address)) return;
    if (locals->area.holds(address)) return in_locals();
    if (Region* variable = shared.find(address, size)) return in_region(*variable, true, true);
    static const Dim3* const builtins[] = {&threadIdx, &blockIdx, &blockDim, &gridDim};
    for (const Dim3* builtin : builtins) {
      if (is_read(kind) && Span{uintptr_t(builtin), sizeof(Dim3)}.holds(address, size)) return;
    }
    Operation(*this).elsewhere();  // A copy, so that the usual case keeps this in registers.
  }
};

// Whether nothing has to be noted about reading these bytes.
HOT bool is_quiet_read(uintptr_t address, size_t size) {
  const uintptr_t slot = (address - arena) >> kSlotBits;
  if (slot >= kSlots) return false;
  const Buffer& buffer = buffers[slot];
  return !(buffer.writable | buffer.fresh | tracing) && buffer.span.holds(address, size);
}

void start_shared_memory() {
  for (Region& variable : shared) {
    poison(variable.span);
    // One with no name is the compiler's note that a constructor has run, and none may run.
    if (!*variable.name) memset(pointer_to(variable.span.begin), 1, variable.span.size);
    if (copies_in_flight) memset(variable.cells, 0, variable.capacity * sizeof(Cell));
  }
  copies_in_flight = 0;
}

}  // namespace

// 0 for global memory, 1 for shared, 2 for local and 3 for anything else.
EXPORT int msops_sim_space(const void* pointer) {
  const uintptr_t address = uintptr_t(pointer);
  if ((address - arena) >> kSlotBits < kSlots || device_variables.find(address, 1)) return 0;
  if (shared.find(address, 1)) return 1;
  return stack.holds(address) || locals->area.holds(address) ? 2 : 3;
}
