"""The parts of adaptive pooling that other operators' kernels do, on any back end."""

from __future__ import annotations

import math

from msops.common.dtype import int64
from msops.common.spec import Array, Arrays, OpSpec, Shape, Specs, TensorSpec
from msops.infer.adaptive import ADAPTIVE_MAX
from msops.infer.resize import RESAMPLE_GRAD, Extents, extents_of
from msops.kernels.kernel_mod import KernelMod, replayable
from msops.kernels.registry import choose_kernel


class Borrowed:
    """Another operator's kernel, run on the owner's buffers as if they had other shapes."""

    def __init__(self, owner: KernelMod, op: OpSpec, inputs: Specs, outputs: Specs) -> None:
        kind, backend = choose_kernel(op, inputs, outputs[0].dtype, owner.backend)
        self.kernel, self._inputs, self._outputs = kind(op, backend), inputs, outputs
        owner._borrowed = self.kernel
        self.kernel.init(inputs, outputs)
        self.kernel.resize(inputs, outputs)
        for name in ("workspace_size", "variant", "source", "planned"):
            if hasattr(self.kernel, name):
                setattr(owner, name, getattr(self.kernel, name))

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        inputs = [x.reshape(spec.shape) for x, spec in zip(inputs, self._inputs, strict=True)]
        outputs = [y.reshape(spec.shape) for y, spec in zip(outputs, self._outputs, strict=True)]
        self.kernel.launch(inputs, workspace, outputs)


def _shaped(specs: Specs, shape: Shape) -> list[TensorSpec]:
    return [TensorSpec(shape, spec.dtype) for spec in specs]


def window_sizes(extents: Extents) -> list[tuple[int, int]]:
    """The input's and the output's size on three axes. Last axes that are pooled whole are one."""
    sizes = list(zip(extents.inputs, extents.outputs, strict=True))
    while len(sizes) > 1 and sizes[-1][1] == sizes[-2][1] == 1:
        sizes[-2:] = [(sizes[-2][0] * sizes[-1][0], 1)]
    return [(1, 1)] * (3 - len(sizes)) + sizes


def borrow_pooling(owner: KernelMod, inputs: Specs, outputs: Specs) -> Borrowed | None:
    """Ordinary pooling, if the operator's windows are all alike and there are several. The mean of
    whole planes is a reduction."""
    op = owner.op
    is_max, is_gradient = op.name == ADAPTIVE_MAX, op.name == RESAMPLE_GRAD
    if not is_max and op.attrs["method"] != "window_mean":
        return None
    extents = extents_of(op, (outputs if is_gradient else inputs)[0].shape)
    sizes = list(zip(extents.inputs, extents.outputs, strict=True))
    is_whole = math.prod(extents.outputs) == 1 and not extents.after
    if is_whole and not (is_max or is_gradient) and inputs[0].size:
        mean = OpSpec("ReduceMean", {"axis": (1,), "keep_dims": False}, op.label)
        rows = _shaped(inputs, (extents.planes, math.prod(extents.inputs)))
        return Borrowed(owner, mean, rows, _shaped(outputs, (extents.planes,)))
    is_trivial = math.prod(extents.outputs) <= 1 or extents.outputs == extents.inputs
    if is_trivial or not extents.planes * extents.channels or any(n % m for n, m in sizes):
        return None
    window, spatial = tuple(n // m for n, m in sizes), "DHW"[-len(sizes) :]
    before = (extents.planes,) if extents.after else (1, extents.planes)
    x, y = ((*before, *each, *extents.after) for each in (extents.inputs, extents.outputs))
    attrs = {
        "kernel_size": window, "strides": window, "dilation": (1,) * len(sizes),
        "pad_mode": "valid", "pads": ((0, 0),) * len(sizes), "ceil_mode": False,
        "data_format": f"N{spatial}C" if extents.after else f"NC{spatial}",
    }  # fmt: skip
    if is_max:
        index_dtype = op.attrs["index_dtype"]
        winners = None if index_dtype is None else "plane_index"
        attrs |= {"winners": winners, "index_dtype": index_dtype or int64, "clamp": None}
    else:
        attrs |= {"count_include_pad": False, "divisor_override": 0}
    if is_gradient:
        pooling = OpSpec("AvgPoolGrad", attrs | {"input_shape": x}, op.label)
        return Borrowed(owner, pooling, _shaped(inputs, y), _shaped(outputs, x))
    pooling = OpSpec("MaxPool" if is_max else "AvgPool", attrs, op.label)
    return Borrowed(owner, pooling, _shaped(inputs, x), _shaped(outputs, y))


class ScatterWinners(KernelMod):
    """The gradient of adaptive max pooling is that of GatherD along the flattened image."""

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        extents = extents_of(self.op, outputs[0].shape)
        dx, dy = (
            (extents.planes, math.prod(sizes), *extents.after)
            for sizes in (extents.inputs, extents.outputs)
        )
        op = OpSpec("GatherDGradV2", {"dim": 1, "input_shape": dx}, self.op.label)
        self.scatter = Borrowed(self, op, _shaped(inputs, dy), _shaped(outputs, dx))

    @replayable
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        self.scatter.launch(inputs, workspace, outputs)
