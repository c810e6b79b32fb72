import pytest
import torch

import msops as ms


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def numpy_kernels():
    """For tests of the translation, which need not wait for a compiler."""
    with ms.use_backend("reference"):
        yield
