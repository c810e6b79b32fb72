import pytest

from msops.kernels.gpu.backend import gpu_available


@pytest.fixture(params=["cuda-sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def cuda(request):
    """The name of each back end that runs CUDA."""
    if request.param == "cuda" and not gpu_available():
        pytest.skip("CuPy finds no GPU")
    return request.param
