"""MindSpore's deep import paths, and the errors for its names that msops lacks."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any

from msops.common.errors import UnsupportedError
from msops.common.tensor import Tensor
from msops.runtime.executor import synchronize

# Each msops module, with the MindSpore paths that show its names. Parents come first.
_PATHS = {
    "msops": (
        "common", "common.api", "context", "runtime", "train", "train.serialization",
    ),
    "msops.ops": (
        "ops.auto_generate", "ops.composite", "ops.composite.base", "ops.functional",
        "ops.function", "ops.function.array_func", "ops.function.math_func",
        "ops.function.nn_func", "ops.function.spectral_func", "ops.operations",
        "ops.operations._grad_ops", "ops.operations._inner_ops", "ops.operations.array_ops",
        "ops.operations.math_ops", "ops.operations.nn_ops", "ops.operations.other_ops",
        "ops.operations.spectral_ops",
    ),
    "msops.nn": (
        "nn.layer", "nn.layer.activation", "nn.layer.basic", "nn.layer.container",
        "nn.layer.conv", "nn.layer.normalization", "nn.layer.pooling", "nn.loss", "nn.optim",
        "nn.wrap",
    ),
    "msops.grad.transforms": ("ops.function.grad", "ops.function.grad.grad_func"),
}  # fmt: skip


def _lacks(owner: str, name: str) -> AttributeError:
    if name.startswith("__"):
        return AttributeError(f"{owner!r} has no attribute {name!r}")
    return AttributeError(UnsupportedError(f"'{owner}.{name}'"))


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


def install() -> None:
    for source_name, paths in _PATHS.items():
        source = sys.modules[source_name]
        for path in (f"msops.{path}" for path in paths):
            if path not in sys.modules:
                parent, _, name = path.rpartition(".")
                alias = sys.modules[path] = ModuleType(path)
                vars(alias).update(__path__=[], __all__=vars(source).get("__all__", []))
                vars(sys.modules[parent]).setdefault(name, alias)
            vars(sys.modules[path])["__getattr__"] = _lookup(path, source)
    sys.modules["msops.dtype"] = sys.modules["msops.common.dtype"]
    for path in (
        "msops",
        "msops.ops",
        "msops.nn",
        "msops.common.dtype",
        "msops.common.initializer",
    ):
        vars(sys.modules[path])["__getattr__"] = _lookup(path, None)
    vars(sys.modules["msops.common.api"])["_pynative_executor"] = SimpleNamespace(sync=synchronize)
    vars(sys.modules["msops.runtime"])["synchronize"] = synchronize
    Tensor.__getattr__ = _missing_method  # type: ignore[attr-defined]
    sys.meta_path.append(_LastFinder)


def _missing_method(self: Tensor, name: str) -> Any:
    raise _lacks(type(self).__name__, name)
