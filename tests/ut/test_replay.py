"""How a cpu graph runs: in slices of its batch, in few native calls, and under the clock."""

import numpy as np
import pytest

import msops as ms
from msops import Tensor, ops
from msops.mint.nn import functional
from msops.runtime.graph import slices

RNG = np.random.default_rng(0)


def normal(*shape):
    return Tensor(RNG.standard_normal(shape, np.float32))


EXPAND, DEPTHWISE, PROJECT = normal(32, 8, 1, 1), normal(32, 1, 3, 3), normal(8, 32, 1, 1)
ONE_PER_SAMPLE, ONE_PER_COLUMN, SQUARE = normal(6, 1, 1, 1), normal(6), normal(6, 6)

# The batch, the height and the width are all 6, so that no axis passes for another by its size.
BETWEEN = {
    "nothing": lambda y: y,
    "gate": lambda y: y * ops.sigmoid(y.mean((2, 3), True)),
    "constant for each sample": lambda y: y * ONE_PER_SAMPLE,
    "constant for each column": lambda y: y + ONE_PER_COLUMN,
    "mean of the batch": lambda y: y - y.mean(0, True),
    "mean of the batch, dropped": lambda y: y - y.mean(0),
    "softmax of the batch": lambda y: ops.softmax(y, 0),
    "softmax of the rows": lambda y: ops.softmax(y, 2),
    "batch for height": lambda y: y.transpose(2, 1, 0, 3),
    "rolled batch": lambda y: ops.cat([y[1:], y[:1]]),
    "joined channels": lambda y: ops.cat([y[:, 16:], y[:, :16]], 1),
    "group norm": lambda y: functional.group_norm(y, 4),
    "layer norm of everything": lambda y: functional.layer_norm(y, y.shape),
    "batch statistics": lambda y: functional.batch_norm(y, None, None, training=True),
    "product": lambda y: ops.matmul(y, SQUARE),
    "product across the batch": lambda y: ops.matmul(SQUARE, y.reshape(6, -1)).reshape(y.shape),
    "pooled and resized": lambda y: functional.interpolate(ops.max_pool2d(y, 2), (6, 6)),
}


def block(between):
    def run(x):
        wide = ops.relu(ops.conv2d(x, EXPAND))
        y = between(ops.conv2d(wide, DEPTHWISE, pad_mode="same", groups=32))
        return ops.conv2d(y, PROJECT) + x, wide

    return run


@pytest.fixture
def runs(monkeypatch):
    """The sliced runs that were planned, with a cache so small that these tensors outgrow it."""
    found, first_run = [], slices._first_run
    monkeypatch.setattr(slices, "_CACHED_BYTES", 24 << 10)
    monkeypatch.setattr(slices, "_first_run", lambda *a: found.append(first_run(*a)) or found[-1])
    return found


@pytest.mark.parametrize("between", BETWEEN)
def test_slices_give_what_the_whole_batch_gives(runs, between):
    run = block(BETWEEN[between])
    compiled = ms.jit(run, freeze=True, fullgraph=True)
    for x in (normal(6, 8, 6, 6) for _ in range(3)):  # Later calls are replayed.
        with ms.use_backend("reference"):
            expected = run(x)
        for got, wanted in zip(compiled(x), expected, strict=True):
            scale = np.abs(wanted.asnumpy()).max()
            np.testing.assert_allclose(got.asnumpy(), wanted.asnumpy(), rtol=0, atol=2e-5 * scale)
    assert any(runs)


def test_a_replay_takes_new_inputs_and_leaves_old_results_alone():
    run = block(BETWEEN["gate"])
    compiled, inputs = ms.jit(run, fullgraph=True), [normal(2, 8, 9, 7) for _ in range(4)]
    results = [compiled(x)[0] for x in inputs]
    for x, got in zip(inputs, results, strict=True):
        np.testing.assert_allclose(got.asnumpy(), run(x)[0].asnumpy(), rtol=1e-4, atol=1e-3)


def test_every_launch_is_timed_beside_its_limit():
    explanation = ms.explain(ms.jit(block(BETWEEN["nothing"]), freeze=True), normal(2, 8, 9, 7))
    timing = explanation.time(repeats=2)
    assert [step.op.name for step in timing.steps].count("Conv2D") == 3
    assert all(step.seconds > 0 and step.least > 0 for step in timing.steps)
    assert "depthwise" in repr(timing)
    with pytest.raises(ValueError, match="repeats"):
        explanation.time(repeats=0)
