import itertools
import math
from pathlib import Path

import numpy as np
import pytest
from roi_align import RoIAlign, cuda

import msops as ms
from msops.testing import check_op

KERNELS = {"RoIAlign": cuda.AlignKernel, "RoIAlignGrad": cuda.GradKernel}
SOURCE = Path(cuda.__file__).with_name("kernel.cu").read_text()


def by_loops(shape, boxes, size, scale, ratio):
    """The operator as a matrix, from one image plane's pixels to each box's bins."""
    height, width = shape
    matrix = np.zeros((len(boxes), *size, height, width))
    for k, i, j, u, v in itertools.product(*map(range, (len(boxes), *size, ratio, ratio))):
        left, top, right, bottom = (scale * float(edge) - 0.5 for edge in boxes[k, 1:])
        h = top + (i + (u + 0.5) / ratio) * (bottom - top) / size[0]
        w = left + (j + (v + 0.5) / ratio) * (right - left) / size[1]
        if -1 <= h <= height and -1 <= w <= width:
            h, w = min(max(h, 0), height - 1), min(max(w, 0), width - 1)
            for row, column in itertools.product(*({math.floor(a), math.ceil(a)} for a in (h, w))):
                matrix[k, i, j, row, column] += (1 - abs(h - row)) * (1 - abs(w - column))
    return matrix / ratio**2


@pytest.mark.parametrize("name", KERNELS)
def test_the_checker_passes_it(name):
    report = check_op(name, backends=["cuda-sim"], strict=True)
    passed = {r.check for r in report if r.status == "passed" and r.backend == "cuda-sim"}
    assert passed >= {"every dtype", "bad inputs", "empty inputs", "large input", "gradient"}


@pytest.mark.parametrize("backend", ["reference", "cuda-sim"])
@pytest.mark.parametrize("seed", range(4))
def test_values_and_gradients_match_plain_loops(backend, seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((2, 3, *rng.integers(1, 8, 2)))
    boxes = np.column_stack([rng.integers(0, 2, 6), rng.uniform(-4, 16, (6, 4))]).astype(np.float32)
    attributes = tuple(rng.integers(1, 4, 2).tolist()), 0.5, seed + 1
    matrix, images = by_loops(x.shape[2:], boxes, *attributes), np.eye(2)[boxes[:, 0].astype(int)]
    y = np.einsum("kijhw,kn,nchw->kcij", matrix, images, x)
    dy = rng.standard_normal(y.shape)

    align = RoIAlign(*attributes)
    with ms.use_backend(backend):
        np.testing.assert_allclose(align(x, boxes).asnumpy(), y, atol=1e-12)
        dx, dboxes = ms.grad(lambda x, b: align(x, b) * ms.Tensor(dy), (0, 1))(x, boxes)
    wanted = np.einsum("kijhw,kn,kcij->nchw", matrix, images, dy)
    np.testing.assert_allclose(dx.asnumpy(), wanted, atol=1e-12)
    assert not dboxes.asnumpy().any()


def first_failure(name, **changes):
    """What the checker says once the CUDA kernel's class has been changed."""
    register = ms.register_kernel(name, backend="cuda", dtypes=ms.FLOATS, override=True)
    register(type("Planted", (KERNELS[name],), changes))
    try:
        report = check_op(name, backends=["cuda-sim"], dtypes=[ms.float32], raise_on_failure=False)
    finally:
        register(KERNELS[name])
    return report.failures[0]


@pytest.mark.parametrize(
    ("name", "old", "new", "check", "cause"),
    [
        ("RoIAlignGrad", "atomicAdd(&sums[at], weight * slope)", "sums[at] += weight * slope",
         "kernel", "race"),
        ("RoIAlign", "if (!box.is_good(p.images)) return error->report(k);", "",
         "bad inputs", "out of bounds"),
        ("RoIAlign", "for (int64 bin = grid_start(); bin < p.bins(); bin += grid_step())",
         "if (int64 bin = grid_start(); bin < p.bins())", "large input", "needs a loop"),
    ],
    ids=["no atomic", "no bounds check", "no loop"],
)  # fmt: skip
def test_the_checker_fails_it_with_a_part_removed(tmp_path, name, old, new, check, cause):
    assert old in SOURCE
    (tmp_path / "kernel.cu").write_text(SOURCE.replace(old, new))
    failure = first_failure(name, file=tmp_path / "kernel.cu")
    assert (failure.check, failure.backend) == (check, "cuda-sim")
    assert cause in failure.message


def test_the_checker_fails_it_with_half_the_workspace():
    def resize(self, inputs, outputs):
        cuda.GradKernel.resize(self, inputs, outputs)
        self.workspace_size //= 2

    assert "out of bounds" in first_failure("RoIAlignGrad", resize=resize).message
