"""Launches one of our C++ or CUDA kernels directly, into poisoned buffers of the exact size."""

import numpy as np
import pytest

from msops.common.errors import BackendError
from msops.common.spec import OpSpec
from msops.kernels.backend import HOST, get_backend
from msops.kernels.cpu.cores import use_cores
from msops.runtime.prepared import Prepared, input_specs

each_native_backend = pytest.mark.parametrize(
    "backend", ["cpu", "cuda-sim", pytest.param("cuda", marks=pytest.mark.gpu)]
)


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def prepare(backend, name, *arrays, **attrs):
    try:
        runner = get_backend(backend)
    except BackendError as error:
        if backend != "cuda":
            raise
        pytest.skip(str(error))
    op = OpSpec(name, attrs)
    return Prepared(op, input_specs(op, arrays), runner)


def launch(backend, name, *arrays, **attrs):
    """The output. On "cpu" it must have the same bits on all cores and on one."""
    prepared = prepare(backend, name, *arrays, **attrs)
    assert prepared.is_empty or (prepared.kernel.source and prepared.kernel.backend == backend)
    runner, (spec,), results = prepared.backend, prepared.outputs, []
    inputs = [runner.adopt(array.copy()) for array in arrays]
    for mask in (2**64 - 1, 1) if backend == "cpu" else (2**64 - 1,):
        block, workspace = runner.workspace(spec.nbytes + 64), runner.workspace(1)
        if prepared.workspace_size:
            workspace = runner.workspace(prepared.workspace_size)
        block[:], workspace[:] = 0x7B, 0xFF
        output = block[: spec.nbytes].view(spec.dtype.numpy).reshape(spec.shape)
        with use_cores(mask):
            prepared.launch(inputs, workspace, [output])
        assert (block[spec.nbytes :] == 0x7B).all()
        results.append(HOST.adopt(output).copy())
    assert results[0].tobytes() == results[-1].tobytes()
    return results[0]


def assert_identical(actual, expected):
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert actual.tobytes() == expected.tobytes()
