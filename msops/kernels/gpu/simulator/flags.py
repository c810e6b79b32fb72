"""How the host's compiler builds the runtime, and instruments a kernel for it."""

from __future__ import annotations

from msops.kernels.cpu.toolchain import Toolchain

COMMON_FLAGS = (
    "-std=c++17", "-fPIC", "-fvisibility=hidden", "-fno-exceptions", "-fno-rtti",
    "-fno-strict-aliasing", "-ffp-contract=off", "-fno-omit-frame-pointer", "-fno-stack-protector",
    "-fcf-protection=none",
)  # fmt: skip

# The instrumentation calls runtime/hooks.h, so no sanitizer's library is needed.
_KERNEL_FLAGS = (
    *COMMON_FLAGS, "-O1", "-g1", "-gdwarf-4", "-pipe", "-nostdinc", "-ffreestanding", "-fbuiltin",
    "-fsanitize=thread,alignment,bounds,integer-divide-by-zero",
    "-fno-sanitize-recover=alignment,bounds,integer-divide-by-zero", "-fno-finite-loops",
    "-fno-math-errno", "-fno-threadsafe-statics", "-ffunction-sections", "-fdata-sections",
    "-Wno-attributes", "-Wno-unknown-pragmas", "-Wno-psabi",
)  # fmt: skip
_GCC_FLAGS = (
    "--param=tsan-instrument-func-entry-exit=0", "--param=tsan-distinguish-volatile=1",
    "-fmax-errors=5",
)  # fmt: skip
# Clang does not instrument the scatters and masked stores that it vectorises loops into.
_CLANG_FLAGS = (
    "-mllvm", "-tsan-distinguish-volatile", "-mllvm", "-tsan-instrument-read-before-write",
    "-fno-vectorize", "-fno-slp-vectorize",
)  # fmt: skip
_LINK_FLAGS = ("-shared", "-nostdlib", "-Wl,--gc-sections")
_WRAP_FLAG = "-Wl,--wrap=memcpy,--wrap=memmove,--wrap=memset"

RUNTIME_FLAGS = (*COMMON_FLAGS, "-O2", "-shared", "-U_FORTIFY_SOURCE", "-Wno-frame-address")
# GCC does not report the load of a struct, such as a half, that goes straight into a call.
_GCC_INLINING = ("-finline-small-functions", "-finline-functions", "-finline-limit=2000")


def kernel_flags(toolchain: Toolchain) -> tuple[str, ...]:
    return _KERNEL_FLAGS + (_CLANG_FLAGS if toolchain.is_clang else _GCC_FLAGS)


def thorough_flags(toolchain: Toolchain) -> tuple[str, ...]:
    """For the checks that are worth a slower compile in a kernel under development."""
    overflow = ("-fsanitize=signed-integer-overflow", "-fsanitize-recover=signed-integer-overflow")
    return overflow + (() if toolchain.is_clang else _GCC_INLINING)


def tracing_flags(toolchain: Toolchain) -> tuple[str, ...]:
    """Report each branch, and keep the source's shape: no copied paths, no structs taken apart."""
    clang = ("-fsanitize-coverage=no-prune", "-O0", "-fno-sanitize=undefined")
    gcc = ("-fno-thread-jumps", "-fno-tree-sra", "-fno-tree-fre", "-fno-tree-sink", *_GCC_INLINING)
    shape = clang if toolchain.is_clang else gcc
    return "-fsanitize-coverage=trace-pc,trace-cmp", "-fno-sanitize=alignment,bounds", *shape


def link_flags(toolchain: Toolchain) -> tuple[str, ...]:
    # Zig's linker refuses --wrap, and its Clang calls the instrumented copies by itself.
    return _LINK_FLAGS + (() if "ziglang" in toolchain.command else (_WRAP_FLAG,))
