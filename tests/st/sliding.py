"""What the pooling and convolution tests share. Arrays are written channels-first."""

import math

import numpy as np

import msops as ms

FORMATS = {3: ("NCW", "NWC"), 4: ("NCHW", "NHWC"), 5: ("NCDHW", "NDHWC")}


class Net(ms.nn.Cell):
    """Any callable as a Cell, which graph mode compiles."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def construct(self, *inputs):
        return self.function(*inputs)


class Layout:
    def __init__(self, last):
        self.last = last

    def __repr__(self):
        return "last" if self.last else "first"

    def format(self, array):
        return FORMATS[array.ndim][self.last]

    def arrange(self, array):
        array = np.asarray(array)
        return np.moveaxis(array, 1, -1).copy() if self.last and array.ndim > 2 else array

    def tensors(self, *arrays):
        return [ms.Tensor(self.arrange(array)) for array in arrays]


LAYOUTS = [Layout(False), Layout(True)]


def array(shape, values, dtype=np.float32):
    return np.array(values, dtype).reshape(shape)


def counting(shape, dtype=np.float32):
    """1, 2, 3, ...: the `dy` of every case that has its gradients written out."""
    return np.arange(1, math.prod(shape) + 1).astype(dtype).reshape(shape)


def gradients(function, inputs, dy):
    return ms.ops.GradOperation(get_all=True, sens_param=True)(Net(function))(*inputs, dy)


def assert_close(tensor, expected, tolerance=1e-5):
    actual = tensor.asnumpy()
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(
        actual.astype(np.float64), expected.astype(np.float64), rtol=0, atol=tolerance
    )


def check_case(function, layout, inputs, y, grads):
    """Checks the value, and the gradients for a counting `dy`."""
    tensors = layout.tensors(*inputs)
    assert_close(Net(function)(*tensors), layout.arrange(y))
    actual = gradients(function, tensors, *layout.tensors(counting(y.shape)))
    for grad, expected, x in zip(actual, grads, inputs, strict=True):
        assert_close(grad, layout.arrange(array(x.shape, expected)))
