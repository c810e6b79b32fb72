import pickle

import ml_dtypes
import numpy as np
import pytest

import msops as ms
from msops.bridges import aclnn
from msops.kernels.backend import select_backend
from tests.st.sliding import counting


def first_phase(**changes):
    arguments = {
        "x": np.full((1, 16, 4, 4, 4), 2, np.float32),
        "kernel_size": [4, 4, 4],
        "stride": [1, 1, 1],
        "padding": [0, 0, 0],
        "ceil_mode": False,
        "count_include_pad": False,
        "divisor_override": 0,
        "out": np.zeros((1, 16, 1, 1, 1), np.float32),
    }
    return aclnn.avg_pool3d_get_workspace_size(*(arguments | changes).values())


def workspace(size):
    """On a GPU it must be a CuPy array."""
    return select_backend(()).empty((size,), np.dtype(np.uint8))


def run(size, executor):
    aclnn.avg_pool3d(workspace(size) if size else None, size, executor)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_a_constant_volume_gives_its_constant(dtype, backend):
    out = ms.Tensor(np.zeros((1, 16, 1, 1, 1), dtype))
    run(*first_phase(x=ms.Tensor(np.full((1, 16, 4, 4, 4), 2, dtype)), out=out))
    assert out.asnumpy().ravel().tolist() == [2] * 16


@pytest.mark.parametrize("batch", [(), (2,)], ids=["rank 4", "rank 5"])
def test_strided_arrays_are_read_and_written_in_place_at_every_run(batch, backend):
    x = counting((*batch, 3, 4, 2, 8))[..., ::-2]
    canvas = np.full((*batch, 3, 2, 1, 4), -1, np.float32)
    prepared = first_phase(x=x, kernel_size=[2], stride=[], padding=[0], out=canvas[..., ::2])
    for _ in range(2):
        run(*prepared)
        means = x.reshape(*batch, 3, 2, 2, 1, 2, 2, 2).mean((-5, -3, -1))
        np.testing.assert_array_equal(canvas[..., ::2], means)
        assert (canvas[..., 1::2] == -1).all()
        x *= 3


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"count_include_pad": False}, [1.5, 3]),
        ({"count_include_pad": True}, [1, 3]),
        ({"count_include_pad": True, "ceil_mode": True}, [1, 3, 2]),
        ({"divisor_override": 2}, [1.5, 4.5]),
    ],
)
def test_divisors(options, expected, backend):
    out = np.zeros((1, 1, 1, len(expected)), np.float32)
    window = {"kernel_size": (1, 1, 3), "stride": np.array([2]), "padding": (0, 0, 1)}
    run(*first_phase(x=counting((1, 1, 1, 4)), out=out, **window, **options))
    np.testing.assert_allclose(out.ravel(), expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["x", "kernel_size", "stride", "padding", "out"])
def test_a_missing_argument_is_161001_whatever_else_is_wrong(name):
    with pytest.raises(aclnn.AclnnError, match=f"'{name}'") as caught:
        first_phase(**{name: None}, divisor_override=-1)
    assert caught.value.code == pickle.loads(pickle.dumps(caught.value)).code == 161001


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("x", np.ones((1, 16, 4, 4, 4), np.float64)),
        ("x", np.ones((4, 4, 4), np.float32)),
        ("x", [1.0]),
        ("kernel_size", []),
        ("kernel_size", [4, 4]),
        ("kernel_size", [4, 0, 4]),
        ("kernel_size", [4, 4, 5]),
        ("kernel_size", [4.0]),
        ("stride", [1, 1]),
        ("stride", [0]),
        ("padding", []),
        ("padding", [0] * 6),
        ("padding", [-1]),
        ("padding", [0, 3, 0]),
        ("ceil_mode", None),
        ("divisor_override", -1),
        ("out", np.zeros((1, 16, 1, 1, 1), np.float16)),
        ("out", np.zeros((16, 1, 1, 1), np.float32)),
        ("out", np.zeros((1, 16, 1, 1, 2), np.float32)),
        ("out", np.broadcast_to(np.float32(0), (1, 16, 1, 1, 1))),
    ],
)
def test_any_other_violation_is_161002(name, value):
    with pytest.raises(aclnn.AclnnError, match=f"the '{name}' must be") as caught:
        first_phase(**{name: value})
    assert caught.value.code == 161002


def test_an_output_inside_the_input_is_161002():
    x = np.ones((1, 16, 4, 4, 4), np.float32)
    with pytest.raises(aclnn.AclnnError, match="overlaps") as caught:
        first_phase(x=x, out=x[..., :1, :1, :1])
    assert caught.value.code == 161002


def test_a_bad_second_phase_is_161002_and_leaves_the_output_alone(backend):
    out = np.full((1, 32, 1, 1, 1), 7, np.float32)[:, ::2]  # Strided, so it needs a workspace.
    size, executor = first_phase(out=out)
    enough = workspace(size)
    for arguments in [
        (enough, size - 1, executor),
        (enough[1:], size, executor),
        (None, size, executor),
        (enough, size, None),
    ]:
        with pytest.raises(aclnn.AclnnError) as caught:
            aclnn.avg_pool3d(*arguments)
        assert caught.value.code == 161002
        assert (out == 7).all()
