import numpy as np
import pytest

import msops as ms
from tests.st.glue import assert_equal, case, floats, standard_tests

X = floats(3, 2, 3)
INDICES, MASK = np.array([2, -1, 0]), np.array([True, False, True])


def written(x, key, value):
    y = x * 1
    y[key] = value
    return y


TestIndexing = standard_tests(
    [
        case("an element", lambda x: x[1, -1, 0], None, X),
        case("slices", lambda x: x[::-2, 1:, -2:7], None, X),
        case("None and ellipsis", lambda x: x[None, ..., None, 1], None, X),
        case("a bound from a size", lambda x: x[x.shape[0] // 2 :, 0], None, X),
        case("an index from a size", lambda x: x[x.shape[0] - 1], None, X),
        case("a list", lambda x: x[:, [1, 1, 0]], None, X),
        case("a tensor", lambda x, i: x[1:, :, i], None, X, INDICES),
        case("tensors apart", lambda x, i: x[i[:, None], :, i], None, X, INDICES),
        case("a mask", lambda x, m: x[m], None, X, MASK),
        case("a computed mask", lambda x: x[x > 0], None, X),
        case("write a slice", lambda x, v: written(x, np.s_[1:, 0], v), None, X, floats(3)),
        case("write by a mask", lambda x: written(x, x < 0, 0.5), None, X),
        case("write repeats", written, None, floats(3), INDICES, floats(3, seed=1)),
        case("iteration", lambda x: sum(row * i for i, row in enumerate(x)), None, X),
    ],
    static=["iteration"],
)


def random_key(random, shape):
    """Any mix of the kinds of index. NumPy refuses some, and then so must we."""
    key, axis = [], 0
    while axis < len(shape) and random.random() < 0.9:
        size, kind = shape[axis], random.integers(9)
        bound = lambda size=size: None if random.random() < 0.4 else random.integers(-size - 1, 6)  # noqa: E731
        if kind == 0:
            key.append([None, ..., True][random.integers(3)])
            axis -= 1
        elif kind == 1:
            key.append(int(random.integers(-size, size)))
        elif kind == 2:
            key.append(random.integers(-size, size, [(), (2,), (3, 1)][random.integers(3)]))
        elif kind == 3:
            key.append(random.integers(-size, size, 2).tolist())
        elif kind == 4:
            key.append(random.random(shape[axis : axis + random.integers(1, 3)]) < 0.4)
            axis += key[-1].ndim - 1
        else:
            key.append(slice(bound(), bound(), random.choice([1, 1, 2, -1, -3])))
        axis += 1
    return tuple(key)


@pytest.mark.parametrize("seed", range(4))
def test_random_keys_follow_numpy(seed):
    random = np.random.default_rng(seed)
    with ms.use_backend("reference"):
        for _ in range(150):
            shape = tuple(random.integers(1, 5, random.integers(5)).tolist())
            x, key = floats(*shape), random_key(random, shape)
            try:
                expected = x[key]
            except IndexError:
                with pytest.raises((IndexError, ValueError, RuntimeError), match="For '"):
                    ms.Tensor(x)[key]
                continue
            assert_equal(ms.Tensor(x)[key], expected)
            target, value, changed = ms.Tensor(x), floats(*expected.shape, seed=1), x.copy()
            target[key] = changed[key] = value
            assert_equal(target, changed)


def test_a_write_reaches_shared_memory():
    array = np.zeros((2, 3), np.float32)
    with ms.use_backend("reference"):
        x = ms.Tensor.from_numpy(array[:, ::-1])
        x[0, 0] = 1
        x[1][[1, 2]] = [2, 3]
    assert array.tolist() == [[0, 0, 1], [3, 2, 0]]


def test_a_write_may_read_its_own_target(backend):
    x = ms.Tensor([1, 2, 3, 4])
    x[1:] = x[:-1]
    assert_equal(x, [1, 1, 2, 3])


def test_a_write_does_not_change_what_the_tape_saved(backend):
    weight = ms.Tensor([2.0, 3.0])

    def function(x):
        y = x * weight
        weight[0] = 100
        return y

    assert_equal(ms.grad(function)(ms.Tensor([1.0, 1.0])), [2, 3])
    assert_equal(weight, [100, 3])


@pytest.mark.parametrize(
    ("key", "error", "text"),
    [
        (3, IndexError, r"range \[-3, 3\), but got 3"),
        ((0, -3), IndexError, r"range \[-2, 2\)"),
        ([0, 3], IndexError, r"range \[-3, 3\)"),
        ((INDICES, INDICES), IndexError, r"range \[-2, 2\)"),
        (INDICES + 1, RuntimeError, "For 'Gather'"),
        ((0, 0, 0, 0), IndexError, "3 axes"),
        ((..., ...), IndexError, "ellipsis"),
        (1.0, IndexError, "an int, a slice"),
        (X, IndexError, "Float32"),
        (MASK[:2], ValueError, r"'mask'.*\(3,\)"),
        (slice(0, 1, 0), ValueError, "'step'"),
        (slice(0.5), TypeError, "'slice'"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_bad_key_changes_nothing(key, error, text):
    x = ms.Tensor(X)
    with pytest.raises(error, match=text):
        x[key]
    with pytest.raises(error, match=text):
        x[key] = 0
    assert_equal(x, X)


def test_a_value_that_does_not_fit():
    with pytest.raises(ValueError, match=r"shape \(2,\) broadcasts"):
        ms.Tensor(X)[0, 0] = ms.Tensor([1, 2])
