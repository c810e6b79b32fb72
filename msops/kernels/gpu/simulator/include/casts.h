// Makes casts from floating types to integers saturate, as they do on a device.
//
// Clang has a flag for that, and an Arm processor does it anyway. For GCC on x86-64, these macros
// take the place of the instructions, and let library/casts.h correct each result. build.py keeps
// r11 and xmm15 free for them.
#pragma once

#if defined(__x86_64__) && !defined(__clang__)
asm(R"(
.macro msops_sim_cast name, widen, source_bits, result, bits
  .macro \name from, to
    \widen \from, %xmm15
    cvttsd2si %xmm15, \result
    push $\source_bits
    push $\bits
    call *msops_sim_correct_cast@GOTPCREL(%rip)
    mov \result, \to
  .endm
.endm
msops_sim_cast cvttss2sil, cvtss2sd, 32, %r11d, 32
msops_sim_cast cvttss2siq, cvtss2sd, 32, %r11, 64
msops_sim_cast cvttsd2sil, movsd, 64, %r11d, 32
msops_sim_cast cvttsd2siq, movsd, 64, %r11, 64
)");
#endif
