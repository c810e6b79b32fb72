"""Resizing and adaptive pooling against PyTorch, and their rules at the edges."""

import itertools
from functools import partial

import numpy as np
import pytest

import msops as ms
from msops.mint.nn import functional as mint

FORMATS = {3: "NWC", 4: "NHWC", 5: "NDHWC"}


def normal(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def with_gradient(function, x, dy):
    gradient = ms.ops.GradOperation(sens_param=True)(function)
    return function(ms.Tensor(x)).asnumpy(), gradient(ms.Tensor(x), ms.Tensor(dy)).asnumpy()


def compare(name, x, tolerance=3e-6, **options):
    """Values and gradients in both layouts, with errors measured against the greatest value."""
    torch = pytest.importorskip("torch")
    leaf = torch.tensor(x, requires_grad=True)
    y = getattr(torch.nn.functional, name)(leaf, **options)
    dy = normal(y.shape, x.dtype, 1)
    expected = y.detach().numpy(), torch.autograd.grad(y, leaf, torch.tensor(dy))[0].numpy()
    function = partial(getattr(mint, name), **options)
    last = partial(function, data_format=FORMATS[x.ndim])
    moved = with_gradient(last, *(np.moveaxis(a, 1, -1) for a in (x, dy)))
    for found in with_gradient(function, x, dy), [np.moveaxis(a, -1, 1) for a in moved]:
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, 0, tolerance * abs(theirs).max())


RESIZES = [
    ((2, 3, 37), {"size": 80, "mode": "linear"}),
    ((2, 3, 300), {"size": 7, "mode": "linear", "align_corners": True}),
    ((1, 2, 14), {"size": 46, "mode": "nearest"}),
    ((2, 5, 2, 9), {"size": (82, 4), "mode": "nearest"}),
    ((2, 3, 9, 20), {"scale_factor": (1.7, 0.6), "mode": "nearest-exact"}),
    ((1, 70, 5, 6), {"scale_factor": 2.3, "mode": "bilinear"}),
    ((2, 3, 5, 6), {"scale_factor": 2.3, "mode": "bilinear", "recompute_scale_factor": True}),
    ((3, 2, 1, 1), {"size": (9, 20), "mode": "bilinear"}),
    ((3, 2, 9, 8), {"size": 1, "mode": "bilinear", "align_corners": True}),
    ((1, 3, 40, 33), {"size": (40, 70), "mode": "bilinear"}),
    ((1, 3, 33, 40), {"size": (70, 40), "mode": "bicubic", "align_corners": True}),
    ((2, 17, 7, 6), {"scale_factor": (1.1, 3.0), "mode": "bicubic"}),
    ((1, 3, 50, 90), {"size": (11, 9), "mode": "bilinear", "antialias": True}),
    ((1, 2, 20, 9), {"scale_factor": (0.3, 1.7), "mode": "bicubic", "antialias": True}),
    ((1, 2, 20, 9), {"size": (7, 15), "mode": "lanczos", "antialias": True}),
    ((1, 9, 3, 4, 5), {"size": (5, 9, 4), "mode": "trilinear"}),
    ((1, 2, 4, 4, 5), {"scale_factor": (2.0, 1.0, 0.5), "mode": "nearest"}),
    ((2, 3, 10, 11), {"scale_factor": 0.7, "mode": "area"}),
    ((2, 3, 4, 5), {"size": (4, 5), "mode": "bicubic"}),
]
POOLS = [
    ((2, 3, 50), 7), ((1, 2, 900), 2), ((3, 37, 7, 7), 1), ((2, 17, 13, 13), 6),
    ((1, 3, 70, 71), 1), ((2, 4, 3, 5), (7, 9)), ((1, 5, 9, 300), (None, 70)),
    ((2, 3, 5, 6, 7), (2, None, 3)), ((2, 8, 3, 4, 5), 1), ((2, 3, 8, 12), (4, 6)),
]  # fmt: skip


@pytest.mark.parametrize(("shape", "options"), RESIZES, ids=str)
def test_interpolate_is_pytorchs(backend, shape, options):
    compare("interpolate", normal(shape), **options)


@pytest.mark.parametrize("kind", ["avg", "max"])
@pytest.mark.parametrize(("shape", "size"), POOLS, ids=str)
def test_adaptive_pooling_is_pytorchs(backend, kind, shape, size):
    # PyTorch adds in order, so its own error grows with the window.
    compare(f"adaptive_{kind}_pool{len(shape) - 2}d", normal(shape), 1e-5, output_size=size)


@pytest.mark.parametrize(("shape", "size"), POOLS, ids=str)
def test_the_first_greatest_or_the_first_nan_wins(backend, shape, size):
    x = np.random.default_rng(0).choice(
        np.float32([-np.inf, 0, 1, np.nan]), shape, p=[0.6, 0.2, 0.17, 0.03]
    )
    sizes = size if isinstance(size, tuple) else (size,) * (x.ndim - 2)
    sizes = [m or n for m, n in zip(sizes, shape[2:], strict=True)]
    cells, flat = np.arange(x[0, 0].size).reshape(shape[2:]), x.reshape(*shape[:2], -1)
    expected = np.zeros((*shape[:2], *sizes), int)
    for at in itertools.product(*map(range, sizes)):
        axes = zip(at, shape[2:], sizes, strict=True)
        window = cells[tuple(slice(i * n // m, -(-(i + 1) * n // m)) for i, n, m in axes)].ravel()
        expected[(..., *at)] = window[flat[..., window].argmax(-1)]
    maxima = np.take_along_axis(flat, expected.reshape(*shape[:2], -1), -1).reshape(expected.shape)
    pool = partial(getattr(mint, f"adaptive_max_pool{x.ndim - 2}d"), output_size=size)
    for layout, axis in (None, 1), (FORMATS[x.ndim], -1):
        given = np.moveaxis(x, 1, axis)
        y, indices = pool(given, return_indices=True, data_format=layout)
        np.testing.assert_array_equal(np.moveaxis(indices.asnumpy(), axis, 1), expected)
        for values in y, pool(given, data_format=layout):
            np.testing.assert_array_equal(np.moveaxis(values.asnumpy(), axis, 1), maxima)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic", "area"])
def test_a_nan_reaches_only_the_outputs_that_weigh_it(backend, mode):
    corners = True if mode.startswith("bi") else None
    resize = partial(mint.interpolate, size=(9, 41), mode=mode, align_corners=corners)
    x = np.zeros((1, 1, 5, 21), np.float32)
    x[0, 0, 2, 7] = 1
    weighed = resize(x).asnumpy() != 0
    x[0, 0, 2, 7] = np.nan
    np.testing.assert_array_equal(np.isnan(resize(x).asnumpy()), weighed)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_long_mean_does_not_drift(layout):
    shape = (1, 2, 3, 400_000) if layout == "NCHW" else (1, 3, 400_000, 2)
    y = ms.ops.adaptive_avg_pool2d(np.full(shape, 0.1, np.float32), 1, data_format=layout)
    np.testing.assert_allclose(y.asnumpy(), np.float32(0.1), 1e-6)


def test_second_derivatives_and_vmap():
    torch = pytest.importorskip("torch")
    x = normal((2, 3, 5, 7))

    def network(functional, x):
        pooled = functional.adaptive_max_pool2d(x * x, (3, 4))
        return functional.interpolate(pooled * pooled, (4, 9), mode="bicubic") ** 2

    leaf = torch.tensor(x, requires_grad=True)
    loss = network(torch.nn.functional, leaf).sum()
    (first,) = torch.autograd.grad(loss, leaf, create_graph=True)
    expected = torch.autograd.grad(first.sum(), leaf)[0].numpy()
    second = ms.grad(ms.grad(partial(network, mint)))
    for found in second(ms.Tensor(x)), ms.vmap(second)(ms.Tensor(x[:, None]))[:, 0]:
        np.testing.assert_allclose(found.asnumpy(), expected, 0, 1e-5 * abs(expected).max())


class Calls(ms.nn.Cell):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def construct(self, x):
        return self.function(x)


def test_one_graph_serves_every_size():
    def network(x):
        larger = ms.ops.interpolate(x, scale_factor=1.5, mode="bilinear")
        back = ms.ops.interpolate(larger, x.shape[2:]) + x
        return ms.ops.adaptive_max_pool2d(back, (None, 2))

    unknown = ms.Tensor(shape=[None, 3, None, None], dtype=ms.float32)
    for function in network, ms.grad(network):
        cell = Calls(function)
        cell.set_inputs(unknown)
        graph = ms.jit(cell, fullgraph=True)
        for shape in (1, 3, 4, 5), (2, 3, 7, 3):
            x = ms.Tensor(normal(shape))
            np.testing.assert_allclose(graph(x).asnumpy(), function(x).asnumpy(), 1e-6, 1e-6)


def test_a_chain_of_convolutions_stays_channels_last_through_them():
    weight = ms.Tensor(normal((32, 32, 1, 1)))

    def network(x):
        x = ms.ops.interpolate(ms.ops.conv2d(x, weight), (9, 7), mode="bilinear")
        x = ms.ops.adaptive_avg_pool2d(ms.ops.adaptive_max_pool2d(x, 5), 3)
        return ms.ops.conv2d(x, weight)

    with ms.use_backend("cpu"):
        steps = [step.op.name for step in ms.explain(network, normal((2, 32, 6, 6))).steps]
    assert steps[steps.index("Resample") - 1 :][:5] == [
        "Conv2D", "Resample", "AdaptiveMaxPool", "Resample", "Conv2D",
    ]  # fmt: skip


def test_empty_results_have_zero_gradients(backend):
    x = ms.Tensor(normal((1, 2, 3, 4)))
    for pool in ms.ops.adaptive_avg_pool2d, ms.ops.adaptive_max_pool2d:
        assert pool(x[:0], 2).shape == (0, 2, 2, 2)
        for size in (0, 2), (2, 0):
            assert pool(x, size).shape == (1, 2, *size)
            assert not ms.grad(partial(pool, output_size=size))(x).asnumpy().any()


def test_integers_are_moved_exactly():
    x = np.array([[[2**62 + 1, -5, 2**62 + 2]]])
    assert ms.ops.interpolate(x, 6).tolist() == np.repeat(x, 2, -1).tolist()
    assert ms.ops.adaptive_max_pool1d(x, 2).tolist() == [[[2**62 + 1, 2**62 + 2]]]


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_bytes_are_within_one_of_pytorchs(mode):
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(0).integers(0, 256, (1, 3, 20, 9), np.uint8)
    expected = torch.nn.functional.interpolate(torch.tensor(x), (7, 15), mode=mode, antialias=True)
    y = mint.interpolate(x, (7, 15), mode=mode, antialias=True)
    assert y.dtype is ms.uint8
    assert abs(y.asnumpy().astype(int) - expected.numpy()).max() <= 1


@pytest.mark.parametrize(
    ("options", "error", "argument"),
    [
        ({}, ValueError, "size"),
        ({"size": 2, "scale_factor": 2.0}, ValueError, "size"),
        ({"size": (2, 2, 2)}, ValueError, "size"),
        ({"size": 0}, ValueError, "size"),
        ({"size": 2.0}, TypeError, "size"),
        ({"scale_factor": 0.1}, ValueError, "scale_factor"),
        ({"scale_factor": float("inf")}, ValueError, "scale_factor"),
        ({"size": 2, "mode": "linear"}, ValueError, "input"),
        ({"size": 2, "mode": "lanczos"}, ValueError, "mode"),
        ({"size": 2, "align_corners": False}, ValueError, "align_corners"),
        ({"size": 2, "recompute_scale_factor": True}, ValueError, "recompute_scale_factor"),
        ({"size": 2, "data_format": "NWC"}, ValueError, "data_format"),
    ],
)
def test_bad_arguments_are_named(options, error, argument):
    with pytest.raises(error, match=f"For 'interpolate', the '{argument}' must be"):
        ms.ops.interpolate(normal((1, 1, 3, 3)), **options)


def test_an_assigned_setting_takes_effect_or_raises():
    layer, x = ms.nn.AdaptiveMaxPool2d(1), normal((1, 1, 3, 3))
    layer.output_size = (2, None)
    with pytest.raises(ValueError, match="'output_size'"):
        layer.output_size = -3
    assert layer(x).shape == (1, 1, 2, 3)


def random_call(rng):
    rank = int(rng.integers(1, 4))
    longest = (400, 40, 9)[rank - 1]
    shape = (
        2,
        int(rng.choice([1, 3, 20, 70, 1100 if rank == 2 else 5])),
        *rng.integers(1, longest, rank),
    )
    size = tuple(int(n) for n in rng.integers(1, rng.choice([3, longest]), rank))
    mode = rng.choice(["nearest", "area", "max", ("linear", "bicubic", "trilinear")[rank - 1]])
    layout = FORMATS[rank + 2] if rng.integers(2) else None
    x = np.moveaxis(rng.standard_normal(shape), 1, -1 if layout else 1)
    if mode == "max":
        return partial(
            getattr(mint, f"adaptive_max_pool{rank}d"), output_size=size, data_format=layout
        ), x
    return partial(mint.interpolate, size=size, mode=str(mode), data_format=layout), x


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [
        (ms.float32, 2e-6),
        *(
            pytest.param(*each, marks=pytest.mark.slow)
            for each in [(ms.float64, 1e-14), (ms.float16, 2**-10), (ms.bfloat16, 2**-7)]
        ),
    ],
)
def test_random_shapes_agree_with_the_reference_on_any_cores(dtype, tolerance):
    rng = np.random.default_rng(0)
    for _ in range(60):
        function, x = random_call(rng)
        x = x.astype(dtype.numpy)
        with ms.use_backend("reference"):
            dy = normal(function(x).shape, dtype.numpy)
            expected = with_gradient(function, x, dy)
        with ms.use_backend("cpu"):
            found = with_gradient(function, x, dy)
            with ms.use_cores(1):
                alone = with_gradient(function, x, dy)
        for ours, single, theirs in zip(found, alone, expected, strict=True):
            assert ours.tobytes() == single.tobytes()
            ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
            np.testing.assert_allclose(ours, theirs, 0, tolerance * max(abs(theirs).max(), 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["interpolate", *(f"adaptive_{k}_pool{n}d" for k in ("avg", "max") for n in (1, 2, 3))]
)
def test_pytorchs_own_samples(name):
    torch = pytest.importorskip("torch")
    from torch.testing._internal.common_methods_invocations import op_db

    infos = [info for info in op_db if info.name == f"nn.functional.{name}"]
    samples = [each for info in infos for each in info.sample_inputs("cpu", torch.float32)]
    assert samples
    for sample in samples:
        theirs = getattr(torch.nn.functional, name)(sample.input, *sample.args, **sample.kwargs)
        ours = getattr(mint, name)(sample.input.numpy(), *sample.args, **sample.kwargs)
        pairs = zip(ours, theirs, strict=True) if isinstance(ours, tuple) else [(ours, theirs)]
        for found, expected in pairs:
            torch.testing.assert_close(torch.from_numpy(found.asnumpy()), expected)
