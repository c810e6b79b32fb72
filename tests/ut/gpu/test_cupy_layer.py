"""The layer that calls CuPy, against the simulated one."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import msops as ms
from msops.common.errors import BackendError
from msops.kernels.gpu.backend import gpu_available
from tests.ut.gpu.harness import run

X = np.arange(6, dtype=np.float32).reshape(2, 3)
PADDED = np.pad(X, 1).tolist()


def pad(x):
    return ms.ops.Pad(((1, 1), (1, 1)))(x)


def events(log, *kinds):
    return [event for event in log if event.kind in kinds]


def places(log):
    return {(event.device, event.stream) for event in log}


def test_cupy_arrays_pass_in_and_out_with_no_copy_and_no_wait(cupy, log):
    x = cupy.asarray(X)
    log.clear()
    y = pad(x)
    assert [event[:2] for event in log] == [
        ("allocate", 80),
        ("launch", "pad<msops::Bytes<4>, int>"),
    ]
    assert isinstance(y._data, cupy.ndarray) and y.tolist() == PADDED


def test_the_gpu_target_uploads_host_tensors_without_waiting(cupy, log):
    ms.set_context(device_target="GPU")
    y = pad(ms.Tensor.from_numpy(X.astype(">f4")[::-1])) * 2.0 + ms.Tensor(1.0)
    assert isinstance(y._data, cupy.ndarray) and events(log, "read", "synchronize") == []
    assert y.tolist() == (np.pad(X[::-1], 1) * 2 + 1).tolist()


def test_a_strided_or_misaligned_array_is_copied_on_the_device(cupy, log):
    transposed, shifted = cupy.asarray(X.T.copy()).transpose(), cupy.asarray(np.append(X[0, :1], X))
    log.clear()
    results = [pad(transposed), pad(shifted[1:].reshape(2, 3))]
    assert events(log, "read", "upload") == []
    assert [y.tolist() for y in results] == [PADDED, PADDED]


@pytest.mark.parametrize("call", [pad, ms.jit(lambda x: pad(x + 0))], ids=["pynative", "graph"])
def test_work_goes_to_the_inputs_device_and_its_current_stream(cupy, log, call):
    with cupy.cuda.Device(1):
        x, stream = cupy.asarray(X), cupy.cuda.Stream()
        stream.use()
    with cupy.cuda.Stream():
        log.clear()
        y = call(x)
        assert places(log) == {(1, stream.ptr)} and cupy.cuda.runtime.getDevice() == 0
    assert y._data.device.id == 1 and y.tolist() == PADDED


def test_host_tensors_go_to_the_chosen_device_or_else_the_current_one(cupy):
    ms.set_context(device_target="GPU")
    with cupy.cuda.Device(1):
        assert pad(X)._data.device.id == 1
    assert pad(X)._data.device.id == 0
    ms.set_context(device_id=1)
    assert pad(X)._data.device.id == 1
    ms.set_context(device_id=2)
    with pytest.raises(ValueError, match="'device_id' must be below 2"):
        pad(X)


def test_mixed_devices_are_refused_before_any_work(cupy, log):
    x = cupy.asarray(X)
    with cupy.cuda.Device(1):
        indices = cupy.asarray(np.zeros(2, np.int32))
    log.clear()
    with pytest.raises(ValueError, match="one GPU, but got some on device 0 and some on device 1"):
        ms.ops.gather(x, indices, 0)
    assert log == []


class ForeignStream:
    def __cuda_stream__(self):
        return 0, 1234


def test_an_executor_uses_the_stream_and_the_workspace_that_it_is_given(cupy, log):
    x, y = cupy.asarray(X.T.copy()).transpose(), cupy.empty((4, 5), np.float32)
    executor = ms.prepare(ms.ops.Pad(((1, 1), (1, 1))), x, out=y)
    workspace, own = cupy.empty(executor.workspace_size, np.uint8), cupy.cuda.Stream()
    for stream, handle in [(own, own.ptr), (ForeignStream(), 1234), (77, 77), (None, 0)]:
        log.clear()
        executor.run(workspace, stream)
        assert places(log) == {(0, handle)} and events(log, "allocate", "read", "synchronize") == []
        assert events(log, "launch") and y.tolist() == PADDED
        y.fill(-1)
    with cupy.cuda.Device(1):
        elsewhere = cupy.cuda.Stream()
    with pytest.raises(ValueError, match="'stream' must be on the tensors' device, 0"):
        executor.run(workspace, elsewhere)
    with pytest.raises(TypeError, match="'stream' must be a CuPy stream"):
        executor.run(workspace, "default")


def test_gather_takes_its_workspace_from_the_pool_and_reads_only_its_flag(cupy, log):
    x, indices = cupy.asarray(X), cupy.asarray(np.array([1, -2]))
    log.clear()
    y = ms.ops.gather(x, indices, 0)
    assert [event.what for event in events(log, "allocate")] == [24, 64]
    assert [event.what for event in events(log, "read")] == [8]
    assert y.tolist() == X[::-1].tolist()
    with pytest.raises(RuntimeError, match=r"should be in the range \[-2, 2\), but got 2"):
        ms.ops.gather(x, cupy.asarray(np.array([0, 2])), 0)


def test_empty_work_launches_nothing(cupy, log):
    assert ms.ops.Pad(((0, 0), (1, 1)))(cupy.empty((0, 3), np.float32)).shape == (0, 5)
    run("cuda", "greets", [], [], None, 1.0, True, grid=0)
    assert events(log, "launch") == []


def test_shared_memory_beyond_48_kb_is_asked_for_on_each_device(cupy):
    x = np.arange(15000, dtype=np.float32)
    for device in (0, 1):
        with cupy.cuda.Device(device):
            (y,) = run("cuda", "reverse", [x], [np.zeros_like(x)], x.size, shared_bytes=x.nbytes)
        np.testing.assert_array_equal(y, x[::-1])


def test_an_output_larger_than_the_device_is_refused(cupy):
    with pytest.raises(MemoryError, match=r"only 1\.0 GiB"):
        ms.ops.Pad(((0, 2**15), (0, 2**15)))(cupy.asarray(X))


def test_sync_waits_for_the_current_stream(cupy, log):
    from msops.runtime.executor import synchronize

    with ms.use_backend("cuda"), cupy.cuda.Stream() as stream:
        synchronize()
    assert log == [("synchronize", None, 0, stream.ptr)]


def test_without_a_gpu_the_error_names_the_ways_out(cupy):
    def no_driver():
        raise RuntimeError("cudaErrorInsufficientDriver")

    cupy.cuda.runtime.getDeviceCount = no_driver
    assert not gpu_available()
    ways = r"InsufficientDriver.*device_target='CPU'.*cuda-sim.*cupy-cuda13x"
    with pytest.raises(BackendError, match=ways):
        ms.set_context(device_target="GPU")
    assert ms.get_context("device_target") == "CPU"


def test_the_simulator_imports_neither_cupy_nor_nvrtc():
    code = (
        "import sys, numpy, msops\n"
        "with msops.use_backend('cuda-sim'): msops.ops.Pad(((1, 1),))(numpy.ones(1, 'f'))\n"
        "assert not {'cupy', 'cuda.pathfinder'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(ms.__file__).parents[1])
