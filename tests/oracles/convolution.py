"""Convolution in float64, from lists of the pixels that meet. Arrays are channels-first.

It shares nothing with msops, not even the formula for the output size.
"""

import itertools

import numpy as np


def output_size(size, kernel, stride, dilation, pads):
    """The number of windows that fit along one axis."""
    return len(range(-pads[0], size + pads[1] - dilation * (kernel - 1), stride))


def meetings(size, kernel, strides, dilation, pads):
    """For each filter cell: its index, the input pixels it meets, the output pixels they feed."""
    for cell in itertools.product(*map(range, kernel)):
        sources, targets = [], []
        for n, k, s, d, p, t in zip(size, kernel, strides, dilation, pads, cell, strict=True):
            outputs = np.arange(output_size(n, k, s, d, p))
            inputs = outputs * s - p[0] + t * d
            real = (inputs >= 0) & (inputs < n)
            sources.append(inputs[real])
            targets.append(outputs[real])
        yield (..., *cell), (..., *np.ix_(*sources)), (..., *np.ix_(*targets))


def _by_group(images, groups):
    batch, channels, *size = images.shape
    return images.astype(np.float64).reshape(batch, groups, channels // groups, *size)


def _filters(weight, groups):
    return weight.astype(np.float64).reshape(groups, -1, *weight.shape[1:])


def _mix(matrices, images):
    """Multiplies the channels of each pixel by its group's matrix."""
    flat = images.reshape(*images.shape[:3], np.prod(images.shape[3:], dtype=int))
    return (matrices @ flat).reshape(*images.shape[:2], matrices.shape[1], *images.shape[3:])


@np.errstate(all="ignore")
def forward(x, weight, strides, dilation, pads, groups):
    geometry = (x.shape[2:], weight.shape[2:], strides, dilation, pads)
    size = tuple(map(output_size, *geometry))
    y = np.zeros((len(x), groups, len(weight) // groups, *size))
    x, filters = _by_group(x, groups), _filters(weight, groups)
    for cell, source, target in meetings(*geometry):
        y[target] += _mix(filters[cell], x[source])
    return y.reshape(len(x), len(weight), *size)


@np.errstate(all="ignore")
def input_grad(dy, weight, x_shape, strides, dilation, pads, groups):
    dx = _by_group(np.zeros(x_shape), groups)
    dy, filters = _by_group(dy, groups), _filters(weight, groups)
    for cell, source, target in meetings(x_shape[2:], weight.shape[2:], strides, dilation, pads):
        dx[source] += _mix(filters[cell].swapaxes(1, 2), dy[target])
    return dx.reshape(x_shape)


@np.errstate(all="ignore")
def filter_grad(dy, x, weight_shape, strides, dilation, pads, groups):
    dweight = _filters(np.zeros(weight_shape), groups)
    cells = meetings(x.shape[2:], weight_shape[2:], strides, dilation, pads)
    dy, x = _by_group(dy, groups), _by_group(x, groups)
    for cell, source, target in cells:
        for errors, image in zip(dy[target], x[source], strict=True):
            pixels = errors[0, 0].size
            errors, image = (a.reshape(*a.shape[:2], pixels) for a in (errors, image))
            dweight[cell] += errors @ image.swapaxes(1, 2)
    return dweight.reshape(weight_shape)
