"""mint's convolution, pooling, padding and unfold on the samples that PyTorch tests its own on."""

import numpy as np
import pytest

import msops as ms
from msops import mint

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow

RANKED = ("conv", "conv_transpose", "max_pool", "avg_pool", "max_unpool")
NAMES = ["pad", "unfold", *(f"{kind}{rank}d" for kind in RANKED for rank in (1, 2, 3))]


def converted(value):
    return ms.Tensor(value.detach().numpy()) if isinstance(value, torch.Tensor) else value


def compare(info, function, sample):
    args, kwargs = map(converted, sample.args), {k: converted(v) for k, v in sample.kwargs.items()}
    args, x, note = list(args), converted(sample.input), str(sample.summary())
    pair = info.op(sample.input, *sample.args, **sample.kwargs), function(x, *args, **kwargs)
    expected, found = (y if isinstance(y, tuple) else (y,) for y in pair)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours.asnumpy(), theirs.detach(), 1e-9, 1e-9, err_msg=note)
        assert ours.shape == theirs.shape
    seed = torch.rand_like(expected[0])

    def loss(x):
        y = function(x, *args, **kwargs)
        return ((y[0] if isinstance(y, tuple) else y) * converted(seed)).sum()

    (gradient,) = torch.autograd.grad(expected[0], sample.input, seed)
    np.testing.assert_allclose(ms.grad(loss)(x).asnumpy(), gradient, 1e-9, 1e-9, err_msg=note)


@pytest.mark.parametrize("name", NAMES)
def test_no_result_differs(name):
    from torch.testing._internal.common_methods_invocations import op_db

    torch.manual_seed(0)
    infos = [info for info in op_db if info.name == f"nn.functional.{name}"]
    assert infos
    for info in infos:
        samples = list(info.sample_inputs("cpu", torch.float64, requires_grad=True))
        with ms.use_backend("cpu" if name == "pad" else "reference"):
            for sample in samples:
                compare(info, getattr(mint.nn.functional, name), sample)
