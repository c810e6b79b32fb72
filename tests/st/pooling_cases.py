"""Random pooling problems, and checks of every operator on one against an oracle."""

import numpy as np

import msops as ms
from msops.common.spec import OpSpec
from msops.runtime.dispatch import as_outputs, call
from tests.oracles import pooling as plain_loops

FORMS = ("offsets", "plane_index", "sample_index", "search")

# Of the sum of the terms' magnitudes. Half types round once, by half a unit in the last place.
TOLERANCE = {"float64": 1e-14, "float32": 1e-6, "float16": 2.0**-11, "bfloat16": 2.0**-8}


def problem(
    size, kernel, stride=None, pad=0, dilation=1, *, batch=2, channels=3, last=False, **more
):
    """The attributes of all pooling operators at once. `input_shape` is among them."""

    def each(value):
        return tuple(value) if isinstance(value, tuple) else (value,) * len(size)

    letters = "DHW"[-len(size) :]
    return {
        "kernel_size": each(kernel),
        "strides": each(stride or kernel),
        "dilation": each(dilation),
        "pad_mode": "pad",
        "pads": tuple(p if isinstance(p, tuple) else (p, p) for p in each(pad)),
        "data_format": f"N{letters}C" if last else f"NC{letters}",
        "input_shape": (batch, *size, channels) if last else (batch, channels, *size),
        "ceil_mode": False,
        "clamp": None,
        "index_dtype": ms.int64,
        "output_size": None,
        "count_include_pad": True,
        "divisor_override": 0,
        **more,
    }


def is_valid(attrs):
    """Whether there are windows, and each holds an input cell. Axes are independent."""
    for i, n in enumerate(plain_loops.spatial(attrs, attrs["input_shape"])):
        keys = ("kernel_size", "strides", "dilation", "pads")
        axis = {**attrs, **{key: attrs[key][i : i + 1] for key in keys}}
        filled = [bool(cells) for _, cells, _ in plain_loops.windows(axis, (n,))]
        if not filled or not all(filled):
            return False
    return True


def random_problem(rng, longest=(40, 9, 5), channels=(1, 2, 3, 8, 17), widest=(6, 4, 3)):
    """`longest` and `widest` bound the input and the window in one, two and three dimensions."""
    while True:
        rank = int(rng.integers(1, 4))

        def ints(low, high, rank=rank):
            return tuple(rng.integers(low, high + 1, rank).tolist())

        attrs = problem(
            ints(1, longest[rank - 1]),
            ints(1, widest[rank - 1]),
            ints(1, 4),
            tuple(zip(ints(0, 2), ints(0, 2), strict=True)),
            ints(1, 3) if rng.random() < 0.3 else 1,
            batch=int(rng.integers(1, 3)),
            channels=int(rng.choice(channels)),
            last=rng.random() < 0.5,
            pad_mode=str(rng.choice(["pad", "pad", "same", "valid"])),
            ceil_mode=rng.random() < 0.5,
            clamp=(-1, 1) if rng.random() < 0.25 else None,
            count_include_pad=rng.random() < 0.5,
            divisor_override=int(rng.choice([0, 0, 0, 5])),
        )
        if is_valid(attrs):
            return attrs


def distinct(rng, shape):
    return rng.standard_normal(shape)


def ties(rng, shape):
    return rng.integers(-3, 3, shape).astype(float)


def zeros(rng, shape):
    return rng.choice([-1.0, -0.0, 0.0], shape, p=[0.6, 0.2, 0.2])


def minus_inf(rng, shape):
    return rng.choice([-np.inf, -2.0], shape, p=[0.9, 0.1])


def non_finite(rng, shape):
    return rng.choice([np.nan, -np.nan, np.inf, -np.inf, 1.0, 0.0], shape, p=[0.05] * 4 + [0.4] * 2)


def few_non_finite(rng, shape):
    """So few that most tiles of a kernel have none, and others exactly one."""
    x = rng.standard_normal(shape)
    x.flat[rng.integers(x.size, size=4)] = np.nan, np.inf, -np.nan, -np.inf
    return x


DATA = (distinct, ties, zeros, minus_inf, non_finite, few_non_finite)


def run(name, attrs, *arrays, **changes):
    op = OpSpec(name, {**attrs, **changes})
    outputs = [y.asnumpy() for y in as_outputs(call(op, *map(ms.Tensor.from_numpy, arrays)))]
    return outputs[0] if len(outputs) == 1 else outputs


def assert_same(actual, expected, attrs):
    """Equal, down to the sign of zero. Any NaN equals any other."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), attrs
    if actual.dtype.kind not in "iu":
        actual, expected = actual.astype(float), expected.astype(float)
        zero = expected == 0
        assert np.array_equal(np.signbit(actual[zero]), np.signbit(expected[zero])), attrs
    np.testing.assert_array_equal(actual, expected, err_msg=str(attrs))


def assert_sums(actual, linear, terms, attrs):
    """`actual` is `linear(terms)`, up to rounding."""
    with np.errstate(invalid="ignore"):
        expected = linear(terms.astype(float))
        scale = linear(np.abs(np.nan_to_num(terms.astype(float), posinf=0, neginf=0)))
    assert (actual.dtype, actual.shape) == (terms.dtype, expected.shape), attrs
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual.astype(float)[~finite], expected[~finite], str(attrs))
    tolerance = TOLERANCE[terms.dtype.name] + (1e-6 if terms.itemsize == 2 else 0)
    subnormal = 2.0**-25 if terms.dtype == np.float16 else 0
    error = np.abs(actual.astype(float)[finite] - expected[finite])
    assert np.all(error <= tolerance * scale[finite] + subnormal), attrs


def check_max_pool(attrs, x, rng, forms=FORMS, second_order=True, oracle=plain_loops):
    shape = attrs["input_shape"]
    y, winners = oracle.max_pool(attrs, x)
    assert_same(run("MaxPool", attrs, x, winners=None), y, attrs)
    dy = few_non_finite(rng, y.shape).astype(x.dtype) if x.dtype.kind not in "iu" else None
    for form in forms:
        source = x
        if form != "search":
            values, source = run("MaxPool", attrs, x, winners=form)
            assert_same(values, y, attrs)
            assert_same(source, winners[form].astype(source.dtype), attrs)
        if dy is None:
            continue
        routes = np.where(winners["live"] | form.endswith("index"), winners["plane_index"], -1)
        dx = run("MaxPoolGrad", attrs, source, dy, winners=form)
        assert_sums(dx, lambda dy, at=routes: oracle.max_pool_grad(attrs, at, dy, shape), dy, attrs)
        if second_order:
            ddx = few_non_finite(rng, shape).astype(x.dtype)
            ddy = run("MaxPoolGradGrad", attrs, source, ddx, winners=form)
            assert_same(ddy, oracle.max_pool_grad_grad(attrs, routes, ddx), attrs)


def check_avg_pool(attrs, dtype, rng, data=distinct, oracle=plain_loops):
    shape = attrs["input_shape"]
    x = data(rng, shape).astype(dtype)
    y = run("AvgPool", attrs, x)
    assert_sums(y, lambda x: oracle.avg_pool(attrs, x), x, attrs)
    dy = data(rng, y.shape).astype(dtype)
    dx = run("AvgPoolGrad", attrs, dy)
    assert_sums(dx, lambda dy: oracle.avg_pool_grad(attrs, dy, shape), dy, attrs)
