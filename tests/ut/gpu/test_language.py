"""The simulator and a real GPU must give these same results."""

import numpy as np
import pytest

from msops.common import dtype as mstype
from msops.kernels.gpu.kernel import divider, record
from tests.ut.gpu.harness import run

HALVES = [mstype.float16, mstype.bfloat16]


def test_every_thread_of_a_3d_grid_runs_once(cuda):
    expected = np.indices((2, 3, 4, 2, 5, 7), np.int32).reshape(6, -1).T
    out = np.zeros(expected.shape, np.int32)
    (out,) = run(cuda, "coordinates", [], [out], grid=(4, 3, 2), block=(7, 5, 2))
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("block", [32, 96, 1024])
def test_a_reduction_through_shuffles_and_shared_memory(cuda, block):
    x = np.random.default_rng(0).integers(-99, 99, (3, 1500)).astype(np.float64)
    (sums,) = run(
        cuda, "row_sums", [x], [np.zeros(3)], 1500, template=[mstype.float64], grid=3, block=block
    )
    np.testing.assert_array_equal(sums, x.sum(axis=1))


def test_warp_operations(cuda):
    (out,) = run(cuda, "warp_operations", [], [np.zeros((7, 32), np.int32)])
    assert out.tolist() == [
        [me // 8 * 8 + 3 for me in range(32)],
        [me - 2 if me % 16 >= 2 else me for me in range(32)],
        [me + 3 if me % 8 < 5 else me for me in range(32)],
        [0x02020202] * 32,
        [1, 0, 3, 2] + [1] * 28,
        list(range(31, -1, -1)),
        [11] * 32,
    ]


@pytest.mark.parametrize("size", [100, 15000])
def test_dynamic_shared_memory_below_and_above_48_kb(cuda, size):
    x = np.arange(size, dtype=np.float32)
    (y,) = run(cuda, "reverse", [x], [np.zeros_like(x)], size, block=128, shared_bytes=x.nbytes)
    np.testing.assert_array_equal(y, x[::-1])


def convert(cuda, x, dtype):
    template = [mstype.as_dtype(x.dtype), dtype]
    y = np.zeros(x.shape, dtype.numpy)
    return run(cuda, "convert", [x], [y], x.size, template=template, grid=4, block=64)[0]


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_half_types_widen_exactly_and_round_once_to_even(cuda, dtype):
    every = np.arange(2**16, dtype=np.uint16).view(dtype.numpy)
    np.testing.assert_array_equal(convert(cuda, every, mstype.float32), every.astype(np.float32))

    count = int(np.isfinite(every[: 2**15].astype(np.float32)).sum())
    values = every[:count].astype(np.float64)
    values = np.append(values, 2 * values[-1] - values[-2])  # Where infinity begins.
    ties, below = (values[:-1] + values[1:]) / 2, np.arange(count)
    x = np.stack([values[:-1], np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)])
    bits = np.stack([below, below, below + below % 2, below + 1])
    y = convert(cuda, np.stack([x, -x]), dtype)
    np.testing.assert_array_equal(y.view(np.uint16), [bits, bits + 2**15])
    special = convert(cuda, np.array([np.nan, np.inf, 1e300, 5e-324]), dtype)
    np.testing.assert_array_equal(special.astype(np.float32), [np.nan, np.inf, np.inf, 0])


def test_subnormals_are_not_flushed(cuda):
    x = np.arange(2, 258, 2, dtype=np.int32).view(np.float32)
    (y,) = run(cuda, "halve", [x], [np.zeros_like(x)])
    np.testing.assert_array_equal(y.view(np.int32), np.arange(1, 129))


def test_a_misaligned_view_reaches_the_kernel_aligned(cuda):
    x, y = np.arange(129, dtype=np.float32), np.zeros(131, np.float32)
    (result,) = run(cuda, "halve", [x[1:]], [y[3:]])
    np.testing.assert_array_equal(result, x[1:] / 2)


@pytest.mark.parametrize("index", [mstype.int32, mstype.int64], ids=str)
def test_division_by_multiply_and_shift_is_exact(cuda, index):
    most = np.iinfo(index.numpy).max
    divisors = [1, 2, 3, 7, 64, 112, 641, 65537, most // 3, most // 2 + 2, most - 1, most]
    near = [n for d in divisors for n in (d - 1, d, most // d * d - 1, most // d * d)]
    rest = np.random.default_rng(0).integers(0, most, 64 - len(near)).tolist()
    x = np.array(near + rest, index.numpy)
    outputs = [np.zeros((12, 64), index.numpy) for _ in range(2)]
    divisions = record(np.int16(12), [divider(d, index) for d in divisors])
    results = run(cuda, "divide", [x], outputs, divisions, template=[index], block=64)
    np.testing.assert_array_equal(results, np.divmod(x, np.array(divisors)[:, None]))


@pytest.mark.parametrize(
    ("dtype", "m", "n"), [(HALVES[0], 16, 16), (HALVES[1], 32, 8), (HALVES[0], 8, 32)], ids=str
)
def test_tensor_core_tiles(cuda, dtype, m, n):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-8, 8, (m, 32)), rng.integers(-8, 8, (n, 32))
    inputs = [a.astype(dtype.numpy), b.astype(dtype.numpy)]
    (c,) = run(cuda, "multiply", inputs, [np.zeros((m, n), np.float32)], template=[dtype, m, n])
    np.testing.assert_array_equal(c, a @ b.T)
