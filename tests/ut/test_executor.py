import tracemalloc

import numpy as np
import pytest

import msops as ms
from msops import Tensor, ops

POOL = ops.MaxPool(2, 2)


def pooled(x):
    n, c, h, w = x.shape
    return x.reshape(n, c, h // 2, 2, w // 2, 2).max(axis=(3, 5))


def image(size=4):
    return np.random.default_rng(0).standard_normal((2, 3, size, size)).astype(np.float32)


def test_each_run_reads_the_inputs_afresh(backend):
    x = image()
    executor = ms.prepare(POOL, x)
    np.testing.assert_array_equal(executor.run(), pooled(x))
    x *= -1
    np.testing.assert_array_equal(executor.run(), pooled(x))


def test_strided_and_swapped_buffers_go_through_the_workspace(backend):
    x = image().astype(">f4")[:, :, ::-1]
    canvas = np.zeros((2, 3, 2, 4), np.float32)
    ms.prepare(POOL, x, out=canvas[..., ::2]).run()
    np.testing.assert_array_equal(canvas[..., ::2], pooled(x))
    assert not canvas[..., 1::2].any()


def test_a_run_with_a_workspace_allocates_no_buffer():
    x, weight = image(128)[..., ::2], np.ones((8, 3, 3, 3), np.float32)
    executor = ms.prepare(ops.Conv2D(8, 3), x, weight)
    workspace = np.empty(executor.workspace_size + 1, np.uint8)[1:]
    ms.kernels.memory._idle.clear()  # Or a pooled buffer could hide an allocation.
    tracemalloc.start()
    try:
        y = executor.run(workspace)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8000 < x.nbytes
    np.testing.assert_allclose(y.asnumpy()[1, 7, 5, 6], x[1, :, 5:8, 6:9].sum(), atol=1e-5)


def test_operators_with_other_arguments_and_late_shapes():
    assert ms.prepare(ops.Gather(), Tensor([[1, 2]]), Tensor([1]), 1).run().tolist() == [[2]]
    assert ms.prepare(ops.Reshape(), Tensor([[1, 2]]), (2, 1)).run().tolist() == [[1], [2]]
    assert ms.prepare(ops.Unique(), Tensor([3, 3, 1])).run()[0].tolist() == [3, 1]
    length = np.array(3)
    window = ms.prepare(ops.BartlettWindow(periodic=False), length)
    assert window.run().tolist() == [0, 1, 0]
    length[...] = 900
    with pytest.raises(ValueError, match="as it was when prepared"):
        window.run()


def test_only_true_overlap_is_refused():
    memory = np.arange(32, dtype=np.float32).reshape(1, 1, 4, 8)
    x = memory[..., ::2]
    with pytest.raises(ValueError, match="'out' must be apart from the inputs"):
        ms.prepare(POOL, x, out=memory[..., :2, :2])
    assert ms.prepare(POOL, x, out=memory[..., :2, 1:4:2]).run().tolist() == [
        [[[10, 14], [26, 30]]]
    ]


@pytest.mark.parametrize(
    ("out", "error", "text"),
    [
        (np.zeros((2, 3, 2, 3), np.float32), ValueError, r"of shape \(2, 3, 2, 2\)"),
        (np.zeros((2, 3, 2, 2)), TypeError, "Float32, but got Float64"),
        (np.broadcast_to(np.float32(0), (2, 3, 2, 2)), ValueError, "writable"),
        (np.ndarray((2, 3, 2, 2), "f", bytearray(96), 0, (0, 16, 8, 4)), ValueError, "itself"),
    ],
)
def test_bad_outputs_are_refused(out, error, text):
    with pytest.raises(error, match=text):
        ms.prepare(POOL, image(), out=out)


def test_a_small_workspace_is_refused_before_anything_is_written():
    out = np.zeros((2, 3, 2, 2), np.float32)
    executor = ms.prepare(POOL, image()[..., ::-1], out=out)
    with pytest.raises(ValueError, match=f"at least {executor.workspace_size} bytes"):
        executor.run(bytearray(executor.workspace_size - 1))
    assert not out.any()


def test_an_input_that_needs_converting_is_read_at_each_run():
    x, y = np.array([1, 2], np.int32), np.array([0.5, 0.5], np.float32)
    executor = ms.prepare(ms.ops.Add(), x[::-1], y)
    x[...] = 10, 20
    assert executor.run(np.empty(executor.workspace_size, np.uint8)).tolist() == [20.5, 10.5]
    with pytest.raises(ValueError, match="overlaps"):
        ms.prepare(ms.ops.Add(), x, y, out=x.view(np.float32))
