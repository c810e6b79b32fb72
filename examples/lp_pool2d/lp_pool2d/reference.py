"""The NumPy kernels: the definition, to which the other kernels are held."""

from collections.abc import Iterator, Sequence

import numpy as np

import msops as ms

Arrays = Sequence[np.ndarray]


def _cells(op: ms.OpSpec, array: np.ndarray, pooled: np.ndarray) -> Iterator[np.ndarray]:
    """For each cell of the window, a view that holds that cell of every window."""
    (down, across), (height, width) = op.attrs["stride"], pooled.shape[2:]
    for u, v in np.ndindex(*op.attrs["kernel_size"]):
        yield array[..., u::down, v::across][..., :height, :width]


@ms.register_kernel("LpPool2d", backend="reference", dtypes=ms.FLOATS)
class PoolKernel(ms.KernelMod):
    def launch(self, inputs: Arrays, workspace: None, outputs: Arrays) -> None:
        (x,), (y,), p = inputs, outputs, self.op.attrs["p"]
        cells = np.stack(list(_cells(self.op, abs(x.astype(np.float64)), y)))
        greatest = cells.max(axis=0)
        scale = np.where(np.isfinite(greatest) & (greatest > 0), greatest, 1)
        y[...] = scale * ((cells / scale) ** p).sum(axis=0) ** (1 / p)


@ms.register_kernel("LpPool2dGrad", backend="reference", dtypes=ms.FLOATS)
class GradKernel(ms.KernelMod):
    def launch(self, inputs: Arrays, workspace: None, outputs: Arrays) -> None:
        x, y, dy = (array.astype(np.float64) for array in inputs)
        dx, p = np.zeros_like(x), self.op.attrs["p"]
        for cell, total in zip(_cells(self.op, x, y), _cells(self.op, dx, y), strict=True):
            total += np.where(cell == 0, 0, np.copysign((abs(cell) / y) ** (p - 1), cell) * dy)
        outputs[0][...] = dx
