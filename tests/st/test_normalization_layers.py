"""The normalizations' layers and composites, against PyTorch."""

import copy
import pickle

import numpy as np
import pytest

import msops as ms
from msops import Tensor, mint, nn, ops

torch = pytest.importorskip("torch")
F = torch.nn.functional


@pytest.fixture(autouse=True)
def reference():
    with ms.use_backend("reference"):
        yield


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def assert_same(found, expected):
    np.testing.assert_allclose(found.asnumpy(), expected.detach(), rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize(
    ("name", "arguments", "shape"),
    [
        ("BatchNorm1d", (4,), (5, 4)),
        ("BatchNorm2d", (4, 1e-3, 0.3, False, False), (2, 4, 3, 3)),
        ("BatchNorm3d", (4,), (2, 4, 2, 3, 3)),
        ("InstanceNorm1d", (4,), (4, 7)),
        ("InstanceNorm2d", (4, 1e-3, 0.3, True, True), (2, 4, 3, 3)),
        ("GroupNorm", (2, 4), (2, 4, 3)),
        ("LayerNorm", ((4, 3), 1e-3, True, False), (2, 4, 3)),
        ("RMSNorm", (3,), (2, 4, 3)),
        ("LocalResponseNorm", (4, 0.5), (2, 6, 3)),
    ],
)
def test_mint_layers_train_then_infer(mode, name, arguments, shape):
    ours, theirs = (getattr(library.nn, name)(*arguments) for library in (mint, torch))
    for seed, training in enumerate((True, True, False)):
        x = normal(*shape, seed=seed)
        assert_same(ours.set_train(training)(Tensor(x)), theirs.train(training)(torch.tensor(x)))
    assert ours.parameters_dict().keys() == theirs.state_dict().keys()
    for key, value in theirs.state_dict().items():
        assert_same(ours.parameters_dict()[key], value)


def test_no_momentum_averages_all_batches():
    ours, theirs = (library.nn.BatchNorm1d(3, momentum=None) for library in (mint, torch))
    for seed in range(3):
        ours.set_train()(Tensor(normal(5, 3, seed=seed)))
        theirs(torch.tensor(normal(5, 3, seed=seed)))
    assert_same(ours.running_var, theirs.running_var)


def test_instance_norm_tracks_statistics_that_it_never_uses(mode):
    ours, x = nn.InstanceNorm2d(3, momentum=0.25), normal(2, 3, 4, 5)
    theirs = torch.nn.InstanceNorm2d(3, momentum=0.25, track_running_stats=True)
    expected = theirs(torch.tensor(x))
    for training in (True, False):
        assert_same(ours.set_train(training)(Tensor(x)), expected)
    assert_same(ours.moving_mean, theirs.running_mean)
    assert_same(ours.moving_variance, theirs.running_var)


@pytest.mark.parametrize(("norm_axis", "params_axis"), [(1, 1), (1, 2), (2, 1), (-1, 0)])
def test_layer_norm_weights_may_start_at_another_axis(mode, norm_axis, params_axis):
    x = normal(2, 3, 4)
    gamma, beta = (normal(*x.shape[params_axis:], seed=seed) for seed in (1, 2))
    layer = nn.LayerNorm(gamma.shape, norm_axis, params_axis, Tensor(gamma), Tensor(beta))
    xhat = F.layer_norm(torch.tensor(x), x.shape[norm_axis:], eps=1e-7)
    assert_same(layer(Tensor(x)), xhat * torch.tensor(gamma) + torch.tensor(beta))
    assert layer(Tensor(x, ms.float16)).dtype is ms.float16
    assert layer(Tensor(x, ms.float64)).dtype is ms.float64


def test_momentum_reads_as_the_share_of_a_batch():
    layer = nn.BatchNorm1d(1).set_train()
    saved = layer.momentum
    assert saved == 0.1
    layer.momentum = 0.75
    layer(Tensor([[4.0], [4.0]]))
    assert (layer.momentum, layer.moving_mean.item()) == (0.25, 1)
    assert pickle.loads(pickle.dumps(layer)).momentum == 0.25
    layer.momentum = copy.deepcopy(saved)
    assert layer.momentum == nn.BatchNorm1d(1, momentum=saved).momentum == 0.1


def test_sync_batch_norm_is_batch_norm():
    x = normal(3, 2, 4, 4)
    expected = F.batch_norm(torch.tensor(x), None, None, training=True)
    assert_same(nn.SyncBatchNorm(2).set_train()(Tensor(x)), expected)
    with pytest.raises(ValueError, match="'process_groups'"):
        nn.SyncBatchNorm(2, process_groups=[[0, 1]])


def test_attention_with_shared_heads_and_a_query_that_sees_nothing(mode):
    arrays = normal(2, 4, 3, 5), normal(2, 2, 6, 5), normal(2, 2, 6, 7)
    mask = normal(3, 6) > -0.5
    mask[1] = False
    inputs = [torch.tensor(array, requires_grad=True) for array in arrays]
    y = F.scaled_dot_product_attention(*inputs, torch.tensor(mask), enable_gqa=True)

    def attend(*tensors):
        function = mint.nn.functional.scaled_dot_product_attention
        return function(*tensors, Tensor(mask), enable_gqa=True)

    value, gradients = ms.value_and_grad(attend, (0, 1, 2))(*map(Tensor, arrays))
    wanted = (y, *torch.autograd.grad(y.sum(), inputs))
    for found, expected in zip((value, *gradients), wanted, strict=True):
        assert_same(found, expected)


def test_attention_drops_weights():
    ms.set_seed(0)
    zeros, value = ops.zeros((50, 2)), Tensor(np.eye(50, dtype=np.float32))
    weights = mint.nn.functional.scaled_dot_product_attention(zeros, zeros, value, dropout_p=0.75)
    assert set(np.round(weights.asnumpy() * 50, 4).ravel()) == {0, 4}
    assert (weights.asnumpy() == 0).mean() == pytest.approx(0.75, abs=0.04)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: ops.group_norm(x, 3), ValueError, "'num_groups' must be a divisor of the 4"),
        (lambda x: ops.group_norm(x, 2, x), ValueError, r"'gamma' must be of shape \(4,\)"),
        (lambda x: ops.layer_norm(x, (4,)), ValueError, "'normalized_shape'"),
        (lambda x: ops.layer_norm(x.to(ms.int32), 3), TypeError, "'input'"),
        (lambda x: ops.rms_norm(x, x, -1.0), ValueError, "'epsilon'"),
        (lambda x: nn.InstanceNorm1d(2)(x), ValueError, r"'gamma' must be of shape \(4,\)"),
        (lambda x: nn.InstanceNorm2d(4)(x), ValueError, "rank 4"),
        (lambda x: nn.LayerNorm((3,), 3)(x), ValueError, "'begin_norm_axis'"),
        (lambda x: mint.nn.functional.batch_norm(x, None, None), TypeError, "'running_mean'"),
        (lambda x: mint.nn.functional.instance_norm(x[..., :1]), ValueError, "several values"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call(Tensor(normal(2, 4, 3)))
