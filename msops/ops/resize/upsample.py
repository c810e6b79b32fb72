"""MindSpore's `Upsample...` Primitives and their gradients, which compute as PyTorch does."""

from __future__ import annotations

from typing import Any, ClassVar

from msops.common.spec import OpSpec
from msops.common.tensor import as_tensor
from msops.common.validator import Validator
from msops.ops.arguments import Bound, documented
from msops.ops.primitive import Primitive, prim_attr_register
from msops.ops.resize.attrs import bind_gradient, frozen, resample_op
from msops.ops.resize.primitives import RAISES

__all__ = [
    "UpsampleBicubic2D",
    "UpsampleBicubic2DGrad",
    "UpsampleBilinear2D",
    "UpsampleBilinear2DGrad",
    "UpsampleLinear1D",
    "UpsampleLinear1DGrad",
    "UpsampleNearest1D",
    "UpsampleNearest1DGrad",
    "UpsampleNearest2D",
    "UpsampleNearest2DGrad",
    "UpsampleNearest3D",
    "UpsampleNearest3DGrad",
    "UpsampleTrilinear3D",
    "UpsampleTrilinear3DGrad",
]

_CORNERS = "Whether the centres of the corner cells coincide, and not the images' edges."
_ARGS = f"""
Args:
    align_corners (bool): {_CORNERS}
"""
_SIZES = """    - **output_size** - The new size of each spatial axis, or None.
    - **scales** - If that is None, a factor for each spatial axis.
"""
_ALIGN = f"    - **align_corners** - {_CORNERS}\n"
_FORWARD = f"""
Inputs:
    - **x** - Of shape (N, C, *spatial).
{_SIZES}{{}}
Outputs:
    The images at the new size.
{RAISES}"""
_GRADIENT = f"""
Inputs:
    - **dy** - The gradient of the forward output.
    - **input_size** - The forward input's whole shape.
{_SIZES}{{}}
Outputs:
    The gradient of the forward input.
{RAISES}"""


class _Upsample(Primitive):
    _method: ClassVar[str] = "nearest"
    _format: ClassVar[str]
    align_corners: bool = False

    def _operator(self, output_size: Any, scales: Any, align_corners: Any) -> OpSpec:
        coordinates = "asymmetric" if self._method == "nearest" else "half_pixel"
        if Validator(self.name).check_bool("align_corners", align_corners):
            coordinates = "align_corners"
        return resample_op(
            self.name, self._method, coordinates, self._format, frozen(output_size), frozen(scales),
            True, ("output_size", "scales"),
        )  # fmt: skip


class _Forward(_Upsample):
    def bind(self, x: Any, output_size: Any = None, scales: Any = None) -> Bound:
        op = self._operator(output_size, scales, self.align_corners)
        return op, (as_tensor(x, self.name, "x"),)


class _Gradient(_Upsample):
    def bind(self, dy: Any, input_size: Any, output_size: Any = None, scales: Any = None) -> Bound:
        op = self._operator(output_size, scales, self.align_corners)
        return bind_gradient(op, dy, input_size)


class _AlignedForward(_Upsample):
    def bind(
        self, x: Any, output_size: Any = None, scales: Any = None, align_corners: bool = False
    ) -> Bound:
        return self._operator(output_size, scales, align_corners), (as_tensor(x, self.name, "x"),)


class _AlignedGradient(_Upsample):
    def bind(
        self,
        dy: Any,
        input_size: Any,
        output_size: Any = None,
        scales: Any = None,
        align_corners: bool = False,
    ) -> Bound:
        return bind_gradient(self._operator(output_size, scales, align_corners), dy, input_size)


@documented(_FORWARD.format(""))
class UpsampleNearest1D(_Forward):
    r"""Resizes sequences by copying the nearest cell.

    .. math:: y[o] = x[\lfloor o \cdot n / m \rfloor] \text{ along each axis}

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.UpsampleNearest1D()(ms.Tensor([[[0.0, 4.0]]]), (4,)))
        [[[0. 0. 4. 4.]]]
    """

    _format = "NCW"


@documented(_GRADIENT.format(""))
class UpsampleNearest1DGrad(_Gradient):
    r"""The gradient of UpsampleNearest1D.

    .. math:: dx[i] = \sum_o \frac{\partial y[o]}{\partial x[i]} \, dy[o]

    Examples:
        >>> import msops as ms
        >>> dy = ms.Tensor([[[1.0, 1.0, 1.0, 1.0]]])
        >>> print(ms.ops.UpsampleNearest1DGrad()(dy, (1, 1, 2), (4,)))
        [[[2. 2.]]]
    """

    _format = "NCW"


@documented(_FORWARD.format(""))
class UpsampleNearest2D(_Forward):
    r"""Resizes images by copying the nearest cell.

    .. math:: y[o] = x[\lfloor o \cdot n / m \rfloor] \text{ along each axis}

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.UpsampleNearest2D()(ms.Tensor([[[[0.0, 4.0]]]]), (1, 4)))
        [[[[0. 0. 4. 4.]]]]
    """

    _format = "NCHW"


@documented(_GRADIENT.format(""))
class UpsampleNearest2DGrad(_Gradient):
    r"""The gradient of UpsampleNearest2D.

    .. math:: dx[i] = \sum_o \frac{\partial y[o]}{\partial x[i]} \, dy[o]

    Examples:
        >>> import msops as ms
        >>> dy = ms.Tensor([[[[1.0, 1.0, 1.0, 1.0]]]])
        >>> print(ms.ops.UpsampleNearest2DGrad()(dy, (1, 1, 1, 2), (1, 4)))
        [[[[2. 2.]]]]
    """

    _format = "NCHW"


@documented(_FORWARD.format(""))
class UpsampleNearest3D(_Forward):
    r"""Resizes volumes by copying the nearest cell.

    .. math:: y[o] = x[\lfloor o \cdot n / m \rfloor] \text{ along each axis}

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.UpsampleNearest3D()(ms.Tensor([[[[[0.0, 4.0]]]]]), (1, 1, 4)))
        [[[[[0. 0. 4. 4.]]]]]
    """

    _format = "NCDHW"


@documented(_GRADIENT.format(""))
class UpsampleNearest3DGrad(_Gradient):
    r"""The gradient of UpsampleNearest3D.

    .. math:: dx[i] = \sum_o \frac{\partial y[o]}{\partial x[i]} \, dy[o]

    Examples:
        >>> import msops as ms
        >>> dy = ms.Tensor([[[[[1.0, 1.0, 1.0, 1.0]]]]])
        >>> print(ms.ops.UpsampleNearest3DGrad()(dy, (1, 1, 1, 1, 2), (1, 1, 4)))
        [[[[[2. 2.]]]]]
    """

    _format = "NCDHW"


@documented(_FORWARD.format(_ALIGN))
class UpsampleLinear1D(_AlignedForward):
    r"""Resizes sequences by linear interpolation.

    .. math:: y[o] = \sum_i \max(0, 1 - |i - \text{position}(o)|) \, x[i]

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.UpsampleLinear1D()(ms.Tensor([[[0.0, 4.0]]]), (4,)))
        [[[0. 1. 3. 4.]]]
    """

    _method = "linear"
    _format = "NCW"


@documented(_GRADIENT.format(_ALIGN))
class UpsampleLinear1DGrad(_AlignedGradient):
    r"""The gradient of UpsampleLinear1D.

    .. math:: dx[i] = \sum_o \frac{\partial y[o]}{\partial x[i]} \, dy[o]

    Examples:
        >>> import msops as ms
        >>> dy = ms.Tensor([[[1.0, 1.0, 1.0, 1.0]]])
        >>> print(ms.ops.UpsampleLinear1DGrad()(dy, (1, 1, 2), (4,)))
        [[[2. 2.]]]
    """

    _method = "linear"
    _format = "NCW"


@documented(_FORWARD.format(_ALIGN))
class UpsampleBilinear2D(_AlignedForward):
    r"""Resizes images by linear interpolation.

    .. math:: y[o] = \sum_i \max(0, 1 - |i - \text{position}(o)|) \, x[i]

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.UpsampleBilinear2D()(ms.Tensor([[[[0.0, 4.0]]]]), (1, 4)))
        [[[[0. 1. 3. 4.]]]]
    """

    _method = "linear"
    _format = "NCHW"


@documented(_GRADIENT.format(_ALIGN))
class UpsampleBilinear2DGrad(_AlignedGradient):
    r"""The gradient of UpsampleBilinear2D.

    .. math:: dx[i] = \sum_o \frac{\partial y[o]}{\partial x[i]} \, dy[o]

    Examples:
        >>> import msops as ms
        >>> dy = ms.Tensor([[[[1.0, 1.0, 1.0, 1.0]]]])
        >>> print(ms.ops.UpsampleBilinear2DGrad()(dy, (1, 1, 1, 2), (1, 4)))
        [[[[2. 2.]]]]
    """

    _method = "linear"
    _format = "NCHW"


@documented(_FORWARD.format(_ALIGN))
class UpsampleBicubic2D(_AlignedForward):
    r"""Resizes images by cubic interpolation.

    .. math:: y[o] = \sum_i \text{cubic}(i - \text{position}(o)) \, x[i]

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.UpsampleBicubic2D()(ms.Tensor([[[[0.0, 4.0]]]]), (1, 4)))
        [[[[-0.421875  0.90625   3.09375   4.421875]]]]
    """

    _method = "cubic"
    _format = "NCHW"


@documented(_GRADIENT.format(_ALIGN))
class UpsampleBicubic2DGrad(_AlignedGradient):
    r"""The gradient of UpsampleBicubic2D.

    .. math:: dx[i] = \sum_o \frac{\partial y[o]}{\partial x[i]} \, dy[o]

    Examples:
        >>> import msops as ms
        >>> dy = ms.Tensor([[[[1.0, 1.0, 1.0, 1.0]]]])
        >>> print(ms.ops.UpsampleBicubic2DGrad()(dy, (1, 1, 1, 2), (1, 4)))
        [[[[2. 2.]]]]
    """

    _method = "cubic"
    _format = "NCHW"


@documented(_ARGS + _FORWARD.format(""))
class UpsampleTrilinear3D(_Forward):
    r"""Resizes volumes by linear interpolation.

    .. math:: y[o] = \sum_i \max(0, 1 - |i - \text{position}(o)|) \, x[i]

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.UpsampleTrilinear3D()(ms.Tensor([[[[[0.0, 4.0]]]]]), (1, 1, 4)))
        [[[[[0. 1. 3. 4.]]]]]
    """

    _method = "linear"
    _format = "NCDHW"

    @prim_attr_register
    def __init__(self, align_corners: bool = False) -> None:
        Validator(self.name).check_bool("align_corners", align_corners)


@documented(_ARGS + _GRADIENT.format(""))
class UpsampleTrilinear3DGrad(_Gradient):
    r"""The gradient of UpsampleTrilinear3D.

    .. math:: dx[i] = \sum_o \frac{\partial y[o]}{\partial x[i]} \, dy[o]

    Examples:
        >>> import msops as ms
        >>> dy = ms.Tensor([[[[[1.0, 1.0, 1.0, 1.0]]]]])
        >>> print(ms.ops.UpsampleTrilinear3DGrad()(dy, (1, 1, 1, 1, 2), (1, 1, 4)))
        [[[[[2. 2.]]]]]
    """

    _method = "linear"
    _format = "NCDHW"

    @prim_attr_register
    def __init__(self, align_corners: bool = False) -> None:
        Validator(self.name).check_bool("align_corners", align_corners)
