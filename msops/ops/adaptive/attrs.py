"""The operators of adaptive pooling, from each front end's arguments."""

from __future__ import annotations

from typing import Any

from msops.common.dim import Dim
from msops.common.dtype import DType
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator, is_int
from msops.infer.adaptive import ADAPTIVE_MAX
from msops.infer.resize import RESAMPLE, SAME
from msops.ops.primitive import cached_op
from msops.ops.resize.attrs import frozen
from msops.ops.sliding import FORMATS, WindowValidator
from msops.runtime.dispatch import call


def _windows(label: str, rank: int, output_size: Any, data_format: Any) -> dict[str, Any]:
    check = WindowValidator(label, rank)
    sizes = output_size if isinstance(output_size, tuple) else (output_size,) * rank
    allowed = f"an int of at least 0, or a tuple of {rank} such ints or Nones"
    if output_size is None or not all(n is None or is_int(n) or isinstance(n, Dim) for n in sizes):
        check.fail("output_size", allowed, repr(output_size), TypeError)
    if len(sizes) != rank or any(is_int(n) and n < 0 for n in sizes):
        check.fail("output_size", allowed, repr(output_size))
    return {
        "size": tuple(SAME if n is None else n for n in sizes),
        "data_format": FORMATS[rank][0] if data_format is None else check.layout(data_format),
        "batch_ranks": (0, 1),
    }


@cached_op
def adaptive_avg_op(label: str, rank: int, output_size: Any, data_format: Any = None) -> OpSpec:
    rule = {"method": "window_mean", "coordinates": "asymmetric", "keeps_scales": False}
    return OpSpec(RESAMPLE, _windows(label, rank, output_size, data_format) | rule, label)


@cached_op
def adaptive_max_op(
    label: str, rank: int, output_size: Any, indices: DType | None, data_format: Any = None
) -> OpSpec:
    if isinstance(output_size, tuple):  # Here MindSpore also writes None as -1.
        output_size = tuple(None if is_int(n) and n == -1 else n for n in output_size)
    attrs = _windows(label, rank, output_size, data_format) | {"index_dtype": indices}
    return OpSpec(ADAPTIVE_MAX, attrs, label)


def index_dtype(label: str, return_indices: Any, dtype: DType) -> DType | None:
    return dtype if Validator(label).check_bool("return_indices", return_indices) else None


def applied(op: OpSpec, x: Any) -> Any:
    return call(op, x if isinstance(x, Tensor) else as_tensor(x, op.label, "input"))


def average(label: str, rank: int, x: Any, output_size: Any, data_format: Any) -> Tensor:
    y: Tensor = applied(adaptive_avg_op(label, rank, frozen(output_size), data_format), x)
    return y


def maximum(
    label: str,
    rank: int,
    x: Any,
    output_size: Any,
    return_indices: Any,
    dtype: DType,
    data_format: Any,
) -> Any:
    indices = index_dtype(label, return_indices, dtype)
    return applied(adaptive_max_op(label, rank, frozen(output_size), indices, data_format), x)
