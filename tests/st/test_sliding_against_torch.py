"""The pooling and convolution functions against PyTorch's, over seeded random arguments."""

import numpy as np
import pytest

import msops as ms
from msops import ops
from tests.st.sliding import LAYOUTS, assert_close

torch = pytest.importorskip("torch")
F = torch.nn.functional

seeds = pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.slow) for n in range(6, 60))]
)


class Draw:
    """A random window over 1, 2 or 3 axes, and an input size that it fits."""

    def __init__(self, seed, rank=None):
        self.random = np.random.default_rng(seed)
        self.rank, self.layout = rank or 1 + seed % 3, LAYOUTS[seed % 2]
        self.kernel, self.stride, self.dilation = self.ints(1, 3), self.ints(1, 3), self.ints(1, 2)
        self.padding = self.ints(0, np.array(self.kernel) // 2)
        extent = np.multiply(self.dilation, np.subtract(self.kernel, 1)) + 1
        self.size = self.ints(extent + 1, extent + 4)

    def ints(self, low, high):
        return tuple(self.random.integers(low, high, self.rank, endpoint=True).tolist())

    def flag(self):
        return bool(self.random.integers(2))

    def compare(self, name, shapes, ours=None, **options):
        """Runs `name` from both libraries in float64, and compares values and gradients."""
        arrays = [self.random.standard_normal(shape) for shape in shapes]
        theirs = [torch.tensor(x, requires_grad=True) for x in arrays]
        expected = getattr(F, name)(*theirs, **options)

        def function(*inputs):
            data_format = self.layout.format(arrays[0])
            return getattr(ops, name)(*inputs, **options, **(ours or {}), data_format=data_format)

        inputs = self.layout.tensors(*arrays)
        y = function(*inputs)
        if options.get("return_indices"):
            (y, indices), (expected, their_indices) = y, expected
            assert_close(indices, self.layout.arrange(their_indices.numpy()), 0)
        assert_close(y, self.layout.arrange(expected.detach().numpy()), 1e-12)

        dy = self.random.standard_normal(expected.shape)
        expected.backward(torch.tensor(dy))

        def loss(*inputs):
            y = function(*inputs)
            return (
                (y[0] if isinstance(y, tuple) else y) * ms.Tensor(self.layout.arrange(dy))
            ).sum()

        for grad, x in zip(ops.GradOperation(get_all=True)(loss)(*inputs), theirs, strict=True):
            assert_close(grad, self.layout.arrange(x.grad.numpy()), 1e-11)


@seeds
def test_max_pool(seed):
    draw = Draw(seed)
    draw.compare(
        f"max_pool{draw.rank}d",
        [(2, 3, *draw.size)],
        kernel_size=draw.kernel,
        stride=draw.stride if draw.flag() else None,
        padding=draw.padding,
        dilation=draw.dilation,
        ceil_mode=draw.flag(),
        return_indices=draw.flag(),
    )


@seeds
def test_avg_pool(seed):
    draw = Draw(seed)
    draw.compare(
        f"avg_pool{draw.rank}d",
        [(2, 3, *draw.size)],
        kernel_size=draw.kernel,
        stride=draw.stride,
        padding=draw.padding,
        ceil_mode=draw.flag(),
        count_include_pad=draw.flag(),
        **({"divisor_override": 5} if draw.rank > 1 and seed % 4 == 1 else {}),
    )


@seeds
def test_conv(seed):
    draw = Draw(seed)
    groups, inputs, outputs = draw.random.integers(1, 4, 3).tolist()
    shapes = [(2, groups * inputs, *draw.size), (groups * outputs, inputs, *draw.kernel)]
    draw.compare(
        f"conv{draw.rank}d",
        shapes + [(groups * outputs,)] * draw.flag(),
        ours={"pad_mode": "pad"},
        stride=draw.stride,
        padding=draw.ints(0, 3),
        dilation=draw.dilation,
        groups=groups,
    )


@seeds
def test_conv_transpose(seed):
    draw = Draw(seed, rank=2)
    groups, inputs, outputs = draw.random.integers(1, 4, 3).tolist()
    draw.compare(
        "conv_transpose2d",
        [
            (2, groups * inputs, *draw.size),
            (groups * inputs, outputs, *draw.kernel),
            (groups * outputs,),
        ],
        stride=draw.stride,
        padding=draw.padding,
        output_padding=draw.ints(0, np.maximum(draw.stride, draw.dilation) - 1),
        dilation=draw.dilation,
        groups=groups,
    )


@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
def test_output_padding_may_reach_the_stride_below_the_dilation(data_format, backend):
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(s).astype(np.float32) for s in ((1, 2, 4, 3), (2, 3, 2, 2)))
    wanted = torch.conv_transpose2d(
        torch.tensor(x), torch.tensor(w), None, (1, 2), 1, (2, 3), 1, (3, 4)
    ).numpy()
    if data_format == "NHWC":
        x, w, wanted = (array.transpose(0, 2, 3, 1) for array in (x, w, wanted))
    primitive = ops.Conv2DTranspose(
        3, 2, "pad", 1, stride=(1, 2), dilation=(3, 4), data_format=data_format
    )
    for got in (
        ops.conv_transpose2d(x, w, None, (1, 2), 1, (2, 3), 1, (3, 4), data_format=data_format),
        primitive(x, w, wanted.shape),
    ):
        np.testing.assert_allclose(got, wanted, atol=1e-5)
    with pytest.raises(ValueError, match="below the stride or the dilation"):
        ops.conv_transpose2d(x, w, None, (1, 2), 1, (3, 3), 1, (3, 4), data_format=data_format)
