"""Compiles a .cu file with the host's C++ compiler, and maps its code back to source lines."""

from __future__ import annotations

import functools
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from msops.common.errors import CompileError
from msops.kernels.build import cache
from msops.kernels.build.sources import macro_flags
from msops.kernels.cpu.toolchain import get_toolchain, run_compiler
from msops.kernels.gpu.source import Setup, program_text, read_source

_FOLDER = Path(__file__).resolve().parent
HEADERS = (_FOLDER / "include",)

_COMMON_FLAGS = (
    "-std=c++17", "-fPIC", "-fvisibility=hidden", "-fno-exceptions", "-fno-rtti",
    "-fno-strict-aliasing", "-ffp-contract=off", "-fno-omit-frame-pointer", "-fno-stack-protector",
    "-fcf-protection=none",
)  # fmt: skip

# The instrumentation calls runtime/memory.h, so no sanitizer's library is needed.
_KERNEL_FLAGS = (
    *_COMMON_FLAGS, "-O1", "-g1", "-gdwarf-4", "-pipe", "-nostdinc", "-ffreestanding", "-fbuiltin",
    "-fsanitize=thread,alignment,bounds,integer-divide-by-zero",
    "-fno-sanitize-recover=alignment,bounds,integer-divide-by-zero", "-fno-finite-loops",
    "-fno-math-errno", "-fno-threadsafe-statics", "-ffunction-sections", "-fdata-sections",
    "-Wno-attributes", "-Wno-unknown-pragmas", "-Wno-psabi", "-Werror=return-type",
)  # fmt: skip
_GCC_FLAGS = ("--param=tsan-instrument-func-entry-exit=0", "-fmax-errors=5")
_LINK_FLAGS = ("-shared", "-nostdlib", "-Wl,--gc-sections")
_WRAP_FLAG = "-Wl,--wrap=memcpy,--wrap=memmove,--wrap=memset"

# Two things cannot be said with a macro, so they are rewritten, each within its own lines.
_DYNAMIC_SHARED = re.compile(
    r"\bextern\s+(?:__align__\([^;]*?\)\s*)?__shared__\s+(?:(?:__align__|alignas)\([^;]*?\)+\s*)?"
    r"([^;]+?)\b(\w+)\s*\[\s*\]"
)
_LAUNCH_BOUNDS = re.compile(r"\b__launch_bounds__\s*(\((?:[^()]|\([^()]*\))*\))([^{;#]*)\{")

_ENTRY = """
#pragma GCC visibility push(default)
static __shared__ char msops_sim_shared_anchor;
extern "C" void* msops_sim_anchor() {{ return &msops_sim_shared_anchor; }}
extern "C" void msops_sim_entry(void* const* values) {{ msops_sim::call(&{0}, values); }}
"""


def host_text(path: Path, expression: str, setup: Setup) -> str:
    """One instantiation as C++ for the host's compiler."""
    source = program_text(path, expression, setup, HEADERS)
    source = _DYNAMIC_SHARED.sub(
        lambda match: (
            f"static {match[1]}* const {match[2]} = "
            f"reinterpret_cast<{' '.join(match[1].split())}*>(msops_sim_dynamic_shared)"
        ),
        source,
    )
    source = _LAUNCH_BOUNDS.sub(r"\2{ msops_sim::launch_bounds\1;", source)
    prelude = read_source(HEADERS[0] / "language.h", HEADERS).text
    return prelude + source + _ENTRY.format(expression)


def build_kernel(path: Path, expression: str, setup: Setup) -> Path:
    """One instantiation's library in the disk cache."""
    text = host_text(path, expression, setup)
    toolchain = get_toolchain()
    compiler = toolchain.command
    flags = _KERNEL_FLAGS + (() if "__clang__" in toolchain.macros else _GCC_FLAGS)
    # Zig's linker refuses --wrap, and its Clang calls the instrumented copies by itself.
    link = _LINK_FLAGS + (() if "ziglang" in compiler else (_WRAP_FLAG,))

    def compile_to(output: Path) -> None:
        unit, code = output.with_suffix(".cpp"), output.with_suffix(".o")
        unit.write_text(text, encoding="utf-8")
        purpose = f"compile {expression} of {path} for the simulator"
        run_compiler([*compiler, *flags, "-c", str(unit), "-o", str(code)], purpose)
        run_compiler([*compiler, *link, str(code), "-o", str(output)], purpose)

    name = re.sub(r"\W.*", "", expression) + "-sim.so"
    return cache.fetch(name, [text, toolchain.version, *flags, *link], compile_to)


def build_runtime(defines: Mapping[str, object]) -> Path:
    # Not the toolchain's own flags: a sanitizer asked for there would clash with the hooks.
    source = _FOLDER / "runtime" / "worker.cpp"
    toolchain = get_toolchain()
    flags = (
        *_COMMON_FLAGS,
        "-O2",
        "-shared",
        "-U_FORTIFY_SOURCE",
        "-Wno-frame-address",
        *macro_flags(defines),
    )
    # It uses no C++ library, and Zig would spend minutes building one.
    bare = ["-nostdlib++"] if "__clang__" in toolchain.macros else []

    def compile_to(output: Path) -> None:
        libraries = ["-Wl,--no-as-needed", "-lm", "-ldl"]  # Kernels find the former through it.
        command = [*toolchain.command, *flags, *bare, str(source), "-o", str(output), *libraries]
        run_compiler(command, "compile the CUDA simulator")

    key = [read_source(source).text, toolchain.version, *flags]
    return cache.fetch("simulator.so", key, compile_to)


@functools.cache
def _symbolizer() -> str | None:
    return shutil.which("addr2line") or shutil.which("llvm-addr2line")


def source_line(library: Path, offsets: Sequence[int]) -> str | None:
    """The innermost "file:line" of this call stack that is the kernel author's."""
    addresses = [hex(offset) for offset in offsets if offset]
    if not addresses or not (tool := _symbolizer()):
        return None
    try:
        listing = run_compiler([tool, "-i", "-e", str(library), *addresses], "find a line")
    except CompileError:
        return None
    ours = (str(_FOLDER), str(_FOLDER.parent / "include"))
    for file, line in re.findall(r"^(.+):([1-9]\d*)", listing, re.MULTILINE):
        if not file.startswith(ours) and Path(file).is_file():
            return f"{file}:{line}"
    return None
