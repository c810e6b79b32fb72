"""The attributes of convolution, as `infer.convolution` defines them, from each front end's."""

from __future__ import annotations

from typing import Any

from msops.common.spec import OpSpec
from msops.common.validator import is_int
from msops.infer.geometry import MAX_EXTENT
from msops.ops.primitive import Primitive, cached_op
from msops.ops.sliding import WindowValidator


def primitive_attrs(primitive: Primitive, rank: int) -> dict[str, Any]:
    """Translates the arguments of a Primitive, which all these operators name alike."""
    given, check = primitive.attrs, WindowValidator(primitive.name, rank)
    if check.check_int("mode", given["mode"]) != 1:
        check.fail("mode", "1, for cross-correlation", given["mode"])
    padding = check.padding(given["pad_mode"], "pad", given["pad"])
    pad_list = given.get("pad_list")
    if pad_list is not None and not _is_unset(pad_list):
        pads = check.pads("pad_list", pad_list)
        if padding["pad_mode"] == "pad":
            padding["pads"] = pads
    return {
        "out_channel": check.check_int("out_channel", given["out_channel"], 1),
        "kernel_size": check.sizes("kernel_size", given["kernel_size"]),
        "strides": check.sizes("stride", given["stride"], full=True),
        "dilation": check.sizes("dilation", given["dilation"], full=True),
        **padding,
        "groups": check.check_int("group", given["group"], 1, MAX_EXTENT),
        "data_format": check.layout(given["data_format"]),
        "epilogue": (),
    }


def _is_unset(pad_list: Any) -> bool:
    """MindSpore writes -1 for a pad that it has yet to work out."""
    return isinstance(pad_list, tuple | list) and all(is_int(n) and n in (0, -1) for n in pad_list)


def forward_attrs(primitive: Primitive, rank: int) -> dict[str, Any]:
    attrs = primitive_attrs(primitive, rank)
    if attrs["out_channel"] % attrs["groups"]:
        allowed = f"a divisor of 'out_channel', {attrs['out_channel']}"
        WindowValidator(primitive.name, rank).fail("group", allowed, attrs["groups"])
    return attrs


def gradient_attrs(primitive: Primitive, rank: int) -> dict[str, Any]:
    # MindSpore takes the filter's shape from the inputs, so its users pass anything for these.
    return primitive_attrs(primitive, rank) | {"out_channel": None, "kernel_size": None}


@cached_op
def conv_op(
    name: str,
    label: str,
    rank: int,
    has_bias: bool,
    stride: Any,
    pad_mode: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    data_format: Any,
) -> OpSpec:
    """The operator behind a convolution function or layer. The weight gives the filter's shape."""
    check = WindowValidator(label, rank, repeats=True)
    attrs = {
        "out_channel": None,
        "kernel_size": None,
        "strides": check.sizes("stride", stride),
        "dilation": check.sizes("dilation", dilation),
        **check.padding(pad_mode, "padding", padding),
        "groups": check.check_int("groups", groups, 1, MAX_EXTENT),
        "data_format": check.layout(data_format),
        "epilogue": ("bias",) if has_bias else (),
    }
    return OpSpec(name, attrs, label)
