"""Samples of the activations, the rarer functions of one operand, and running sums."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from msops import ops
from msops.testing.sample import Sample, register_samples
from msops.testing.samples.data import counting, normal

_X = np.array([-1, 2], np.float32)
_OF_X = {
    "GeLU": [-0.158808, 1.9545977], "FastGeLU": [-0.1542042, 1.9356586],
    "SiLU": [-0.2689414, 1.7615942], "Mish": [-0.3034015, 1.943959], "ReLU6": [0.0, 2.0],
    "HSigmoid": [0.3333333, 0.8333333], "HSwish": [-0.3333333, 1.6666667],
    "SeLU": [-1.1113307, 2.101402], "Softsign": [-0.5, 0.6666667],
    "LogSigmoid": [-1.3132617, -0.126928], "Softplus": [0.3132617, 2.126928],
    "Elu": [-0.6321206, 2.0], "CeLU": [-0.6321206, 2.0], "HShrink": [-1.0, 2.0],
    "SoftShrink": [-0.5, 1.5], "GeluExt": [-0.1586553, 1.9544997], "Hardtanh": [-1.0, 1.0],
    "LeakyReLUExt": [-0.01, 2.0],
    "Erfc": [1.8427008, 0.0046777], "Expm1": [-0.6321206, 6.3890561],
}  # fmt: skip
_Y = np.array([0.75, 2.25], np.float32)
_OF_Y = {"Log1p": [0.5596158, 1.178655], "Floor": [0, 2], "Ceil": [1, 3], "Round": [1, 2]}


@register_samples(*_OF_X, *_OF_Y, "PReLU")
def elementwise() -> Iterator[Sample]:
    for x, table in ((_X, _OF_X), (_Y, _OF_Y)):
        for name, expected in table.items():
            yield Sample(getattr(ops, name)(), x, expected=expected)
    yield Sample(ops.CeLU(2.0), _X, expected=[-0.7869387, 2])
    yield Sample(ops.SiLU(), np.array([1, 2]), raises=TypeError)
    yield Sample(ops.PReLU(), _X, _Y[:1], expected=[-0.75, 2])
    yield Sample(ops.PReLU(), normal(2, 3, 4, 5), normal(3))
    yield Sample(ops.PReLU(), normal(2, 3), normal(2), raises=ValueError)


@register_samples("CumSum")
def running_sums() -> Iterator[Sample]:
    yield Sample(ops.CumSum(), counting(2, 3), 1, expected=[[0, 1, 3], [3, 7, 12]])
    yield Sample(ops.CumSum(True, True), counting(2, 3), 1, expected=[[3, 2, 0], [9, 5, 0]])
    yield Sample(ops.CumSum(), normal(2, 3, 4, 5), 1)
    yield Sample(ops.CumSum(), normal(2), 1, raises=ValueError)


@register_samples("KeyedDropout")
def keyed_dropout() -> Iterator[Sample]:
    def dropout(keep_prob: float, rank: int) -> ops.Primitive:
        op = ops.Primitive("KeyedDropout")
        return op.add_prim_attr("keep_prob", keep_prob).add_prim_attr("rank", rank)

    key = np.array(7, np.uint32), np.array(3, np.uint32)
    yield Sample(dropout(1.0, 1), _X, *key, expected=_X)
    yield Sample(dropout(0.0, 1), _X, *key, expected=[0, 0])
    yield Sample(dropout(0.7, 2), normal(4, 5), *key)
    yield Sample(dropout(0.7, 2), normal(3, 6, 2, 2), *key)
    yield Sample(dropout(0.5, 1), np.array([1, 2]), *key, raises=TypeError)
