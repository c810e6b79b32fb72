// What a kernel calls at each access. Kernels are compiled with the compiler's thread and
// undefined-behaviour instrumentation, and these functions stand in for the sanitizers' libraries.
#pragma once

#include "threads.h"

namespace {

template <Kind K>
__attribute__((noinline)) void check_plain(uintptr_t address, size_t size, uintptr_t caller) {
  Operation{address, size, size, K, site_at(caller)}.check();
}

// Most accesses are to the stack or read an input, and those return before saving a register.
template <size_t Size, Kind K>
HOT void plain(const void* at, uintptr_t caller) {
  const uintptr_t address = uintptr_t(at);
  if (stack.holds(address) || (K == kRead && is_quiet_read(address, Size))) return;
  check_plain<K>(address, Size, caller);
}

// The widest instruction that can move these bytes, given that they are aligned to `alignment`.
size_t width_of(const void* at, size_t size, size_t alignment) {
  const size_t bits = uintptr_t(at) | size | alignment;
  return bits & -bits;
}

__attribute__((noinline)) void check(const Operation& operation) { operation.check(); }

void range(const void* at, size_t size, Kind kind, Site site, size_t alignment) {
  if (size) check({uintptr_t(at), size, width_of(at, size, alignment), kind, site});
}

// The compiler calls this for a struct that is over 16 bytes or not aligned to its size.
void whole_struct(const void* at, size_t size, Kind kind, uintptr_t caller) {
  range(at, size, kind, site_at(caller), size > 16 ? 16 : 4);
}

bool is_in_shared(uintptr_t address) { return shared.find(address, 1); }

// A volatile read may wait for a flag, and a volatile write after a fence sets one. Without the
// fence it is a write like any other.
void volatile_read(const void* at, size_t size, uintptr_t caller) {
  const uintptr_t address = uintptr_t(at);
  if (msops_sim_space(at) < 2) {
    poll(address);
    order_flag(address, is_in_shared(address), true, false);
  }
  check({address, size, size, kVolatileRead, site_at(caller)});
}

void volatile_write(const void* at, size_t size, uintptr_t caller) {
  const uintptr_t address = uintptr_t(at);
  const bool is_flag = has_fenced() && msops_sim_space(at) < 2;
  check({address, size, size, is_flag ? kAtomic : kWrite, site_at(caller)});
  if (is_flag) {
    order_flag(address, is_in_shared(address), false, true);
    note_progress();
    reply.used_atomics = true;
  }
}

}  // namespace

#define ALIAS(name, target) EXPORT decltype(target) name __attribute__((alias(#target)))

#define HOOKS(size)                                                                            \
  EXPORT void __tsan_read##size(void* at) { plain<size, kRead>(at, CALLER); }                  \
  EXPORT void __tsan_write##size(void* at) { plain<size, kWrite>(at, CALLER); }                \
  EXPORT void __tsan_volatile_read##size(void* at) { volatile_read(at, size, CALLER); }        \
  EXPORT void __tsan_volatile_write##size(void* at) { volatile_write(at, size, CALLER); }      \
  EXPORT void __tsan_unaligned_read##size(void* at) { whole_struct(at, size, kRead, CALLER); } \
  EXPORT void __tsan_unaligned_write##size(void* at) { whole_struct(at, size, kWrite, CALLER); }
HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)

EXPORT void __tsan_read_range(void* at, size_t size) { whole_struct(at, size, kRead, CALLER); }
EXPORT void __tsan_write_range(void* at, size_t size) { whole_struct(at, size, kWrite, CALLER); }
EXPORT void __tsan_init() {}
EXPORT void __tsan_func_entry(void*) {}
EXPORT void __tsan_func_exit() {}

EXPORT void* msops_sim_copy(void* to, const void* from, size_t size) {
  const Site site = module.holds(CALLER) ? site_at(CALLER) : site_of_call();
  range(from, size, kRead, site, 16);
  range(to, size, kWrite, site, 16);
  return memmove(to, from, size);
}

EXPORT void* msops_sim_fill(void* to, int value, size_t size) {
  range(to, size, kWrite, site_at(CALLER), 16);
  return memset(to, value, size);
}

// Clang turns a struct's copy into one of these calls. The linker sends the plain ones here too.
ALIAS(__tsan_memcpy, msops_sim_copy);
ALIAS(__wrap_memcpy, msops_sim_copy);
ALIAS(__tsan_memmove, msops_sim_copy);
ALIAS(__wrap_memmove, msops_sim_copy);
ALIAS(__tsan_memset, msops_sim_fill);
ALIAS(__wrap_memset, msops_sim_fill);

// The two halves of an atomic. No thread is suspended between them.
EXPORT void msops_sim_atomic_read(void* old, void* at, size_t size, int flags) {
  constexpr int kCounts = 1, kInBlock = 2;  // As in sync.h.
  const uintptr_t address = uintptr_t(at);
  if (address % size) FAIL("misaligned atomic access of %zu bytes", size);
  poll(address);
  if (!(flags & kCounts)) guesses.note_atomic({address, size});
  order_flag(address, is_in_shared(address), true, true);
  check({address, size, size, flags & kInBlock ? kBlockAtomic : kAtomic, site_of_call()});
  memcpy(old, at, size);
}

EXPORT void msops_sim_atomic_write(void* at, const void* value, size_t size) {
  if (memcmp(at, value, size)) note_progress();
  before_write(uintptr_t(at), size);
  memcpy(at, value, size);
}

// From here to its end, no thread may touch what an asynchronous copy writes.
EXPORT void msops_sim_async_begin(void* to, size_t size) {
  range(to, size, kAsyncCopy, site_of_call(), 16);
  if (!is_in_shared(uintptr_t(to))) FAIL("the target of a cp.async must be in shared memory");
  ++copies_in_flight;
}

EXPORT void msops_sim_async_end(void* to, size_t size) {
  Region& variable = *shared.find(uintptr_t(to), size);
  for (Cell& cell : Cells(variable, uintptr_t(to) - variable.span.begin, size)) {
    cell.write = Access(now, kWrite, cell.write.site());
  }
  --copies_in_flight;
}

namespace {

// The records that the compiler passes to the handlers below.
struct Location {
  const char* file;
  uint32_t line, column;
};

struct Type {
  uint16_t kind, info;
  char name[1];

  int bits() const { return 1 << (info >> 1); }
  long long value(uintptr_t raw) const { return info & 1 && bits() == 32 ? int(raw) : raw; }
};

struct Misalignment {
  Location location;
  const Type* type;
  unsigned char alignment_bits;
};

struct BadSubscript {
  Location location;
  const Type *array, *index;
};

struct Overflow {
  Location location;
  const Type* type;
};

// A device wraps around, and hashes rely on that, so it is no fault in itself.
void overflow(const Overflow* what, uintptr_t left, char sign, uintptr_t right) {
  const Place place = here();
  if (!is_news(kOverflow, place.calls)) return;
  const Type& type = *what->type;
  findings.add(describe(kOverflow, place, {}, "int%d overflow in %lld %c %lld", type.bits(),
                        type.value(left), sign, type.value(right)));
}

}  // namespace

EXPORT void __ubsan_handle_type_mismatch_v1_abort(const Misalignment* what, uintptr_t address) {
  const size_t alignment = size_t(1) << what->alignment_bits;
  FAIL(
      "misaligned access: %s needs an address that is a multiple of %zu, and this one is %zu "
      "past it",
      what->type->name, alignment, size_t(address % alignment));
}

EXPORT void __ubsan_handle_out_of_bounds_abort(const BadSubscript* what, uintptr_t index) {
  FAIL("array overrun in shared or local memory: index %lld is out of bounds for %s",
       what->index->value(index), what->array->name);
}

EXPORT void __ubsan_handle_divrem_overflow(const Overflow*, uintptr_t, uintptr_t divisor) {
  FAIL("%s", divisor ? "integer overflow in a division by -1" : "integer division by zero");
}
ALIAS(__ubsan_handle_divrem_overflow_abort, __ubsan_handle_divrem_overflow);

EXPORT void __ubsan_handle_add_overflow(const Overflow* what, uintptr_t left, uintptr_t right) {
  overflow(what, left, '+', right);
}

EXPORT void __ubsan_handle_sub_overflow(const Overflow* what, uintptr_t left, uintptr_t right) {
  overflow(what, left, '-', right);
}

EXPORT void __ubsan_handle_mul_overflow(const Overflow* what, uintptr_t left, uintptr_t right) {
  overflow(what, left, '*', right);
}

EXPORT void __ubsan_handle_negate_overflow(const Overflow* what, uintptr_t value) {
  overflow(what, 0, '-', value);
}
