"""Each rule gives PyTorch's values and gradients, at kinks and ties too."""

import itertools
import math

import pytest
import torch
from torch.nn import functional as F

from msops.bridges.torch.compile.table import DRAWS, RULES
from tests.bridges.compile.single import Unsuitable, compare

pytestmark = pytest.mark.usefixtures("numpy_kernels")
aten = torch.ops.aten


def normal(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator).to(dtype).requires_grad_()


KINKS = torch.tensor(
    [-6, -3, -1, -0.5, 0, 0, 0.5, 1, 3, 6, 6], dtype=torch.float64
).requires_grad_()
IMAGE, VOLUME, SIGNAL = normal(2, 4, 6, 7), normal(2, 4, 3, 4, 5), normal(2, 4, 9)
MATRIX, VECTOR = normal(3, 4), normal(4)
TIES = torch.tensor([[1.0, 2, 2], [0, 0, -1]], requires_grad=True)
INTEGERS = torch.tensor([[-7, 0, 3], [5, -2, 9]])
BLIND = torch.tensor([[True, False, True], [False] * 3, [True] * 3])

CALLS = [
    *[(f, KINKS) for f in (F.relu, F.relu6, F.hardswish, F.hardsigmoid, F.hardtanh, F.leaky_relu)],
    *[(f, KINKS) for f in (F.elu, F.selu, F.celu, F.silu, F.mish, F.gelu, F.softplus, torch.abs)],
    (torch.clamp, KINKS, -1, 3), (torch.clamp_max, KINKS, 0), (F.threshold, KINKS, 1, 7),
    (F.relu, KINKS, True), (F.hardswish, KINKS, True), (aten.add_, MATRIX, VECTOR),
    (torch.maximum, KINKS, KINKS.flip(0)), (torch.minimum, TIES, TIES[0]),
    (torch.amax, TIES, 1), (torch.max, TIES, 1), (torch.min, TIES, 0, True), (torch.max, TIES),
    (torch.div, INTEGERS, 2), (torch.mul, INTEGERS, 0.5), (torch.floor_divide, INTEGERS, 2),
    (torch.remainder, INTEGERS, -4), (torch.sigmoid, INTEGERS), (torch.sum, INTEGERS > 0),
    (torch.mul, MATRIX.float(), VECTOR[0]),
    (torch.eq, torch.tensor([0.1]), torch.tensor(0.1, dtype=torch.float64)),
    (torch.mul, normal(64, dtype=torch.bfloat16), 1.003), (torch.pow, 2, VECTOR),
    (torch.where, BLIND, MATRIX[:, :3].float(), MATRIX[:, 1:]),
    (torch.masked_fill, MATRIX[:, :3], BLIND, -math.inf),
    (torch.cat, [MATRIX, torch.empty(0), MATRIX.float()], 1), (torch.stack, [MATRIX, MATRIX], -1),
    (torch.chunk, IMAGE, 3, -1), (torch.unbind, MATRIX, 1), (torch.roll, IMAGE, (1, -2), (2, 3)),
    (aten.unfold, IMAGE, 2, 3, 2), (aten.repeat, MATRIX, (2, 1, 3)), (aten.expand, VECTOR, (2, -1)),
    (aten.index, IMAGE, [None, INTEGERS % 4 - 2]), (F.embedding, INTEGERS % 3, MATRIX),
    (F.pixel_shuffle, IMAGE, 2), (torch.einsum, "ncw,kc->nkw", SIGNAL, MATRIX),
    (torch.var_mean, IMAGE, (1, 3)), (torch.std, IMAGE, 1), (F.normalize, MATRIX * 0),
    (F.linear, IMAGE.transpose(1, 3), MATRIX, normal(3)),
    (torch.addmm, normal(3), MATRIX, MATRIX.T),
    (F.conv1d, SIGNAL, normal(6, 2, 3), normal(6), 2, 1, 2, 2),
    (F.conv2d, IMAGE, normal(3, 4, 2, 4), None, 1, "same"),
    (F.conv3d, VOLUME, normal(2, 4, 1, 2, 3), None, (1, 2, 1), 1),
    (F.conv_transpose2d, IMAGE, normal(4, 3, 3, 2), normal(6), 2, 1, 1, 2),
    (F.max_pool2d, IMAGE.round(), 3, 2, 1, 1, True),
    (F.max_pool1d, SIGNAL, 2, None, 0, 1, False, True),
    (F.avg_pool3d, VOLUME, 2, 1, 1, False, False), (F.adaptive_avg_pool2d, IMAGE, (4, 3)),
    (F.adaptive_max_pool2d, IMAGE, 1), (F.interpolate, IMAGE, None, 1.7, "bilinear"),
    (F.interpolate, VOLUME, 6), (F.interpolate, IMAGE, (3, 9), None, "bicubic", True),
    (F.pad, IMAGE, (1, 2, 0, 3), "reflect"), (F.pad, IMAGE, (1, -2), "constant", 2.5),
    (F.batch_norm, IMAGE, torch.zeros(4).double(), torch.ones(4).double(), VECTOR, None, True, 0.3),
    (F.instance_norm, SIGNAL, torch.zeros(4).double(), torch.ones(4).double()),
    (F.group_norm, VOLUME, 2, VECTOR, VECTOR), (F.layer_norm, IMAGE, (6, 7)),
    (F.scaled_dot_product_attention, *[normal(2, 2, 3, 4)] * 3, BLIND),
    (F.scaled_dot_product_attention, *[normal(2, 2, 3, 4)] * 3, BLIND, 0.5),
    (F.dropout, IMAGE.contiguous(memory_format=torch.channels_last), 0.3), (F.dropout2d, IMAGE),
    (F.cross_entropy, MATRIX, torch.tensor([0, -100, 3])), (torch.arange, 0.5, 3, 0.25),
]  # fmt: skip


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0].__name__)
def test_msops_takes_it_and_agrees(call):
    assert not compare(*call).left


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ((torch.cumsum, MATRIX, 0), "aten.cumsum.default: msops has no such operator"),
        ((torch.mul, MATRIX, 1j), "complex"),
        ((F.interpolate, (IMAGE.abs() * 60).byte(), 3, None, "bilinear"), "upsample_bilinear2d"),
        ((aten.index, IMAGE, [INTEGERS % 2] * 2), "only a NumPy kernel"),
        ((torch.nonzero, INTEGERS), "does not run on shapes alone"),
        ((aten.t_, MATRIX), "changes the shape of a tensor in place"),
    ],
)
def test_what_it_lacks_runs_in_pytorch_with_a_reason(call, reason):
    assert any(reason in left.reason for left in compare(*call).left)


def test_a_range_of_integers_drops_its_fractions_first():
    assert not compare(torch.arange, -1.5, 7, 2.5, dtype=torch.int64).left
    compare(torch.linspace, -2.5, 4.3, 50, dtype=torch.int64)


def test_every_name_is_an_operator_of_pytorchs():
    for name in (*RULES, *DRAWS):
        namespace, packet, overload = name.split(".")
        assert overload in getattr(getattr(torch.ops, namespace), packet).overloads(), name


def opinfo_calls(dtype):
    from torch.testing._internal.common_methods_invocations import op_db

    for info in op_db:
        is_exotic = info.name.startswith(("linalg.", "fft.", "special.", "sparse.", "masked."))
        is_unset = "empty" in info.name or info.name.startswith("resize_")
        function = info.op
        if getattr(function, "__name__", "") == "<lambda>":  # It only seeds the generator.
            function = getattr(F, info.name.removeprefix("nn.functional."), None)
        if is_exotic or is_unset or dtype not in info.supported_dtypes("cpu") or not function:
            continue
        tracks = info.supports_autograd and dtype.is_floating_point
        for sample in itertools.islice(info.sample_inputs("cpu", dtype, tracks), 40):
            yield info.name, function, (sample.input, *sample.args), sample.kwargs


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", [torch.float64, torch.int64, torch.uint8, torch.bool], ids=str)
def test_pytorchs_own_samples(dtype):
    taken, wrong = set(), []
    for name, function, args, kwargs in opinfo_calls(dtype):
        try:
            if not compare(function, *args, **kwargs).left:
                taken.add(name)
        except Unsuitable:
            continue
        except Exception as error:
            wrong.append(f"{name}: {error!r:.200}")
    assert not wrong, "\n".join(wrong)
    assert len(taken) > 80
