"""Operators that carry their own Python rules: `PrimitiveWithInfer` and `Custom`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from msops.common.dtype import ALL_DTYPES, as_dtype
from msops.common.errors import UnsupportedError
from msops.common.spec import UNKNOWN, Array, Arrays, OpSpec, TensorSpec
from msops.common.tensor import Tensor, wrap
from msops.common.validator import Validator, is_int
from msops.infer.registry import shape_rules, type_rules
from msops.kernels.kernel_mod import KernelMod
from msops.kernels.registry import kernels
from msops.ops.primitive import Primitive

__all__ = ["Custom", "PrimitiveWithInfer"]

CUSTOM = "ops.Custom"  # No plugin's class can have this name.


class Handle(str):
    """An attribute that leads to a Python object. To caches it is a name that no other has."""

    target: Any

    @classmethod
    def to(cls, target: Any) -> Handle:
        handle = cls(os.urandom(8).hex())
        handle.target = target
        return handle


class PrimitiveWithInfer(Primitive):
    """A Primitive whose methods `infer_shape` and `infer_dtype` are its inference.

    Its kernel comes from `register_kernel`, or else from a method `infer_value`, which takes and
    returns Tensors. Inference that is already registered under its name is used in their place.

    Examples:
        >>> from msops import Tensor, ops
        >>> class Ends(ops.PrimitiveWithInfer):
        ...     @ops.prim_attr_register
        ...     def __init__(self):
        ...         pass
        ...     def infer_shape(self, x_shape):
        ...         return [2, *x_shape[1:]]
        ...     def infer_dtype(self, x_dtype):
        ...         return x_dtype
        ...     def infer_value(self, x):
        ...         return Tensor(x.asnumpy()[[0, -1]])
        >>> print(Ends()(Tensor([1, 2, 3])))
        [1 3]
    """

    _handle: Handle | None = None

    def infer_shape(self, *shapes: list[int]) -> Any:
        """The output's shape, or a tuple of them. A size of -1 is not known yet."""
        raise NotImplementedError(f"For '{self.name}', 'infer_shape' must be defined.")

    def infer_dtype(self, *dtypes: Any) -> Any:
        """The output's dtype, or a tuple of them."""
        raise NotImplementedError(f"For '{self.name}', 'infer_dtype' must be defined.")

    def infer_value(self, *inputs: Tensor) -> Any:
        """The output, or a tuple of them. It must depend on nothing but the inputs."""
        raise NotImplementedError(
            f"For '{self.name}', no kernel is registered with register_kernel, and 'infer_value' "
            "is not defined."
        )

    def __infer__(self, *inputs: dict[str, Any]) -> dict[str, Any]:
        return {
            "dtype": self.infer_dtype(*(x["dtype"] for x in inputs)),
            "shape": self.infer_shape(*(x["shape"] for x in inputs)),
        }

    def _compute(self, arrays: Arrays) -> Any:
        return self.infer_value(*map(wrap, arrays))

    def bind(self, *args: Any, **kwargs: Any) -> tuple[OpSpec, Sequence[Tensor]]:
        op, inputs = super().bind(*args, **kwargs)
        if shape_rules.find(op.name) is None:
            keys = [(op.name, "reference", dtype) for dtype in ALL_DTYPES]
            kernels.add(keys, _PythonKernel, default=True)
            type_rules.add([op.name], _infer_type, default=True)
            shape_rules.add([op.name], _infer_shape, default=True)
        if shape_rules.entries[op.name] is not _infer_shape:
            return op, inputs
        if self._handle is None or self._handle.target is not self:
            self._handle = Handle.to(self)
        return op.derive(primitive=self._handle), inputs

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_handle": None}  # A copy is another object, with another name.


class Custom(PrimitiveWithInfer):
    """An operator made of a Python function over NumPy arrays. It runs on the host.

    Args:
        func: Takes a copy of each input, and returns an array or a tuple of them. A graph may
            merge equal calls and drop unused ones, so it should have no side effects.
        out_shape: The output's shape, or a function from the inputs' shapes to it. For several
            outputs, a tuple of shapes.
        out_dtype: Likewise for the dtype.
        func_type: Must be "pyfunc".
        bprop: `bprop(*inputs, out, dout)`, written in operators. It returns a tuple with one
            gradient for each input.
        reg_info: Accepted for MindSpore code. It has no effect.

    Examples:
        >>> import numpy as np
        >>> from msops import Tensor, ops
        >>> sort = ops.Custom(np.sort, lambda shape: shape, lambda dtype: dtype, "pyfunc")
        >>> print(sort(Tensor([3, 1, 2])))
        [1 2 3]
    """

    _graph_reads = ("_spec", "bprop")

    def __init__(
        self,
        func: Callable[..., Any],
        out_shape: Any = None,
        out_dtype: Any = None,
        func_type: str = "pyfunc",
        bprop: Callable[..., Any] | None = None,
        reg_info: Any = None,
    ) -> None:
        super().__init__(CUSTOM)
        check = Validator(CUSTOM)
        if func_type in ("aot", "akg", "aicpu", "hybrid", "tbe"):
            raise UnsupportedError(f"func_type={func_type!r} in '{CUSTOM}'")
        check.check_choice("func_type", func_type, ("pyfunc",))
        if not callable(func):
            check.fail("func", "a function", repr(func), TypeError)
        if not (bprop is None or callable(bprop)):
            check.fail("bprop", "a function or None", repr(bprop), TypeError)
        for name, value in (("out_shape", out_shape), ("out_dtype", out_dtype)):
            if value is None:
                check.fail(name, "given, as a value or as a function", None, TypeError)
        self.func, self.out_shape, self.out_dtype, self.bprop = func, out_shape, out_dtype, bprop

    def infer_shape(self, *shapes: list[int]) -> Any:
        return self.out_shape(*shapes) if callable(self.out_shape) else self.out_shape

    def infer_dtype(self, *dtypes: Any) -> Any:
        is_rule = callable(self.out_dtype) and not isinstance(self.out_dtype, type)
        return self.out_dtype(*dtypes) if is_rule else self.out_dtype

    def _compute(self, arrays: Arrays) -> Any:
        return self.func(*arrays)


def _inferred(op: OpSpec, inputs: Sequence[TensorSpec]) -> Any:
    described = [{"shape": list(x.shape), "dtype": x.dtype, "value": None} for x in inputs]
    return op.attrs["primitive"].target.__infer__(*described)


def _infer_type(op: OpSpec, *inputs: TensorSpec) -> Any:
    dtype = _inferred(op, inputs)["dtype"]
    return tuple(dtype) if isinstance(dtype, list) else dtype


def _infer_shape(op: OpSpec, *inputs: TensorSpec) -> Any:
    def forget(shape: Any) -> Any:
        if isinstance(shape, tuple | list):
            return [forget(item) for item in shape]
        return UNKNOWN if is_int(shape) else shape

    shape = _inferred(op, inputs)["shape"]
    # A rule that computes with -1 can give any number.
    return forget(shape) if any(UNKNOWN in x.shape for x in inputs) else shape


class _PythonKernel(KernelMod):
    variant = "python"

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        check = Validator(self.op.label)
        result = self.op.attrs["primitive"].target._compute([x.copy() for x in inputs])
        results = result if isinstance(result, tuple | list) else (result,)
        if result is None or len(results) != len(outputs):
            given = None if result is None else len(results)
            check.fail("result", f"{len(outputs)} arrays, as inferred", given)
        for output, item in zip(outputs, results, strict=True):
            array = item.asnumpy() if isinstance(item, Tensor) else np.asarray(item)
            check.check_type_name("result", as_dtype(array.dtype), {as_dtype(output.dtype)})
            check.check_shape("result", array.shape, output.shape)
            output[...] = array
