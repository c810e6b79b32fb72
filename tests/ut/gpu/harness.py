from pathlib import Path

import numpy as np

from msops.common.spec import OpSpec
from msops.kernels.gpu.kernel import CudaKernel


class Probe(CudaKernel):
    """Launches one function with the inputs, the outputs and then `extra` as its arguments."""

    file = "language.cu"

    def launch(self, inputs, workspace, outputs):
        self.planned_launch(*inputs, *outputs, *self.extra)


def run(backend, name, inputs, outputs, *extra, template=(), grid=1, block=32, **plan):
    """Takes NumPy arrays, and returns the outputs as NumPy arrays."""
    kernel = Probe(OpSpec("Probe"), backend)
    kernel.planned_launch = kernel.plan(name, *template, grid=grid, block=block, **plan)
    kernel.extra = extra
    outputs = [kernel._host.adopt(array) for array in outputs]
    kernel.launch([kernel._host.adopt(array) for array in inputs], None, outputs)
    return [array if isinstance(array, np.ndarray) else array.get() for array in outputs]


def line_of(file, comment):
    path = Path(__file__).with_name(file).resolve()
    lines = path.read_text().splitlines()
    (number,) = (i for i, line in enumerate(lines, 1) if line.endswith(f"// {comment}"))
    return f"{path}:{number}"
