"""`msops.simulator`: CuPy's raw kernels on NumPy arrays."""

import io
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

from msops import CompileError
from msops.kernels import KernelFault, LaunchError
from msops.kernels.gpu.errors import KernelWarning
from msops.simulator import RawKernel, RawModule

pytestmark = pytest.mark.filterwarnings("error")

CODE = r"""
#include <cuda_fp16.h>

struct Line { double slope; int offset; };
__constant__ float table[4] = {1, 2, 3, 4};
__device__ int launches;

template <class T> __global__ void apply(T* x, Line line, float4 lanes) {
  x[threadIdx.x] = x[threadIdx.x] * line.slope + line.offset + lanes.w + table[threadIdx.x] * SIGN;
  if (threadIdx.x == 0) launches += 1;
}

extern "C" __global__ void echo(double* out, int i, unsigned u, long long l, float f, bool b) {
  out[0] = i, out[1] = u, out[2] = l, out[3] = f, out[4] = b;
}

extern "C" __global__ void total(const float* x, float* sum, bool is_atomic) {
  if (is_atomic) atomicAdd(sum, x[blockIdx.x]), atomicAdd(&launches, 1), printf("once\n");
  else *sum += x[blockIdx.x];  // The race.
}

extern "C" __global__ void last_of_shared(int* out, int count) {
  extern __shared__ int numbers[];
  numbers[count - 1] = count;
  out[0] = numbers[count - 1];
}

extern "C" __global__ void offsets(size_t* first, size_t* second) {
  first[0] = size_t(first) % 256, second[0] = size_t(second) % 256 + first[0] + first[1];
}

__global__ void mangled() {}
"""
MODULE = RawModule(code=CODE, options=("-DSIGN=-1", "-O3"), name_expressions=["apply<double>"])
LINE = np.dtype([("slope", "f8"), ("offset", "i4")], align=True)


def test_templates_structs_macros_and_variables():
    apply, x = MODULE.get_function("apply<double>"), np.arange(4.0)
    table, launches = (
        MODULE.get_global("table").view("f4"),
        MODULE.get_global("launches").view("i4"),
    )
    assert table.tolist() == [1, 2, 3, 4]
    table[3], launches[0] = 10, 6
    apply((1,), (4,), (x, np.array((2, 100), LINE), np.arange(4, dtype="f4").view("V16")))
    table[3] = 4
    assert x.tolist() == [102, 103, 104, 99] and launches[0] == 7
    with pytest.raises(LaunchError, match="must be a struct of 16 bytes, but got float64"):
        apply((1,), (4,), (x, 2.0, x[:2].view("V16")))
    with pytest.raises(RuntimeError, match=r"CUDA_ERROR_NOT_FOUND.*absent"):
        MODULE.get_global("absent")


def echo(out=None, i=0, u=0, l=0, f=0.0, b=False):  # noqa: E741
    out = np.zeros(5) if out is None else out
    MODULE.get_function("echo")((1,), (1,), (out, i, u, l, f, b))
    return out.tolist()


def test_scalars_that_a_gpu_reads_rightly_pass():
    assert echo(None, -3, -1, np.int32(7), np.float32(0.5), 1) == [-3, 2**32 - 1, 7, 0.5, 1]
    assert echo(None, True, np.array([9]), -(2**40), 0, np.True_) == [1, 9, -(2**40), 0, 1]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"f": 0.5}, "0.5 as float64, which a GPU would read as 0.0"),
        ({"f": 1}, "1 as int64, which a GPU would read as 1.4"),
        ({"i": 2**32 + 5}, "would read as 5"),
        ({"i": np.float32(2)}, "would read as 1073741824"),
        ({"l": np.int32(-1)}, "would read as 4294967295"),
        ({"i": np.zeros(2, np.int32)}, r"an array of shape \(2,\)"),
        ({"i": "3"}, "must be a scalar int32, but got '3'"),
        ({"out": np.zeros(10, np.float32)}, "an array of float64, but got an array of float32"),
        ({"out": [0.0] * 5}, r"an array of float64, but got \[0.0"),
    ],
)
def test_arguments_that_a_gpu_would_misread_are_refused(arguments, complaint):
    with pytest.raises(LaunchError, match=complaint):
        echo(**arguments)


def test_launches_that_cupy_or_a_gpu_would_refuse():
    kernel, out = MODULE.get_function("last_of_shared"), np.zeros(1, np.int32)
    with pytest.raises(TypeError, match="'grid' must be"):
        kernel(1, (1,), (out, 1))
    with pytest.raises(LaunchError, match="'block' must be at most 1024 threads"):
        kernel((1,), (64, 32), (out, 1))
    with pytest.raises(LaunchError, match="takes 2 arguments, but got 1"):
        kernel((1,), (1,), (out,))
    with pytest.warns(KernelWarning, match="int32, but got an array of int64"):
        kernel((1,), (1,), (np.zeros(1, np.int64), 1), shared_mem=4)
    with pytest.raises(LaunchError, match="Set its max_dynamic_shared_size_bytes"):
        kernel((1,), (1,), (out, 20_000), shared_mem=80_000)
    kernel.max_dynamic_shared_size_bytes = 80_000
    pickle.loads(pickle.dumps(kernel))((0,), (1,), (out, 20_000), shared_mem=80_000)
    assert out[0] == 20_000  # CuPy launches one block for none.


def test_an_array_is_aligned_as_on_a_gpu_and_its_views_stay_views():
    for size in range(4, 12):
        x = np.full(size, 1000, np.uint64)
        MODULE.get_function("offsets")((1,), (1,), (x, x[1:]))
        assert x[:3].tolist() == [0, 1008, 1000]


def test_a_race_names_the_line_of_this_file():
    line = Path(__file__).read_text().partition("// The race.")[0].count("\n") + 1
    with pytest.raises(KernelFault, match=r"(?s)race.*else \*sum \+= x") as caught:
        MODULE.get_function("total")((2,), (1,), (np.ones(2, "f4"), np.zeros(1, "f4"), False))
    assert caught.value.location == f"{__file__}:{line}"


def test_another_order_is_tried_and_leaves_no_trace(capsys):
    total, launches = MODULE.get_function("total"), MODULE.get_global("launches").view("i4")
    x, result = np.array([2**24, 1, 1], "f4"), np.zeros(1, "f4")
    launches[0] = 0
    with pytest.warns(KernelWarning, match="bits of argument 1 depend on the order"):
        total((3,), (1,), (x, result, True))
    assert (result[0], launches[0], capsys.readouterr().out) == (2**24, 3, "once\n" * 3)
    total((2,), (1,), (x[1:], np.zeros(1, "f4"), True))


def test_what_only_nvrtc_knows():
    pytest.importorskip("cuda.pathfinder", reason="NVRTC is not installed")
    with pytest.raises(RuntimeError, match=r"CUDA_ERROR_NOT_FOUND.*_Z7mangledv.*extern \"C\""):
        MODULE.get_function("mangled")
    with pytest.raises(CompileError, match="NVRTC failed"):
        RawKernel("nonsense", "k").compile()
    MODULE.compile(log := io.StringIO())
    attributes = MODULE.get_function("echo").attributes
    used = re.search(r"'echo'.*?Used (\d+) registers", log.getvalue(), re.DOTALL)[1]
    assert (attributes["num_regs"], attributes["max_threads_per_block"]) == (int(used), 1024)


def test_headers_come_from_the_folders_of_the_options(tmp_path):
    (tmp_path / "value.h").write_text("#define VALUE (BASE + 2)")
    code = '#include <value.h>\nextern "C" __global__ void k(int* x) { *x = VALUE; }'
    x = np.zeros(1, np.int32)
    RawKernel(code, "k", (f"-I {tmp_path}", "--define-macro=BASE=4 * 10"))((1,), (1,), (x,))
    assert x[0] == 42


def test_a_cubin_says_that_it_cannot_run():
    with pytest.raises(NotImplementedError, match="runs CUDA source"):
        RawModule(path="kernel.cubin").get_function("k")
