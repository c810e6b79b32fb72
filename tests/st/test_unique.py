import numpy as np
import pytest

import msops as ms
from msops import ops
from tests.st.glue import assert_equal, compiled, run
from tests.st.sliding import Net


@pytest.mark.parametrize(
    ("dtype", "index_dtype"), [(np.int32, np.int32), (np.int64, np.int64), (np.float32, np.int32)]
)
def test_order_of_first_appearance(dtype, index_dtype, backend, mode):
    values, positions = run(ops.Unique(), np.array([5, 1, 5, 9, 1, 2], dtype))
    assert_equal(values, [5, 1, 9, 2], dtype)
    assert_equal(positions, [0, 1, 0, 2, 1, 3], index_dtype)


def test_one_graph_serves_every_length(backend, mode):
    net = Net(lambda x: ops.unique(x)[0] * 2)
    net.set_inputs(ms.Tensor(shape=[None], dtype=ms.int64))
    random = np.random.default_rng(5)
    for length in (4, 4, 0, 1, 30, 30):
        x = random.integers(0, 9, length)
        assert_equal(compiled(net, x), [2 * n for n in dict.fromkeys(x.tolist())])


def test_only_the_function_takes_any_rank():
    x = np.array([[3, 1], [1, 3]])
    assert_equal(ops.unique(x)[1], [[0, 1], [1, 0]])
    with pytest.raises(RuntimeError, match=r"'Unique'.*rank 1"):
        ops.Unique()(x)
