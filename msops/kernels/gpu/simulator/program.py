"""One instantiation, compiled for the simulator, and the words for what is found in it."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from pathlib import Path

from msops.common.errors import CompileError, is_in_package, warn
from msops.kernels.cpu.toolchain import get_toolchain
from msops.kernels.gpu.elf import THREAD_LOCAL, Elf
from msops.kernels.gpu.errors import KernelFault
from msops.kernels.gpu.simulator.build import build_kernel
from msops.kernels.gpu.simulator.flags import thorough_flags, tracing_flags
from msops.kernels.gpu.simulator.lines import authors_line, lines_of
from msops.kernels.gpu.simulator.locals import track_locals
from msops.kernels.gpu.simulator.variables import variables_of
from msops.kernels.gpu.simulator.worker import Finding
from msops.kernels.gpu.source import INCLUDE_FOLDER, Setup, read_source


class Program:
    """A library that a worker can load.

    Attributes:
        request: What `load_module` in runtime/worker.cpp reads.
    """

    def __init__(self, path: Path, expression: str, setup: Setup, traced: bool = False) -> None:
        self.path, self.expression, self.setup = path, expression, setup
        if traced:
            self.library = build_kernel(path, expression, setup, tracing_flags(get_toolchain()))
        elif is_built_in(path):
            self.library = build_kernel(path, expression, setup)
        else:
            self.library = _build_with_every_check(path, expression, setup)
        self.binary = Elf(self.library.read_bytes())
        self.variables = variables_of(self.binary, path, setup)
        shared = [s for s in self.binary.symbols if s.kind == THREAD_LOCAL and s.size]
        anchor = next(symbol for symbol in shared if "msops_sim_shared_anchor" in symbol.name)
        shared.remove(anchor)
        guards = [symbol for symbol in shared if symbol.name.startswith(("_ZGV", "__tls_guard"))]
        self.static_shared_bytes = sum(symbol.size for symbol in shared if symbol not in guards)
        self.request: list[int | bytes] = [bytes(self.library), self.binary.loaded_size]
        self.request.append(len(shared))
        for symbol in shared:
            label = b"" if symbol in guards else _label("shared", symbol.name)
            self.request += [symbol.value - anchor.value, symbol.size, label]
        self.request.append(len(self.variables))
        for name, offset, data in self.variables:
            self.request += [offset, data.size, _label("device", name)]

    def describe(self, finding: Finding, causes: Sequence[Finding] = ()) -> str:
        """`causes` are earlier findings that may have led to it."""
        location, other = _locations(self.library, finding.calls, finding.other)
        place = f", block {finding.block}, thread {finding.thread}" if finding.block else ""
        place += f", at {location}" if location else ""
        message = finding.message.replace("{other}", f" at {other}" if other else "")
        text = f"In the kernel '{self.expression}'{place}: {message}."
        for cause in causes:
            location, _ = _locations(self.library, cause.calls, cause.other)
            text += f" Before that: {cause.message}{f', at {location}' if location else ''}."
        return text

    def fault(self, finding: Finding, causes: Sequence[Finding] = ()) -> KernelFault:
        fault = KernelFault(self.describe(finding, causes))
        fault.kernel, fault.block, fault.thread = self.expression, finding.block, finding.thread
        fault.location, _ = _locations(self.library, finding.calls, finding.other)
        return fault


def is_built_in(path: Path) -> bool:
    """Whether it is one of msops's kernels, or was generated around one. Those are spared the two
    checks that cost most, of local variables and of overflow, which their own tests turn on."""
    files = read_source(path).contents
    return any(is_in_package(str(f)) and f.parent != INCLUDE_FOLDER.resolve() for f in files)


def _build_with_every_check(path: Path, expression: str, setup: Setup) -> Path:
    flags = thorough_flags(get_toolchain())
    try:
        return build_kernel(path, expression, setup, flags, track_locals)
    except CompileError:
        pass  # If the source is at fault, the next error quotes it as it was written.
    library = build_kernel(path, expression, setup, flags)
    warn(
        f"The simulator cannot follow the local variables of {path}, so it does not check that "
        "they are written before they are read. A goto past a declaration is one cause."
    )
    return library


@functools.lru_cache(256)
def _locations(library: Path, *stacks: tuple[int, ...]) -> list[str | None]:
    lines = map(authors_line, lines_of(library, stacks))
    return [str(line) if line else None for line in lines]


def _label(space: str, symbol: str) -> bytes:
    """With the variable's own name, which ends a mangled one after its length."""
    if symbol.startswith("_Z"):
        symbol = re.sub(r"(_\d)?(\.\d+)?$", "", symbol) if symbol.startswith("_ZZ") else symbol
        endings = re.finditer(r"(?=([1-9]\d?)([A-Za-z_]\w*)$)", symbol)
        symbol = next((match[2] for match in endings if int(match[1]) == len(match[2])), "")
    return (f"the {space} variable '{symbol}'" if symbol else f"a {space} variable").encode()
