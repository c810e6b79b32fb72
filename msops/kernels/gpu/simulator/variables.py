"""The `__device__` and `__constant__` variables of a file, which all of its kernels share."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from msops.common.errors import CompileError
from msops.kernels.gpu.elf import Elf
from msops.kernels.gpu.simulator.build import build_kernel
from msops.kernels.gpu.source import PLAIN, Setup, read_source
from msops.kernels.gpu.variables import source_name

# Ours, the C++ ABI's (guards and tables), and those of the linker's start-up files.
_INTERNAL = re.compile(r"msops_(sim|signature|layouts)|^_Z[GT]|^__dso_handle$|^\.L|^completed\.")


class Variable(NamedTuple):
    """`offset` is from the address at which one kernel's library is loaded."""

    name: str
    offset: int
    data: NDArray[np.uint8]


# By a file's text and macros, and then by symbol.
_modules: dict[tuple[str, str], dict[str, NDArray[np.uint8]]] = {}


def variables_of(binary: Elf, path: Path, setup: Setup) -> list[Variable]:
    """Those that one kernel's library uses. Each kernel of the file gets the same arrays."""
    module = _modules.setdefault((read_source(path).text, setup.macros), {})
    found = []
    for symbol in binary.variables():
        if not _INTERNAL.search(symbol.name):
            initial = np.frombuffer(binary.contents(symbol.name), np.uint8).copy()
            data = module.setdefault(symbol.name, initial)
            found.append(Variable(symbol.name, symbol.value, data))
    return found


def variable(path: Path, name: str, setup: Setup = PLAIN) -> NDArray[np.uint8]:
    """The live bytes of a variable, by its name or its symbol. KeyError if it cannot be written."""
    wanted = source_name(name)
    if re.fullmatch(r"\w+(::\w+)*", wanted):
        try:
            library = build_kernel(path, f"msops_sim::refer_to<&{wanted}>", setup)
        except CompileError:
            build_kernel(path, "msops_sim::refer_to<nullptr>", setup)  # Or is the file at fault?
        else:
            for each in variables_of(Elf(library.read_bytes()), path, setup):
                if source_name(each.name) == wanted:
                    return each.data
    raise KeyError(f"{path} has no writable __device__ or __constant__ variable named {name!r}.")
