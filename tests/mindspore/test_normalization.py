"""The normalizations that MindSpore can run on a CPU."""

import pytest

from tests.mindspore.harness import (
    assert_same_error,
    assert_same_gradients,
    assert_same_signature,
    assert_same_values,
    each,
    floats,
    function,
    libraries,
    new,
)

pytestmark = pytest.mark.mindspore

X, ROWS, GRADS = floats(2, 4, 3, 5), floats(3, 5), "ops.operations._grad_ops"
MOMENTS = ROWS.var(1, keepdims=True), ROWS.mean(1, keepdims=True)
FIRST = ROWS, floats(5, 3).T.copy(), *MOMENTS, floats(5)
DIFFERENTIABLE = [
    (new("ops.LayerNorm", 2, 2), X, floats(3, 5), -floats(3, 5)),
    (new("ops.LayerNorm", 1, 3, 0.1), X, floats(5), -floats(5)),
    (new("nn.LayerNorm", (5,)), X),
    (new("nn.GroupNorm", 2, 4), X),
    (new("ops.LRN", 1, 2.0, 0.5, 0.75), X),
    (new("nn.LRN"), X),
    (function("lrn", 2), X),
    (new("ops.L2Normalize", 1), X),
    (new("ops.LpNorm", (1, 3), 3, True), X),
]


@each([
    *DIFFERENTIABLE,
    (new("ops.LayerNorm", 3, 2), X, floats(3, 5), -floats(3, 5)),
    (new(f"{GRADS}.LayerNormGrad"), *FIRST),
    (new(f"{GRADS}.LayerNormGradGrad"), *FIRST, ROWS**2, -floats(5), floats(5) ** 2),
    (new(f"{GRADS}.LRNGrad", 0), X**2, X, X / (1 + X**2) ** 0.5),
    (new("ops.L2Normalize", 1), X / 1000),
    (new("ops.LpNorm", 1, 0), X),
])  # fmt: skip
def test_values(case):
    assert_same_values(*case)


@each(DIFFERENTIABLE)
def test_gradients(case):
    assert_same_gradients(*case)


@each([
    (new("ops.LayerNorm", 1, 3), X, floats(4), floats(4)),
    (new("ops.LayerNorm", 4, 3), X, floats(5), floats(5)),
    (new("ops.LayerNorm", 3, 3, 1), X, floats(5), floats(5)),
    (new("nn.LayerNorm", 5), X),
    (new("nn.GroupNorm", 3, 4), X),
    (new("nn.GroupNorm", 2, 4, 1), X),
    (new("nn.InstanceNorm2d", 4, momentum=2.0), X),
    (new("ops.LRN", -1), X),
    (new("ops.LRN", bias=1), X),
    (new("ops.LRN"), ROWS),
    (new("ops.L2Normalize", (0, 1)), X),
    (new("ops.LpNorm", 0, 2.0), X),
    (new("ops.LpNorm", 4), X),
])  # fmt: skip
def test_errors(case):
    assert_same_error(*case)


@pytest.mark.parametrize(
    "path",
    """ops.LayerNorm ops.RmsNorm ops.LRN ops.L2Normalize ops.LpNorm ops.layer_norm ops.group_norm
    ops.rms_norm ops.lrn nn.LayerNorm nn.GroupNorm nn.InstanceNorm2d nn.SyncBatchNorm nn.LRN
    mint.nn.BatchNorm2d mint.nn.GroupNorm mint.nn.LayerNorm mint.nn.functional.batch_norm
    mint.nn.functional.normalize""".split(),  # noqa: SIM905
)
def test_signatures(path):
    assert_same_signature(path)


def test_momentum_reads_the_same():
    theirs, ours = (library.nn.BatchNorm2d(2).momentum for library in libraries())
    assert ours == pytest.approx(theirs)
