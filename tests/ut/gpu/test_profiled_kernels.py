"""The tuned kernels' main loops meet no bank conflict, and use what they fetch."""

from dataclasses import replace

import pytest

from benchmarks.cpu.cases import Layer
from benchmarks.cuda.counts import uses
from msops.kernels.gpu.convolution import plan as convolution_plan
from msops.runtime import dispatch

slow = pytest.mark.slow


def conv(channels, size, layout):
    x, weight = [1, channels, 8, 16], [channels, channels, size, size]
    return Layer("", "conv2d", x, {"padding": size // 2}, weight, layout)


def pool(fn, x, size, stride, layout):
    return Layer(
        "", fn, x, {"kernel_size": size, "stride": stride, "padding": (size - 1) // 2}, None, layout
    )


# A layer, and the kernel that it starts with if that is not a product.
LAYERS = {
    "wide": (conv(128, 1, "last"), None),
    "3x3": (conv(48, 3, "last"), None),
    "narrow": (conv(16, 3, "last"), None),
    "in-place": (conv(64, 1, "first"), None),
    "depthwise": (
        replace(conv(32, 3, "last"), w=[32, 1, 3, 3], kwargs={"groups": 32}), "conv_depthwise",
    ),
    "rows": (pool("max_pool2d", [1, 4, 32, 64], 3, 2, "first"), "pool_rows"),
    "rows-stride-1": (pool("avg_pool3d", [1, 2, 4, 32, 32], 3, 1, "first"), "pool_rows"),
    "channels": (pool("max_pool2d", [1, 32, 14, 14], 3, 2, "last"), "pool_direct"),
    "shared": (pool("max_pool2d", [1, 32, 14, 14], 5, 1, "last"), "pool_shared"),
    "whole": (Layer("", "max_pool2d", [1, 256, 9, 9], {"kernel_size": 9}, [], "last"), "pool_wide"),
}  # fmt: skip
QUICK = {("wide", "float16"), ("in-place", "float32"), ("rows", "float16")}


@pytest.mark.parametrize(
    "name, dtype",
    [
        pytest.param(name, dtype, marks=() if (name, dtype) in QUICK else slow)
        for name in LAYERS
        for dtype in ("float32", "float16")
    ],
)
def test_a_main_loop(name, dtype, monkeypatch):
    monkeypatch.setattr(convolution_plan, "TINY", 0)
    dispatch._prepared.clear()
    layer, kernel = LAYERS[name]
    found = list(uses(layer, dtype))
    assert len(found) == (3 if layer.w else 2)
    assert found[0].kernel == (kernel or ("conv_gemm" if dtype == "float32" else "conv_pipelined"))
    assert [use for use in found if use.conflicts or use.sectors < 0.9] == []
