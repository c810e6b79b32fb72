"""What only a real GPU can show: that launches are asynchronous and keep to their stream."""

import numpy as np
import pytest

import msops as ms

pytestmark = pytest.mark.gpu

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def pad(x):
    return ms.ops.Pad(((1, 1), (1, 1)))(x)


def keep_busy(cupy):
    """Holds up the current stream for about half a second."""
    spin = cupy.RawKernel(
        """extern "C" __global__ void spin() {
            for (long long start = clock64(); clock64() - start < 1000000000;) {}
        }""",
        "spin",
    )
    spin((1,), (1,), ())


def test_host_inputs_and_scalars_reach_a_busy_stream_without_waiting(real_cupy):
    def work(x):
        return pad(x) * 2.0 + ms.Tensor(1.0)

    with ms.use_backend("cuda"), real_cupy.cuda.Stream(non_blocking=True) as stream:
        work(X).asnumpy()  # Loading a kernel may wait.
        keep_busy(real_cupy)
        x = X.copy()
        y = work(x)
        assert not stream.done
        x.fill(-1)  # The upload has taken its copy already.
        np.testing.assert_array_equal(y.asnumpy(), np.pad(X, 1) * 2 + 1)


@pytest.mark.parametrize("as_handle", [False, True])
def test_an_executor_launches_behind_the_work_of_the_given_stream(real_cupy, as_handle):
    x, y = real_cupy.zeros((2, 3), np.float32), real_cupy.zeros((4, 5), np.float32)
    executor = ms.prepare(ms.ops.Pad(((1, 1), (1, 1))), x, out=y)
    executor.run()
    x.fill(1)  # Loading a kernel may wait, and zeros would not load this one.
    real_cupy.cuda.Device().synchronize()
    with real_cupy.cuda.Stream(non_blocking=True) as stream:
        keep_busy(real_cupy)
        x.fill(3)
    executor.run(stream=stream.ptr if as_handle else stream)
    assert not stream.done
    stream.synchronize()
    np.testing.assert_array_equal(y.get(), np.pad(np.full((2, 3), 3), 1))


def test_cupy_arrays_pass_in_and_out_without_a_copy(real_cupy):
    x = real_cupy.asarray(X)
    assert ms.ops.reshape(x, (6,))._data.data.ptr == x.data.ptr
    y = pad(x)
    for shared in (real_cupy.asarray(y), real_cupy.from_dlpack(y)):
        assert shared.data.ptr == y._data.data.ptr


def test_pooling_and_convolution_reach_past_2_to_the_31_elements(real_cupy):
    if real_cupy.cuda.Device().mem_info[0] < 20 << 30:
        pytest.skip("it needs 20 GiB of device memory")
    x = real_cupy.zeros((1, 1, 1 << 16, (1 << 15) + 2), np.float16)
    x[0, 0, -1, -1] = 8
    weight = real_cupy.full((1, 1, 2, 2), 3, np.float16)
    for function, last in [
        (lambda: ms.ops.max_pool2d(x, 2), 8),
        (lambda: ms.ops.avg_pool2d(x, 2, 2), 2),
        (lambda: ms.ops.conv2d(x, weight, stride=2), 24),
    ]:
        y = real_cupy.asarray(function())
        assert (float(y[0, 0, -1, -1]), float(y.sum(dtype=np.float32))) == (last, last)
    dx = real_cupy.asarray(ms.ops.max_pool2d_grad(x, y, 2, 2, 0))
    assert dx[0, 0, -2:, -2:].tolist() == [[0, 0], [0, 24]]
