"""`cupy.ElementwiseKernel`, which code with raw kernels often has too. It becomes a raw one."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from msops.common.dtype import as_dtype
from msops.common.validator import Validator
from msops.kernels.gpu.arguments import cuda_type
from msops.simulator.cupy.array import ndarray, to_device
from msops.simulator.cupy.kernels import RawKernel
from msops.simulator.cupy.machine import Stream

_HEADER = Path(__file__).with_name("elementwise.cuh")
_CUPYS_TYPES = {
    "float16": "float16",
    "complex64": "complex<float>",
    "complex128": "complex<double>",
}
_HEADERS = {"carray.cuh": "float16", "complex.cuh": "complex"}


class _Parameter(NamedTuple):
    """`type` is a dtype's name, or one letter that stands for the dtype of an argument."""

    is_raw: bool
    type: str
    name: str


def _parse(check: Validator, name: str, text: str) -> list[_Parameter]:
    matches = [
        re.fullmatch(r"\s*(raw\s+)?(\w+)\s+(\w+)\s*", part)
        for part in text.split(",")
        if part.strip()
    ]
    if not all(matches):
        check.fail(name, 'a list such as "T x, raw float32 y"', repr(text))
    return [_Parameter(bool(match[1]), match[2], match[3]) for match in matches if match]


def _c_type(dtype: np.dtype[Any]) -> str:
    return _CUPYS_TYPES.get(dtype.name) or cuda_type(as_dtype(dtype))


class ElementwiseKernel:
    def __init__(
        self,
        in_params: str,
        out_params: str,
        operation: str,
        name: str = "kernel",
        reduce_dims: bool = True,
        preamble: str = "",
        no_return: bool = False,
        return_tuple: bool = False,
        **kwargs: Any,
    ) -> None:
        self._check = Validator(name)
        self.in_params = _parse(self._check, "in_params", in_params)
        self.out_params = _parse(self._check, "out_params", out_params)
        self.params = self.in_params + self.out_params
        self.nin, self.nout = len(self.in_params), len(self.out_params)
        self.name = self.__name__ = name
        self.operation, self.preamble, self.kwargs = operation, preamble, kwargs
        self.no_return, self.return_tuple = no_return, return_tuple

    def __call__(
        self, *args: Any, size: int = -1, stream: Stream | None = None, block_size: int = 128
    ) -> Any:
        if len(args) not in (self.nin, self.nin + self.nout):
            allowed = f"{self.nin} inputs, with or without {self.nout} outputs"
            self._check.fail("args", allowed, len(args), TypeError)
        dtypes, shape = self._dtypes(args), self._shape(args, size)
        outputs = args[self.nin :] or [ndarray(shape, dtypes[p.type]) for p in self.out_params]
        values = [
            self._prepared(parameter, value, dtypes[parameter.type], shape)
            for parameter, value in zip(self.params, [*args[: self.nin], *outputs], strict=True)
        ]
        if count := math.prod(shape):
            arrays = [value for value in values if isinstance(value, ndarray)]
            layouts = [*shape, *(n for array in arrays for n in (*array.shape, *array.strides))]
            code = self._code(values, dtypes, len(shape))
            # "nvcc", since NVRTC would want CuPy's own headers.
            kernel = RawKernel(code, self.name, tuple(self.kwargs.get("options", ())), "nvcc")
            arguments = (*values, to_device(np.array(layouts, np.int64)), count)
            kernel((-(-count // block_size),), (block_size,), arguments, stream=stream)
        if self.no_return:
            return None
        return outputs[0] if self.nout == 1 and not self.return_tuple else tuple(outputs)

    def _dtypes(self, args: Sequence[Any]) -> dict[str, np.dtype[Any]]:
        """By the type of each parameter. Arrays must have it, and scalars are converted."""
        dtypes = {p.type: np.dtype(p.type) for p in self.params if len(p.type) > 1}
        given = list(zip(self.params, args, strict=False))
        for parameter, value in sorted(given, key=lambda pair: not isinstance(pair[1], ndarray)):
            if not isinstance(value, ndarray | np.generic | int | float | complex):
                raise TypeError(f"Unsupported type {type(value)}")
            own = value.dtype if isinstance(value, ndarray) else np.result_type(value)
            if dtypes.setdefault(parameter.type, own) != own and isinstance(value, ndarray):
                self._check.fail(parameter.name, f"of {dtypes[parameter.type]}", own, TypeError)
        if unknown := [p.name for p in self.params if p.type not in dtypes]:
            self._check.fail(unknown[0], "given, since no input has its type", "nothing")
        return dtypes

    def _shape(self, args: Sequence[Any], size: int) -> tuple[int, ...]:
        pairs = zip(self.params, args, strict=False)
        shapes = [x.shape for p, x in pairs if isinstance(x, ndarray) and not p.is_raw]
        if bool(shapes) == (size != -1):
            self._check.fail("size", "given if, and only if, every array is raw", size)
        return np.broadcast_shapes(*shapes) if shapes else (size,)

    def _prepared(
        self, parameter: _Parameter, value: Any, dtype: np.dtype[Any], shape: tuple[int, ...]
    ) -> Any:
        if parameter in self.in_params and not isinstance(value, ndarray):
            return dtype.type(value)
        self._check.check_value_type(parameter.name, value, ndarray)
        if parameter.is_raw or value.shape == shape:
            return value
        if parameter in self.out_params:
            self._check.fail(parameter.name, f"of shape {shape}", value.shape)
        return np.broadcast_to(value, shape)

    def _code(self, values: Sequence[Any], dtypes: dict[str, np.dtype[Any]], rank: int) -> str:
        declared, before, within, offset = [], [], [], rank
        for parameter, value in zip(self.params, values, strict=True):
            kind, name = _c_type(dtypes[parameter.type]), parameter.name
            if not isinstance(value, ndarray):
                declared.append(f"const {kind} {name}")
                continue
            declared.append(f"{kind}* _data_{name}")
            array = name if parameter.is_raw else f"_raw_{name}"
            before.append(
                f"msops_elementwise::Array<{kind}, {value.ndim}> {array}"
                f"{{_data_{name}, _layouts + {offset}}};"
            )
            offset += 2 * value.ndim
            if not parameter.is_raw:
                element = f"const {kind}" if parameter in self.in_params else f"{kind}&"
                within.append(f"{element} {name} = {array}[_ind.get()];")
        named = " ".join([*declared, self.preamble, self.operation])  # Each header takes time.
        return "\n".join([
            *(f"#include <cupy/{file}>" for file, word in _HEADERS.items() if word in named),
            f'#include "{_HEADER}"',
            *(f"typedef {_c_type(d)} {name};" for name, d in dtypes.items() if len(name) == 1),
            self.preamble,
            f'extern "C" __global__ void {self.name}(',
            ", ".join([*declared, "const long long* _layouts", "long long _count"]) + ") {",
            f"msops_elementwise::Indexer<{rank}> _ind{{_layouts}};",
            *before,
            self.kwargs.get("loop_prep", "") + ";",
            "for (long long i = 1LL * blockIdx.x * blockDim.x + threadIdx.x; i < _count;",
            "     i += 1LL * gridDim.x * blockDim.x) {",
            "_ind.set(i);",
            *within,
            self.operation + ";",
            "}",
            self.kwargs.get("after_loop", "") + ";",
            "}",
        ])  # fmt: skip
