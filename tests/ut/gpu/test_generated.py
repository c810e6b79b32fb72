"""NVIDIA's compiler takes the CUDA that is generated, and it has the instructions it should."""

import dataclasses

import pytest

import msops as ms
from msops import ops
from msops.common.dtype import ALL_DTYPES, COMPLEXES
from msops.infer.elementwise.record import records
from msops.kernels.gpu.inspection import compile_instantiations
from msops.runtime.graph.jit import Compiled
from msops.runtime.prepared import Prepared


def reports(fn, *inputs, **promises):
    """Those of each kernel that the function launches."""
    with ms.use_backend("cuda-sim"):
        program, _, _ = Compiled(fn).compile(inputs, {})
    found = []
    for node in program.graph.nodes:
        prepared = Prepared(node.op, [value.spec for value in node.inputs], program.backend)
        kernel = prepared.kernel
        for each in kernel.planned:
            wanted = dataclasses.replace(each, **promises)
            found += compile_instantiations(kernel.locate(each), [wanted], 90)
    return found


def like(*shape, dtype=ms.float32):
    return ms.Tensor(shape=shape, dtype=dtype)


@pytest.mark.parametrize(
    "dtype",
    [
        pytest.param(dtype, marks=() if dtype in (ms.float16, ms.int8) else pytest.mark.slow)
        for dtype in sorted(ALL_DTYPES - COMPLEXES, key=str)
    ],
    ids=str,
)
def test_every_built_in_record_compiles(dtype):
    def fn(x):
        for name, record in records.entries.items():
            if hasattr(ops, name) and dtype in record.dtypes and not record.attributes:
                inputs = [x != 1 if each in record.conditions else x for each in record.inputs]
                x = ms.call(ms.OpSpec(name), *inputs).astype(dtype)
        return x.astype(ms.float64).astype(ms.bfloat16).astype(ms.uint64)

    found = reports(fn, like(7, dtype=dtype))  # So many steps may take two chains.
    assert found and all(report.registers for report in found)


def test_a_chain_moves_128_bits_at_a_time_and_does_not_spill():
    promises = {"tuned": True, "instructions": ("LDG.E.128", "STG.E.128")}
    (report,) = reports(lambda x, b: (x + b) * (x + b).sigmoid(), like(9, 8), like(8), **promises)
    assert not report.problems


def test_a_convolution_compiles_with_a_chain():
    def fn(x, w, gain):
        return (ops.conv2d(x, w) * gain).tanh()

    found = reports(fn, like(2, 40, 6, 12), like(72, 40, 1, 1), like(72, 1, 1), tuned=True)
    assert any("conv_gemm" in report.expression for report in found)
    assert not [problem for report in found for problem in report.problems]
