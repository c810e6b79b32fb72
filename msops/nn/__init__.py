"""Cells, layers, losses, optimizers and checkpoints."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    _loaded = importlib.import_module(f"{__name__}.{_module.name}")
    globals().update({_name: getattr(_loaded, _name) for _name in getattr(_loaded, "__all__", ())})
