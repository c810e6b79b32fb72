"""Random tensors and Dropout: one seed gives one sequence, however the work is run."""

import numpy as np
import pytest

import msops as ms
from msops import nn, ops
from msops.testing import check_op
from msops.testing.calls import stand_in

X = np.linspace(1, 2, 2 * 20 * 5 * 7, dtype=np.float32).reshape(2, 20, 5, 7)
# Counter, key and the first word of the result, from the generator's authors.
KNOWN = np.array([
    [0, 0, 0, 0, 0x9D1C5EC6],
    [0xFFFFFFFF] * 4 + [0xFD36D048],
    [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xBA3E4725],
], np.uint32).T  # fmt: skip


@pytest.fixture
def reference():
    ms.set_seed(0)
    with ms.use_backend("reference"):
        yield


def draws(function, *inputs, backend="reference", seed=3):
    ms.set_seed(seed)
    with ms.use_backend(backend):
        return np.array([function(*inputs).asnumpy() for _ in range(3)])


@pytest.mark.parametrize("backend", ["reference", "cpu", "cuda-sim"])
def test_the_generator_gives_its_published_words(backend):
    row, column, seed, count, word = map(ms.Tensor, KNOWN)
    with ms.use_backend(backend):
        bits = ms.call(ms.OpSpec("RandomBits", {"unit": 1}), seed, count, row, column)
    assert bits.tolist() == word.tolist()


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda-sim", marks=pytest.mark.slow)])
@pytest.mark.parametrize("mode", [{}, {"freeze": True}, None])
def test_every_call_draws_anew_and_every_mode_draws_alike(backend, mode):
    function = ops.dropout if mode is None else ms.jit(ops.dropout, fullgraph=True, **mode)
    got = draws(function, X, backend=backend)
    assert np.array_equal(got, draws(ops.dropout, X))
    assert np.array_equal(got, draws(function, X, backend=backend))
    assert 0.4 < np.mean(got[0] != got[1]) < 0.6
    assert 0.4 < np.mean(got != draws(function, X, backend=backend, seed=4)) < 0.6


def test_threads_do_not_change_the_numbers():
    x = np.ones((3, 5, 40_000), np.float32)
    assert np.array_equal(draws(ops.dropout, x, backend="cpu"), draws(ops.dropout, x))


def test_a_graph_neither_folds_nor_merges_draws():
    def difference():
        return ops.dropout(ops.ones(200)) - ops.dropout(ops.ones(200)) + ops.rand(200)

    got = draws(ms.jit(difference, fullgraph=True))
    assert np.array_equal(got, draws(difference))
    assert np.mean(np.abs(got) > 1) > 0.4


def test_dynamic_sizes_draw_as_static_ones_do():
    layer = nn.Dropout(p=0.3).set_train()
    layer.set_inputs(ms.Tensor(shape=[None, 20, None, None], dtype=ms.float32))
    compiled = ms.jit(layer, fullgraph=True)
    for x in (X, X[:1, :, :2], X[:0]):
        assert np.array_equal(draws(compiled, x), draws(lambda x: ops.dropout(x, 0.3), x))


@pytest.mark.parametrize("drop", [ops.dropout, ops.dropout2d])
@pytest.mark.parametrize("wrapped", [lambda f: f, ms.jit, ms.vmap])
def test_the_gradient_sees_the_forward_mask(reference, drop, wrapped):
    both = wrapped(ms.value_and_grad(lambda x: drop(x, 0.75)))
    for _ in range(2):
        y, dx = (t.asnumpy() for t in both(X))
        assert set(np.unique(dx)) == {0, 4}
        assert np.array_equal(y, X * dx)


@pytest.mark.slow
def test_it_fuses_and_keeps_its_mask_in_a_channels_last_chain():
    net = nn.SequentialCell(
        nn.Conv2d(20, 32, 1), nn.ReLU(), nn.Dropout(p=0.5), nn.Conv2d(32, 32, 1)
    ).set_train()
    with ms.use_backend("cpu"):
        launches = [step.op.name for step in ms.explain(net, X).steps]
    assert "RandomBits" not in launches and "KeyedDropout" not in launches
    got = draws(ms.jit(net, fullgraph=True), X, backend="cpu")
    np.testing.assert_allclose(got, draws(net, X), rtol=1e-4, atol=1e-5)


def test_a_layer_acts_only_in_training(reference):
    layer = nn.Dropout(p=0.25)
    compiled = ms.jit(layer, fullgraph=True)
    assert np.array_equal(compiled(X).asnumpy(), X)
    layer.set_train()
    assert 0.2 < np.mean(compiled(X).asnumpy() == 0) < 0.3
    layer.p = 0.75
    assert 0.7 < np.mean(compiled(X).asnumpy() == 0) < 0.8


@pytest.mark.parametrize(
    "layer, shape",
    [(nn.Dropout1d, (4, 30, 6)), (nn.Dropout2d, (4, 30, 2, 3)), (nn.Dropout3d, (120, 1, 2, 3))],
)
def test_channels_go_whole(reference, layer, shape):
    y = layer().set_train()(ops.ones(shape)).asnumpy().reshape(120, 6)
    assert np.all(y == y[:, :1]) and 40 < np.sum(y[:, 0] == 2) < 80


def test_the_ends_of_the_range(reference):
    x = ms.Tensor([np.inf, np.nan, 1.0])
    assert ops.dropout(x, 1).tolist() == [0, 0, 0]
    assert ops.dropout(x, 0) is x
    assert ops.dropout(ms.Tensor(3.0)).item() in (0, 6)


def test_a_seed_of_its_own_is_a_stream_of_its_own():
    def between_others():
        ops.rand(3)
        return ops.rand(50, seed=9)

    own = draws(between_others)
    assert np.array_equal(own, draws(lambda: ops.rand(50, seed=9)))
    assert len(np.unique(own)) == own.size


def test_draws_leave_the_initializers_alone(reference):
    first = nn.Dense(3, 3).weight.asnumpy()
    ms.set_seed(0)
    ops.rand(5)
    assert np.array_equal(nn.Dense(3, 3).weight.asnumpy(), first)


@pytest.mark.parametrize("dtype", sorted(ms.FLOATS, key=str))
def test_distributions(reference, dtype):
    uniform = ops.rand(4, 50, 200, dtype=dtype).asnumpy().astype(np.float64)
    assert uniform.min() >= 0 and uniform.max() < 1
    counts = np.histogram(uniform, 16, (0, 1))[0]
    assert np.sum((counts - 2500) ** 2 / 2500) < 45  # Chi-squared, with 15 degrees of freedom.
    for axis in range(3):
        assert abs(np.corrcoef(uniform.ravel(), np.roll(uniform, 1, axis).ravel())[0, 1]) < 0.02
    normal = ops.randn(40_000, dtype=dtype).asnumpy().astype(np.float64)
    assert abs(normal.mean()) < 0.02 and abs(normal.std() - 1) < 0.02
    assert abs(np.mean(normal**4) - 3) < 0.2


def test_the_others_cover_their_ranges(reference):
    assert set(ops.randint(-2, 3, (200,)).tolist()) == {-2, -1, 0, 1, 2}
    assert max(ops.randint(0, 2**62, (20,)).tolist()) > 2**60
    assert set(ops.randint(0, 256, (4000,), dtype=ms.uint8).tolist()) == set(range(256))
    assert abs(ops.bernoulli(ops.zeros(4000), 0.2).mean().item() - 0.2) < 0.03
    assert abs(ops.normal((4000,), 5, 2).std().item() - 2) < 0.1
    spread = ops.uniform((4000,), ms.Tensor(2.0), ms.Tensor(4.0)).asnumpy()
    assert 2 <= spread.min() < 2.01 and 3.99 < spread.max() < 4


@pytest.mark.parametrize(
    "call, error",
    [
        (lambda: nn.Dropout(p=1.0), ValueError),
        (lambda: nn.Dropout(0.0), ValueError),
        (lambda: nn.Dropout(1), TypeError),
        (lambda: ops.dropout(X, 1.5), ValueError),
        (lambda: ops.dropout(X.astype(np.int32)), TypeError),
        (lambda: ops.dropout2d(X[0, 0]), ValueError),
        (lambda: ops.rand(2, -1), ValueError),
        (lambda: ops.rand(2, dtype=ms.int32), ValueError),
        (lambda: ops.randint(3, 3, (1,)), ValueError),
        (lambda: ops.randint(0, 300, (1,), dtype=ms.uint8), ValueError),
    ],
)
def test_bad_input(call, error):
    with pytest.raises(error, match="For '"):
        call()


def test_the_operator_behind_every_dropout_passes_the_checker():
    report = check_op(stand_in("KeyedDropout"), backends=["cpu"], dtypes=[ms.float32])
    assert {"gradient", "graph mode", "vmap"} <= {r.check for r in report if r.status == "passed"}
