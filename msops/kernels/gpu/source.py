"""The text that is compiled for one CUDA instantiation."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msops.kernels.build.sources import Source
from msops.kernels.build.structs import describing_text

INCLUDE_FOLDER = Path(__file__).with_name("include")

_LAYOUTS = """
namespace msops_layout {{
template <class... P> struct Each {{ unsigned end = 1; }};
template <class P, class... Rest>
struct Each<P, Rest...> {{ Layout<P> first; Each<Rest...> rest; }};
template <class Kernel> struct Layouts;
template <class... P> struct MSOPS_ABI_EXPORT Layouts<void (*)(P...)> : Each<P...> {{}};
}}
extern "C" {{
__device__ MSOPS_ABI_EXPORT msops_layout::Layouts<decltype(&{0})> msops_layouts{{}};
}}
"""


_sources: dict[tuple[Path, tuple[Path, ...]], Source] = {}


def read_source(path: Path, folders: Sequence[Path] = ()) -> Source:
    """The file as it is now. Headers that are not beside it or in `folders` are left to NVRTC."""
    key = (path, tuple(folders))
    source = _sources.get(key)
    if source is None or source.edited():
        source = _sources[key] = Source(path, (*folders, INCLUDE_FOLDER))
    return source


class Setup(NamedTuple):
    """What a file is compiled with: the text of its macros, and the named structs it may take."""

    macros: str = ""
    structs: tuple[type, ...] = ()


PLAIN = Setup()


def program_text(path: Path, expression: str, setup: Setup) -> str:
    """The file with its macros, and the variables from which `Signature` is read."""
    # Ours comes first, out of the reach of a macro named T.
    text = read_source(INCLUDE_FOLDER / "signature.cuh").text
    text += setup.macros + read_source(path).text + _signature_text(expression)
    if setup.structs:
        text += describing_text(setup.structs) + _LAYOUTS.format(expression)
    return text


def _signature_text(expression: str) -> str:
    return (
        f'#line 1 "the instantiation {expression}"\n'
        'extern "C" { __device__ MSOPS_ABI_EXPORT '
        f"msops_abi::Signature<decltype(&{expression})> msops_signature{{}}; }}\n"
    )
