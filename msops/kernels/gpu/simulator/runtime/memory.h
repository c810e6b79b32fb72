// Checks every load and store. Kernels are compiled with the compiler's thread and
// undefined-behaviour instrumentation, and these functions stand in for the sanitizers' libraries.
#pragma once

#include "report.h"

constexpr size_t kSharedGap = 65536;

// 227 KB. The gap on each side keeps an overrun from landing in other variables.
asm(".pushsection .bss\n.balign 128\n.skip 65536\n.globl msops_sim_dynamic_shared\n"
    "msops_sim_dynamic_shared: .skip 232448 + 65536\n.popsection");
EXPORT char msops_sim_dynamic_shared[];

namespace {

// Global memory is one sparse mapping, shared with Python, in which each buffer has a slot of its
// own. A slot starts with one mark for each byte written and holds the data from its middle.
constexpr int kSlotBits = SLOT_BITS, kSlots = SLOTS;
uintptr_t arena;
uintptr_t watched;  // If it is set, a write to this byte ends the launch, to show who made it.
Span parameters;

struct Buffer {
  Span span;
  bool writable;
  const char* name;
} buffers[kSlots];

// A stamp tells which thread made an access, and after which barrier: clock * 1024 + thread.
using Stamp = uint64_t;
Stamp now = 1024;         // The clock, which ticks at each barrier of a block or a warp.
Stamp block_synced;       // When the block last passed __syncthreads.
Stamp warp_synced[1024];  // When each thread last passed __syncwarp.

struct Access { Stamp stamp; uintptr_t code; };
struct History { Access write, reads[2]; };

// A variable in shared memory. Its history starts with one cell to 16 bytes and is split as far
// as its narrowest access needs.
struct Shared {
  Span span;
  const char* name;
  History* cells;
  int cell_bits;

  void start(Span where, const char* label) {
    free(cells);
    *this = {where, label, static_cast<History*>(calloc(where.size / 16 + 1, sizeof *cells)), 4};
  }

  __attribute__((noinline)) void split(int bits) {
    const size_t count = (span.size >> bits) + 1;
    auto finer = static_cast<History*>(malloc(count * sizeof *cells));
    for (size_t i = 0; i < count; ++i) finer[i] = cells[i >> (cell_bits - bits)];
    free(cells);
    cells = finer;
    cell_bits = bits;
  }
};

constexpr int kMostSharedVariables = 256;
Shared shared[kMostSharedVariables];
int shared_count;

// Whether a barrier, or the order of one thread's own code, puts the access before this moment.
inline bool finished(const Access& access) {
  if (access.stamp < block_synced) return true;
  const unsigned other = access.stamp % 1024;
  return other == thread || (other / 32 == thread / 32 && access.stamp < warp_synced[thread] &&
                             access.stamp < warp_synced[other]);
}

const char* verb(bool write) { return write ? "write" : "read"; }

[[noreturn]] void fail_race(const Shared& variable, size_t offset, bool write, const Access& other,
                            const char* did) {
  reply.other = code_offset(other.code);
  fail("race in shared memory: %s of byte %zu of %s, which %s %s{other} with no __syncthreads "
       "in between", verb(write), offset, variable.name, ThreadName(other.stamp % 1024).text, did);
}

inline void record(Shared& variable, size_t offset, size_t size, bool write, uintptr_t code) {
  if ((offset | size) & ((1 << variable.cell_bits) - 1)) {
    variable.split(__builtin_ctzll(offset | size));
  }
  const Access access{now + thread, code};
  History* cell = variable.cells + (offset >> variable.cell_bits);
  for (History* end = cell + (size >> variable.cell_bits); cell < end; ++cell) {
    if (!finished(cell->write)) fail_race(variable, offset, write, cell->write, "wrote");
    if (write) {
      for (const Access& read : cell->reads) {
        if (!finished(read)) fail_race(variable, offset, write, read, "read");
      }
      cell->write = access;
    } else {
      // Two readers are enough: at least one of them is not the next writer.
      cell->reads[!finished(cell->reads[0])] = access;
    }
  }
}

[[noreturn]] void fail_bounds(const char* what, uintptr_t address, size_t size, bool write,
                              const Span& span, const char* name) {
  fail("%s: %s of %zu bytes at byte %td of %s, which has %zu bytes", what, verb(write), size,
       ptrdiff_t(address - span.begin), name, size_t(span.size));
}

const Shared* nearest_shared(uintptr_t address) {
  const Shared* nearest = nullptr;
  uintptr_t least = kSharedGap;
  for (const Shared* variable = shared; variable < shared + shared_count; ++variable) {
    const Span& span = variable->span;
    const uintptr_t distance = address < span.begin       ? span.begin - address
                               : span.holds(address)      ? 0
                                                          : address - span.begin - span.size;
    if (distance < least) nearest = variable, least = distance;
  }
  return nearest;
}

[[noreturn]] __attribute__((noinline)) void fail_address(uintptr_t address, size_t size,
                                                         bool write) {
  const uintptr_t slot = (address - arena) >> kSlotBits;
  if (slot < kSlots && buffers[slot].name) {
    const Buffer& buffer = buffers[slot];
    if (buffer.span.holds(address, size)) fail("write to %s, which is an input", buffer.name);
    fail_bounds("global memory access out of bounds", address, size, write, buffer.span,
                buffer.name);
  }
  if (const Shared* variable = nearest_shared(address)) {
    fail_bounds("shared memory overrun", address, size, write, variable->span, variable->name);
  }
  fail("access out of bounds: %s of %zu bytes at address %#zx, which is in no buffer", verb(write),
       size, size_t(address));
}

__attribute__((always_inline)) inline void check(const void* pointer, size_t size, bool write,
                                                 uintptr_t code, bool atomic = false) {
  const uintptr_t address = uintptr_t(pointer), slot = (address - arena) >> kSlotBits;
  if (slot < kSlots) {
    const Buffer& buffer = buffers[slot];
    if (!buffer.span.holds(address, size) || (write && !buffer.writable)) {
      fail_address(address, size, write);
    }
    if (write) {
      if (watched - address < size) fail("watched");
      memset(reinterpret_cast<void*>(address - (1ull << (kSlotBits - 1))), 1, size);
      reply.written |= 1ull << slot;
    }
    return;
  }
  if (stack.holds(address)) return;
  for (Shared* variable = shared; variable < shared + shared_count; ++variable) {
    if (variable->span.holds(address, size)) {
      if (!atomic) record(*variable, address - variable->span.begin, size, write, code);
      return;
    }
  }
  if (module.holds(address, size) || (!write && parameters.holds(address, size))) return;
  static const Dim3* const builtins[] = {&threadIdx, &blockIdx, &blockDim, &gridDim};
  for (const Dim3* builtin : builtins) {
    if (!write && Span{uintptr_t(builtin), sizeof(Dim3)}.holds(address, size)) return;
  }
  fail_address(address, size, write);
}

}  // namespace

#define HOOKS(size)                                                                            \
  EXPORT void __tsan_read##size(void* at) { check(at, size, false, CALLER); }                  \
  EXPORT void __tsan_write##size(void* at) { check(at, size, true, CALLER); }                  \
  EXPORT void __tsan_unaligned_read##size(void*) __attribute__((alias("__tsan_read" #size)));  \
  EXPORT void __tsan_unaligned_write##size(void*) __attribute__((alias("__tsan_write" #size)));
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)

EXPORT void __tsan_read_range(void* at, size_t size) { check(at, size, false, CALLER); }
EXPORT void __tsan_write_range(void* at, size_t size) { check(at, size, true, CALLER); }
EXPORT void __tsan_init() {}
EXPORT void __tsan_func_entry(void*) {}
EXPORT void __tsan_func_exit() {}

EXPORT void* msops_sim_copy(void* to, const void* from, size_t size) {
  if (size) check(from, size, false, CALLER), check(to, size, true, CALLER);
  return memmove(to, from, size);
}

EXPORT void* msops_sim_fill(void* to, int value, size_t size) {
  if (size) check(to, size, true, CALLER);
  return memset(to, value, size);
}

// Clang turns a struct's copy into one of these calls. The linker sends the plain ones here too.
#define ALIAS(name, target) \
  EXPORT decltype(target) name __attribute__((alias(#target)));
ALIAS(__tsan_memcpy, msops_sim_copy) ALIAS(__wrap_memcpy, msops_sim_copy)
ALIAS(__tsan_memmove, msops_sim_copy) ALIAS(__wrap_memmove, msops_sim_copy)
ALIAS(__tsan_memset, msops_sim_fill) ALIAS(__wrap_memset, msops_sim_fill)

EXPORT void msops_sim_atomic(void* to, void* from, size_t size, bool write) {
  void* target = write ? to : from;
  if (uintptr_t(target) % size) fail("misaligned atomic access of %zu bytes", size);
  check(target, size, write, CALLER, true);
  memcpy(to, from, size);
}

namespace {

// The records that the compiler passes to the handlers below.
struct Location { const char* file; uint32_t line, column; };
struct TypeName { uint16_t kind, info; char text[1]; };
struct Misalignment { Location location; const TypeName* type; unsigned char alignment_bits; };
struct BadSubscript { Location location; const TypeName *array, *index; };

}  // namespace

EXPORT void __ubsan_handle_type_mismatch_v1_abort(const Misalignment* what, uintptr_t address) {
  const size_t alignment = size_t(1) << what->alignment_bits;
  fail("misaligned access: %s needs an address that is a multiple of %zu, and this one is %zu "
       "past it", what->type->text, alignment, size_t(address % alignment));
}

EXPORT void __ubsan_handle_out_of_bounds_abort(const BadSubscript* what, uintptr_t index) {
  const bool is_signed = what->index->info & 1, is_int = what->index->info >> 1 == 5;
  fail("array overrun in shared or local memory: index %lld is out of bounds for %s",
       is_signed && is_int ? int(index) : static_cast<long long>(index), what->array->text);
}

EXPORT void __ubsan_handle_divrem_overflow_abort() { fail("integer division by zero"); }
