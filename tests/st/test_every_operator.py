"""Every built-in operator has all its parts, and passes the checker that plugins pass."""

import pytest

import msops as ms
from msops.grad.registry import batching_rules, bprops
from msops.infer.convolution import CONV, CONV_FILTER_GRAD, CONV_INPUT_GRAD
from msops.infer.pooling import AVG_POOL, AVG_POOL_GRAD, MAX_POOL, MAX_POOL_GRAD, MAX_POOL_GRAD_GRAD
from msops.infer.registry import shape_rules, type_rules
from msops.infer.window import WINDOWS
from msops.kernels.gpu.backend import gpu_available
from msops.kernels.registry import supported_dtypes
from msops.testing import check_op
from msops.testing.sample import is_built_in, primitives

PRIMITIVES = [name for name, kind in primitives().items() if is_built_in(kind)]
REGISTERED = [name for name, rule in shape_rules.entries.items() if rule.__module__[:6] == "msops."]
ON_EVERY_BACKEND = (
    *MAX_POOL, *MAX_POOL_GRAD, *MAX_POOL_GRAD_GRAD, *AVG_POOL, *AVG_POOL_GRAD, *CONV,
    *CONV_INPUT_GRAD, *CONV_FILTER_GRAD, *WINDOWS, "Pad", "Gather", "GatherGrad", "GatherD",
    "GatherDGradV2",
)  # fmt: skip


@pytest.mark.parametrize("name", REGISTERED)
def test_no_part_is_missing(name):
    assert name in type_rules.entries
    assert name in bprops.entries
    assert supported_dtypes(name, "reference")
    if name in ON_EVERY_BACKEND:
        assert supported_dtypes(name, "reference") >= ms.FLOATS
        assert supported_dtypes(name, "cpu") == supported_dtypes(name, "reference")
        assert supported_dtypes(name, "cuda") == supported_dtypes(name, "reference")
        assert name in batching_rules.entries or name in WINDOWS


def passed(report):
    return {(result.check, result.backend) for result in report if result.status == "passed"}


@pytest.mark.parametrize("name", PRIMITIVES)
def test_checker_in_float32(name):
    backends = ["reference", "cpu", "cuda-sim"]
    report = check_op(name, backends=backends, dtypes=[ms.float32])
    if name in ON_EVERY_BACKEND:
        needed = ("kernel", "graph mode", "dynamic shapes", "strided inputs", "repeatability")
        assert {(check, backend) for check in needed for backend in backends} <= passed(report)


@pytest.mark.slow
@pytest.mark.parametrize("name", PRIMITIVES)
def test_checker_in_every_dtype(name):
    assert check_op(name, backends=["cpu", "cuda-sim"]).ok


@pytest.mark.gpu
@pytest.mark.skipif(not gpu_available(), reason="there is no GPU")
@pytest.mark.parametrize("name", PRIMITIVES)
def test_checker_in_every_dtype_on_a_gpu(name):
    report = check_op(name, backends=["cuda"])
    assert ("every dtype", "cuda") in passed(report) or name not in ON_EVERY_BACKEND
