"""Layers with PyTorch's arguments."""

from msops.common.modules import gather as _gather
from msops.mint.nn import functional

__all__ = ["functional"]
__all__ += _gather(__name__)
