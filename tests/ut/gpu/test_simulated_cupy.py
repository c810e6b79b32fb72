"""The simulated CuPy computes as NumPy does, and refuses what the real one refuses."""

import importlib
import inspect
import pickle
import pkgutil
import re
import sys

import numpy as np
import pytest

from msops.kernels import KernelFault, LaunchError
from msops.kernels.gpu.errors import KernelWarning
from msops.simulator import cupy as simulated
from msops.simulator.cupy import array, modules, names

pytestmark = pytest.mark.filterwarnings("error")

X = np.arange(12, dtype=np.float32).reshape(3, 4)
SHIFT = """extern "C" __global__ void shift(const float* x, float* y, int by) {
  y[threadIdx.x] = x[int(threadIdx.x) + by];
}"""


@pytest.mark.parametrize(
    "expression",
    [
        "xp.sqrt(x) @ x.T + 1",
        "x[x > 4][::-2]",
        "x[xp.array([2, 0]), 1:]",
        "x[1, 2] * x.max()",
        "xp.allclose(x, x + 1)",
        "xp.concatenate([x, xp.ones((1, 4))]).cumsum(axis=0)",
        "xp.linalg.norm(xp.fft.rfft(x), axis=1)",
        "xp.stack(xp.unique(x % 3, return_counts=True))",
        "xp.add.reduce(xp.mgrid[:3, :4]) * xp.pi",
        "xp.asarray([x[0, 1], x[2, 3]], xp.int16)",
        "xp.lib.stride_tricks.sliding_window_view(x, 2, 1).mean(-1)",
        "np.maximum(x, 3).astype(xp.complex64).real",
    ],
)
def test_results_are_numpys_and_stay_on_the_device(cupy, expression):
    result = eval(expression, {"xp": cupy, "np": np, "x": cupy.asarray(X)})
    assert isinstance(result, cupy.ndarray)
    np.testing.assert_array_equal(
        result.get(), eval(expression, {"xp": np, "np": np, "x": X}), strict=True
    )


def test_views_share_memory_and_results_lie_as_in_cupy(cupy, log):
    x = cupy.asarray(X)
    log.clear()
    row, column = x[1], x.T[2]
    assert log == [] and row.base is column.base is x and cupy.asarray(x) is x
    assert (x.data.ptr % 256, row.data.ptr - x.data.ptr) == (0, 16)
    row += 100
    cupy.add.at(column, cupy.array([0, 0]), 1)
    assert column.tolist() == [4, 106, 10] and X[0, 2] == 2
    assert (x.T + 1).flags.c_contiguous and x.T.astype("f8").flags.f_contiguous
    assert pickle.loads(pickle.dumps(x.T)).tolist() == x.T.tolist()


def test_what_cupy_refuses_is_refused(cupy):
    x = cupy.asarray(X)
    for mixing in (lambda: x + X, lambda: X * x, lambda: np.asarray(x), lambda: cupy.sum(X)):
        with pytest.raises(TypeError):
            mixing()
    with pytest.raises(TypeError, match="no implementation found"):
        np.insert(x, 0, 1)
    assert not hasattr(cupy, "insert") and not hasattr(cupy.random.default_rng(0), "normal")
    with cupy.cuda.Device(1), pytest.raises(ValueError, match="on device 0, but device 1"):
        x + 1
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="--devices"):
        cupy.cuda.Device(2).use()
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(1 << 28)


def test_what_is_lacking_can_be_imported_and_says_so_when_used(cupy):
    from cupyx.scipy import ndimage

    reduction = cupy.ReductionKernel("T x", "T y", "x", "a + b", "y = a", "0")
    assert not isinstance(X, ndimage.Anything)
    for name, use in {
        "cupyx.scipy.ndimage.zoom": lambda: ndimage.zoom(X, 2),
        "cupy.ReductionKernel": lambda: reduction(X),
        "cupy.cuda.Stream.add_callback": lambda: cupy.cuda.Stream().add_callback(print, 0),
        "cupy.cuda.cub.available": lambda: bool(cupy.cuda.cub.available),
    }.items():
        with pytest.raises(NotImplementedError, match=f"simulated CuPy lacks {name}\\."):
            use()


def test_raw_memory_takes_numpys_integers_and_keeps_its_bounds(cupy):
    size = np.uint32(16)
    pointer = cupy.cuda.alloc(size * 2) + size
    pointer.copy_from(cupy.asarray(X)[1].data, size)
    assert cupy.ndarray(4, "f4", pointer).tolist() == [4, 5, 6, 7]
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="17 bytes at byte 16"):
        pointer.memset(0, size + 1)


def test_random_numbers_take_a_dtype_and_a_seed(cupy):
    cupy.random.seed(1)
    first = cupy.random.rand(2, 3, dtype=cupy.float32)
    assert first.dtype == cupy.random.uniform(0, 1, 4, cupy.float32).dtype == np.float32
    cupy.testing.assert_array_equal(first, cupy.random.RandomState(1).rand(2, 3, dtype="f4"))
    with pytest.raises(AssertionError):
        cupy.testing.assert_allclose(first, cupy.random.rand(2, 3))


def test_a_kernel_reaches_its_allocation_and_no_further(cupy):
    shift, x, y = cupy.RawKernel(SHIFT, "shift"), cupy.asarray(X), cupy.empty(4, "f4")
    for pointer in (x[1], x[1].data, x[1].data.ptr):
        shift((1,), (4,), (pointer, y, -2))
        assert y.tolist() == [2, 3, 4, 5]
    with pytest.raises(KernelFault, match="out of bounds"):
        shift((1,), (4,), (x[2], y, 1))
    with pytest.raises(LaunchError, match="got an array on the host"):
        shift((1,), (4,), (X, y, 0))
    with pytest.raises(LaunchError, match="got an array on the device"):
        shift((1,), (4,), (x, y, cupy.zeros((), "i4")))


def test_memory_from_empty_counts_as_never_written(cupy):
    shift, y = cupy.RawKernel(SHIFT, "shift"), cupy.empty(6, "f4")
    shift((1,), (4,), (cupy.asarray(X), y, 0))
    assert y[:4].sum() == 6
    for read in (y.get, y.sum):
        with pytest.warns(KernelWarning, match=r"'shift': 2 of the 6 .* first of them at \(4,\)"):
            read()
    with pytest.raises(KernelFault, match="never"):
        shift((1,), (4,), (y, cupy.empty(4, "f4"), 2))
    y[4:] = -1
    assert y.tolist() == [0, 1, 2, 3, -1, -1]


def test_a_pointer_in_memory_is_the_simulators_gap_and_no_fault(cupy):
    code = '__device__ int seen; extern "C" __global__ void k(int** x) { seen = x ? **x : 5; }'
    module, one = cupy.RawModule(code=code), cupy.ones(1, "i4")
    module.get_function("k")((1,), (1,), (None,))
    assert cupy.ndarray((), "i4", module.get_global("seen")) == 5
    with pytest.raises(NotImplementedError, match="lacks pointers within"):
        module.get_function("k")((1,), (1,), (cupy.array([one.data.ptr]),))


def test_an_elementwise_kernel_broadcasts_and_is_checked(cupy):
    kernel = cupy.ElementwiseKernel(
        "T x, T y, raw int32 table, int32 at", "T z", "z = twice(x) - y + table[at] * i",
        preamble="__device__ T twice(T x) { return 2 * x; }",
    )  # fmt: skip
    x, table = cupy.asarray(X), cupy.arange(6, dtype="i4")[::2]
    wanted = 2 * X.T - X[:, 0] + 4 * np.arange(12).reshape(4, 3)
    assert kernel(x.T, x[:, 0], table, 2).tolist() == wanted.tolist()
    with pytest.raises(KernelFault, match="out of bounds"):
        kernel(x.T, x[:, 0], table, 3)
    with pytest.raises(TypeError, match="'y' must be of float32"):
        kernel(x, x.astype("f8"), table, 0)


def test_streams_events_and_pinned_memory_are_observed(cupy, log):
    import cupyx

    first, second, pinned = cupy.cuda.Stream(), cupy.cuda.Stream(), cupyx.zeros_pinned(3)
    with first:
        cupy.asarray(pinned), cupy.asarray(X)
    second.wait_event(event := first.record())
    assert [(each.kind, each.what, each.stream) for each in log if each.kind != "allocate"] == [
        ("borrow", 24, first.ptr), ("upload", 24, first.ptr), ("upload", 48, first.ptr),
        ("record", event, first.ptr), ("wait", event, second.ptr),
    ]  # fmt: skip


def test_it_leaves_when_the_block_ends():
    before = sys.modules.get("cupy"), list(sys.meta_path)
    with simulated.installed() as cupy:
        assert importlib.import_module("cupy.cuda").Device is cupy.cuda.Device
    assert (sys.modules.get("cupy"), sys.meta_path) == before


def parameters(function):
    """Compiled functions keep their signatures in the first lines of their docstrings."""
    try:
        found = list(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        if not (match := re.match(r"[\w.]+\((.*?)\)(?: ->.*)?$", function.__doc__ or "", re.M)):
            return None
        parts = re.sub(r"\(.*?\)", "", match[1]).split(",")
        found = [re.findall(r"\w*", re.split("[=:]", part)[0].strip())[-2:][0] for part in parts]
    return [name for name in found if name not in ("self", "cls", "")]


def test_it_has_cupys_names_and_signatures():
    real = pytest.importorskip("cupy")
    pairs = {
        f"{path}.{name}": (member, getattr(pkgutil.resolve_name(path), name))
        for path, members in modules.MEMBERS.items()
        for name, member in members.items()
        if getattr(member, "__name__", None) == name
        and not name.endswith(("Error", "PinnedMemoryPointer", "ufunc"))  # Only CuPy makes these.
        and name not in ("Graph", "gemmStridedBatchedEx")  # The second would load cuBLAS.
    }
    for path, (ours, theirs) in list(pairs.items()):
        for name in dir(ours) if inspect.isclass(ours) else ():
            if name[0] != "_" and inspect.isfunction(getattr(ours, name)) and hasattr(theirs, name):
                pairs[f"{path}.{name}"] = getattr(ours, name), getattr(theirs, name)
    found = {path: (parameters(ours), parameters(theirs)) for path, (ours, theirs) in pairs.items()}
    compared = {
        path: pair
        for path, pair in found.items()
        if pair[1] and "args" not in pair[1] + (pair[0] or [])
    }
    assert {"cupy.RawKernel", "cupy.RawModule", "cupy.ndarray.get", "cupy.asarray"} < set(compared)
    assert {path: pair for path, pair in compared.items() if pair[0] != pair[1]} == {}

    for path, absent in names.NOT_IN_CUPY.items():
        theirs, numpy = (pkgutil.resolve_name(top + path[4:]) for top in ("cupy", "numpy"))
        assert {
            name for name in dir(numpy) if name[0] != "_" and not hasattr(theirs, name)
        } <= absent
        assert not any(hasattr(theirs, name) for name in absent)
    offered = names.ARRAY_ATTRIBUTES | names.ARRAY_VIEWS | names.ARRAY_METHODS | names.ARRAY_READERS
    offered |= {name for name in vars(array.ndarray) if name[0] != "_"}
    assert {name for name in offered if not hasattr(real.ndarray, name)} == set()
    assert {name for name in names.MISSING | set(names.ALIASES) if not hasattr(real, name)} == set()
