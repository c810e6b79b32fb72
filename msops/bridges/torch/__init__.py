"""msops operators inside PyTorch: `wrap` for any one of them, `accelerate` for a whole model."""

from msops.bridges.torch.layers import accelerate
from msops.bridges.torch.operator import wrap

__all__ = ["accelerate", "wrap"]
