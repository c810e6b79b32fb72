"""MindSpore's deep import paths, and the errors for its names that msops lacks."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any

from msops import _checkparam
from msops.common import dtype, inert
from msops.common.errors import UnsupportedError
from msops.common.tensor import Tensor
from msops.nn.cell import Cell
from msops.ops.primitive import Primitive
from msops.runtime.executor import synchronize

# Each msops module, with the MindSpore paths that show its names. Parents come first.
_PATHS = {
    "msops": (
        "common", "common.api", "common.jit_config", "common.mutable", "context", "runtime",
        "train", "train.serialization",
    ),
    "msops.ops": (
        "ops.auto_generate", "ops.auto_generate.gen_ops_def", "ops.auto_generate.gen_ops_prim",
        "ops.composite", "ops.composite.base", "ops.functional",
        "ops.function", "ops.function.array_func", "ops.function.math_func",
        "ops.function.nn_func", "ops.function.spectral_func", "ops.operations",
        "ops.operations._grad_ops", "ops.operations._inner_ops", "ops.operations.array_ops",
        "ops.operations.math_ops", "ops.operations.nn_ops", "ops.operations.other_ops",
        "ops.operations.spectral_ops", "ops.operations.custom_ops", "ops.operations.image_ops",
        "ops.operations.random_ops", "ops.primitive", "ops._grad", "ops._grad.grad_base",
        "ops._grad_experimental", "ops._grad_experimental.grad_base",
        "ops.composite.multitype_ops", "ops.composite.multitype_ops.zeros_like_impl",
        # The paths under which earlier releases pickled their Primitives.
        "ops.arithmetic", "ops.comparison", "ops.convolution", "ops.convolution_functions",
        "ops.convolution_grad", "ops.elementwise", "ops.joining", "ops.layout", "ops.pooling",
        "ops.pooling_functions", "ops.pooling_grad", "ops.pooling_grad_avg", "ops.promotion",
        "ops.unary",
    ),
    "msops.nn": (
        "nn.layer", "nn.layer.activation", "nn.layer.basic", "nn.layer.container",
        "nn.layer.conv", "nn.layer.normalization", "nn.layer.pooling", "nn.loss", "nn.loss.loss",
        "nn.optim", "nn.optim.adam", "nn.optim.momentum", "nn.optim.optimizer", "nn.optim.sgd",
        "nn.wrap", "nn.wrap.cell_wrapper",
    ),
    "msops.grad.transforms": ("ops.function.grad", "ops.function.grad.grad_func"),
}  # fmt: skip

# Users subclass these two, so a catch-all would blame msops for their own missing attributes.
_METHODS_LACKED = {
    Cell: (
        "add_flags", "add_flags_recursive", "compile_and_run", "recompute",
        "register_backward_hook", "register_backward_pre_hook", "register_buffer",
        "register_forward_hook", "register_forward_pre_hook", "shard",
    ),
    Primitive: ("del_prim_attr", "recompute", "set_prim_instance_name", "shard"),
}  # fmt: skip


def _lacks(owner: str, name: str) -> AttributeError:
    if name.startswith("__"):
        return AttributeError(f"{owner!r} has no attribute {name!r}")
    return AttributeError(UnsupportedError(f"'{owner}.{name}'"))


class _Lacked:
    """A missing method. An instance may still set an attribute of its name."""

    def __init__(self, owner: str, name: str) -> None:
        self._owner, self._name = owner, name

    def __get__(self, instance: object, kind: type) -> _Lacked:
        if instance is None:
            return self
        raise _lacks(self._owner, self._name)


def _lookup(path: str, source: ModuleType | None) -> Callable[[str], Any]:
    def find(name: str) -> Any:
        if source is not None and not name.startswith("_") and name in vars(source):
            return vars(source)[name]
        raise _lacks(path, name)

    return find


class _LastFinder:
    """Reached only once no file matches, which is where `from msops.ops import Missing` ends."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> None:
        parent = sys.modules.get(name.rpartition(".")[0])
        if name.startswith("msops.") and path is getattr(parent, "__path__", ()):
            raise ModuleNotFoundError(UnsupportedError(f"'{name}'"))


def _module_at(path: str) -> ModuleType:
    """The module of this name, made along with its parents if there is none."""
    if path not in sys.modules:
        parent, _, name = path.rpartition(".")
        alias = sys.modules[path] = ModuleType(path)
        vars(alias).update(__path__=[], __getattr__=_lookup(path, None))
        vars(_module_at(parent)).setdefault(name, alias)
    return sys.modules[path]


def _gpu_count() -> int:
    from msops.kernels.gpu.backend import gpu_available

    return int(sys.modules["cupy"].cuda.runtime.getDeviceCount()) if gpu_available() else 0


def _install_device_context() -> None:
    for path, names in inert.TUNERS.items():
        vars(_module_at(f"msops.{path}")).update({name: inert.tuner(name) for name in names})
    for device, count in {"cpu": lambda: 1, "gpu": _gpu_count, "ascend": lambda: 0}.items():
        for path in (f"msops.device_context.{device}", f"msops.device_context.{device}.device"):
            vars(_module_at(path)).update(
                device_count=count, is_available=functools.partial(_is_any, count)
            )


def _is_any(count: Callable[[], int]) -> bool:
    return count() > 0


def install() -> None:
    for source_name, paths in _PATHS.items():
        source = sys.modules[source_name]
        for path in (f"msops.{path}" for path in paths):
            if path not in sys.modules:
                vars(_module_at(path))["__all__"] = vars(source).get("__all__", [])
            vars(sys.modules[path])["__getattr__"] = _lookup(path, source)
    sys.modules["msops.dtype"] = sys.modules["msops.common.dtype"]
    for path in (
        "msops",
        "msops.ops",
        "msops.nn",
        "msops.common.dtype",
        "msops.common.initializer",
        "msops._checkparam",
    ):
        vars(sys.modules[path])["__getattr__"] = _lookup(path, None)
    for path in ("msops", "msops.common.dtype"):  # Kept out of `import *`, as it is a built-in's.
        vars(sys.modules[path])["bool"] = dtype.bool_
    for name in dtype.__all__:
        vars(sys.modules["msops"]).setdefault(name, getattr(dtype, name))
    vars(_checkparam).update(Validator=_checkparam, Rel=_checkparam)  # As MindSpore 1 had them.
    _install_device_context()
    vars(sys.modules["msops"])["from_numpy"] = Tensor.from_numpy
    for kind, names in _METHODS_LACKED.items():
        for name in names:
            setattr(kind, name, _Lacked(kind.__name__, name))
    vars(sys.modules["msops.common.api"])["_pynative_executor"] = SimpleNamespace(sync=synchronize)
    vars(sys.modules["msops.runtime"])["synchronize"] = synchronize
    Tensor.__getattr__ = _missing_method  # type: ignore[attr-defined]
    sys.meta_path.append(_LastFinder)


def _missing_method(self: Tensor, name: str) -> Any:
    raise _lacks(type(self).__name__, name)
