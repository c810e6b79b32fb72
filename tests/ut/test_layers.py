"""Layers, losses and whole training steps, against PyTorch."""

import numpy as np
import pytest

import msops as ms
from msops import nn

torch = pytest.importorskip("torch")
F = torch.nn.functional


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def assert_same_with_gradient(ours, theirs, x, *others):
    leaf = torch.tensor(x, requires_grad=True)
    expected = theirs(leaf, *map(torch.tensor, others))
    expected.sum().backward()
    y, dx = ms.value_and_grad(ours)(*map(ms.Tensor, (x, *others)))
    np.testing.assert_allclose(y.asnumpy(), expected.detach().numpy(), atol=1e-12, strict=True)
    np.testing.assert_allclose(dx.asnumpy(), leaf.grad.numpy(), atol=1e-12)


@pytest.mark.parametrize("shape", [(4,), (5, 4), (2, 3, 4), (0, 2, 4)])
def test_dense(mode, shape):
    layer = nn.Dense(4, 3, activation="relu", dtype=ms.float64)
    weight, bias = (torch.tensor(p.asnumpy()) for p in layer.trainable_params())
    assert_same_with_gradient(layer, lambda x: F.linear(x, weight, bias).relu(), normal(*shape))


def test_pad_flatten_and_identity(mode):
    net = nn.SequentialCell([nn.Pad(((0, 0), (1, 0), (2, 3))), nn.Identity(), nn.Flatten()])
    assert_same_with_gradient(net, lambda x: F.pad(x, (2, 3, 1, 0)).flatten(1), normal(2, 3, 4))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_simple_losses(mode, reduction):
    x, classes = normal(5, 4), np.array([0, 3, 1, 1, 2])

    def entropy(logits, labels):
        return F.cross_entropy(logits, labels, reduction=reduction)

    odds = np.random.default_rng(1).dirichlet(np.ones(4), 5)
    assert_same_with_gradient(
        nn.SoftmaxCrossEntropyWithLogits(True, reduction), entropy, x, classes
    )
    assert_same_with_gradient(nn.SoftmaxCrossEntropyWithLogits(False, reduction), entropy, x, odds)
    assert_same_with_gradient(nn.MSELoss(reduction), torch.nn.MSELoss(reduction=reduction), x, odds)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(("weighted", "smoothing"), [(False, 0.0), (True, 0.2)])
@pytest.mark.parametrize("shape", [(4,), (6, 4), (2, 4, 3)])
def test_cross_entropy(mode, shape, weighted, smoothing, reduction):
    random, weight = np.random.default_rng(0), np.array([1.0, 2.0, 0.5, 3.0])
    options = {"reduction": reduction, "label_smoothing": smoothing}
    ours = nn.CrossEntropyLoss(ms.Tensor(weight) if weighted else None, **options)
    theirs = torch.nn.CrossEntropyLoss(torch.tensor(weight) if weighted else None, **options)
    classes = np.array(2)
    if len(shape) > 1:
        classes = np.array([0, 3, -100, 1, 2, 3]).reshape(shape[:1] + shape[2:])
    assert_same_with_gradient(ours, theirs, normal(*shape), classes)
    assert_same_with_gradient(ours, theirs, normal(*shape), random.uniform(size=shape))


@pytest.mark.parametrize("label", [-1, 4])
@pytest.mark.parametrize(
    "loss", [nn.CrossEntropyLoss(), nn.SoftmaxCrossEntropyWithLogits(sparse=True)]
)
def test_a_label_that_is_no_class_raises(mode, loss, label):
    with pytest.raises(RuntimeError, match="range"):
        loss(ms.Tensor(normal(2, 4)), ms.Tensor([0, label]))


@pytest.mark.parametrize("sens", [None, 16.0])
def test_training_follows_pytorch(mode, sens):
    ms.set_seed(0)
    ours = nn.SequentialCell(
        nn.Conv2d(2, 4, 3, pad_mode="valid", dtype=ms.float64),
        nn.BatchNorm2d(4, dtype=ms.float64),
        nn.ReLU(),
        nn.MaxPool2d(2, 2),
        nn.Flatten(),
        nn.Dense(16, 3, dtype=ms.float64),
    )
    layers = torch.nn
    theirs = layers.Sequential(
        *(layers.Conv2d(2, 4, 3, bias=False), layers.BatchNorm2d(4), layers.ReLU()),
        *(layers.MaxPool2d(2), layers.Flatten(), layers.Linear(16, 3)),
    ).double()
    pairs = list(zip(ours.trainable_params(), theirs.parameters(), strict=True))
    for mine, other in pairs:
        other.data = torch.tensor(mine.asnumpy())
    optimizer = nn.Momentum(ours.trainable_params(), 0.125, 0.75, loss_scale=sens or 1.0)
    step = nn.TrainOneStepCell(nn.WithLossCell(ours, nn.CrossEntropyLoss()), optimizer, sens)
    step.set_train()
    peer = torch.optim.SGD(theirs.parameters(), 0.125, 0.75)
    for seed in range(3):
        x, labels = normal(5, 2, 6, 6, seed=seed), np.array([0, 1, 2, 1, seed])
        peer.zero_grad()
        expected = F.cross_entropy(theirs(torch.tensor(x)), torch.tensor(labels))
        expected.backward()
        peer.step()
        assert step(ms.Tensor(x), ms.Tensor(labels)).item() == pytest.approx(expected.item(), 1e-11)
    for mine, other in [*pairs, (ours[1].moving_variance, theirs[1].running_var)]:
        np.testing.assert_allclose(mine.asnumpy(), other.detach().numpy(), atol=1e-11)


@pytest.mark.filterwarnings("error")
def test_one_graph_serves_every_batch_size(mode):
    net = nn.SequentialCell(nn.BatchNorm1d(2), nn.Dense(4, 3), nn.Flatten()).set_train()
    loss = nn.WithLossCell(net, nn.CrossEntropyLoss(label_smoothing=0.1))
    inputs = [(ms.Tensor(normal(n, 2, 4), ms.float32), ms.Tensor([5] * n)) for n in (2, 5)]
    expected = [loss(*pair).item() for pair in inputs]
    unknown = (
        ms.Tensor(shape=[None, 2, 4], dtype=ms.float32),
        ms.Tensor(shape=[None], dtype=ms.int64),
    )
    loss.set_inputs(*unknown)
    assert [loss(*pair).item() for pair in inputs] == pytest.approx(expected)


def test_containers_keep_parameter_names_true():
    class Net(nn.Cell):
        def __init__(self):
            super().__init__()
            self.blocks = nn.CellList()
            for _ in range(2):
                self.blocks.append(nn.Dense(1, 1, has_bias=False))

    outer = nn.SequentialCell({"net": Net()})
    blocks = outer.net.blocks
    first, last = blocks
    blocks.insert(1, nn.Dense(1, 1, has_bias=False))
    del blocks[0]
    blocks[0] = first
    assert list(blocks) == [first, last]
    assert list(blocks[1:]) == [last]
    assert list(outer.parameters_dict()) == ["net.blocks.0.weight", "net.blocks.1.weight"]


def test_a_changed_container_is_compiled_again(mode):
    net = nn.SequentialCell(nn.Identity())
    assert net(ms.Tensor([-1.0])).item() == -1
    net.append(nn.ReLU())
    assert net(ms.Tensor([-1.0])).item() == 0


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: nn.Dense(0, 1), ValueError, "'in_channels'"),
        (lambda: nn.Dense(2, 1, ms.Tensor([1.0])), ValueError, "'weight_init'"),
        (lambda: nn.Dense(2, 1)(normal(3, 4)), ValueError, "size 2 on its last axis"),
        (lambda: nn.Pad(((1, 1),), "WRAP"), ValueError, "REFLECT"),
        (lambda: nn.SequentialCell([nn.ReLU(), len]), TypeError, "of type Cell"),
        (lambda: nn.CellList([nn.ReLU()])[1], IndexError, "from -1 to 0"),
        (lambda: nn.MSELoss("max"), ValueError, "'reduction'"),
        (lambda: nn.CrossEntropyLoss()(normal(3, 4), np.zeros(2, int)), ValueError, "'labels'"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_a_number_cannot_replace_a_parameter():
    optimizer = nn.SGD(nn.Dense(1, 1).trainable_params())
    with pytest.raises(TypeError, match="'learning_rate' must be a Parameter or a Tensor"):
        optimizer.learning_rate = 0.5
