import ctypes
import os
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from msops.common.dtype import float64
from msops.common.errors import CompileError
from msops.common.spec import OpSpec
from msops.kernels.gpu.errors import KernelFault, LaunchError
from msops.kernels.gpu.kernel import Instantiation, record
from msops.kernels.gpu.simulator import worker
from msops.kernels.gpu.simulator.allocations import POISON
from tests.ut.gpu.harness import Probe, line_of, run


def planted(name, *extra, size=70, **plan):
    x, y = np.ones(size, np.float32), np.ones(size, np.float32)
    return run("cuda-sim", name, [x], [y], *(extra or [size]), file="planted.cu", **plan)[0]


def sums_are_right(seed=0):
    x = np.random.default_rng(seed).integers(0, 99, (2, 300)).astype(np.float64)
    (y,) = run("cuda-sim", "row_sums", [x], [np.zeros(2)], 300, template=[float64], grid=2)
    return y.tolist() == x.sum(axis=1).tolist()


DYNAMIC = {"template": ["float"], "shared_bytes": 64}
FAULTS = [
    ("reads_past_the_end", {"grid": 3}, 2, 5, r"out of bounds: read .* byte 280 .*\(input 0\)"),
    ("writes_past_the_end", {"grid": 3}, 2, 6, r"out of bounds: write .*\(output 0\)"),
    ("misaligned_vector", {}, 0, 3, "misaligned access: .*float4.* multiple of 16"),
    ("misaligned_pack", {}, 0, 3, "misaligned access: .* 8 past it"),
    ("overruns_static_shared", {}, 0, 26, "shared memory overrun: .* byte 128 .*'tile'"),
    ("overruns_a_row", {}, 0, 16, "overrun in shared or local memory: index 16"),
    ("overruns_dynamic_shared", DYNAMIC, 0, 16, "shared memory overrun: .* which has 64 bytes"),
    ("reads_stale_shared", {"grid": 2}, 1, 0, "byte 0 of the shared variable 'kept' was never"),
    ("splits_the_barrier", {}, 0, 16, "barrier that only some threads reach"),
    ("splits_the_warp", {}, 0, 0, "warp barrier that only some threads reach"),
    ("forgets_the_barrier", {}, 0, 1, r"thread \(0, 0, 0\) wrote .* no __syncthreads"),
    ("forgets_the_second_barrier", {}, 0, 1, "race in shared memory.* no __syncthreads"),
    ("writes_its_input", {}, 0, 0, "write to .* which is an input"),
    ("wild_pointer", {}, 0, 0, "in no buffer"),
    ("divides_by_zero", {}, 0, 5, "division by zero"),
    ("never_ends", {}, 0, 2, "endless loop"),
    ("exceeds_its_bounds", {}, 0, 0, "32 threads, but __launch_bounds__ allows 16"),
    ("asserts", {}, 0, 7, r"assert\(threadIdx.x != 7\) failed"),
]


@pytest.mark.parametrize(
    ("name", "plan", "block", "thread", "cause"), FAULTS, ids=[f[0] for f in FAULTS]
)
def test_a_fault_names_its_cause_and_place(monkeypatch, name, plan, block, thread, cause):
    monkeypatch.setenv("MSOPS_SIMULATOR_TIMEOUT", "0.2")
    with pytest.raises(KernelFault, match=cause) as caught:
        planted(name, **plan)
    fault, line = caught.value, line_of("planted.cu", name)
    assert (fault.block, fault.thread, fault.location) == ((block, 0, 0), (thread, 0, 0), line)
    assert f"block ({block}, 0, 0), thread ({thread}, 0, 0), at {line}:" in str(fault)
    assert fault.kernel.startswith(name) and f"'{fault.kernel}'" in str(fault)
    assert sums_are_right()


def test_endless_recursion():
    with pytest.raises(KernelFault, match=r"'recurses', block .* stack overflow"):
        planted("recurses")


def test_an_output_that_is_never_written():
    message = r"'skips_the_tail': output never written: .* 6 of the 70 .* output 0, .* at \(64,\)"
    with pytest.raises(KernelFault, match=message) as caught:
        planted("skips_the_tail", grid=3)
    line = line_of("planted.cu", "skips_the_tail")
    assert str(caught.value).endswith(f"by block (1, 0, 0), thread (31, 0, 0), at {line}.")


def test_written_values_that_look_like_the_poison_pass():
    x = np.full(64, POISON, np.uint32).view(np.float32)
    (y,) = run("cuda-sim", "skips_the_tail", [x], [np.zeros_like(x)], 64, file="planted.cu", grid=2)
    assert y.tobytes() == x.tobytes()


def test_a_barrier_does_not_wait_for_threads_that_have_returned():
    assert planted("returns_before_the_barrier", size=20).tolist() == [1] * 20


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ([70, 1], "takes 3, but got 4"),
        ([np.int64(70)], r"argument 2 must be a scalar int32, but got a scalar int64 \(8 bytes\)"),
        ([np.float32(70)], "must be a scalar int32, but got a scalar float32"),
        ([70.0], "must be a scalar int32, but got 70.0"),
        ([2**31], "must be a scalar int32, but got 2147483648"),
        ([None], "must be a scalar int32, but got None"),
        ([np.zeros(1, np.int32)], "must be a scalar int32, but got a numpy array of int32"),
    ],
)
def test_scalars_must_match_the_signature(extra, message):
    with pytest.raises(LaunchError, match=f"kernel 'skips_the_tail': .*{message}"):
        planted("skips_the_tail", *extra)


def test_arrays_and_structs_must_match_the_signature():
    x = np.zeros(32, np.int32)
    with pytest.raises(LaunchError, match=r"0 must be an array of float32, but got .* of int32"):
        run("cuda-sim", "halve", [x], [np.zeros(128, np.float32)])
    for struct in (record(np.int32(1), np.float64(2)), bytes(16)):
        with pytest.raises(LaunchError, match="struct of 148 bytes, but got a struct of 16 bytes"):
            run("cuda-sim", "divide", [x], [x.copy(), x.copy()], struct, template=["int"])
    with pytest.raises(TypeError, match="each field must have a NumPy type"):
        record(1)


def test_a_ctypes_structure_passes_as_a_struct():
    class Divisions(ctypes.Structure):
        _fields_ = (("count", ctypes.c_short), ("by", ctypes.c_int * 36))

    x = np.arange(32, dtype=np.int32)
    by_four = Divisions(1, (4, 1, 2))
    results = run("cuda-sim", "divide", [x], [x.copy(), x.copy()], by_four, template=["int"])
    np.testing.assert_array_equal(results, np.divmod(x, 4))


def test_a_struct_changed_between_launches_is_read_again():
    kernel = Probe(OpSpec("Probe"), "cuda-sim")
    divide = kernel.plan("divide", "int", grid=1, block=1)
    x, quotient, remainder = (np.full(1, 30, np.int32) for _ in range(3))
    divisions = np.zeros(1, [("count", "i4"), ("by", "i4", 36)])[0]
    for shift in (1, 3):
        divisions["count"], divisions["by"][:3] = 1, (1 << shift, 1, shift)
        divide(x, quotient, remainder, divisions)
        assert quotient == 30 >> shift


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({"block": 1025}, "'block'"),
        ({"block": (32, 33)}, "at most 1024 threads"),
        ({"block": (1, 1, 65)}, "'block'"),
        ({"block": 0}, "'block'"),
        ({"grid": 2**31}, "'grid'"),
        ({"grid": (1, 65536)}, "'grid'"),
        ({"grid": (1, 1, 65536)}, "'grid'"),
        ({"grid": (1, 1, 1, 1)}, "'grid'"),
        ({"grid": -1}, "'grid'"),
        ({"grid": 2.5}, "'grid'"),
        ({"shared_bytes": 227 * 1024 - 255}, "'shared_bytes' must be from 0 to 232192"),
    ],
)
def test_launch_limits(cuda, plan, message):
    kernel = Probe(OpSpec("Probe"), cuda)
    if "shared_bytes" in plan and kernel.device.arch != 90:
        pytest.skip("the limit is an H100's")
    with pytest.raises(LaunchError, match=f"For the kernel 'row_sums<double>', .*{message}"):
        kernel.plan("row_sums", float64, **{"grid": 1, **plan})


def test_static_shared_memory_stops_at_48_kb():
    assert planted("hoards_shared", size=32, template=[12288]).tolist() == [1] * 32
    with pytest.raises(CompileError, match="49156 bytes of static shared memory"):
        planted("hoards_shared", template=[12289])


def test_an_empty_grid_launches_nothing(capsys):
    run("cuda-sim", "greets", [], [], None, 1.0, True, grid=(3, 0))
    assert capsys.readouterr().out == ""


def test_printf(capsys):
    run("cuda-sim", "greets", [], [], None, 1.5, True, block=2)
    assert capsys.readouterr().out == "thread 0 has 1.5!\nthread 1 has 1.5!\n"


def test_an_edited_header_is_rebuilt(tmp_path):
    path = tmp_path / "constant.cu"
    path.write_text('#include "value.cuh"\nextern "C" __global__ void put(int* y) { *y = VALUE; }')
    for value in (1, 23):
        (tmp_path / "value.cuh").write_text(f"#define VALUE {value}")
        assert run("cuda-sim", "put", [], [np.zeros(1, np.int32)], file=path, block=1) == [value]


def test_a_class_that_lists_instantiations_must_list_all():
    class Listing(Probe):
        @classmethod
        def instantiations(cls):
            return [Instantiation("row_sums", [float64])]

    kernel = Listing(OpSpec("Probe"), "cuda-sim")
    kernel.plan("row_sums", float64, grid=1)
    assert kernel.variant == "row_sums<double>" and "__global__ void halve" in kernel.source
    with pytest.raises(LookupError, match=re.escape("must list row_sums<int>")):
        kernel.plan("row_sums", "int", grid=1)


def test_threads_launch_at_once_and_a_fault_stays_with_its_own():
    def work(seed):
        if seed % 8 == 3:
            with pytest.raises(KernelFault):
                planted("wild_pointer")
        return sums_are_right(seed)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(32)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_and_its_parent_launch_at_once():
    assert sums_are_right()
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if all(map(sums_are_right, range(20))) else 1)
        finally:
            os._exit(2)
    assert all(map(sums_are_right, range(20, 40)))
    assert os.waitpid(child, 0)[1] == 0


def test_ctrl_c_ends_a_long_launch_and_its_process(monkeypatch):
    monkeypatch.setenv("MSOPS_SIMULATOR_TIMEOUT", "60")
    assert sums_are_right()
    next_worker = worker._idle[-1]

    def interrupt():
        while next_worker in worker._idle:
            time.sleep(0.01)
        time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            planted("never_ends")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert next_worker._process.poll() is not None
    assert sums_are_right()
