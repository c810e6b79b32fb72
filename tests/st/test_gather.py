import ml_dtypes
import numpy as np
import pytest

import msops as ms
from msops import ops
from tests.st.glue import assert_equal, case, compiled, floats, run, standard_tests
from tests.st.sliding import Net

X = floats(2, 3, 2)
INDICES = np.array([[2, -1], [0, -2]], np.int32)
PICKS = np.array([[[2], [-1], [0], [0]], [[1], [0], [-3], [1]]])  # Shorter than X on the last axis.


def sources(shape, indices, axis, batch_dims=0):
    """Gather's output shape, and for each of its positions the one that it reads."""
    out = shape[:axis] + indices.shape[batch_dims:] + shape[axis + 1 :]
    end = axis + indices.ndim - batch_dims
    return out, [
        (p, (*p[:axis], indices[p[:batch_dims] + p[axis:end]], *p[end:])) for p in np.ndindex(out)
    ]


def element_sources(index, dim):
    return index.shape, [(p, (*p[:dim], index[p], *p[dim + 1 :])) for p in np.ndindex(index.shape)]


def picked(x, shape_and_pairs):
    y = np.zeros(shape_and_pairs[0], x.dtype)
    for target, source in shape_and_pairs[1]:
        y[target] = x[source]
    return y


def scattered(dy, shape, shape_and_pairs):
    dx = np.zeros(shape, dy.dtype)
    for target, source in shape_and_pairs[1]:
        dx[source] += dy[target]
    return dx


def gather_case(name, indices, axis, batch_dims=0):
    return case(
        name,
        lambda x, i: ops.Gather(batch_dims)(x, i, axis),
        lambda x, i: picked(x, sources(x.shape, i, axis, batch_dims)),
        X,
        indices,
    )


TestGather = standard_tests(
    [
        gather_case("first axis", np.array([1, -1, 0]), 0),
        gather_case("middle axis", INDICES, 1),
        gather_case("index of rank 0", np.array(-1), 2),
        gather_case("batch_dims", INDICES, 1, 1),
        gather_case("batch_dims before the axis", INDICES % 2, 2, 1),
        case(
            "GatherGrad",
            lambda dy, i: ops.GatherGrad(1)(dy, i, 1, X.shape),
            lambda dy, i: scattered(dy, X.shape, sources(X.shape, i, 1, 1)),
            floats(2, 2, 2),
            INDICES,
        ),
        case(
            "GatherD",
            lambda x, i: ops.GatherD()(x, -2, i),
            lambda x, i: picked(x, element_sources(i, 1)),
            X,
            PICKS,
        ),
        case(
            "GatherDGradV2",
            lambda x, i, dy: ops.GatherDGradV2()(x, 1, i, dy),
            lambda x, i, dy: scattered(dy, x.shape, element_sources(i, 1)),
            X,
            PICKS,
            floats(2, 4, 1),
        ),
    ]
)


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, ml_dtypes.bfloat16, np.complex128])
def test_values_written_out(dtype, backend, mode):
    x, indices = np.array([[0, 1], [2, 3]]).astype(dtype), np.array([[1, -2]])
    assert_equal(run(lambda x, i: x.gather(i[0], 0), x, indices), x[::-1], dtype)
    assert_equal(run(lambda x, i: x.gather(0, i), x, indices), np.array([[2, 1]]).astype(dtype))


@pytest.mark.parametrize("index", [3, -4, 1 << 32, -(1 << 63)])
def test_an_index_out_of_range(index, backend, mode):
    indices = np.array([0, index])
    phrase = rf"For 'Gather', the 'input_indices' should be in the range \[-3, 3\).* {index}\."
    with pytest.raises(RuntimeError, match=phrase):
        run(lambda x, i: ops.gather(x, i, 1), X, indices).asnumpy()
    with pytest.raises(RuntimeError, match=phrase):
        run(lambda dy, i: ops.GatherGrad()(dy, i, 0, (3,)), floats(2), indices).asnumpy()
    with pytest.raises(RuntimeError, match="For 'GatherD', the 'index' should be in the range"):
        run(lambda x, i: ops.gather_d(x, 0, i), floats(3), indices).asnumpy()


def test_empty_inputs(backend, mode):
    nothing = np.zeros(0, np.int64)
    assert run(lambda x, i: ops.gather(x, i, 1), X, nothing).shape == (2, 0, 2)
    assert_equal(run(lambda dy, i: ops.GatherGrad()(dy, i, 0, (2,)), floats(0), nothing), [0, 0])
    with pytest.raises(RuntimeError, match="in the range"):
        run(lambda x, i: ops.gather(x, i, 0), floats(0), np.array([0])).asnumpy()


def test_repeats_of_a_half_type_add_up_in_float32(backend):
    dy, indices = np.ones(4096, np.float16), np.zeros(4096, np.int64)
    assert_equal(ops.GatherGrad()(dy, indices, 0, (2,)), [4096, 0], np.float16)


def test_indices_from_unique(backend, mode):
    net = Net(lambda x, i: ops.gather(x, ops.Unique()(i)[0], 0).sum(0))
    x = np.array([[1, 2], [10, 20], [100, 200]], np.float32)
    for indices, total, used in [([2, 2, 0], 101, [1, 0, 1]), ([1, 1, 1], 10, [0, 1, 0])]:
        assert_equal(compiled(net, x, indices), [total, 2 * total])
        assert_equal(compiled(ms.grad(net), x, indices), np.transpose([used, used]))


def whole_numbers(random, shape):
    """Values whose sums are exact in any order."""
    return random.integers(-99, 99, shape).astype(np.float32)


def test_random_gathers(backend):
    random = np.random.default_rng(2)
    for _ in range(40):
        shape = tuple(random.choice([1, 2, 3, 4, 9], random.integers(1, 4)).tolist())
        axis = int(random.integers(len(shape)))
        batch_dims = int(random.integers(axis + 1))
        picks = shape[:batch_dims] + tuple(random.integers(0, 5, random.integers(3)))
        indices = random.integers(-shape[axis], shape[axis], picks, random.choice(["i4", "i8"]))
        x, pairs = np.flip(whole_numbers(random, shape)), sources(shape, indices, axis, batch_dims)
        assert_equal(ops.gather(x, indices, axis, batch_dims), picked(x, pairs))
        dy = whole_numbers(random, pairs[0])
        dx = ops.GatherGrad(batch_dims)(dy, indices, axis, shape)
        assert_equal(dx, scattered(dy, shape, pairs))


def test_random_element_picks(backend):
    random = np.random.default_rng(3)
    for _ in range(30):
        shape = tuple(random.integers(1, 6, random.integers(1, 5)).tolist())
        dim = int(random.integers(len(shape)))
        picks = [random.integers(1, 8 if i == dim else n + 1) for i, n in enumerate(shape)]
        index = random.integers(-shape[dim], shape[dim], picks)
        x, dy = whole_numbers(random, shape), whole_numbers(random, picks)
        pairs = element_sources(index, dim)
        assert_equal(ops.gather_d(x, dim, index), picked(x, pairs))
        assert_equal(ops.GatherDGradV2()(x, dim, index, dy), scattered(dy, shape, pairs))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: ops.gather(X, X, 0), TypeError, "'input_indices'"),
        (lambda: ops.gather(X, INDICES, 3), ValueError, "'axis'"),
        (lambda: ops.gather(X, INDICES, 0, 1), ValueError, "'batch_dims'"),
        (lambda: ops.gather(X, INDICES[:1], 1, 1), RuntimeError, "batch sizes"),
        (lambda: ops.gather(np.ones(()), INDICES, 0), ValueError, "rank 1 or more"),
        (lambda: ops.gather_d(X, 1, INDICES), ValueError, "rank 3"),
        (lambda: ops.gather_d(X, 0, PICKS), ValueError, "no longer"),
        (lambda: ops.GatherGrad()(X, INDICES, 1, X.shape), ValueError, "'dout'"),
    ],
)
def test_bad_input(call, error, text):
    with pytest.raises(error, match=text):
        call()
