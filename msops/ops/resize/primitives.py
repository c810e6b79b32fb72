"""MindSpore's `Resize...` Primitives, and their gradients."""

from __future__ import annotations

from typing import Any, ClassVar

from msops.common.dim import Dim
from msops.common.dtype import REALS, float32
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.infer.resize import spatial_axes
from msops.ops.arguments import Bound, as_sizes, documented
from msops.ops.elementwise.promotion import cast
from msops.ops.primitive import Primitive, prim_attr_register
from msops.ops.resize.attrs import (
    checked_size,
    flagged_coordinates,
    frozen,
    gradient_of,
    resample_op,
    sized_like,
)
from msops.ops.sliding import WindowValidator, shape_argument

__all__ = [
    "ResizeArea", "ResizeBicubic", "ResizeBicubicGrad", "ResizeBilinearGrad", "ResizeBilinearV2",
    "ResizeLinear1D", "ResizeLinear1DGrad", "ResizeNearestNeighbor", "ResizeNearestNeighborGrad",
    "ResizeNearestNeighborV2", "ResizeNearestNeighborV2Grad", "ResizeV2", "ResizeV2Grad",
]  # fmt: skip

RAISES = """
Raises:
    TypeError: If an argument or a dtype is of the wrong type.
    ValueError: If a size is out of range, or a shape does not fit.
"""
_FLAGS = """    align_corners (bool): Whether the centres of the corner cells coincide.
    half_pixel_centers (bool): Whether the images' edges coincide. With neither flag, output `o`
        lies at `o * n / m`.
"""
_TRANSFORMATION = """    coordinate_transformation_mode (str): "align_corners" or "half_pixel".
"""
_MODE = """    mode (str): "nearest", "linear" or "cubic".
"""
_RESIZED = f"""
Outputs:
    The images at the new size.
{RAISES}"""
_GRADIENT = f"""
Outputs:
    The gradient of the forward input.
{RAISES}"""


def _sections(arguments: str, inputs: dict[str, str], outputs: str) -> str:
    lines = "".join(f"    - **{name}** - {text}\n" for name, text in inputs.items())
    return f"\nArgs:\n{arguments}\nInputs:\n{lines}{outputs}"


_IMAGE = {"image": "Of shape (N, C, H, W).", "size": "The new height and width, as ints."}
_GRADS = {"grads": "The gradient of the forward output."}
_UNREAD = {"roi": "Not read.", "scales": "Not read."}
_FORWARD = _sections(_FLAGS, _IMAGE, _RESIZED)
_FROM_IMAGE = _sections(_FLAGS, _GRADS | {"image": "The forward input, for its shape."}, _GRADIENT)
_FROM_SIZE = _sections(_FLAGS, _GRADS | {"size": "The forward input's (H, W)."}, _GRADIENT)


class _Resize(Primitive):
    _method: ClassVar[str]
    _format: ClassVar[str] = "NCHW"
    _coordinates: str

    def _operator(self, size: Any) -> OpSpec:
        return resample_op(self.name, self._method, self._coordinates, self._format, frozen(size))

    def _gradient(self, grads: Any, image: Any) -> Bound:
        grads, image = as_tensor(grads, self.name, "grads"), as_tensor(image, self.name, "image")
        Validator(self.name).check_same_dtype("grads", grads.dtype, "image", image.dtype)
        return gradient_of(sized_like(self._operator(1), grads), image.shape), (grads,)

    def _set_flags(self, align_corners: bool, half_pixel_centers: bool) -> None:
        self._coordinates = flagged_coordinates(self.name, align_corners, half_pixel_centers)

    def _set_transformation(self, mode: str, unaligned: str = "half_pixel_or_first") -> None:
        name, modes = "coordinate_transformation_mode", ("align_corners", "half_pixel")
        is_aligned = Validator(self.name).check_choice(name, mode, modes) == "align_corners"
        self._coordinates = "align_corners" if is_aligned else unaligned


class _ToSize(_Resize):
    def bind(self, image: Any, size: Any) -> Bound:
        return self._operator(size), (as_tensor(image, self.name, "image"),)


class _FromImage(_Resize):
    def bind(self, grads: Any, image: Any) -> Bound:
        return self._gradient(grads, image)


class _FromSize(_Resize):
    _method = "nearest"

    def bind(self, grads: Any, size: Any) -> Bound:
        grads, op = as_tensor(grads, self.name, "grads"), self._operator(size)
        return gradient_of(sized_like(op, grads), grads.shape[:2] + op.attrs["size"]), (grads,)


@documented(
    _sections(
        f"    size (tuple): The new height and width.\n{_FLAGS}",
        {"input_x": _IMAGE["image"]},
        _RESIZED,
    )
)
class ResizeNearestNeighbor(_Resize):
    r"""Resizes images to a fixed size, by copying the nearest cell.

    .. math:: y[o] = x[\lfloor o \cdot n / m \rfloor] \text{ along each axis}

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[[0.0, 4.0]]]])
        >>> print(ms.ops.ResizeNearestNeighbor((1, 4))(x))
        [[[[0. 0. 4. 4.]]]]
    """

    _method = "nearest"

    @prim_attr_register
    def __init__(
        self, size: Any, align_corners: bool = False, half_pixel_centers: bool = False
    ) -> None:
        self._set_flags(align_corners, half_pixel_centers)
        Validator(self.name).check_value_type("size", size, (tuple, list))
        self._size = checked_size(WindowValidator(self.name, 2), "size", tuple(size))

    def bind(self, input_x: Any) -> Bound:
        return self._operator(self._size), (as_tensor(input_x, self.name, "input_x"),)


@documented(_FORWARD)
class ResizeNearestNeighborV2(_ToSize):
    r"""Resizes images by copying the nearest cell.

    .. math:: y[o] = x[\lfloor o \cdot n / m \rfloor] \text{ along each axis}

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[[0.0, 4.0]]]])
        >>> print(ms.ops.ResizeNearestNeighborV2()(x, (1, 4)))
        [[[[0. 0. 4. 4.]]]]
    """

    _method = "nearest"

    @prim_attr_register
    def __init__(self, align_corners: bool = False, half_pixel_centers: bool = False) -> None:
        self._set_flags(align_corners, half_pixel_centers)


@documented(_FROM_SIZE)
class ResizeNearestNeighborGrad(_FromSize):
    r"""The gradient of ResizeNearestNeighbor.

    .. math:: dx[i] = \sum_o \frac{\partial y[o]}{\partial x[i]} \, dy[o]

    Examples:
        >>> import msops as ms
        >>> dy = ms.Tensor([[[[1.0, 1.0, 1.0, 1.0]]]])
        >>> print(ms.ops.ResizeNearestNeighborGrad()(dy, (1, 2)))
        [[[[2. 2.]]]]
    """

    @prim_attr_register
    def __init__(self, align_corners: bool = False, half_pixel_centers: bool = False) -> None:
        self._set_flags(align_corners, half_pixel_centers)


@documented(_FROM_SIZE)
class ResizeNearestNeighborV2Grad(_FromSize):
    r"""The gradient of ResizeNearestNeighborV2.

    .. math:: dx[i] = \sum_o \frac{\partial y[o]}{\partial x[i]} \, dy[o]

    Examples:
        >>> import msops as ms
        >>> dy = ms.Tensor([[[[1.0, 1.0, 1.0, 1.0]]]])
        >>> print(ms.ops.ResizeNearestNeighborV2Grad()(dy, (1, 2)))
        [[[[2. 2.]]]]
    """

    @prim_attr_register
    def __init__(self, align_corners: bool = False, half_pixel_centers: bool = False) -> None:
        self._set_flags(align_corners, half_pixel_centers)


@documented(_FORWARD)
class ResizeBilinearV2(_ToSize):
    r"""Resizes images by linear interpolation.

    .. math:: y[o] = \sum_i \max(0, 1 - |i - \text{position}(o)|) \, x[i]

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[[0.0, 4.0]]]])
        >>> print(ms.ops.ResizeBilinearV2()(x, (1, 4)))
        [[[[0. 2. 4. 4.]]]]
    """

    _method = "linear"

    @prim_attr_register
    def __init__(self, align_corners: bool = False, half_pixel_centers: bool = False) -> None:
        self._set_flags(align_corners, half_pixel_centers)


@documented(_FROM_IMAGE)
class ResizeBilinearGrad(_FromImage):
    r"""The gradient of ResizeBilinearV2.

    .. math:: dx[i] = \sum_o \frac{\partial y[o]}{\partial x[i]} \, dy[o]

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[[0.0, 4.0]]]])
        >>> dy = ms.Tensor([[[[1.0, 1.0, 1.0, 1.0]]]])
        >>> print(ms.ops.ResizeBilinearGrad()(dy, x))
        [[[[1.5 2.5]]]]
    """

    _method = "linear"

    @prim_attr_register
    def __init__(self, align_corners: bool = False, half_pixel_centers: bool = False) -> None:
        self._set_flags(align_corners, half_pixel_centers)


@documented(_FORWARD)
class ResizeBicubic(_ToSize):
    r"""Resizes images by cubic interpolation, with positions rounded to 1/1024 of a cell.

    .. math:: y[o] = \sum_i \text{cubic}(i - \text{position}(o)) \, x[i]

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[[0.0, 4.0]]]])
        >>> print(ms.ops.ResizeBicubic(align_corners=True)(x, (1, 3)))
        [[[[0. 2. 4.]]]]
    """

    _method = "stepped_cubic"

    @prim_attr_register
    def __init__(self, align_corners: bool = False, half_pixel_centers: bool = False) -> None:
        self._set_flags(align_corners, half_pixel_centers)


@documented(_FROM_IMAGE)
class ResizeBicubicGrad(_FromImage):
    r"""The gradient of ResizeBicubic.

    .. math:: dx[i] = \sum_o \frac{\partial y[o]}{\partial x[i]} \, dy[o]

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[[0.0, 4.0]]]])
        >>> dy = ms.Tensor([[[[1.0, 1.0, 1.0, 1.0]]]])
        >>> print(ms.ops.ResizeBicubicGrad()(dy, x))
        [[[[1.40625 2.59375]]]]
    """

    _method = "stepped_cubic"

    @prim_attr_register
    def __init__(self, align_corners: bool = False, half_pixel_centers: bool = False) -> None:
        self._set_flags(align_corners, half_pixel_centers)


@documented(
    _sections(_TRANSFORMATION, {"x": "Of shape (N, C, W).", "size": "The new width."}, _RESIZED)
)
class ResizeLinear1D(_Resize):
    r"""Resizes sequences by linear interpolation.

    .. math:: y[o] = \sum_i \max(0, 1 - |i - \text{position}(o)|) \, x[i]

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[0.0, 4.0]]])
        >>> print(ms.ops.ResizeLinear1D()(x, (3,)))
        [[[0. 2. 4.]]]
    """

    _method = "linear"
    _format = "NCW"

    @prim_attr_register
    def __init__(self, coordinate_transformation_mode: str = "align_corners") -> None:
        self._set_transformation(coordinate_transformation_mode)

    def bind(self, x: Any, size: Any) -> Bound:
        return self._operator(size), (as_tensor(x, self.name, "x"),)


@documented(_sections(_TRANSFORMATION, _GRADS | {"x": "The forward input."}, _GRADIENT))
class ResizeLinear1DGrad(_Resize):
    r"""The gradient of ResizeLinear1D.

    .. math:: dx[i] = \sum_o \frac{\partial y[o]}{\partial x[i]} \, dy[o]

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[0.0, 4.0]]])
        >>> print(ms.ops.ResizeLinear1DGrad()(ms.Tensor([[[1.0, 1.0, 1.0]]]), x))
        [[[1.5 1.5]]]
    """

    _method = "linear"
    _format = "NCW"

    @prim_attr_register
    def __init__(self, coordinate_transformation_mode: str = "align_corners") -> None:
        self._set_transformation(coordinate_transformation_mode)

    def bind(self, grads: Any, x: Any) -> Bound:
        return self._gradient(grads, x)


@documented(
    _sections(
        "    align_corners (bool): Whether an output spans `(n - 1) / (m - 1)` cells.\n",
        {"images": "Reals of shape (N, H, W, C). The result is float32.", "size": _IMAGE["size"]},
        _RESIZED,
    )
)
class ResizeArea(_Resize):
    r"""Resizes channels-last images. A cell counts by the share of it that an output covers.

    .. math:: y[o] = \frac{m}{n} \int_{o n / m}^{(o + 1) n / m} x[\lfloor t \rfloor] \, dt

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([0.0, 3.0, 6.0]).reshape(1, 1, 3, 1)
        >>> print(ms.ops.ResizeArea()(x, (1, 2)).flatten())
        [1. 5.]
    """

    _method = "box"
    _format = "NHWC"

    @prim_attr_register
    def __init__(self, align_corners: bool = False) -> None:
        self._set_flags(align_corners, False)

    def bind(self, images: Any, size: Any) -> Bound:
        return self._operator(size), (as_tensor(images, self.name, "images"),)

    def __call__(self, images: Any, size: Any) -> Any:
        images = as_tensor(images, self.name, "images")
        Validator(self.name).check_type_name("images", images.dtype, REALS)
        return super().__call__(images if images.dtype is float32 else cast(images, float32), size)


class _WithMode(_Resize):
    _mode: str

    def _set_mode(self, transformation: str, mode: str) -> None:
        check = Validator(self.name)
        self._set_transformation(transformation, "half_pixel")
        self._mode = check.check_choice("mode", mode, ("nearest", "linear", "cubic"))
        if mode == "nearest":
            if transformation != "half_pixel":
                allowed = "'half_pixel' in the mode 'nearest'"
                check.fail("coordinate_transformation_mode", allowed, repr(transformation))
            self._coordinates = "asymmetric"  # As MindSpore computes it, despite the name.

    def _operator(self, size: Any) -> OpSpec:
        return resample_op(self.name, self._mode, self._coordinates, "NCHW", size)

    def _whole_shape(self, name: str, value: Any, other: Tensor) -> tuple[Any, ...]:
        """A shape that differs from that of `other` only in height and width."""
        op = self._operator(1)
        shape = shape_argument(op, name, as_sizes(self.name, name, value))
        kept = other.shape[: spatial_axes(op, other.shape).start]
        for given, own in zip(shape, kept, strict=False):
            if not (isinstance(given, Dim) or isinstance(own, Dim)) and given != own:
                Validator(self.name).fail(name, f"a shape that starts with {kept}", shape)
        return kept + shape[2:]


@documented(
    _sections(
        _TRANSFORMATION + _MODE,
        {"x": _IMAGE["image"], **_UNREAD, "sizes": "The output's whole shape."},
        _RESIZED,
    )
)
class ResizeV2(_WithMode):
    r"""Resizes images, with the inputs of ONNX's Resize. Its cubic is PyTorch's.

    .. math:: y[o] = \sum_i \text{weight}(i - \text{position}(o)) \, x[i]

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[[0.0, 4.0]]]])
        >>> print(ms.ops.ResizeV2(mode="linear")(x, None, None, (1, 1, 1, 4)))
        [[[[0. 1. 3. 4.]]]]
    """

    @prim_attr_register
    def __init__(
        self, coordinate_transformation_mode: str = "half_pixel", mode: str = "nearest"
    ) -> None:
        self._set_mode(coordinate_transformation_mode, mode)

    def bind(self, x: Any, roi: Any, scales: Any, sizes: Any) -> Bound:
        x = as_tensor(x, self.name, "x")
        return self._operator(self._whole_shape("sizes", sizes, x)[2:]), (x,)


@documented(
    _sections(
        _TRANSFORMATION + _MODE,
        {**_GRADS, **_UNREAD, "original_size": "The forward input's shape."},
        _GRADIENT,
    )
)
class ResizeV2Grad(_WithMode):
    r"""The gradient of ResizeV2.

    .. math:: dx[i] = \sum_o \frac{\partial y[o]}{\partial x[i]} \, dy[o]

    Examples:
        >>> import msops as ms
        >>> dy = ms.Tensor([[[[1.0, 1.0, 1.0, 1.0]]]])
        >>> print(ms.ops.ResizeV2Grad()(dy, None, None, (1, 1, 1, 2)))
        [[[[2. 2.]]]]
    """

    @prim_attr_register
    def __init__(
        self, coordinate_transformation_mode: str = "half_pixel", mode: str = "nearest"
    ) -> None:
        self._set_mode(coordinate_transformation_mode, mode)

    def bind(self, grads: Any, roi: Any, scales: Any, original_size: Any) -> Bound:
        grads = as_tensor(grads, self.name, "grads")
        shape = self._whole_shape("original_size", original_size, grads)
        return gradient_of(sized_like(self._operator(1), grads), shape), (grads,)
