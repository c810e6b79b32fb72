"""The same training run on MindSpore and on msops, and checkpoints passed between them."""

import numpy as np
import pytest

from tests.mindspore.harness import floats, libraries

pytestmark = pytest.mark.mindspore

OPTIMIZERS = {
    "sgd": lambda nn, p: nn.SGD(p, [0.1, 0.2, 0.05], 0.5, 0.25, weight_decay=0.1),
    "momentum": lambda nn, p: nn.Momentum(p, 0.1, 0.9, 0.1, loss_scale=4.0),
    "adam": lambda nn, p: nn.Adam(p, 0.1, eps=0.01, weight_decay=0.1),
    "groups": lambda nn, p: nn.SGD([{"params": p[:2], "lr": 0.2}, {"params": p[2:]}], 0.05),
}


def network(library):
    nn, weight = library.nn, library.Tensor(floats(3, 8))
    return nn.SequentialCell(nn.BatchNorm2d(2), nn.ReLU(), nn.Flatten(), nn.Dense(8, 3, weight, 0))


def values(net):
    return {p.name: p.asnumpy() for p in net.get_parameters()}


def assert_same(first, second):
    assert list(first) == list(second)
    for name in first:
        np.testing.assert_allclose(first[name], second[name], rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_three_steps(make):
    def train(library):
        nn, net = library.nn, network(library)
        loss = nn.WithLossCell(net, nn.SoftmaxCrossEntropyWithLogits(True, "mean"))
        step = nn.TrainOneStepCell(loss, make(nn, net.trainable_params())).set_train()
        for _ in range(3):
            step(library.Tensor(floats(4, 2, 2, 2)), library.Tensor([0, 2, 1, 0], library.int32))
        return values(net)

    assert_same(*map(train, libraries()))


def test_mindspore_ignores_use_nesterov_in_momentum():
    def step(library):
        w = library.Parameter(library.Tensor([0.0], library.float32), name="w")
        library.nn.Momentum([w], 1.0, 0.5, use_nesterov=True)((library.ops.ones_like(w),))
        return w.asnumpy().item()

    assert [step(library) for library in libraries()] == [-1.0, -1.5]


@pytest.mark.parametrize("order", [1, -1])
def test_each_reads_the_others_safetensors(tmp_path, order):
    writer, reader = libraries()[::order]
    saved, loaded, file = network(writer), network(reader), str(tmp_path / "net.safetensors")
    saved[0].gamma.set_data(writer.Tensor([2.0, 3.0], writer.float32))
    writer.save_checkpoint(saved, file, format="safetensors")
    reader.load_checkpoint(file, loaded, format="safetensors")
    assert_same(values(saved), values(loaded))
