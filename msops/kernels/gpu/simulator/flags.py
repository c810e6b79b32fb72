"""How the host's compiler builds the runtime, and instruments a kernel for it."""

from __future__ import annotations

from msops.kernels.cpu.toolchain import Toolchain

COMMON_FLAGS = (
    "-std=c++17", "-fPIC", "-fvisibility=hidden", "-fno-exceptions", "-fno-rtti",
    "-fno-strict-aliasing", "-ffp-contract=off", "-fno-omit-frame-pointer", "-fno-stack-protector",
    "-fcf-protection=none",
)  # fmt: skip

# The instrumentation calls runtime/memory.h, so no sanitizer's library is needed.
_KERNEL_FLAGS = (
    *COMMON_FLAGS, "-O1", "-g1", "-gdwarf-4", "-pipe", "-nostdinc", "-ffreestanding", "-fbuiltin",
    "-fsanitize=thread,alignment,bounds,integer-divide-by-zero",
    "-fno-sanitize-recover=alignment,bounds,integer-divide-by-zero", "-fno-finite-loops",
    "-fno-math-errno", "-fno-threadsafe-statics", "-ffunction-sections", "-fdata-sections",
    "-Wno-attributes", "-Wno-unknown-pragmas", "-Wno-psabi",
)  # fmt: skip
_GCC_FLAGS = ("--param=tsan-instrument-func-entry-exit=0", "-fmax-errors=5")
_LINK_FLAGS = ("-shared", "-nostdlib", "-Wl,--gc-sections")
_WRAP_FLAG = "-Wl,--wrap=memcpy,--wrap=memmove,--wrap=memset"

RUNTIME_FLAGS = (*COMMON_FLAGS, "-O2", "-shared", "-U_FORTIFY_SOURCE", "-Wno-frame-address")


def kernel_flags(toolchain: Toolchain) -> tuple[str, ...]:
    return _KERNEL_FLAGS + (() if "__clang__" in toolchain.macros else _GCC_FLAGS)


def link_flags(toolchain: Toolchain) -> tuple[str, ...]:
    # Zig's linker refuses --wrap, and its Clang calls the instrumented copies by itself.
    return _LINK_FLAGS + (() if "ziglang" in toolchain.command else (_WRAP_FLAG,))
