"""The NumPy kernels: the definition, to which the CUDA kernels are held."""

from collections.abc import Sequence

import numpy as np

import msops as ms

from .infer import refuse_box

Arrays = Sequence[np.ndarray]


def _along_axis(op: ms.OpSpec, edges: np.ndarray, bins: int, size: int) -> Arrays:
    """For each box and bin: the pixels on both sides of each sample, their weights, and whether
    that sample is inside."""
    ratio = op.attrs["sampling_ratio"]
    start, end = (edges.astype(np.float64) * op.attrs["spatial_scale"] - 0.5).T[..., None, None]
    at = start + (end - start) / bins * (
        np.arange(bins)[:, None] + (np.arange(ratio) + 0.5) / ratio
    )
    inside = (at >= -1) & (at <= size)
    low, fraction = np.divmod(np.clip(at, 0, size - 1), 1)
    pixels = np.concatenate([low, np.minimum(low + 1, size - 1)], -1).astype(np.int64)
    return pixels, np.concatenate([1 - fraction, fraction], -1) / ratio, np.tile(inside, 2)


def _taps(op: ms.OpSpec, shape: tuple[int, ...], boxes: np.ndarray) -> Arrays:
    """Each term of the output: its offset in y, its offset in x, and its weight."""
    (images, channels, height, width), (down, across) = shape, op.attrs["output_size"]
    is_good = np.isin(boxes[:, 0], np.arange(images)) & np.isfinite(boxes).all(axis=1)
    if not is_good.all():
        refuse_box(op, boxes, int(is_good.argmin()), images)
    # The axes are box, channel, bin row, bin column, row tap and column tap.
    rows = [a[:, None, :, None, :, None] for a in _along_axis(op, boxes[:, 2::2], down, height)]
    columns = [a[:, None, None, :, None, :] for a in _along_axis(op, boxes[:, 1::2], across, width)]
    planes = boxes[:, :1].astype(np.int64) * channels + np.arange(channels)
    in_x = (planes[..., None, None, None, None] * height + rows[0]) * width + columns[0]
    in_y = np.arange(planes.size * down * across).reshape(*in_x.shape[:4], 1, 1)
    inside, *terms = np.broadcast_arrays(rows[2] & columns[2], in_y, in_x, rows[1] * columns[1])
    return [term[inside] for term in terms]


@ms.register_kernel("RoIAlign", backend="reference", dtypes=ms.FLOATS)
class AlignKernel(ms.KernelMod):
    def launch(self, inputs: Arrays, workspace: None, outputs: Arrays) -> None:
        (x, boxes), (y,) = inputs, outputs
        in_y, in_x, weights = _taps(self.op, x.shape, boxes)
        terms = x.ravel()[in_x].astype(np.float64) * weights
        y[...] = np.bincount(in_y, terms, y.size).reshape(y.shape)


@ms.register_kernel("RoIAlignGrad", backend="reference", dtypes=ms.FLOATS)
class GradKernel(ms.KernelMod):
    def launch(self, inputs: Arrays, workspace: None, outputs: Arrays) -> None:
        (x, boxes, dy), (dx,) = inputs, outputs
        in_y, in_x, weights = _taps(self.op, x.shape, boxes)
        terms = dy.ravel()[in_y].astype(np.float64) * weights
        dx[...] = np.bincount(in_x, terms, dx.size).reshape(dx.shape)
