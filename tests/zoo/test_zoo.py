"""One model of each of mindcv's families runs unchanged, and a dozen agree with MindSpore."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import msops as ms
from tests.zoo.models import COMPARED, FAMILIES, build, images, import_models

pytestmark = [pytest.mark.zoo, pytest.mark.filterwarnings("error::msops.MsopsWarning")]


@pytest.fixture(scope="session")
def models():
    return import_models(ms)


@pytest.fixture
def saved_by_mindspore(tmp_path, family):
    """The folder with the family's `.ckpt` and logits."""
    command = [sys.executable, "-m", "tests.zoo.run_on_mindspore", tmp_path, family]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    return tmp_path


def assert_agree(logits, expected):
    """To within 1e-4 of the greatest."""
    assert logits.shape == expected.shape
    assert 0 < (greatest := np.abs(expected).max()) < np.inf
    assert np.abs(logits.asnumpy() - expected).max() <= 1e-4 * greatest


def flat(gradients):
    return np.concatenate([gradient.asnumpy().ravel() for gradient in gradients]).astype(float)


def gradient_of(net):
    weights = ms.Tensor(np.random.default_rng(2).standard_normal(1000, np.float32))
    return ms.value_and_grad(lambda x: net(x) * weights, 0, net.trainable_params())


def test_every_family_is_tried(models):
    assert set(models.list_modules()) == set(FAMILIES)


# These are written for MindSpore 1, and use what 2.10 lacks too.
OUTDATED = {
    "halonet": pytest.mark.xfail(reason="ops.pad(paddings=)", raises=TypeError, strict=True),
    "pvt": pytest.mark.xfail(reason="ops.ResizeBilinear", raises=AttributeError, strict=True),
    "volo": pytest.mark.xfail(reason="ops.pad with nested pairs", raises=TypeError, strict=True),
}


@pytest.mark.parametrize("family", [pytest.param(f, marks=OUTDATED.get(f, ())) for f in FAMILIES])
def test_forward_gradient_and_graph(models, family):
    net, x = build(ms, models, family), images(ms, family)
    logits = net(x).asnumpy()
    assert logits.shape == (x.shape[0], 1000)
    _, (of_x, of_weights) = gradient_of(net)(x)
    for gradients in (flat([of_x]), flat(of_weights)):
        assert np.isfinite(gradients).all()
        assert gradients.any()
    assert_agree(ms.jit(net, fullgraph=True)(x), logits)


@pytest.mark.parametrize("family", COMPARED)
def test_mindspores_checkpoint_gives_its_logits(models, saved_by_mindspore, family):
    net, x = models.model_entrypoint(FAMILIES[family].name)(num_classes=1000), images(ms, family)
    stored = ms.load_checkpoint(saved_by_mindspore / f"{family}.ckpt")
    assert ms.load_param_into_net(net, stored, strict_load=True) == ([], [])
    expected = np.load(saved_by_mindspore / f"{family}.npy")
    assert_agree(net(x), expected)
    # Or the comparison could miss a fault in the early layers.
    assert np.abs(net(-x).asnumpy() - expected).max() > 1e-2 * np.abs(expected).max()
    assert_agree(ms.jit(net, fullgraph=True, freeze=True)(x), expected)


@pytest.mark.parametrize("family", COMPARED)
def test_the_gradient_as_a_graph(models, family):
    gradient, x = gradient_of(build(ms, models, family)), images(ms, family)
    (_, (of_x, of_weights)), compiled = gradient(x), ms.jit(gradient, fullgraph=True)(x)[1]
    for found, expected in (
        (flat(compiled[:1]), flat([of_x])),
        (flat(compiled[1]), flat(of_weights)),
    ):
        # Rounding can tip a ReLU or a maximum the other way, so single elements may differ.
        assert np.linalg.norm(found - expected) <= 1e-2 * np.linalg.norm(expected)
