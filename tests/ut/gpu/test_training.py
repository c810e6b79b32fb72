"""Training steps on the CUDA kernels."""

import functools

import numpy as np
import pytest

import msops as ms
from msops import nn
from msops.common import context
from tests.ut.gpu import networks

pytestmark = pytest.mark.filterwarnings("error::msops.common.errors.MsopsWarning")

BATCH = 4


def batches():
    rng = np.random.default_rng(0)
    for _ in range(3):
        images = rng.standard_normal((BATCH, 1, 28, 28), np.float32)
        yield ms.Tensor(images), ms.Tensor(rng.integers(0, 10, BATCH, np.int32))


def trainer(optimizer):
    ms.set_seed(0)
    pool, relu = nn.MaxPool2d(2, 2), nn.ReLU()
    net = nn.SequentialCell(
        *(nn.Conv2d(1, 6, 5, pad_mode="same", has_bias=True), relu, pool),
        *(nn.Conv2d(6, 16, 5, pad_mode="valid", has_bias=True), relu, pool, nn.Flatten()),
        *(nn.Dense(400, 120), relu, nn.Dense(120, 84), relu, nn.Dense(84, 10)),
    )
    loss = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    return net, nn.TrainOneStepCell(nn.WithLossCell(net, loss), optimizer(net.trainable_params()))


def train(backend):
    """The losses, and how far each weight has moved."""
    with ms.use_backend(backend):
        net, step = trainer(functools.partial(nn.Momentum, learning_rate=0.01, momentum=0.9))
        before = [weight.asnumpy().copy() for weight in net.trainable_params()]
        losses = [step(*batch).item() for batch in batches()]
    return losses, [w.asnumpy() - b for w, b in zip(net.trainable_params(), before, strict=True)]


def test_steps_match_the_cpu(cuda, mode):
    (losses, moves), (cpu_losses, cpu_moves) = train(cuda), train("cpu")
    np.testing.assert_allclose(losses, cpu_losses, rtol=1e-5)
    for move, cpu_move in zip(moves, cpu_moves, strict=True):
        assert np.abs(move - cpu_move).max() < 1e-4 * np.abs(cpu_move).max()


@pytest.mark.parametrize("optimizer", [nn.SGD, nn.Adam])
def test_tensors_stay_on_the_device_through_a_step(mode, cupy, log, optimizer):
    with cupy.cuda.Stream() as stream:
        ms.set_context(device_target="GPU")
        net, step = trainer(optimizer)
        first, (images, labels), _ = batches()
        step(*first)
        images, labels = cupy.asarray(images.asnumpy()), cupy.asarray(labels.asnumpy())
        log.clear()
        loss = step(ms.Tensor(images), ms.Tensor(labels))
    assert all(isinstance(x._data, cupy.ndarray) for x in (loss, *net.trainable_params()))
    assert {(event.device, event.stream) for event in log} == {(0, stream.ptr)}
    # Two convolutions and two poolings, their gradients, and no gradient for the images.
    assert sum(event.kind == "launch" for event in log) >= 9
    # In pynative mode the loss and its gradient each read whether a label is out of range.
    reads = [event.what for event in log if event.kind in ("read", "synchronize")]
    assert reads == ([8, 8] if ms.get_context("mode") == ms.PYNATIVE_MODE else [])
    assert all(event.what <= 8 for event in log if event.kind == "upload")


def trained(name, backend, upload=np.asarray, optimizer=nn.Adam):
    """Three steps' losses, and then every Parameter."""
    with ms.use_backend(backend):
        step = ms.jit(networks.trainer(name, optimizer), fullgraph=True)
        losses = [step(*map(upload, batch)) for batch in networks.batches(name)]
    return [x.asnumpy() for x in (*losses, *step.get_parameters())]


def assert_as_on_the_cpu(name, actual):
    # Adam moves a weight by its whole rate even for a gradient that is only rounding.
    adam = functools.partial(nn.Adam, eps=1e-4)
    for ours, cpus in zip(
        actual(optimizer=adam), trained(name, "cpu", optimizer=adam), strict=True
    ):
        np.testing.assert_allclose(ours, cpus, rtol=1e-4, atol=1e-5)


def test_a_small_networks_step_is_few_launches():
    with ms.use_backend("cuda-sim"):
        steps = ms.explain(networks.trainer("small"), *next(networks.batches("small"))).steps
    assert len(steps) <= 20
    assert {step.op.name for step in steps if "CuPy" in step.kernel} == {"MatMul"}


@pytest.mark.parametrize("name", networks.NETWORKS)
def test_a_compiled_step_matches_the_cpu(name, cuda):
    assert_as_on_the_cpu(name, functools.partial(trained, name, cuda))


@pytest.mark.parametrize("name", networks.NETWORKS)
def test_a_replay_neither_waits_nor_calls_cupy_but_to_multiply(name, cupy, log):
    assert_as_on_the_cpu(name, functools.partial(trained, name, "cuda", cupy.asarray))
    step = ms.jit(networks.trainer(name))
    first, second = (tuple(map(cupy.asarray, batch)) for batch in networks.batches(name, 2))
    step(*first)
    log.clear()
    step(*second)
    assert {event.what for event in log if event.kind == "compute"} <= {"matmul"}
    assert not {"read", "synchronize"} & {event.kind for event in log}
    # The loss, and the two words of Dropout's key.
    assert [event.what for event in log if event.kind == "allocate"] in ([4], [4, 4, 4])


@pytest.mark.parametrize("name", ["small", "mobile"])
def test_cuda_graphs_give_the_same_bits(name, any_cupy, monkeypatch):
    plain = trained(name, "cuda", any_cupy.asarray)
    monkeypatch.setattr(context.settings, "cuda_graphs", True)
    for ours, expected in zip(trained(name, "cuda", any_cupy.asarray), plain, strict=True):
        np.testing.assert_array_equal(ours, expected)
