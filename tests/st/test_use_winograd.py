"""`use_winograd` reaches kernels that were prepared under the other setting."""

import threading

import numpy as np
import pytest

import msops as ms
from msops import nn, ops
from tests.st.convolution_cases import Case

CASE = Case((2, 64, 28, 28), (64, 64, 3, 3), pads=1)


@pytest.fixture(autouse=True)
def _on_the_cpu(monkeypatch):
    monkeypatch.delenv("MSOPS_WINOGRAD", raising=False)
    with ms.use_backend("cpu"):
        yield


def integers(which):
    """A direct sum of small integers is exact, and Winograd's is not."""
    return [np.round(2 * array) for array in CASE.inputs(which)]


def convolve(x, weight):
    return ops.conv2d(x, weight, pad_mode="same")


def frozen_layer(x, weight):
    layer = nn.Conv2d(64, 64, 3, weight_init=ms.Tensor(weight))
    compiled = ms.jit(layer, freeze=True)
    return lambda: compiled(ms.Tensor(x)).asnumpy()


def compiled_function(x, weight):
    compiled = ms.jit(convolve)
    return lambda: compiled(ms.Tensor(x), ms.Tensor(weight)).asnumpy()


def pynative(x, weight):
    return lambda: convolve(x, weight).asnumpy()


def executor(x, weight):
    out = np.empty(CASE.y, np.float32)
    prepared = ms.prepare(ops.Conv2D(64, 3, pad_mode="same"), x, weight, out=out)

    def run():
        prepared.run(np.empty(prepared.workspace_size, np.uint8))
        return out

    return run


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("mode", [pynative, compiled_function, frozen_layer, executor])
def test_the_setting_is_read_at_each_launch(mode, first):
    inputs = integers("forward")
    expected = CASE.expected("forward", inputs)
    with ms.use_winograd(first):
        run = mode(*inputs)
    for enabled in (first, not first, first):
        with ms.use_winograd(enabled):
            got = run()
        np.testing.assert_allclose(got, expected, atol=0.01)
        assert np.array_equal(got, expected) != enabled


@pytest.mark.parametrize("which", ["input_grad", "filter_grad"])
def test_gradients_follow_it(which):
    inputs = integers(which)
    expected = CASE.expected(which, inputs)
    assert not np.array_equal(CASE.run(which, "first", inputs), expected)
    with ms.use_winograd(False):
        np.testing.assert_array_equal(CASE.run(which, "first", inputs), expected)


def test_explain_names_what_would_run():
    x, weight = integers("forward")
    assert "winograd" in str(ms.explain(convolve, x, weight))
    with ms.use_winograd(False):
        assert "winograd" not in str(ms.explain(convolve, x, weight))


def test_it_holds_for_the_calling_thread_only():
    inputs, elsewhere = integers("forward"), []

    def other_thread():
        with ms.use_backend("cpu"):
            elsewhere.append(pynative(*inputs)())

    with ms.use_winograd(False):
        thread = threading.Thread(target=other_thread)
        thread.start()
        thread.join()
    np.testing.assert_array_equal(elsewhere[0], pynative(*inputs)())


def test_the_environment_sets_the_default(monkeypatch):
    inputs = integers("forward")
    run, expected = pynative(*inputs), CASE.expected("forward", inputs)
    monkeypatch.setenv("MSOPS_WINOGRAD", "0")
    np.testing.assert_array_equal(run(), expected)
    with ms.use_winograd(True):
        assert not np.array_equal(run(), expected)
    monkeypatch.setenv("MSOPS_WINOGRAD", "off")
    with pytest.raises(ValueError, match="'MSOPS_WINOGRAD' must be 0 or 1"):
        run()


def test_it_takes_only_a_bool():
    with pytest.raises(TypeError, match="'enabled'"), ms.use_winograd("no"):
        pass
