"""Window functions for signal processing. The length is a value, so it decides the shape."""

from __future__ import annotations

import math
from typing import Any

from msops.common.dim import Dim
from msops.common.dtype import FLOATS, DType, float32, float64, int64
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor, is_tensor_like
from msops.common.validator import Validator
from msops.infer.window import MAX_LENGTH
from msops.ops.arguments import apply, as_dtype_argument, documented
from msops.ops.elementwise.promotion import converted
from msops.ops.primitive import Primitive, cached_op, prim_attr_register

__all__ = [
    "BartlettWindow", "BlackmanWindow", "HammingWindow", "KaiserWindow", "bartlett_window",
    "blackman_window", "hamming_window", "hann_window", "kaiser_window",
]  # fmt: skip

_SECTIONS = """
    Args:
        periodic (bool): If True, t = n / N: the window of length N + 1 without its last value.
            Otherwise t = n / (N - 1), which is symmetric. Default: True.{}
        dtype (DType): A float type. Default: float32.

    Inputs:
        - **window_length** (Tensor) - N, one integer from 0 to the attribute `max_length`, which
          is 1,000,000 unless `add_prim_attr` sets it.

    Outputs:
        Tensor of shape (N,). Length 1 gives [1].

    Raises:
        TypeError: If an argument or the input is of another type.
        ValueError: If the input has several elements, or its value is out of range.
"""
_COEFFICIENTS = """
        alpha (float): The constant term. Default: 0.54.
        beta (float): The weight of the cosine. Default: 0.46."""


class _Window(Primitive):
    def _check(self) -> None:
        check = Validator(self.name)
        check.check_bool("periodic", self.attrs["periodic"])
        check.check_type_name("dtype", self.attrs["dtype"], FLOATS)
        self.init_prim_io_names(["window_length"], ["y"])
        self.attrs["max_length"] = MAX_LENGTH

    @property
    def max_length(self) -> int:
        length: int = self.attrs["max_length"]
        return length

    def add_prim_attr(self, name: str, value: Any) -> Primitive:
        if name != "max_length":
            return super().add_prim_attr(name, value)
        self.attrs[name] = Validator(self.name).check_int(name, value, 0)
        self._spec = self.spec.derive(max_length=self.attrs[name])
        return self


@documented(_SECTIONS.format(""))
class BartlettWindow(_Window):
    """Makes a triangular window.

    .. math:: w_n = 1 - |2t - 1|

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.BartlettWindow(periodic=False)(ms.Tensor(5)))
        [0.  0.5 1.  0.5 0. ]
    """

    @prim_attr_register
    def __init__(self, periodic: bool = True, dtype: DType = float32) -> None:
        self._check()


@documented(_SECTIONS.format(""))
class BlackmanWindow(_Window):
    r"""Makes a Blackman window.

    .. math:: w_n = 0.42 - 0.5 \cos 2 \pi t + 0.08 \cos 4 \pi t

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.BlackmanWindow()(ms.Tensor(4))[1:])
        [0.34 1.   0.34]
    """

    @prim_attr_register
    def __init__(self, periodic: bool = True, dtype: DType = float32) -> None:
        self._check()


@documented(_SECTIONS.format(_COEFFICIENTS))
class HammingWindow(_Window):
    r"""Makes a raised-cosine window.

    .. math:: w_n = \alpha - \beta \cos 2 \pi t

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.HammingWindow()(ms.Tensor([4])))
        [0.08 0.54 1.   0.54]
    """

    @prim_attr_register
    def __init__(
        self, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, dtype: DType = float32
    ) -> None:
        self._check()
        self.add_prim_attr("alpha", Validator(self.name).check_number("alpha", alpha))
        self.add_prim_attr("beta", Validator(self.name).check_number("beta", beta))


@documented(_SECTIONS.format("\n        beta (float): The greater, the narrower. Default: 12."))
class KaiserWindow(_Window):
    r"""Makes a Kaiser window. I0 is the modified Bessel function of order 0.

    .. math:: w_n = I_0(\beta \sqrt{1 - (2t - 1)^2}) / I_0(\beta)

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.KaiserWindow(False, 2.0)(ms.Tensor(3)).asnumpy().round(3))
        [0.439 1.    0.439]
    """

    @prim_attr_register
    def __init__(self, periodic: bool = True, beta: float = 12.0, dtype: DType = float32) -> None:
        self._check()
        check = Validator(self.name)
        if math.isinf(check.check_number("beta", beta)):
            check.fail("beta", "finite", beta)
        self.add_prim_attr("beta", float(beta))


@cached_op
def _window_op(label: str, primitive: Any, dtype: Any, default: DType, *arguments: Any) -> OpSpec:
    spec = primitive(*arguments, dtype=as_dtype_argument(label, dtype, default)).spec
    return OpSpec(spec.name, spec.attrs, label)


def _window(op: OpSpec, length: Any) -> Tensor:
    if is_tensor_like(length):
        return apply(op, as_tensor(length, op.label, "window_length"))
    if not isinstance(length, Dim):
        length = Validator(op.label).check_int("window_length", length, 0, MAX_LENGTH)
    return apply(op, converted(length, int64))


def bartlett_window(window_length: Any, periodic: bool = True, *, dtype: Any = None) -> Tensor:
    """A triangular window, float32 by default. The length is an int or a tensor of one."""
    op = _window_op("bartlett_window", BartlettWindow, dtype, float32, periodic)
    return _window(op, window_length)


def blackman_window(window_length: Any, periodic: bool = True, *, dtype: Any = None) -> Tensor:
    """A Blackman window, float32 by default. The length is an int or a tensor of one."""
    op = _window_op("blackman_window", BlackmanWindow, dtype, float32, periodic)
    return _window(op, window_length)


def hamming_window(
    window_length: Any,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    *,
    dtype: Any = None,
) -> Tensor:
    """A Hamming window, float32 by default. The length is an int or a tensor of one."""
    op = _window_op("hamming_window", HammingWindow, dtype, float32, periodic, alpha, beta)
    return _window(op, window_length)


def hann_window(window_length: Any, periodic: bool = True, *, dtype: Any = None) -> Tensor:
    """The Hamming window with both terms at 0.5. As in MindSpore, it is float64 by default."""
    op = _window_op("hann_window", HammingWindow, dtype, float64, periodic, 0.5, 0.5)
    return _window(op, window_length)


def kaiser_window(
    window_length: Any, periodic: bool = True, beta: float = 12.0, *, dtype: Any = None
) -> Tensor:
    """A Kaiser window. As in MindSpore, it is float64 by default."""
    op = _window_op("kaiser_window", KaiserWindow, dtype, float64, periodic, beta)
    return _window(op, window_length)
