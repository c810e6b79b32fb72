"""A write that pynative mode passes between a view and its base is repeated or refused."""

import numpy as np
import pytest

import msops as ms
from msops import Parameter, Tensor, ops


def to_a_view(x):
    y = x * 1
    y[0][1] = 9.0
    return y


def to_a_base(x):
    y = x * 1
    flat = y.reshape(-1)
    y[0, 1] = 9.0
    return flat * 1


def to_a_sibling(x):
    y = x * 1
    row, column = y[0], y.T[1]
    row[1] = 9.0
    return column


def to_a_view_of_a_constant(x):
    y = ops.zeros((2, 2))
    y[0][1] = x[0, 0]
    return y


SHARED_WRITES = [to_a_view, to_a_base, to_a_sibling, to_a_view_of_a_constant]
X = np.array([[1, 2], [3, 4]], np.float32)


@pytest.mark.parametrize("fn", SHARED_WRITES)
def test_jit_gives_way_to_pynative_mode(fn):
    with pytest.warns(ms.MsopsWarning, match=r"test_views\.py:\d+ needs the memory that a view"):
        assert ms.jit(fn)(X).tolist() == fn(Tensor(X)).tolist()


@pytest.mark.parametrize("fn", SHARED_WRITES)
def test_grad_and_vmap_refuse(fn):
    with pytest.raises(RuntimeError, match="between a view and its base"):
        ms.grad(fn)(X)
    with pytest.raises(RuntimeError, match="between a view and its base"):
        ms.vmap(fn)(X[None])


def test_writes_that_no_other_tensor_would_see_are_traced():
    def fn(x):
        y = (x * 1).reshape(-1)
        for i in range(1, 4):
            y[i] += y[i - 1]
        return y

    assert ms.jit(fn, fullgraph=True)(X).tolist() == [1, 3, 6, 10]
    assert ms.jit(ms.grad(fn), fullgraph=True)(X).tolist() == [[4, 3], [2, 1]]


def test_a_view_of_a_parameter_shares_its_writes():
    weight = Parameter(X)

    def write_through():
        weight[0][1] = 9.0

    def read_through():
        row = weight[1]
        ops.assign(weight, weight * 2)
        return row + 0

    with pytest.warns(ms.MsopsWarning):
        ms.jit(write_through)()
    with pytest.warns(ms.MsopsWarning):
        assert ms.jit(read_through)().tolist() == [6, 8]
    assert weight.tolist() == [[2, 18], [6, 8]]


def test_an_assigned_value_is_not_shared():
    source = Tensor([5.0, 6.0])

    def fn(x):
        y = ops.assign(x * 1, source)
        y[0] = 0.0
        return y * x

    assert ms.grad(fn)(Tensor([1.0, 1.0])).tolist() == [0, 6]
    assert source.tolist() == [5, 6]


def test_gradients_inside_a_graph_are_not_shared():
    def fn(x):
        first, second = ms.grad(ops.add, (0, 1))(x, x)
        first[0] = 0.0
        return first, second

    assert [y.tolist() for y in ms.jit(fn, fullgraph=True)(X[0])] == [[0, 1], [1, 1]]
