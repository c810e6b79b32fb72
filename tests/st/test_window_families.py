"""Transposed convolution, unpooling, Lp pooling, fold and mint's layers, beside PyTorch."""

import numpy as np
import pytest

import msops as ms
from msops import mint, nn, ops
from tests.st.glue import compiled, floats, run

torch = pytest.importorskip("torch")
F = torch.nn.functional


@pytest.fixture(autouse=True)
def reference():
    """These are front ends over kernels that other tests hold to the reference."""
    with ms.use_backend("reference"):
        yield


class Dynamic(nn.Cell):
    def __init__(self, function, *inputs):
        super().__init__()
        self.function = function
        self.set_inputs(
            *(ms.Tensor(shape=[None] * x.ndim, dtype=ms.Tensor(x).dtype) for x in inputs)
        )

    def construct(self, *inputs):
        return self.function(*inputs)


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours.asnumpy(), theirs.detach().numpy(), 1e-5, 1e-5, strict=True)


def assert_same(ours, theirs, *inputs):
    """Values and gradients, and the values of a graph in which no size is known."""
    tensors = [torch.tensor(x, requires_grad=True) for x in inputs]
    expected = theirs(*tensors)
    assert_close(run(ours, *inputs), expected)
    assert_close(compiled(ms.jit(Dynamic(ours, *inputs)), *inputs), expected)
    seed = floats(*expected.shape, seed=1)
    expected.backward(torch.tensor(seed))
    positions = tuple(range(len(inputs)))
    found = compiled(ms.grad(lambda *xs: (ours(*xs) * ms.Tensor(seed)).sum(), positions), *inputs)
    for gradient, tensor in zip(found if len(inputs) > 1 else [found], tensors, strict=True):
        assert_close(gradient[0] if isinstance(gradient, tuple) else gradient, tensor.grad)


def unpooled(rank, **window):
    def there_and_back(f, x):
        y, indices = getattr(f, f"max_pool{rank}d")(x, return_indices=True, **window)
        return getattr(f, f"max_unpool{rank}d")(y, indices, output_size=x.shape[-rank:], **window)

    return there_and_back


FUNCTIONS = {
    "transposed 1-D": (
        lambda f, *xs: f.conv_transpose1d(*xs, 2, 1, 1, 2), (2, 4, 5), (4, 3, 3), (6,),
    ),
    "transposed 3-D": (
        lambda f, *xs: f.conv_transpose3d(*xs, None, (1, 2, 1), (0, 1, 1), (1, 1, 0), 1, (2, 1, 1)),
        (2, 2, 3, 4), (2, 3, 2, 3, 2),
    ),
    "same": (lambda f, x, w: f.conv2d(x, w, padding="same"), (2, 2, 5, 4), (3, 2, 3, 3)),
    "unfold": (lambda f, x: f.unfold(x, (2, 3), (2, 1), (1, 2), (1, 2)), (2, 3, 5, 6)),
    "fold": (lambda f, x: f.fold(x, (5, 6), (2, 3), (2, 1), (1, 2), (1, 2)), (2, 12, 20)),
    "fold to a size": (lambda f, x: f.fold(f.unfold(x, 3, 1, 1), x.shape[1:], 3, 1, 1), (2, 4, 5)),
    "unpool 1-D": (unpooled(1, kernel_size=2), (3, 7)),
    "unpool overlapping": (unpooled(2, kernel_size=3, stride=2, padding=1), (2, 2, 6, 7)),
    "unpool 3-D": (unpooled(3, kernel_size=(1, 2, 3)), (1, 2, 2, 5, 6)),
    "lp 1-D": (lambda f, x: f.lp_pool1d(abs(x), 1.5, 3, 2, True), (2, 3, 8)),
    "lp of zeros": (lambda f, x: f.lp_pool2d(x * (x > 1), 2, 2), (2, 3, 4, 6)),
    "lp 3-D": (lambda f, x: f.lp_pool3d(abs(x), -1, (1, 2, 2)), (2, 2, 4, 4)),
    "negative divisor": (lambda f, x: f.avg_pool2d(x, 2, (), divisor_override=-3), (1, 2, 4, 6)),
    "reflect": (lambda f, x: f.pad(x, (2, -1, -2, 3), "reflect"), (2, 3, 4, 5)),
    "circular": (lambda f, x: f.pad(x, (2, -1, -2, 1), "circular"), (2, 3, 4, 5)),
    "cropping": (lambda f, x: f.pad(x, (2, -1, -2, 1), value=3), (2, 4, 5)),
}  # fmt: skip


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(mode, name):
    function, *shapes = FUNCTIONS[name]
    assert_same(
        lambda *xs: function(mint.nn.functional, *xs),
        lambda *xs: function(F, *xs),
        *(floats(*shape) for shape in shapes),
    )


@pytest.mark.parametrize(
    ("name", "arguments", "shape"),
    [
        ("Conv1d", (4, 6, 4, 1, "same", 3, 2, True, "circular"), (2, 4, 9)),
        ("Conv2d", (2, 3, 3, 2, (1, 2), 1, 1, False, "reflect"), (2, 5, 6)),
        ("Conv3d", (2, 3, 2, 1, 1, 1, 1, True, "replicate"), (1, 2, 3, 3, 4)),
        ("Conv2d", (2, 3, 3, 1, 1), (1, 2, 4, 4)),
        ("ConvTranspose2d", (4, 6, 3, 2, 1, 1, 2), (1, 4, 3, 4)),
        ("MaxPool1d", (3, 2, 1, 1, False, True), (2, 3, 8)),
        ("AvgPool3d", (2,), (1, 2, 4, 4, 5)),
        ("LPPool2d", (2, 2), (1, 2, 4, 5)),
        ("Unfold", (2, 1, 1), (1, 2, 3, 3)),
        ("Fold", ((3, 3), 2), (1, 8, 4)),
    ],
)
def test_mint_layers(mode, name, arguments, shape):
    ours, theirs = getattr(mint.nn, name)(*arguments), getattr(torch.nn, name)(*arguments)
    theirs.load_state_dict(
        {k: torch.tensor(p.asnumpy()) for k, p in ours.parameters_dict().items()}
    )
    assert_same(ours, theirs, floats(*shape))


def test_mint_settings_take_effect_or_raise(mode):
    layer, x = mint.nn.Conv1d(1, 1, 3, bias=False), np.float32([[[1, 2, 3]]])
    layer.weight.set_data(ms.Tensor([[[1.0, 0, 0]]]))
    assert compiled(layer, x).tolist() == [[[1]]]
    layer.padding, layer.padding_mode, layer.bias = 1, "circular", ms.Parameter([10.0])
    for name, value in (("kernel_size", 2), ("padding_mode", "wrap"), ("dtype", ms.float64)):
        with pytest.raises(ValueError, match=f"For 'Conv1d', the '{name}'"):
            setattr(layer, name, value)
    assert compiled(layer, x).tolist() == [[[13, 11, 12]]]


def test_a_transposed_layer_can_be_given_its_output_size():
    layer, x = mint.nn.ConvTranspose1d(1, 1, 3, 2), floats(1, 1, 4)
    assert layer(x, (10,)).shape == (1, 1, 10)
    with pytest.raises(ValueError, match="'output_size'"):
        layer(x, (11,))


def test_channels_last(mode):
    x, w = floats(2, 4, 6, 3), floats(3, 2, 2, 2, 5)
    first = torch.tensor(x).movedim(-1, 1)

    def unpool(x):
        y, indices = ops.max_pool2d(x, 2, return_indices=True, data_format="NHWC")
        return nn.MaxUnpool2d(2, data_format="NHWC")(y, indices, x.shape)

    expected = F.max_unpool2d(*F.max_pool2d(first, 2, return_indices=True), 2)
    assert_close(run(unpool, x), expected.movedim(1, -1))
    y = compiled(nn.LPPool2d(2, 2, data_format="NHWC"), x)
    assert_close(y, F.lp_pool2d(first, 2, 2).movedim(1, -1))
    y = run(lambda x, w: ops.conv_transpose3d(x, w, stride=2, data_format="NDHWC"), x, w)
    expected = F.conv_transpose3d(first.movedim(1, 0), torch.tensor(w).movedim(-1, 1), stride=2)
    assert_close(y, expected.movedim(0, -1))


@pytest.mark.parametrize("padding", ["valid", "same"])
def test_image_patches(mode, padding):
    def patches(x):
        x = F.pad(x, (2, 2, 0, 1)) if padding == "same" else x
        windows = x.unfold(2, 2, 2).unfold(3, 5, 1)[..., ::2]
        return windows.permute(0, 4, 5, 1, 2, 3).flatten(1, 3)

    layer = nn.Unfold((1, 2, 3, 1), (1, 2, 1, 1), (1, 1, 2, 1), padding)
    assert_same(layer, patches, floats(2, 3, 5, 7))


def test_the_last_of_equal_indices_wins_and_others_raise(mode):
    def unpool(x, indices):
        return ops.max_unpool1d(x, indices, 2)

    x = np.float32([[5, 6]])
    assert run(unpool, x, np.int32([[1, 1]])).tolist() == [[0, 6, 0, 0]]
    for index in (-1, 4):
        with pytest.raises(RuntimeError, match=f"from 0 to 3, .* but got {index}"):
            run(unpool, x, np.int32([[0, index]]))
    for function in (unpool, ms.jit(Dynamic(unpool, x, np.int32([[0]])))):
        with pytest.raises(ValueError, match="For '"):
            compiled(function, x, np.int32([[0]]))


def test_unknown_sizes_are_checked_when_the_graph_runs():
    for function in (lambda x: ops.pad(x, (-3, -3)), lambda x: ops.unfold(x, 5)):
        with pytest.raises(ValueError, match="For '"):
            ms.jit(Dynamic(function, floats(1, 1, 1)))(ms.Tensor(floats(1, 4, 4)))


def test_lp_pooling_of_halves_does_not_overflow():
    assert ops.lp_pool1d(np.float16([[3000, 4000]]), 2, 2).tolist() == [[5000]]
    assert ops.lp_pool1d(np.float16([[3, -4]]), np.inf, 2).tolist() == [[4]]


def test_gradient_primitives_take_the_filters_shape_from_their_inputs():
    dy, w = np.float32([[[[1, 10]]]]), np.float32([[[[2, 3]]]])
    assert ops.Conv2DBackpropInput(7, 5)(dy, w, (1, 1, 1, 3)).tolist() == [[[[2, 23, 30]]]]
    assert ops.Conv2DBackpropFilter(7, 5)(dy, w, (1, 1, 1, 1)).tolist() == [[[[32]]]]


def test_a_layers_primitive_follows_its_settings(mode):
    layer, x, w = nn.Conv2d(2, 4, 3, group=2, has_bias=True), floats(1, 2, 5, 5), floats(4, 1, 3, 3)
    for layer.stride in (1, 2):
        expected = F.conv2d(torch.tensor(x), torch.tensor(w), None, layer.stride, 1, groups=2)
        assert_close(run(lambda x, w: layer.conv2d(x, w), x, w), expected)
    with pytest.raises(ValueError, match="'conv2d'"):
        layer.conv2d = ops.Conv2D(4, 3)


def test_kaiser_window(backend):
    for beta in (0, 0.5, -12, 24.9, 26, 300):
        for length, periodic in ((0, True), (1, False), (8, True), (33, False)):
            expected = (
                np.kaiser(length + periodic, beta)[:length] if length > 1 else np.ones(length)
            )
            found = ops.kaiser_window(ms.Tensor(length), periodic, beta).asnumpy()
            np.testing.assert_allclose(found, expected, 1e-12, strict=True)
    x = 2000 * (1 - torch.linspace(-1, 1, 101, dtype=torch.float64) ** 2).sqrt()
    expected = torch.special.i0e(x) / torch.special.i0e(x[50]) * (x - 2000).exp()  # I0 overflows.
    np.testing.assert_allclose(
        ops.kaiser_window(101, False, 2000).asnumpy(), expected, 1e-10, 1e-300
    )
