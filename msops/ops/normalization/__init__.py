"""The normalizations."""

from msops.ops.normalization.batch import BatchNorm, batch_norm
from msops.ops.normalization.layer import (
    GroupNorm,
    LayerNorm,
    LayerNormGrad,
    LayerNormGradGrad,
    RmsNorm,
    group_norm,
    layer_norm,
    rms_norm,
)
from msops.ops.normalization.vector import LRN, L2Normalize, LpNorm, LRNGrad, lrn

__all__ = [
    "LRN", "BatchNorm", "GroupNorm", "L2Normalize", "LRNGrad", "LayerNorm", "LayerNormGrad",
    "LayerNormGradGrad", "LpNorm", "RmsNorm", "batch_norm", "group_norm", "layer_norm", "lrn",
    "rms_norm",
]  # fmt: skip
