// The other half of include/casts.h.
//
// The processor converts only to signed integers of 32 and 64 bits, so each result is saturated as
// one of those. GCC uses the same instructions for the unsigned types. There the sanitizer's check,
// which comes first and knows the type, leaves a note with the right result.
#pragma once

#include "rounding.h"

#if defined(__x86_64__) && !defined(__clang__)
namespace {

// The records that the sanitizer passes.
struct CastType {
  uint16_t kind, info;
};
struct Cast {
  const char* file;
  uint32_t line, column;
  const CastType *from, *to;
};

// The checks of a whole expression may come before its casts, so several notes can wait. One whose
// cast the compiler has merged with an earlier one is never taken, and holds only for its thread.
struct Note {
  Word operand, result;
  int bits;  // Of the instruction, or 0 once the note is taken.
  unsigned thread;
} notes[16];
unsigned notes_written;

[[gnu::always_inline, gnu::target("general-regs-only")]] inline unsigned thread_number() {
  const unsigned block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
  return 1024 * block + threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}

}  // namespace

extern "C" {

[[gnu::visibility("default")]] void __ubsan_handle_float_cast_overflow(const Cast* cast,
                                                                       Word operand) {
  const int source_bits = cast->from->info, bits = 1 << (cast->to->info >> 1);
  if (cast->to->info & 1 || source_bits > 64) return;
  const double value =
      source_bits == 32 ? reinterpret<float>(operand) : reinterpret<double>(operand);
  // Otherwise the signed result already has the right low bits, or GCC's own steps make it right.
  if (!(value < 0) && (bits == 64 || value < 0x1p31)) return;
  const Word result = msops_sim_round_to_integer(value, source_bits, 32, false, kTowardZero);
  notes[notes_written++ % 16] = {reinterpret<Word>(value), result, bits < 32 ? 32 : 64,
                                 thread_number()};
}

// `operand` is the bits of a double, and `result` what the instruction made of it.
[[gnu::used, gnu::no_caller_saved_registers, gnu::target("general-regs-only")]] Word
msops_sim_saturate(Word result, Word operand, int bits, int source_bits) {
  const bool negative = operand >> 63, is_nan = operand << 1 > 0x7ffull << 53;
  if (notes_written && (negative || result >> 31)) {
    for (Note& note : notes) {
      if (note.bits != bits || note.operand != operand || note.thread != thread_number()) continue;
      note.bits = 0;
      return note.result;
    }
  }
  const Word top = 1ull << (bits - 1);
  if (is_nan) return bits == 32 && source_bits == 32 ? 0 : top;
  return result == top && !negative ? top - 1 : result;
}
}

// Corrects r11, for the operand in xmm15 and the widths on the stack. It keeps all else, flags too.
asm(R"(
.pushsection .text
.globl msops_sim_correct_cast
.type msops_sim_correct_cast, @function
msops_sim_correct_cast:
  pushfq
  push %rax
  push %rcx
  push %rdx
  push %rsi
  push %rdi
  mov %r11, %rdi
  movq %xmm15, %rsi
  mov 56(%rsp), %edx
  mov 64(%rsp), %ecx
  call msops_sim_saturate
  mov %rax, %r11
  pop %rdi
  pop %rsi
  pop %rdx
  pop %rcx
  pop %rax
  popfq
  ret $16
.popsection
)");
#endif
