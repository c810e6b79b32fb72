import pickle

import ml_dtypes
import numpy as np
import pytest

import msops as ms
from msops import Parameter, Tensor


def test_the_constructor_copies_and_from_numpy_shares():
    array = np.zeros((2, 3), np.float32)
    copied, shared = Tensor(array), Tensor.from_numpy(array.T)
    array[0, 1] = 5
    assert not copied.asnumpy().any()
    assert shared.strides == (4, 12)
    shared.asnumpy()[0, 0] = 7
    assert (shared.tolist()[1][0], array[0, 0]) == (5, 7)


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1.5, ms.float32),
        ([1, 2], ms.int64),
        (True, ms.bool_),
        (np.float64(1), ms.float64),
        (np.zeros(1, ">i2"), ms.int16),
        (np.zeros(1, ml_dtypes.bfloat16), ms.bfloat16),
    ],
)
def test_default_dtypes(data, dtype):
    assert Tensor(data).dtype is dtype


@pytest.mark.parametrize("data", ["text", [[1], [1, 2]], [None], np.zeros(1, "M8[s]")])
def test_data_that_is_not_numeric_is_refused(data):
    with pytest.raises(TypeError, match="For 'Tensor', the 'input_data' must be"):
        Tensor(data)


@pytest.mark.parametrize("name", ["float32", "bfloat16"])
def test_dlpack_shares_memory_with_pytorch(name):
    torch = pytest.importorskip("torch")
    ours = Tensor([1.0, 2.0], getattr(ms, name))
    theirs = torch.from_dlpack(ours)
    back = Tensor.from_dlpack(theirs)
    theirs[0] = 3
    assert theirs.dtype == getattr(torch, name)
    assert back.dtype is ours.dtype
    assert ours.tolist() == back.tolist() == [3, 2]


def test_a_placeholder_has_no_data():
    placeholder = Tensor(shape=[None, 3], dtype=ms.float32)
    assert placeholder.shape == (-1, 3)
    with pytest.raises(ValueError, match="holds no data"):
        ms.ops.relu(placeholder)


def test_parameters_pickle_and_keep_their_shape():
    parameter = pickle.loads(pickle.dumps(Parameter([1.0, 2.0], "w", requires_grad=False)))
    assert (parameter.name, parameter.requires_grad, parameter.tolist()) == ("w", False, [1, 2])
    with pytest.raises(ValueError, match=r"'data' must be of shape \(2,\)"):
        parameter.set_data(Tensor([1.0]))


def test_a_refused_setting_changes_nothing():
    with pytest.raises(ValueError, match="'device_target' must be one of 'CPU', 'GPU'"):
        ms.set_context(mode=ms.GRAPH_MODE, device_target="TPU")
    assert ms.get_context("mode") == ms.PYNATIVE_MODE


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: x + 2**70, ValueError, "range of Int64"),
        (lambda x: x < 2**63, ValueError, "'Less', the 'number'"),
        (lambda x: x * 1.0 * 10**400, ValueError, "range of Float32"),
        (lambda x: ms.Tensor([1, 2**70]), TypeError, "beyond 64 bits"),
        (lambda x: x[(None,) * 70], ValueError, "at most, but got rank 71"),
        (lambda x: x[:0].reshape(0, 2**70), MemoryError, "For 'Reshape'"),
        (lambda x: x.broadcast_to((2**40, 2**40, 2)), MemoryError, "For 'BroadcastTo'"),
        (lambda x: x[[[0], [0, 1]]], IndexError, "different lengths"),
        (lambda x: ms.ops.arange(2**70, 2**70 + 2), ValueError, "64-bit ints"),
        (lambda x: ms.ops.hamming_window(3, alpha=10**400), ValueError, "'alpha'"),
    ],
)
def test_absurd_arguments_are_named(call, error, text):
    with pytest.raises(error, match=text):
        call(ms.Tensor([1, 2]))
