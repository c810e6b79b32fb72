"""Higher derivatives and `vmap` of pooling and convolution."""

import itertools
from functools import partial

import numpy as np
import pytest

import msops as ms
from msops import ops
from msops.ops.convolution.attrs import conv_op
from msops.runtime.dispatch import as_outputs, call
from tests.st.sliding import LAYOUTS, Net, assert_close

pytestmark = pytest.mark.usefixtures("mode")
layouts = pytest.mark.parametrize("layout", LAYOUTS, ids=repr)

X, W, Y, POOLED = (2, 4, 5, 4), (6, 2, 2, 2), (2, 6, 3, 2), (2, 4, 3, 2)
VOLUME = (1, 2, 3, 4, 2)
GROUPED = {"pad_mode": "same", "stride": 2, "group": 2}


def fused(f):
    """Convolution with every step that the graph's passes can fuse into it."""
    op = conv_op("Conv2D", "conv2d", 2, True, 2, "same", 0, 1, 2, f)
    return partial(call, op.derive(epilogue=("bias", "residual", "relu")))


def laid_out(shape, f):
    return (shape[0], *shape[2:], shape[1]) if f.endswith("C") else shape


def grad_with_argmax(forward, backward):
    return lambda x, dy: backward(x, dy, forward(x)[1])


# The operator for a data format, and the shapes of its inputs.
OPERATORS = {
    "MaxPool": (lambda f: ops.MaxPool(3, 2, "same", f), [X]),
    "MaxPoolWithArgmax": (lambda f: ops.MaxPoolWithArgmax(3, 2, "same", f), [X]),
    "max_pool2d clamp": (
        lambda f: partial(
            ops.max_pool2d, kernel_size=2, return_indices=True, clamp=(0.5, 1.2), data_format=f
        ),
        [X],
    ),
    "MaxPool3D": (lambda f: ops.MaxPool3D(2, data_format=f), [VOLUME]),
    "MaxPoolGrad": (lambda f: ops.MaxPoolGrad(3, 2, "same", f), [X, POOLED, POOLED]),
    "MaxPoolGradWithArgmaxV2": (
        lambda f: grad_with_argmax(
            ops.MaxPoolWithArgmaxV2(3, 2, 1, data_format=f),
            ops.MaxPoolGradWithArgmaxV2(3, 2, 1, data_format=f),
        ),
        [X, POOLED],
    ),
    "MaxPoolGradGrad": (lambda f: ops.MaxPoolGradGrad(3, 2, "same", data_format=f), [X, POOLED, X]),
    "max_pool2d_grad": (
        lambda f: partial(ops.max_pool2d_grad, kernel_size=2, data_format=f),
        [X, POOLED],
    ),
    "AvgPool": (lambda f: ops.AvgPool(3, 2, "same", f), [X]),
    "AvgPool3D": (lambda f: ops.AvgPool3D(2, 1, "pad", 1, data_format=f), [VOLUME]),
    "AvgPoolGrad": (lambda f: ops.AvgPoolGrad(3, 2, "same", f), [X, POOLED, POOLED]),
    "Conv2D": (lambda f: ops.Conv2D(6, 2, data_format=f, **GROUPED), [X, W]),
    "conv3d": (lambda f: partial(ops.conv3d, data_format=f), [VOLUME, (3, 2, 2, 2, 1), (3,)]),
    "fused": (fused, [X, W, (6,), Y]),
    "Conv2DTranspose": (
        lambda f: partial(
            ops.Conv2DTranspose(6, 2, data_format=f, **GROUPED), input_sizes=laid_out(X, f)
        ),
        [Y, W],
    ),
    "Conv2DBackpropFilter": (
        lambda f: partial(
            ops.Conv2DBackpropFilter(6, 2, data_format=f, **GROUPED), filter_sizes=laid_out(W, f)
        ),
        [Y, X],
    ),
}
COMMONEST = ["MaxPool", "AvgPool", "Conv2D"]


def setup_case(name, layout):
    """The operator, and a function that draws float64 inputs for it."""
    make, shapes = OPERATORS[name]
    random = np.random.default_rng(1)

    def draw():
        return [layout.arrange(random.standard_normal(shape)) for shape in shapes]

    return make(layout.format(np.empty(shapes[0]))), draw


def slope_along(function, directions):
    """The derivative of a scalar function along `directions`, as a function of its inputs."""

    def slope(*inputs):
        grads = ops.GradOperation(get_all=True)(function)(*inputs)
        return sum((grad * ms.Tensor(u)).sum() for grad, u in zip(grads, directions, strict=True))

    return slope


def check_derivatives(name, layout, orders):
    """Holds each order of derivative to central differences of the order before it."""
    operator, draw = setup_case(name, layout)
    point, step = draw(), 1e-6

    def function(*inputs):
        y = as_outputs(operator(*inputs))[0]
        return (y * y * y).sum()

    for _ in range(orders):
        directions, net = draw(), Net(function)
        ahead, behind = (
            net(*(ms.Tensor(x + h * u) for x, u in zip(point, directions, strict=True))).item()
            for h in (step, -step)
        )
        function = slope_along(function, directions)
        slope = Net(function)(*map(ms.Tensor, point)).item()
        assert abs(slope) > 1e-3
        assert slope == pytest.approx((ahead - behind) / (2 * step), rel=1e-6)


@layouts
@pytest.mark.parametrize("name", OPERATORS)
def test_derivatives_up_to_the_third(name, layout):
    with ms.use_backend("reference"):  # The rules are the same on every back end.
        check_derivatives(name, layout, 3)


@pytest.mark.parametrize("name", COMMONEST)
def test_second_derivative_on_each_back_end(name, backend):
    check_derivatives(name, LAYOUTS[0], 2)


def check_vmap(operator, draw, batched, size=3):
    shared, drawn = draw(), [draw() for _ in range(size)]
    items = [
        [a if flag else b for a, b, flag in zip(item, shared, batched, strict=True)]
        for item in drawn
    ]
    stacked = [
        np.stack([item[i] for item in items]) if flag else shared[i]
        for i, flag in enumerate(batched)
    ]
    mapped = ms.vmap(operator, in_axes=tuple(0 if flag else None for flag in batched))
    outputs = as_outputs(Net(mapped)(*map(ms.Tensor, stacked)))
    one_by_one = [as_outputs(operator(*map(ms.Tensor, item))) for item in items]
    for output, expected in zip(outputs, zip(*one_by_one, strict=True), strict=True):
        assert_close(output, np.stack([y.asnumpy() for y in expected]), 1e-11)


@layouts
@pytest.mark.parametrize("name", OPERATORS)
def test_vmap_over_every_choice_of_inputs(name, layout):
    operator, draw = setup_case(name, layout)
    with ms.use_backend("reference"):
        for batched in itertools.product((True, False), repeat=len(draw())):
            if any(batched):
                check_vmap(operator, draw, batched)


@pytest.mark.parametrize("name", COMMONEST)
def test_vmap_of_the_gradient_on_each_back_end(name, backend):
    operator, draw = setup_case(name, LAYOUTS[0])
    batched = (True, False)[: len(draw())]
    check_vmap(ops.GradOperation(get_all=True)(operator), draw, batched)


@pytest.mark.parametrize("name", [*COMMONEST, "Conv2DTranspose", "Conv2DBackpropFilter"])
def test_vmap_over_no_items(name):
    operator, draw = setup_case(name, LAYOUTS[0])
    with ms.use_backend("reference"):
        y = Net(ms.vmap(operator))(*(ms.Tensor(np.empty((0, *x.shape))) for x in draw()))
        assert y.shape == (0, *operator(*draw()).shape)


def test_nested_vmap_pairs_every_image_with_every_filter():
    operator, draw = setup_case("Conv2D", LAYOUTS[0])
    images, filters = zip(draw(), draw(), draw(), strict=True)
    mapped = ms.vmap(ms.vmap(operator, (None, 0)), (-1, None), out_axes=1)
    with ms.use_backend("reference"):
        y = Net(mapped)(ms.Tensor(np.stack(images[:2], -1)), ms.Tensor(np.stack(filters)))
        expected = [[operator(x, w).asnumpy() for x in images[:2]] for w in filters]
    assert_close(y, np.array(expected), 1e-11)


def test_vmap_reports_the_shape_of_one_item():
    x, w = ms.Tensor(np.ones((3, 5))), ms.Tensor(np.ones((3, *W)))
    with pytest.raises(ValueError, match=r"rank 4, but got shape \(5,\)"):
        ms.vmap(ops.Conv2D(6, 2))(x, w)
