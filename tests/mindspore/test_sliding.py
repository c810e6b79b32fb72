"""Pooling and convolution beside MindSpore's."""

import numpy as np
import pytest

from tests.mindspore.harness import (
    assert_same_error,
    assert_same_gradients,
    assert_same_signature,
    assert_same_values,
    each,
    floats,
    function,
    libraries,
    new,
)

pytestmark = pytest.mark.mindspore

GRAD, NN = "ops.operations._grad_ops.", "ops.operations.nn_ops."
ROW, IMAGE, VOLUME = floats(2, 4, 7), floats(2, 4, 7, 6), floats(1, 4, 5, 4, 6)
W1, W2, W3, BIAS = floats(6, 4, 3), floats(6, 4, 3, 2), floats(6, 4, 2, 3, 2), floats(6)
GROUPED, SMALL = floats(6, 2, 3, 2), floats(2, 6, 3, 3)


def layer(path, weight, *arguments, bias=BIAS, **options):
    return new(path, *arguments, has_bias=True, weight_init=weight, bias_init=bias, **options)


def transposed(*arguments, **options):
    return layer("nn.Conv2dTranspose", W2, 6, 4, (3, 2), *arguments, bias=floats(4), **options)


FORWARD = [
    (new("ops.MaxPool", 2), IMAGE),
    (new("ops.MaxPool", (3, 2), (2, 3), "SAME"), IMAGE),
    (new("ops.MaxPool3D", (2, 3, 2), 2, "same"), VOLUME),
    (new("ops.MaxPool3D", 3, 2, "pad", (1, 0, 1)), VOLUME),
    (new("ops.MaxPoolWithArgmax", 2, 2, "same"), IMAGE),
    (new("ops.MaxPoolWithArgmaxV2", 2), IMAGE),
    (new("ops.MaxPoolWithArgmaxV2", (3, 2), 2, (1, 0), (1, 2), True), IMAGE),
    (new("ops.AvgPool", (1, 1, 3, 2), 2), IMAGE),
    (new("ops.AvgPool", 3, 2, "same"), IMAGE),
    (new("ops.AvgPool3D", 3, 2, "same"), VOLUME),
    (new("ops.AvgPool3D", 3, 2, "same", count_include_pad=False), VOLUME),
    (new("ops.AvgPool3D", 3, 2, "pad", (1, 0, 0, 1, 1, 1)), VOLUME),
    (new("ops.AvgPool3D", 3, 2, "pad", 1, True, False), VOLUME),
    (new("ops.AvgPool3D", 2, divisor_override=3), VOLUME),
    (function("max_pool2d", 2), IMAGE),
    (function("max_pool2d", 3, 2, 1, 1, True, True), IMAGE),
    (function("max_pool3d", 3, 2, 1, 1, False, True), VOLUME),
    (function("max_pool3d", 2, None, 0, 1, True), VOLUME),
    (function("avg_pool1d", 3, 2, 1, False, False), ROW),
    (function("avg_pool2d", 2), IMAGE),
    (function("avg_pool2d", 3, 2, (1, 0, 0, 1)), IMAGE),
    (function("avg_pool3d", 3, 2, 1, True), VOLUME),
    (new("nn.MaxPool1d", 2, 2, "same"), ROW),
    (new("nn.MaxPool1d", 3, 2, "pad", 1, 2, True), ROW[0]),
    (new("nn.MaxPool2d", 3), IMAGE[0]),
    (new("nn.MaxPool2d", 3, 2, "pad", (1, 0), 1, True, True), IMAGE),
    (new("nn.MaxPool3d", 2, 2, "same"), VOLUME),
    (new("nn.MaxPool3d", 2, 1, "pad", 1, 2, True), VOLUME),
    (new("nn.AvgPool1d", 2, 2, "same"), ROW),
    (new("nn.AvgPool1d", 3, 2, "pad", 1), ROW),
    (new("nn.AvgPool2d", 3, 2, "same"), IMAGE),
    (new("nn.AvgPool2d", 3, 2, "same", ceil_mode=True), IMAGE),
    (new("nn.AvgPool2d", 3, 2, "pad", (1, 0), divisor_override=2), IMAGE),
    (new("nn.AvgPool3d", 3, 2, "same"), VOLUME[0]),
    (new("ops.Conv2D", 6, (3, 2)), IMAGE, W2),
    (new("ops.Conv2D", 6, (3, 2), 1, "same", 0, (1, 1, 2, 1), 2, 2), IMAGE, GROUPED),
    (new("ops.Conv2D", 6, (3, 2), 1, "pad", (2, 0, 1, 3), 2), IMAGE, W2),
    (new("ops.Conv3D", 6, (2, 3, 2), 1, "SAME", 0, 2), VOLUME, W3),
    (new("ops.Conv3D", 6, (2, 3, 2), 1, "pad", (1, 0, 0, 2, 1, 1)), VOLUME, W3),
    (new("ops.Conv2DTranspose", 6, (3, 2), stride=2), SMALL, W2, IMAGE.shape),
    (function("conv1d", 2, "pad", 1, 2), ROW, W1, BIAS),
    (function("conv2d", (2, 1), "pad", (1, 2), 1, 2), IMAGE, GROUPED, BIAS),
    (function("conv3d", 1, "same"), VOLUME, W3, BIAS),
    (layer("nn.Conv1d", W1, 4, 6, 3, 2), ROW),
    (layer("nn.Conv2d", W2, 4, 6, (3, 2)), IMAGE),
    (layer("nn.Conv2d", GROUPED, 4, 6, (3, 2), 2, "pad", (1, 0, 2, 1), 1, 2), IMAGE),
    (layer("nn.Conv3d", W3, 4, 6, (2, 3, 2), 2), VOLUME),
    (transposed(2), SMALL),
    (transposed(3, "valid"), SMALL),
    (transposed(2, "pad", (1, 0, 0, 1), 1, 2), SMALL),
]

POOLED, POOLED_VOLUME, CONVOLVED_VOLUME = (
    floats(2, 4, 4, 3),
    floats(1, 4, 3, 2, 3),
    floats(1, 6, 4, 2, 5),
)


def with_indices(forward, backward):
    def make(library):
        return lambda x, dy: backward(library)(x, dy, forward(library)(x)[1])

    make.__name__ = backward.__name__
    return make


def with_output(forward, backward):
    def make(library):
        return lambda x, dy: backward(library)(x, forward(library)(x), dy)

    make.__name__ = backward.__name__
    return make


SAME = 3, 2, "same"
BACKWARD = [
    (with_output(new("ops.MaxPool", *SAME), new(GRAD + "MaxPoolGrad", *SAME)), IMAGE, POOLED),
    (with_output(new("ops.MaxPool", *SAME), new(GRAD + "MaxPoolGradGrad", *SAME)), IMAGE, -IMAGE),
    (with_output(new("ops.AvgPool", *SAME), new(GRAD + "AvgPoolGrad", *SAME)), IMAGE, POOLED),
    (
        with_output(new("ops.MaxPool3D", *SAME), new(GRAD + "MaxPool3DGrad", *SAME)),
        VOLUME,
        POOLED_VOLUME,
    ),
    (
        with_indices(
            new("ops.MaxPoolWithArgmax", 2, 2, "same"),
            new(GRAD + "MaxPoolGradWithArgmax", 2, 2, "same"),
        ),
        IMAGE,
        POOLED,
    ),
    (
        with_indices(
            new("ops.MaxPoolWithArgmaxV2", 3, 2, 1), new(GRAD + "MaxPoolGradWithArgmaxV2", 3, 2, 1)
        ),
        IMAGE,
        POOLED,
    ),
    (new(GRAD + "AvgPool3DGrad", 3, 2, 1), VOLUME.shape, POOLED_VOLUME),
    (new("ops.Conv2DBackpropInput", 6, (3, 2), stride=2), SMALL, W2, IMAGE.shape),
    (new(GRAD + "Conv2DBackpropFilter", 6, (3, 2), stride=2), SMALL, IMAGE, W2.shape),
    (
        new(GRAD + "Conv2DBackpropFilter", 6, (3, 2), "pad", 0, (1, 0, 0, 1), stride=2),
        SMALL,
        IMAGE,
        W2.shape,
    ),
    (new(NN + "Conv3DBackpropInput", 6, (2, 3, 2)), W3, CONVOLVED_VOLUME, VOLUME.shape),
    (new(GRAD + "Conv3DBackpropFilter", 6, (2, 3, 2)), VOLUME, CONVOLVED_VOLUME, W3.shape),
]

ERRORS = [
    (new("ops.MaxPool", 0), IMAGE),
    (new("ops.MaxPool", 2.0), IMAGE),
    (new("ops.MaxPool", (2, 2.0)), IMAGE),
    (new("ops.MaxPool", (2,)), IMAGE),
    (new("ops.MaxPool", (1, 1, 2, 2)), IMAGE),
    (new("ops.MaxPool", 2, 2, "pad"), IMAGE),
    (new("ops.MaxPool", 2, 2, 0), IMAGE),
    (new("ops.MaxPool", 2, 2, "same", "CHWN"), IMAGE),
    (new("ops.MaxPool", 2, 2, "same", None), IMAGE),
    (new("ops.MaxPool", 9), IMAGE),
    (new("ops.MaxPool", 2), ROW),
    (new("ops.MaxPool3D", 2, 2, "valid", 1), VOLUME),
    (new("ops.MaxPool3D", 2, 2, "same", 0, False), VOLUME),
    (new("ops.MaxPool3D", 9), VOLUME),
    (new("ops.MaxPoolWithArgmaxV2", 2, 2, -1), IMAGE),
    (new("ops.MaxPoolWithArgmaxV2", 2, ceil_mode=1), IMAGE),
    (new("ops.MaxPoolWithArgmaxV2", 2, argmax_type="int32"), IMAGE),
    (new("ops.AvgPool", 0), IMAGE),
    (new("ops.AvgPool", 2, 0), IMAGE),
    (new("ops.AvgPool", 2.0), IMAGE),
    (new("ops.AvgPool", 9), IMAGE),
    (new("ops.AvgPool", 2), ROW),
    (new("ops.AvgPool", 2), IMAGE.astype(np.int32)),
    (new("ops.AvgPool3D", 2, pad=1), VOLUME),
    (new("ops.AvgPool3D", 2, divisor_override=-1), VOLUME),
    (new("ops.AvgPool3D", 9), VOLUME),
    (new("ops.AvgPool3D", 2), IMAGE),
    (function("max_pool2d", 9), IMAGE),
    (function("max_pool2d", 2, 2, 2), IMAGE),
    (function("avg_pool2d", 2, 0), IMAGE),
    (function("avg_pool2d", 2, divisor_override=None), IMAGE),
    (function("avg_pool3d", 2, 1, -1), VOLUME),
    (new("nn.MaxPool2d", 2, 2, "valid", 1), IMAGE),
    (new("nn.MaxPool2d", 2, return_indices=True), IMAGE),
    (new("nn.AvgPool2d", 2, divisor_override=0), IMAGE),
    (new("ops.Conv2D", 0, 3), IMAGE, W2),
    (new("ops.Conv2D", 6, 3, 2), IMAGE, W2),
    (new("ops.Conv2D", 6, (3, 2), pad=1), IMAGE, W2),
    (new("ops.Conv2D", 6, (3, 2), stride=0), IMAGE, W2),
    (new("ops.Conv2D", 6, (3, 2), group=1.0), IMAGE, W2),
    (new("ops.Conv2D", 6, 3), IMAGE, W2),
    (new("ops.Conv2D", 5, (3, 2)), IMAGE, W2),
    (new("ops.Conv2D", 6, (3, 2)), IMAGE, GROUPED),
    (new("ops.Conv2D", 6, (3, 2)), ROW, W2),
    (new("ops.Conv2D", 6, (3, 2)), IMAGE, W2.astype(np.float16)),
    (new("ops.Conv2D", 6, (3, 2), dilation=5), IMAGE, W2),
    (new("ops.Conv3D", 6, (2, 3, 2), group=4), VOLUME, W3),
    (new("ops.Conv2DTranspose", 6, (3, 2)), SMALL, W2, IMAGE.shape),
    (function("conv2d"), IMAGE, W2, floats(5)),
    (function("conv2d"), IMAGE, GROUPED),
    (function("conv2d", groups=4), IMAGE, floats(6, 1, 3, 2)),
    (new("nn.Conv2d", 4, 6, 3, group=4), IMAGE),
    (new("nn.Conv2d", 4, 6, 3, padding=1), IMAGE),
    (new("nn.Conv2d", 4, 6, 3, has_bias=1), IMAGE),
    (new("nn.Conv2d", 4, 6, 3.0), IMAGE),
    (new("nn.Conv2d", 3, 6, 3), IMAGE),
    (transposed(2, "pad", 0, 2), SMALL),
]


@each(FORWARD + BACKWARD)
def test_values(case):
    assert_same_values(*case)


@each(FORWARD)
def test_gradients(case):
    assert_same_gradients(*case)


@each(ERRORS)
def test_exception_types(case):
    assert_same_error(*case)


@pytest.mark.parametrize(
    "path", sorted({case[0].__name__ for case in FORWARD + BACKWARD} | {"ops.conv_transpose2d"})
)
def test_signatures(path):
    assert_same_signature(path)


@pytest.mark.parametrize("name", ["Conv1d", "Conv2d", "Conv3d", "Conv2dTranspose"])
def test_parameters_start_alike(name):
    theirs, ours = (
        new(f"nn.{name}", 16, 256, 3, group=2, has_bias=True)(library).trainable_params()
        for library in libraries()
    )
    assert [(p.name, p.shape) for p in ours] == [(p.name, p.shape) for p in theirs]
    for mine, other in zip(ours, theirs, strict=True):  # Both are uniform, so compare the bounds.
        assert np.abs(mine.asnumpy()).max() == pytest.approx(np.abs(other.asnumpy()).max(), rel=0.1)
