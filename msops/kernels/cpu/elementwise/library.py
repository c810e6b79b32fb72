"""Compiles chains of elementwise operators, and keeps their functions."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from msops.common import registry
from msops.common.dtype import INTEGERS
from msops.infer.elementwise.chain import Chain
from msops.kernels.build.expression import render, source_file
from msops.kernels.cpu.kernel import c_type
from msops.kernels.cpu.library import get_library
from msops.kernels.cpu.toolchain import get_toolchain

_HEADER = Path(__file__).resolve().with_name("rows.h")
# GCC otherwise emits one vector's steps after another's, too far apart for a processor to overlap.
_INTERLEAVE = ("-fschedule-insns", "-fsched-pressure", "--param=sched-pressure-algorithm=2")


class CompiledChain(NamedTuple):
    address: int  # Of a chain::Function. Libraries are never unloaded.
    source: str


# By text, since equality does not tell an attribute of 0.0 from one of -0.0.
_compiled: dict[str, CompiledChain] = {}
registry.on_override.append(_compiled.clear)


def compiled(chain: Chain) -> CompiledChain:
    return _compiled.get(repr(chain)) or compile_together([chain])[0]


def _can_interleave(chains: Iterable[Chain]) -> bool:
    """GCC's early scheduling is unsafe around fixed registers, as in x86's integer division."""
    dtypes = {dtype for chain in chains for dtype in chain.dtypes}
    return dtypes.isdisjoint(INTEGERS) and not get_toolchain().is_clang


def compile_together(chains: Iterable[Chain]) -> list[CompiledChain]:
    """Builds one library for them all, since starting the compiler is most of the cost of each."""
    wanted = {repr(chain): chain for chain in chains}
    found = [_compiled[key] for key in wanted if key in _compiled]
    if len(found) == len(wanted):
        return found
    # Those that are loaded are built again, so that the next process finds the same library.
    texts = {
        key: render(chain, f"Chain{number}", c_type)
        for number, (key, chain) in enumerate(sorted(wanted.items()))
    }
    exports = (
        f"MSOPS_EXPORT const chain::Function chain_{number} = "
        f"chain::run_rows<chain::Chain{number}>;"
        for number in range(len(texts))
    )
    lines = [f'#include "{_HEADER}"\n', "namespace chain {", *texts.values(), "}", *exports, ""]
    source = source_file("chains.cpp", "\n".join(lines))
    library = get_library(source, {}, _INTERLEAVE if _can_interleave(wanted.values()) else ())
    built = {
        key: CompiledChain(library.pointer(f"chain_{number}"), text)
        for number, (key, text) in enumerate(texts.items())
    }
    _compiled.update(built)
    return [built[key] for key in wanted]
