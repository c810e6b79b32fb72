"""Builds timm's and MONAI's models with random weights: `pip install --no-deps timm monai`."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from benchmarks.models.works import MODELS
from examples.data import import_timm


def entry_named(name: str) -> dict[str, Any]:
    """A model from the list, or else timm's of this name at its own image size."""
    if name in MODELS:
        return MODELS[name]
    size = import_timm().get_pretrained_cfg(name).input_size
    return {"name": name, "from": "timm", "x": list(size)}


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
