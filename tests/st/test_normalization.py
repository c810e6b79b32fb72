"""Batch normalization against its definition in float64, and against finite differences."""

import numpy as np
import pytest

import msops as ms
from msops import nn, ops

EPS = 1e-5
LAYOUTS = [((5, 3), "NCHW"), ((2, 3, 4, 5), "NCHW"), ((2, 4, 5, 3), "NHWC")]


def definition(x, scale, bias, mean, variance, training, data_format):
    axis = -1 if data_format == "NHWC" else 1
    channels = np.moveaxis(x, axis, 0).astype(np.float64)
    y = np.empty_like(channels)
    for c, values in enumerate(channels):
        centre, spread = (values.mean(), values.var()) if training else (mean[c], variance[c])
        y[c] = (values - centre) / np.sqrt(spread + EPS) * scale[c] + bias[c]
    return np.moveaxis(y, 0, axis)


def sample(shape, dtype=np.float64):
    random = np.random.default_rng(0)
    vectors = [random.uniform(0.5, 2, 3) for _ in range(4)]
    return [array.astype(dtype) for array in (random.normal(1, 2, shape), *vectors)]


class Normalize(nn.Cell):
    def __init__(self, training, data_format):
        super().__init__()
        self.op = ops.BatchNorm(training, data_format=data_format)

    def construct(self, *inputs):
        return self.op(*inputs)[0]


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(("shape", "data_format"), LAYOUTS)
def test_values_and_gradients(backend, mode, shape, data_format, training):
    arrays, net = sample(shape), Normalize(training, data_format)
    expected = definition(*arrays, training, data_format)
    np.testing.assert_allclose(net(*map(ms.Tensor, arrays)).asnumpy(), expected, atol=1e-12)

    random = np.random.default_rng(1)
    dy = random.normal(size=shape)
    differentiate = ops.GradOperation(get_all=True, sens_param=True)(net)
    for index, gradient in enumerate(differentiate(*map(ms.Tensor, (*arrays, dy)))):
        step = random.normal(size=gradient.shape) * 1e-6
        ahead, behind = (
            definition(*arrays[:index], moved, *arrays[index + 1 :], training, data_format)
            for moved in (arrays[index] + step, arrays[index] - step)
        )
        slope = ((ahead - behind) * dy).sum() / 2
        assert (gradient.asnumpy() * step).sum() == pytest.approx(slope, rel=1e-6, abs=1e-13)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(ms.float16, 2**-10), (ms.bfloat16, 2**-7)])
def test_half_inputs_with_float32_parameters(backend, dtype, tolerance, training):
    x, *vectors = sample((2, 3, 4, 5), np.float32)
    x = x.astype(dtype.numpy)
    y = ops.BatchNorm(training)(x, *vectors)[0]
    assert y.dtype is dtype
    expected = definition(x, *vectors, training, "NCHW")
    np.testing.assert_allclose(y.asnumpy().astype(float), expected, rtol=tolerance, atol=1e-5)


def test_statistics_survive_a_large_mean_and_a_long_sum(backend):
    x = (np.random.default_rng(0).normal(size=(200_000, 3)) + 1000).astype(np.float32)
    _, mean, variance, _, _ = ops.BatchNorm(True)(x, *sample((1, 3), np.float32)[1:])
    np.testing.assert_allclose(mean.asnumpy(), x.astype(float).mean(0), rtol=2e-7)
    np.testing.assert_allclose(variance.asnumpy(), x.astype(float).var(0), rtol=1e-5)


def test_a_layer_moves_its_statistics_only_in_training(backend, mode):
    x = sample((2, 3, 4, 5), np.float32)[0]
    layer, mean, variance = nn.BatchNorm2d(3, momentum=0.75).set_train(), 0.0, 1.0
    for _ in range(2):
        layer(ms.Tensor(x))
        mean = 0.75 * mean + 0.25 * x.mean((0, 2, 3))
        variance = 0.75 * variance + 0.25 * x.var((0, 2, 3), ddof=1)
    y = layer.set_train(False)(ms.Tensor(x))
    np.testing.assert_allclose(layer.moving_mean.asnumpy(), mean, rtol=1e-5)
    np.testing.assert_allclose(layer.moving_variance.asnumpy(), variance, rtol=1e-5)
    expected = definition(x, np.ones(3), np.zeros(3), mean, variance, False, "NCHW")
    np.testing.assert_allclose(y.asnumpy(), expected, atol=1e-5)


def test_bad_input():
    x, scale, *rest = sample((2, 3))
    with pytest.raises(ValueError, match="'epsilon' must be above 0"):
        ops.BatchNorm(epsilon=0.0)
    with pytest.raises(ValueError, match=r"'BatchNorm', the 'scale' must be of shape \(3,\)"):
        ops.BatchNorm()(x, scale[:2], *rest)
    with pytest.raises(TypeError, match="'bias' must be of the same dtype"):
        ops.BatchNorm()(x, scale.astype(np.float32), *rest)
    with pytest.raises(ValueError, match="not empty in training"):
        ops.BatchNorm(True)(x[:0], scale, *rest)
    with pytest.raises(ValueError, match="'BatchNorm2d', the 'x' must be of rank 4"):
        nn.BatchNorm2d(3)(x)
