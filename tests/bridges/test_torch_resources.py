"""The bridge uses the threads that PyTorch allows, and on a GPU the memory that PyTorch gives."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest

import msops as ms
from msops.bridges import tracing
from msops.common.cache import BoundedCache
from msops.simulator import cupy as simulated
from tests.ut.cpu.probe import run

torch = pytest.importorskip("torch")

from msops.bridges.torch import launch  # noqa: E402
from msops.bridges.torch.allocator import TorchAllocator  # noqa: E402
from msops.bridges.torch.program import program_for  # noqa: E402

STAND_IN = torch.device("cpu", 0)  # For a GPU.


def test_set_num_threads_is_obeyed_here_and_in_dataloader_workers():
    run(
        """
        import torch
        from msops.bridges.torch import wrap
        from tests.bridges import plugin

        @ms.register_kernel("BridgeExp", backend="cpu", dtypes=ms.FLOATS)
        class CountWorkers(ms.KernelMod):
            def launch(self, inputs, workspace, outputs):
                outputs[0][...] = len(visit(60, 2000)[0])

        def workers(batch=None):
            return wrap(plugin.BridgeExp())(torch.ones(1)).item()

        most = min(3, len(ms.kernels.cpu.cores.allowed_cores()))
        for count in (most, 1, most):  # The first is above OMP_NUM_THREADS, as under torchrun.
            torch.set_num_threads(count)
            assert workers() == count
        with ms.use_cores(1):
            assert workers() == 1
        loader = torch.utils.data.DataLoader(
            [0], num_workers=1, collate_fn=workers, multiprocessing_context="fork"
        )
        assert list(loader) == [1]
        """,
        MSOPS_NUM_THREADS=None,
        OMP_NUM_THREADS=1,
    )


def test_cupys_own_arrays_can_lie_in_pytorchs_memory():
    cupy = pytest.importorskip("cupy")
    allocator = TorchAllocator(cupy, STAND_IN)
    with cupy.cuda.using_allocator(allocator):
        array, empty = cupy.empty((4, 6), np.float32), cupy.empty((0, 3), np.float32)
    part = array.reshape(2, 3, 4)[1].transpose()
    whole, tensor = (allocator.tensor_of(x, torch.float32) for x in (array, part))
    whole.copy_(torch.arange(24).reshape(4, 6))
    assert whole.data_ptr() == array.data.ptr
    assert torch.equal(tensor, whole.reshape(2, 3, 4)[1].T)
    assert allocator.tensor_of(empty, torch.float32).shape == (0, 3)


def test_a_cuda_launch_uses_pytorchs_stream_and_memory(monkeypatch):
    taken, allocate = [], TorchAllocator.__call__

    def spy(allocator, size):
        taken.append(pointer := allocate(allocator, size))
        return pointer

    monkeypatch.setattr(TorchAllocator, "__call__", spy)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=77))
    monkeypatch.setattr(tracing, "_programs", BoundedCache(8))
    x, pad = torch.rand(2, 3), ms.ops.Pad(((1, 1), (1, 1)))
    with simulated.installed(), simulated.observed() as log:
        (y,) = launch.run_on_gpu(program_for(pad.bind(ms.Tensor(x.numpy()))[0]), [x], STAND_IN)
    assert torch.equal(y, torch.nn.functional.pad(x, (1, 1, 1, 1)))
    assert y.data_ptr() == taken[-1].ptr
    assert {event.stream for event in log if event.kind == "launch"} == {77}


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")
def test_a_cuda_graph_can_hold_a_launch():
    from msops.bridges.torch import wrap

    pool, x = wrap(ms.ops.MaxPool(3, 2)), torch.rand(2, 3, 9, 9, device="cuda")
    pool(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = pool(x)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(y, torch.nn.functional.max_pool2d(x, 3, 2))
