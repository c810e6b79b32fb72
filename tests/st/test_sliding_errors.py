"""Pooling and convolution refuse bad attributes at once, and bad inputs before any kernel runs."""

import numpy as np
import pytest

import msops as ms
from msops import nn, ops
from tests.st.sliding import Net

# What is made, its arguments, the error, and the argument that the error must name.
BAD_ATTRIBUTES = [
    (ops.MaxPool, (0,), ValueError, "kernel_size"),
    (ops.MaxPool, (2.0,), TypeError, "kernel_size"),
    (ops.MaxPool, (True,), TypeError, "kernel_size"),
    (ops.MaxPool, ((2, 2, 2),), ValueError, "kernel_size"),
    (ops.MaxPool, (2, (2, 0)), ValueError, "strides"),
    (ops.MaxPool, (2, 2, "pad"), ValueError, "pad_mode"),
    (ops.MaxPool, (2, 2, 1), TypeError, "pad_mode"),
    (ops.MaxPool, (2, 2, "same", "NCDHW"), ValueError, "data_format"),
    (ops.MaxPool3D, (2, 2, "valid", 1), ValueError, "pad_list"),
    (ops.MaxPool3D, (2, 2, "pad", (1, 1)), ValueError, "pad_list"),
    (ops.MaxPool3D, (2, 2, "valid", 0, True), ValueError, "ceil_mode"),
    (ops.MaxPoolWithArgmax, (2, -1), ValueError, "strides"),
    (ops.MaxPoolWithArgmaxV2, (2, 2, -1), ValueError, "pads"),
    (ops.MaxPoolWithArgmaxV2, (2, 2, (1, 0, 1, 0)), ValueError, "pads"),
    (ops.MaxPoolWithArgmaxV2, (2, 2, 0, 0), ValueError, "dilation"),
    (ops.MaxPoolWithArgmaxV2, (2, 2, 0, 1, 1), TypeError, "ceil_mode"),
    (ops.MaxPoolWithArgmaxV2, (2, 2, 0, 1, False, ms.float32), TypeError, "argmax_type"),
    (ops.MaxPoolGrad, ((2, 2, 1, 1),), ValueError, "kernel_size"),
    (ops.AvgPool, (2**31,), ValueError, "kernel_size"),
    (ops.AvgPool3D, (2, 2, "pad", 0.5), TypeError, "pad"),
    (ops.AvgPool3D, (2, 2, "pad", 0, False, None), TypeError, "count_include_pad"),
    (ops.AvgPool3D, (2, 2, "pad", 0, False, True, -1), ValueError, "divisor_override"),
    (ops.Conv2D, (0, 3), ValueError, "out_channel"),
    (ops.Conv2D, (4, 3, 2), ValueError, "mode"),
    (ops.Conv2D, (4, 3, 1, "same", 1), ValueError, "pad"),
    (ops.Conv2D, (4, 3, 1, "pad", (1, 1, 1)), ValueError, "pad"),
    (ops.Conv2D, (4, 3, 1, "pad", 0, (1, 2, 2, 1)), ValueError, "stride"),
    (ops.Conv3D, (4, 3, 1, "pad", 0, 1, 1, 3), ValueError, "group"),
    (ops.Conv2DTranspose, (4, 3, "pad", 0, (1, -2, 1, 1)), ValueError, "pad_list"),
    (nn.MaxPool2d, (2, 2, "valid", 0, 2), ValueError, "pad_mode"),
    (nn.MaxPool1d, (2, 2, "same", 1), ValueError, "padding"),
    (nn.AvgPool2d, (2, 2, "pad", 0, False, True, 0), ValueError, "divisor_override"),
    (nn.Conv2d, (3, 4, 3, 1, "same", 0, 1, 2), ValueError, "group"),
    (nn.Conv2d, (3, 4, 3, 1, "same", 0, 1, 1, 1), TypeError, "has_bias"),
    (nn.Conv1d, (3.0, 4, 3), TypeError, "in_channels"),
    (nn.Conv2dTranspose, (3, 4, 3, 2, "pad", 0, 2), ValueError, "output_padding"),
    (nn.Conv2dTranspose, (3, 4, 3, 2, "same", 0, 1), ValueError, "output_padding"),
]


@pytest.mark.parametrize(("make", "arguments", "error", "name"), BAD_ATTRIBUTES)
def test_bad_attribute(make, arguments, error, name):
    with pytest.raises(error, match=f"For '{make.__name__}', the '{name}' must be .*, but got"):
        make(*arguments)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


X, W, Y = ones(1, 2, 4, 4), ones(3, 2, 3, 3), ones(1, 3, 2, 2)

# The operator, its arguments, the error, and the argument that the error must name.
BAD_CALLS = [
    (ops.MaxPool(2), (X[0],), ValueError, "x"),
    (ops.MaxPool(5), (X,), ValueError, "x"),
    (ops.MaxPool(2), (X > 0,), TypeError, "x"),
    (ops.AvgPool(2), (X.astype(np.int32),), TypeError, "x"),
    (ops.MaxPoolGrad(2), (X, X, X), ValueError, "grad"),
    (ops.AvgPoolGrad(2, 2), (X, X, X[..., :2, :2]), ValueError, "grad"),
    (ops.AvgPoolGrad(1), (X, X, X.astype(np.float16)), TypeError, "grad"),
    (ops.MaxPoolGradWithArgmax(1), (X, X, X), TypeError, "argmax"),
    (ops.AvgPool3DGrad(1), (X, X[None]), ValueError, "origin_input_shape"),
    (ops.max_pool2d, (X[0, 0], 2), ValueError, "x"),
    (ops.max_pool2d, (X.tolist(), 2), TypeError, "x"),
    (ops.max_pool2d, (X, 2, 2, 2), ValueError, "padding"),
    (ops.max_pool2d_grad, (X, X, 2, 2), ValueError, "dy"),
    (ops.max_pool2d_grad, (X, X[0], 1), ValueError, "dy"),
    (ops.Conv2D(4, 3), (X, W), ValueError, "weight"),
    (ops.Conv2D(3, 3), (X, W.astype(np.float16)), TypeError, "weight"),
    (ops.conv2d, (X[:, :1], W), ValueError, "x"),
    (ops.conv2d, (X[..., :2], W), ValueError, "x"),
    (ops.conv2d, (X, W, ones(2)), ValueError, "bias"),
    (ops.conv2d, (X, W, 1.0), TypeError, "bias"),
    (ops.conv2d, (X, W, None, 1, "valid", 1), ValueError, "padding"),
    (ops.conv_transpose2d, (X, W), ValueError, "x"),
    (ops.conv_transpose2d, (Y, W, ones(1)), ValueError, "bias"),
    (ops.conv_transpose2d, (Y, W, None, 1, 2), ValueError, "padding"),
    (ops.conv_transpose2d, (Y, W, None, 2, 0, 2), ValueError, "output_padding"),
    (ops.Conv2DTranspose(3, 3), (Y, W, (1, 2, 6, 6)), ValueError, "dout"),
    (ops.Conv2DTranspose(3, 3), (Y, W, (-1, 2, 4, 4)), ValueError, "input_sizes"),
    (ops.Conv2DBackpropFilter(3, 3), (Y, X, (3.0, 2, 3, 3)), TypeError, "filter_sizes"),
]


@pytest.mark.parametrize(("operator", "arguments", "error", "name"), BAD_CALLS)
def test_bad_call(operator, arguments, error, name, mode):
    label = getattr(operator, "name", None) or operator.__name__
    tensors = [ms.Tensor(x) for x in arguments if isinstance(x, np.ndarray)]
    net = Net(lambda *inputs: operator(*inputs, *arguments[len(tensors) :]))
    with pytest.raises(error, match=f"For '{label}', the '{name}' must be .*, but got"):
        net(*tensors)


@pytest.mark.parametrize("clamp", [(1, 0), (0, float("nan")), (0,), 5, ("0", "1")])
def test_bad_clamp(clamp):
    with pytest.raises((TypeError, ValueError), match="'clamp'"):
        ops.max_pool2d(X, 2, clamp=clamp)


def test_a_remembered_call_does_not_excuse_an_equal_argument_of_the_wrong_type():
    ops.max_pool2d(X, 1)
    for kernel_size in (1.0, True):
        with pytest.raises(TypeError, match="'kernel_size'"):
            ops.max_pool2d(X, kernel_size)
