"""The operator of `infer.resize`, from each front end's arguments."""

from __future__ import annotations

import math
from typing import Any

from msops.common.dim import Dim
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.infer.geometry import MAX_EXTENT
from msops.infer.resize import RESAMPLE, RESAMPLE_GRAD, spatial_axes
from msops.ops.arguments import Bound, as_sizes, plain
from msops.ops.primitive import cached_op
from msops.ops.sliding import FORMATS, WindowValidator, shape_argument

# Each mode of `interpolate`: its method, and the number of spatial axes if it needs one.
MODES = {
    "nearest": ("nearest", None), "nearest-exact": ("nearest", None), "area": ("window_mean", None),
    "linear": ("linear", 1), "bilinear": ("linear", 2), "trilinear": ("linear", 3),
    "bicubic": ("cubic", 2), "lanczos": ("lanczos", 2),
}  # fmt: skip
_MINDSPORE_MODES = tuple(mode for mode in MODES if mode != "lanczos")


def frozen(value: Any) -> Any:
    """A size or a scale in Python's own types, for `cached_op`: a tensor's text may be cut."""
    if value is None or type(value) in (int, float):
        return value
    value = plain(value)
    if isinstance(value, tuple) and all(type(item) is int for item in value):
        return value
    return tuple(map(plain, value)) if isinstance(value, tuple | list) else value


def _per_axis(check: WindowValidator, name: str, value: Any) -> tuple[Any, ...]:
    values = value if isinstance(value, tuple) else (value,) * check.rank
    if len(values) != check.rank:
        check.fail(name, f"one number for each of the {check.rank} spatial axes", repr(value))
    return values


def checked_size(check: WindowValidator, name: str, value: Any) -> tuple[Any, ...]:
    sizes = as_sizes(check.operator, name, _per_axis(check, name, value))
    return tuple(n if isinstance(n, Dim) else check.check_int(name, n, 1) for n in sizes)


def _checked_scales(check: WindowValidator, name: str, value: Any) -> tuple[float, ...]:
    scales = tuple(check.check_number(name, scale) for scale in _per_axis(check, name, value))
    if not all(0 < scale <= MAX_EXTENT and math.isfinite(1 / scale) for scale in scales):
        check.fail(name, f"above 0 and at most {MAX_EXTENT}", value)
    return scales


@cached_op
def resample_op(
    label: str,
    method: str,
    coordinates: str,
    data_format: str,
    size: Any,
    scales: Any = None,
    keeps_scales: bool = True,
    names: tuple[str, str] = ("size", "scale_factor"),
) -> OpSpec:
    """`names` are what the caller calls `size` and `scales`, of which exactly one is given."""
    check = WindowValidator(label, len(data_format) - 2)
    if (size is None) == (scales is None):
        given = "neither" if size is None else f"both {size!r} and {scales!r}"
        check.fail(names[0], f"given unless '{names[1]}' is", given)
    attrs = {
        "method": method,
        "coordinates": coordinates,
        "size": None if size is None else checked_size(check, names[0], size),
        "scales": None if scales is None else _checked_scales(check, names[1], scales),
        "keeps_scales": keeps_scales and scales is not None,
        "data_format": data_format,
        "batch_ranks": (1,),
    }
    return OpSpec(RESAMPLE, attrs, label)


def gradient_of(op: OpSpec, input_shape: Any, name: str = RESAMPLE_GRAD) -> OpSpec:
    """Unlike `derive`, it keeps the label for errors."""
    return OpSpec(name, {**op.attrs, "input_shape": input_shape}, op.label)


def bind_gradient(op: OpSpec, dy: Any, input_size: Any) -> Bound:
    shape = shape_argument(op, "input_size", input_size)
    return gradient_of(op, shape), (as_tensor(dy, op.label, "dy"),)


def sized_like(op: OpSpec, dy: Tensor) -> OpSpec:
    """The operator whose output has the spatial size of `dy`."""
    return op.derive(size=dy.shape[spatial_axes(op, dy.shape, "grads")])


def flagged_coordinates(label: str, align_corners: Any, half_pixel_centers: Any) -> str:
    check = Validator(label)
    is_aligned = check.check_bool("align_corners", align_corners)
    if check.check_bool("half_pixel_centers", half_pixel_centers):
        if is_aligned:
            check.fail("half_pixel_centers", "False when 'align_corners' is True", True)
        return "half_pixel"
    return "align_corners" if is_aligned else "asymmetric"


def _antialiased(check: Validator, mode: str, align_corners: bool, antialias: Any) -> str:
    """The method of a mode, under PyTorch's rules for `antialias`."""
    if not check.check_bool("antialias", antialias):
        if mode == "lanczos":
            check.fail("antialias", "True in the mode 'lanczos'", antialias)
        return MODES[mode][0]
    if MODES[mode][1] != 2:
        check.fail("mode", "'bilinear', 'bicubic' or 'lanczos' with 'antialias'", repr(mode))
    if mode == "lanczos" and align_corners:
        check.fail("align_corners", "False in the mode 'lanczos'", align_corners)
    return f"antialiased_{MODES[mode][0]}"


@cached_op
def interpolate_op(
    label: str,
    ndim: int,
    size: Any,
    scale_factor: Any,
    mode: Any,
    align_corners: Any,
    recompute_scale_factor: Any,
    data_format: Any,
    as_pytorch: bool = False,
    antialias: Any = False,
) -> OpSpec:
    """The operator behind `interpolate`, for an input of rank `ndim`."""
    check = WindowValidator(label, ndim - 2)
    modes = tuple(MODES) if as_pytorch else _MINDSPORE_MODES
    if not isinstance(mode, str) or mode not in modes:
        check.fail("mode", f"one of {', '.join(map(repr, modes))}", repr(mode))
    rank = MODES[mode][1]
    if check.rank not in (ranks := (rank,) if rank else tuple(FORMATS)):
        allowed = f"of rank {' or '.join(str(n + 2) for n in ranks)} in the mode '{mode}'"
        check.fail("input", allowed, f"rank {ndim}")
    is_aligned = align_corners is not None and check.check_bool("align_corners", align_corners)
    if align_corners is not None and rank is None:
        check.fail("align_corners", f"None in the mode '{mode}'", align_corners)
    recomputes = recompute_scale_factor is not None and check.check_bool(
        "recompute_scale_factor", recompute_scale_factor
    )
    if recomputes and size is not None:
        check.fail("recompute_scale_factor", "None or False when 'size' is given", True)
    method = _antialiased(check, mode, is_aligned, antialias)
    coordinates = "asymmetric" if mode == "nearest" else "half_pixel"
    if not as_pytorch:
        method = "stepped_cubic" if mode == "bicubic" else method
        coordinates = "half_pixel_or_first" if mode == "linear" else coordinates
    layout = FORMATS[check.rank][0] if data_format is None else check.layout(data_format)
    coordinates = "align_corners" if is_aligned else coordinates
    return resample_op(label, method, coordinates, layout, size, scale_factor, not recomputes)
