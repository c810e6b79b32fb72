"""mint's normalizations and attention on the samples that PyTorch tests its own on."""

import numpy as np
import pytest

import msops as ms
from msops import mint

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow

NAMES = [
    "batch_norm", "group_norm", "instance_norm", "layer_norm", "local_response_norm", "normalize",
    "rms_norm", "scaled_dot_product_attention",
]  # fmt: skip


def converted(value):
    return ms.Tensor(value.detach().numpy()) if isinstance(value, torch.Tensor) else value


def compare(name, sample):
    theirs, ours = (getattr(library.nn.functional, name) for library in (torch, mint))
    args, note = [sample.input, *sample.args], str(sample.summary())
    kwargs = {k: v for k, v in sample.kwargs.items() if k != "dropout_p"}  # Draws differ.
    given = [*args, *kwargs.values()]
    followed = [i for i, x in enumerate(given) if getattr(x, "requires_grad", False)]
    tensors = list(map(converted, given))

    def call(*chosen):
        replaced = dict(zip(followed, chosen, strict=True))
        values = [replaced.get(i, x) for i, x in enumerate(tensors)]
        return ours(*values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True)))

    def assert_same(found, expected):
        assert found.shape == expected.shape, note
        np.testing.assert_allclose(found.asnumpy(), expected.detach(), 1e-8, 1e-8, err_msg=note)

    y, inputs = theirs(*args, **kwargs), [tensors[i] for i in followed]
    assert_same(call(*inputs), y)
    for found, expected in zip(tensors, given, strict=True):  # The running statistics.
        if isinstance(found, ms.Tensor) and y.numel():
            assert_same(found, expected)
    seed = torch.rand_like(y)
    wanted = torch.autograd.grad(y, [given[i] for i in followed], seed, materialize_grads=True)
    found = ms.ops.GradOperation(get_all=True, sens_param=True)(call)(*inputs, converted(seed))
    for gradient, expected in zip(found, wanted, strict=True):
        if y.numel():
            assert_same(gradient, expected)
        else:  # A sum of nothing, for which PyTorch may give NaN.
            assert not gradient.asnumpy().any(), note


@pytest.mark.parametrize("name", NAMES)
def test_no_result_differs(name):
    from torch.testing._internal.common_methods_invocations import op_db

    torch.manual_seed(0)
    info = next(info for info in op_db if info.name == f"nn.functional.{name}")
    samples = list(info.sample_inputs("cpu", torch.float64, requires_grad=True))
    assert samples
    with ms.use_backend("cpu" if name in (*NAMES[:4], "rms_norm") else "reference"):
        for sample in samples:
            if name == "batch_norm" and sample.input.shape == (0,):  # A listed difference.
                with pytest.raises(ValueError, match="rank 2 or more"):
                    compare(name, sample)
            else:
                compare(name, sample)
