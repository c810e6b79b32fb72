import importlib
import subprocess
import sys

import pytest

import msops as ms


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("from msops.ops import operations as P; found = P.MaxPool", ms.ops.MaxPool),
        ("import msops.ops.operations._grad_ops as G; found = G.MaxPoolGrad", ms.ops.MaxPoolGrad),
        ("from msops.ops.operations.array_ops import Gather as found", ms.ops.Gather),
        ("from msops.ops.composite import GradOperation as found", ms.ops.GradOperation),
        ("from msops.ops.functional import vmap as found", ms.vmap),
        ("from msops.common.api import jit as found", ms.jit),
        ("from msops.common import Tensor as found", ms.Tensor),
        ("import msops.common.dtype as mstype; found = mstype.float32", ms.float32),
        ("import msops.context as context; found = context.set_context", ms.set_context),
        ("from msops.nn.layer.conv import Conv2d as found", ms.nn.Conv2d),
        ("from msops.nn.optim.momentum import Momentum as found", ms.nn.Momentum),
        ("from msops.nn.loss.loss import LossBase as found", ms.nn.LossBase),
        ("from msops import bool as found", ms.bool_),
        ("from msops.common.api import _pynative_executor as e; found = e.sync()", None),
    ],
)
def test_deep_paths_resolve(statement, expected):
    scope = {}
    exec(statement, scope)
    assert scope["found"] is expected


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("ms.ops.Zeta", AttributeError),
        ("ms.nn.LSTM", AttributeError),
        ("ms.Tensor(1.0).digamma", AttributeError),
        ("ms.nn.ReLU().register_forward_hook", AttributeError),
        ("ms.ops.ReLU().shard", AttributeError),
        ("ms.vmap(ms.nn.CellList([ms.nn.ReLU()]))(ms.Tensor([1.0]))", NotImplementedError),
        ("from msops.ops.operations import Zeta", ImportError),
        ("import msops.dataset", ImportError),
        ("ms.set_context(device_target='Ascend')", NotImplementedError),
    ],
)
def test_what_is_missing_points_to_what_is_supported(statement, error):
    with pytest.raises(error, match=r"msops does not support .* docs/mindspore\.md"):
        exec(statement)


@pytest.mark.parametrize("name", ["msops", "msops.ops", "msops.nn", "msops.testing"])
def test_every_listed_name_exists(name):
    module = importlib.import_module(name)
    assert [each for each in module.__all__ if not hasattr(module, each)] == []


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("pass", "torch mindspore cupy onnxruntime ml_dtypes rich safetensors subprocess google"),
        ("ms.grad(ms.ops.MaxPool(2))(ms.ops.ones((1, 1, 4, 4)))", "torch cupy ml_dtypes"),
        ("ms.grad(ms.nn.Conv2d(1, 2, 3))(ms.ops.ones((1, 1, 4, 4)))", "torch cupy ml_dtypes"),
    ],
)
def test_nothing_heavy_is_loaded_until_it_is_needed(statement, unwanted):
    before = "import sys, numpy; before = set(sys.modules)"  # NumPy 1.26 loads subprocess itself.
    code = f"{before}; import msops as ms; {statement}; print(*sys.modules.keys() - before)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert set(unwanted.split()).isdisjoint(loaded)
