"""Builds timm's and MONAI's models with random weights: `pip install --no-deps timm monai`."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import nn

MODELS: dict[str, dict[str, Any]] = {
    entry["name"]: entry
    for entry in json.loads((Path(__file__).parents[1] / "models.json").read_text("utf-8"))
}
_TORCHVISION = (
    "", ".datasets", ".models", ".models.feature_extraction", ".ops", ".ops.misc", ".transforms",
    ".transforms.functional",
)  # fmt: skip


def import_timm() -> Any:
    """timm imports torchvision, which does not load beside PyTorch's CPU build. No model uses it."""
    for name in _TORCHVISION:
        stand_in = mock.MagicMock(__spec__=None, __path__=[], __file__=None)
        stand_in.FrozenBatchNorm2d = type("FrozenBatchNorm2d", (nn.Module,), {})
        sys.modules.setdefault(f"torchvision{name}", stand_in)
    try:
        import timm
    finally:
        for name in _TORCHVISION:
            if isinstance(sys.modules[f"torchvision{name}"], mock.MagicMock):
                del sys.modules[f"torchvision{name}"]
    return timm


def build(entry: dict[str, Any]) -> nn.Module:
    """The model in training mode, with the same weights in every process."""
    torch.manual_seed(0)
    model: nn.Module
    if entry["from"] == "timm":
        model = import_timm().create_model(entry["name"], **entry.get("kwargs", {}))
    else:
        from monai.networks import nets

        model = getattr(nets, entry["class"])(**entry["kwargs"])
    with torch.no_grad():
        for weight in model.parameters():
            # A branch whose scale starts at zero, or nearly, would hide from any comparison.
            if weight.abs().max() <= 1e-3:
                weight.uniform_(0.05, 0.25)
        _settle_statistics(model, sample(entry, 2))
    return model


def _settle_statistics(model: nn.Module, x: torch.Tensor) -> None:
    """Without this, activations in `eval()` die away or explode from layer to layer."""
    norms = [m for m in model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.momentum = 1.0
    if norms:
        model(x)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum


def sample(entry: dict[str, Any], batch: int) -> torch.Tensor:
    return torch.randn(batch, *entry["x"], generator=torch.Generator().manual_seed(batch))
