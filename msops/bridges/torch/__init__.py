"""msops operators inside PyTorch: `wrap` for any one of them, `accelerate` for a model's layers."""

from msops.bridges.torch.compile.report import explain
from msops.bridges.torch.models import accelerate, restore
from msops.bridges.torch.operator import wrap

__all__ = ["accelerate", "explain", "restore", "wrap"]
