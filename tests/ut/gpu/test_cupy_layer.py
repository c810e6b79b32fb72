"""The layer that calls CuPy, against the simulated one."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import msops as ms
from msops.common.errors import BackendError
from msops.kernels.gpu.backend import gpu_available
from msops.simulator import cupy as simulated
from msops.simulator.cupy import machine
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


@pytest.mark.parametrize("target", ["CPU", "GPU"])
def test_a_graph_runs_where_its_parameters_are(cupy, log, target):
    ms.set_context(device_target=target)
    with cupy.cuda.Device(1):
        weight = ms.Parameter(cupy.asarray(X))
    log.clear()
    y = ms.jit(lambda x: x * weight + X)(X)
    assert places(log) == {(1, 0)} and y._data.device.id == 1
    assert y.tolist() == (X * X + X).tolist()


def test_a_graph_follows_a_parameter_that_has_moved(cupy):
    ms.set_context(device_target="GPU")
    weight = ms.Parameter(X)
    scaled = ms.jit(lambda x: x * weight)
    ms.explain(scaled, X)
    with cupy.cuda.Device(1):
        weight + cupy.asarray(X)
    assert scaled(X)._data.device.id == 1
    with pytest.raises(ValueError, match="must be on one GPU"):
        scaled(cupy.asarray(X))


def prepared_pad(x):
    return ms.prepare(ms.ops.Pad(((1, 1), (1, 1))), ms.Parameter(X)).run


def graph_with_a_constant(x):
    compiled = ms.jit(lambda x: x + X)
    compiled(x)
    return lambda: compiled(x)


def resize_with_tables(x):
    def resize():
        return ms.ops.interpolate(x.reshape(1, 1, 2, 3), size=(3, 7), mode="bilinear")

    resize()
    return resize


@pytest.mark.parametrize("make", [prepared_pad, graph_with_a_constant, resize_with_tables])
def test_a_launch_on_another_stream_waits_for_the_uploads(cupy, log, make):
    ms.set_context(device_target="GPU")
    x = cupy.asarray(X)
    with cupy.cuda.Stream() as first:
        log.clear()
        launch = make(x)
    last_upload = max(i for i, event in enumerate(log) if event.kind == "upload")
    marks = {e.what for e in events(log[last_upload:], "record") if e.stream == first.ptr}
    with cupy.cuda.Stream() as second:
        log.clear()
        launch()
        before = events(log, "wait", "launch")[0]
        assert (before.kind, before.stream) == ("wait", second.ptr) and before.what in marks
        log.clear()
        launch()
        assert events(log, "wait", "synchronize") == []


def test_pinned_memory_may_be_reused_at_once(cupy, log):
    import cupyx

    ms.set_context(device_target="GPU")
    pinned, weight = cupyx.empty_pinned(X.shape, X.dtype), ms.Parameter(cupy.asarray(-X))
    pinned[...] = X
    results = [pad(pinned), ms.jit(pad)(pinned), ms.prepare(ms.ops.Neg(), pinned).run()]
    ms.ops.assign(weight, ms.Tensor.from_numpy(pinned))
    assert len(events(log, "upload")) >= 4 and events(log, "borrow") == []
    assert [y.tolist() for y in (*results, weight)] == [PADDED, PADDED, (-X).tolist(), X.tolist()]
    cupy.asarray(pinned)
    assert events(log, "borrow")


PRODUCTS = [
    ((3, 40), (40, 5)), ((1, 40), (40, 1)), ((2, 3, 40), (2, 40, 5)), ((2, 3, 40), (40, 5)),
    ((2, 1, 3, 40), (4, 40, 5)), ((2, 4, 1, 40), (2, 4, 40, 1)),
]  # fmt: skip


@pytest.mark.parametrize("dtype", [ms.float16, ms.bfloat16], ids=str)
@pytest.mark.parametrize("flips", [(False, False), (True, False), (False, True), (True, True)])
def test_a_half_product_is_not_widened(any_cupy, dtype, flips):
    rng = np.random.default_rng(0)
    for shapes in PRODUCTS:
        a, b = (rng.integers(-2, 3, shape).astype(dtype.numpy) for shape in shapes)
        given = [x.swapaxes(-1, -2).copy() if t else x for x, t in zip((a, b), flips, strict=True)]
        given = list(map(any_cupy.asarray, given))
        with simulated.observed() as log:
            y = ms.ops.BatchMatMul(*flips)(*given)
        assert {event.what for event in events(log, "compute")} <= {"matmul"}
        assert len(events(log, "allocate")) <= 1
        assert y.dtype is dtype and y.tolist() == (a.astype(float) @ b.astype(float)).tolist()


def test_bfloat16_is_widened_where_cublas_lacks_it(cupy, log, monkeypatch):
    monkeypatch.setattr(machine, "DEVICE", machine.DEVICE._replace(arch=75))
    x = cupy.asarray(X.astype(ms.bfloat16.numpy))
    assert ms.ops.MatMul(transpose_b=True)(x, x).tolist() == (X @ X.T).tolist()
    assert "astype" in {event.what for event in events(log, "compute")}
