"""Losses and their gradients on masked logits and at the limits of half types."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn import functional as F

import msops as ms
from msops import Tensor, nn, ops
from tests.st.few_compiles import every_backend, reference_unless_named  # noqa: F401

pytestmark = pytest.mark.usefixtures("reference_unless_named")

INF = np.inf
LOGITS = np.float32([[0.5, -INF, 2], [1, -INF, -1]])
PROBABILITIES = np.float32([[0.25, 0, 0.75], [1, 0, 0]])


def loss_and_slope(loss, logits, labels, scale=1):
    """The loss, and the gradient of `scale` times it."""
    logits, labels = Tensor(logits), Tensor(labels)
    value = loss(logits, labels)
    slope = ms.grad(lambda x, y: loss(x, y).astype(ms.float32) * scale)(logits, labels)
    assert value.dtype is slope.dtype is logits.dtype
    return np.float64(value.asnumpy()), np.float64(slope.asnumpy())


def in_pytorch(loss, logits, labels, scale=1, **options):
    x, y = torch.tensor(np.float64(logits), requires_grad=True), np.asarray(labels)
    value = loss(x, torch.tensor(np.int64(y) if y.dtype.kind == "i" else np.float64(y)), **options)
    (value.sum() * scale).backward()
    return value.detach().numpy(), x.grad.numpy()


def assert_same(got, wanted, rtol=2e-6, atol=1e-7):
    for ours, theirs in zip(got, wanted, strict=True):
        assert np.isfinite(theirs).all()
        assert_allclose(ours, theirs, rtol, atol)


@pytest.mark.parametrize("kind", [nn.CrossEntropyLoss, nn.SoftmaxCrossEntropyWithLogits])
@every_backend
def test_a_masked_class_or_row_with_probability_0_is_as_if_absent(backend, mode, kind):
    logits, labels = np.vstack([LOGITS, [[-INF] * 3]]), np.vstack([PROBABILITIES, [[0] * 3]])
    loss = kind(reduction="sum")
    value, slope = in_pytorch(F.cross_entropy, LOGITS[:, ::2], labels[:2, ::2], reduction="sum")
    whole = np.zeros((3, 3))
    whole[:2, ::2] = slope
    assert_same(loss_and_slope(loss, np.float32(logits), np.float32(labels)), (value, whole))


@pytest.mark.parametrize("kind", [nn.CrossEntropyLoss, nn.SoftmaxCrossEntropyWithLogits])
def test_a_masked_teacher_gets_a_finite_gradient(mode, kind):
    loss, teacher = kind(reduction="sum"), LOGITS[::-1].copy()
    got = ms.grad(lambda x: loss(Tensor(LOGITS), ops.softmax(x, 1)))(Tensor(teacher)).asnumpy()
    student = torch.tensor(np.float64(LOGITS[:, ::2]))
    _, wanted = in_pytorch(
        lambda x, _: F.cross_entropy(student, x.softmax(1), reduction="sum"), teacher[:, ::2], [0]
    )
    assert_same((got[:, ::2], got[:, 1]), (wanted, np.zeros(2)))


@pytest.mark.parametrize("smoothing", [0, 0.25, 1])
@pytest.mark.parametrize(
    "labels", [np.int32([2, 1]), PROBABILITIES + 0.125], ids=["ints", "floats"]
)
def test_a_masked_class_of_weight_0_adds_nothing(mode, smoothing, labels):
    weight = np.float32([2, 0, 0.5])
    loss = nn.CrossEntropyLoss(Tensor(weight), label_smoothing=smoothing)
    options = {"weight": torch.tensor(np.float64(weight)), "label_smoothing": smoothing}
    wanted = in_pytorch(F.cross_entropy, np.maximum(LOGITS, -1e4), labels, **options)
    assert_same(loss_and_slope(loss, LOGITS, labels), wanted)


@pytest.mark.parametrize("smoothing", [0, 0.25, 1])
def test_a_masked_class_that_has_a_share_makes_the_loss_infinite(smoothing):
    loss = nn.CrossEntropyLoss(label_smoothing=smoothing)
    assert loss(LOGITS, np.int32([1, 0])).item() == loss(LOGITS, PROBABILITIES + 1).item() == INF


@pytest.mark.parametrize("filler", [-INF, INF, np.nan])
def test_an_ignored_row_may_hold_anything(mode, filler):
    logits, labels = np.float32([[1, 2, 4], [filler] * 3]), np.int32([1, -100])
    wanted = in_pytorch(F.cross_entropy, [[1, 2, 4], [0, 0, 0]], labels, label_smoothing=0.25)
    assert_same(loss_and_slope(nn.CrossEntropyLoss(label_smoothing=0.25), logits, labels), wanted)


def test_nan_in_a_counted_row_is_not_hidden():
    logits = np.float32([[0, np.nan, 0]])
    for labels in (np.int32([0]), np.float32([[1, 0, 0]])):
        assert np.isnan(nn.CrossEntropyLoss()(logits, labels).item())


@every_backend
def test_half_squared_error_and_its_gradient_fit(backend, mode):
    x, y = np.full(1 << 17, 0.5, np.float16), np.zeros(1 << 17, np.float16)
    x[:3], y[:3] = [300, 40000, 1000], [0, 39968, -1000]
    assert_same(loss_and_slope(nn.MSELoss(), x, y), in_pytorch(F.mse_loss, x, y), 1e-3, 3e-8)
    x, y = np.full(100_000, 100, np.float16), np.zeros(100_000, np.int32)
    wanted = in_pytorch(F.mse_loss, x, np.float64(y))
    assert_same(loss_and_slope(nn.MSELoss(), x, y), wanted, 1e-3, 0)


CROSS_ENTROPIES = {
    "classes": (nn.CrossEntropyLoss, True, "mean"),
    "sparse": (lambda **more: nn.SoftmaxCrossEntropyWithLogits(True, **more), True, "mean"),
    "sparse sum": (lambda **more: nn.SoftmaxCrossEntropyWithLogits(True, **more), True, "sum"),
    "dense": (nn.SoftmaxCrossEntropyWithLogits, False, "mean"),
}


@pytest.mark.parametrize("case", CROSS_ENTROPIES)
@every_backend
def test_half_cross_entropy_keeps_small_scaled_gradients(backend, mode, case):
    make, sparse, reduction = CROSS_ENTROPIES[case]
    logits = np.float16([[17, 0], [1, 2], [0, 18], [3, 1]])
    if reduction == "mean":
        logits[3] = -60000, 60000  # This row's loss does not fit, but the mean does.
    classes = np.int32([0, 1, 1, 0])
    labels = classes if sparse else np.eye(2, dtype=np.float16)[classes]
    value, slope = loss_and_slope(make(reduction=reduction), logits, labels, 2**15)
    wanted = in_pytorch(F.cross_entropy, logits, labels, 2**15, reduction=reduction)
    others = np.arange(4), 1 - classes  # For the class itself, float32 cancels in p - 1.
    assert_same((value, slope[others]), (wanted[0], wanted[1][others]), 1e-3, 0)


@every_backend
def test_half_cross_entropy_operators_under_grad_and_vmap(backend):
    logits, dense = np.float16([[18, 0], [-60000, 60000]]), ops.SoftmaxCrossEntropyWithLogits()
    _, slope = loss_and_slope(lambda x, y: dense(x, y)[0], logits[:1], np.float16([[1, 0]]), 2**15)
    assert_allclose(slope[0, 1], 2**15 * np.exp(-18), 1e-3)
    sparse = ms.vmap(ops.SparseSoftmaxCrossEntropyWithLogits())
    assert sparse(Tensor(logits[None]), Tensor(np.int32([[0, 0]]))).tolist() == [60000]


def test_get_loss_weights_in_float32_and_leaves_out_a_weight_of_0():
    x, loss = Tensor(np.float16([40000, 0, 0, INF])), nn.LossBase()
    got = loss.get_loss(x, Tensor(np.float16([4, 1, 1, 0])))
    assert (got.item(), got.dtype) == (40000, ms.float16)
    assert loss.get_loss(x[:2], 3).item() == 60000
    assert loss.get_loss(x, 0).item() == 0


@pytest.mark.parametrize(
    ("name", "value", "refused"),
    [
        ("reduction", "sum", "max"),
        ("ignore_index", 2, 1.5),
        ("label_smoothing", 0.5, 2),
        ("weight", np.float32([1, 2, 3]), np.float32([[1]])),
    ],
)
def test_an_assigned_setting_takes_effect_or_raises(mode, name, value, refused):
    loss, batch = nn.CrossEntropyLoss(), (np.float32([[1, 2, 4], [0, 3, 1]]), np.int32([2, 0]))
    loss(*batch)
    setattr(loss, name, value)
    with pytest.raises((TypeError, ValueError), match=name):
        setattr(loss, name, refused)
    option = torch.tensor(np.float64(value)) if name == "weight" else value
    assert_allclose(
        loss(*batch).item(), in_pytorch(F.cross_entropy, *batch, **{name: option})[0], 1e-6
    )
