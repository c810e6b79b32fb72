"""Each operator that runs as CuPy's array functions gives NumPy's results, in every dtype."""

import numpy as np
import pytest

import msops as ms
from msops.common.dtype import ALL_DTYPES, COMPLEXES, FLOATS, accumulator, as_dtype
from msops.common.spec import OpSpec
from msops.infer.elementwise.record import records
from msops.infer.registry import infer, shape_rules
from msops.kernels.kernel_mod import ArrayKernel
from msops.kernels.registry import choose_kernel, find_kernel
from msops.runtime.dispatch import as_outputs, call
from msops.runtime.prepared import input_specs

pytestmark = pytest.mark.filterwarnings("error::msops.common.errors.MsopsWarning")

TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-5, "complex64": 1e-5}


def cases(dtype):
    """(operator, attributes, inputs). Many suit only some dtypes, and inference says which."""
    rng = np.random.default_rng(0)

    def some(*shape, of=dtype):
        values = rng.integers(-3, 4, shape)
        return (values + 1j * values[::-1] if of in COMPLEXES else values).astype(of.numpy)

    special = np.array([np.nan, np.inf, -np.inf] if dtype in FLOATS else [], dtype.numpy)
    values = np.concatenate([np.array([-7, -2, -1, 0, 1, 2, 5]).astype(dtype.numpy), special])
    x, wide = some(70, 3, 4), accumulator(dtype)
    rate, step, labels = np.float32(0.25), np.int32(2), rng.integers(0, 5, 6, np.int32)
    vector, layout = np.array([1, 2, 3]).astype(dtype.numpy), {"data_format": "NCHW"}
    decay = {"gradient_scale": 0.5, "weight_decay": 0.125, "nesterov": True}
    for name in ("Unique", "TensorShape"):
        yield name, {}, [np.tile(values, 2)]
    for name, record in records.entries.items():
        if len(record.inputs) <= 2 and not record.attributes:
            yield name, {}, [values[:, None], values][: len(record.inputs)]
    for name in ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"):
        yield name, {"axis": (0, 2), "keep_dims": False}, [x]
        yield name, {"axis": (0,), "keep_dims": True}, [values]
        yield name, {"axis": (), "keep_dims": False}, [values]
    for name in ("Softmax", "LogSoftmax"):
        yield name, {"axis": 1}, [x]
    for target in (ms.bool_, ms.bfloat16, ms.float16, ms.int64, ms.complex64):
        yield "Cast", {"dtype": target}, [x]
    for flip in (False, True):
        flips = {"transpose_a": flip, "transpose_b": not flip}
        yield "MatMul", flips, [some(4, 4), some(4, 4)]
        yield "BatchMatMul", flips, [some(2, 1, 4, 4), some(3, 4, 4)]
        yield "SparseSoftmaxCrossEntropyWithLogits", {"is_grad": flip}, [some(6, 5), labels]
    yield "MatMul", {"transpose_a": False, "transpose_b": False}, [some(2, 0), some(0, 3)]
    yield "SoftmaxCrossEntropyWithLogits", {}, [some(6, 5), some(6, 5)]
    yield "Select", {}, [some(4, of=ms.bool_), x, some(3, 1)]
    yield "Fill", {"shape": (2, 3), "value": 3, "dtype": dtype}, []
    yield "Range", {"start": 9, "stop": 1, "step": -2, "dtype": dtype}, []
    yield "Concat", {"axis": 1}, [x, some(70, 0, 4), x[::-1]]
    yield "SliceGrad", {"key": (1, (0, 5, 2)), "input_shape": (2, 5)}, [vector]
    yield "SumToShape", {"shape": (3, 1)}, [x]
    yield "Argmax", {"axis": 0, "output_type": ms.int32}, [x]
    yield "Argmax", {"axis": 0, "output_type": ms.int64}, [values]
    for flag in (False, True):
        yield "CumSum", {"axis": 1, "exclusive": flag, "reverse": flag}, [x]
        yield "SortPositions", {"axis": 0, "descending": flag}, [x]
    yield "BiasAdd", layout, [x, vector]
    yield "BiasAddGrad", layout, [x]
    state = some(70, 3, 4, of=wide)
    yield "SGDUpdate", decay, [x, x[::-1], rate]
    yield "MomentumUpdate", {**decay, "dampening": 0.5}, [x, x[::-1], state, rate, rate, step]
    adam = {**decay, "beta1": 0.9, "beta2": 0.99, "epsilon": 1e-8}
    yield "AdamUpdate", adam, [x, x[::-1], state, state * state, rate, step]
    if dtype is ms.int64:
        yield "RavelIndex", {"shape": (4, 5)}, [some(6), labels]
        yield "UnpoolPositions", {**layout, "output_size": (2, 3)}, [labels.reshape(1, 3, 2, 1)]
        yield "ScatterSources", {"size": 7}, [labels.astype(np.int64)]
        yield "MaskPositions", {"shape": (3, 4)}, [some(3, 4, of=ms.bool_)]


def runs_as_array_functions(op, arrays):
    specs = input_specs(op, arrays)
    kernel, _ = choose_kernel(op, specs, infer(op, specs)[0].dtype, "cuda")
    return issubclass(kernel, ArrayKernel)


NAMES = sorted(
    name
    for name, rule in shape_rules.entries.items()
    if rule.__module__.startswith("msops.")
    for dtypes in [records.entries[name].dtypes if name in records.entries else None]
    if not (dtypes and dtypes.isdisjoint(COMPLEXES))
    if any(
        issubclass(find_kernel(name, "reference", dtype) or object, ArrayKernel)
        and (dtypes or not find_kernel(name, "cuda", dtype))
        for dtype in ALL_DTYPES
    )
)


def outputs(backend, op, arrays):
    with ms.use_backend(backend):
        return as_outputs(call(op, *map(ms.Tensor, arrays)))


def differences(actual, expected):
    dtype = as_dtype(expected.dtype)
    if dtype not in FLOATS | COMPLEXES:
        return actual != expected
    tolerance = TOLERANCES.get(dtype.name, 1e-12)
    wide = [
        np.asarray(a, np.complex128 if dtype in COMPLEXES else float) for a in (actual, expected)
    ]
    if dtype in COMPLEXES:  # Libraries differ on which parts of 1 / 0 are infinite and which NaN.
        wide = [np.where(np.isfinite(array), array, np.nan) for array in wide]
    return ~np.isclose(*wide, tolerance, tolerance, equal_nan=True)


@pytest.mark.parametrize("name", NAMES)
def test_the_device_gives_numpys_results(any_cupy, name):
    compared, wrong = 0, []
    for dtype in sorted(ALL_DTYPES, key=str):
        for attrs, arrays in (case[1:] for case in cases(dtype) if case[0] == name):
            op = OpSpec(name, attrs)
            try:
                expected = outputs("reference", op, arrays)
            except TypeError:
                continue
            if not runs_as_array_functions(op, arrays):
                continue
            compared += 1
            try:
                results = outputs("cuda", op, arrays)
            except Exception as error:
                wrong.append(f"{op} in {dtype}: {error!r:.300}")
                continue
            for actual, right in zip(results, expected, strict=True):
                assert isinstance(actual._data, any_cupy.ndarray)
                assert (actual.shape, actual.dtype) == (right.shape, right.dtype)
                actual, right = actual.asnumpy(), right.asnumpy()
                if (at := differences(actual, right)).any():
                    places = np.argwhere(at)[:8].tolist()
                    wrong.append(
                        f"{op} in {dtype}: {actual[at][:8]} for {right[at][:8]} at {places}"
                    )
    assert compared
    assert not wrong, "\n".join(wrong)


def test_a_float32_product_keeps_all_its_bits(any_cupy):
    # TF32 would drop the 2 ** -16.
    a, identity = np.full((256, 256), 1 + 2**-16, np.float32), np.eye(256, dtype=np.float32)
    with ms.use_backend("cuda"):
        np.testing.assert_array_equal(ms.ops.matmul(a, identity).asnumpy(), a)
