"""Every built-in operator has all its parts, and passes the checker that plugins pass."""

import pytest

import msops as ms
from msops.grad.registry import batching_rules, bprops
from msops.infer.convolution import CONV, CONV_FILTER_GRAD, CONV_INPUT_GRAD
from msops.infer.elementwise.chain import FUSED
from msops.infer.elementwise.record import records
from msops.infer.pooling import AVG_POOL, AVG_POOL_GRAD, MAX_POOL, MAX_POOL_GRAD, MAX_POOL_GRAD_GRAD
from msops.infer.registry import shape_rules, type_rules
from msops.infer.window import WINDOWS
from msops.kernels.gpu.backend import gpu_available
from msops.kernels.registry import supported_dtypes
from msops.ops import nonlinearity
from msops.ops.elementwise import special
from msops.testing.sample import is_built_in, primitives
from tests.checking import check

PRIMITIVES = [name for name, kind in primitives().items() if is_built_in(kind)]
REGISTERED = [name for name, rule in shape_rules.entries.items() if rule.__module__[:6] == "msops."]
ON_EVERY_BACKEND = (
    *MAX_POOL, *MAX_POOL_GRAD, *MAX_POOL_GRAD_GRAD, *AVG_POOL, *AVG_POOL_GRAD, *CONV,
    *CONV_INPUT_GRAD, *CONV_FILTER_GRAD, *WINDOWS, "Pad", "Gather", "GatherGrad", "GatherD",
    "GatherDGradV2",
)  # fmt: skip


# A chain is made only where a back end generates its code.
@pytest.mark.parametrize("name", [name for name in REGISTERED if name != FUSED])
def test_no_part_is_missing(name):
    assert name in type_rules.entries
    assert name in bprops.entries
    assert supported_dtypes(name, "reference")
    if name in ON_EVERY_BACKEND:
        assert supported_dtypes(name, "reference") >= ms.FLOATS
        assert supported_dtypes(name, "cpu") == supported_dtypes(name, "reference")
        assert supported_dtypes(name, "cuda") == supported_dtypes(name, "reference")
        assert name in batching_rules.entries or name in WINDOWS


# Each operator and dtype is a compile in the simulator. These cover the kinds of generated code.
SIMULATED = ("Cast", "FloorDiv", "Less", "Select", "Sigmoid")
# And these, the formulas that the rest of their families share. The slow run compiles them all.
UNCOMPILED = {*nonlinearity.__all__, *special.__all__} - {"GeluExt", "SiLU"}
SPREAD = {
    "Cast": (ms.int64, ms.uint8, ms.bool_, ms.float16, ms.float64, ms.bfloat16),
    "FloorDiv": (ms.int8, ms.uint64, ms.float64),
    "Maximum": (ms.bool_, ms.int64, ms.bfloat16),
    "Pow": (ms.int32, ms.float16),
    "Tanh": (ms.float16, ms.float64),
}


@pytest.mark.parametrize("name", PRIMITIVES)
def test_checker_in_float32(name):
    is_simulated = name not in records.entries or name in SIMULATED
    native = ["cpu", "cuda-sim"] if is_simulated else ["cpu"]
    check(name, ["reference"] if name in UNCOMPILED else native, [ms.float32])


@pytest.mark.parametrize("name", SPREAD)
def test_checker_in_a_spread_of_other_dtypes(name):
    check(name, ["cpu"], SPREAD[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", PRIMITIVES)
def test_checker_in_every_dtype(name):
    check(name, ["cpu", "cuda-sim"])


@pytest.mark.gpu
@pytest.mark.skipif(not gpu_available(), reason="there is no GPU")
@pytest.mark.parametrize("name", PRIMITIVES)
def test_checker_in_every_dtype_on_a_gpu(name):
    check(name, ["cuda"])


def test_a_back_end_that_cannot_run_is_no_pass(monkeypatch):
    def refuse(name):
        if name == "cpu":
            raise ms.BackendError("There is no compiler.")

    monkeypatch.setattr("msops.testing.subject.get_backend", refuse)
    with pytest.raises(AssertionError, match="SKIPPED Neg: kernel on cpu"):
        check("Neg", ["cpu"], [ms.float32])
