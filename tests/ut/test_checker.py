"""Each planted bug must fail the checker, with a message that names its real cause."""

import itertools

import numpy as np
import pytest

import msops as ms
from msops import ops
from msops.testing import Sample, check_op

X = np.array([[1, -2, 3], [0.5, 0, -4]], np.float32)
DOUBLED = np.array([[2, -4, 6], [1, 0, -8]], np.float32)
numbers = itertools.count()


def double(inputs, outputs):
    outputs[0][...] = inputs[0] * 2


def plant(
    shape=lambda x: x.shape,
    dtype=lambda x: x.dtype,
    launch=double,
    bprop=lambda x, dout: dout * 2,
    strided=False,
    resize=lambda kernel, inputs: None,
    cpu=None,
    batching=None,
):
    """An operator that doubles its input, with some part swapped for a faulty one."""
    name = f"Planted{next(numbers)}"

    def init(self):
        ops.Primitive.__init__(self, name)

    def kernel(function):
        members = {
            "takes_strided_inputs": strided,
            "resize": lambda self, inputs, outputs: resize(self, inputs),
            "launch": lambda self, inputs, workspace, outputs: function(inputs, outputs),
        }
        return type("Kernel", (ms.KernelMod,), members)

    ms.register_infer_shape(name)(lambda op, x: shape(x))
    ms.register_infer_type(name)(lambda op, x: dtype(x))
    ms.register_kernel(name, backend="reference", dtypes=ms.FLOATS)(kernel(launch))
    if cpu:
        ms.register_kernel(name, backend="cpu", dtypes=ms.FLOATS)(kernel(cpu))
    if bprop:
        ms.register_bprop(name)(lambda op, x, out, dout, needs: (bprop(x, dout),))
    if batching:
        ms.register_batching(name)(lambda op, inputs, batched, size: batching(inputs[0]))
    return type(name, (ops.Primitive,), {"__init__": init})


def run(kind, expected=DOUBLED):
    samples = [Sample(kind(), X, expected=expected)]
    return check_op(kind, samples, backends=["cpu"], raise_on_failure=False)


def failures(report):
    return [failure for failure in report.failures if failure.check != "docstring"]


def write_transposed(inputs, outputs):
    outputs[0].reshape(-1)[...] = (inputs[0] * 2).T.ravel()


def change_input(inputs, outputs):
    inputs[0] *= 2
    outputs[0][...] = inputs[0]


def skip_last(inputs, outputs):
    outputs[0].reshape(-1)[:-1] = inputs[0].ravel()[:-1] * 2


def write_nan(inputs, outputs):
    outputs[0][...] = inputs[0] * inputs[0] * 2 / inputs[0]


def write_triple(inputs, outputs):
    outputs[0][...] = inputs[0] * 3


def alias_input(inputs, outputs):
    outputs[0] = inputs[0][...]


def alias_earlier_result(inputs, outputs, kept={}):  # noqa: B006
    buffer = kept.setdefault((inputs[0].shape, inputs[0].dtype), np.empty_like(inputs[0]))
    outputs[0] = np.multiply(inputs[0], 2, out=buffer)


def ignore_strides(inputs, outputs):
    outputs[0][...] = inputs[0].ravel(order="K").reshape(inputs[0].shape) * 2


def accumulate(inputs, outputs):
    outputs[0][...] += inputs[0] * 2


def overrun(inputs, outputs):
    double(inputs, outputs)
    flat = outputs[0].reshape(-1).view(np.uint8)
    np.lib.stride_tricks.as_strided(flat, (flat.size + 1,))[-1] = 1


def remember_size(kernel, inputs):
    size = vars(kernel).setdefault("size", inputs[0].size)
    kernel.launch = lambda inputs, _, outputs: outputs[0].put(range(size), inputs[0] * 2, "clip")


BUGS = {
    "wrong shape": ({"shape": lambda x: (*x.shape, 2)}, "InferShape gives the wrong shape"),
    "wrong dtype": ({"dtype": lambda x: ms.float64}, "InferType gives the wrong dtype"),
    "hard-coded dtype": ({"dtype": lambda x: ms.float32}, "InferType gives the wrong dtype"),
    "wrong layout": ({"launch": write_transposed}, "layout is not the declared one"),
    "transposed result": (
        {"launch": lambda inputs, outputs: double([inputs[0].T], outputs)},
        "layout is not the declared one",
    ),
    "changes an input": ({"launch": change_input}, "changes input 0"),
    "returns its input": ({"launch": lambda inputs, _: inputs[0]}, "returns input 0 itself"),
    "partly unwritten": ({"launch": skip_last}, "leaves 1 of the 6 values of output 0 unwritten"),
    "NaN": ({"launch": write_nan}, "computes NaN"),
    "untraceable bprop": (
        {"bprop": lambda x, dout: ms.Tensor(dout.asnumpy() * 2)},
        "bprop leaves the primitives",
    ),
    "bprop returns NumPy": (
        {"bprop": lambda x, dout: dout.asnumpy() * 2},
        "bprop leaves the primitives",
    ),
    "wrong values": ({"launch": write_triple}, "reference kernel computes wrong values"),
    "wrong values on cpu": ({"cpu": write_triple}, "cpu kernel computes wrong values"),
    "wrong gradient": ({"bprop": lambda x, dout: dout * 2.01}, "gradient is wrong"),
    "aliases an input": ({"launch": alias_input}, "shares memory with input 0"),
    "aliases a result": ({"launch": alias_earlier_result}, "shares memory with an earlier result"),
    "ignores strides": ({"launch": ignore_strides, "strided": True}, "ignores strides"),
    "hard-coded shape": ({"shape": lambda x: (2, 3)}, "InferShape hard-codes one shape"),
    "reads its output": ({"launch": accumulate}, "reads its output or workspace"),
    "overruns its output": ({"launch": overrun}, "writes outside output 0"),
    "stale after resize": ({"resize": remember_size}, "keeps something of its last shape"),
    "computes with -1": ({"shape": lambda x: tuple(map(abs, x.shape))}, "unknown size"),
    "wrong batching": ({"batching": lambda x: x[::-1] * 2}, "batching rule is wrong"),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught_and_named(bug):
    parts, cause = BUGS[bug]
    found = failures(run(plant(**parts)))
    assert found
    assert cause in found[0].message
    assert "x0 = np.array([" in found[0].reproduce


@pytest.mark.parametrize("bug", ["wrong shape", "wrong dtype", "hard-coded shape", "NaN"])
def test_some_bugs_show_even_without_expected_values(bug):
    parts, cause = BUGS[bug]
    assert cause.split()[-1] in failures(run(plant(**parts), expected=None))[0].message


def test_a_sound_operator_passes_and_what_was_not_checked_is_skipped():
    report = run(plant(bprop=None), expected=None)
    assert failures(report) == []
    status = {(result.check, result.backend): result for result in report}
    assert status["kernel", "reference"].status == "passed"
    for check, reason in [
        (("kernel", "cpu"), "no cpu kernel"),
        (("gradient", "reference"), "no bprop"),
        (("expected values", ""), "no sample gives"),
    ]:
        assert status[check].status == "skipped"
        assert reason in status[check].message


def test_the_docstring_is_checked_and_failures_raise():
    kind = plant()
    kind.__doc__ = "Doubles.\n\nExamples:\n    >>> 1 + 1\n    3\n"
    with pytest.raises(AssertionError, match=r"(?s)lacks the section 'Inputs:'.*1 \+ 1"):
        check_op(kind, [Sample(kind(), X)], backends=[])


def test_a_sample_without_an_expected_value_does_not_shift_the_blame_to_inference():
    kind = plant(**BUGS["transposed result"][0])
    samples = [Sample(kind(), X, expected=DOUBLED), Sample(kind(), np.ones((3, 5)))]
    (failure,) = failures(check_op(kind, samples, backends=[], raise_on_failure=False))
    assert "layout is not the declared one" in failure.message


def test_latex_in_a_docstring_that_is_not_raw_is_refused():
    kind = plant()
    kind.__doc__ = "Doubles.\n\n.. math:: \frac{x}{0.5}"
    with pytest.raises(AssertionError, match="as an escape"):
        check_op(kind, [Sample(kind(), X)], backends=[])


def test_the_case_to_reproduce_runs(capsys):
    sample = Sample(ops.MaxPool(2, strides=2), X.reshape(1, 1, 2, 3), expected=[[[[9]]]])
    (failure,) = check_op("MaxPool", [sample], backends=[], raise_on_failure=False).failures
    exec(failure.reproduce, {})
    assert capsys.readouterr().out == "[[[[1.]]]]\n"


def test_an_unknown_name_suggests_a_near_one():
    with pytest.raises(ValueError, match="such as MaxPool"):
        check_op("MaxPol")


def test_a_gradient_operator_with_no_primitive_is_reported_as_unchecked():
    helper = ms.OpSpec("Unlisted")
    ms.register_infer_shape("Unlisted")(lambda op, x: x.shape)
    ms.register_infer_type("Unlisted")(lambda op, x: x.dtype)
    kernel = type("Kernel", (ms.KernelMod,), {"launch": lambda _, xs, __, ys: double(xs, ys)})
    ms.register_kernel("Unlisted", backend="reference", dtypes=ms.FLOATS)(kernel)
    report = run(plant(bprop=lambda x, dout: ms.call(helper, dout)))
    (result,) = [result for result in report if result.check == "bprop operators"]
    assert result.status == "skipped"
    assert result.message.startswith("Unlisted ran only")


def test_the_case_for_a_wrong_gradient_takes_the_gradient(capsys):
    kind = plant(bprop=lambda x, dout: dout * 3)
    lines = failures(run(kind))[0].reproduce.splitlines()
    exec("\n".join(line for line in lines if not line.startswith("from ")), {kind.__name__: kind})
    assert capsys.readouterr().out == "[[3. 3. 3.]\n [3. 3. 3.]]\n"
