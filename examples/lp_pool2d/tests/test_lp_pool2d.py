import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from lp_pool2d import LpPool2d

import msops as ms


@pytest.fixture(params=["reference", "cpu", "cuda-sim"])
def backend(request):
    with ms.use_backend(request.param):
        yield


def test_msops_check_passes():
    command = [sys.executable, "-m", "msops", "check", str(Path(__file__).parents[1]), "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    results = json.loads(done.stdout)["results"]
    passed = {(r["operator"], r["check"], r["backend"]) for r in results if r["status"] == "passed"}
    for name in ("reference", "cpu", "cuda-sim"):
        assert ("LpPool2d", "gradient", name) in passed
        assert ("LpPool2d", "every dtype", name) in passed
        assert ("LpPool2dGrad", "every dtype", name) in passed


@pytest.mark.parametrize("seed", range(12))
def test_values_and_gradients_match_pytorch(backend, seed):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(seed)
    p = (1, 1.5, 2, 3, 7)[seed % 5]
    window, stride = (tuple(rng.integers(1, 5, 2).tolist()) for _ in range(2))
    x = rng.standard_normal((2, 3, *(window + rng.integers(0, (6, 40)))))
    theirs = torch.tensor(x, requires_grad=True)
    wanted = torch.nn.functional.lp_pool2d(theirs.abs(), p, window, stride)
    dy = rng.standard_normal(wanted.shape)
    wanted.backward(torch.tensor(dy))

    pool = LpPool2d(p, window, stride)
    dx = ms.jit(ms.grad(lambda x: pool(x) * ms.Tensor(dy)))(ms.Tensor(x))
    np.testing.assert_allclose(pool(x).asnumpy(), wanted.detach().numpy(), rtol=1e-12)
    np.testing.assert_allclose(dx.asnumpy(), theirs.grad.numpy(), rtol=1e-10, atol=1e-12)


def test_extreme_values(backend):
    x = [3e30, 4e30, 3e-30, -4e-30, 0, 0, -np.inf, 1, np.nan, np.inf, 1, np.nan]
    y = LpPool2d(2, (1, 2))(np.array([[[x]]], np.float32)).asnumpy().ravel()
    np.testing.assert_allclose(y, [5e30, 5e-30, 0, np.inf, np.nan, np.nan], rtol=1e-6)
