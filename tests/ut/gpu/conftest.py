import pytest

from msops.common import context, errors
from msops.kernels.gpu.backend import gpu_available
from msops.simulator import cupy as simulated


@pytest.fixture(params=["cuda-sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def cuda(request):
    """The name of each back end that runs CUDA."""
    if request.param == "cuda" and not gpu_available():
        pytest.skip("CuPy finds no GPU")
    return request.param


@pytest.fixture
def cupy(monkeypatch):
    """The simulated one, with two GPUs of 1 GiB. NVRTC still compiles every kernel."""
    monkeypatch.setattr(errors, "_warned", {})
    for name in ("mode", "device_target", "device_id", "cuda_graphs"):
        monkeypatch.setattr(context.settings, name, getattr(context.settings, name))
    with simulated.installed(devices=2, memory=1 << 30) as module:
        yield module


@pytest.fixture
def log(cupy):
    """Each thing that is asked of the simulated GPUs, with its device and stream."""
    with simulated.observed() as actions:
        yield actions


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def any_cupy(request):
    return request.getfixturevalue("cupy" if request.param == "simulated" else "real_cupy")


@pytest.fixture
def real_cupy():
    if not gpu_available():
        pytest.skip("CuPy finds no GPU")
    import cupy

    return cupy
