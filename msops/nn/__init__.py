"""Cells, layers, losses and optimizers."""

from msops.common.modules import public_names as _public_names  # noqa: F401
from msops.nn.basic import Dense, Flatten, Identity, ReLU
from msops.nn.cell import Cell
from msops.nn.container import CellList, SequentialCell
from msops.nn.convolution import Conv1d, Conv2d, Conv2dTranspose, Conv3d
from msops.nn.pooling import AvgPool1d, AvgPool2d, AvgPool3d, MaxPool1d, MaxPool2d, MaxPool3d
from msops.nn.training import TrainOneStepCell, WithLossCell

__all__ = [
    "AvgPool1d", "AvgPool2d", "AvgPool3d", "Cell", "CellList", "Conv1d", "Conv2d",
    "Conv2dTranspose", "Conv3d", "Dense", "Flatten", "Identity", "MaxPool1d", "MaxPool2d",
    "MaxPool3d", "ReLU", "SequentialCell", "TrainOneStepCell", "WithLossCell",
]  # fmt: skip

# The families that list their own names. Each has two lines:
#     from msops.nn.family import *
#     __all__ += _public_names("msops.nn.family")
# ruff: noqa: E402, F403, RUF100
# isort: off
# fmt: off
from msops.nn.padding import *
__all__ += _public_names("msops.nn.padding")
from msops.nn.patches import *
__all__ += _public_names("msops.nn.patches")
from msops.nn.normalization import *
__all__ += _public_names("msops.nn.normalization")
from msops.nn.adaptive import *
__all__ += _public_names("msops.nn.adaptive")
from msops.nn.resize import *
__all__ += _public_names("msops.nn.resize")
from msops.nn.activation import *
__all__ += _public_names("msops.nn.activation")
from msops.nn.dropout import *
__all__ += _public_names("msops.nn.dropout")
from msops.nn.convolution import Conv1dTranspose, Conv3dTranspose
__all__ += ["Conv1dTranspose", "Conv3dTranspose"]
from msops.nn.lp_pooling import *
__all__ += _public_names("msops.nn.lp_pooling")
from msops.nn.unpooling import *
__all__ += _public_names("msops.nn.unpooling")
from msops.nn.encoding import *
__all__ += _public_names("msops.nn.encoding")
from msops.nn.loss import *
__all__ += _public_names("msops.nn.loss")
from msops.nn.optimizer import *
__all__ += _public_names("msops.nn.optimizer")
