"""Operators: the Primitives and their functional forms."""

# ruff: noqa: F403, F405

from typing import Any as _Any

from msops.common.modules import public_names as _public_names
from msops.ops import tensor_methods  # noqa: F401  Installs Tensor's arithmetic.
from msops.ops.activation import (
    LogSoftmax,
    ReLU,
    ReluGrad,
    Sigmoid,
    Softmax,
    log_softmax,
    relu,
    sigmoid,
    softmax,
)
from msops.ops.adaptive.functions import *
from msops.ops.adaptive.primitives import *
from msops.ops.convolution.forward import Conv2D, Conv3D
from msops.ops.convolution.functions import conv1d, conv2d, conv3d
from msops.ops.convolution.gradients import (
    Conv2DBackpropFilter,
    Conv2DBackpropInput,
    Conv2DTranspose,
    Conv3DBackpropFilter,
    Conv3DBackpropInput,
)
from msops.ops.convolution.transposed import *
from msops.ops.creation import Fill, arange, fill, full, ones, ones_like, zeros, zeros_like
from msops.ops.criteria import *
from msops.ops.custom import *
from msops.ops.dropout import *
from msops.ops.elementwise import records as _records  # noqa: F401  Declares the operators.
from msops.ops.elementwise.arithmetic import (
    Add,
    Div,
    FloorDiv,
    FloorMod,
    Maximum,
    Minimum,
    Mul,
    Pow,
    RealDiv,
    Sub,
    add,
    div,
    floor_div,
    floor_mod,
    maximum,
    minimum,
    mul,
    pow,
    sub,
)
from msops.ops.elementwise.comparison import (
    Equal,
    Greater,
    GreaterEqual,
    Less,
    LessEqual,
    LogicalAnd,
    LogicalNot,
    LogicalOr,
    NotEqual,
    equal,
    greater,
    greater_equal,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    not_equal,
)
from msops.ops.elementwise.operands import Select, clamp, select, where
from msops.ops.elementwise.promotion import Cast, cast
from msops.ops.elementwise.special import *
from msops.ops.elementwise.unary import (
    Abs,
    Cos,
    Erf,
    Exp,
    Identity,
    Log,
    Neg,
    Sign,
    Sin,
    Sqrt,
    Square,
    StopGradient,
    Tanh,
    abs,
    cos,
    deepcopy,
    erf,
    exp,
    log,
    neg,
    sign,
    sin,
    sqrt,
    square,
    stop_gradient,
    tanh,
)
from msops.ops.gather import (
    Gather,
    GatherD,
    GatherDGradV2,
    GatherGrad,
    gather,
    gather_d,
    gather_elements,
)
from msops.ops.layout.joining import Concat, Stack, cat, concat, stack
from msops.ops.layout.repeating import *
from msops.ops.layout.reshaping import (
    BroadcastTo,
    ExpandDims,
    Flatten,
    Reshape,
    Squeeze,
    Transpose,
    broadcast_to,
    expand_dims,
    flatten,
    permute,
    reshape,
    squeeze,
    swapaxes,
    transpose,
    unsqueeze,
)
from msops.ops.layout.splitting import *
from msops.ops.linear import BatchMatMul, BiasAdd, BiasAddGrad, MatMul, bias_add, matmul
from msops.ops.loss import SoftmaxCrossEntropyWithLogits, SparseSoftmaxCrossEntropyWithLogits
from msops.ops.nonlinearity import *
from msops.ops.normalization import *
from msops.ops.ordering import *
from msops.ops.pad import MirrorPad, MirrorPadGrad, Pad, PadV3, PadV3Grad, pad
from msops.ops.patches import *
from msops.ops.patterns import *
from msops.ops.pooling.avg_gradients import AvgPool3DGrad, AvgPoolGrad
from msops.ops.pooling.forward import (
    AvgPool,
    AvgPool3D,
    MaxPool,
    MaxPool3D,
    MaxPoolWithArgmax,
    MaxPoolWithArgmaxV2,
)
from msops.ops.pooling.functions import (
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool2d_grad,
    max_pool3d,
)
from msops.ops.pooling.lp import *
from msops.ops.pooling.max_gradients import (
    MaxPool3DGrad,
    MaxPoolGrad,
    MaxPoolGradGrad,
    MaxPoolGradWithArgmax,
    MaxPoolGradWithArgmaxV2,
)
from msops.ops.pooling.variants import *
from msops.ops.primitive import Primitive, prim_attr_register
from msops.ops.randomness import *
from msops.ops.reduction import (
    Argmax,
    ReduceMax,
    ReduceMean,
    ReduceMin,
    ReduceSum,
    amax,
    amin,
    argmax,
    mean,
    sum,
)
from msops.ops.resize.functions import *
from msops.ops.resize.primitives import *
from msops.ops.resize.upsample import *
from msops.ops.shorthand import *
from msops.ops.statistics import *
from msops.ops.structure import Assign, Depend, Shape, TensorShape, assign, depend, shape
from msops.ops.unique import Unique, unique
from msops.ops.unpooling import *
from msops.ops.window import (
    BartlettWindow,
    BlackmanWindow,
    HammingWindow,
    KaiserWindow,
    bartlett_window,
    blackman_window,
    hamming_window,
    hann_window,
    kaiser_window,
)

# They belong to a higher folder, so the top-level package installs them.
GradOperation: _Any
grad: _Any
value_and_grad: _Any
vmap: _Any

__all__ = [
    "Abs", "Add", "Argmax", "Assign", "AvgPool", "AvgPool3D", "AvgPool3DGrad", "AvgPoolGrad",
    "BartlettWindow", "BatchMatMul", "BiasAdd", "BiasAddGrad", "BlackmanWindow", "BroadcastTo",
    "Cast", "Concat", "Conv2D", "Conv2DBackpropFilter", "Conv2DBackpropInput", "Conv2DTranspose",
    "Conv3D", "Conv3DBackpropFilter", "Conv3DBackpropInput", "Cos", "Depend", "Div", "Equal", "Erf",
    "Exp", "ExpandDims", "Fill", "Flatten", "FloorDiv", "FloorMod", "Gather", "GatherD",
    "GatherDGradV2", "GatherGrad", "GradOperation", "Greater", "GreaterEqual", "HammingWindow",
    "Identity", "KaiserWindow", "Less", "LessEqual", "Log", "LogSoftmax", "LogicalAnd",
    "LogicalNot", "LogicalOr", "MatMul", "MaxPool", "MaxPool3D", "MaxPool3DGrad", "MaxPoolGrad",
    "MaxPoolGradGrad", "MaxPoolGradWithArgmax", "MaxPoolGradWithArgmaxV2", "MaxPoolWithArgmax",
    "MaxPoolWithArgmaxV2", "Maximum", "Minimum", "MirrorPad", "MirrorPadGrad", "Mul", "Neg",
    "NotEqual", "Pad", "PadV3", "PadV3Grad", "Pow", "Primitive", "ReLU", "RealDiv", "ReduceMax",
    "ReduceMean", "ReduceMin", "ReduceSum", "ReluGrad", "Reshape", "Select", "Shape", "Sigmoid",
    "Sign", "Sin", "Softmax", "SoftmaxCrossEntropyWithLogits",
    "SparseSoftmaxCrossEntropyWithLogits", "Sqrt", "Square", "Squeeze", "Stack", "StopGradient",
    "Sub", "Tanh", "TensorShape", "Transpose", "Unique", "abs", "add", "amax", "amin", "arange",
    "argmax", "assign", "avg_pool1d", "avg_pool2d", "avg_pool3d", "bartlett_window", "bias_add",
    "blackman_window", "bprop_getters", "broadcast_to", "cast", "cat", "clamp", "concat", "conv1d",
    "conv2d", "conv3d", "cos", "deepcopy", "depend", "div", "equal", "erf", "exp", "expand_dims",
    "fill", "flatten", "floor_div", "floor_mod", "full", "gather", "gather_d", "gather_elements",
    "grad", "greater", "greater_equal", "hamming_window", "hann_window", "kaiser_window", "less",
    "less_equal", "log", "log_softmax", "logical_and", "logical_not", "logical_or", "matmul",
    "max_pool1d", "max_pool2d", "max_pool2d_grad", "max_pool3d", "maximum", "mean", "minimum",
    "mul", "neg", "not_equal", "ones", "ones_like", "pad", "permute", "pow", "prim_attr_register",
    "relu", "reshape", "select", "shape", "sigmoid", "sign", "sin", "softmax", "sqrt", "square",
    "squeeze", "stack", "stop_gradient", "sub", "sum", "swapaxes", "tanh", "transpose", "unique",
    "unsqueeze", "value_and_grad", "vjp", "vmap", "where", "zeros", "zeros_like",
]  # fmt: skip
__all__ += _public_names(
    __name__,
    "adaptive.functions", "adaptive.primitives", "convolution.transposed", "criteria", "custom",
    "dropout", "elementwise.special", "layout.repeating", "layout.splitting", "nonlinearity",
    "normalization", "ordering", "patches", "patterns", "pooling.lp", "pooling.variants",
    "randomness", "resize.functions", "resize.primitives", "resize.upsample", "shorthand",
    "statistics", "unpooling",
)  # fmt: skip
