"""Named parameter structs reach C++ and CUDA whole, and any disagreement is an error."""

from __future__ import annotations

from collections import namedtuple
from dataclasses import dataclass, make_dataclass, replace
from typing import NamedTuple

import numpy as np
import pytest

from msops.common.dtype import int32, int64
from msops.common.errors import BackendError
from msops.kernels.build.sources import macro_text
from msops.kernels.build.structs import Table
from msops.kernels.cpu.kernel import CpuKernel
from msops.kernels.gpu import nvrtc
from msops.kernels.gpu.arguments import Signature
from msops.kernels.gpu.elf import Elf
from msops.kernels.gpu.errors import LaunchError
from msops.kernels.gpu.inspection import compile_kernel
from msops.kernels.gpu.kernel import CudaKernel, Divider
from msops.kernels.gpu.source import Setup

STRUCTS = """
enum Mode { kFirst, kSecond };
template <class I> struct Pair {
  static constexpr int size = 2;
  I low, high;
};
struct Params {
  bool flag;
  short size;
  Pair<int> pairs[2];
  float factor;
  Mode mode;
  const long long* table;
  double shift;
};
#define ECHO(p) {double(p.flag), double(p.size), double(p.pairs[0].high), double(p.pairs[1].low), \\
                 p.factor, double(p.mode), p.table ? double(p.table[1]) : EXTRA, p.shift}
"""
CPP = """
MSOPS_KERNEL(echo, const Params& p, const msops::Buffers& buffers) {
  const double values[] = ECHO(p);
  for (int i = 0; i < 8; ++i) buffers.output<double>(0)[i] = values[i];
  return 0;
}
MSOPS_KERNEL(width, const Pair<int64_t>& p, const msops::Buffers& buffers) {
  *buffers.output<double>(0) = p.high - p.low;
  return 0;
}
"""
CUDA = """
template <class I> __global__ void echo(double* y, Params p, msops::Divider<I> by) {
  const double values[] = ECHO(p);
  for (int i = 0; i < 8; ++i) y[i] = values[i];
  y[8] = by.divide(100);
}
"""


class Pair(NamedTuple):
    low: int
    high: int


@dataclass(frozen=True)
class Params:
    flag: bool
    size: int
    pairs: tuple[Pair, ...]
    factor: float
    mode: int
    table: Table
    shift: float


GOOD = Params(True, -300, (Pair(1, 2), Pair(3, 4)), 0.5, 1, None, 1e-300)
ECHOED = [1, -300, 2, 3, 0.5, 1, 42, 1e-300]
TYPES = {
    "flag": bool,
    "size": int,
    "pairs": tuple[Pair, ...],
    "factor": float,
    "mode": int,
    "table": Table,
    "shift": float,
}


def variant(names=tuple(TYPES), **types):
    cls = make_dataclass(
        "Params", [(name, {**TYPES, **types}[name]) for name in names], frozen=True
    )
    return cls(*(getattr(GOOD, name, 0) for name in names))


MISDECLARED = {
    "'Params.factor' must come before 'mode'": variant(
        ("flag", "size", "pairs", "mode", "factor", "table", "shift")
    ),
    "'Params.shift' is a float in C.., but is declared as int": variant(shift=int),
    "'Params.mode' is an integer in C.., but is declared as float": variant(mode=float),
    "'Params.table' is a pointer": variant(table=int),
    "'Params.pairs' is an array": variant(pairs=Pair),
    "'Params.more' must be a field": variant((*TYPES, "more"), more=int),
    "must declare every field": variant(tuple(TYPES)[1:]),
}
BAD = {
    **MISDECLARED,
    "'Params.size' must be an integer of 2 bytes, but got 40000": replace(GOOD, size=40000),
    "'Params.size' must be an integer of 2 bytes, but got 1.0": replace(GOOD, size=1.0),
    "'Params.flag' must be a bool": replace(GOOD, flag=2),
    "'Params.factor' must be a float": replace(GOOD, factor="1"),
    "'Params.pairs' must hold 2 items": replace(GOOD, pairs=(Pair(1, 2),)),
    "'Params.pairs.high' must be an integer of 4": replace(GOOD, pairs=(Pair(1, 2**31),) * 2),
    "'Params.pairs' must be a Pair": replace(GOOD, pairs=((1, 2), (3, 4))),
    "'Params.table' must be": replace(GOOD, table=np.zeros(2, np.int32)),
}
LISTED = (Params, Pair, Divider, *map(type, MISDECLARED.values()))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("structs")
    (folder / "echo.cpp").write_text("#include <msops/kernel.h>" + STRUCTS + CPP)
    (folder / "echo.cu").write_text('#include "msops.cuh"' + STRUCTS + CUDA)
    return folder


def kernel_of(base, path, backend, listed=LISTED):
    members = {"file": path, "structs": listed, "defines": {"EXTRA": 42}, "__module__": __name__}
    return type("Echo", (base,), members)(None, backend)


def on_cpu(folder, params, entry="echo", listed=LISTED):
    kernel, y = kernel_of(CpuKernel, folder / "echo.cpp", "cpu", listed), np.zeros(8)
    kernel.bind(entry, params)
    kernel.launch([], None, [y])
    return y.tolist()


def in_simulator(folder, params, index=int32, defines=None):
    kernel, y = kernel_of(CudaKernel, folder / "echo.cu", "cuda-sim"), np.zeros(9)
    kernel.plan("echo", int32, grid=1, block=1, defines=defines)(y, params, Divider.of(7, index))
    assert y[8] == 14
    return y[:8].tolist()


@pytest.mark.parametrize("run", [on_cpu, in_simulator])
def test_every_field_arrives(folder, run):
    assert run(folder, GOOD) == ECHOED


@pytest.mark.parametrize("run", [on_cpu, in_simulator])
@pytest.mark.parametrize("message", BAD)
def test_a_disagreement_names_the_field(folder, run, message):
    with pytest.raises(TypeError, match=message):
        run(folder, BAD[message])


def test_a_table_is_kept_alive_and_needs_no_listing(folder):
    assert on_cpu(folder, replace(GOOD, table=np.arange(5, 9)[::2]), listed=())[6] == 7


def test_each_function_of_a_file_has_its_own_struct(folder):
    assert on_cpu(folder, Pair(1, 2**40), "width")[0] == 2**40 - 1
    with pytest.raises(TypeError, match=r"'Pair.low' must be a field"):
        on_cpu(folder, Pair(1, 2))


def test_a_named_tuple_that_is_not_listed_goes_by_position(folder):
    other = namedtuple("other", "first second")
    assert on_cpu(folder, other(1, 5), "width")[0] == 4


def test_cuda_refuses_a_divider_of_another_width_and_an_unlisted_struct(folder):
    with pytest.raises(TypeError, match=r"'Divider.divisor' must be an integer of 4 bytes"):
        in_simulator(folder, GOOD, int64)
    with pytest.raises(LaunchError, match=r"'structs' of its class must list Params"):
        in_simulator(folder, variant())


def test_cuda_macros_choose_the_compiled_code(folder):
    assert in_simulator(folder, GOOD, defines={"EXTRA": 5})[6] == 5


def test_nvrtc_gets_the_macros_and_finds_the_simulators_layout(folder):
    try:
        nvrtc.version()
    except BackendError as error:
        pytest.skip(str(error))
    kernel = kernel_of(CudaKernel, folder / "echo.cu", "cuda-sim")
    simulated = kernel.plan("echo", int32, grid=1).function.signature
    assert [report.problems for report in compile_kernel(kernel)] == [()]
    setup = Setup(macro_text(kernel.defines), LISTED)
    cubin, _ = nvrtc.build(folder / "echo.cu", "echo<int>", 90, setup)
    real = Signature("echo<int>", Elf(cubin.read_bytes()), LISTED)

    def packed(signature, params):
        return signature.pack((None, params, Divider.of(7, int32)), np.ndarray, {})[1].tobytes()

    assert packed(real, GOOD) == packed(simulated, GOOD)
    for message, params in MISDECLARED.items():
        with pytest.raises(TypeError, match=message):
            packed(real, params)
