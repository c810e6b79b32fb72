"""Each pooling operator, function and layer on fixed inputs, with its results written out."""

import ml_dtypes
import numpy as np
import pytest

import msops as ms
from msops import nn, ops
from tests.st.sliding import LAYOUTS, Net, array, assert_close, check_case, counting

pytestmark = pytest.mark.usefixtures("backend", "mode")
layouts = pytest.mark.parametrize("layout", LAYOUTS, ids=repr)

ROW = array((1, 2, 5), [3, -1, 4, 8, -5, 9, 2, -6, 5, 7])
IMAGE = array((1, 2, 3, 4), [
    1, 9, 2, 4, 7, 3, 8, 6, 5, 12, 11, 10,
    -8, -3, -6, -12, -1, -10, -7, -4, -9, -2, -11, -5,
])  # fmt: skip
VOLUME = array((1, 1, 3, 2, 3), [4, 17, 2, 9, 0, 13, 6, 1, 15, 11, 8, 3, 16, 5, 7, 14, 10, 12])

# The operator for a data format, its input, its output, and the gradient for dy = 1, 2, 3, ...
CASES = {
    "MaxPool": (
        lambda f: ops.MaxPool(2, 1, "VALID", f),
        [IMAGE],
        array((1, 2, 2, 3), [9, 9, 8, 12, 12, 11, -1, -3, -4, -1, -2, -4]),
        [[0, 3, 0, 0, 0, 0, 3, 0, 0, 9, 6, 0, 0, 8, 0, 0, 17, 0, 0, 21, 0, 11, 0, 0]],
    ),
    "MaxPool same": (
        lambda f: ops.MaxPool((2, 3), 2, "same", f),
        [IMAGE],
        array((1, 2, 2, 2), [9, 8, 12, 11, -1, -4, -2, -5]),
        [[0, 1, 0, 0, 0, 0, 2, 0, 0, 3, 4, 0, 0, 0, 0, 0, 5, 0, 0, 6, 0, 7, 0, 8]],
    ),
    "MaxPool3D": (
        lambda f: ops.MaxPool3D(2, 2, "pad", (0, 0, 1, 0, 0, 0), True, f),
        [VOLUME],
        array((1, 1, 2, 2, 2), [17, 15, 11, 13, 16, 7, 14, 12]),
        [[0, 1, 0, 0, 0, 4, 0, 0, 2, 3, 0, 0, 5, 0, 6, 7, 0, 8]],
    ),
    "MaxPoolWithArgmax": (
        lambda f: lambda x: ops.MaxPoolWithArgmax(2, 1, "valid", f)(x)[0],
        [IMAGE],
        array((1, 2, 2, 3), [9, 9, 8, 12, 12, 11, -1, -3, -4, -1, -2, -4]),
        [[0, 3, 0, 0, 0, 0, 3, 0, 0, 9, 6, 0, 0, 8, 0, 0, 17, 0, 0, 21, 0, 11, 0, 0]],
    ),
    "MaxPoolWithArgmaxV2": (
        lambda f: lambda x: ops.MaxPoolWithArgmaxV2(2, pads=1, data_format=f)(x)[0],
        [IMAGE],
        array((1, 2, 2, 3), [1, 9, 4, 7, 12, 10, -8, -3, -12, -1, -2, -4]),
        [[1, 2, 0, 3, 4, 0, 0, 0, 0, 5, 0, 6, 7, 8, 0, 9, 10, 0, 0, 12, 0, 11, 0, 0]],
    ),
    "max_pool1d": (
        lambda f: lambda x: ops.max_pool1d(x, 2, 1, dilation=2, data_format=f),
        [ROW],
        array((1, 2, 3), [4, 8, 4, 9, 5, 7]),
        [[0, 0, 4, 2, 0, 4, 0, 0, 5, 6]],
    ),
    "max_pool2d clamp": (
        lambda f: lambda x: ops.max_pool2d(x, 2, 1, clamp=(-3, 9), data_format=f),
        [IMAGE],
        array((1, 2, 2, 3), [9, 9, 8, 9, 9, 9, -1, -3, -3, -1, -2, -3]),
        [[0, 3, 0, 0, 0, 0, 3, 0, 0, 0, 0, 0, 0, 8, 0, 0, 17, 0, 0, 0, 0, 11, 0, 0]],
    ),
    "max_pool2d clamp with indices": (
        lambda f: lambda x: ops.max_pool2d(x, 2, 1, 0, 1, True, clamp=(-3, 9), data_format=f)[0],
        [IMAGE],
        array((1, 2, 2, 3), [9, 9, 8, 9, 9, 9, -1, -3, -3, -1, -2, -3]),
        [[0, 3, 0, 0, 0, 0, 3, 0, 0, 0, 0, 0, 0, 8, 0, 0, 17, 0, 0, 0, 0, 11, 0, 0]],
    ),
    "max_pool3d": (
        lambda f: lambda x: ops.max_pool3d(x, 2, 1, 0, 1, False, True, data_format=f)[0],
        [VOLUME],
        array((1, 1, 2, 1, 2), [17, 17, 16, 15]),
        [[0, 3, 0, 0, 0, 0, 0, 0, 4, 0, 0, 0, 3, 0, 0, 0, 0, 0]],
    ),
    "nn.MaxPool1d": (
        lambda f: nn.MaxPool1d(2, 2, "same", data_format=f),
        [ROW],
        array((1, 2, 3), [3, 8, -5, 9, 5, 7]),
        [[1, 0, 0, 2, 3, 4, 0, 0, 5, 6]],
    ),
    "nn.MaxPool2d": (
        lambda f: nn.MaxPool2d(2, 2, "pad", 1, data_format=f),
        [IMAGE],
        array((1, 2, 2, 3), [1, 9, 4, 7, 12, 10, -8, -3, -12, -1, -2, -4]),
        [[1, 2, 0, 3, 4, 0, 0, 0, 0, 5, 0, 6, 7, 8, 0, 9, 10, 0, 0, 12, 0, 11, 0, 0]],
    ),
    "nn.MaxPool3d": (
        lambda f: nn.MaxPool3d(2, data_format=f),
        [VOLUME],
        array((1, 1, 2, 1, 2), [17, 17, 16, 15]),
        [[0, 3, 0, 0, 0, 0, 0, 0, 4, 0, 0, 0, 3, 0, 0, 0, 0, 0]],
    ),
    "AvgPool": (
        lambda f: ops.AvgPool(2, 1, "VALID", f),
        [IMAGE],
        array((1, 2, 2, 3), [5, 5.5, 5, 6.75, 8.5, 8.75, -5.5, -6.5, -7.25, -5.5, -7.5,
              -6.75]),
        [[0.25, 0.75, 1.25, 0.75, 1.25, 3, 4, 2.25, 1, 2.25, 2.75, 1.5, 1.75, 3.75, 4.25, 2.25,
          4.25, 9, 10, 5.25, 2.5, 5.25, 5.75, 3]],
    ),
    "AvgPool same": (
        lambda f: ops.AvgPool(2, 2, "same", f),
        [IMAGE],
        array((1, 2, 2, 2), [5, 5, 8.5, 10.5, -5.5, -7.25, -5.5, -8]),
        [[0.25, 0.25, 0.5, 0.5, 0.25, 0.25, 0.5, 0.5, 1.5, 1.5, 2, 2, 1.25, 1.25, 1.5, 1.5, 1.25,
          1.25, 1.5, 1.5, 3.5, 3.5, 4, 4]],
    ),
    "AvgPool3D same": (
        lambda f: ops.AvgPool3D(2, 2, "same", data_format=f),
        [VOLUME],
        array((1, 1, 2, 1, 2), [7, 4.125, 5.625, 2.375]),
        [[0.125, 0.125, 0.25, 0.125, 0.125, 0.25, 0.125, 0.125, 0.25, 0.125, 0.125, 0.25, 0.375,
          0.375, 0.5, 0.375, 0.375, 0.5]],
    ),
    "AvgPool3D pad": (
        lambda f: ops.AvgPool3D(2, 2, "pad", (1, 0, 0, 0, 0, 0), True, False, 0, f),
        [VOLUME],
        array((1, 1, 2, 1, 2), [7.5, 7.5, 8.875, 9.25]),
        [[0.25, 0.25, 1, 0.25, 0.25, 1, 0.375, 0.375, 1, 0.375, 0.375, 1, 0.375, 0.375, 1, 0.375,
          0.375, 1]],
    ),
    "avg_pool1d": (
        lambda f: lambda x: ops.avg_pool1d(x, 2, 2, 1, data_format=f),
        [ROW],
        array((1, 2, 3), [1.5, 1.5, 1.5, 4.5, -2, 6]),
        [[0.5, 1, 1, 1.5, 1.5, 2, 2.5, 2.5, 3, 3]],
    ),
    "avg_pool2d": (
        lambda f: lambda x: ops.avg_pool2d(x, 2, 2, (1, 0, 0, 0), data_format=f),
        [IMAGE],
        array((1, 2, 2, 2), [2.5, 1.5, 6.75, 8.75, -2.75, -4.5, -5.5, -6.75]),
        [[0.25, 0.25, 0.5, 0.5, 0.75, 0.75, 1, 1, 0.75, 0.75, 1, 1, 1.25, 1.25, 1.5, 1.5, 1.75,
          1.75, 2, 2, 1.75, 1.75, 2, 2]],
    ),
    "avg_pool3d": (
        lambda f: lambda x: ops.avg_pool3d(x, 2, divisor_override=2, data_format=f),
        [VOLUME],
        array((1, 1, 2, 1, 2), [28, 29.5, 35.5, 30.5]),
        [[0.5, 1.5, 1, 0.5, 1.5, 1, 2, 5, 3, 2, 5, 3, 1.5, 3.5, 2, 1.5, 3.5, 2]],
    ),
    "nn.AvgPool1d": (
        lambda f: nn.AvgPool1d(2, 2, "same", data_format=f),
        [ROW],
        array((1, 2, 3), [1, 6, -5, 5.5, -0.5, 7]),
        [[0.5, 0.5, 1, 1, 3, 2, 2, 2.5, 2.5, 6]],
    ),
    "nn.AvgPool2d": (
        lambda f: nn.AvgPool2d(2, 2, "same", data_format=f),
        [IMAGE],
        array((1, 2, 2, 2), [5, 5, 8.5, 10.5, -5.5, -7.25, -5.5, -8]),
        [[0.25, 0.25, 0.5, 0.5, 0.25, 0.25, 0.5, 0.5, 1.5, 1.5, 2, 2, 1.25, 1.25, 1.5, 1.5, 1.25,
          1.25, 1.5, 1.5, 3.5, 3.5, 4, 4]],
    ),
    "nn.AvgPool3d": (
        lambda f: nn.AvgPool3d(2, 2, "same", data_format=f),
        [VOLUME],
        array((1, 1, 2, 1, 2), [7, 4.125, 5.625, 2.375]),
        [[0.125, 0.125, 0.25, 0.125, 0.125, 0.25, 0.125, 0.125, 0.25, 0.125, 0.125, 0.25, 0.375,
          0.375, 0.5, 0.375, 0.375, 0.5]],
    ),
}  # fmt: skip


@layouts
@pytest.mark.parametrize("name", CASES)
def test_value_and_gradient(name, layout):
    make, inputs, y, grads = CASES[name]
    check_case(make(layout.format(y)), layout, inputs, y, grads)


# The gradient operator of a forward case, as a function of (x, y, dy).
GRAD_OPERATORS = {
    "MaxPool": lambda f: ops.MaxPoolGrad(2, 1, "VALID", f),
    "MaxPool same": lambda f: ops.MaxPoolGrad((1, 1, 2, 3), (1, 1, 2, 2), "SAME", f),
    "MaxPool3D": lambda f: ops.MaxPool3DGrad((1, 1, 2, 2, 2), 2, "PAD", (0, 0, 1, 0, 0, 0), f),
    "MaxPoolWithArgmax": lambda f: (
        lambda x, y, dy: ops.MaxPoolGradWithArgmax((1, 2, 2, 1), 1, "VALID", f)(
            x, dy, ops.MaxPoolWithArgmax(2, 1, "valid", f)(x)[1]
        )
    ),
    "MaxPoolWithArgmaxV2": lambda f: (
        lambda x, y, dy: ops.MaxPoolGradWithArgmaxV2(2, pads=(1, 1, 1, 1), data_format=f)(
            x, dy, ops.MaxPoolWithArgmaxV2(2, pads=1, data_format=f)(x)[1]
        )
    ),
    "nn.MaxPool2d": lambda f: lambda x, y, dy: ops.max_pool2d_grad(x, dy, 2, 2, 1, data_format=f),
    "AvgPool same": lambda f: ops.AvgPoolGrad(2, 2, "SAME", f),
    "AvgPool3D pad": lambda f: (
        lambda x, y, dy: ops.AvgPool3DGrad(2, 2, (1, 0, 0, 0, 0, 0), True, False, 0, f)(x.shape, dy)
    ),
}


@layouts
@pytest.mark.parametrize("name", GRAD_OPERATORS)
def test_gradient_operator_called_directly(name, layout):
    _, (x,), y, (dx,) = CASES[name]
    net = Net(GRAD_OPERATORS[name](layout.format(x)))
    assert_close(net(*layout.tensors(x, y, counting(y.shape))), layout.arrange(array(x.shape, dx)))


@layouts
def test_max_pool_grad_grad_picks_at_the_winners(layout):
    net = Net(ops.MaxPoolGradGrad(2, 1, data_format=layout.format(IMAGE)))
    picked = net(*layout.tensors(IMAGE, CASES["MaxPool"][2], counting(IMAGE.shape)))
    expected = array((1, 2, 2, 3), [2, 2, 7, 10, 10, 11, 17, 14, 20, 17, 22, 20])
    assert_close(picked, layout.arrange(expected))


@layouts
def test_indices_count_within_a_sample_or_a_plane(layout):
    (x,) = layout.tensors(np.concatenate([IMAGE, IMAGE]))
    f = layout.format(IMAGE)
    in_sample = [2, 12, 9, 15] if layout.last else [1, 6, 16, 19]
    indices = Net(ops.MaxPoolWithArgmax(2, 2, data_format=f))(x)[1]
    assert_close(indices, layout.arrange(array((2, 2, 1, 2), in_sample * 2, np.int32)), 0)

    in_plane = layout.arrange(array((2, 2, 1, 2), [1, 6, 4, 7] * 2, np.int64))
    assert_close(Net(ops.MaxPoolWithArgmaxV2(2, data_format=f))(x)[1], in_plane, 0)
    assert_close(nn.MaxPool2d(2, 2, "pad", return_indices=True, data_format=f)(x)[1], in_plane, 0)
    narrow = ops.MaxPoolWithArgmaxV2(2, argmax_type=ms.int32, data_format=f)
    assert_close(Net(narrow)(x)[1], in_plane.astype(np.int32), 0)


def test_an_index_outside_its_window_is_an_error():
    indices = array((1, 2, 1, 2), [1, 6, 4, 0], np.int64)
    with pytest.raises(ValueError, match="'argmax'"):
        Net(ops.MaxPoolGradWithArgmaxV2(2))(
            *map(ms.Tensor, (IMAGE, counting(indices.shape), indices))
        ).asnumpy()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64, np.int8, np.int64])
def test_other_dtypes(dtype):
    for name in ("MaxPool",) if np.dtype(dtype).kind == "i" else ("MaxPool", "AvgPool"):
        make, (x,), y, _ = CASES[name]
        assert_close(Net(make("NCHW"))(ms.Tensor(x.astype(dtype))), y.astype(dtype), 0)


@layouts
@pytest.mark.parametrize("name", ["max_pool1d", "nn.MaxPool2d", "max_pool3d", "avg_pool3d"])
def test_one_image_with_no_batch_axis(name, layout):
    make, (x,), y, _ = CASES[name]
    image = ms.Tensor(layout.arrange(x)[0])
    assert_close(Net(make(layout.format(x)))(image), layout.arrange(y)[0])


@pytest.mark.parametrize(
    ("dy", "dx"),
    [([10, 20], [0, 10, 20]), ([10, 20, 30], [0, 10, 20])],
    ids=["rounded down", "no window dropped"],
)
def test_max_pool2d_grad_routes_nothing_from_a_window_of_padding(dy, dx):
    x, dy = array((1, 1, 1, 3), [1, 5, 2]), array((1, 1, 1, -1), dy)
    net = Net(lambda x, dy: ops.max_pool2d_grad(x, dy, (1, 2), (1, 2), (0, 0, 0, 2)))
    assert_close(net(ms.Tensor(x), ms.Tensor(dy)), array(x.shape, dx))


def test_max_pool2d_grad_in_its_dsp_setting():
    # Values rise along both axes, so each window's last cell wins, far above the forward clamp.
    x, dy = 100 + counting((1, 9, 9, 2)), counting((1, 3, 3, 2))
    expected = np.zeros_like(x)
    for (i, j, c), value in np.ndenumerate(dy[0]):
        expected[0, (4, 8, 8)[i], (4, 8, 8)[j], c] += value
    net = Net(lambda x, dy: ops.max_pool2d_grad(x, dy, 6, 4, 1, data_format="NHWC"))
    assert_close(net(ms.Tensor(x), ms.Tensor(dy)), expected)
