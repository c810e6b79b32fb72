// The other half of include/casts.h, which explains it.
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

}  // namespace

extern "C" {
// The operand of the next cast, and its result. At rest they say that 0.0 gives 0.
[[gnu::used]] double msops_sim_cast_operand;
[[gnu::used]] Word msops_sim_cast_result;

[[gnu::visibility("default")]] void __ubsan_handle_float_cast_overflow(const Cast* cast,
                                                                       uint64_t operand) {
  const int source_bits = cast->from->info;
  if (source_bits > 64) return;  // A device has no long double.
  double value = source_bits == 32 ? reinterpret<float>(operand) : reinterpret<double>(operand);
  const bool is_signed = cast->to->info & 1;
  const int bits = cast->to->info >> 1 < 6 ? 32 : 64;  // A narrower type keeps the low bits.
  Word result = msops_sim_round_to_integer(value, source_bits, bits, is_signed, kTowardZero);
  if (bits == 64 && !is_signed && value >= 0x1p63) {
    // GCC converts the part above 2^63, and flips the top bit afterwards.
    value = source_bits == 32 ? float(value) - 0x1p63f : value - 0x1p63;
    result ^= 1ull << 63;
  }
  msops_sim_cast_operand = value;
  msops_sim_cast_result = result;
}
}

// Corrects r11 if xmm15 is that operand. It changes no other register, and no flag.
asm(R"(
.pushsection .text
.globl msops_sim_correct_cast
.type msops_sim_correct_cast, @function
msops_sim_correct_cast:
  pushfq
  push %rax
  movq %xmm15, %rax
  cmp msops_sim_cast_operand(%rip), %rax
  jne 1f
  mov msops_sim_cast_result(%rip), %r11
  movq $0, msops_sim_cast_operand(%rip)
  movq $0, msops_sim_cast_result(%rip)
1:
  pop %rax
  popfq
  ret
.popsection
)");
#endif
