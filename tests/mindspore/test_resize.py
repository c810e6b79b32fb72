"""Resizing and adaptive pooling against real MindSpore."""

import numpy as np
import pytest

from tests.mindspore.harness import (
    assert_same_error,
    assert_same_gradients,
    assert_same_signature,
    assert_same_values,
    each,
    floats,
    function,
    new,
)

pytestmark = pytest.mark.mindspore

LINE, IMAGE, VOLUME = floats(2, 3, 12), floats(2, 3, 7, 9), floats(1, 2, 4, 5, 6)
FLAGS = (False, False), (True, False), (False, True)
GRADS, UNREAD = "ops.operations._grad_ops", np.zeros(1, np.float32)
RESIZE_V2 = "ops.operations.image_ops.ResizeV2"

DIFFERENTIABLE = [
    *(
        (new(f"ops.{name}", *flags), IMAGE, size)
        for name in ("ResizeNearestNeighborV2", "ResizeBilinearV2", "ResizeBicubic")
        for flags in FLAGS
        for size in ((11, 4), (1, 20))
    ),
    *((new("ops.ResizeNearestNeighbor", (11, 4), corners), IMAGE) for corners in (False, True)),
    *((new("ops.ResizeLinear1D", mode), LINE, (17,)) for mode in ("align_corners", "half_pixel")),
    (new("ops.UpsampleNearest3D"), VOLUME, None, (1.5, 2.1, 0.7)),
    (new("ops.UpsampleTrilinear3D"), VOLUME, None, (1.5, 1.1, 0.7)),
    (new("ops.UpsampleTrilinear3D", True), VOLUME, (3, 8, 1)),
    (function("interpolate", 1, mode="linear"), LINE),
    (function("interpolate", (5, 13), mode="nearest-exact"), IMAGE),
    (function("interpolate", (5, 13), mode="bicubic"), IMAGE),
    (function("interpolate", scale_factor=0.6, mode="area"), IMAGE),
    (new("nn.Upsample", None, 1.7, "bilinear", False, True), IMAGE),
    (new("nn.AdaptiveAvgPool1d", 4), LINE),
    (new("nn.AdaptiveMaxPool1d", 4), LINE),
    (new("nn.AdaptiveAvgPool2d", (None, 4)), IMAGE),
    (new("nn.AdaptiveAvgPool3d", 3), VOLUME),
    (function("adaptive_max_pool2d", (3, None), True), IMAGE),
    (function("adaptive_max_pool3d", 3, True), VOLUME),
]
OTHERS = [
    *(
        (new("ops.ResizeArea", corners), IMAGE, np.array([5, 3], np.int32))
        for corners in (False, True)
    ),
    *(
        (new(RESIZE_V2, mode=mode), floats(2, 3, 1, 9), UNREAD, UNREAD, np.array([2, 3, 1, width]))
        for mode in ("nearest", "linear", "cubic")
        for width in (1, 14)
    ),
    (new("ops.AdaptiveAvgPool2D", 2), IMAGE[0]),
    (new(f"{GRADS}.AdaptiveAvgPool2DGrad"), IMAGE, (2, 3, 10, 4)),
    (new(f"{GRADS}.ResizeBilinearGrad"), IMAGE, floats(2, 3, 4, 11)),
]  # fmt: skip
REFUSED = [
    (new("ops.ResizeBilinearV2", True, True), IMAGE, (2, 2)),
    (new("ops.ResizeBilinearV2"), IMAGE, (2, 0)),
    (new("ops.ResizeBilinearV2"), IMAGE, (2, 2, 2)),
    (new("ops.ResizeBicubic"), LINE, (2, 2)),
    (new("ops.ResizeBilinearV2"), IMAGE.astype(np.int32), (2, 2)),
    (new("ops.UpsampleNearest3D"), VOLUME),
    (function("interpolate", 2, 2.0), IMAGE),
    (function("interpolate", 2.0), IMAGE),
    (function("interpolate", 2, mode="linear"), IMAGE),
    (function("interpolate", 2, align_corners=True), IMAGE),
    (new("ops.AdaptiveAvgPool2D", (1, 2, 3)), IMAGE),
    (new("ops.AdaptiveAvgPool2D", 1.5), IMAGE),
    (new("ops.AdaptiveAvgPool2D", -2), IMAGE),
    (new("ops.AdaptiveAvgPool2D", 1), IMAGE.astype(np.int32)),
    (function("adaptive_max_pool2d", 1, 1), IMAGE),
    (function("adaptive_max_pool2d", 1), VOLUME),
]


@each(DIFFERENTIABLE + OTHERS)
def test_values(case):
    assert_same_values(*case)


@each(DIFFERENTIABLE)
def test_gradients(case):
    assert_same_gradients(*case)


@each(REFUSED)
def test_errors(case):
    assert_same_error(*case)


@pytest.mark.parametrize(
    "path",
    [
        "ops.interpolate", "ops.upsample", "nn.Upsample", "ops.ResizeNearestNeighbor",
        "ops.ResizeBicubic", "ops.ResizeLinear1D", "ops.UpsampleTrilinear3D",
        "ops.adaptive_avg_pool2d", "ops.adaptive_max_pool3d", "nn.AdaptiveMaxPool2d",
    ],
)  # fmt: skip
def test_signatures(path):
    assert_same_signature(path)
