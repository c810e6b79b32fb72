"""Compiles a .cu file with the host's C++ compiler, and maps its code back to source lines."""

from __future__ import annotations

import functools
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msops.common.errors import CompileError
from msops.kernels.build import cache
from msops.kernels.build.sources import macro_flags
from msops.kernels.cpu.toolchain import get_toolchain, run_compiler
from msops.kernels.gpu.simulator.flags import RUNTIME_FLAGS, kernel_flags, link_flags
from msops.kernels.gpu.source import Setup, program_text, read_source

_FOLDER = Path(__file__).resolve().parent
HEADERS = (_FOLDER / "include",)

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


def host_text(
    path: Path, expression: str, setup: Setup, rewrite: Callable[[str], str] = str
) -> str:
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
    return prelude + rewrite(source) + _ENTRY.format(expression)


def build_kernel(
    path: Path,
    expression: str,
    setup: Setup,
    extra_flags: Sequence[str] = (),
    rewrite: Callable[[str], str] = str,
) -> Path:
    """One instantiation's library in the disk cache."""
    text = host_text(path, expression, setup, rewrite)
    toolchain = get_toolchain()
    compiler = toolchain.command
    flags = (*kernel_flags(toolchain), "-Werror=return-type", *extra_flags)
    link = link_flags(toolchain)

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
    flags = (*RUNTIME_FLAGS, *macro_flags(defines))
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
