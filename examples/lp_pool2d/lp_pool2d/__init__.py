"""The LpPool2d operator. Importing this package registers it with msops."""

import importlib
import pkgutil

from .ops import LpPool2d, LpPool2dGrad

__all__ = ["LpPool2d", "LpPool2dGrad"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
