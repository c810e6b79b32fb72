"""Max unpooling: puts each maximum back at its index, among zeros."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from msops.common.dim import is_static
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.infer.geometry import is_channels_last, split_shape
from msops.infer.unpooling import unpooled_shape
from msops.ops.arguments import apply, as_sizes, documented
from msops.ops.elementwise.arithmetic import maximum
from msops.ops.gather import gather
from msops.ops.pad import pad
from msops.ops.primitive import Primitive, cached_op, prim_attr_register
from msops.ops.sliding import Bound, Operand, Padding, Sizes, WindowValidator

__all__ = [
    "MaxUnpool2D", "MaxUnpool2DGrad", "MaxUnpool3D", "MaxUnpool3DGrad", "max_unpool1d",
    "max_unpool2d", "max_unpool3d",
]  # fmt: skip

_SOURCES = OpSpec("ScatterSources")


def _positions(op: OpSpec, argmax: Tensor) -> Tensor:
    return apply(OpSpec("UnpoolPositions", op.attrs, op.label), argmax)


def _flat(x: Tensor) -> Tensor:
    return x.reshape((math.prod(x.shape),))


def _checked(op: OpSpec, name: str, x: Tensor, shape: Sequence[Any]) -> Tensor:
    """`x`, which must have this shape. Unknown sizes are compared when the graph runs."""
    check = Validator(op.label)
    check.check_rank(name, x.shape, len(shape))
    if is_static((*x.shape, *shape)):
        check.check_shape(name, x.shape, tuple(shape))
        return x
    return x.broadcast_to(tuple(shape)).broadcast_to(x.shape)


def placed(op: OpSpec, x: Tensor, argmax: Tensor) -> Tensor:
    """The definition of MaxUnpool2D and MaxUnpool3D. The last of several equal indices wins."""
    shape = unpooled_shape(op, x.shape, op.attrs["output_size"])
    size = math.prod(shape)
    positions = _positions(op, _checked(op, "argmax", argmax, x.shape))
    sources = apply(_SOURCES.derive(size=size), positions)
    return gather(pad(_flat(x), (1, 0)), maximum(sources - (size - 1), 0), 0).reshape(shape)


def picked(op: OpSpec, dy: Tensor, argmax: Tensor) -> Tensor:
    """The definition of MaxUnpool2DGrad and MaxUnpool3DGrad."""
    dy = _checked(op, "grads", dy, unpooled_shape(op, argmax.shape, op.attrs["output_size"]))
    return gather(_flat(dy), _positions(op, argmax), 0)


@cached_op
def unpool_op(
    label: str, rank: int, kernel_size: Any, stride: Any, padding: Any, data_format: Any
) -> OpSpec:
    check = WindowValidator(label, rank, repeats=True)
    kernel_size = check.sizes("kernel_size", kernel_size)
    attrs = {
        "kernel_size": kernel_size,
        "strides": kernel_size
        if stride in (None, 0, (0,) * rank)
        else check.sizes("stride", stride),
        "pads": check.pads("padding", padding),
        "data_format": check.layout(data_format),
    }
    return OpSpec("MaxUnpool3D" if rank == 3 else "MaxUnpool2D", attrs, label)


def _sized(op: OpSpec, x: Tensor, wanted: Sequence[Any]) -> OpSpec:
    """`op` with its `output_size`. `wanted` is empty, the spatial sizes, or a whole shape."""
    check, attrs, rank = Validator(op.label), op.attrs, len(op.attrs["strides"])
    last = is_channels_last(attrs["data_format"])
    pooled = split_shape(check.check_rank("x", x.shape, rank + 2), last)[2]
    axes = zip(pooled, attrs["kernel_size"], attrs["strides"], attrs["pads"], strict=True)
    usual = [(size - 1) * stride + kernel - sum(pads) for size, kernel, stride, pads in axes]
    if len(wanted) not in (0, rank, rank + 1, rank + 2):
        check.fail("output_size", f"of {rank} sizes, or a whole shape", wanted)
    sizes = tuple((wanted[:-1] if last and len(wanted) > rank else wanted)[-rank:] or usual)
    for size, middle, stride in zip(sizes, usual, attrs["strides"], strict=True):
        if is_static((size, middle)) and (size < 1 or abs(size - middle) >= stride):
            allowed = f"positive, and less than the stride away from {tuple(usual)}"
            check.fail("output_size", allowed, sizes)
    return op.derive(output_size=sizes)


def unpool(op: OpSpec, x: Operand, indices: Operand, output_size: Any) -> Tensor:
    """Applies `op` to a batch of images, or to one image that has no batch axis."""
    x, indices = as_tensor(x, op.label, "x"), as_tensor(indices, op.label, "indices")
    rank = len(op.attrs["data_format"])
    if len(Validator(op.label).check_rank("x", x.shape, rank - 1, rank)) < rank:
        y = unpool(op, x.reshape((1, *x.shape)), indices.reshape((1, *indices.shape)), output_size)
        return y.reshape(y.shape[1:])
    wanted = () if output_size is None else as_sizes(op.label, "output_size", output_size)
    return apply(_sized(op, x, wanted), x, indices)


_SECTIONS = """
    Args:
        ksize (int or tuple): The pooling window's size.
        strides (int or tuple): The step between windows. 0 means `ksize`.
        pads (int or tuple): The pooling's padding.
        output_shape (tuple): The whole shape of the unpooled tensor, less than a stride away from
            `(size - 1) * stride + ksize - 2 * pad` on each axis. Empty means just that.
        data_format (str): Channels first or last.

    Inputs:
        - **x** (Tensor) - The maxima, with a batch axis.{}
        - **argmax** (Tensor) - For each, its flat index within a plane, as int32 or int64.

    Outputs:
        {}

    Raises:
        TypeError: If an argument or `argmax` is of another type.
        ValueError: If an argument is out of range, or the shapes do not fit.
        RuntimeError: If an index is outside its plane.
"""
_UNPOOLED = "Tensor of `output_shape`, in the dtype of `x`."
_GRADS = "\n        - **grads** (Tensor) - The gradient of the unpooled tensor."


class _Unpool(Primitive):
    def _check(self, rank: int) -> None:
        given, check = self.attrs, Validator(self.name)
        shape = check.check_value_type("output_shape", given["output_shape"], tuple)
        if len(shape) not in (0, rank + 2):
            check.fail("output_shape", f"empty, or of {rank + 2} sizes", shape)
        self._wanted = as_sizes(self.name, "output_shape", shape)
        window = [given[name] for name in ("ksize", "strides", "pads")]
        if self.name.endswith("Grad"):  # MindSpore gives these the batch and the channels too.
            last = is_channels_last(WindowValidator(self.name, rank).layout(given["data_format"]))
            is_full = [isinstance(n, tuple) and len(n) == rank + 2 for n in window]
            window = [
                split_shape(n, last)[2] if f else n for n, f in zip(window, is_full, strict=True)
            ]
        self.set_prim_attrs(**unpool_op(self.name, rank, *window, given["data_format"]).attrs)

    def _op_for(self, x: Tensor) -> OpSpec:
        op = _sized(self.spec, x, self._wanted)
        shape = unpooled_shape(op, x.shape, op.attrs["output_size"])
        if self._wanted and is_static(shape + self._wanted) and shape != self._wanted:
            allowed = f"one with the batch and the channels of shape {x.shape}"
            Validator(self.name).fail("output_shape", allowed, self._wanted)
        return op


class _Forward(_Unpool):
    def bind(self, x: Operand, argmax: Operand) -> Bound:
        x = as_tensor(x, self.name, "x")
        return self._op_for(x), (x, as_tensor(argmax, self.name, "argmax"))


class _Gradient(_Unpool):
    def bind(self, x: Operand, grads: Operand, argmax: Operand) -> Bound:
        x, argmax = as_tensor(x, self.name, "x"), as_tensor(argmax, self.name, "argmax")
        argmax = _checked(self.spec, "argmax", argmax, x.shape)
        return self._op_for(x), (as_tensor(grads, self.name, "grads"), argmax)


@documented(_SECTIONS.format("", _UNPOOLED))
class MaxUnpool2D(_Forward):
    r"""Puts the maxima of 2-D pooling back at their indices. The last of equal indices wins.

    .. math:: y[n, c, \text{argmax}[n, c, o]] = x[n, c, o] \text{, and } 0 \text{ elsewhere}

    Examples:
        >>> import msops as ms
        >>> x, argmax = ms.Tensor([[[[4.0, 3.0]]]]), ms.Tensor([[[[1, 2]]]])
        >>> print(ms.ops.MaxUnpool2D((1, 2))(x, argmax))
        [[[[0. 4. 3. 0.]]]]
    """

    @prim_attr_register
    def __init__(
        self,
        ksize: Sizes,
        strides: Sizes = 0,
        pads: Padding = 0,
        output_shape: tuple[int, ...] = (),
        data_format: str = "NCHW",
    ) -> None:
        self._check(2)


@documented(_SECTIONS.format(_GRADS, "The gradient of `x`."))
class MaxUnpool2DGrad(_Gradient):
    r"""The gradient of MaxUnpool2D.

    .. math:: dx[n, c, o] = dy[n, c, \text{argmax}[n, c, o]]

    Examples:
        >>> import msops as ms
        >>> x, argmax = ms.Tensor([[[[4.0]]]]), ms.Tensor([[[[1]]]])
        >>> print(ms.ops.MaxUnpool2DGrad((1, 2))(x, ms.Tensor([[[[7.0, 8.0]]]]), argmax))
        [[[[8.]]]]
    """

    @prim_attr_register
    def __init__(
        self,
        ksize: Sizes,
        strides: Sizes = 0,
        pads: Padding = 0,
        output_shape: tuple[int, ...] = (),
        data_format: str = "NCHW",
    ) -> None:
        self._check(2)


@documented(_SECTIONS.format("", _UNPOOLED))
class MaxUnpool3D(_Forward):
    r"""Puts the maxima of 3-D pooling back at their indices. The last of equal indices wins.

    .. math:: y[n, c, \text{argmax}[n, c, o]] = x[n, c, o] \text{, and } 0 \text{ elsewhere}

    Examples:
        >>> import msops as ms
        >>> x, argmax = ms.Tensor([[[[[4.0, 3.0]]]]]), ms.Tensor([[[[[1, 2]]]]])
        >>> print(ms.ops.MaxUnpool3D((1, 1, 2))(x, argmax))
        [[[[[0. 4. 3. 0.]]]]]
    """

    @prim_attr_register
    def __init__(
        self,
        ksize: Sizes,
        strides: Sizes = 0,
        pads: Padding = 0,
        output_shape: tuple[int, ...] = (),
        data_format: str = "NCDHW",
    ) -> None:
        self._check(3)


@documented(_SECTIONS.format(_GRADS, "The gradient of `x`."))
class MaxUnpool3DGrad(_Gradient):
    r"""The gradient of MaxUnpool3D.

    .. math:: dx[n, c, o] = dy[n, c, \text{argmax}[n, c, o]]

    Examples:
        >>> import msops as ms
        >>> x, argmax = ms.Tensor([[[[[4.0]]]]]), ms.Tensor([[[[[1]]]]])
        >>> print(ms.ops.MaxUnpool3DGrad((1, 1, 2))(x, ms.Tensor([[[[[7.0, 8.0]]]]]), argmax))
        [[[[[8.]]]]]
    """

    @prim_attr_register
    def __init__(
        self,
        ksize: Sizes,
        strides: Sizes = 0,
        pads: Padding = 0,
        output_shape: tuple[int, ...] = (),
        data_format: str = "NCDHW",
    ) -> None:
        self._check(3)


def max_unpool1d(
    x: Operand,
    indices: Operand,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    output_size: Any = None,
    *,
    data_format: str = "NCW",
) -> Tensor:
    """`max_unpool2d` over one spatial axis."""
    op = unpool_op("max_unpool1d", 1, kernel_size, stride, padding, data_format)
    return unpool(op, x, indices, output_size)


def max_unpool2d(
    x: Operand,
    indices: Operand,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    output_size: Any = None,
    *,
    data_format: str = "NCHW",
) -> Tensor:
    """Puts each maximum back at its index, among zeros. An index out of range raises.

    Args:
        x: The maxima, of shape (N, C, H, W) or (C, H, W), or the same with C last.
        indices: Those that `max_pool2d` returned.
        kernel_size: The pooling window's size, as an int or a pair.
        stride: The step between windows. None means `kernel_size`.
        padding: The pooling's padding.
        output_size: The size or the whole shape of what was pooled, where windows left some over.
        data_format: "NCHW" or "NHWC".

    Examples:
        >>> import msops as ms
        >>> y, indices = ms.ops.max_pool2d(ms.Tensor([[[1, 4], [3, 2]]]), 2, return_indices=True)
        >>> ms.ops.max_unpool2d(y, indices, 2).tolist()
        [[[0, 4], [0, 0]]]
    """
    op = unpool_op("max_unpool2d", 2, kernel_size, stride, padding, data_format)
    return unpool(op, x, indices, output_size)


def max_unpool3d(
    x: Operand,
    indices: Operand,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    output_size: Any = None,
    *,
    data_format: str = "NCDHW",
) -> Tensor:
    """`max_unpool2d` over three spatial axes."""
    op = unpool_op("max_unpool3d", 3, kernel_size, stride, padding, data_format)
    return unpool(op, x, indices, output_size)
