// Makes casts from floating types to integers saturate, as they do on a device.
//
// Clang has a flag for that, and an Arm processor does it anyway. GCC on x86-64 emits the same
// instruction for several types, so it takes two steps. The sanitizer's check before a cast that is
// out of range tells library/casts.h the value and the type. These macros then take the place of
// the instruction, and fetch the result from there. build.py keeps r11 and xmm15 free for them.
#pragma once

#if defined(__x86_64__) && !defined(__clang__)
asm(R"(
.macro msops_sim_cast name, widen, result
  .macro \name from, to
    \widen \from, %xmm15
    cvttsd2si %xmm15, \result
    call *msops_sim_correct_cast@GOTPCREL(%rip)
    mov \result, \to
  .endm
.endm
msops_sim_cast cvttss2sil, cvtss2sd, %r11d
msops_sim_cast cvttss2siq, cvtss2sd, %r11
msops_sim_cast cvttsd2sil, movsd, %r11d
msops_sim_cast cvttsd2siq, movsd, %r11
)");
#endif
