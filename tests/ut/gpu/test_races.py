"""The simulator finds each planted bug at its line, in any order, and passes the correct twin."""

import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import msops as ms
from msops.common.errors import MsopsWarning
from msops.kernels import CudaKernel, KernelFault, KernelWarning, compile_kernel
from msops.kernels.gpu import simulator
from msops.kernels.gpu.simulator import program
from msops.kernels.gpu.simulator.locals import track_locals
from msops.testing import check_op
from tests.ut.gpu.harness import Probe, run

FILE = Path(__file__).with_name("twins.cu").resolve()
BLOCKS, THREADS = 3, 64
X = np.arange(1, BLOCKS * THREADS + 1, dtype=np.float32)
SWAPPED = X.reshape(-1, 2)[:, ::-1].ravel()

GLOBAL, SHARED = "race in global memory", "race in shared memory"
BLOCK = r"race in global memory: .*, which block \(\d, 0, 0\), thread"
UNWRITTEN = "uninitialised memory: byte .* of .*{}.* was never written"
# The cause of the bug; and the correct kernel's output and, if it is not 0, its first counter.
TWINS = {
    "scatter": (BLOCK, [0], BLOCKS),
    "reads_the_next_block": (BLOCK, SWAPPED),
    "overwrites_what_was_read": (f"{GLOBAL}: write .* read at", X[np.arange(X.size) | 32]),
    "neighbouring_bytes": (f"{GLOBAL}: write of byte 4 ", X),
    "different_values": (BLOCK, [0]),
    "block_scoped_atomic": ("atomically for its own block", [0], THREADS),
    "last_block": (BLOCK, [6]),
    "late_fence": (BLOCK, [6], BLOCKS),
    "block_fence": (BLOCK, [6], BLOCKS),
    "fence_for_the_block": (BLOCK, X, BLOCKS),
    "ticket_by_shuffle": (f"{GLOBAL}: read .* updated atomically", [6], BLOCKS),
    "mutex": (GLOBAL, [0], 2 * BLOCKS),
    "volatile_flag": (f"{SHARED}: .*'message'", [1]),
    "compare_and_swap": (GLOBAL, [0], X.size),
    "reads_a_maximum_early": (f"{SHARED}: .*'best'", [64, 128, 192]),
    "warp_exchange": (SHARED, SWAPPED),
    "other_warp": (SHARED, SWAPPED),
    "named_barrier": (SHARED, X[: 32 * BLOCKS]),
    "shuffles_from_the_gone": ("a shuffle reads lane 2., which has returned", [-1] * 6),
    "active_lanes": ("warp barrier that only some threads reach", [1]),
    "unwritten_minimum": (UNWRITTEN.format("'parts'"), [0]),
    "dropped_and_used": (UNWRITTEN.format("'tile'"), [1000] * X.size),
    "unwritten_workspace": (UNWRITTEN.format("workspace"), X),
    "spare_workspace": (UNWRITTEN.format("'tile'"), X),
    "adds_to_its_output": (UNWRITTEN.format("output 0"), X),
    "unwritten_index": (UNWRITTEN.format("'where'"), X),
    "unwritten_best": (UNWRITTEN.format("local variable 'best'"), [X.size]),
    "unwritten_accumulators": (UNWRITTEN.format("local variable 'sums'"), X),
    "struct_padding": (UNWRITTEN.format("'pair'"), X),
    "overruns_a_local": ("local array overrun.* write .* byte 24 .*'first', which has 24", X),
    "reads_before_a_local": ("local array overrun.* read .* byte -4 .*'weights'", X),
    "passes_a_struct": ("out of bounds: read of 4 bytes at byte 768", X),
    "overflows": (r"out of bounds.* Before that: int32 overflow in .*25165824", X),
}


class Twin(CudaKernel):
    file = FILE
    workspace_size = X.nbytes

    def launch(self, inputs, workspace, outputs):
        self.kernel(inputs[0], outputs[0], workspace, self.counters, X.size, self.bug)


def launch(name, bug):
    twin = Twin(ms.OpSpec("Twin"), "cuda-sim")
    twin.kernel = twin.plan(name, grid=BLOCKS, block=THREADS)
    twin.counters, twin.bug, twin.workspace_size = np.zeros(BLOCKS, np.uint32), bug, X.nbytes
    y = np.empty(len(TWINS[name][1]), np.float32)
    twin.launch([X], np.empty(X.nbytes, np.uint8), [y])
    return y, twin.counters[0]


def marked(comment):
    """The lines that end in this comment, or in a list that has it."""
    lines = enumerate(FILE.read_text().splitlines(), 1)
    return {f"{FILE}:{n}" for n, line in lines if comment in line.partition("// ")[2].split(", ")}


def test_every_kernel_is_listed():
    assert re.findall(r"^KERNEL\((\w+)", FILE.read_text(), re.MULTILINE) == list(TWINS)


@pytest.mark.parametrize("name", TWINS)
def test_the_correct_twin_passes_in_every_order(name):
    _, wanted, *counted = TWINS[name]
    for order in range(4):
        with simulator.schedule(order), warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            y, counter = launch(name, bug=False)
        np.testing.assert_array_equal(y, wanted)
        assert [counter] == (counted or [0])
        assert len(warned) == (name == "different_values")


@pytest.mark.parametrize("name", TWINS)
def test_the_bug_is_found_at_its_lines(name):
    with pytest.raises(KernelFault, match=TWINS[name][0]) as caught:
        launch(name, bug=True)
    assert set(re.findall(r"/\S+\.cu:\d+", str(caught.value))) == marked(name) | marked(
        f"rival of {name}"
    )


@pytest.mark.parametrize("name", TWINS)
def test_the_bug_is_found_in_reverse_order_too(name):
    with simulator.schedule(1), pytest.raises(KernelFault):
        launch(name, bug=True)


def test_a_race_names_both_threads_under_another_schedule():
    wanted = (
        r"block \(1, 0, 0\), thread \(0, 0, 0\), .* which block \(2, 0, 0\), thread \(0, 0, 0\)"
    )
    with simulator.schedule(1), pytest.raises(KernelFault, match=wanted):
        launch("scatter", bug=True)


def test_equal_stores_are_a_warning():
    wanted = r"twins.cu:\d+: store .* block \(0, 0, 0\), thread \(0, 0, 0\) stored the same value"
    with pytest.warns(KernelWarning, match=wanted):
        launch("different_values", bug=False)


@pytest.mark.parametrize("name", ["scatter", "different_values", "reads_a_maximum_early"])
def test_races_can_be_made_warnings(monkeypatch, name):
    monkeypatch.setenv("MSOPS_SIMULATOR_RACES", "warn")
    with pytest.warns(KernelWarning, match=TWINS[name][0]):
        y, _ = launch(name, bug=True)
    assert np.isfinite(y).all()
    monkeypatch.setenv("MSOPS_SIMULATOR_RACES", "ignore")
    with pytest.raises(ValueError, match="'MSOPS_SIMULATOR_RACES' must be 'fail' or 'warn'"):
        launch(name, bug=True)


@pytest.fixture
def load(tmp_path):
    def load(text, name="k"):
        (tmp_path / "kernel.cu").write_text(text)
        function = simulator.load(tmp_path / "kernel.cu", name)
        return lambda *arguments, grid=(1, 1, 1), block=(1, 1, 1): function.run(
            grid, block, arguments, 0
        )

    return load


def test_each_schedule_runs_every_thread_once_in_an_order_of_its_own(load):
    kernel = load("""__global__ void k(int* order, int* next) {
      const int block = blockIdx.x + 2 * blockIdx.y, thread = threadIdx.x + 5 * threadIdx.z;
      __syncwarp();
      order[atomicAdd(next, 1)] = 40 * block + thread;
    }""")
    orders = []
    for number in (0, 1, 2, 3, 3):
        order = np.zeros(240, np.int32)
        with simulator.schedule(number) as seen:
            kernel(order, np.zeros(1, np.int32), grid=(2, 3, 1), block=(5, 1, 8))
        assert seen.atomics and sorted(order) == list(range(240))
        orders.append(tuple(order))
    assert orders[0] == tuple(range(240)) == orders[1][::-1]
    assert len(set(orders)) == 4 and orders[3] == orders[4]
    with simulator.schedule(0) as seen:
        launch("other_warp", bug=False)
    assert not seen.atomics


def test_a_chain_of_blocks_passes_in_order_and_is_not_left_waiting_in_reverse(load):
    kernel = load("""__global__ void k(int* sums, volatile int* done) {
      const int b = blockIdx.x;
      if (b) while (!done[b - 1]) {}
      sums[b] = 1 + (b ? sums[b - 1] : 0) + (b > 2 ? sums[b - 3] : 0);
      __threadfence();
      done[b] = 1;
    }""")
    sums = np.zeros(5, np.int32)
    kernel(sums, np.zeros(5, np.int32), grid=(5, 1, 1))
    assert sums.tolist() == [1, 2, 3, 5, 8]
    with simulator.schedule(1), pytest.raises(KernelFault, match=r"waits for a value .* no order"):
        kernel(sums, np.zeros(5, np.int32), grid=(5, 1, 1))


def test_an_allocation_is_unwritten_until_the_host_or_a_kernel_writes_it(load):
    kernel = load("__global__ void k(const int* x, int* y) { *y = max(x[-1], 7); }")
    memory = simulator.allocate(16).view(np.int32)
    with pytest.raises(KernelFault, match="byte 0 of argument 0 was never written"):
        kernel(memory[1:], memory[2:])
    memory[0] = -1
    kernel(memory[1:], memory[2:])
    kernel(memory[3:], memory[3:])
    assert memory[2:].tolist() == [7, 7]
    with pytest.raises(KernelFault, match="at byte -4 of argument 0, which has 16 bytes"):
        kernel(memory, memory)


def test_a_struct_may_be_stored_with_its_padding(load):
    kernel = load("""struct Pair { float value; long long index; };
    __global__ void k(Pair* y) { Pair p; p.value = 1; p.index = 2; *y = p; }""")
    pair = np.zeros(1, np.dtype([("value", "f4"), ("index", "i8")], align=True))
    kernel(pair)
    assert pair.tolist() == [(1, 2)]


def test_an_overflow_that_stays_in_bounds_wraps_with_a_warning(load):
    kernel = load("__global__ void k(int* y) {\n *y = *y * 65537; }")
    y = np.array([65536], np.int32)
    with pytest.warns(KernelWarning, match=r"kernel.cu:2: int32 overflow in 65536 \* 65537"):
        kernel(y)
    assert y == 65536


def test_a_block_must_have_registers_enough(tmp_path):
    (tmp_path / "greedy.cu").write_text("""
    template <int N> __global__ void greedy(float* y, int rounds) {
      float a[N];
      _Pragma("unroll") for (int j = 0; j < N; ++j) a[j] = y[j];
      while (rounds--) _Pragma("unroll") for (int j = 0; j < N; ++j) a[j] *= a[(j + 7) % N];
      _Pragma("unroll") for (int j = 0; j < N; ++j) y[j] = a[j];
    }""")
    kernel = Probe(ms.OpSpec("Probe"), "cuda-sim")
    problems = []
    for block in (256, (32, 32), 128):
        kernel.plan("greedy", 80, grid=1, block=block, file=tmp_path / "greedy.cu")
        (report,) = compile_kernel(kernel)
        problems.append(report.problems)
    assert 80 <= report.registers <= 128 and problems[0] == () and problems[1] == problems[2]
    assert re.match(r"greedy<80>, at .*greedy.cu:2, needs too many registers", problems[1][0])


@pytest.mark.parametrize(
    ("body", "moved"),
    [
        ("float a, b = 1, c[2] = {1, 2}, *d;", "a c d"),
        ("unsigned a; unsigned long long b; alignas(16) const char c[2]{};", "a b c"),
        ("typename V<T, 2>::type a; n::Pair<float, int> b[2][N / 2];", "a b"),
        ("if (x) { int a; } else { int b; } for (int c; ;) { int d; }", "a b d"),
        ("g([&](int) { float a[2]; });", "a"),
        ("struct A { float a[2]; void f() { int b; } }; union { int c; float d; } e;", "b"),
        ("__shared__ float a[2], b[2]; static int c, d; extern int e; typedef int f;", ""),
        ("if (x) a[0] = 1; else a[1] = 2; a * b[0] + 1; goto c; return a[0];", ""),
        ("float a[2], *b = a; int c = f<1, d, 2>(); T e; decltype(e) g = e;", ""),
        ('// int a;\n /* int b; */ puts("; int c;");\n#define D int d; \\\n int e;\n', ""),
        ("switch (x) { case 0: g(); int a; case 1: { int b; } }", "b"),
        ("if constexpr (x) { int a; } struct S { constexpr int f() { int b[1] = {}; } };", "a"),
    ],
)
def test_which_locals_are_followed(body, moved):
    text = (
        f"int outside[2];\nnamespace n {{ int inner; }}\ntemplate <class T> void f() {{ {body} }}"
    )
    tracked = track_locals(text)
    assert re.findall(r"MSOPS_SIM_LOCAL\((\w), ", tracked) == moved.split()
    assert tracked[tracked.index("int outside") :].count("\n") == text.count("\n")


def test_a_macro_may_declare_shared_memory(load):
    kernel = load("""#define SHARED __shared__ int
    __global__ void k(int* y) {
      SHARED slots[2];
      slots[threadIdx.x] = threadIdx.x + 5;
      __syncthreads();
      y[threadIdx.x] = slots[1 - threadIdx.x];
    }""")
    y = np.zeros(2, np.int32)
    kernel(y, block=(2, 1, 1))
    assert y.tolist() == [6, 5]


def test_a_kernel_whose_locals_cannot_be_followed_runs_with_a_warning(load):
    with pytest.warns(MsopsWarning, match="cannot follow the local variables"):
        kernel = load("__global__ void k(int* y) { if (*y) goto end; int a; *y = a = 3; end:; }")
    y = np.zeros(1, np.int32)
    kernel(y)
    assert y == 3


def test_the_history_of_one_launch_does_not_reach_the_next():
    for _ in range(2):
        for dtype, threads in ((np.uint8, 32), (np.float64, 7), (np.int16, 64)):
            x = np.arange(100).astype(dtype)
            name = ms.kernels.cuda_type(ms.Tensor(x).dtype)
            (y,) = run("cuda-sim", "convert", [x], [x + 1], 100, template=[name] * 2, block=threads)
            np.testing.assert_array_equal(y, x)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::msops.common.errors.MsopsWarning")
@pytest.mark.parametrize(
    "name",
    "Conv2D MaxPool MaxPoolGrad AvgPool Softmax ReduceSum Gather Transpose Concat Add".split(),  # noqa: SIM905
)
def test_built_in_kernels_pass_the_checks_that_they_are_usually_spared(monkeypatch, name):
    monkeypatch.setattr(program, "is_built_in", lambda path: False)
    monkeypatch.setattr(simulator.locals, "is_in_package", lambda file: "/simulator/" in file)
    monkeypatch.setattr(simulator.function, "_functions", {})
    check_op(getattr(ms.ops, name), backends=["cuda-sim"], dtypes=[ms.float32], quick=True)
