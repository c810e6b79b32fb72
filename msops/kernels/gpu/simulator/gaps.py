"""Tells CUDA that the simulator lacks from a mistake of the kernel's author."""

from __future__ import annotations

import re
from pathlib import Path

from msops.common.errors import BackendError, CompileError
from msops.kernels.gpu import nvrtc
from msops.kernels.gpu.source import Setup


class NotSimulatedError(CompileError):
    """The kernel uses a part of CUDA that the simulator lacks. It may be right on a GPU."""


# docs/simulator-language.md lists these.
MISSING_NAMES = {
    "textures and surfaces": r"tex(ture|[123]D\w*|Cubemap\w*)|surf([123]D|Cubemap)\w+"
    r"|cuda(Texture|Surface)Object_t",
    "thread block clusters": r"__cluster\w+|__threadfence_cluster|__isC(ta|luster)Shared"
    r"|this_cluster|cluster_group",
    "the device's heap": r"malloc|free|alloca|__nv_aligned_device_malloc",
    "CuPy's array classes": r"CArray|CIndexer",
    "performance counters": r"__pm[0-3]",
    "tests for constant memory": r"__is(Grid)?Constant",
    "cache access properties": r"__nv_associate_access_property",
    "atomics with a memory order": r"__nv_atomic_\w+",
}
_MISSING_HEADERS = r"(cub|thrust|cuda|cupy|cute|cutlass|cooperative_groups)/.+|cu(da_|rand)\w+\.h"

_PREFIX = "msops_sim_lacks_"
_QUOTED = r"[‘'`]([\w./:]+)[’']"  # noqa: RUF001


def lacking_symbol(what: str) -> str:
    """A function that nothing defines, so the link fails only if a kernel can reach its call."""
    escaped = re.sub(r"[^A-Ya-z0-9 ]", lambda match: f"Z{ord(match[0]) % 256:02x}", what)
    return _PREFIX + escaped.replace(" ", "_")


def explain(error: CompileError, path: Path, expression: str, setup: Setup) -> CompileError:
    """`error` itself, unless the fault is the simulator's."""
    output = str(error).partition("\nThe command was")[0]
    if found := _lacking_function(output) or _lacking_name(output):
        what, line = found
        place = re.search(r"^(?:>>> referenced by )?(.+?:\d+)", line)
        inside = not place or place[1].startswith(str(Path(__file__).resolve().parent))
        return NotSimulatedError(
            f"The simulator lacks {what}, which the kernel '{expression}' uses at "
            f"{path if inside or not place else place[1]}. That is a gap in the simulator, not a "
            "fault of the kernel. To check the rest, put a plain twin under #ifdef MSOPS_SIMULATOR."
        )
    if _nvrtc_accepts(path, expression, setup):
        return NotSimulatedError(
            f"The simulator cannot compile the kernel '{expression}' of {path}, though NVRTC can. "
            f"That is a gap in the simulator, not a fault of the kernel.\n{output}"
        )
    return error


def _lacking_function(output: str) -> tuple[str, str] | None:
    """GNU ld puts the place before the symbol, and LLVM's on the next line."""
    match = re.search(rf"^(.*){_PREFIX}(\w+).*\n?(>>>.*)?", output, re.MULTILINE)
    if not match:
        return None
    what = re.sub(r"Z(..)", lambda code: chr(int(code[1], 16)), match[2].replace("_", " "))
    return what, match[3] or re.sub(r"^\S*\bld\S*: ", "", match[1])


def _lacking_name(output: str) -> tuple[str, str] | None:
    """Only the first line with errors counts, since the others may follow from it."""
    errors = re.findall(r"^(.+?:\d+)(?::\d+)?: (?:fatal )?error: (.*)", output, re.MULTILINE)
    for place, message in (error for error in errors if error[0] == errors[0][0]):
        if header := re.match(r"no include path .* (\S+)$|'(\S+)' file not found", message):
            name = header[1] or header[2]
            return (f"the header <{name}>", place) if re.fullmatch(_MISSING_HEADERS, name) else None
        if re.search(r"declar|does not name|unknown type|member", message):
            for name in re.findall(_QUOTED, message.partition("did you mean")[0]):
                for what, pattern in MISSING_NAMES.items():
                    if re.fullmatch(pattern, name):
                        return f"{what} ({name})", place
    return None


def _nvrtc_accepts(path: Path, expression: str, setup: Setup) -> bool:
    try:
        nvrtc.build(path, expression, 90, setup)
    except (BackendError, CompileError):
        return False
    return True
