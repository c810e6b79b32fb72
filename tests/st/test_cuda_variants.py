"""Every tuned CUDA kernel of pooling and convolution: that it is chosen, and that it is right."""

import dataclasses
import itertools
import re

import ml_dtypes
import numpy as np
import pytest

import msops as ms
from msops.common.errors import BackendError
from msops.common.spec import OpSpec, TensorSpec
from msops.kernels.backend import get_backend, use_backend
from msops.kernels.gpu.convolution import plan as convolution_plan
from msops.kernels.gpu.kernel import CudaKernel
from msops.kernels.gpu.pooling import plan as pooling_plan
from msops.runtime import dispatch
from msops.runtime.prepared import Prepared, spec_of
from msops.testing.compare import require_close
from tests.st import convolution_cases as convolutions
from tests.st import pooling_cases as pools
from tests.st.convolution_cases import LAYOUTS, PASSES, Case
from tests.st.pooling_cases import problem

slow = pytest.mark.slow
FUSED = ("bias", "residual", "relu")


def floats(*quick):
    """Every float type. The simulator compiles for each, so only some are in the default run."""
    return [
        pytest.param(dtype, id=np.dtype(dtype).name, marks=() if dtype in quick else slow)
        for dtype in (np.float32, np.float16, ml_dtypes.bfloat16, np.float64)
    ]


def seeds(quick, total):
    return [pytest.param(seed, marks=slow if seed >= quick else ()) for seed in range(total)]


@pytest.fixture(autouse=True, params=["cuda-sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def cuda(request):
    try:
        backend = get_backend(request.param)
    except BackendError as error:
        if request.param != "cuda":
            raise
        pytest.skip(str(error))
    with use_backend(request.param):
        yield backend


@pytest.fixture
def small_gpu(monkeypatch):
    """Sends even tiny problems to the tuned kernels, on so few blocks that their loops go round."""
    monkeypatch.setattr(pooling_plan, "TINY", 0)
    monkeypatch.setattr(convolution_plan, "TINY", 0)
    monkeypatch.setattr(CudaKernel, "grid_for", lambda _, count, block=256: min(count, 2))
    dispatch._prepared.clear()
    yield
    dispatch._prepared.clear()


def launched(backend, op, *specs):
    """The instantiations that the operator launches on such inputs, in order."""
    prepared = Prepared(op, specs, backend)
    return [each.expression for each in prepared.kernel.planned]


POOL_KERNELS = {
    "general": ("pool_direct", "Channels<1,"),
    "channels": ("pool_direct", "Channels<[48],"),
    "planes": ("pool_direct", "Planes"),
    "rows": ("pool_rows", ""),
    "shared-planes": ("pool_shared", "Planes"),
    "shared-channels": ("pool_shared", "Channels"),
    "wide-packs": ("pool_wide", r", [48], int>"),
    "wide": ("pool_wide", ", 1, "),
}
POOL_GRAD_KERNELS = {
    "general": ("pool_grad_general", ""),
    "channels": ("pool_grad_direct", "Channels"),
    "planes": ("pool_grad_direct", "Planes"),
    "rows": ("pool_grad_rows", ""),
}

# The forward kernel, the backward kernel and the problem.
POOLS = {
    "dilated": ("general", "general", problem((13, 14), 3, 2, 1, 2, channels=12)),
    "channels-2x2": ("channels", "channels", problem((9, 10), 2, channels=24, last=True)),
    "channels-3x3": ("channels", "channels", problem((9, 10), 3, 2, 1, channels=24, last=True)),
    "channels-3d": (
        "channels",
        "channels",
        problem((4, 5, 13), (2, 1, 4), (2, 1, 1), (0, 0, 2), channels=8, last=True),
    ),
    "planes-odd-width": ("planes", "planes", problem((13, 13), 3, 2, batch=3, channels=9)),
    "planes-two-channels": (
        "planes",
        "planes",
        problem((21, 22), 4, 3, 1, batch=5, channels=2, last=True, ceil_mode=True, clamp=(0, 1)),
    ),
    "rows-halve": ("rows", "rows", problem((4, 6, 16), 2, channels=6)),
    "rows-stride-2": ("rows", "rows", problem((9, 16), 3, 2, 1, channels=15)),
    "rows-ceil": ("rows", "rows", problem((9, 16), 3, 2, 1, channels=15, ceil_mode=True)),
    "rows-unpadded": ("rows", "rows", problem((9, 16), 3, 2, channels=15, divisor_override=5)),
    "rows-lopsided": ("rows", "rows", problem((9, 16), (4, 2), 1, (2, (0, 1)), channels=15)),
    "rows-stride-1": (
        "rows",
        "rows",
        problem((3, 5, 16), 3, 1, 1, channels=9, count_include_pad=False),
    ),
    "shared-planes": ("shared-planes", "planes", problem((11, 12), 5, 1, 2, batch=3, channels=11)),
    "shared-channels": (
        "shared-channels",
        "channels",
        problem((7, 8), 5, 1, 2, channels=40, last=True, count_include_pad=False),
    ),
    "shared-in-tiles": (
        "shared-planes",
        "planes",
        problem((37, 35), (4, 5), 1, (1, 2), channels=2),
    ),
    "wide-global": ("wide-packs", "planes", problem((4, 6, 7), (4, 6, 7), channels=13)),
    "wide-channels": ("wide-packs", "channels", problem((7, 7), 7, channels=48, last=True)),
    "wide-whole-block": ("wide", "planes", problem((15, 17), (15, 17), channels=9)),
    "wide-unaligned": ("wide", "planes", problem((20, 19), 9, 7, 3, channels=6)),
}


@pytest.mark.parametrize("dtype", floats(np.float32))
@pytest.mark.parametrize("name", POOLS)
def test_pooling_variant(cuda, name, dtype):
    forward, backward, attrs = POOLS[name]
    if dtype == np.float64:
        forward, backward = "wide" if "wide" in forward else "general", "general"
    rng = np.random.default_rng(0)
    x = pools.ties(rng, attrs["input_shape"]).astype(dtype)
    y = spec_of(pools.run("AvgPool", attrs, x))
    offsets = TensorSpec(y.shape, ms.uint8)
    for op, winners, specs, (function, argument) in [
        ("MaxPool", None, [spec_of(x)], POOL_KERNELS[forward]),
        ("AvgPool", None, [spec_of(x)], POOL_KERNELS[forward]),
        ("MaxPoolGrad", "offsets", [offsets, y], POOL_GRAD_KERNELS[backward]),
        ("AvgPoolGrad", None, [y], POOL_GRAD_KERNELS[backward]),
    ]:
        (kernel,) = launched(cuda, OpSpec(op, {**attrs, "winners": winners}), *specs)
        assert re.match(f"{function}<.*{argument}", kernel)

    pools.check_max_pool(attrs, x, rng, ("offsets", "sample_index"), second_order=False)
    x = pools.non_finite(rng, x.shape).astype(dtype)
    pools.check_max_pool(attrs, x, rng, ("plane_index",), second_order=False)
    pools.check_avg_pool(attrs, dtype, rng, pools.few_non_finite)


@pytest.mark.parametrize("seed", seeds(12, 120))
def test_tuned_pooling_on_random_geometries(small_gpu, seed):
    rng = np.random.default_rng(seed)
    while True:
        attrs = pools.random_problem(
            rng, (64, 16, 8), (1, 2, 5, 8, 24), ((9, 7, 4), (3, 3, 3))[seed % 2]
        )
        if seed % 3 == 0:
            attrs["strides"] = tuple(min(stride, 1 + seed // 3 % 2) for stride in attrs["strides"])
        if seed % 2 and attrs["data_format"][1] == "C":  # Rows of whole packs.
            attrs["input_shape"] = (*attrs["input_shape"][:-1], int(rng.choice([8, 16])))
        if max(attrs["dilation"]) == 1 and pools.is_valid(attrs):
            break
    dtype = np.float32 if seed < 60 else (np.float16, ml_dtypes.bfloat16)[seed // 90]
    data = pools.DATA[rng.integers(len(pools.DATA))]
    pools.check_max_pool(attrs, data(rng, attrs["input_shape"]).astype(dtype), rng)
    pools.check_avg_pool(attrs, dtype, rng, data)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("data", [pools.zeros, pools.minus_inf])
@pytest.mark.parametrize("kernel, stride", [(3, 2), (5, 1), (8, 8)])
def test_the_first_of_equals_wins_across_threads(small_gpu, kernel, stride, data, last):
    rng = np.random.default_rng(1)
    attrs = problem((8, 8), kernel, stride, kernel // 2 * (stride < 8), channels=4, last=last)
    x = data(rng, attrs["input_shape"]).astype(np.float32)
    pools.check_max_pool(attrs, x, rng, ("offsets",), second_order=False)


@pytest.mark.parametrize("dtype", floats(np.float16)[1:3])
@pytest.mark.parametrize("name", ["channels-3x3", "rows-stride-2", "rows-lopsided"])
def test_packed_maxima_keep_the_first_zero_and_the_first_nan(name, dtype):
    rng, attrs = np.random.default_rng(0), {**POOLS[name][2], "winners": None}
    special = np.array([0.0, -0.0, -0.0, 0.0, -np.inf, -1, 6e-8] * 3 + [np.nan], dtype)
    x = rng.choice(special, attrs["input_shape"])
    pools.check_max_pool(attrs, x, rng, ("offsets", "plane_index"), second_order=False)
    with use_backend("reference"):
        expected = pools.run("MaxPool", attrs, x)
    zeros = expected == 0
    assert (np.signbit(pools.run("MaxPool", attrs, x)) == np.signbit(expected))[zeros].all()


@pytest.mark.parametrize("last", [False, True])
def test_codes_too_long_to_pack(cuda, last):
    attrs = problem((3, 136, 256), (3, 2, 2), 2, batch=1, channels=8 if last else 1, last=last)
    x = np.random.default_rng(0).standard_normal(attrs["input_shape"]).astype(np.float16)
    op = OpSpec("MaxPool", {**attrs, "winners": "plane_index", "index_dtype": ms.int32})
    assert launched(cuda, op, spec_of(x))[0].endswith(", 32>")
    results = ms.call(op, ms.Tensor(x))
    with use_backend("reference"):
        for actual, expected in zip(results, ms.call(op, ms.Tensor(x)), strict=True):
            np.testing.assert_array_equal(actual.asnumpy(), expected.asnumpy())


# For each pass, the functions launched with channels first. Repacking depends on the layout.
GEMM, SPLIT = ["conv_gemm"], ["conv_gemm", "conv_add_splits"]
DEPTHWISE = [["conv_depthwise"]] * 2 + [["conv_depthwise_filter", "conv_add_splits"]]
CONVOLUTIONS = {
    "pointwise": ([GEMM, GEMM, SPLIT], Case((2, 40, 6, 12), (72, 40, 1, 1), epilogue=FUSED)),
    "split": ([SPLIT] * 3, Case((1, 64, 5, 6), (64, 64, 3, 3), pads=1, epilogue=FUSED)),
    "stem": ([GEMM, None, SPLIT], Case((2, 3, 19, 21), (35, 3, 3, 3), 2, 1, epilogue=("bias",))),
    "narrow-groups": (
        [GEMM, GEMM, SPLIT],
        Case((2, 15, 5, 9, 10), (21, 5, 2, 3, 2), (1, 2, 3), ((1, 0), 2, 1), (2, 2, 1)),
    ),
    "depthwise": (DEPTHWISE, Case((2, 20, 19, 21), (20, 1, 3, 3), pads=1, epilogue=FUSED)),
    "depthwise-odd": (DEPTHWISE, Case((2, 7, 45, 41), (7, 1, 5, 4), (2, 1), 3, (1, 2))),
}


@pytest.mark.parametrize("dtype", floats(np.float32))
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("which", PASSES)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution_variant(cuda, name, which, layout, dtype):
    functions, case = CONVOLUTIONS[name]
    expected = functions[PASSES.index(which)]
    inputs = case.inputs(which, dtype)
    specs = map(spec_of, convolutions.to_layout(inputs, layout))
    names = [kernel.partition("<")[0] for kernel in launched(cuda, case.op(which, layout), *specs)]
    names = [name for name in names if name != "conv_repack"]
    product = "conv_pipelined" if np.dtype(dtype).itemsize == 2 else "conv_gemm"
    assert names[0] == (expected or GEMM)[0].replace("conv_gemm", product)
    if expected and dtype == np.float32:  # The length of a step, and so of a split, goes by dtype.
        assert names == expected
    case.check(which, layout, inputs)


@pytest.mark.parametrize("which", PASSES)
def test_the_tensor_cores_of_sm_75(cuda, small_gpu, monkeypatch, which):
    monkeypatch.setattr(CudaKernel, "device", cuda.properties()._replace(arch=75))
    case = Case((1, 40, 9, 9), (48, 40, 2, 2), pads=1, epilogue=FUSED)
    inputs = case.inputs(which, np.float16)
    prepared = Prepared(case.op(which, "first"), list(map(spec_of, inputs)), cuda)
    assert any(k.name == "conv_gemm" and "HMMA" in k.instructions for k in prepared.kernel.planned)
    case.check(which, "first", inputs)


@pytest.mark.parametrize("dtype", floats(np.float16)[1:3])
@pytest.mark.parametrize("which", PASSES)
@pytest.mark.parametrize("channels, tile", [(136, 128), (40, 64), (12, 16)])
def test_pipelined_tiles(cuda, small_gpu, which, channels, tile, dtype):
    case = Case((2, channels, 11, 13), (channels, channels, 2, 3), (2, 1), 1, epilogue=FUSED)
    inputs = case.inputs(which, dtype)
    specs = map(spec_of, convolutions.to_layout(inputs, "last"))
    kernels = launched(cuda, case.op(which, "last"), *specs)
    assert any(re.match(f"conv_pipelined<.*, 128, {tile}, false>", name) for name in kernels)
    case.check(which, "last", inputs)


@pytest.mark.parametrize("dtype", floats(np.float32, np.float16)[:3])
@pytest.mark.parametrize("which", PASSES)
@pytest.mark.parametrize(
    "case",
    [
        Case((3, 80, 7, 8), (72, 80, 1, 1), epilogue=FUSED),
        pytest.param(Case((2, 38, 3, 4, 6), (14, 19, 1, 1, 1)), marks=slow),
        pytest.param(Case((5, 35, 40), (45, 35, 1), epilogue=("bias",)), marks=slow),
    ],
    ids=["wide", "odd-groups", "odd"],
)
def test_a_channels_first_pointwise_layer_is_read_in_place(cuda, small_gpu, case, which, dtype):
    inputs = case.inputs(which, dtype)
    kernel = Prepared(case.op(which, "first"), list(map(spec_of, inputs)), cuda).kernel
    assert kernel.copies[0] is None and (which != "filter_grad" or kernel.repack is None)
    case.check(which, "first", inputs)
    inputs[0].flat[-1] = np.inf
    case.check(which, "first", inputs)


@pytest.mark.parametrize("seed", seeds(8, 96))
def test_tuned_convolution_on_random_geometries(small_gpu, seed):
    channels, groups = ((1,), (2, 4, 12)) if seed % 4 == 3 else ((1, 3, 4, 8, 36), (1, 1, 2))
    case = convolutions.random_case(seed, channels, groups)
    for which in PASSES:
        inputs = case.inputs(which, convolutions.FLOATS[seed // 24], seed)
        case.check(which, LAYOUTS[seed // 4 % 2], inputs)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "which, operand", [("forward", 0), *((which, i) for which in PASSES[1:] for i in (0, 1))]
)
@pytest.mark.parametrize(
    "case",
    [Case((2, 3, 7, 8), (5, 3, 3, 3), 2, 2), Case((2, 8, 5, 6), (8, 1, 3, 3), 2, 2)],
    ids=["gemm", "depthwise"],
)
def test_padding_never_multiplies_an_inf(small_gpu, case, which, operand, layout):
    inputs = case.inputs(which)
    inputs[operand].flat[[0, -1]] = np.inf, np.nan
    finite = np.isfinite(case.expected(which, inputs))
    assert finite.any() and not finite.all()
    case.check(which, layout, inputs)


QUICK_CHAINS = {
    ("pointwise", "forward", "last", np.float32),
    ("stem", "input_grad", "first", np.float32),
    ("split", "forward", "first", np.float32),
    ("depthwise", "forward", "last", np.float32),
}


def chained(case, which, layout):
    """A product, then a chain with an operand for each channel and one for each element."""

    def fn(a, b, gain, other):
        y = ms.call(case.op(which, layout), a, b)
        return ms.ops.select(y > 0, y * gain, other)  # It would hide a NaN that is not the sum's.

    return fn


@pytest.mark.parametrize(
    ("name", "which", "layout", "dtype"),
    [
        pytest.param(*each, marks=() if each in QUICK_CHAINS else slow)
        for each in itertools.product(CONVOLUTIONS, PASSES[:2], LAYOUTS, (np.float32, np.float16))
    ],
)  # fmt: skip
def test_a_chain_in_the_epilogue(name, which, layout, dtype):
    case = dataclasses.replace(CONVOLUTIONS[name][1], epilogue=())
    inputs = case.inputs(which, dtype)
    if which == "input_grad":
        inputs[1].flat[0] = np.inf  # It meets the zeros that stand for missing windows.
    sums = case.expected(which, inputs)
    rng = np.random.default_rng(1)
    gain = rng.uniform(0.5, 1, (1, sums.shape[1], *[1] * case.rank)).astype(dtype)
    other = np.full(sums.shape, 0.001, dtype) * rng.integers(3, size=sums.shape).astype(dtype)
    operands = convolutions.to_layout([*inputs, gain, other], layout)
    (wanted,) = convolutions.to_layout([np.where(sums > 0, sums * gain, other)], layout)
    fn = chained(case, which, layout)
    (step,) = ms.explain(fn, *operands).steps
    assert "Select" in step.source
    require_close([ms.jit(fn)(*operands).asnumpy()], [wanted.astype(dtype)], "It differs", "loops")
