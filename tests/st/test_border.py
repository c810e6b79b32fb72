"""The padding that copies cells, against NumPy's, which here pads the cells' numbers."""

import ml_dtypes
import numpy as np
import pytest

import msops as ms
from msops import nn, ops
from tests.st.glue import compiled, run

NUMPY_MODES = {"reflect": "reflect", "symmetric": "symmetric", "edge": "edge", "circular": "wrap"}


def sources(shape, pairs, mode):
    def cropped(cells):
        cuts = zip(pairs, cells.shape, strict=True)
        return cells[tuple(slice(max(-a, 0), n - max(-b, 0)) for (a, b), n in cuts)]

    cells, widths = np.arange(np.prod(shape)).reshape(shape), np.maximum(pairs, 0)
    if mode == "circular":
        return np.pad(cropped(cells), widths, "wrap")
    return cropped(np.pad(cells, widths, NUMPY_MODES[mode]))


def check(shape, pairs, mode, dtype=np.float32):
    """Small integers add exactly, so a half type must be the exact sum rounded once."""
    cells, rng = sources(shape, pairs, mode), np.random.default_rng(0)
    x, dy = (rng.integers(-250, 251, s).astype(dtype) for s in (shape, cells.shape))
    widths = [int(n) for pair in pairs[::-1] for n in pair]

    def pad(x):
        return ops.pad(x, widths, mode)

    note = f"{shape} {pairs} {mode}"
    np.testing.assert_array_equal(pad(x).asnumpy(), x.ravel()[cells], note, strict=True)
    dx = ops.GradOperation(sens_param=True)(pad)(ms.Tensor(x), ms.Tensor(dy))
    sums = np.bincount(cells.ravel(), dy.ravel().astype(float), x.size).reshape(shape)
    np.testing.assert_array_equal(dx.asnumpy(), sums.astype(dtype), note, strict=True)


def random_case(rng):
    mode = str(rng.choice(list(NUMPY_MODES)))
    shape, pairs = tuple(rng.choice([1, 2, 3, 4, 5, 19], rng.integers(1, 5)).tolist()), []
    for size in shape:
        most = {"reflect": size - 1, "edge": 3}.get(mode, size)
        pair = rng.integers(-size, most + 1, 2) * (rng.random() < 0.7)
        kept = size + np.minimum(pair, 0).sum()
        fits = size + pair.sum() >= 0 and (mode != "circular" or max(pair.max(), 1) <= kept)
        pairs.append(tuple(pair.tolist()) if fits else (0, 0))
    return shape, pairs, mode


def test_random_widths(backend):
    rng = np.random.default_rng(1)
    for _ in range(150 if backend == "cpu" else 40):
        check(*random_case(rng))


@pytest.mark.slow
@pytest.mark.parametrize(
    "dtype", [np.float16, ml_dtypes.bfloat16, np.float64, np.int8, np.complex64]
)
def test_other_dtypes(backend, dtype):
    rng = np.random.default_rng(2)
    with np.errstate(all="ignore"):
        for _ in range(30):
            shape, pairs, mode = random_case(rng)
            if np.dtype(dtype).kind in "ic":
                x = rng.integers(-99, 99, shape).astype(dtype)
                y = ops.pad(x, [n for pair in pairs[::-1] for n in pair], mode)
                np.testing.assert_array_equal(y.asnumpy(), x.ravel()[sources(shape, pairs, mode)])
            else:
                check(shape, pairs, mode, dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("mode", NUMPY_MODES)
def test_rows_and_planes_larger_than_a_tile(mode, dtype):
    with ms.use_backend("cpu"):
        check((2, 70_000), [(1, 0), (40, -3)], mode, dtype)
        check((2, 150, 301), [(0, 0), (3, 2), (2, 3)], mode, dtype)
        check((2, 9, 70, 600), [(0, 0), (-1, 2), (2, 1), (0, 0)], mode, dtype)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.complex128])
def test_a_constant_border_in_short_rows_and_long(dtype):
    rng = np.random.default_rng(3)
    with ms.use_backend("cpu"):
        for _ in range(60):
            shape = rng.choice([0, 1, 2, 3, 5], rng.integers(1, 5))
            shape[rng.integers(len(shape))] = rng.choice([4, 70, 300, 17_000])
            pairs = rng.integers(0, 3, (len(shape), 2)) * rng.integers(0, 2, (len(shape), 1))
            x = rng.integers(0, 99, shape).astype(dtype)
            y = ops.pad(x, pairs[::-1].ravel().tolist(), value=123).asnumpy()
            assert np.array_equal(y, np.pad(x, pairs, constant_values=123)), (shape, pairs)


def test_a_long_edge_is_summed_accurately(backend):
    dx = ops.PadV3Grad("edge")(np.full((300, 300), 0.1, np.float32), (150, 149, 0, 299))
    assert dx.item() == np.float32(90_000 * float(np.float32(0.1)))


def test_more_axes_than_the_native_kernels_have():
    check((2,) * 9, [(1, 0)] * 9, "reflect")


def test_layers(mode):
    x = np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4)
    for rank in (1, 2, 3):
        widths = [(0, 0)] * (4 - rank) + [(1, 1)] * rank
        kinds = {
            "Zero": "constant",
            "Reflection": "reflect",
            "Replication": "edge",
            "Circular": "wrap",
        }
        for kind, name in kinds.items():
            y = compiled(getattr(nn, f"{kind}Pad{rank}d")(1), x)
            np.testing.assert_array_equal(y.asnumpy(), np.pad(x, widths, name))
    assert compiled(nn.ConstantPad2d((1, -3), 7), x)[0, 0, 0].tolist() == [7, 0]
    assert compiled(nn.Pad(((0, 2),), "SYMMETRIC"), x[0, 0, 0]).tolist() == [0, 1, 2, 3, 3, 2]


def test_a_tensor_as_the_constant(mode):
    y = run(lambda x, value: ops.PadV3()(x, (1, -1), value), np.float32([1, 2]), np.float32([5]))
    assert y.tolist() == [5, 1]


def test_a_layers_settings_take_effect_or_raise(mode):
    layer, x = nn.ConstantPad1d(1, 0), np.int32([1])
    assert compiled(layer, x).tolist() == [0, 1, 0]
    layer.padding, layer.value = (2, 0), 9
    with pytest.raises(TypeError, match="For 'ConstantPad1d', the 'padding'"):
        layer.padding = 1.5
    assert compiled(layer, x).tolist() == [9, 9, 1]


def test_nn_pad_refuses_a_negative_width_at_the_call():
    layer = nn.Pad(((0, -1),))
    with pytest.raises(ValueError, match="negative"):
        layer(ms.Tensor([1, 2]))


@pytest.mark.parametrize(
    ("size", "widths", "mode"),
    [
        (3, (3, 0), "reflect"), (3, (0, 4), "symmetric"), (3, (4, 0), "circular"),
        (3, (-2, 2), "circular"), (0, (1, 0), "edge"), (3, (-2, -2), "edge"),
    ],
)  # fmt: skip
def test_widths_that_do_not_fit(size, widths, mode):
    with pytest.raises(ValueError, match="For 'pad', the 'paddings' must be"):
        ops.pad(np.zeros(size), widths, mode)
