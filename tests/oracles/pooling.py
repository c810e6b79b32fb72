"""Pooling by plain loops over cells. It shares no code with msops, not even the geometry.

Every function takes the attributes of an operator, and arrays in its `data_format`.
"""

import itertools
import math

import numpy as np


def output_size(n, kernel, stride, dilation, start, end, ceil_mode):
    """Counts the windows along one axis by sliding until one no longer fits."""
    extent, count = dilation * (kernel - 1) + 1, 0
    overhang = stride - 1 if ceil_mode else 0
    while count * stride + extent <= start + n + end + overhang:
        count += 1
    return count - (ceil_mode and count > 0 and (count - 1) * stride >= start + n)


def _axes(attrs, size):
    """For each axis: the number of windows, and the pads before and after."""
    for i, n in enumerate(size):
        kernel, stride, dilation = (attrs[key][i] for key in ("kernel_size", "strides", "dilation"))
        start, end = attrs["pads"][i] if attrs["pad_mode"] == "pad" else (0, 0)
        if attrs["pad_mode"] == "same":
            count = math.ceil(n / stride)
            missing = max((count - 1) * stride + dilation * (kernel - 1) + 1 - n, 0)
            start, end = missing // 2, (missing + 1) // 2
        else:
            count = output_size(n, kernel, stride, dilation, start, end, attrs["ceil_mode"])
        yield attrs["output_size"][i] if attrs.get("output_size") else count, start, end


def windows(attrs, size):
    """Each window's place in the output, its input cells as (offset, cell) in row-major order,
    and the number of its cells that are input or padding."""
    counts, starts, ends = zip(*_axes(attrs, size), strict=True)
    for place in itertools.product(*map(range, counts)):
        cells, padded = [], 0
        for offset, taps in enumerate(itertools.product(*map(range, attrs["kernel_size"]))):
            steps = zip(place, attrs["strides"], starts, taps, attrs["dilation"], strict=True)
            cell = tuple(o * stride - start + t * dil for o, stride, start, t, dil in steps)
            padded += all(i < n + end for i, n, end in zip(cell, size, ends, strict=True))
            if all(0 <= i < n for i, n in zip(cell, size, strict=True)):
                cells.append((offset, cell))
        yield place, cells, padded


def _is_last(attrs):
    return attrs["data_format"].endswith("C")


def _inner(attrs, array):
    """A view with the spatial axes first, so that `view[cell]` is a batch-by-channels matrix."""
    return np.moveaxis(array, (0, -1 if _is_last(attrs) else 1), (-2, -1))


def spatial(attrs, shape):
    return tuple(shape[1:-1] if _is_last(attrs) else shape[2:])


def output_shape(attrs, shape):
    counts = [count for count, _, _ in _axes(attrs, spatial(attrs, shape))]
    return (shape[0], *counts, shape[-1]) if _is_last(attrs) else (*shape[:2], *counts)


def max_pool(attrs, x):
    """The maxima, and the winners in each form. `live` is false where there is none."""
    shape, size = output_shape(attrs, x.shape), spatial(attrs, x.shape)
    wide = x if x.dtype.kind in "iu" else x.astype(np.float64)
    y = np.zeros(shape, wide.dtype)
    offsets, plane = np.full(shape, -1), np.full(shape, -1)
    values, bests, best_offsets, best_cells = (_inner(attrs, a) for a in (wide, y, offsets, plane))
    for place, cells, _ in windows(attrs, size):
        best = bests[place]
        for offset, cell in cells:
            value = values[cell]
            first_nan = (value != value) & (best == best)
            wins = (best_offsets[place] < 0) | (value > best) | first_nan
            best[wins] = value[wins]
            best_offsets[place][wins] = offset
            best_cells[place][wins] = np.ravel_multi_index(cell, size)
    if attrs["clamp"] is not None:
        low, high = np.array(attrs["clamp"]).astype(x.dtype).astype(y.dtype)
        offsets[(y < low) | (y > high)] = -1
        y[y < low], y[y > high] = low, high
    sample = np.zeros(shape, np.int64)
    channels = np.arange(values.shape[-1])
    if _is_last(attrs):
        _inner(attrs, sample)[...] = best_cells * len(channels) + channels
    else:
        _inner(attrs, sample)[...] = best_cells + channels * math.prod(size)
    winners = {"offsets": offsets, "plane_index": plane, "sample_index": sample}
    return y.astype(x.dtype), {**winners, "live": offsets >= 0}


def _routes(attrs, plane_index, shape):
    """Each (place, cell) of each window, and where in the batch and channels that cell won."""
    size = spatial(attrs, shape)
    for place, cells, _ in windows(attrs, size):
        for _, cell in cells:
            yield place, cell, _inner(attrs, plane_index)[place] == np.ravel_multi_index(cell, size)


def max_pool_grad(attrs, plane_index, dy, shape):
    """dx in float64. A `plane_index` of -1 routes nothing."""
    dx = np.zeros(shape)
    sums, terms = _inner(attrs, dx), _inner(attrs, dy.astype(np.float64))
    for place, cell, won in _routes(attrs, plane_index, shape):
        sums[cell][won] += terms[place][won]
    return dx


def max_pool_grad_grad(attrs, plane_index, ddx):
    ddy = np.zeros(plane_index.shape, ddx.dtype)
    picked, values = _inner(attrs, ddy), _inner(attrs, ddx)
    for place, cell, won in _routes(attrs, plane_index, ddx.shape):
        picked[place][won] = values[cell][won]
    return ddy


def _divisor(attrs, cells, padded):
    return attrs["divisor_override"] or (padded if attrs["count_include_pad"] else len(cells))


def avg_pool(attrs, x):
    """The means in float64."""
    y = np.zeros(output_shape(attrs, x.shape))
    means, values = _inner(attrs, y), _inner(attrs, x.astype(np.float64))
    for place, cells, padded in windows(attrs, spatial(attrs, x.shape)):
        means[place] = sum(values[cell] for _, cell in cells) / _divisor(attrs, cells, padded)
    return y


def avg_pool_grad(attrs, dy, shape):
    """dx in float64."""
    dx = np.zeros(shape)
    sums, terms = _inner(attrs, dx), _inner(attrs, dy.astype(np.float64))
    for place, cells, padded in windows(attrs, spatial(attrs, shape)):
        for _, cell in cells:
            sums[cell] += terms[place] / _divisor(attrs, cells, padded)
    return dx
