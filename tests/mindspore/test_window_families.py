"""Padding, patches, unpooling, Lp pooling and transposed convolution beside MindSpore's."""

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

GRADS = "ops.operations._grad_ops"
ROWS, IMAGES, VOLUMES = floats(2, 3, 6), floats(2, 3, 4, 5), floats(1, 2, 3, 4, 5)
PAIRS = ((0, 0), (1, 0), (2, 1), (0, 3))
FILTERS = floats(2, 3, 2, 1, 3)


def indices(x, cells):
    """They repeat within a plane."""
    return np.random.default_rng(0).integers(0, cells, x.shape)


DIFFERENTIABLE = [
    *((function("pad", (2, 1, 0, 3), m), IMAGES) for m in ("reflect", "replicate", "circular")),
    *((new("ops.PadV3", mode), IMAGES, (2, -1, -1, 2)) for mode in ("reflect", "edge", "circular")),
    (new("ops.PadV3", "edge", False), IMAGES, (2, 1, 0, 3)),
    (new("ops.MirrorPad", "SYMMETRIC"), IMAGES, np.array(PAIRS)),
    (new("nn.Pad", PAIRS, "REFLECT"), IMAGES),
    (new("nn.ConstantPad2d", (1, -1, 0, 2), 0.5), IMAGES),
    (new("nn.ZeroPad2d", 1), IMAGES),
    (new("nn.ReflectionPad1d", (2, 1)), ROWS),
    (new("nn.ReflectionPad2d", (2, 1, 0, 3)), IMAGES),
    (new("nn.ReplicationPad3d", (1, 0, 2, 0, 0, 3)), VOLUMES),
    (function("unfold", (2, 3), 1, 1, 2), IMAGES),
    (new("ops.Im2Col", 2, (1, 2), (2, 1), 1), IMAGES),
    (new("ops.Col2Im", (2, 2)), floats(2, 3, 4, 6), np.array([3, 4], np.int32)),
    (new("ops.MaxUnpool2D", 2), IMAGES, indices(IMAGES, 80)),
    (new("ops.MaxUnpool2D", 2, data_format="NHWC"), IMAGES, indices(IMAGES, 48)),
    (new("ops.MaxUnpool3D", 3, 2, 1, (1, 2, 6, 7, 9)), VOLUMES, indices(VOLUMES, 300)),
    (function("max_unpool1d", 2), ROWS, indices(ROWS, 12)),
    (new("nn.MaxUnpool2d", 2), IMAGES, indices(IMAGES, 80)),
    (function("lp_pool1d", 2, 3, 2, True), ROWS),
    (new("nn.LPPool2d", 3, 2), np.abs(IMAGES)),
    (new("ops.MaxPool3DWithArgmax", 2, (1, 2, 2), (0, 1, 1), ceil_mode=True), VOLUMES),
    *(
        (new("nn.Conv1dTranspose", 3, 2, k, 2, mode, pad, weight_init=floats(3, 2, k)), ROWS)
        for k, mode, pad in ((3, "same", 0), (1, "valid", 0), (4, "pad", 1))
    ),
    (new("ops.Conv3DTranspose", 2, 3, (2, 1, 3), stride=2), VOLUMES, FILTERS),
    (new("ops.Conv3DTranspose", 2, 3, (2, 1, 3), 1, "same", stride=2), VOLUMES, FILTERS),
    (new("nn.Conv3dTranspose", 2, 3, (2, 1, 3), 2, "pad", 1, 1, 1, 1, weight_init=FILTERS),
     VOLUMES),
]  # fmt: skip
OTHERS = [
    (new(f"{GRADS}.PadV3Grad", "edge"), IMAGES, np.array([1, 2, 0, 1])),
    (new(f"{GRADS}.MirrorPadGrad"), IMAGES, np.array([(0, 0), (0, 0), (1, 0), (1, 1)])),
    (new(f"{GRADS}.MaxPool3DGradGrad", 2), VOLUMES, floats(1, 2, 2, 3, 4), -VOLUMES),
    (function("kaiser_window", False, 5.0), 7),
    (function("kaiser_window"), 6),
]
ERRORS = [
    (function("pad", (1, 1), "reflect", 1.0), ROWS),
    (function("pad", (6, 1), "reflect"), ROWS),
    (new("ops.PadV3", "wrap"), ROWS, (1, 1)),
    (new("ops.PadV3", "edge", 1), ROWS, (1, 1)),
    (new("ops.MirrorPad"), ROWS, np.array([(0, 0), (0, 0), (6, 0)])),
    (new("ops.MirrorPad"), ROWS, np.array([(0, 0), (0, 0), (-1, 0)])),
    (new("nn.Pad", ((0, 0), (0, 0), (-1, 0))), ROWS),
    (new("nn.ConstantPad1d", (1, 2, 3), 0), ROWS),
    (new("nn.ConstantPad1d", 1, "0"), ROWS),
    (new("nn.ReplicationPad1d", 1.0), ROWS),
    (new("nn.Unfold", [2, 2, 2, 1], [1] * 4, [1] * 4), IMAGES),
    (new("ops.Im2Col", 0), IMAGES),
    (new("ops.Im2Col", 7), IMAGES),
    (new("ops.Col2Im", 2), floats(2, 3, 4, 6), np.array([4, 4], np.int32)),
    (new("ops.MaxUnpool2D", 2), IMAGES, indices(IMAGES, 80) + 80),
    (new("ops.MaxUnpool2D", 2), IMAGES, IMAGES),
    (new("ops.MaxUnpool2D", 2, 2, 0, (2, 3, 10, 10)), IMAGES, indices(IMAGES, 80)),
    (function("lp_pool1d", 0, 2), ROWS),
    (function("lp_pool1d", "2", 2), ROWS),
    (new("ops.MaxPool3DWithArgmax", 2, 2, -1), VOLUMES),
    (new("ops.Conv3DTranspose", 2, 3, 1, output_padding=1), VOLUMES, FILTERS),
    (function("kaiser_window"), -1),
    (function("kaiser_window", 1), 4),
]


@each(DIFFERENTIABLE + OTHERS)
def test_values(case):
    assert_same_values(*case)


@each(DIFFERENTIABLE)
def test_gradients(case):
    assert_same_gradients(*case)


@each(ERRORS)
def test_exception_types(case):
    assert_same_error(*case)


@pytest.mark.parametrize("path", sorted({case[0].__name__ for case in DIFFERENTIABLE + OTHERS}))
def test_signatures(path):
    assert_same_signature(path)
