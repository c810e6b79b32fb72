"""The CUDA of optimizers, losses and index arithmetic, at sizes that reach each of its paths."""

import numpy as np
import pytest

import msops as ms
from msops import ops
from msops.common.dtype import accumulator
from msops.common.tree import leaves
from msops.testing.compare import require_close

DTYPES = [
    ms.float32,
    ms.float16,
    *(pytest.param(dtype, marks=pytest.mark.slow) for dtype in (ms.bfloat16, ms.float64)),
]
RATE, STEP = np.array(0.25, np.float32), np.array(2, np.int32)
SHARED = {"gradient_scale": 0.5, "weight_decay": 0.125}
# Each one's attributes, the tensors of its state, and its scalars.
UPDATES = {
    "SGDUpdate": ({}, 0, [RATE]),
    "MomentumUpdate": ({"dampening": 0.5}, 1, [RATE, RATE * 3, STEP]),
    "AdamUpdate": ({"beta1": 0.9, "beta2": 0.99, "epsilon": 1e-3}, 2, [RATE, STEP]),
}


def results(backend, fn, *inputs):
    with ms.use_backend(backend):
        tensors = [ms.Tensor(np.asarray(x)) for x in inputs]
        return [y.asnumpy() for y in leaves(fn(*tensors))]


def agree(cuda, fn, *inputs):
    actual = results(cuda, ms.jit(fn, fullgraph=True), *inputs)
    require_close(actual, results("reference", fn, *inputs), "It differs", "the reference")
    return actual


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", UPDATES)
def test_joined_updates_are_the_separate_ones_to_the_bit(cuda, name, dtype):
    rng, (attrs, states, scalars) = np.random.default_rng(0), UPDATES[name]
    tensors = []
    for size in (4097, 0, 3, 8192, 1, 1027, 64, 5, 4096, 9001):
        tensors += [rng.standard_normal(size).astype(dtype.numpy) for _ in range(2)]
        tensors += [rng.random(size).astype(accumulator(dtype).numpy) for _ in range(states)]
    for flag in ({"nesterov": True}, {"nesterov": False}) if states else ({},):
        op = ms.OpSpec(name, SHARED | attrs | flag)

        def update(*inputs, op=op):
            groups = (inputs[i : i + 2 + states] for i in range(0, len(tensors), 2 + states))
            return [ms.call(op, *group, *inputs[len(tensors) :]) for group in groups]

        with ms.use_backend(cuda):
            assert len(ms.explain(update, *tensors, *map(np.asarray, scalars)).steps) == 2
        joined = agree(cuda, update, *tensors, *scalars)
        for ours, alone in zip(joined, results(cuda, update, *tensors, *scalars), strict=True):
            assert ours.tobytes() == alone.tobytes()


def test_subnormals_are_kept(cuda):
    tiny = np.float32(2.0**-140)
    sgd = ms.OpSpec("SGDUpdate", {"gradient_scale": 1.0, "weight_decay": 0.0})
    (moved,) = results(cuda, lambda *xs: ms.call(sgd, *xs), [tiny] * 5, [tiny] * 5, RATE)
    assert moved.tolist() == [0.75 * 2.0**-140] * 5
    logits = np.array([[0, -95]], np.float32)
    gradient = ops.SparseSoftmaxCrossEntropyWithLogits(is_grad=True)
    assert results(cuda, gradient, logits, [0])[0][0, 1] == pytest.approx(np.exp(-95), 1e-3, 0)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(1, 1), (300, 3), (37, 70), (3, 2500), (0, 4)])
def test_cross_entropy(cuda, shape, dtype):
    rng = np.random.default_rng(0)
    logits = (3 * rng.standard_normal(shape)).astype(dtype.numpy)
    dense = (rng.random(shape) / shape[1]).astype(dtype.numpy)
    sparse = [ops.SparseSoftmaxCrossEntropyWithLogits(is_grad) for is_grad in (False, True)]

    def losses(logits, dense, labels):
        both = ops.SoftmaxCrossEntropyWithLogits()(logits, dense)
        return both, [loss(logits, labels) for loss in sparse]

    agree(cuda, losses, logits, dense, rng.integers(0, shape[1], shape[0]))


@pytest.mark.parametrize("dtype", [np.int16, np.int64])
def test_reading_and_writing_at_broadcast_indices(cuda, dtype):
    rng = np.random.default_rng(0)
    x, values = (rng.standard_normal(shape, np.float32) for shape in ((5, 7), (30, 20)))
    rows, columns = rng.integers(-5, 5, (30, 1), dtype), rng.integers(-7, 7, 20, dtype)

    def read_and_write(x, values, rows, columns):
        y = x + 0
        y[rows, columns] = values
        return x[rows, columns], y

    read, written = results(cuda, read_and_write, x, values, rows, columns)
    np.testing.assert_array_equal(read, x[rows, columns])
    for (i, j), value in np.ndenumerate(values):  # The last write to a place stays.
        x[rows[i, 0], columns[j]] = value
    np.testing.assert_array_equal(written, x)


@pytest.mark.parametrize(
    "start, stop, step, dtype",
    [(2**62, 2**62 - 900, -3, ms.int64), (0.1, 70, 0.1, ms.float32), (9, 1, -2, ms.float32)],
)
def test_range(cuda, start, stop, step, dtype):
    (actual,) = results(cuda, lambda: ops.arange(start, stop, step, dtype=dtype))
    expected = [start + step * i for i in range(len(np.arange(0, stop - start, step)))]
    np.testing.assert_array_equal(actual, np.array(expected, dtype.numpy), strict=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_normalization_ends_with_its_chain(cuda, dtype):
    rng = np.random.default_rng(0)
    x, other = rng.standard_normal((2, 3, 6, 30, 31)).astype(dtype.numpy)
    norm = ms.nn.GroupNorm(2, 6)

    def block(x, other):
        return ops.relu(norm(x) + other)

    with ms.use_backend(cuda):
        assert "normalize" in ms.explain(block, x, other).steps[-1].kernel
    agree(cuda, block, x, other)
