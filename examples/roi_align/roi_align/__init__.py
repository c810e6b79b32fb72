"""The RoIAlign operator. Importing this package registers it with msops."""

import importlib
import pkgutil

from .ops import RoIAlign, RoIAlignGrad

__all__ = ["RoIAlign", "RoIAlignGrad"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
