"""The functions behind the layers, with PyTorch's arguments."""

from msops.common.modules import gather as _gather

__all__ = _gather(__name__)
