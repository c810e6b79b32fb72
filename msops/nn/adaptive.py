"""Adaptive pooling layers. Each takes a batch, or one image with no batch axis."""

from __future__ import annotations

from typing import Any, ClassVar

from msops.common.dtype import DType, int32, int64
from msops.common.spec import OpSpec
from msops.nn.layer import Attributes, Layer, unshared
from msops.ops.adaptive.attrs import adaptive_avg_op, adaptive_max_op, applied, index_dtype
from msops.ops.resize.attrs import frozen

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
]


class _Adaptive(Layer):
    _rank: ClassVar[int]
    _last_attribute = "_op"

    _op: OpSpec
    output_size: Any

    def __init__(self, *settings: Any) -> None:
        super().__init__()
        self._store(self._configured(dict(zip(self._settings, settings, strict=True))))

    def _operator(self, label: str, size: Any, given: Attributes) -> OpSpec:
        raise NotImplementedError

    def _configured(self, given: Attributes) -> Attributes:
        op = self._operator(type(self).__name__, frozen(given["output_size"]), given)
        return {name: unshared(value) for name, value in given.items()} | {"_op": op}

    def _changed(self, name: str, value: Any) -> Attributes:
        return self._configured({key: vars(self)[key] for key in self._settings} | {name: value})

    def construct(self, input: Any) -> Any:
        return applied(self._op, input)

    def extend_repr(self) -> str:
        return f"output_size={self.output_size}"


class _AdaptiveAvg(_Adaptive):
    _settings = ("output_size", "data_format")

    def __init__(self, output_size: Any, *, data_format: str | None = None) -> None:
        super().__init__(output_size, data_format)

    def _operator(self, label: str, size: Any, given: Attributes) -> OpSpec:
        return adaptive_avg_op(label, self._rank, size, given["data_format"])


class _AdaptiveMax(_Adaptive):
    _settings = ("output_size", "return_indices", "data_format")
    _index_dtype: ClassVar[DType] = int64

    def __init__(
        self, output_size: Any, return_indices: bool = False, *, data_format: str | None = None
    ) -> None:
        super().__init__(output_size, return_indices, data_format)

    def _operator(self, label: str, size: Any, given: Attributes) -> OpSpec:
        indices = index_dtype(label, given["return_indices"], self._index_dtype)
        return adaptive_max_op(label, self._rank, size, indices, given["data_format"])


class AdaptiveAvgPool1d(_AdaptiveAvg):
    """`ops.adaptive_avg_pool1d` as a layer, with the same arguments.

    Examples:
        >>> import msops as ms
        >>> print(ms.nn.AdaptiveAvgPool1d(2)(ms.Tensor([[[1.0, 5.0, 3.0]]])))
        [[[3. 4.]]]
    """

    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvg):
    """`ops.adaptive_avg_pool2d` as a layer, with the same arguments.

    Examples:
        >>> import msops as ms
        >>> print(ms.nn.AdaptiveAvgPool2d((1, 2))(ms.Tensor([[[[1.0, 5.0, 3.0]]]])))
        [[[[3. 4.]]]]
    """

    _rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvg):
    """`ops.adaptive_avg_pool3d` as a layer, with the same arguments.

    Examples:
        >>> import msops as ms
        >>> print(ms.nn.AdaptiveAvgPool3d((1, 1, 2))(ms.Tensor([[[[[1.0, 5.0, 3.0]]]]])))
        [[[[[3. 4.]]]]]
    """

    _rank = 3


class AdaptiveMaxPool1d(_AdaptiveMax):
    """`ops.adaptive_max_pool1d` as a layer, with the same arguments.

    Examples:
        >>> import msops as ms
        >>> print(ms.nn.AdaptiveMaxPool1d(2)(ms.Tensor([[[1.0, 5.0, 3.0]]])))
        [[[5. 5.]]]
    """

    _rank = 1


class AdaptiveMaxPool2d(_AdaptiveMax):
    """`ops.adaptive_max_pool2d` as a layer, with the same arguments.

    Examples:
        >>> import msops as ms
        >>> print(ms.nn.AdaptiveMaxPool2d((1, 2))(ms.Tensor([[[[1.0, 5.0, 3.0]]]])))
        [[[[5. 5.]]]]
    """

    _rank = 2


class AdaptiveMaxPool3d(_AdaptiveMax):
    """`ops.adaptive_max_pool3d` as a layer, with the same arguments.

    Examples:
        >>> import msops as ms
        >>> print(ms.nn.AdaptiveMaxPool3d((1, 1, 2))(ms.Tensor([[[[[1.0, 5.0, 3.0]]]]])))
        [[[[[5. 5.]]]]]
    """

    _rank = 3
    _index_dtype = int32
