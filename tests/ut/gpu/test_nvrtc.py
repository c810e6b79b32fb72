"""Every built-in kernel compiles for real GPUs, to the machine code that it promises."""

import re
from collections import defaultdict
from pathlib import Path

import pytest

from msops.common.dtype import DType, float16, float32
from msops.common.errors import CompileError
from msops.common.modules import import_all
from msops.common.spec import OpSpec
from msops.kernels import gpu
from msops.kernels.generated import GeneratedKernel
from msops.kernels.gpu import nvrtc
from msops.kernels.gpu.arguments import Signature
from msops.kernels.gpu.elf import Elf
from msops.kernels.gpu.inspection import ARCHITECTURES, compile_instantiations, compile_kernel
from msops.kernels.gpu.kernel import CudaKernel, Instantiation
from msops.kernels.gpu.replay.chores import Chores
from msops.kernels.gpu.simulator import load
from tests.ut.gpu.harness import Probe

FOLDER = Path(gpu.__file__).parent
LANGUAGE = Path(__file__).with_name("language.cu")


def descendants(kind):
    for child in kind.__subclasses__():
        yield child
        yield from descendants(child)


import_all(gpu.__name__)
KERNELS = [kind for kind in descendants(CudaKernel) if kind.__module__.startswith("msops.")]
KERNELS = [kind for kind in KERNELS if kind.get_op_support() or kind is Chores]
LISTED = defaultdict(dict)
for kind in KERNELS:
    for each in kind.instantiations():
        LISTED[kind.locate(each)][each.expression] = kind.complete(each)
FILES = sorted(LISTED)


def problems(path, instantiations, arch):
    reports = compile_instantiations(path, instantiations, arch)
    assert len(reports) == sum(each.least_arch <= arch for each in instantiations)
    return [problem for report in reports for problem in report.problems]


def test_every_kernel_class_and_every_global_function_is_listed():
    generated = [k for k in KERNELS if issubclass(k, GeneratedKernel)]  # See test_generated.py.
    assert [k for k in KERNELS if not list(k.instantiations())] == generated
    assert sorted(FOLDER.rglob("*.cu")) == FILES
    for path in FILES:
        text = re.sub(r"__launch_bounds__\((?:[^()]|\([^()]*\))*\)", "", path.read_text())
        declared = set(re.findall(r"__global__\s+void\s+(\w+)", text))
        assert declared <= {each.name.split("::")[-1] for each in LISTED[path].values()}


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_every_instantiation_for_sm_90(path):
    assert problems(path, list(LISTED[path].values()), 90) == []


@pytest.mark.parametrize("arch", [arch for arch in ARCHITECTURES if arch != 90])
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_one_dtype_of_each_kernel_for_the_other_architectures(path, arch):
    def preference(each):  # Half types use the most that differs between architectures.
        dtypes = [argument for argument in each.template if isinstance(argument, DType)]
        return float16 in dtypes, each.tuned, each.expression

    usable = sorted((e for e in LISTED[path].values() if e.least_arch <= arch), key=preference)
    assert problems(path, list({each.name: each for each in usable}.values()), arch) == []


def test_a_spill_and_a_missing_instruction_are_reported(tmp_path):
    path = tmp_path / "greedy.cu"
    path.write_text("""
        template <int N> __global__ void __launch_bounds__(1024, 2) greedy(float* x, int rounds) {
          float kept[N];
          #pragma unroll
          for (int i = 0; i < N; ++i) kept[i] = x[i * rounds + threadIdx.x];
          for (int round = 0; round < rounds; ++round) {
            #pragma unroll
            for (int i = 0; i < N; ++i) kept[i] *= kept[(i + 1) % N];
          }
          #pragma unroll
          for (int i = 0; i < N; ++i) x[i * rounds + threadIdx.x] = kept[i];
        }""")
    instantiations = [
        Instantiation("greedy", [2], tuned=True, instructions=["LDG.E", "LDG.E.128", "HMMA"]),
        Instantiation("greedy", [47]),
        Instantiation("greedy", [48], tuned=True),
    ]
    missing_load, missing_mma, spill = problems(path, instantiations, 90)
    assert missing_load == "greedy<2> has no LDG.E.128 instruction on sm_90"
    assert missing_mma == "greedy<2> has no HMMA instruction on sm_90"
    assert re.fullmatch(r"greedy<48> spills \d+ bytes of registers on sm_90", spill)


def test_wide_loads_and_tensor_cores_are_found_and_nothing_is_flushed():
    instantiations = [
        Instantiation("halve", instructions=["LDG.E.128", "STG.E.128", "FMUL", "FMUL.FTZ"]),
        Instantiation("multiply", [float16, 16, 16], instructions=["HMMA"]),
    ]
    assert problems(LANGUAGE, instantiations, 90) == ["halve has no FMUL.FTZ instruction on sm_90"]


def test_a_resized_kernel_compiles_what_it_planned():
    kernel = Probe(OpSpec("Probe"), "cuda-sim")
    kernel.plan("row_sums", float32, grid=1)
    reports = compile_kernel(kernel, (75, 90))
    assert [report[:2] for report in reports] == [("row_sums<float>", 75), ("row_sums<float>", 90)]
    assert all(0 < report.registers <= 64 for report in reports)


@pytest.mark.parametrize("expression", ["greets", "divide<long long>", "convert<__half, double>"])
def test_both_compilers_see_the_same_signature(expression):
    cubin, _ = nvrtc.build(LANGUAGE, expression, 90)
    on_device = Signature(expression, Elf(cubin.read_bytes()))
    assert on_device.parameters == load(LANGUAGE, expression).signature.parameters


@pytest.mark.parametrize("compile_", [load, lambda path, name: nvrtc.build(path, name, 90)])
def test_a_compile_error_names_the_authors_file_and_line(tmp_path, compile_):
    (tmp_path / "helper.cuh").write_text("#pragma once\n\n__device__ int one() { return 1; }\n")
    path = tmp_path / "my kernel.cu"
    path.write_text('#include "msops.cuh"\n#include "helper.cuh"\n__global__ void k() { typo; }\n')
    with pytest.raises(CompileError, match=r"my kernel\.cu[:(]3\b.*typo"):
        compile_(path, "k")


@pytest.mark.parametrize("same_version", [True, False])
def test_a_toolkit_supplies_the_wmma_header_that_the_wheel_lacks(
    tmp_path, monkeypatch, same_version
):
    from cuda import pathfinder

    library, major = nvrtc._library()[0], nvrtc.version()[0]
    wheel, toolkit = tmp_path / "wheel", tmp_path / "include"
    (toolkit / "crt").mkdir(parents=True)
    (toolkit / "crt" / "mma.h").touch()
    version = 1000 * (major if same_version else major - 1)
    (toolkit / "cuda_runtime_api.h").write_text(f"#define CUDART_VERSION {version}\n")
    monkeypatch.setattr(nvrtc, "_library", lambda: (library, str(wheel)))
    monkeypatch.setattr(nvrtc, "include_folders", nvrtc.include_folders.__wrapped__)
    monkeypatch.setattr(pathfinder, "find_nvidia_header_directory", lambda name: None)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    assert nvrtc.include_folders() == ((wheel, toolkit) if same_version else (wheel,))
    assert nvrtc.has_wmma() == same_version
