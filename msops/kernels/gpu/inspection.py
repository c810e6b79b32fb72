"""Compiles kernels for real GPUs without one, and reads what the compiler made of them."""

from __future__ import annotations

import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from msops.common.errors import BackendError
from msops.kernels.build import cache
from msops.kernels.build.sources import macro_text
from msops.kernels.cpu.toolchain import run_compiler
from msops.kernels.gpu import nvrtc
from msops.kernels.gpu.kernel import CudaKernel, Instantiation
from msops.kernels.gpu.occupancy import Resources, resources_in, verbose_options
from msops.kernels.gpu.source import read_source

__all__ = ["ARCHITECTURES", "Report", "compile_instantiations", "compile_kernel"]

ARCHITECTURES = (75, 80, 90, 100)
_TUNED_FOR = 90

_OPCODE = re.compile(r"^\s+/\*[0-9a-f]+\*/\s+(?:@\S+\s+)?([A-Z][\w.]*)", re.MULTILINE)


class Report(NamedTuple):
    """One instantiation's machine code. `problems` lists where it breaks its own promises."""

    expression: str
    arch: int
    registers: int
    spilled_bytes: int
    problems: tuple[str, ...]


def compile_kernel(
    kernel: CudaKernel | type[CudaKernel], architectures: Iterable[int] = (_TUNED_FOR,)
) -> list[Report]:
    """Compiles with NVRTC what a resized kernel has planned, or all that a class lists.

    Raises:
        BackendError: If NVRTC is not installed, or nvdisasm is needed and is not.
        CompileError: With NVRTC's message, which names the author's file and line.
    """
    files = defaultdict(list)
    for each in kernel.planned if isinstance(kernel, CudaKernel) else kernel.instantiations():
        files[kernel.locate(each)].append(kernel.complete(each))
    return [
        report
        for arch in architectures
        for path, instantiations in files.items()
        for report in compile_instantiations(path, instantiations, arch)
    ]


def compile_instantiations(
    path: Path, instantiations: Iterable[Instantiation], arch: int
) -> list[Report]:
    """Compiles those with equal macros as one program, so that the headers are read once."""
    programs: dict[str, dict[str, Instantiation]] = defaultdict(dict)
    for each in instantiations:
        if each.least_arch <= arch:
            program = programs[macro_text(each.defines)]
            if each.threads >= program.get(each.expression, each).threads:
                program[each.expression] = each
    return [
        report
        for macros, wanted in programs.items()
        for report in _compile_program(path, macros, wanted, arch)
    ]


def _compile_program(
    path: Path, macros: str, wanted: dict[str, Instantiation], arch: int
) -> list[Report]:
    disassemble = arch == _TUNED_FOR and any(each.instructions for each in wanted.values())
    text, expressions = macros + read_source(path).text, sorted(wanted)

    def measure(file: Path) -> None:
        file.write_text(json.dumps(_measure(text, path.name, expressions, arch, disassemble)))

    key = [text, nvrtc.settings(), repr((expressions, arch, disassemble))]
    measured = json.loads(cache.fetch(f"{path.stem}-sm{arch}-usage.json", key, measure).read_text())
    reports = []
    for expression, (counts, opcodes) in measured.items():
        each, resources, problems = wanted[expression], Resources(*counts), []
        registers, spilled = resources.registers, resources.spilled_bytes
        if refusal := resources.refusal(each.threads):
            problems.append(f"{expression}, at {_definition(path, each.name)}, {refusal}")
        if each.tuned and spilled:
            problems.append(f"{expression} spills {spilled} bytes of registers on sm_{arch}")
        for instruction in each.instructions if disassemble else ():
            if not any(_matches(instruction, opcode) for opcode in opcodes):
                problems.append(f"{expression} has no {instruction} instruction on sm_{arch}")
        reports.append(Report(expression, arch, registers, spilled, tuple(problems)))
    return reports


def _definition(path: Path, name: str) -> str:
    """The file and line of a `__global__` function, or just the file if a macro hides it."""
    text = read_source(path).own_text
    match = re.search(rf"__global__[^;{{]*\b{re.escape(name)}\s*\(", text)
    return f"{path}:{len(text[: match.end()].splitlines())}" if match else str(path)


def _measure(
    text: str, name: str, expressions: Sequence[str], arch: int, disassemble: bool
) -> dict[str, tuple[Resources, list[str]]]:
    program = nvrtc.compile_text(text, name, expressions, arch, verbose_options())
    usage = resources_in(program.log)
    opcodes = _opcodes(program.cubin) if disassemble else {}
    return {
        expression: (usage[symbol], opcodes.get(symbol, []))
        for expression, symbol in program.symbols.items()
    }


def _opcodes(cubin: bytes) -> dict[str, list[str]]:
    from cuda import pathfinder

    if not (tool := pathfinder.find_nvidia_binary_utility("nvdisasm")):
        raise BackendError("nvdisasm was not found. Run: pip install nvidia-cuda-nvdisasm")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "kernel.cubin")
        file.write_bytes(cubin)
        listing = run_compiler([tool, "-c", "-ndf", str(file)], "disassemble a kernel")
    _, *parts = re.split(r"^\.text\.(\S+):$", listing, flags=re.MULTILINE)
    return {
        symbol: sorted(set(_OPCODE.findall(code)))
        for symbol, code in zip(parts[::2], parts[1::2], strict=True)
    }


def _matches(instruction: str, opcode: str) -> bool:
    """LDG.E.128 matches LDG.E.EF.128.CONSTANT, which only adds cache hints."""
    wanted, found = instruction.split("."), opcode.split(".")
    return wanted[0] == found[0] and set(wanted) <= set(found)
