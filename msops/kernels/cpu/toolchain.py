"""Finds the C++ compiler, and builds sources with it through the cache."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msops.common.errors import BackendError, CompileError
from msops.common.validator import Validator
from msops.kernels.build import cache
from msops.kernels.build.sources import Source, macro_flags
from msops.kernels.cpu.cores import MOST_THREADS

INCLUDE_FOLDER = Path(__file__).with_name("include")
RUNTIME_SOURCE = Path(__file__).with_name("runtime") / "launcher.cpp"

# No fast-math, and a multiply fuses with an add only where the source says `fma`.
KERNEL_FLAGS = (
    "-std=c++17", "-O2", "-shared", "-fPIC", "-pthread", "-fvisibility=hidden", "-fno-exceptions",
    "-fno-strict-aliasing", "-fno-math-errno", "-ffp-contract=off", "-Wno-psabi",
    "-Werror=return-type",
)  # fmt: skip

_ADVICE = "Install g++ or clang++, point CXX at one, or run: pip install ziglang"

TARGETS = ("native", "avx512", "avx2", "portable", "wide")
_AVX2 = ("avx2", "fma", "f16c", "bmi2")
_FEATURES = {"avx2": _AVX2, "avx512": (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")}

_STANDARD_CPP_HEADER = re.compile(rb"#[ \t]*include[ \t]*<\w+>")


@dataclass(frozen=True)
class Toolchain:
    """A compiler, and the processor that it compiles for.

    Attributes:
        command: The compiler, with any arguments that `CXX` gave.
        target: One of TARGETS.
        flags: Those that select the target, then `MSOPS_CXXFLAGS`.
        macros: What the compiler predefines with those flags: its version and the CPU's features.
    """

    command: tuple[str, ...]
    target: str
    flags: tuple[str, ...]
    macros: Mapping[str, str]

    @property
    def is_clang(self) -> bool:
        return "__clang__" in self.macros

    @property
    def version(self) -> str:
        version = self.macros.get("__VERSION__", "unknown").strip('"')
        return version if self.is_clang else f"GCC {version}"

    @property
    def instructions(self) -> str:
        """The vector instructions in use: "AVX-512", "AVX2", "NEON" or "portable"."""
        if self.has("avx512"):
            return "AVX-512"
        if self.has("avx2"):
            return "AVX2"
        return "NEON" if "__aarch64__" in self.macros else "portable"

    @property
    def vector_bytes(self) -> int:
        if self.has("avx512") or self.target == "wide":
            return 64
        return 32 if self.has("avx2") else 16

    @property
    def vector_registers(self) -> int:
        return 32 if self.vector_bytes == 64 or self.instructions == "NEON" else 16

    def has(self, target: str) -> bool:
        return all(f"__{feature.upper()}__" in self.macros for feature in _FEATURES[target])

    def build(
        self,
        source: Path,
        defines: Mapping[str, object] | None = None,
        flags: Sequence[str] = KERNEL_FLAGS,
        include_folders: Sequence[Path] = (),
        suffix: str = ".so",
        prelude: str = "",
    ) -> Path:
        """Compiles one file, unless the cache has it, and returns the result's path.

        The key covers the text of the file and of the headers that it reaches, not their paths.
        `prelude` is C++ that is compiled ahead of the file.
        """
        folders = (*include_folders, INCLUDE_FOLDER)
        all_defines = {
            "MSOPS_VECTOR_BYTES": self.vector_bytes,
            "MSOPS_VECTOR_REGISTERS": self.vector_registers,
            **(defines or {}),
        }
        texts = Source(source, folders).contents.values()
        options = [*flags, *self.flags]
        if _is_zig(self.command) and not any(map(_STANDARD_CPP_HEADER.search, texts)):
            options.append("-nostdlib++")  # Zig would first spend two minutes building libc++.
        options += macro_flags(all_defines)

        def compile_to(output: Path) -> None:
            includes = [f"-I{folder}" for folder in folders]
            if prelude:
                header = output.with_name("msops_prelude.h")
                header.write_text(prelude, encoding="utf-8")
                includes += ["-include", str(header)]
            command = [*self.command, *options, *includes, os.path.abspath(source)]
            run_compiler([*command, "-o", str(output)], f"compile {source}")
            if not output.is_file():
                raise CompileError(f"{self.command[0]} wrote nothing when it compiled {source}.")

        identity = [*self.command[1:], repr(sorted(self.macros.items())), *options]
        return cache.fetch(source.stem + suffix, (*identity, prelude, *texts), compile_to)

    @functools.cached_property
    def runtime(self) -> Path:
        """The launcher and the thread pool. Building them also shows that the compiler works."""
        # Other keys leave out the compiler's path, and one's success must not vouch for another.
        compiler = hashlib.sha256(os.fsencode(self.command[0])).hexdigest()[:16]
        return self.build(RUNTIME_SOURCE, {"MOST_THREADS": MOST_THREADS, "COMPILER": compiler})


def run_compiler(command: Sequence[str], purpose: str) -> str:
    """The command's output. If it fails, CompileError shows what it printed."""
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            # A sanitizer preloaded for the kernels would slow the compiler and report its leaks.
            env={name: value for name, value in os.environ.items() if name != "LD_PRELOAD"},
        )
    except OSError as error:
        raise CompileError(f"msops could not start {command[0]}: {error.strerror}.") from None
    with process:
        try:
            output, errors = process.communicate()
        except BaseException:
            process.terminate()  # Unlike a kill, this lets it remove its temporary files.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1)
            process.kill()
            raise
    if process.returncode == -signal.SIGINT:  # Ctrl-C reached it while another thread waited.
        raise KeyboardInterrupt
    if process.returncode:
        raise CompileError(
            f"The C++ compiler failed to {purpose} (exit status {process.returncode}).\n"
            f"{errors}{output}\nThe command was: {shlex.join(command)}"
        )
    return output


def find_compiler(broken: Collection[tuple[str, ...]] = ()) -> tuple[str, ...]:
    """`CXX` if it is set, or else the first of the system's and PyPI's that is not `broken`."""
    if os.name != "posix":
        raise BackendError("The 'cpu' back end needs Linux or macOS. On Windows, use WSL.")
    if chosen := _chosen_compiler():
        words = [chosen]
        if not shutil.which(chosen):  # Not a path with spaces, so perhaps "ccache g++".
            with contextlib.suppress(ValueError):
                words = shlex.split(chosen)
        if program := shutil.which(words[0]):
            return (os.path.abspath(program), *words[1:])
        raise BackendError(f"The C++ compiler in CXX, {chosen!r}, was not found. {_ADVICE}")
    for name in ("c++", "g++", "clang++"):
        if (program := shutil.which(name)) and (os.path.abspath(program),) not in broken:
            return (os.path.abspath(program),)
    zig = (sys.executable, "-m", "ziglang", "c++")
    if zig not in broken and importlib.util.find_spec("ziglang"):
        return zig
    raise BackendError(f"No {'working ' if broken else ''}C++ compiler was found. {_ADVICE}")


def _chosen_compiler() -> str:
    return os.environ.get("CXX", "").strip()


def make_toolchain(command: Sequence[str], target: str, extra: Sequence[str] = ()) -> Toolchain:
    """Asks the compiler what `target` means. This machine need not be able to run it."""
    if target in _FEATURES:
        # Naming the baseline matters to compilers whose default is the host.
        flags = [*_baseline(command), *(f"-m{feature}" for feature in _FEATURES[target])]
    elif target == "portable":
        flags = _baseline(command)
    else:
        flags = ["-march=native" if os.uname().machine == "x86_64" else "-mcpu=native"]
    try:
        return _probe(command, target, [*flags, *extra])
    except CompileError:
        if target in _FEATURES:
            raise
        return _probe(command, target, extra)  # Some compilers cannot detect the host.


def _is_zig(command: Sequence[str]) -> bool:
    return any(os.path.basename(word) in ("zig", "ziglang") for word in command)


def _baseline(command: Sequence[str]) -> list[str]:
    return ["-mcpu=baseline"] if _is_zig(command) else []


def _probe(command: Sequence[str], target: str, flags: Sequence[str]) -> Toolchain:
    listing = run_compiler([*command, *flags, "-dM", "-E", "-x", "c++", os.devnull], "start")
    macros = dict(re.findall(r"^#define (\w+) (.*)$", listing, re.MULTILINE))
    return Toolchain(tuple(command), target, tuple(flags), macros)


@functools.cache
def get_toolchain() -> Toolchain:
    """This process's toolchain, from `CXX`, `MSOPS_CPU_TARGET` and `MSOPS_CXXFLAGS`."""
    target = os.environ.get("MSOPS_CPU_TARGET") or "native"
    target = Validator("msops").check_choice("MSOPS_CPU_TARGET", target, TARGETS)
    native = (
        make_toolchain(find_compiler(), "native") if _chosen_compiler() else _first_that_works()
    )
    if target in _FEATURES and not native.has(target):
        raise BackendError(
            f"MSOPS_CPU_TARGET is {target!r}, but this processor lacks those instructions. "
            "Unset it, or use 'wide' to run 64-byte vectors on any processor."
        )
    extra = shlex.split(os.environ.get("MSOPS_CXXFLAGS", ""))
    return make_toolchain(native.command, target, extra) if extra or target != "native" else native


def _first_that_works() -> Toolchain:
    """Tried without the user's flags, so that a slip in those is not taken for a bad compiler."""
    faults: dict[tuple[str, ...], str] = {}
    while True:
        try:
            command = find_compiler(faults)
        except BackendError as error:
            raise BackendError("\n".join([str(error), *faults.values()])) from None
        try:
            toolchain = make_toolchain(command, "native")
            _ = toolchain.runtime
        except CompileError as error:
            said = [line for line in str(error).splitlines() if line][:2]
            faults[command] = f"{shlex.join(command)}: {' '.join(said)}"
        else:
            return toolchain
