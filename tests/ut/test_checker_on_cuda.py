"""The checker passes correct operators of awkward kinds, and fails faults of size and of order."""

import itertools

import numpy as np
import pytest

import msops as ms
from msops.kernels import CudaKernel
from msops.testing import Sample, check_op

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal(40, np.float32)
numbers = itertools.count()


def operator(shape, dtype, reference, kernel, dtypes=(ms.float32,)):
    name = f"OnCuda{next(numbers)}"
    ms.register_infer_shape(name)(shape)
    ms.register_infer_type(name)(dtype)

    class Reference(ms.KernelMod):
        def launch(self, inputs, workspace, outputs):
            results = reference(*(x.astype(np.float64) for x in inputs))
            for output, result in zip(outputs, results, strict=True):
                output[...] = result

    ms.register_kernel(name, backend="reference", dtypes=ms.FLOATS)(Reference)
    ms.register_kernel(name, backend="cuda", dtypes=dtypes)(kernel)
    return type(name, (ms.ops.Primitive,), {})


def run(kind, *args, backends=("cuda-sim",), **options):
    report = check_op(
        kind, [Sample(kind(), *args)], backends=backends, raise_on_failure=False, **options
    )
    return type(report)(result for result in report if result.check != "docstring")


def result(report, check, backend="cuda-sim"):
    (found,) = [r for r in report if (r.check, r.backend) == (check, backend)]
    return found


def layer_norm(widest=0, **traits):
    """Its outputs are y, and the mean and 1 / deviation of each row as float32."""

    def shapes(op, x, gain):
        rows, width = ms.Validator(op.name).check_rank("x", x.shape, 2)
        ms.Validator(op.name).check_shape("gain", gain.shape, (width,))
        return x.shape, (rows, 1), (rows, 1)

    def dtypes(op, x, gain):
        check = ms.Validator(op.name)
        check.check_type_name("gain", gain.dtype, {ms.float32})
        return check.check_type_name("x", x.dtype, ms.FLOATS), ms.float32, ms.float32

    def reference(x, gain):
        mean, rstd = x.mean(1, keepdims=True), (x.var(1, keepdims=True) + 1e-5) ** -0.5
        return (x - mean) * rstd * gain, mean, rstd

    class Kernel(CudaKernel):
        file = "layer_norm.cu"

        def resize(self, inputs, outputs):
            x, macros = inputs[0], {"WIDEST": widest}
            self.run = self.plan("normalize", x.dtype, grid=x.shape[0], block=64, defines=macros)

        def launch(self, inputs, workspace, outputs):
            self.run(*inputs, *outputs, inputs[0].shape[1])

    def bprop(op, x, gain, out, dout, needs):
        (_, mean, rstd), dy = out, dout[0]
        unit, scaled = (x - mean) * rstd, dy * gain
        dx = rstd * (scaled - scaled.mean(1, True) - unit * (scaled * unit).mean(1, True))
        return dx.astype(x.dtype), (dy * unit).sum(0).astype(gain.dtype)

    kind = operator(shapes, dtypes, reference, Kernel, {ms.float32, ms.float16})
    ms.register_bprop(kind.__name__)(bprop)
    ms.register_traits(kind.__name__, **traits)
    return kind


ROWS, GAIN = RANDOM.standard_normal((3, 70), np.float32), RANDOM.random(70, np.float32)


def test_a_layer_norm_with_three_outputs_passes():
    report = run(layer_norm(no_gradient_outputs=(1, 2)), ROWS, GAIN)
    assert report.ok, report
    for check in ("every dtype", "large input", "repeatability", "gradient"):
        assert result(report, check).status == "passed"


def test_an_output_that_the_bprop_ignores_must_be_declared():
    (failure,) = run(layer_norm(), ROWS, GAIN, backends=[]).failures
    assert "gradient is wrong" in failure.message and "no_gradient_outputs" in failure.message


def test_a_position_that_does_not_exist_is_refused():
    kind = layer_norm(no_gradient_outputs=(1, 2, 3))
    assert (
        "but it has 3 outputs" in result(run(kind, ROWS, GAIN, backends=[]), "traits", "").message
    )
    with pytest.raises(TypeError, match="no_gradient_inputs"):
        ms.register_traits(kind.__name__, no_gradient_inputs=1)


def test_to_grad_a_declared_input_or_output_is_a_constant():
    norm = layer_norm(no_gradient_inputs=(1,), no_gradient_outputs=(1, 2))()
    with ms.use_backend("reference"):
        dx, dgain = ms.grad(lambda x, gain: norm(x, gain)[0] ** 2, (0, 1))(ROWS, GAIN)
        through_mean = ms.grad(lambda x: norm(x, GAIN)[1] * x)(ROWS)
    assert dx.asnumpy().any() and not dgain.asnumpy().any()
    np.testing.assert_allclose(through_mean.asnumpy(), ROWS * 0 + ROWS.mean(1)[:, None], 1e-5)


def test_the_second_tensor_grows_too():
    kind = layer_norm(widest=1024, no_gradient_outputs=(1, 2))
    failure = run(kind, ROWS, GAIN, dtypes=[ms.float32]).failures[0]
    assert failure.check == "large input"
    assert "axis 0 of input 1 and axis 1 of input 0 grown" in failure.message


def on_a_vector(function, reference=lambda x: x, only=None, source="at_size.cu"):
    def shape(op, x):
        check = ms.Validator(op.name)
        (size,) = check.check_shape("x", x.shape, (only or x.shape[0],)) or x.shape
        return (size,) if np.ndim(reference(X)) else (1,)

    class Kernel(CudaKernel):
        file = source

        def resize(self, inputs, outputs):
            self.workspace_size = 4
            self.run = self.plan(function, grid=-(-inputs[0].size // 256))

        def launch(self, inputs, workspace, outputs):
            workspace.fill(0), outputs[0].fill(0)
            self.run(inputs[0], outputs[0], workspace, inputs[0].size)

    return operator(shape, lambda op, x: x.dtype, lambda x: [reference(x)], Kernel)


def test_an_index_that_overflows_is_found():
    (failure,) = run(on_a_vector("overflows"), X).failures
    assert failure.check == "large input" and "overflow" in failure.message


def test_a_grid_over_its_limit_is_found_without_launching_it():
    class Kernel(CudaKernel):
        file = "at_size.cu"

        def resize(self, inputs, outputs):
            rows, width = inputs[0].shape
            self.run = self.plan("copy", grid=(1, rows), block=min(width, 256))

        def launch(self, inputs, workspace, outputs):
            self.run(inputs[0], outputs[0], None, inputs[0].size)

    def shape(op, x):
        ms.Validator(op.name).check_shape("x", x.shape, (x.shape[0], 20))
        return x.shape

    kind = operator(shape, lambda op, x: x.dtype, lambda x: [x], Kernel)
    (failure,) = run(kind, X.reshape(2, 20)).failures
    assert "cannot be launched with axis 0 of input 0 grown to 131,072" in failure.message


def test_large_input_is_no_pass_if_nothing_can_grow():
    assert result(run(on_a_vector("copy", only=X.size), X), "large input").status == "skipped"
    large = np.resize(X, 5000)
    assert result(run(on_a_vector("copy", only=5000), large), "large input").status == "passed"


def test_only_a_conversion_to_an_integer_may_lose_nan_and_that_is_noted():
    converted = result(run(on_a_vector("truncates", np.trunc), X, quick=True), "every element")
    assert converted.status == "passed" and "through an integer" in converted.message
    (failure,) = run(on_a_vector("drops_nan", lambda x: np.maximum(x, 0)), X, quick=True).failures
    assert "At nan it gives 0.0" in failure.message


def test_a_gap_in_the_simulator_is_no_failure_and_no_pass(tmp_path):
    (tmp_path / "k.cu").write_text("#include <cub/cub.cuh>")
    report = run(on_a_vector("k", source=tmp_path / "k.cu"), X)
    assert report.ok and report.summary.endswith("was not checked.")
    assert "lacks the header <cub/cub.cuh>" in result(report, "kernel").message


def total(x):
    return np.abs(x).sum()


@pytest.mark.parametrize(
    ("function", "reference"), [("adds_to_its_own", lambda x: x), ("counts", lambda x: sum(x > 0))]
)
def test_float_atomics_pass_where_order_cannot_change_the_bits(function, reference):
    report = run(on_a_vector(function, reference), X)
    assert report.ok and result(report, "repeatability").status == "passed"


def test_a_sum_by_float_atomics_must_say_that_it_is_not_repeatable():
    kind = on_a_vector("sums", total)
    (failure,) = run(kind, X).failures
    assert failure.check == "repeatability"
    assert "depend on the order" in failure.message and "repeatable=False" in failure.message
    ms.register_traits(kind.__name__, repeatable=False)
    report = run(kind, X)
    assert report.ok and result(report, "repeatability").status == "skipped"


def test_that_declaration_excuses_only_rounding():
    kind = on_a_vector("takes_a_slot")
    ms.register_traits(kind.__name__, repeatable=False)
    (failure,) = run(kind, X, quick=True).failures
    assert "are scheduled, and by more than rounding" in failure.message


def test_cuda_that_could_not_run_is_named_and_fails_only_if_strict(monkeypatch):
    def refuse(name):
        if name.startswith("cuda"):
            raise ms.BackendError("It needs Linux.")

    monkeypatch.setattr("msops.testing.subject.get_backend", refuse)
    kind = on_a_vector("copy")
    lenient, strict = run(kind, X), run(kind, X, strict=True)
    assert lenient.ok and [failure.message for failure in strict.failures] == ["It needs Linux."]
    assert lenient.summary.endswith(f"skipped. The CUDA of {kind.__name__} was not checked.")
    assert run(kind, X, backends=["cpu"], strict=True).summary.endswith(" skipped")
