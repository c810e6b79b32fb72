"""The C++ glue kernels against NumPy in long double, at sizes that reach their tails and chunks."""

import math

import numpy as np
import pytest

from msops.common.dtype import FLOATS, accumulator, as_dtype
from msops.common.spec import OpSpec
from msops.kernels import memory
from msops.kernels.backend import get_backend
from msops.kernels.cpu.cores import use_cores
from msops.kernels.cpu.gemm.matmul import plan_tiles
from msops.runtime.prepared import Prepared, input_specs

EPSILON = {"float16": 2**-11, "bfloat16": 2**-8, "float32": 2**-24, "float64": 2**-53}


@pytest.fixture(
    params=[
        "float32",
        "bfloat16",
        pytest.param("float64", marks=pytest.mark.slow),
        pytest.param("float16", marks=pytest.mark.slow),
    ]
)
def dtype(request):
    return as_dtype(request.param).numpy


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def run(name, *arrays, **attrs):
    """Launches into poisoned buffers of the exact size, on all cores and on one."""
    op = OpSpec(name, attrs)
    prepared = Prepared(op, input_specs(op, arrays), get_backend("cpu"))
    assert prepared.runner.name == "cpu"
    size, results = prepared.kernel.workspace_size, []
    for mask in (2**64 - 1, 1):
        outputs = [np.full(spec.shape, 77, spec.dtype.numpy) for spec in prepared.outputs]
        workspace = memory.aligned_bytes(size + 64)
        workspace[:] = 0xFF
        with use_cores(mask):
            prepared.launch([array.copy() for array in arrays], workspace, outputs)
        assert (workspace[size:] == 0xFF).all()
        results.append([output.tobytes() for output in outputs])
    assert results[0] == results[1]
    return outputs[0] if len(outputs) == 1 else outputs


def normal(rng, shape, dtype):
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


def wide(array):
    return array.astype(np.float64).astype(np.longdouble)


def assert_near(actual, expected, scale=0.0, steps=4):
    """Within one rounding of the result, plus `steps` of the accumulator at magnitude `scale`."""
    rounding = EPSILON[actual.dtype.name]
    slack = steps * EPSILON[accumulator(as_dtype(actual.dtype)).name] * (abs(expected) + scale)
    assert actual.shape == np.shape(expected)
    floor = 2**-25 if actual.dtype == np.float16 else 0
    assert (abs(wide(actual) - expected) <= rounding * abs(expected) + slack + floor).all()


BROADCASTS = [
    ((), ()), ((37,), ()), ((), (37,)), ((3, 1, 19), (5, 1)), ((5, 1), (1, 33)),
    ((2, 3, 4, 5), (2, 3, 4, 5)), ((301, 257), (257,)), ((1, 70001), (2, 1)),
]  # fmt: skip


@pytest.mark.parametrize(
    ("name", "function"),
    [("Add", np.add), ("Sub", np.subtract), ("Mul", np.multiply), ("Div", np.divide)],
)
def test_arithmetic_is_exact(rng, dtype, name, function):
    for first, second in BROADCASTS:
        x, y = normal(rng, first, dtype), normal(rng, second, dtype)
        with np.errstate(all="ignore"):
            assert run(name, x, y).tobytes() == function(x, y).tobytes()


def test_relu_keeps_nan_and_its_gradient_blocks_it(rng, dtype):
    x, dy = normal(rng, 40003, dtype), normal(rng, 40003, dtype)
    x[:3], dy[:3] = [np.nan, -np.inf, np.inf], [1, np.nan, 2]
    np.testing.assert_array_equal(wide(run("ReLU", x)), np.maximum(wide(x), 0))
    np.testing.assert_array_equal(wide(run("ReluGrad", dy, x)), np.where(wide(x) > 0, wide(dy), 0))


@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
def test_bias(rng, dtype, data_format):
    axis = data_format.index("C")
    for shape in [(3, 5, 7, 9), (16, 6, 28, 28), (2, 300, 1, 300), (1, 1, 1, 1)]:
        x, bias = normal(rng, shape, dtype), normal(rng, shape[axis], dtype)
        expected = x + bias.reshape(-1, *(1,) * (3 - axis))
        assert run("BiasAdd", x, bias, data_format=data_format).tobytes() == expected.tobytes()
        others = tuple(a for a in range(4) if a != axis)
        summed = run("BiasAddGrad", x, data_format=data_format)
        assert_near(summed, wide(x).sum(others), abs(wide(x)).sum(others))


def test_sums_over_any_axes(rng, dtype):
    cases = [((), ()), ((0, 3), (0,)), ((4, 0, 2), (0, 1)), ((3, 70001), (1,)), ((70001, 3), (0,))]
    cases += [((130, 700), (0,)), ((40, 50, 60), (0, 2)), ((40, 50, 60), (1,))]
    for _ in range(60):
        shape = tuple(map(int, rng.choice([1, 2, 3, 9, 17], rng.integers(1, 5))))
        cases.append((shape, tuple(a for a in range(len(shape)) if rng.random() < 0.5)))
    for shape, axes in cases:
        x = normal(rng, shape, dtype)
        summed = run("ReduceSum", x, axis=axes, keep_dims=False)
        assert_near(summed, wide(x).sum(axes), abs(wide(x)).sum(axes))


@pytest.mark.parametrize(("shape", "axes"), [((512, 512), (0, 1)), ((512 * 512, 2), (0,))])
def test_a_long_mean_does_not_drift(shape, axes):
    mean = run("ReduceMean", np.full(shape, 0.1, np.float32), axis=axes, keep_dims=False)
    assert (mean == np.float32(0.1)).all()


@pytest.mark.parametrize("flip_a", [False, True])
@pytest.mark.parametrize("flip_b", [False, True])
def test_matmul(rng, dtype, flip_a, flip_b):
    cases = [((), (), 3, 0, 4), ((), (), 1, 513, 300), ((), (), 203, 300, 271)]
    cases += [((2, 1), (3,), 5, 7, 9), ((70,), (), 16, 33, 17), ((), (), 4, 9001, 6)]
    cases += [((), (), *map(int, rng.integers(1, 80, 3))) for _ in range(25)]
    for a_batch, b_batch, rows, inner, columns in cases:
        a = normal(rng, (*a_batch, rows, inner), dtype)
        b = normal(rng, (*b_batch, inner, columns), dtype)
        given = [x.swapaxes(-1, -2) if flip else x for x, flip in ((a, flip_a), (b, flip_b))]
        c = run("BatchMatMul", *given, transpose_a=flip_a, transpose_b=flip_b)
        assert_near(c, wide(a) @ wide(b), abs(wide(a)) @ abs(wide(b)), steps=8)


def test_matmul_shares_out_large_work_only():
    height, width, _ = plan_tiles(1, 1024, 1024, 1024, 16, workers=64)
    assert math.ceil(1024 / height) * math.ceil(1024 / width) >= 64
    height, width, _ = plan_tiles(1, 64, 10, 84, 16, workers=64)
    assert height >= 64 and width >= 10


def log_softmax(logits):
    shifted = logits - logits.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


@pytest.mark.parametrize("shape", [(1, 1), (64, 10), (33, 1001)])
def test_cross_entropy(rng, dtype, shape):
    logits = normal(rng, shape, dtype) * dtype.type(4)
    labels = rng.integers(0, shape[1], shape[0])
    hot = np.eye(shape[1])[labels]
    log_p = log_softmax(wide(logits))
    loss, gradient = run("SoftmaxCrossEntropyWithLogits", logits, hot.astype(dtype))
    assert_near(loss, -(log_p * hot).sum(1), 1)
    assert_near(gradient, np.exp(log_p) - hot, 1)
    sparse = "SparseSoftmaxCrossEntropyWithLogits"
    assert_near(run(sparse, logits, labels, is_grad=False), -(log_p * hot).sum(1).mean(), 1)
    gradient = run(sparse, logits, labels.astype(np.int32), is_grad=True)
    assert_near(gradient, (np.exp(log_p) - hot) / shape[0], 1 / shape[0])


def test_softmax_is_accurate_down_to_the_subnormals():
    logits = np.stack([np.zeros(4000), np.linspace(-110, -20, 4000)], 1).astype(np.float32)
    _, softmax = run("SoftmaxCrossEntropyWithLogits", logits, np.zeros_like(logits))
    np.testing.assert_allclose(softmax[:, 1], np.exp(wide(logits[:, 1])), 2e-7, 2**-149)


def test_cross_entropy_of_non_finite_logits():
    logits = np.float32([[0, -np.inf, 0], [0, np.nan, 1], [np.inf, 0, 0]])
    loss, gradient = run("SoftmaxCrossEntropyWithLogits", logits, np.float32([[1, 0, 0]] * 3))
    np.testing.assert_allclose(loss, [np.log(2), np.nan, np.nan])
    np.testing.assert_array_equal(gradient, [[-0.5, 0, 0.5], [np.nan] * 3, [np.nan] * 3])


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_is_named(label):
    logits, labels = np.zeros((2, 3), np.float32), np.array([0, label])
    with pytest.raises(RuntimeError, match=rf"\[0, 3\), but got {label}"):
        run("SparseSoftmaxCrossEntropyWithLogits", logits, labels, is_grad=True)


@pytest.mark.parametrize("nesterov", [False, True])
def test_updates(rng, dtype, nesterov):
    work = accumulator(as_dtype(dtype)).numpy
    weight, gradient = normal(rng, 20011, dtype), normal(rng, 20011, dtype)
    mean, square = normal(rng, 20011, work), normal(rng, 20011, work) ** 2 + 1
    lr, momentum, step = np.float32([0.125]), np.float32([0.75]), np.int32([2])
    attrs = {"gradient_scale": 0.5, "weight_decay": 0.25, "nesterov": nesterov}
    w, g = wide(weight), wide(gradient) * 0.5 + wide(weight) * 0.25

    assert_near(run("SGDUpdate", weight, gradient, lr, **attrs), w - 0.125 * g, 1)

    inputs = (weight, gradient, mean, lr, momentum, step)
    new_weight, new_velocity = run("MomentumUpdate", *inputs, dampening=0.5, **attrs)
    v = 0.75 * wide(mean) + 0.5 * g
    assert_near(new_velocity, v, 1)
    assert_near(new_weight, w - 0.125 * (g + 0.75 * v if nesterov else v), 1)

    inputs = (weight, gradient, mean, square, lr, step)
    outputs = run("AdamUpdate", *inputs, beta1=0.9, beta2=0.99, epsilon=1e-3, **attrs)
    m, s = 0.9 * wide(mean) + 0.1 * g, 0.99 * wide(square) + 0.01 * g * g
    rate = 0.125 * math.sqrt(1 - 0.99**3) / (1 - 0.9**3)
    w = w - rate * (0.9 * m + 0.1 * g if nesterov else m) / (np.sqrt(s) + 1e-3)
    for output, expected in zip(outputs, (w, m, s), strict=True):
        assert_near(output, expected, 1)


@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
@pytest.mark.parametrize("shape", [(5, 3), (3, 17, 5, 19), (40, 3, 700, 3), (4, 1, 9, 1)])
def test_batch_norm(rng, dtype, data_format, shape):
    work = accumulator(as_dtype(dtype)).numpy
    axis = 1 if data_format == "NCHW" else len(shape) - 1
    axes, count = tuple(set(range(len(shape))) - {axis}), math.prod(shape) // shape[axis]
    x, dy = normal(rng, shape, dtype) + dtype.type(1), normal(rng, shape, dtype)
    scale, bias, old_mean, old_variance = abs(normal(rng, (4, shape[axis]), work))
    attrs = {"epsilon": 0.01, "data_format": data_format}

    def spread(vector):
        return np.expand_dims(wide(vector), axes)

    def standardize(mean, variance):
        return (wide(x) - spread(mean)) / np.sqrt(spread(variance) + 0.01)

    inputs = (x, scale, bias, old_mean, old_variance)
    y = standardize(old_mean, old_variance) * spread(scale) + spread(bias)
    assert_near(run("BatchNormInfer", *inputs, **attrs), y, 4)

    outputs = run("BatchNormTrain", *inputs, momentum=0.25, **attrs)
    mean, variance = wide(x).mean(axes), wide(x).var(axes)
    xhat = standardize(mean, variance)
    expected = [xhat * spread(scale) + spread(bias), mean, variance, 0.75 * old_mean + mean / 4]
    expected.append(0.75 * old_variance + variance * count / (count - 1) / 4)
    for output, value in zip(outputs, expected, strict=True):
        assert_near(output, value, 8, steps=16)

    dx, dscale, dbias = run("BatchNormTrainGrad", dy, x, scale, *outputs[1:3], **attrs)
    sums = (wide(dy) * xhat).sum(axes), wide(dy).sum(axes)
    assert_near(dscale, sums[0], count)
    assert_near(dbias, sums[1], count)
    centred = wide(dy) - spread(sums[1] / count) - xhat * spread(sums[0] / count)
    assert_near(dx, centred * spread(scale / np.sqrt(variance + 0.01)), 8, steps=16)


ITEMS = ["int8", "float16", "float32", "complex64", "int64", "complex128"]


def items(rng, shape, name):
    x = rng.integers(-9, 9, shape)
    return np.asarray(x * (1 + 2j) if "complex" in name else x).astype(name)


@pytest.mark.parametrize("name", ITEMS)
def test_pad(rng, name):
    shapes = [(), (0, 2), (3, 0), (70001,), (40, 50, 60)]
    shapes += [tuple(rng.integers(1, 20, rng.integers(1, 4))) for _ in range(20)]
    for shape in shapes:
        x = items(rng, shape, name)
        paddings = (rng.integers(0, 4, (x.ndim, 2)) * rng.integers(0, 2, (x.ndim, 1))).tolist()
        expected = np.pad(x, paddings, constant_values=5) if shape else x
        np.testing.assert_array_equal(run("Pad", x, paddings=paddings, value=5), expected)


@pytest.mark.parametrize("name", ITEMS)
def test_gather_and_its_gradient(rng, name):
    # (batch, outer, size, picks, inner)
    cases = [(1, 1, 50, 1200, 70), (1, 300, 9, 200, 1), (2, 2, 3, 0, 2)]
    cases += [tuple(map(int, rng.choice([1, 2, 5, 19], 5))) for _ in range(20)]
    for batch, outer, size, picks, inner in cases:
        x = items(rng, (batch, outer, size, inner), name)
        indices = rng.integers(-size, size, (batch, picks), rng.choice(["int32", "int64"]))
        where = (np.arange(batch)[:, None, None], np.arange(outer)[:, None], indices[:, None])
        y = run("Gather", x, indices, axis=2, batch_dims=1)
        np.testing.assert_array_equal(y, x[where])
        dy, expected = items(rng, y.shape, name), np.zeros_like(x)
        np.add.at(expected, where, dy)
        dx = run("GatherGrad", dy, indices, axis=2, batch_dims=1, input_shape=x.shape)
        np.testing.assert_array_equal(dx, expected)


@pytest.mark.parametrize("name", ITEMS)
def test_gather_d_and_its_gradient(rng, name):
    for shape, dim in [((7,), 0), ((3, 4, 5), 0), ((3, 4, 5), 1), ((90, 40, 30), 1), ((9, 8), 1)]:
        x = items(rng, shape, name)
        index_shape = [size + 2 if axis == dim else size - 1 for axis, size in enumerate(shape)]
        index = rng.integers(-shape[dim], shape[dim], index_shape)
        where = list(np.indices(index_shape))
        where[dim] = index
        np.testing.assert_array_equal(run("GatherD", x, index, dim=dim), x[tuple(where)])
        dy, expected = items(rng, index_shape, name), np.zeros_like(x)
        np.add.at(expected, tuple(where), dy)
        dx = run("GatherDGradV2", dy, index, dim=dim, input_shape=shape)
        np.testing.assert_array_equal(dx, expected)


@pytest.mark.parametrize("index", [3, -4, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("name", ["Gather", "GatherGrad", "GatherD", "GatherDGradV2"])
def test_an_index_out_of_range_is_named(name, index):
    x, indices = np.zeros(3, np.float32), np.array([0, index, 9])
    with pytest.raises(RuntimeError, match=rf"range \[-3, 3\), but got {index}\."):
        run(name, x, indices, axis=0, dim=0, batch_dims=0, input_shape=(3,))


@pytest.mark.parametrize("half", sorted(FLOATS, key=str), ids=str)
def test_windows_round_once(half):
    length = 100_001
    attrs = {"periodic": False, "max_length": length, "dtype": half}
    actual = run("BlackmanWindow", np.array(length), **attrs)
    exact = np.blackman(length)
    for step in (-1, 1):  # No neighbour of a result is nearer than it.
        neighbour = (actual.view(f"i{half.itemsize}") + step).view(half.numpy)
        with np.errstate(invalid="ignore"):
            assert not (abs(wide(neighbour) - exact) < abs(wide(actual) - exact) - 1e-15).any()


@pytest.mark.parametrize("name", ITEMS)
def test_strided_inputs_are_copied_faithfully(rng, name):
    x = items(rng, (3, 37, 21, 70), name)
    views = [x.transpose(rng.permutation(4)) for _ in range(12)]
    views += [x[::-1, :, ::2], x[..., ::-1], x.T[::-1], np.broadcast_to(x[..., :1], x.shape)]
    views += [x.reshape(3, -1).T, x.reshape(-1, 3).T, x.astype(x.dtype.newbyteorder()).T]
    for view in views:
        copy = get_backend("cpu").adopt(view)
        assert copy.flags.c_contiguous
        np.testing.assert_array_equal(copy, view)
    np.testing.assert_array_equal(run("Transpose", x, perm=(0, 2, 3, 1)), np.moveaxis(x, 1, 3))
