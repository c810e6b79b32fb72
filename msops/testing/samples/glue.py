"""Samples of the operators that hold a network together."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from msops import ops
from msops.common.dtype import ALL_DTYPES, float32, float64, int64
from msops.testing.sample import Sample, register_samples
from msops.testing.samples.data import counting, normal, ones, positive

_A, _B = np.array([1, 4, 7], np.float32), np.array([2, 4, 3], np.float32)
_OF_A_AND_B = {
    "Add": [3, 8, 10], "Sub": [-1, 0, 4], "Mul": [2, 16, 21], "Div": [0.5, 1, 7 / 3],
    "RealDiv": [0.5, 1, 7 / 3], "FloorDiv": [0, 1, 2], "FloorMod": [1, 0, 1], "Pow": [1, 256, 343],
    "Maximum": [2, 4, 7], "Minimum": [1, 4, 3], "Equal": [0, 1, 0], "NotEqual": [1, 0, 1],
    "Less": [1, 0, 0], "LessEqual": [1, 1, 0], "Greater": [0, 0, 1], "GreaterEqual": [0, 1, 1],
}  # fmt: skip
_OF_ONE_AND_FOUR = {
    "Abs": [1, 4], "Neg": [-1, -4], "Sign": [1, 1], "Square": [1, 16], "Sqrt": [1, 2],
    "Exp": [2.7182818, 54.59815], "Log": [0, 1.3862944], "Tanh": [0.7615942, 0.9993293],
    "Sigmoid": [0.7310586, 0.9820138], "ReLU": [1, 4], "Identity": [1, 4], "StopGradient": [1, 4],
    "Sin": [0.841471, -0.7568025], "Cos": [0.5403023, -0.6536436], "Erf": [0.8427008, 1],
}  # fmt: skip
_OF_ROWS = {"ReduceSum": [3, 12], "ReduceMean": [1, 4], "ReduceMax": [2, 5], "ReduceMin": [0, 3]}


@register_samples(*_OF_A_AND_B, *_OF_ONE_AND_FOUR, "LogicalAnd", "LogicalOr", "LogicalNot")
@register_samples("Select", "ReluGrad", "Cast")
def elementwise() -> Iterator[Sample]:
    """One call of each, written out. The rest follow from the records."""
    for name, expected in _OF_A_AND_B.items():
        yield Sample(getattr(ops, name)(), _A, _B, expected=expected)
    for name, expected in _OF_ONE_AND_FOUR.items():
        yield Sample(getattr(ops, name)(), _A[:2], expected=expected)
    yield Sample(ops.LogicalAnd(), _A > 2, _B > 3, expected=[False, True, False])
    yield Sample(ops.LogicalOr(), _A > 2, _B > 3, expected=[False, True, True])
    yield Sample(ops.LogicalNot(), _A > 2, expected=[True, False, False])
    yield Sample(ops.Select(), _A > 2, _A, _B, expected=[2, 4, 7])
    yield Sample(ops.ReluGrad(), _A, _B - 2.5, expected=[0, 4, 7])
    yield Sample(ops.Cast(), _A, float64, expected=np.array([1.0, 4.0, 7.0]))


@register_samples("Softmax", "LogSoftmax")
def softmax() -> Iterator[Sample]:
    yield Sample(ops.Softmax(), _A[:2], expected=[0.04742587, 0.95257413])
    yield Sample(ops.LogSoftmax(), _A[:2], expected=[-3.0485874, -0.0485874])
    for kind in (ops.Softmax, ops.LogSoftmax):
        yield Sample(kind(), normal(3, 7))
        yield Sample(kind(1), normal(2, 3, 4, 5))


@register_samples(*_OF_ROWS, "Argmax")
def reductions() -> Iterator[Sample]:
    for name, expected in _OF_ROWS.items():
        yield Sample(getattr(ops, name)(), counting(2, 3), 1, expected=expected)
        yield Sample(getattr(ops, name)(keep_dims=True), normal(3, 4, 5), (0, -1))
        yield Sample(getattr(ops, name)(keep_dims=True), normal(2, 3, 4, 5), (2, 3))
        yield Sample(getattr(ops, name)(), normal(3, 4))
    yield Sample(ops.Argmax(0), _B, expected=1)
    yield Sample(ops.Argmax(1), normal(3, 4, 5))
    yield Sample(ops.Argmax(1, int64), normal(2, 3))


@register_samples("Reshape", "Transpose", "BroadcastTo", "ExpandDims", "Squeeze", "Flatten")
@register_samples("Concat", "Stack", "Fill", "TensorShape")
def layout() -> Iterator[Sample]:
    yield Sample(ops.Reshape(), counting(2, 2), (-1, 1), expected=[[0], [1], [2], [3]])
    yield Sample(ops.Reshape(), normal(2, 3, 4, 5), (2, 3, 10, 2))
    yield Sample(ops.Transpose(), counting(2, 3), (1, 0), expected=[[0, 3], [1, 4], [2, 5]])
    yield Sample(ops.Transpose(), normal(2, 3, 4, 5), (0, 2, 3, 1))
    yield Sample(ops.BroadcastTo((2, 3)), _A, expected=[[1, 4, 7]] * 2)
    yield Sample(ops.BroadcastTo((2, 3, 4, 5)), normal(2, 3, 1, 1))
    yield Sample(ops.ExpandDims(), _A, 0, expected=[[1, 4, 7]])
    yield Sample(ops.Squeeze(1), counting(2, 1), expected=[0, 1])
    yield Sample(ops.Flatten(), counting(1, 2, 2), expected=[[0, 1, 2, 3]])
    yield Sample(ops.Concat(), (_A, _B[:1]), expected=[1, 4, 7, 2])
    yield Sample(ops.Concat(1), (normal(2, 3, 4, 5), normal(2, 2, 4, 5)))
    yield Sample(ops.Stack(1), (_A, _B), expected=[[1, 2], [4, 4], [7, 3]])
    yield Sample(ops.Fill(), float32, (2,), 1.5, expected=[1.5, 1.5])
    for dtype in sorted(ALL_DTYPES, key=str):
        yield Sample(ops.Fill(), dtype, (3,), 1, expected=[1, 1, 1])
    yield Sample(ops.TensorShape(), counting(2, 3), expected=[2, 3])


@register_samples("MatMul", "BatchMatMul", "BiasAdd", "BiasAddGrad")
def linear() -> Iterator[Sample]:
    yield Sample(ops.MatMul(), counting(2, 3), _A.reshape(3, 1), expected=[[18], [54]])
    yield Sample(ops.MatMul(transpose_b=True), normal(5, 7), normal(9, 7))
    yield Sample(ops.MatMul(), counting(2, 3), counting(2, 3), raises=ValueError)
    yield Sample(ops.BatchMatMul(), counting(1, 2, 3), _A.reshape(3, 1), expected=[[[18], [54]]])
    yield Sample(ops.BatchMatMul(transpose_a=True), normal(2, 4, 3), normal(2, 4, 5))
    yield Sample(ops.BiasAdd(), counting(1, 3), _A, expected=[[1, 5, 9]])
    yield Sample(ops.BiasAdd(), normal(2, 3, 4, 5), _A)
    yield Sample(ops.BiasAdd("NHWC"), normal(2, 4, 5, 3), _A)
    yield Sample(ops.BiasAddGrad(), counting(2, 3), expected=[3, 5, 7])
    yield Sample(ops.BiasAddGrad(), normal(2, 3, 4, 5))


@register_samples("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits")
def losses() -> Iterator[Sample]:
    dense, sparse = ops.SoftmaxCrossEntropyWithLogits(), ops.SparseSoftmaxCrossEntropyWithLogits()
    yield Sample(dense, ones(1, 2), counting(1, 2), expected=([0.6931472], [[0.5, -0.5]]))
    yield Sample(dense, normal(3, 4), np.eye(3, 4, dtype=np.float32))
    yield Sample(sparse, ones(1, 2), np.array([1]), expected=0.6931472)
    yield Sample(sparse, normal(3, 4), np.array([3, 0, 1], np.int32))


@register_samples("BatchNorm")
def batch_norm() -> Iterator[Sample]:
    scale, bias, mean, variance = (np.array([value], np.float32) for value in (2, 0.5, 1, 3))
    inference = ops.BatchNorm(epsilon=1.0)
    yield Sample(inference, ones(1, 1) * 5, scale, bias, mean, variance, expected=[[4.5]])
    yield Sample(ops.BatchNorm(), normal(2, 3, 4, 5), _A, _B, normal(3), positive(3))
