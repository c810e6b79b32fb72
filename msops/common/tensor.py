"""Tensor: a NumPy or CuPy array that operators and transformations can follow."""

from __future__ import annotations

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from msops.common import dlpack
from msops.common.alignment import contiguous_copy
from msops.common.deferred import raise_deferred, read_from_device
from msops.common.dtype import ALL_DTYPES, DType, as_dtype, describe
from msops.common.spec import UNKNOWN, Array, Shape
from msops.common.stack import top_interpreter
from msops.common.tensor_methods import TensorMethods
from msops.common.validator import Validator

__all__ = ["Tensor", "tensor"]

UNKNOWN_RANK = (-2,)  # MindSpore's spelling.


class Abstract(ABC):
    """What a Tensor holds in place of an array while an interpreter follows it."""

    __slots__ = ()

    shape: Shape
    dtype: np.dtype[Any]

    @abstractmethod
    def concrete(self) -> Array:
        """The array, or an error that says why there is none."""

    def successor(self) -> Tensor | None:
        """What this stands for now, if its interpreter has finished."""
        return None


class Placeholder(Abstract):
    """A shape and a dtype with no data, as `Cell.set_inputs` takes them."""

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape, self.dtype = shape, dtype.numpy

    def concrete(self) -> Array:
        raise ValueError(
            f"A Tensor made from only a shape, {self.shape}, and a dtype holds no data. "
            "It can describe an input to 'set_inputs', 'jit' or 'explain'."
        )


def is_device_array(value: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, cupy.ndarray)


def to_host(array: Array) -> NDArray[Any]:
    return array if isinstance(array, np.ndarray) else read_from_device(array)


class Tensor(TensorMethods["Tensor"]):
    """An array of one dtype, on the host or on a GPU.

    Args:
        input_data: A Tensor, a NumPy or CuPy array, a number, or nested lists of numbers. It is
            copied. Python floats become float32.
        dtype: The dtype to convert to.
        shape: Without `input_data`: the shape, with None for a size that is unknown.
        init: Without `input_data`: an initializer that fills a new tensor of `shape`.
        const_arg: Accepted for MindSpore code. It has no effect.

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[1.0, 2.0]])
        >>> x.shape, x.dtype
        ((1, 2), msops.float32)
    """

    __slots__ = ("__weakref__", "_data")
    __array_priority__ = 100  # Subclasses of ndarray then leave `array + tensor` to the tensor.
    __hash__ = object.__hash__

    _data: Any  # An array, or an Abstract.

    def __init__(
        self,
        input_data: Any = None,
        dtype: Any = None,
        shape: Sequence[int | None] | None = None,
        init: Callable[[NDArray[Any]], object] | None = None,
        const_arg: bool = False,
    ) -> None:
        check = Validator("Tensor")
        if input_data is not None:
            if shape is not None or init is not None:
                check.fail("input_data", "None if 'shape' or 'init' is given", "data")
            self._data = _copy_of(check, input_data, None if dtype is None else as_dtype(dtype))
        elif dtype is None:
            check.fail("dtype", "given when 'input_data' is not", None)
        elif init is None:
            self._data = Placeholder(_declared_shape(check, shape), as_dtype(dtype))
        else:
            sizes = _declared_shape(check, shape)
            if any(size < 0 for size in sizes):
                check.fail("shape", "fully known when 'init' is given", shape)
            self._data = np.zeros(sizes, as_dtype(dtype).numpy)
            init(self._data)

    @staticmethod
    def from_numpy(array: NDArray[Any]) -> Tensor:
        """A tensor that shares the array's memory and keeps its strides."""
        Validator("from_numpy").check_value_type("array", array, np.ndarray)
        return as_tensor(array, "from_numpy", "array")

    @staticmethod
    def from_dlpack(source: Any) -> Tensor:
        """A tensor that shares the memory of any object with `__dlpack__`."""
        return as_tensor(dlpack.load(source), "from_dlpack", "source")

    @property
    def shape(self) -> Shape:
        shape: Shape = self._data.shape
        return shape

    @property
    def dtype(self) -> DType:
        return as_dtype(self._data.dtype)

    @property
    def ndim(self) -> int:
        return len(self._data.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def strides(self) -> Shape:
        """The step along each axis, in bytes."""
        strides: Shape = self._array().strides
        return strides

    def _array(self) -> Array:
        data = self._data
        return data.concrete() if isinstance(data, Abstract) else data

    def asnumpy(self) -> NDArray[Any]:
        """The values as a NumPy array: the same memory on the host, a copy from a GPU."""
        # A view, so that setting its shape or dtype cannot reach this tensor.
        return to_host(self._array()).view()

    numpy = asnumpy

    def init_data(self) -> Tensor:
        """Returns this tensor: an initializer fills one as it is made."""
        return self

    def tolist(self) -> Any:
        return self.asnumpy().tolist()

    def item(self) -> Any:
        """The one element, as a Python number."""
        return self._only_element("item").item()

    def _only_element(self, operation: str) -> NDArray[Any]:
        array = self.asnumpy()
        if array.size != 1:
            Validator(operation).fail("tensor", "of one element", f"shape {array.shape}")
        return array.reshape(())

    def __bool__(self) -> bool:
        return bool(self._only_element("bool"))

    def __int__(self) -> int:
        return int(self._only_element("int"))

    def __float__(self) -> float:
        return float(self._only_element("float"))

    def __complex__(self) -> complex:
        return complex(self._only_element("complex"))

    def __index__(self) -> int:
        if self._data.dtype.kind not in "iu" or self.size != 1:
            raise TypeError(f"An index must be one integer, but got {self.dtype} {self.shape}.")
        return int(self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A Tensor of rank 0 has no length.")
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        array = self.asnumpy()
        wanted = array.dtype if dtype is None else np.dtype(dtype)
        if copy is False and (wanted != array.dtype or is_device_array(self._array())):
            raise ValueError(f"This Tensor cannot become a NumPy array of {wanted} without a copy.")
        return array.astype(wanted, copy=bool(copy))

    def __dlpack__(self, **options: Any) -> Any:
        if is_device_array(self._data):
            raise_deferred()  # The other library would read it with no check.
        return dlpack.export(self._array(), options)

    def __dlpack_device__(self) -> Any:
        return self._array().__dlpack_device__()

    @property
    def __cuda_array_interface__(self) -> Any:
        interface = self._data.__cuda_array_interface__
        raise_deferred()
        return interface

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self._data, Placeholder):
            return Tensor, (None, self.dtype, None if self.shape == UNKNOWN_RANK else self.shape)
        return Tensor, (self.asnumpy(),)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def _has_values(self) -> bool:
        try:
            Tensor._array(self)
        except (RuntimeError, ValueError):
            return False
        return True

    def __str__(self) -> str:
        return str(to_host(Tensor._array(self))) if self._has_values() else Tensor.__repr__(self)

    def __repr__(self) -> str:
        value = str(self) if self._has_values() else "<unknown>"
        gap = "\n" if self.ndim > 1 else " "
        return f"Tensor(shape={list(self.shape)}, dtype={self.dtype}, value={gap}{value})"


def tensor(
    input_data: Any = None, dtype: Any = None, shape: Any = None, init: Any = None
) -> Tensor:
    """The same as `Tensor(...)`."""
    return Tensor(input_data, dtype, shape, init)


def wrap(data: Any) -> Tensor:
    """A Tensor around an array or an Abstract, unchecked and uncopied."""
    result = object.__new__(Tensor)
    result._data = data
    return result


_ON_HOST_OR_WRAPPED = (Tensor, np.ndarray)


def is_tensor_like(value: object) -> bool:
    return isinstance(value, _ON_HOST_OR_WRAPPED) or is_device_array(value)


def as_tensor(value: Any, operator: str, name: str) -> Tensor:
    """An operator's input as a Tensor. A NumPy or CuPy array is shared, not copied."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, np.ndarray):
        value = np.asarray(value).view()
    elif not is_device_array(value):
        allowed = "a Tensor or a NumPy or CuPy array"
        Validator(operator).fail(name, allowed, type(value).__name__, TypeError)
    _check_dtype(Validator(operator), name, value)
    return wrap(value)


def _check_dtype(check: Validator, name: str, array: Array) -> DType:
    try:
        return as_dtype(array.dtype)
    except TypeError:
        pass
    check.fail(name, f"of a dtype among {describe(ALL_DTYPES)}", array.dtype, TypeError)


def _copy_of(check: Validator, data: Any, dtype: DType | None) -> Array:
    if isinstance(data, Tensor):
        if top_interpreter.get() is not None:  # A plain copy would silently cut the gradient.
            followed: Any = data
            return followed.astype(dtype or data.dtype).copy()._data
        data = data._array()
    if is_device_array(data):
        return data.astype((dtype or _check_dtype(check, "input_data", data)).numpy, order="C")
    try:
        array = np.asarray(data)
    except ValueError:
        check.fail("input_data", "rectangular", "nested lists of different lengths", TypeError)
    if (
        array.dtype == object
        and array is not data
        and all(type(item) in (int, float) for item in array.flat)
    ):
        check.fail("input_data", "free of ints beyond 64 bits", max(array.flat, key=abs), TypeError)
    given = _check_dtype(check, "input_data", array)
    if dtype is None and given.name == "float64" and not isinstance(data, np.ndarray | np.generic):
        given = as_dtype(np.float32)
    return contiguous_copy(array, (dtype or given).numpy)


def _declared_shape(check: Validator, shape: Sequence[int | None] | None) -> Shape:
    if shape is None:
        return UNKNOWN_RANK
    sizes = shape if isinstance(shape, tuple | list) else (shape,)
    return tuple(UNKNOWN if n is None else check.check_int("shape", n, UNKNOWN) for n in sizes)
