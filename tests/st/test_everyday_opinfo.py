"""mint's activations, losses and functions of tensors on PyTorch's own samples."""

import numpy as np
import pytest

import msops as ms
from msops import mint

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow

FUNCTIONAL = """
binary_cross_entropy binary_cross_entropy_with_logits celu cross_entropy elu gelu glu hardshrink
hardsigmoid hardswish hardtanh huber_loss l1_loss leaky_relu linear logsigmoid mish mse_loss
nll_loss prelu relu relu6 selu silu smooth_l1_loss softmin softplus softshrink softsign threshold
"""
OF_TENSORS = """
all any argmin ceil chunk cumsum erfc expm1 flip floor log1p logsumexp masked_fill movedim narrow
repeat_interleave roll rsqrt sort split std t tile topk tril triu trunc unbind var
"""
NAMES = [*(f"nn.functional.{name}" for name in FUNCTIONAL.split()), *OF_TENSORS.split()]


def converted(value):
    if isinstance(value, torch.dtype):
        return getattr(ms, str(value).removeprefix("torch."))
    return ms.Tensor(value.detach().numpy()) if isinstance(value, torch.Tensor) else value


def listed(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def compare(info, sample):
    function = eval(f"mint.{info.name}", {"mint": mint})
    args, kwargs = (
        [*map(converted, sample.args)],
        {k: converted(v) for k, v in sample.kwargs.items()},
    )
    x, note = converted(sample.input), str(sample.summary())
    wanted = listed(info.op(sample.input, *sample.args, **sample.kwargs))
    for ours, theirs in zip(listed(function(x, *args, **kwargs)), wanted, strict=True):
        np.testing.assert_allclose(
            ours.asnumpy(), theirs.detach().numpy(), 1e-7, 1e-9, err_msg=note, strict=True
        )
    if wanted and wanted[0].requires_grad and wanted[0].isfinite().all():
        seed = torch.rand_like(wanted[0])
        got = ms.grad(lambda x: (listed(function(x, *args, **kwargs))[0] * converted(seed)).sum())
        (gradient,) = torch.autograd.grad(wanted[0], sample.input, seed)
        np.testing.assert_allclose(got(x).asnumpy(), gradient, 1e-7, 1e-9, err_msg=note)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", NAMES)
def test_no_result_differs(name):
    from torch.testing._internal.common_methods_invocations import op_db

    torch.manual_seed(0)
    info = next(info for info in op_db if info.name == name)
    samples = list(info.sample_inputs("cpu", torch.float64, requires_grad=True))
    assert samples
    with ms.use_backend("reference"):
        for sample in samples:
            compare(info, sample)
