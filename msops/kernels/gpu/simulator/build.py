"""Compiles a .cu file, and the runtime under it, with the host's C++ compiler."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msops.common.errors import CompileError
from msops.kernels.build import cache
from msops.kernels.build.sources import macro_flags
from msops.kernels.cpu.toolchain import Toolchain, get_toolchain, run_compiler
from msops.kernels.gpu import everyday
from msops.kernels.gpu.simulator import dialect, gaps, ptx
from msops.kernels.gpu.simulator.flags import RUNTIME_FLAGS, kernel_flags, link_flags
from msops.kernels.gpu.source import Setup, program_text, read_source

_FOLDER = Path(__file__).resolve().parent

# NVIDIA's compiler only warns of these.
_LENIENT_FLAGS = ("-Wno-narrowing", "-Wno-return-type", "-fsanitize=return")

# See include/casts.h. The passes that are turned off could move a cast ahead of its check.
_GCC_X86_CAST_FLAGS = (
    "-fsanitize=float-cast-overflow", "-ffixed-r11", "-ffixed-xmm15", "-mno-red-zone", "-mno-avx",
    "-fno-tree-loop-im", "-fno-move-loop-invariants",
)  # fmt: skip

_AUTHORS_PART = "\nstruct msops_sim_authors_part;\n"

_ENTRY = """
#pragma GCC visibility push(default)
extern "C" void* msops_sim_anchor() {{ return &msops_sim_shared_anchor; }}
extern "C" void msops_sim_entry(void* const* values) {{
#ifdef MSOPS_SIM_COPIES_ASYNC
  msops_sim_forget_copies();
#endif
  msops_sim::call(&{0}, values);
}}
"""


def host_text(
    path: Path, expression: str, setup: Setup, rewrite: Callable[[str], str] = str
) -> str:
    """One instantiation as C++ for the host's compiler, but for its inline PTX."""
    prelude, body = dialect.translate(program_text(path, expression, setup))
    return prelude + _AUTHORS_PART + rewrite(body) + _ENTRY.format(expression)


def build_kernel(
    path: Path,
    expression: str,
    setup: Setup,
    extra_flags: Sequence[str] = (),
    rewrite: Callable[[str], str] = str,
) -> Path:
    """One instantiation's library in the disk cache.

    Args:
        extra_flags: For the compiler, after the usual ones.
        rewrite: Changes the author's text, once it is C++.
    """
    text = host_text(path, expression, setup, rewrite)
    toolchain = get_toolchain()
    flags = (*kernel_flags(toolchain), *_LENIENT_FLAGS, *_cast_flags(toolchain), *extra_flags)
    compiler, linker = [*toolchain.command, *flags], [*toolchain.command, *link_flags(toolchain)]
    purpose = f"compile {expression} of {path} for the simulator"

    def compile_to(output: Path) -> None:
        unit, code = output.with_suffix(".cpp"), output.with_suffix(".o")
        unit.write_text(text, encoding="utf-8")
        if dialect.has_ptx(text):
            expanded = run_compiler([*compiler, "-E", str(unit)], purpose)
            start = expanded.index(_AUTHORS_PART)
            unit.write_text(ptx.translate(expanded, start), encoding="utf-8")
        run_compiler([*compiler, "-c", str(unit), "-o", str(code)], purpose)
        run_compiler([*linker, str(code), "-o", str(output)], purpose)

    name = re.sub(r"\W.*", "", expression) + "-sim.so"
    key = [text, *_own_sources(), toolchain.version, *flags, *link_flags(toolchain)]
    try:
        return cache.fetch(name, key, compile_to)
    except CompileError as error:
        raise gaps.explain(error, path, expression, setup) from None


def _cast_flags(toolchain: Toolchain) -> tuple[str, ...]:
    if toolchain.is_clang:
        return ("-fno-strict-float-cast-overflow",)
    return _GCC_X86_CAST_FLAGS if "__x86_64__" in toolchain.macros else ()


@functools.cache
def _own_sources() -> list[str]:
    """What a kernel's library depends on besides its text."""
    files = [*dialect.INCLUDE_FOLDER.rglob("*.*"), *(_FOLDER / "ptx").glob("*.py")]
    return [everyday.standard_library(), *(file.read_text("utf-8") for file in sorted(files))]


def build_runtime(defines: Mapping[str, object]) -> Path:
    # Not the toolchain's own flags: a sanitizer asked for there would clash with the hooks.
    sources = [_FOLDER / "runtime" / "worker.cpp", _FOLDER / "library" / "library.cpp"]
    toolchain = get_toolchain()
    flags = (*RUNTIME_FLAGS, *macro_flags(defines))
    # It uses no C++ library, and Zig would spend minutes building one.
    bare = ["-nostdlib++"] if toolchain.is_clang else []

    def compile_to(output: Path) -> None:
        libraries = ["-Wl,--no-as-needed", "-lm", "-ldl"]  # Kernels find the former through it.
        command = [*toolchain.command, *flags, *bare, *map(str, sources), "-o", str(output)]
        run_compiler([*command, *libraries], "compile the CUDA simulator")

    key = [*(read_source(source).text for source in sources), toolchain.version, *flags]
    return cache.fetch("simulator.so", key, compile_to)
