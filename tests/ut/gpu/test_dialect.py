"""The ways in which people write CUDA, and what the simulator says of those that it lacks."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from msops.common.errors import BackendError, CompileError
from msops.kernels.cpu.toolchain import get_toolchain, run_compiler
from msops.kernels.gpu import nvrtc
from msops.kernels.gpu.elf import Elf
from msops.kernels.gpu.errors import KernelFault, KernelWarning
from msops.kernels.gpu.simulator import dialect, gaps, load, ptx
from msops.kernels.gpu.simulator.variables import variable
from msops.kernels.gpu.variables import FileVariables
from tests.ut.gpu.harness import run
from tests.ut.gpu.snippets import assert_all_equal, evaluate, write

DOCS = Path(__file__).parents[3] / "docs" / "simulator-language.md"


def test_everyday_names_mean_the_same_to_both_compilers(cuda, tmp_path):
    head = """#include <stdint.h>
        #include <cfloat>
        #include <cuda.h>
        #include <cuda_runtime.h>
        #include <functional>
        #include <limits>
        #include <math_constants.h>
        #include <type_traits>
        static_assert(std::is_same_v<uint, uint32_t> && std::is_signed<int8_t>::value, "");
        static_assert(sizeof(std::conditional_t<sizeof(ushort) == 2, int64_t, char>) == 8, "");
        static_assert(offsetof(float4, z) == 8, "");
        constexpr float kLowest = -INFINITY, kNothing = NAN;
        constexpr double kMost = std::numeric_limits<double>::infinity();"""
    expected = {
        "kLowest": -np.inf, "kNothing": np.nan, "kMost": np.inf, "M_PI": np.pi,
        "CUDART_PI_F": np.float32(np.pi), "FLT_MAX": np.finfo(np.float32).max,
        "DBL_EPSILON": np.finfo(np.float64).eps, "INT_MIN": -(2**31), "UINT32_MAX + 2": 1,
        "UCHAR_MAX": 255, "std::make_unsigned_t<short>(std::minus<int>()(0, 1))": 2**16 - 1,
        "std::numeric_limits<short>::lowest()": -(2**15),
        "std::numeric_limits<uint>::max()": 2**32 - 1,
        "std::numeric_limits<float>::denorm_min()": 2.0**-149,
        "std::max(std::sqrt(x), 1.0f)": 2, "std::array<int, 2>{3, 4}[1]": 4,
    }  # fmt: skip
    expected = {name: [value] for name, value in expected.items()}
    assert_all_equal(evaluate(cuda, tmp_path, expected, float, head, x=np.float32([4])), expected)
    assert nvrtc.build(next(tmp_path.iterdir()), "k", 90)


def test_a_file_may_define_those_names_itself(cuda, tmp_path):
    head = """typedef long int64_t;
        using uint = unsigned short;
        #ifndef M_PI
        #define M_PI 3
        #endif
        #ifdef _WIN32
        typedef unsigned int uint32_t;
        #endif
        constexpr float FLT_MAX = 7;
        template <int M_E> struct Tile {};
        namespace std { template <class T> struct is_same { static constexpr int value = 9; }; }"""
    expected = {
        "sizeof(uint) + sizeof(uint32_t)": [6],
        "M_PI * FLT_MAX": [21],
        "std::is_same<int64_t>::value": [9],
    }
    assert_all_equal(evaluate(cuda, tmp_path, expected, float, head, x=np.zeros(1)), expected)
    assert nvrtc.build(next(tmp_path.iterdir()), "k", 90)


def test_declarations_in_their_many_forms(cuda, tmp_path):
    path = write(tmp_path, """#include <cuda/std/type_traits>
        #include <cuda_fp16.h>
        #define T float
        #define N 4
        #define x_of(v) v.x
        #define STAGE(name) extern __shared__ \\
            float name[]
        #define TWICE(op, a) __h##op(a, a)
        // The extern __shared__ arrays are one, and "\\n" continues no line
        extern __shared__ __align__(sizeof(T)) unsigned char bytes[];
        template <int M> __global__ void __launch_bounds__((M * (1 + (N > 2))), 1) k(T* y) {
          extern volatile __shared__ T rows[][N], flat[];
          STAGE(staged);
          __shared__ alignas(16) int fixed[N];
          const dim3 shape(M), block = blockDim;
          register const int me = threadIdx.x;
          __asm__ __volatile__("" ::: "memory");
          const float2 narrowed = {me, 0.5};
          rows[me / N][me % N] = x_of(narrowed);
          if (me < N) fixed[me] = shape.y * block.x;
          __syncthreads();
          y[me] = flat[me ^ 1] + staged[me] + reinterpret_cast<T*>(&bytes)[2] + fixed[1] +
                  float(TWICE(mul, __half(3))) + cuda::std::is_pointer_v<T*>;
        }
        template __global__ void k<32>(T*);""")  # fmt: skip
    (y,) = run(
        cuda, "k", [], [np.zeros(32, np.float32)], template=[32], shared_bytes=128, file=path
    )
    assert nvrtc.build(path, "k<32>", 90)
    assert y.tolist() == [(me ^ 1) + me + 2 + 32 + 9 + 1 for me in range(32)]


VARIABLES = """__constant__ float scale[2] = {2, 3};
    static __constant__ float shift;
    __device__ const int hundred[] = {100};
    static __device__ int calls;
    namespace state { __device__ float last = -1; }
    __global__ void first(float* y, float x) { ++calls, state::last = *y = x; }
    __global__ void second(float* y, float) {
      *y = state::last * scale[1] + shift + hundred[blockIdx.x] * calls;
    }"""


def test_variables_last_from_one_kernel_to_the_next_and_the_host_reaches_them(tmp_path):
    path = write(tmp_path, VARIABLES)

    def launch(name, value=0.0):
        return run("cuda-sim", name, [], [np.float32([0])], value, block=1, file=path)[0].item()

    variable(path, "shift").view(np.float32)[0] = 0.5
    assert launch("second") == -2.5
    launch("first", 4.0), launch("first", 5.0)
    variable(path, "scale").view(np.float32)[1] = 10
    assert launch("second") == 250.5
    assert variable(path, "_ZN5state4lastE").view(np.float32) == 5
    with pytest.raises(KeyError, match=r"no writable .* named 'sacle'"):
        variable(path, "sacle")


def test_on_a_gpu_each_cubin_borrows_the_variables_of_the_first(tmp_path):
    path = write(tmp_path, VARIABLES)
    variables, borrowed = FileVariables(path.read_text()), {}
    for kernel in ("first", "second"):
        module = SimpleNamespace(get_global=lambda name, kernel=kernel: f"{name} of {kernel}")
        binary = Elf(nvrtc.build(path, kernel, 90)[0].read_bytes())
        borrowed[kernel] = sorted(variables.borrowed_by(module, binary))
    names = ["_ZN5state4lastE", "calls"]
    assert borrowed == {
        "first": [],
        "second": [(f"{name} of second", f"{name} of first", 4) for name in names],
    }


def test_variables_last_on_the_cuda_back_end(tmp_path, any_cupy):
    path = write(tmp_path, VARIABLES)
    for name, value in [("first", 4.0), ("second", 0.0), ("first", 5.0), ("second", 0.0)]:
        (y,) = run("cuda", name, [], [np.float32([0])], value, block=1, file=path)
    assert y == 5 * 3 + 200


def test_a_false_assumption_is_a_warning(tmp_path):
    path = write(tmp_path, "__global__ void k(int* y, int x) { __builtin_assume(x > 0), *y = x; }")
    with pytest.warns(KernelWarning, match=r"__builtin_assume\(x > 0\) is false"):
        assert run("cuda-sim", "k", [], [np.int32([0])], -4, block=1, file=path)[0] == -4


def test_reaching_the_end_of_a_function_that_owes_a_value_is_a_fault(tmp_path):
    path = write(tmp_path, """__device__ int sign(int x) { if (x) return x > 0 ? 1 : -1; }
        __global__ void k(int* y, int x) { *y = sign(x); }""")  # fmt: skip
    assert run("cuda-sim", "k", [], [np.int32([0])], -4, block=1, file=path)[0] == -1
    with pytest.raises(KernelFault, match="missing return"):
        run("cuda-sim", "k", [], [np.int32([0])], 0, block=1, file=path)


@pytest.mark.parametrize(
    ("code", "what"),
    [
        ("#include <cub/cub.cuh>", "the header <cub/cub.cuh>"),
        ("__device__ void f(cudaTextureObject_t t) {}",
         r"textures and surfaces \(cudaTextureObject_t\)"),
        ("__device__ void f() { malloc(4); }", "the device's heap"),
        ('__device__ void f() { asm("wgmma.fence.sync.aligned;"); }',
         "the PTX instruction `wgmma.fence.sync.aligned`"),
        ('__device__ void f() { int x; asm("add.cc.u32 %0, 1, 2;" : "=r"(x)); }',
         "the PTX instruction `add.cc.u32 %0, 1, 2`"),
    ],
)  # fmt: skip
def test_a_gap_says_that_it_is_the_simulators(tmp_path, code, what):
    path = write(tmp_path, f"\n{code}\n__global__ void k() {{ f(); }}")
    with pytest.raises(
        gaps.NotSimulatedError, match=f"simulator lacks {what}.*{path.name}:2. That is a gap"
    ):
        load(path, "k")


def test_a_gap_counts_only_where_the_kernel_reaches_it(tmp_path):
    path = write(tmp_path, """#include <cooperative_groups.h>
        __device__ void unused() { asm("wgmma.fence.sync.aligned;"); }
        __global__ void waits() { cooperative_groups::this_grid().sync(); }
        __global__ void k(int* y) { *y = 1; }""")  # fmt: skip
    assert run("cuda-sim", "k", [], [np.int32([0])], block=1, file=path)[0] == 1
    with pytest.raises(gaps.NotSimulatedError, match="lacks a barrier across the grid"):
        load(path, "waits")


def test_nvrtc_tells_an_unlisted_gap_from_a_typo(tmp_path, monkeypatch):
    unlisted = write(tmp_path, "__global__ void k(int* y) { *y = sizeof(cudaError_t); }")
    with pytest.raises(gaps.NotSimulatedError, match=r"(?s)though NVRTC can.*cudaError_t"):
        load(unlisted, "k")
    typo = write(tmp_path, "__global__ void k(float* y) { *y = sqrft(*y); }")
    with pytest.raises(CompileError, match="sqrft") as caught:
        load(typo, "k")
    assert type(caught.value) is CompileError

    def absent(*_):
        raise BackendError("NVRTC was not found")

    monkeypatch.setattr(nvrtc, "build", absent)
    with pytest.raises(CompileError, match="cudaError_t"):
        load(unlisted, "k")


def check_syntax(folder, text, *flags):
    prelude, body = dialect.translate(text)
    path = write(folder, prelude + body)
    command = [*get_toolchain().command, "-std=c++17", "-nostdinc", "-fsyntax-only", *flags]
    run_compiler([*command, "-x", "c++", str(path)], "check the headers")


def test_all_the_headers_compile_together_without_a_warning(tmp_path):
    names = ["mma.h", "cooperative_groups.h", "cuda_pipeline.h", "cupy/complex.cuh", "cuComplex.h"]
    text = "".join(
        f"#include <{name}>\n" for name in [*names, "math_constants.h", "cuda/std/limits"]
    )
    text += "#define EVERY_PART(x) __##x asm\n"
    check_syntax(tmp_path, text, "-Wall", "-Werror", "-Wno-attributes")


NVIDIA_HEADERS = [
    "cuda_fp16.h", "cuda_bf16.h", "cuComplex.h", "vector_functions.h", "device_atomic_functions.h",
    "sm_[0-9]*_functions.h", "sm_*_intrinsics.h", "crt/math_functions.h", "crt/device_functions.h",
    "crt/device_double_functions.h", "crt/sm_[789]0_rt.h",
]  # fmt: skip
# What no kernel calls: the helpers of other systems' libraries, the library's own, and the forms
# that CUDA has deprecated or that no longer compile for any GPU which NVRTC supports.
NOT_FOR_KERNELS = (
    r"_[A-Za-z]\w*|__(FLOAT|DOUBLE)_BITS|__(libcpp|pow|cmath|cuda|u128)\w+|\w+_impl|__nv_memcpy_\w+"
    r"|__(isfinite[df]?|(isnan|isinf|signbit|finite)[dl])|__(shfl(_up|_down|_xor)?|any|all|ballot)"
    r"|any|all|ballot|syncthreads_\w+|d(add|sub|mul)|(u?int|u?ll|float)2double|double2(u?int|u?ll)"
)


def nvidia_functions():
    names = set()
    for folder, pattern in ((f, p) for f in nvrtc.include_folders() for p in NVIDIA_HEADERS):
        for path in folder.glob(pattern):
            text = re.sub(
                r"(?s:/\*.*?\*/)|//.*|(?m:^\s*#(.*\\\n)*.*)", "", path.read_text("latin-1")
            )
            for marker in re.finditer(r"__device__|__\w*DECL\w*__", text):
                called = re.findall(r"(\w+)\s*\(", text[marker.end() :][:400])
                macro = r"__(attribute__|CUDA|WSB|DEPREC|NV_|cudart|declspec)|deprecated"
                names.update([name for name in called if not re.match(macro, name)][:1])
    return {name for name in names if not re.fullmatch(NOT_FOR_KERNELS, name)}


def test_every_function_in_nvidias_headers_is_there_or_is_a_listed_gap(tmp_path):
    names = nvidia_functions()
    assert len(names) > 900
    present = [
        name for name in names if not re.fullmatch("|".join(gaps.MISSING_NAMES.values()), name)
    ]
    assert len(names) - len(present) < 25
    # A name must bring in its part of the headers by itself.
    groups = {}
    for name in sorted(present):
        groups.setdefault(tuple(dialect.parts_for(name)), []).append(name)
    for group in groups.values():
        uses = "".join(f"#ifndef {name}\nusing ::{name};\n#endif\n" for name in group)
        check_syntax(
            tmp_path, f"#include <cuda_bf16.h>\n#include <cuComplex.h>\nnamespace n {{\n{uses}}}"
        )


def test_the_docs_list_the_gaps_and_the_instructions():
    page = " ".join(DOCS.read_text().split())
    assert [what for what in gaps.MISSING_NAMES if what.lower() not in page.lower()] == []
    assert [name for name in ptx.INSTRUCTIONS if not re.search(rf"`{name}[`.]", page)] == []
