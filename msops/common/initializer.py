"""First values for Parameters, and the seed that makes them repeat."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from msops.common.dtype import float32
from msops.common.errors import UnsupportedError
from msops.common.parameter import Parameter
from msops.common.spec import Shape
from msops.common.streams import restart_streams
from msops.common.tensor import Tensor
from msops.common.validator import Validator

__all__ = [
    "Constant", "HeNormal", "HeUniform", "Identity", "Initializer", "Normal", "One",
    "TruncatedNormal", "Uniform", "XavierNormal", "XavierUniform", "Zero", "get_seed",
    "initializer", "set_seed",
]  # fmt: skip

_seed: int | None = None
_stream: np.random.Generator | None = None  # Made on first use: numpy.random is slow to import.


def set_seed(seed: int) -> None:
    """Restarts the random numbers of initializers and operators, and seeds `numpy.random` too.

    Examples:
        >>> import msops as ms
        >>> ms.set_seed(7)
        >>> ms.get_seed()
        7
    """
    global _seed, _stream
    _seed = Validator("set_seed").check_int("seed", seed, 0, 2**32 - 1)
    _stream = np.random.default_rng(_seed)
    np.random.seed(_seed)
    restart_streams(_seed)


def get_seed() -> int | None:
    """The last seed given to `set_seed`, if any."""
    return _seed


def _random() -> np.random.Generator:
    global _stream
    if _stream is None:
        _stream = np.random.default_rng()
    return _stream


class Initializer:
    """Fills a NumPy array in place. A subclass defines `_initialize(arr)`."""

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def __call__(self, arr: NDArray[Any]) -> None:
        self._initialize(arr)

    def _initialize(self, arr: NDArray[Any]) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _initialize.")

    @property
    def _check(self) -> Validator:
        return Validator(type(self).__name__)

    def _fans(self, shape: Shape) -> tuple[int, int]:
        """How many inputs feed one output, and how many outputs one input feeds."""
        if len(shape) < 2:
            self._check.fail("shape", "of rank 2 or more, (outputs, inputs, ...)", shape)
        window = math.prod(shape[2:])
        return shape[1] * window, shape[0] * window


class Constant(Initializer):
    """One value everywhere."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def _initialize(self, arr: NDArray[Any]) -> None:
        arr[...] = self.value


class Zero(Constant):
    """Zeros."""

    def __init__(self) -> None:
        super().__init__(0)


class One(Constant):
    """Ones."""

    def __init__(self) -> None:
        super().__init__(1)


class Identity(Initializer):
    """A matrix with ones on its diagonal."""

    def _initialize(self, arr: NDArray[Any]) -> None:
        rows, columns = self._check.check_rank("shape", arr.shape, 2)
        arr[...] = np.eye(rows, columns)


class Uniform(Initializer):
    """Uniform between `-scale` and `scale`."""

    def __init__(self, scale: float = 0.07) -> None:
        self.scale = self._check.check_number("scale", scale, 0)

    def _initialize(self, arr: NDArray[Any]) -> None:
        arr[...] = _random().uniform(-self.scale, self.scale, arr.shape)


class Normal(Initializer):
    """Normal, with standard deviation `sigma`."""

    def __init__(self, sigma: float = 0.01, mean: float = 0.0) -> None:
        self.sigma = self._check.check_number("sigma", sigma, 0)
        self.mean = self._check.check_number("mean", mean)

    def _initialize(self, arr: NDArray[Any]) -> None:
        arr[...] = _random().normal(self.mean, self.sigma, arr.shape)


class TruncatedNormal(Normal):
    """Normal, given that the value lies from `a` to `b`."""

    def __init__(
        self, sigma: float = 0.01, mean: float = 0.0, a: float = -2.0, b: float = 2.0
    ) -> None:
        super().__init__(sigma, mean)
        self.a = self._check.check_number("a", a)
        self.b = self._check.check_number("b", b, self.a)

    def _initialize(self, arr: NDArray[Any]) -> None:
        from statistics import NormalDist

        values = _random().normal(self.mean, self.sigma, arr.size)
        outside = (values < self.a) | (values > self.b)
        if self.sigma and outside.any():
            # Drawing again until all fit could take for ever when the bounds lie in a tail.
            normal = NormalDist(self.mean, self.sigma)
            ranks = _random().uniform(normal.cdf(self.a), normal.cdf(self.b), outside.sum())
            values[outside] = [normal.inv_cdf(rank) for rank in ranks.clip(1e-300, 1 - 2**-53)]
        arr[...] = values.clip(self.a, self.b).reshape(arr.shape)


class XavierNormal(Initializer):
    """Normal, with standard deviation `gain * sqrt(2 / (fan_in + fan_out))`."""

    def __init__(self, gain: float = 1) -> None:
        self.gain = self._check.check_number("gain", gain, 0)

    def _sigma(self, shape: Shape) -> float:
        return self.gain * math.sqrt(2 / max(sum(self._fans(shape)), 1))

    def _initialize(self, arr: NDArray[Any]) -> None:
        Normal(self._sigma(arr.shape))(arr)


class XavierUniform(XavierNormal):
    """Uniform, with the standard deviation of `XavierNormal`."""

    def _initialize(self, arr: NDArray[Any]) -> None:
        Uniform(math.sqrt(3) * self._sigma(arr.shape))(arr)


_GAINS = {
    **dict.fromkeys(("linear", "sigmoid", "conv1d", "conv2d", "conv3d"), 1.0),
    **dict.fromkeys(("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"), 1.0),
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "leaky_relu": math.sqrt(2),
}


class HeNormal(Initializer):
    """Normal, with standard deviation `gain / sqrt(fan)`.

    The gain undoes what `nonlinearity` does to the variance: for "leaky_relu" it is
    `sqrt(2 / (1 + negative_slope ** 2))`. `mode` chooses "fan_in" or "fan_out".
    """

    def __init__(
        self, negative_slope: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
    ) -> None:
        self.negative_slope = self._check.check_number("negative_slope", negative_slope)
        self.mode = self._check.check_choice("mode", mode, ("fan_in", "fan_out"), any_case=True)
        self.nonlinearity = self._check.check_choice("nonlinearity", nonlinearity, tuple(_GAINS))

    def _sigma(self, shape: Shape) -> float:
        fan = self._fans(shape)[self.mode == "fan_out"]
        slope = self.negative_slope if self.nonlinearity == "leaky_relu" else 0
        return _GAINS[self.nonlinearity] / math.sqrt((1 + slope**2) * max(fan, 1))

    def _initialize(self, arr: NDArray[Any]) -> None:
        Normal(self._sigma(arr.shape))(arr)


class HeUniform(HeNormal):
    """Uniform, with the standard deviation of `HeNormal`."""

    def _initialize(self, arr: NDArray[Any]) -> None:
        Uniform(math.sqrt(3) * self._sigma(arr.shape))(arr)


_BY_NAME: dict[str, type[Initializer]] = {
    "zeros": Zero, "zero": Zero, "ones": One, "one": One, "identity": Identity,
    "uniform": Uniform, "normal": Normal, "truncatednormal": TruncatedNormal,
    "xavier_uniform": XavierUniform, "xavieruniform": XavierUniform,
    "xavier_normal": XavierNormal, "xaviernormal": XavierNormal,
    "he_uniform": HeUniform, "heuniform": HeUniform, "he_normal": HeNormal, "henormal": HeNormal,
}  # fmt: skip
_MINDSPORE_ONLY = ("dirac", "orthogonal", "sparse", "variancescaling")


def initializer(init: Any, shape: Any = None, dtype: Any = float32) -> Tensor:
    """A new tensor, filled by `init`.

    Args:
        init: An Initializer, the name of one ("zeros", "normal", "he_uniform", ...) or a number.
            A Tensor of the right shape is returned as it is.
        shape: An int or a tuple of positive ints.
        dtype: The new tensor's dtype.

    Examples:
        >>> from msops.common.initializer import HeNormal, initializer
        >>> print(initializer("ones", (1, 2)))
        [[1. 1.]]
        >>> initializer(HeNormal(), (8, 3, 3, 3)).shape
        (8, 3, 3, 3)
    """
    check = Validator("initializer")
    if isinstance(init, Tensor) and shape is None:
        return init
    sizes = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if not all(isinstance(size, int | np.integer) and size > 0 for size in sizes):
        check.fail("shape", "a positive int or a tuple of them", shape)
    if isinstance(init, Tensor):
        check.check_shape("init", init.shape, sizes)
        return init
    if isinstance(init, str):
        if init.lower() in _MINDSPORE_ONLY:
            raise UnsupportedError(f"the initializer '{init}'")
        init = _BY_NAME[check.check_choice("init", init, tuple(_BY_NAME), any_case=True)]()
    elif isinstance(init, int | float | np.number):
        init = Constant(init)
    elif not isinstance(init, Initializer):
        allowed = "an Initializer, its name, a number or a Tensor"
        check.fail("init", allowed, type(init).__name__, TypeError)
    return Tensor(dtype=dtype, shape=sizes, init=init)


Parameter._initializer = staticmethod(initializer)
