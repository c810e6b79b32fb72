"""CUDA that comes as a string with compiler options, made into what the simulator compiles."""

from __future__ import annotations

import argparse
import functools
import json
import linecache
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msops.common.errors import BackendError, CompileError
from msops.kernels.backend import get_backend
from msops.kernels.build import cache
from msops.kernels.build.sources import Source
from msops.kernels.gpu import nvrtc, occupancy, simulator
from msops.kernels.gpu.simulator.function import SimulatedFunction
from msops.kernels.gpu.source import PLAIN, Setup

_INCLUDE = re.compile(r"[ \t]*#[ \t]*include\b")
_LINE = re.compile(r'[ \t]*#[ \t]*line[ \t]+(\d+)[ \t]+(".*")')
_CUPYS_HEADER = re.compile(r'open source file "(cupy/|cuda/|cub/|thrust/|nv/|cooperative_groups)')


class CUDADriverError(RuntimeError):
    """A module has no function or variable of the name that was asked for."""

    def __str__(self) -> str:
        return f"CUDA_ERROR_NOT_FOUND: named symbol not found. {super().__str__()}"


class Compiled(NamedTuple):
    """What NVRTC made of a program. `kernels` has each by its symbol and its name expression."""

    log: str
    kernels: dict[str, occupancy.Resources]


class Program:
    """A CUDA file and its macros.

    Attributes:
        dynamic_shared_bytes: What a launch may ask for, by kernel and device, where that was set.
    """

    def __init__(self, path: Path, setup: Setup = PLAIN) -> None:
        self.path, self.setup = path, setup
        self.dynamic_shared_bytes: dict[tuple[str, int], int] = {}

    @property
    def compiled(self) -> Compiled | None:
        """None where NVRTC is not asked, or cannot answer."""
        return None

    def load(self, name: str) -> SimulatedFunction:
        get_backend("cuda-sim")
        return simulator.load(self.path, name, self.setup)


class TextProgram(Program):
    """The code of a RawKernel or a RawModule. `script` is a file that may have it as a literal."""

    def __init__(
        self,
        code: str,
        options: Sequence[str],
        name_expressions: Sequence[str],
        is_for_nvrtc: bool,
        script: str,
    ) -> None:
        self._options = _parse(options)
        self._name_expressions, self._is_for_nvrtc = name_expressions, is_for_nvrtc
        folders = [*map(Path, self._options.folders), Path.cwd()]
        self._text = Source(_stored(_located(code, script)), folders).text
        super().__init__(_stored(self._text), Setup("".join(self._options.macros)))

    @functools.cached_property
    def compiled(self) -> Compiled | None:
        """The host's compiler takes much that NVRTC refuses, and knows nothing of registers."""
        if not self._is_for_nvrtc:
            return None
        text = self.setup.macros + self._text
        try:
            options = [*occupancy.verbose_options(), "--device-as-default-execution-space"]
            options += [f"-I{folder}" for folder in _cupys_headers()]
            if self._options.registers:
                options.append(f"--maxrregcount={self._options.registers}")

            def build(file: Path) -> None:
                arch = simulator.DEVICE.arch
                made = nvrtc.compile_text(text, "kernel.cu", self._name_expressions, arch, options)
                file.write_text(json.dumps([made.log, made.symbols]))

            key = [text, nvrtc.settings(), *options, *self._name_expressions]
            log, symbols = json.loads(cache.fetch("raw.json", key, build).read_text())
        except BackendError:
            return None
        except CompileError as error:
            if _CUPYS_HEADER.search(str(error)):  # CuPy brings these along.
                return None
            raise
        kernels = occupancy.resources_in(log)
        return Compiled(log, kernels | {name: kernels[s] for name, s in symbols.items()})

    def load(self, name: str) -> SimulatedFunction:
        if self.compiled and name not in self.compiled.kernels:
            raise CUDADriverError(
                f"The code has no kernel with the symbol {name!r}, but has "
                f'{list(self.compiled.kernels)}. Declare it `extern "C"`, or give it to a '
                "RawModule in `name_expressions`."
            )
        return super().load(name)


def _cupys_headers() -> list[Path]:
    """Those of the real CuPy, if it is installed. An import would find the simulated one."""
    folders = (Path(entry, "cupy", "_core", "include") for entry in sys.path)
    return [folder for folder in folders if folder.is_dir()]


def _stored(text: str) -> Path:
    return cache.fetch("kernel.cu", [text], lambda file: file.write_text(text, encoding="utf-8"))


def _located(code: str, script: str) -> str:
    """With #line directives that make each report name the script's line, if the code is in it."""
    before, found, _ = "".join(linecache.getlines(script)).partition(code)
    if found and Path(script).is_file():
        first = before.count("\n") + 1
        name = json.dumps(str(Path(script).resolve()), ensure_ascii=False)
        code = f"#line {first} {name}\n{code}"
    lines, number, file = [], 1, ""
    for line in code.split("\n"):
        lines.append(line)
        number += 1
        if directive := _LINE.match(line):
            number, file = int(directive[1]), directive[2]
        elif file and _INCLUDE.match(line):  # Inlining a header restarts the count.
            lines.append(f"#line {number} {file}")
    return "\n".join(lines)


def _define(option: str) -> str:
    name, is_given, value = option.partition("=")
    return f"#define {name} {value if is_given else 1}\n"


def _parse(options: Sequence[str]) -> argparse.Namespace:
    """The options that decide what the code means. The others only tune the machine code."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.set_defaults(macros=[], folders=[])
    parser.add_argument("-D", "--define-macro", dest="macros", action="append", type=_define)
    parser.add_argument(
        "-U", "--undefine-macro", dest="macros", action="append", type="#undef {}\n".format
    )
    parser.add_argument("-I", "--include-path", dest="folders", action="append")
    parser.add_argument("-maxrregcount", "--maxrregcount", dest="registers", type=int)
    # NVRTC takes "-I folder" as one option, and the value of a macro may have spaces.
    words = [word for option in options for word in re.split(r"(?<=^-[DUI])\s+", option.strip())]
    try:
        return parser.parse_known_args(words)[0]
    except argparse.ArgumentError as error:
        raise CompileError(f"The options {shlex.join(options)} are not valid: {error}.") from None


_programs: dict[tuple[object, ...], TextProgram] = {}


def program_for(
    code: str,
    options: tuple[str, ...],
    name_expressions: tuple[str, ...],
    is_for_nvrtc: bool,
    script: str,
) -> TextProgram:
    """As in CuPy, equal code is one module, with one set of variables, wherever it is used."""
    key = (code, options, name_expressions, is_for_nvrtc)
    return _programs.get(key) or _programs.setdefault(key, TextProgram(*key, script))
