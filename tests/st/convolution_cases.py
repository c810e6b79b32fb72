"""A convolution's geometry, run at operator level and compared with the oracle."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.runtime.dispatch import call
from tests.oracles import convolution as oracle

PASSES = ("forward", "input_grad", "filter_grad")
LAYOUTS = ("first", "last")
FLOATS = (np.float32, np.float64, np.float16, ml_dtypes.bfloat16)
_SUFFIXES = {"forward": "", "input_grad": "BackpropInput", "filter_grad": "BackpropFilter"}


@dataclass
class Case:
    """Shapes are channels-first. An int stands for the same value on every axis."""

    x: tuple
    weight: tuple
    strides: tuple | int = 1
    pads: tuple | int = 0
    dilation: tuple | int = 1
    epilogue: tuple = ()

    def __post_init__(self):
        self.rank = len(self.x) - 2
        self.strides, self.dilation = self._each(self.strides), self._each(self.dilation)
        self.pads = tuple((p, p) if isinstance(p, int) else p for p in self._each(self.pads))
        self.groups = self.x[1] // self.weight[1]
        self.geometry = (self.strides, self.dilation, self.pads, self.groups)
        size = map(oracle.output_size, self.x[2:], self.weight[2:], *self.geometry[:3])
        self.y = (self.x[0], self.weight[0], *size)

    def _each(self, value):
        return (value,) * self.rank if isinstance(value, int) else tuple(value)

    def inputs(self, which, dtype=np.float32, seed=0):
        shapes = {
            "forward": [self.x, self.weight],
            "input_grad": [self.y, self.weight],
            "filter_grad": [self.y, self.x],
        }[which]
        if which == "forward":
            extras = {"bias": self.weight[:1], "residual": self.y}
            shapes += [extras[step] for step in self.epilogue if step in extras]
        rng = np.random.default_rng(seed)
        return [rng.standard_normal(shape, np.float32).astype(dtype) for shape in shapes]

    def op(self, which, layout):
        axes = "DHW"[-self.rank :]
        attrs = {
            "kernel_size": None,
            "out_channel": None,
            "strides": self.strides,
            "dilation": self.dilation,
            "pad_mode": "pad",
            "pads": self.pads,
            "groups": self.groups,
            "data_format": f"NC{axes}" if layout == "first" else f"N{axes}C",
            "epilogue": self.epilogue,
        }
        if which != "forward":
            name, shape = ("input", self.x) if which == "input_grad" else ("filter", self.weight)
            attrs[f"{name}_shape"] = (
                shape if layout == "first" else (*shape[:1], *shape[2:], shape[1])
            )
        return OpSpec(f"Conv{max(self.rank, 2)}D{_SUFFIXES[which]}", attrs)

    def run(self, which, layout, inputs):
        tensors = [Tensor(array) for array in to_layout(inputs, layout)]
        return from_layout(call(self.op(which, layout), *tensors).asnumpy(), layout)

    @np.errstate(all="ignore")
    def expected(self, which, inputs):
        if which == "input_grad":
            return oracle.input_grad(*inputs, self.x, *self.geometry)
        if which == "filter_grad":
            return oracle.filter_grad(*inputs, self.weight, *self.geometry)
        y = oracle.forward(*inputs[:2], *self.geometry)
        if "bias" in self.epilogue:
            y += inputs[2].astype(np.float64).reshape(-1, *[1] * self.rank)
        if "residual" in self.epilogue:
            y += inputs[-1].astype(np.float64)
        return np.where(y < 0, 0, y) if "relu" in self.epilogue else y

    def check(self, which, layout, inputs):
        got = self.run(which, layout, inputs)
        assert got.dtype == inputs[0].dtype
        assert_close(got, self.expected(which, inputs), f"{which} of {self}, channels {layout}")


def to_layout(arrays, layout):
    if layout == "last":
        arrays = [np.moveaxis(array, 1, -1) if array.ndim > 1 else array for array in arrays]
    return [np.ascontiguousarray(array) for array in arrays]


def from_layout(array, layout):
    return np.moveaxis(array, -1, 1) if layout == "last" else array


def assert_close(got, expected, message=""):
    """Allows the sum 2e-5 of the greatest output, and a half type one rounding on top of that."""
    assert got.shape == expected.shape, message
    greatest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    share = 1e-13 if got.dtype == np.float64 else 2e-5
    rounding = float(ml_dtypes.finfo(got.dtype).eps) / 2 if got.itemsize == 2 else 0
    np.testing.assert_allclose(
        got.astype(np.float64), expected, rtol=rounding, atol=share * greatest, err_msg=message
    )


def random_case(seed, channels=(1, 2, 3, 5), groups=(1, 1, 2, 3), room=(12, 6, 3)):
    """`room` bounds the cells beyond one window along each axis, for one, two and three axes."""
    rng = np.random.default_rng(seed)

    def pick(options):
        return int(rng.choice(options))

    rank, group_count = pick((1, 2, 2, 2, 3)), pick(groups)
    kernel = [pick((1, 2, 3, 3, 5) if rank < 3 else (1, 2, 3)) for _ in range(rank)]
    dilation = [pick((1, 1, 1, 2, 3)) for _ in range(rank)]
    pads = [(pick((0, 0, 1, 2, 4)), pick((0, 0, 1, 3))) for _ in range(rank)]
    size = [
        max(1, d * (k - 1) + 1 - sum(p) + pick(range(room[rank - 1] + 1)))
        for k, d, p in zip(kernel, dilation, pads, strict=True)
    ]
    per_group = pick(channels)
    return Case(
        x=(pick((1, 2, 3)), per_group * group_count, *size),
        weight=(pick(channels) * group_count, per_group, *kernel),
        strides=[pick((1, 1, 2, 3)) for _ in range(rank)],
        pads=pads,
        dilation=dilation,
        epilogue=tuple(step for step in ("bias", "residual", "relu") if rng.random() < 0.4),
    )


def plant_non_finite(array, seed=0):
    """Puts NaN in the first cell, inf in the last, and a few of each kind anywhere."""
    flat = array.reshape(-1)
    flat[np.random.default_rng(seed).integers(flat.size, size=3)] = [np.inf, -np.inf, np.nan]
    flat[0], flat[-1] = np.nan, np.inf
