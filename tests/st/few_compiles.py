"""For tests of Python logic, which would otherwise spend their time compiling operators."""

from contextlib import nullcontext

import pytest

import msops as ms

every_backend = pytest.mark.parametrize(
    "backend",
    [
        "reference",
        "cpu",
        pytest.param("cuda-sim", marks=pytest.mark.slow),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ],
    indirect=True,
)


@pytest.fixture
def reference_unless_named(request):
    with ms.use_backend("reference") if "backend" not in request.fixturenames else nullcontext():
        yield
