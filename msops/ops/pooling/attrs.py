"""The attributes of pooling, as `infer.pooling` defines them, from each front end's arguments."""

from __future__ import annotations

from typing import Any

from msops.common.dtype import INDICES, DType, int64
from msops.common.spec import OpSpec
from msops.common.validator import is_int
from msops.infer.geometry import MAX_EXTENT
from msops.ops.primitive import cached_op
from msops.ops.sliding import WindowValidator

Attrs = dict[str, Any]


def window_attrs(
    check: WindowValidator,
    kernel_size: Any,
    strides: Any,
    padding: Attrs,
    data_format: Any,
    *,
    dilation: Any = 1,
    ceil_mode: Any = False,
    full: bool = False,
) -> Attrs:
    return {
        "kernel_size": check.sizes("kernel_size", kernel_size, full=full),
        "strides": check.sizes("strides", strides, full=full),
        "dilation": check.sizes("dilation", dilation, full=full),
        **padding,
        "ceil_mode": check.check_bool("ceil_mode", ceil_mode),
        "data_format": check.layout(data_format),
    }


def plain_attrs(
    name: str, kernel_size: Any, strides: Any, pad_mode: Any, data_format: Any, *, full: bool
) -> Attrs:
    """The window of a 2-D operator whose only padding is "valid" or "same"."""
    check = WindowValidator(name, 2)
    padding = check.padding(pad_mode, modes=("valid", "same"))
    return window_attrs(check, kernel_size, strides, padding, data_format, full=full)


def max_attrs(
    window: Attrs, winners: str | None, index_dtype: DType = int64, clamp: Any = None
) -> Attrs:
    extra = {"winners": winners, "index_dtype": index_dtype, "clamp": clamp, "output_size": None}
    return window | extra


def argmax_v2_attrs(
    name: str,
    kernel_size: Any,
    strides: Any,
    pads: Any,
    dilation: Any,
    ceil_mode: Any,
    argmax_type: Any,
    data_format: Any,
) -> Attrs:
    """The attributes of MaxPoolWithArgmaxV2 and of its gradient."""
    check = WindowValidator(name, 2)
    if isinstance(pads, tuple | list) and len(pads) == 4:
        # Here MindSpore's four numbers are N, C, H and W, not the four sides.
        if not all(is_int(n) for n in pads) or tuple(pads[:2]) not in ((0, 0), (1, 1)):
            check.fail("pads", "an int, a pair of ints, or a (start, end) pair for each axis", pads)
        pads = pads[2:]
    window = window_attrs(
        check,
        kernel_size,
        kernel_size if strides is None else strides,
        check.padding("pad", "pads", pads),
        data_format,
        dilation=dilation,
        ceil_mode=ceil_mode,
        full=True,
    )
    index_dtype = check.check_type_name("argmax_type", argmax_type, INDICES)
    return max_attrs(window, "plane_index", index_dtype)


def average_attrs(
    check: WindowValidator, window: Attrs, count_include_pad: Any, divisor_override: Any
) -> Attrs:
    return window | {
        "count_include_pad": check.check_bool("count_include_pad", count_include_pad),
        "divisor_override": check.check_int("divisor_override", divisor_override, 0, MAX_EXTENT),
    }


def _clamp(check: WindowValidator, clamp: Any) -> tuple[float, ...] | None:
    if clamp is None:
        return None
    allowed = "None or a pair (low, high) with low <= high"
    if not isinstance(clamp, tuple | list):
        check.fail("clamp", allowed, repr(clamp), TypeError)
    # Ints stay ints: a float cannot hold every int64.
    bounds = tuple(int(n) if is_int(n) else check.check_number("clamp", n) for n in clamp)
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        check.fail("clamp", allowed, repr(clamp))
    return bounds


def _function_window(
    check: WindowValidator,
    kernel_size: Any,
    stride: Any,
    pad_mode: Any,
    padding: Any,
    data_format: Any,
    **options: Any,
) -> Attrs:
    kernel_size = check.sizes("kernel_size", kernel_size)
    strides = kernel_size if stride is None else check.sizes("stride", stride)
    pads = check.padding(pad_mode, "padding", padding)
    return window_attrs(check, kernel_size, strides, pads, data_format, **options)


@cached_op
def max_pool_op(
    label: str,
    rank: int,
    kernel_size: Any,
    stride: Any,
    pad_mode: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    return_indices: Any,
    data_format: Any,
    clamp: Any,
) -> OpSpec:
    """The operator behind a max pooling function or layer."""
    check = WindowValidator(label, rank, repeats=True)
    options = {"dilation": dilation, "ceil_mode": ceil_mode}
    window = _function_window(check, kernel_size, stride, pad_mode, padding, data_format, **options)
    winners = "plane_index" if check.check_bool("return_indices", return_indices) else None
    name = "MaxPool3D" if rank == 3 else "MaxPoolWithArgmaxV2" if winners else "MaxPool"
    return OpSpec(name, max_attrs(window, winners, clamp=_clamp(check, clamp)), label)


@cached_op
def max_pool2d_grad_op(kernel_size: Any, stride: Any, padding: Any, data_format: Any) -> OpSpec:
    """The operator behind `max_pool2d_grad`, but for its shapes."""
    check = WindowValidator("max_pool2d_grad", 2, repeats=True)
    window = _function_window(check, kernel_size, stride, "pad", padding, data_format)
    return OpSpec("MaxPoolGrad", max_attrs(window, "search"), check.operator)


@cached_op
def avg_pool_op(
    label: str,
    rank: int,
    kernel_size: Any,
    stride: Any,
    pad_mode: Any,
    padding: Any,
    ceil_mode: Any,
    count_include_pad: Any,
    divisor_override: Any,
    data_format: Any,
) -> OpSpec:
    """The operator behind an average pooling function or layer."""
    check = WindowValidator(label, rank, repeats=True)
    window = _function_window(
        check, kernel_size, stride, pad_mode, padding, data_format, ceil_mode=ceil_mode
    )
    attrs = average_attrs(check, window, count_include_pad, divisor_override)
    return OpSpec("AvgPool3D" if rank == 3 else "AvgPool", attrs, label)
