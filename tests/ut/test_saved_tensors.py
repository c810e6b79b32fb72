"""A write never changes what a running `grad` has saved, and looks at little of it."""

import numpy as np
import pytest

import msops as ms
from msops import Tensor, nn
from msops.runtime import mutation


@pytest.mark.parametrize("shared", [False, True])
def test_the_work_for_batch_norms_is_linear(monkeypatch, shared):
    looks, may_overlap = [], mutation.may_overlap
    monkeypatch.setattr(mutation, "may_overlap", lambda *a: looks.append(0) or may_overlap(*a))

    def looks_for(depth):
        layers = [nn.BatchNorm1d(2) for _ in range(depth)]
        net = nn.SequentialCell(layers[:1] * depth if shared else layers).set_train()
        looks.clear()
        ms.grad(net)(Tensor(np.eye(8192, 2, dtype=np.float32)))  # Large enough to be pooled.
        return len(looks)

    assert 0 < looks_for(60) <= 3 * looks_for(20)


@pytest.mark.parametrize("foreign", ["saved", "written", "neither"])
def test_a_write_through_another_name_for_the_memory_is_seen(foreign):
    array = np.float32([2, 3])
    alias = np.frombuffer(memoryview(array), np.float32)
    saved = Tensor.from_numpy(alias if foreign == "saved" else array)
    written = Tensor.from_numpy(alias if foreign == "written" else array[:])

    def function(x):
        y = x * saved
        written[0] = 100.0
        return y

    assert ms.grad(function)(Tensor([1.0, 1.0])).tolist() == [2, 3]
