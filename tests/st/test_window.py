import ml_dtypes
import numpy as np
import pytest

import msops as ms
from msops import ops
from tests.st.glue import assert_equal, assert_near, compiled, run
from tests.st.sliding import Net

FUNCTIONS = [
    (ops.bartlett_window, np.bartlett),
    (ops.blackman_window, np.blackman),
    (ops.hamming_window, np.hamming),
    (ops.hann_window, np.hanning),
]
each_function = pytest.mark.parametrize(
    ("window", "oracle"), FUNCTIONS, ids=[window.__name__ for window, _ in FUNCTIONS]
)


@pytest.mark.parametrize(
    ("op", "length", "expected"),
    [
        (ops.BartlettWindow(), 4, [0, 0.5, 1, 0.5]),
        (ops.BartlettWindow(False), 4, [0, 2 / 3, 2 / 3, 0]),
        (ops.BlackmanWindow(), 4, [0, 0.34, 1, 0.34]),
        (ops.BlackmanWindow(False), 4, [0, 0.63, 0.63, 0]),
        (ops.HammingWindow(), [3], [0.08, 0.77, 0.77]),
        (ops.HammingWindow(False, 2, 0.5), [3], [1.5, 2.5, 1.5]),
    ],
    ids=str,
)
def test_values_written_out(op, length, expected, backend, mode):
    y = run(op, np.array(length, np.int32))
    assert y.dtype is ms.float32
    assert_near(y, expected, 1e-7)


@each_function
def test_random_lengths(window, oracle, backend):
    for length in [2, 3, *np.random.default_rng(4).integers(4, 3000, 6)]:
        assert_near(window(length, False, dtype=ms.float64), oracle(length), 1e-14)
        assert_near(window(length, dtype=ms.float64), oracle(length + 1)[:-1], 1e-14)


@each_function
@pytest.mark.parametrize("periodic", [False, True])
def test_lengths_0_and_1(window, oracle, periodic, backend, mode):
    net = Net(lambda n: window(n, periodic, dtype=ms.float32))
    assert_equal(compiled(net, 0), [])
    assert_equal(compiled(net, 1), [1])


@pytest.mark.parametrize(("dtype", "step"), [(np.float16, 2**-10), (ml_dtypes.bfloat16, 2**-7)])
def test_rounds_once(dtype, step, backend):
    """Just over halfway between two values. Through float32 it would be a tie, and round down."""
    y = ops.hamming_window(2, True, 1 + step / 2 + 2**-40, 0, dtype=ms.pytype_to_dtype(dtype))
    assert_equal(y, [1 + step] * 2, dtype)


def test_the_length_comes_from_a_gather_and_the_window_feeds_operators(backend, mode):
    def energy(lengths, which, scale):
        return (ops.BartlettWindow(False)(ops.gather(lengths, which, 0)) * scale).square().sum()

    net, lengths, scale = Net(energy), np.array([3, 5, 9]), np.float32(2)
    net.set_inputs(ms.Tensor(lengths), ms.Tensor(shape=[None], dtype=ms.int64), ms.Tensor(scale))
    for which, squares in [(0, 1), (2, 2.75), (1, 1.5), (0, 1)]:
        assert_near(compiled(net, lengths, [which], scale), 4 * squares)
        assert_near(compiled(ms.grad(net, 2), lengths, [which], scale), 4 * squares)


def test_there_is_no_gradient(mode):
    with pytest.raises(RuntimeError, match="'BartlettWindow': it has no gradient"):
        ms.grad(Net(ops.BartlettWindow()))(ms.Tensor(4))


def test_vmap_over_equal_lengths():
    assert_near(ms.vmap(ops.bartlett_window)(ms.Tensor([2, 2])), [[0, 1], [0, 1]])


@pytest.mark.parametrize("length", [-1, 1_000_001])
def test_a_length_out_of_range(length, backend, mode):
    with pytest.raises(ValueError, match=f"'window_length'.*0 to 1000000, but got {length}"):
        run(ops.BlackmanWindow(), length)


def test_max_length_can_be_set():
    op = ops.BartlettWindow().add_prim_attr("max_length", 4)
    assert (op.max_length, op(ms.Tensor(4)).shape) == (4, (4,))
    with pytest.raises(ValueError, match="0 to 4"):
        op(ms.Tensor(5))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: ops.BartlettWindow(1), TypeError, "'periodic'"),
        (lambda: ops.BlackmanWindow(dtype=ms.int32), TypeError, "'dtype'"),
        (lambda: ops.HammingWindow(alpha="1"), TypeError, "'alpha'"),
        (lambda: ops.BartlettWindow()(ms.Tensor(3.0)), TypeError, "'window_length'"),
        (lambda: ops.BartlettWindow()(ms.Tensor([3, 4])), ValueError, "one element"),
        (lambda: ops.hann_window(3.0), TypeError, "'hann_window'"),
        (lambda: ops.hann_window(-3), ValueError, "'hann_window'"),
    ],
)
def test_bad_input(call, error, text):
    with pytest.raises(error, match=text):
        call()
