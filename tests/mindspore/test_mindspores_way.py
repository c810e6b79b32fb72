"""Gradients and checks that are written MindSpore's way, on both libraries."""

import importlib

import numpy as np
import pytest

from tests.mindspore.harness import floats, libraries

pytestmark = pytest.mark.mindspore


def cell_bprop(ms, x):
    class Rigged(ms.nn.Cell):
        def __init__(self):
            super().__init__()
            self.w = ms.Parameter(ms.Tensor(floats(3)), name="w")
            self.internal_params = [self.w]

        def construct(self, x, scale=3):
            return x * self.w * scale

        def bprop(self, x, scale, out, dout):
            return (dout * out * scale, None), {self.w: dout * x}

    cell = Rigged()
    return ms.grad(lambda x: cell(x) * x, 0, cell.w)(x)


def custom(ms, x):
    def exp(x):
        return np.exp(x)

    def bprop(x, out, dout):
        return (dout * out,)

    op = ms.ops.Custom(exp, lambda s: s, lambda t: t, "pyfunc", bprop)
    return ms.value_and_grad(lambda x: op(x))(x)


def vjp(ms, x):
    y, pull_back = ms.vjp(lambda a, b: (a * b, a + b), x, x * 2)
    return (*y, *pull_back(x, x * x))


def sens(ms, x):
    return ms.value_and_grad(lambda a: a * a, sens_param=True)(x, x * 3)


@pytest.mark.parametrize("case", [cell_bprop, custom, vjp, sens])
def test_gradients(case):
    theirs, ours = ([y.asnumpy() for y in case(ms, ms.Tensor(floats(3)))] for ms in libraries())
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)


CHECKS = """
v.check_value_type("a", 1, [int, float], "Op")
v.check_value_type("a", True, int, "Op")
v.check_isinstance("a", 1, str)
v.check_bool(1, "a", "Op")
v.check_string("b", ["a"], "a", "Op")
v.check_string(1, ["a"], "a", "Op")
v.check("a", 1, "b", 2, v.LT, "Op")
v.check("a", 1, "b", 2, v.EQ, "Op", TypeError)
v.check_number("a", 1, 0, v.LE, "Op")
v.check_int(1.0, 0, v.GE, "a", "Op")
v.check_equal_int(2, 2, "a", "Op")
v.check_positive_int(0, "a", "Op")
v.check_non_negative_int(0, "a", "Op")
v.check_positive_int_sequence([1, 0], "a", "Op")
v.check_positive_float(1, "a", "Op")
v.check_is_float(float("inf"), "a", "Op")
v.check_int_range(1, 1, 2, v.INC_LEFT, "a", "Op")
v.check_float_range(2.0, 1, 2, v.INC_LEFT, "a", "Op")
v.check_type_name("a", t.int32, [t.float32], "Op")
v.check_subclass("a", t.TensorType(t.int8), t.tensor_type, "Op")
v.check_subclass("a", t.int8, t.float_, "Op")
v.check_subclass("a", t.int8, t.number, "Op")
v.check_tensor_dtype_valid("a", t.TensorType(t.int8), t.int_type, "Op")
v.check_types_same_and_valid({"a": t.int8, "b": t.int16}, t.int_type, "Op")
[isinstance(x, k) for x in (t.int8, t.uint8, t.half, t.bfloat16) for k in (t.Int, t.Float)]
"""


@pytest.mark.parametrize("check", CHECKS.strip().splitlines())
def test_the_validator(check):
    def outcome(ms):
        try:
            return eval(
                check, {"v": importlib.import_module(f"{ms.__name__}._checkparam"), "t": ms.dtype}
            )
        except (TypeError, ValueError) as error:
            return type(error)

    theirs, ours = map(outcome, libraries())
    assert ours == theirs
