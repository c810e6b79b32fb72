"""The rule that chooses a convolution's algorithm and chunks. Nothing here compiles."""

import pytest

import msops as ms
from msops.common.spec import TensorSpec
from msops.kernels.cpu.convolution.plan import plan_convolution
from msops.kernels.cpu.convolution.problem import problem_of
from msops.kernels.cpu.gemm.machine import Machine
from tests.st.convolution_cases import LAYOUTS, PASSES, Case

MACHINES = {"avx2": Machine(8, 16, 4), "avx512": Machine(16, 32, 4), "neon": Machine(4, 32, 4)}

pytestmark = [
    pytest.mark.parametrize("machine", MACHINES),
    pytest.mark.parametrize("which", PASSES),
]

LAYERS = {
    "stem": lambda n: Case((n, 3, 224, 224), (64, 3, 7, 7), strides=2, pads=3),
    "early": lambda n: Case((n, 64, 56, 56), (64, 64, 3, 3), pads=1),
    "late": lambda n: Case((n, 256, 14, 14), (256, 256, 3, 3), pads=1),
    "strided": lambda n: Case((n, 128, 28, 28), (256, 128, 3, 3), strides=2, pads=1),
    "pointwise": lambda n: Case((n, 256, 56, 56), (64, 256, 1, 1)),
    "depthwise": lambda n: Case((n, 144, 56, 56), (144, 1, 3, 3), pads=1),
}


def plan_of(case, which, layout, machine):
    shapes = {
        "forward": (case.x, case.weight),
        "input_grad": (case.y, case.weight),
        "filter_grad": (case.y, case.x),
    }[which]
    if layout == "last":
        shapes = [(shape[0], *shape[2:], shape[1]) for shape in shapes]
    specs = [TensorSpec(shape, ms.float32) for shape in shapes]
    return plan_convolution(problem_of(case.op(which, layout), specs), MACHINES[machine])


@pytest.mark.parametrize(
    ("case", "layout", "algorithm"),
    [
        (LAYERS["early"](8), "first", "winograd"),
        (LAYERS["late"](8), "last", "winograd"),
        (LAYERS["strided"](8), "last", "across_channels"),
        (LAYERS["depthwise"](8), "last", "depthwise"),
        (LAYERS["depthwise"](8), "first", "depthwise"),
        (Case((4, 3, 100, 100), (3, 3, 3, 3)), "first", "along_pixels"),
        (Case((0, 3, 9, 9), (3, 3, 3, 3)), "first", "plain"),
    ],
)
def test_choice(case, layout, algorithm, which, machine):
    assert plan_of(case, which, layout, machine).algorithm == algorithm


def test_long_filters_take_winograd_along_one_axis(which, machine):
    case = Case((8, 128, 17, 17), (128, 128, 1, 7), pads=(0, 3))
    algorithm = "across_channels" if which == "filter_grad" else "winograd_lines"
    assert plan_of(case, which, "last", machine).algorithm == algorithm


def test_few_channels_never_take_winograd(which, machine):
    case = Case((64, 16, 128, 128), (64, 16, 3, 3), pads=1)
    assert plan_of(case, which, "last", machine).algorithm != "winograd"


def test_workspace_does_not_grow_with_the_batch(which, machine):
    for layer in LAYERS.values():
        for layout in LAYOUTS:
            small, large = (plan_of(layer(n), which, layout, machine) for n in (80, 8000))
            assert large.scratch <= 1.1 * small.scratch
            assert large.shared + large.packed <= 1.25 * (small.shared + small.packed)


def test_one_image_makes_chunks_for_64_cores(which, machine):
    for name, layer in LAYERS.items():
        for layout in LAYOUTS:
            batch = 4 if name == "depthwise" else 1  # One image is too little work to cut so fine.
            assert plan_of(layer(batch), which, layout, machine).chunks >= 64, (name, layout)
