"""Which kernel runs an operator, for each back end and dtype."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import TypeVar, cast

from msops.common.dtype import ALL_DTYPES, DType, describe
from msops.common.modules import import_all
from msops.common.registry import Registry
from msops.common.spec import OpSpec, Specs
from msops.common.validator import Validator
from msops.kernels.kernel_mod import ArrayKernel, DefinedKernel, KernelMod

K = TypeVar("K", bound=type[KernelMod])

_PACKAGES = {"reference": "reference", "cpu": "cpu", "cuda": "gpu"}

kernels: Registry[tuple[str, str, DType], type[KernelMod]] = Registry("kernel")


def register_kernel(
    *names: str, backend: str, dtypes: Collection[DType], override: bool = False
) -> Callable[[K], K]:
    """Registers a KernelMod for these operators on "reference", "cpu" or "cuda".

    `dtypes` are those of the operator's first output. "cuda-sim" runs the "cuda" kernels.
    """
    check = Validator("register_kernel")
    check.check_choice("backend", backend, tuple(_PACKAGES))
    if not names or not all(isinstance(name, str) for name in names):
        check.fail("names", "one or more operator names, as strings", names, TypeError)
    check.check_value_type("dtypes", dtypes, (set, frozenset, tuple, list))
    for dtype in dtypes:
        check.check_type_name("dtypes", dtype, ALL_DTYPES)

    return lambda kernel: _add(kernel, names, backend, dtypes, override=override)


def register_default_kernel(
    *names: str, backend: str, dtypes: Collection[DType]
) -> Callable[[K], K]:
    """For a built-in kernel that the first release lacked: a plugin's own takes its place."""
    return lambda kernel: _add(kernel, names, backend, dtypes, default=True)


def _add(
    kernel: K, names: Collection[str], backend: str, dtypes: Collection[DType], **mode: bool
) -> K:
    if not kernel.__module__.startswith("msops.kernels."):
        _load_builtins(backend)  # So that a clash with one is reported here.
    kernels.add([(name, backend, dtype) for name in names for dtype in dtypes], kernel, **mode)
    kernel._dtypes = frozenset(dtypes) | vars(kernel).get("_dtypes", frozenset())
    return kernel


@functools.cache
def _load_builtins(backend: str) -> None:
    import_all(f"msops.kernels.{_PACKAGES[backend]}")


def find_kernel(name: str, backend: str, dtype: DType) -> type[KernelMod] | None:
    """The kernel that this back end has for the operator and dtype, if any."""
    backend = backend.removesuffix("-sim")
    _load_builtins(backend)
    return kernels.find((name, backend, dtype))


def supported_dtypes(name: str, backend: str) -> frozenset[DType]:
    return frozenset(dtype for dtype in ALL_DTYPES if find_kernel(name, backend, dtype))


def choose_kernel(
    op: OpSpec, inputs: Specs, dtype: DType, backend: str
) -> tuple[type[KernelMod], str]:
    """The kernel to run for an output of `dtype`, and its back end: `backend` if that has one or
    can run the reference kernel on its own arrays, and otherwise "reference"."""
    name = op.name
    if (kernel := find_kernel(name, backend, dtype)) and kernel.accepts(op, inputs):
        return kernel, backend
    if kernel := find_kernel(name, "reference", dtype):
        if backend.startswith("cuda") and issubclass(kernel, ArrayKernel):
            from msops.kernels.gpu.glue import on_device

            return on_device(cast(type, kernel)), backend
        return kernel, backend if issubclass(kernel, DefinedKernel) else "reference"
    supported = supported_dtypes(name, backend) | supported_dtypes(name, "reference")
    if not supported:
        raise NotImplementedError(f"For '{name}', no kernel is registered with register_kernel.")
    raise TypeError(
        f"For '{name}', the dtype must be one that has a kernel ({describe(supported)}), "
        f"but got {dtype}."
    )
