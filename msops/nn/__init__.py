"""Cells, layers, losses and optimizers."""

# ruff: noqa: F403

from msops.common.modules import public_names as _public_names
from msops.nn.activation import *
from msops.nn.adaptive import *
from msops.nn.basic import Dense, Flatten, Identity, ReLU
from msops.nn.cell import Cell
from msops.nn.container import CellList, SequentialCell
from msops.nn.convolution import (
    Conv1d,
    Conv1dTranspose,
    Conv2d,
    Conv2dTranspose,
    Conv3d,
    Conv3dTranspose,
)
from msops.nn.dropout import *
from msops.nn.encoding import *
from msops.nn.loss import *
from msops.nn.lp_pooling import *
from msops.nn.normalization import *
from msops.nn.optimizer import *
from msops.nn.padding import *
from msops.nn.patches import *
from msops.nn.pooling import AvgPool1d, AvgPool2d, AvgPool3d, MaxPool1d, MaxPool2d, MaxPool3d
from msops.nn.resize import *
from msops.nn.training import TrainOneStepCell, WithLossCell
from msops.nn.unpooling import *

__all__ = [
    "AvgPool1d", "AvgPool2d", "AvgPool3d", "Cell", "CellList", "Conv1d", "Conv1dTranspose",
    "Conv2d", "Conv2dTranspose", "Conv3d", "Conv3dTranspose", "Dense", "Flatten", "Identity",
    "MaxPool1d", "MaxPool2d", "MaxPool3d", "ReLU", "SequentialCell", "TrainOneStepCell",
    "WithLossCell",
]  # fmt: skip
__all__ += _public_names(
    __name__,
    "activation", "adaptive", "dropout", "encoding", "loss", "lp_pooling", "normalization",
    "optimizer", "padding", "patches", "resize", "unpooling",
)  # fmt: skip
