"""The C++ and CUDA that .clang-format-ignore does not list compile with -Wall -Werror."""

import functools
from collections import defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import msops as ms
from msops import ops
from msops.common.errors import CompileError
from msops.common.modules import import_all
from msops.kernels import gpu
from msops.kernels.build.sources import Source, macro_flags, macro_text
from msops.kernels.cpu.kernel import CpuKernel
from msops.kernels.cpu.toolchain import INCLUDE_FOLDER, KERNEL_FLAGS, get_toolchain, run_compiler
from msops.kernels.gpu.kernel import CudaKernel
from msops.kernels.gpu.simulator import dialect, worker
from msops.kernels.gpu.simulator.build import host_text
from msops.kernels.gpu.source import Setup

ROOT = Path(__file__).resolve().parents[2]
OLD = {ROOT / line for line in (ROOT / ".clang-format-ignore").read_text().splitlines()[1:]}
WARNINGS = ("-fsyntax-only", "-Wall", "-Werror")


def files(*suffixes):
    folders = (ROOT / name for name in ("msops", "tests", "benchmarks", "examples"))
    return sorted(path for top in folders for path in top.rglob("*") if path.suffix in suffixes)


def ones(*shape):
    return ms.Tensor(np.ones(shape, np.float32))


# For the folders whose kernels need more macros than DTYPE. No other test has these shapes, so
# that each call plans a kernel.
CALLS = {
    "adaptive": lambda: ops.adaptive_max_pool2d(ones(1, 2, 37, 41), 5, True),
    "movement": lambda: ops.PadV3Grad("reflect")(ones(1, 2, 37, 41), ms.Tensor([1, 1, 1, 1])),
    "normalization": lambda: ops.group_norm(ones(1, 2, 37, 41), 2, ones(2), ones(2)),
    "resize": lambda: ops.interpolate(ones(1, 2, 37, 41), 43),
    "convolution": lambda: ops.conv2d(ones(1, 23, 29, 31), ones(19, 23, 3, 3)),
    "gemm": lambda: ops.matmul(ones(43, 47), ones(47, 53)),
}


class Planned(Exception):
    """Stops a kernel before it compiles, with its macros."""


@functools.cache
def macros_in(folder):
    if folder not in CALLS:
        return {"DTYPE": "float", **(worker.DEFINES if folder == "runtime" else {})}

    def stop(kernel, entry, params, defines=None, file=None):
        raise Planned({"DTYPE": "float", **kernel.defines, **(defines or {})})

    with (
        mock.patch.object(CpuKernel, "bind", stop),
        ms.use_backend("cpu"),
        pytest.raises(Planned) as stopped,
    ):
        CALLS[folder]()
    return stopped.value.args[0]


def check_cpp(path):
    toolchain = get_toolchain()
    widths = {
        "MSOPS_VECTOR_BYTES": toolchain.vector_bytes,
        "MSOPS_VECTOR_REGISTERS": toolchain.vector_registers,
    }
    macros = macro_flags({**widths, **macros_in(path.parent.name)})
    flags = [flag for flag in KERNEL_FLAGS if flag != "-shared"]
    command = [*toolchain.command, *flags, *toolchain.flags, *WARNINGS, *macros]
    run_compiler([*command, f"-I{INCLUDE_FOLDER}", str(path)], f"check {path}")


def cpp_units():
    """The new files, then an older one for each new header that is still not reached.

    What is left are headers that only generated code includes.
    """
    left, units = set(files(".cpp", ".h")) - OLD, []
    left -= set(dialect.INCLUDE_FOLDER.rglob("*.h"))  # CUDA: gpu/test_dialect.py checks these.
    for path in sorted(files(".cpp"), key=OLD.__contains__):
        reached = Source(path, (INCLUDE_FOLDER,)).contents.keys()
        if reached & left:
            units.append(path)
            left -= reached
    return units, sorted(left)


UNITS, LONE_HEADERS = cpp_units()


@pytest.mark.parametrize("path", UNITS, ids=lambda path: path.name)
def test_cpp(path):
    check_cpp(path)


def test_headers_of_generated_code(tmp_path):
    (tmp_path / "unit.cpp").write_text("".join(f'#include "{path}"\n' for path in LONE_HEADERS))
    check_cpp(tmp_path / "unit.cpp")


def test_the_list_of_older_files_is_current():
    assert [path for path in OLD if not path.is_file()] == []


def test_a_warning_fails(tmp_path):
    (tmp_path / "unit.cpp").write_text("void f() { int unused; }\n")
    with pytest.raises(CompileError, match="unused"):
        check_cpp(tmp_path / "unit.cpp")


@functools.cache
def instantiations():
    """By file and then by function, the first that a built-in kernel lists."""
    import_all(gpu.__name__)
    found, kinds = defaultdict(dict), [CudaKernel]
    for kind in kinds:
        kinds += kind.__subclasses__()
        if kind.__module__.startswith("msops.") and kind.get_op_support():
            for each in map(kind.complete, kind.instantiations()):
                found[each.file].setdefault(each.name, each)
    return found


def test_cuda(tmp_path):
    for path in sorted(set(instantiations()) - OLD):
        first, *others = instantiations()[path].values()
        text = host_text(path, first.expression, Setup(macro_text(first.defines)))
        uses = (f"auto* use_{n} = &{each.expression};\n" for n, each in enumerate(others))
        (tmp_path / "unit.cpp").write_text(text + "".join(uses))
        # The host's compiler knows neither `#pragma unroll` nor CUDA's attributes.
        flags = ["-std=c++17", "-nostdinc", *WARNINGS, "-Wno-unknown-pragmas", "-Wno-attributes"]
        run_compiler(
            [*get_toolchain().command, *flags, str(tmp_path / "unit.cpp")], f"check {path}"
        )
