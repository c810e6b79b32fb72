import pytest

from msops.kernels.gpu.backend import gpu_available
from tests.ut.gpu import cupy_double


@pytest.fixture(params=["cuda-sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def cuda(request):
    """The name of each back end that runs CUDA."""
    if request.param == "cuda" and not gpu_available():
        pytest.skip("CuPy finds no GPU")
    return request.param


@pytest.fixture(params=["double", pytest.param("real", marks=pytest.mark.gpu)])
def any_cupy(request):
    """CuPy on a real GPU, or else its double."""
    if request.param == "double":
        with cupy_double.installed() as cupy:
            yield cupy
    else:
        yield request.getfixturevalue("real_cupy")


@pytest.fixture
def real_cupy():
    if not gpu_available():
        pytest.skip("CuPy finds no GPU")
    import cupy

    return cupy
