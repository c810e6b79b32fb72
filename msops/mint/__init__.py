"""MindSpore's PyTorch-like interface, over the same operators as `msops.ops`."""

import importlib as _importlib

from msops.common.modules import gather as _gather

# Here and in the two packages below, each module lists its public names in `__all__`.
__all__ = _gather(__name__)

nn = _importlib.import_module("msops.mint.nn")  # Last, since it may use the modules here.
__all__ += ["nn"]
