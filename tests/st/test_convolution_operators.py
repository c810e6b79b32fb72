"""Each convolution operator, function and layer on fixed inputs, with its results written out."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest

import msops as ms
from msops import nn, ops
from tests.st.sliding import LAYOUTS, Net, array, assert_close, check_case, counting

pytestmark = pytest.mark.usefixtures("backend", "mode")
layouts = pytest.mark.parametrize("layout", LAYOUTS, ids=repr)

ROW = array((1, 2, 5), [3, -1, 4, 0, -2, 1, 2, -3, 2, 1])
ROW_FILTERS = array((2, 2, 2), [1, -2, 3, 0, -1, 2, 2, 1])
IMAGE = array((1, 2, 3, 3), [1, -2, 3, 0, 4, -1, 2, 1, -3, -1, 2, 0, 3, -2, 1, 4, 0, 2])
FILTERS = array((2, 2, 2, 2), [1, 2, -1, 0, 3, -2, 1, 1, 0, -1, 2, 3, -3, 1, 2, -2])
DEPTHWISE = array((2, 1, 2, 2), [1, -2, 3, 1, 2, 0, -1, 3])
VOLUME = array((1, 2, 2, 2, 2), [1, -2, 3, 0, 2, 1, -1, 4, 0, 3, -3, 1, 2, -1, 1, 2])
VOLUME_FILTERS = array((2, 2, 2, 1, 2), [1, 0, -1, 2, 3, 1, 0, -2, 2, -1, 1, 1, -3, 0, 2, 1])
BIAS = array((2,), [10, -20])

# The operator for a data format, its inputs, its output, and the gradients for dy = 1, 2, 3, ...
CASES = {
    "Conv2D": (
        lambda f: ops.Conv2D(2, 2, data_format=f),
        [IMAGE, FILTERS],
        array((1, 2, 2, 2), [-9, 5, 23, -5, 29, -10, 0, -3]),
        [[1, -1, -2, 12, 28, 18, 11, 33, 24, -12, -9, 2, -1, -6, -10, 17, 9, -12],
         [13, 12, 18, -7, 4, 0, 11, 8, 25, 28, 46, -3, 12, 4, 31, 12]],
    ),
    "Conv2D same": (
        lambda f: ops.Conv2D(2, 2, 1, "same", stride=(1, 1, 2, 2), data_format=f),
        [IMAGE, FILTERS],
        array((1, 2, 2, 2), [-9, 5, 16, 3, 29, 0, -13, -6]),
        [[1, -3, 2, 9, 15, 10, 3, -1, 4, -12, 3, -12, 11, -9, 14, -12, 1, -12],
         [1, 1, -2, 4, 19, 2, 5, -2, 13, -3, -6, 20, 39, 10, 21, -10]],
    ),
    "Conv2D depthwise": (
        lambda f: ops.Conv2D(2, 2, 1, "pad", (1, 0, 0, 1), 1, 2, 2, f),
        [IMAGE, DEPTHWISE],
        array((1, 2, 2, 2), [-1, 12, -2, 1, 0, 2, 0, 4]),
        [[3, 4, -6, 3, 6, 1, 9, 12, 3, 14, 16, 0, -5, -6, 15, -7, -8, 21],
         [-5, 9, 18, -10, 9, 0, 31, 19]],
    ),
    "Conv3D": (
        lambda f: ops.Conv3D(2, (2, 1, 2), 1, "pad", (0, 1, 0, 0, 0, 0), data_format=f),
        [VOLUME, VOLUME_FILTERS],
        array((1, 2, 2, 2, 1), [6, 0, 7, 4, 10, 22, -3, -9]),
        [[11, -5, 14, -6, 21, 0, 24, 2, -12, 1, -12, 2, -2, 6, 0, 6],
         [9, 17, 0, 9, 4, 10, 4, 3, 29, 29, 4, 29, 4, 30, 16, 7]],
    ),
    "conv1d": (
        lambda f: partial(ops.conv1d, stride=2, pad_mode="pad", padding=1, data_format=f),
        [ROW, ROW_FILTERS, BIAS],
        array((1, 2, 3), [4, 7, 20, -13, -10, -19]),
        [[6, -3, 6, -3, 6, 4, 16, 5, 21, 6],
         [-2, 5, 10, -2, -5, 20, 22, -5],
         [6, 15]],
    ),
    "conv2d": (
        lambda f: partial(ops.conv2d, pad_mode="pad", padding=(0, 1), data_format=f),
        [IMAGE, FILTERS, BIAS],
        array((1, 2, 2, 4), [17, 1, 15, 15, 8, 33, 5, 17, -28, 9, -30, -20, -19, -20, -23,
              -25]),
        [[-5, -3, -1, 48, 54, 60, 61, 65, 69, -17, -18, -19, -16, -15, -14, 13, 15, 17],
         [28, 23, 3, 0, 16, 13, 44, 36, 68, 63, 27, 24, 40, 37, 108, 100],
         [36, 100]],
    ),
    "conv3d": (
        lambda f: partial(ops.conv3d, data_format=f),
        [VOLUME, VOLUME_FILTERS, BIAS],
        array((1, 2, 1, 2, 1), [16, 10, -10, 2]),
        [[7, -3, 10, -4, 2, 5, 2, 8, -6, 1, -6, 2, 6, 1, 8, 0],
         [7, -2, 0, 9, -6, 5, 4, 3, 15, -6, 2, 19, -12, 13, 10, 5],
         [3, 7]],
    ),
    "conv_transpose2d": (
        lambda f: partial(ops.conv_transpose2d, stride=(1, 2), padding=1,
                          output_padding=(0, 1), groups=2, data_format=f),
        [IMAGE, DEPTHWISE, BIAS],
        array((1, 2, 2, 5), [11, 8, 0, 18, 15, 6, 23, 12, 4, 15, -23, -26, -14, -18, -20,
              -11, -18, -26, -17, -17]),
        [[1, 9, 17, 4, 25, 31, -12, -9, -11, 33, 27, 31, 48, 61, 69, 0, 34, 38],
         [-16, -3, 27, 32, 28, 126, 9, 47],
         [55, 155]],
    ),
}  # fmt: skip


@layouts
@pytest.mark.parametrize("name", CASES)
def test_value_and_gradients(name, layout):
    make, inputs, y, grads = CASES[name]
    check_case(make(layout.format(y)), layout, inputs, y, grads)


@layouts
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Conv2D same", {"pad_mode": "SAME", "stride": 2}),
        ("Conv2D depthwise", {"pad_mode": "pad", "pad": (1, 0, 0, 1), "dilation": 2, "group": 2}),
        (
            "Conv2D depthwise",
            {"pad_mode": "pad", "pad_list": (1, 0, 0, 1), "dilation": 2, "group": 2},
        ),
    ],
)
def test_2d_gradient_operators_called_directly(name, options, layout):
    _, (x, w), y, (dx, dw) = CASES[name]
    inputs = layout.tensors(x, w, counting(y.shape))
    options = {"out_channel": 2, "kernel_size": 2, "data_format": layout.format(x), **options}

    def gradients(x, w, dy):
        return (
            ops.Conv2DBackpropInput(**options)(dy, w, x.shape),
            ops.Conv2DTranspose(**options)(dy, w, x.shape),
            ops.Conv2DBackpropFilter(**options)(dy, x, w.shape),
        )

    expected = array(x.shape, dx), array(x.shape, dx), array(w.shape, dw)
    for actual, wanted in zip(Net(gradients)(*inputs), expected, strict=True):
        assert_close(actual, layout.arrange(wanted))


@layouts
def test_3d_gradient_operators_called_directly(layout):
    _, (x, w), y, (dx, dw) = CASES["Conv3D"]
    arguments = 2, (2, 1, 2), 1, "pad", (0, 1, 0, 0, 0, 0), 1, 1, 1, layout.format(x)

    def gradients(x, w, dy):
        return (
            ops.Conv3DBackpropInput(*arguments)(w, dy, x.shape),
            ops.Conv3DBackpropFilter(*arguments)(x, dy, w.shape),
        )

    actual = Net(gradients)(*layout.tensors(x, w, counting(y.shape)))
    assert_close(actual[0], layout.arrange(array(x.shape, dx)))
    assert_close(actual[1], layout.arrange(array(w.shape, dw)))


def test_the_output_shape_may_be_a_tensor():
    _, (x, w), y, (dx, _) = CASES["Conv2D"]
    sizes = ms.Tensor(x.shape)
    net = Net(lambda dy, w: ops.Conv2DTranspose(2, 2)(dy, w, sizes))
    assert_close(net(ms.Tensor(counting(y.shape)), ms.Tensor(w)), array(x.shape, dx))


LAYERS = {
    "conv1d": partial(nn.Conv1d, 2, 2, 2, 2, "pad", 1),
    "conv2d": partial(nn.Conv2d, 2, 2, 2, 1, "pad", (0, 0, 1, 1)),
    "conv3d": partial(nn.Conv3d, 2, 2, (2, 1, 2), 1, "valid"),
}


@layouts
@pytest.mark.parametrize("name", LAYERS)
def test_layer_value_and_parameter_gradients(name, layout):
    _, inputs, y, (_, dw, db) = CASES[name]
    x, w, b, dy = layout.tensors(*inputs, counting(y.shape))
    layer = LAYERS[name](has_bias=True, weight_init=w, bias_init=b, data_format=layout.format(y))
    assert_close(layer(x), layout.arrange(y))
    by_weight = ops.GradOperation(get_by_list=True, sens_param=True)
    weight_grad, bias_grad = by_weight(layer, ms.ParameterTuple([layer.weight, layer.bias]))(x, dy)
    expected = layout.arrange(array(inputs[1].shape, dw))
    assert_close(weight_grad, expected.reshape(layer.weight.shape))
    assert_close(bias_grad, array(b.shape, db))


@layouts
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"stride": (1, 2), "pad_mode": "same"}, [102, 103, 120, 130]),
        ({"stride": 1, "pad_mode": "same"}, [102, 123]),
        ({"stride": 1, "pad_mode": "valid"}, [102, 123, 130]),
        ({"stride": (1, 3), "pad_mode": "valid"}, [102, 103, 100, 120, 130, 100]),
        ({"stride": (1, 2), "pad_mode": "pad", "padding": (0, 0, 1, 1)}, [103, 120]),
        ({"stride": (1, 2), "pad_mode": "pad", "output_padding": (0, 1)}, [102, 103, 120, 130, 0]),
    ],
)
def test_transposed_layer(options, expected, layout):
    x, w = layout.tensors(array((1, 1, 1, 2), [1, 10]), array((1, 1, 1, 2), [2, 3]))
    layer = nn.Conv2dTranspose(
        1,
        1,
        (1, 2),
        has_bias=True,
        weight_init=w,
        bias_init=100,
        data_format=layout.format(x),
        **options,
    )
    assert_close(layer(x), layout.arrange(array((1, 1, 1, -1), expected)))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_other_dtypes(dtype):
    make, inputs, y, _ = CASES["conv2d"]
    assert_close(
        Net(make("NCHW"))(*(ms.Tensor(x.astype(dtype)) for x in inputs)), y.astype(dtype), 0
    )


@layouts
@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
def test_one_image_with_no_batch_axis(name, layout):
    make, (x, *filters), y, _ = CASES[name]
    actual = Net(make(layout.format(x)))(ms.Tensor(layout.arrange(x)[0]), *layout.tensors(*filters))
    assert_close(actual, layout.arrange(y)[0])


def test_a_weight_changed_in_place_is_seen_by_the_next_call():
    _, (x, w), y, _ = CASES["Conv2D"]
    layer = nn.Conv2d(2, 2, 2, pad_mode="valid", weight_init=ms.Tensor(w))
    assert_close(layer(ms.Tensor(x)), y)
    layer.weight.set_data(ms.Tensor(-2 * w))
    assert_close(layer(ms.Tensor(x)), -2 * y)


def test_float32_agrees_with_float64():
    random = np.random.default_rng(0)
    x = random.standard_normal((1, 6, 12, 12), np.float32)
    w = random.standard_normal((4, 6, 3, 3), np.float32)
    padded = np.pad(x.astype(np.float64), ((0, 0), (0, 0), (1, 1), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    y = Net(ops.Conv2D(4, 3, pad_mode="pad", pad=1))(ms.Tensor(x), ms.Tensor(w))
    assert np.abs(y.asnumpy() - np.einsum("nchwuv,ocuv->nohw", windows, w)).max() < 1e-5
