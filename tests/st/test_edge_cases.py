"""Small inputs on which other libraries have gone wrong."""

from functools import partial
from math import inf, nan
from typing import Any, NamedTuple

import numpy as np
import pytest

import msops as ms
from msops import ops
from tests.st.sliding import Net, array, assert_close, counting, gradients

pytestmark = pytest.mark.usefixtures("backend", "mode")


class Case(NamedTuple):
    function: Any
    inputs: list
    y: np.ndarray
    tolerance: float = 0
    dy: Any = None  # 1, 2, 3, ... if not given.
    grads: Any = ()  # For the leading inputs.


def backwards(values):
    """The same values in memory that runs the other way."""
    return np.flip(np.flip(values).copy())


CASES = {
    "ceil_mode drops a window that starts in the end padding": Case(
        partial(ops.max_pool2d, kernel_size=(2, 3), stride=2, padding=1, ceil_mode=True),
        [array((1, 1, 3, 6), [-3, -10, -9, -12, -2, -18, -7, -16, -6, -14, -5, -1, -4, -13,
            -11, -8, -17, -15])],
        array((1, 1, 2, 4), [-3, -9, -2, -18, -4, -6, -1, -1]),
        grads=[[1, 0, 2, 0, 3, 4, 0, 0, 6, 0, 0, 15, 5, 0, 0, 0, 0, 0]],
    ),
    "the overhang of ceil_mode is not counted": Case(
        partial(ops.avg_pool2d, kernel_size=3, stride=2, padding=1, ceil_mode=True,
                count_include_pad=True),
        [array((1, 1, 4, 4), [8, 4, 2, 5, 4, 6, 9, 3, 8, 2, 4, 8, 3, 7, 5, 5])],
        array((1, 1, 3, 3), [2.4444444, 3.2222222, 1.3333333, 3.3333333, 5.4444444,
              2.6666667, 1.6666667, 2.8333333, 1.25]),
        tolerance=1e-05,
        grads=[[0.1111111, 0.3333333, 0.2222222, 0.7222222, 0.5555556, 1.3333333, 0.7777778,
                2.2777778, 0.4444444, 1, 0.5555556, 1.5555556, 1.6111111, 3.5, 1.8888889,
                5.1388889]],
    ),
    "divisor_override beats count_include_pad": Case(
        partial(ops.avg_pool3d, kernel_size=2, stride=2, padding=1,
                count_include_pad=False, divisor_override=5),
        [array((1, 1, 2, 2, 3), [9, 8, 8, 5, 9, 9, 2, 2, 3, 5, 8, 5])],
        array((1, 1, 2, 2, 2), [1.8, 3.2, 1, 3.6, 0.4, 1, 1, 2.6]),
        tolerance=1e-05,
        grads=[[0.2, 0.4, 0.4, 0.6, 0.8, 0.8, 1, 1.2, 1.2, 1.4, 1.6, 1.6]],
    ),
    "NaN wins from any position": Case(
        partial(ops.max_pool2d, kernel_size=2, stride=2),
        [array((1, 1, 2, 10), [nan, 7, 1, nan, 8, 2, inf, 3, 4, 6, 2, 3, 9, 5, nan, 6, 1, nan,
            5, 2])],
        array((1, 1, 1, 5), [nan, nan, nan, nan, 6]),
        grads=[[1, 0, 0, 2, 0, 0, 0, 0, 0, 5, 0, 0, 0, 0, 3, 0, 0, 4, 0, 0]],
    ),
    "a window of -inf routes to its first real cell": Case(
        partial(ops.max_pool2d, kernel_size=3, stride=2, padding=1),
        [np.full((1, 1, 3, 4), -inf, np.float32)],
        array((1, 1, 2, 2), [-inf, -inf, -inf, -inf]),
        grads=[[1, 2, 0, 0, 3, 4, 0, 0, 0, 0, 0, 0]],
    ),
    "ties go to the first in row-major order, whatever the strides": Case(
        partial(ops.max_pool2d, kernel_size=2, stride=1),
        [np.asfortranarray(array((1, 1, 3, 4), [1, 5, 5, 0, 5, 2, 5, 5, 5, 5, 3, 5]))],
        array((1, 1, 2, 3), [5, 5, 5, 5, 5, 5]),
        grads=[[0, 3, 3, 0, 4, 0, 11, 0, 0, 0, 0, 0]],
    ),
    "a dilated window keeps its spacing in the padding": Case(
        partial(ops.max_pool2d, kernel_size=2, stride=1, padding=1, dilation=2),
        [array((1, 1, 4, 4), [-1, -9, -2, -12, -7, -16, -5, -14, -3, -11, -4, -10, -8, -13, -6,
            -15])],
        array((1, 1, 4, 4), [-16, -5, -14, -5, -9, -1, -9, -2, -13, -5, -13, -5, -11, -3,
              -10, -4]),
        grads=[[6, 12, 8, 0, 0, 1, 28, 3, 14, 13, 16, 15, 0, 20, 0, 0]],
    ),
    "a float16 sum may pass the greatest float16": Case(
        partial(ops.avg_pool2d, kernel_size=48),
        [np.full((1, 2, 48, 48), 37, np.float16)],
        array((1, 2, 1, 1), [37, 37], np.float16),
    ),
    "a long sum stays accurate with channels last": Case(
        partial(ops.avg_pool2d, kernel_size=512, data_format="NHWC"),
        [np.full((1, 512, 512, 2), 0.1, np.float32)],
        array((1, 1, 1, 2), [0.1, 0.1]),
        tolerance=1e-06,
    ),
    "one channel, last, with padding on one axis": Case(
        partial(ops.conv2d, pad_mode="pad", padding=(0, 1), data_format="NHWC"),
        [array((1, 3, 3, 1), [4, -2, 4, 1, 2, -3, 1, 3, 4]),
         array((2, 2, 3, 1), [3, 4, -3, 3, -1, 2, -2, -4, -4, 4, 4, -2])],
        array((1, 2, 3, 2), [25, -8, -13, 2, 19, -16, 3, -14, 28, 10, -1, 36]),
        tolerance=0.0001,
        dy=[1, -1, -2, 3, 2, -2, -1, 1, 3, 3, -1, 2],
        grads=[[-4, -9, 10, -4, 8, -53, 26, 10, 9],
               [-11, 24, -21, 2, -5, 17, 23, -17, 7, 8, 29, 4]],
    ),
    "an empty batch has zero weight gradients": Case(
        partial(ops.conv2d),
        [array((0, 2, 5, 4), []),
         array((3, 2, 2, 2), [-4, -3, -3, -1, -2, 2, -1, -2, 4, 2, 2, 2, -2, 4, -4, -2, -3, -4,
            4, -4, -1, 3, 2, 3]),
         array((3,), [-4, -1, -4])],
        array((0, 3, 4, 3), []),
        grads=[[],
               [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
               [0, 0, 0]],
    ),
    "same mode puts the odd pad at the end": Case(
        partial(ops.conv2d, stride=(2, 1), pad_mode="same"),
        [array((1, 1, 5, 4), [-3, 3, -4, 1, -4, -2, 4, -2, -2, -4, 3, -3, -1, -4, -4, 3, -4,
            -1, -1, -3]),
         array((1, 1, 4, 2), [2, 2, 4, -3, 4, -4, -3, 1])],
        array((1, 1, 3, 4), [-27, 15, -7, 5, 15, -19, -3, 5, -23, -17, 3, -6]),
        tolerance=0.0001,
        dy=[3, 3, 2, -2, 1, 3, 1, -2, 2, -2, 2, -2],
        grads=[[12, 3, -1, -14, 14, 8, 4, -18, -5, 3, -8, -3, 8, 8, -8, -12, 5, -22, 14, -7],
               [-10, 14, -17, -5, -29, -11, -8, -16]],
    ),
    "cells that no strided window reaches get no gradient": Case(
        partial(ops.conv2d, stride=2, groups=2),
        [array((1, 2, 5, 5), [-2, -2, 4, 2, 2, -1, -2, 3, 4, -3, -3, -2, -1, -2, -1, 4, -2, 4,
            1, -2, 4, -1, 3, -2, 4, 2, 4, -4, -4, -4, 1, -1, 4, -3, -3, 3, -2, 2, -2, 1, -4, 2, 4,
            2, 4, 3, 1, 4, -1, -3]),
         array((4, 1, 2, 2), [1, 2, -3, -3, 2, -1, -1, 3, 2, 4, -3, 3, 1, -4, -4, -2])],
        array((1, 4, 2, 2), [3, -13, -13, -20, -7, 15, -14, -1, 14, -45, 16, -10, -16, 2,
              23, -10]),
        tolerance=0.0001,
        dy=[2, -2, 1, 3, -2, -2, 3, -1, 3, -1, 2, -2, 2, 3, -1, 2],
        grads=[[-2, 6, -6, -2, 0, -4, -12, 8, 0, 0, 7, -1, 1, 7, 0, -6, 6, -8, -12, 0, 0, 0, 0,
                0, 0, 8, 4, 1, -16, 0, -17, 5, -9, -9, 0, 3, 12, -2, -16, 0, -2, 8, -2, -10, 0, 0,
                0, 0, 0, 0],
               [-18, -16, 8, -11, -12, -4, 4, -11, 12, 16, -17, 0, -7, -6, 26, -9]],
    ),
    "negative and repeated indices into a reversed input": Case(
        partial(ops.gather, axis=0),
        [backwards(array((4, 2), [10, 11, 20, 21, 30, 31, 40, 41])),
         array((5,), [-1, 3, 0, -4, -3], np.int32)],
        array((5, 2), [40, 41, 40, 41, 10, 11, 10, 11, 20, 21]),
        grads=[[12, 14, 9, 10, 0, 0, 4, 6]],
    ),
    "a periodic window of length 1": Case(
        partial(ops.bartlett_window, periodic=True),
        [array((), [1], np.int32)],
        array((1,), [1]),
        tolerance=1e-07,
    ),
    "a window of length 0": Case(
        partial(ops.blackman_window, periodic=True),
        [array((), [0], np.int64)],
        array((0,), []),
        tolerance=1e-07,
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_edge_case(name):
    case = CASES[name]
    inputs = [ms.Tensor.from_numpy(x) for x in case.inputs]
    assert_close(Net(case.function)(*inputs), case.y, case.tolerance)
    if case.grads:
        dy = counting(case.y.shape) if case.dy is None else array(case.y.shape, case.dy)
        actual = gradients(case.function, inputs, ms.Tensor(dy))
        for i, expected in enumerate(case.grads):
            assert_close(actual[i], array(inputs[i].shape, expected), case.tolerance)


def test_an_inf_stays_in_its_windows_on_a_layer_wide_enough_for_winograd():
    plane = np.random.default_rng(0).integers(0, 3, (16, 16)).astype(np.float32)
    plane[6, 9] = inf
    taps = array((3, 3), [1, 2, 1, 3, 1, 2, 2, 1, 3])
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(plane, 1), (3, 3))
    expected = 64 * (windows * taps).sum((2, 3))
    assert np.isinf(expected).sum() == 9

    x, w = np.tile(plane, (1, 64, 1, 1)), np.tile(taps, (64, 64, 1, 1))
    y = Net(partial(ops.conv2d, pad_mode="pad", padding=1))(ms.Tensor(x), ms.Tensor(w))
    assert_close(y, np.tile(expected, (1, 64, 1, 1)), 2e-5 * expected[np.isfinite(expected)].max())


def test_a_stride_of_zero_is_refused():
    with pytest.raises(ValueError, match="'stride'"):
        Net(partial(ops.avg_pool2d, kernel_size=2, stride=0))(ms.Tensor(counting((1, 1, 4, 4))))


def test_a_window_size_is_not_cut_to_32_bits():
    with pytest.raises(ValueError, match="'kernel_size'"):
        Net(partial(ops.max_pool2d, kernel_size=2**32 + 2, stride=1))(
            ms.Tensor(counting((1, 1, 4, 4)))
        )


def test_a_gather_index_wraps_only_once():
    x, indices = ms.Tensor(counting((2, 3))), ms.Tensor([0, -4], ms.int32)
    with pytest.raises(RuntimeError, match="the 'input_indices' should be in the range"):
        Net(partial(ops.gather, axis=1))(x, indices).asnumpy()
