import pytest

import msops as ms
from msops.common.errors import BackendError
from msops.kernels.backend import get_backend, use_backend
from tests.skips import pytest_make_collect_report, pytest_runtest_makereport  # noqa: F401


@pytest.fixture(
    params=["reference", "cpu", "cuda-sim", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def backend(request):
    """Runs the test once on each back end. Only a missing GPU is a reason to skip."""
    if request.param == "cuda":
        try:
            get_backend("cuda")
        except BackendError as error:
            pytest.skip(str(error))
    with use_backend(request.param):
        yield request.param


@pytest.fixture(params=["pynative", "graph"])
def mode(request):
    """Runs the test once in each mode. Graph mode compiles Cells and `grad` functions."""
    ms.set_context(mode=ms.GRAPH_MODE if request.param == "graph" else ms.PYNATIVE_MODE)
    yield request.param
    ms.set_context(mode=ms.PYNATIVE_MODE)
